"""The model's weights, each once, with the places where a file keeps it."""

from dataclasses import dataclass, field

from harness.core.schema import Key
from harness.model import compat
from harness.model.slots import Weight
from harness.report.results import Fate, WeightAccount


@dataclass(frozen=True)
class Copy:
    """A stored tensor that holds a weight's elements. `exact` means in the weight's own shape."""

    name: str
    exact: bool
    transposed: bool


@dataclass(eq=False)
class Entry:
    """One piece of the model's memory under all its names, and where the file keeps it.

    `members` has several weights only where one is a transposed view of another. `twin` is an
    equal weight that the file stores in this one's place.
    """

    members: list[Weight]
    is_used: bool
    copies: list[Copy] = field(default_factory=list)
    lifted_as: list[str] = field(default_factory=list)
    twin: "Entry | None" = None

    @property
    def names(self) -> list[str]:
        return [name for weight in self.members for name in weight.names]

    @property
    def is_tied(self) -> bool:
        return len(self.names) > 1

    @property
    def fate(self) -> Fate:
        if len(self.copies) > 1:
            return "duplicated"
        if self.lifted_as:
            return "lifted"
        if not self.copies:
            return "unused" if not self.is_used else "merged" if self.twin else "folded"
        copy = self.copies[0]
        if not copy.exact:
            return "transposed" if copy.transposed else "folded"
        return "kept" if copy.name == self.names[0] else "aliased"

    def account(self) -> WeightAccount:
        size = self.members[0].bytes
        expected = int((self.is_used or bool(self.copies)) and not self.lifted_as)
        places = self.copies or (self.twin.copies if self.twin else [])
        return WeightAccount(
            name=self.names[0],
            aliases=tuple(self.names[1:]),
            fate=self.fate,
            stored_as=(*self.lifted_as, *(copy.name for copy in places)),
            expected_copies=expected,
            stored_copies=len(self.copies),
            bytes=size,
            wasted_bytes=size * max(0, len(self.copies) - expected),
        )


def entries_of(weights: list[Weight], read: set[Key]) -> list[Entry]:
    entries: dict[object, Entry] = {}
    for weight in weights:
        tensor = weight.tensor
        layout = sorted((s, n) for s, n in zip(tensor.stride(), tensor.shape, strict=True) if n > 1)
        memory = (compat.storage_id(tensor), tensor.storage_offset(), tensor.dtype, *layout)
        entry = entries.setdefault(memory, Entry([], is_used=False))
        entry.members.append(weight)
        entry.is_used |= Key("state", weight.name) in read
    return list(entries.values())
