"""The arguments of one call of a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from harness.core.arrays import digest
from harness.core.wording import listed
from harness.model import tree
from harness.model.slots import is_dense
from harness.model.tensors import view_as_array

_MOST_SHOWN = 8


@dataclass(frozen=True)
class Call:
    """`labels` names the positional arguments, so that every leaf has a name such as `past.0`.
    `noise` is the number of the noise that a random model gets."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    labels: tuple[str, ...]
    noise: int = 0

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(zip(self.labels, self.args, strict=True)) | self.kwargs

    def leaves(self) -> dict[str, Any]:
        return {
            name: leaf
            for label, argument in self.arguments.items()
            for name, leaf in tree.leaves(argument, label)
        }

    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: v for name, v in self.leaves().items() if isinstance(v, torch.Tensor)}

    def items_of(self, container: str) -> dict[str, torch.Tensor]:
        return {n: t for n, t in self.tensors().items() if n.rpartition(".")[0] == container}

    def numel(self) -> int:
        return sum(tensor.numel() for tensor in self.tensors().values())

    def map(self, function: Callable[[str, Any], Any]) -> "Call":
        """A call with new containers, and `function(name, leaf)` in place of each leaf."""
        mapped = {
            label: tree.map_leaves(argument, function, label)
            for label, argument in self.arguments.items()
        }
        args = tuple(mapped[label] for label in self.labels)
        return replace(self, args=args, kwargs={key: mapped[key] for key in self.kwargs})

    def with_leaves(self, leaves: Mapping[str, Any]) -> "Call":
        return self.map(lambda name, leaf: leaves.get(name, leaf))

    def describe(self) -> str:
        return listed((f"{name}: {_describe(v)}" for name, v in self.leaves().items()), _MOST_SHOWN)


def _describe(leaf: object) -> str:
    if isinstance(leaf, torch.Tensor):
        return f"{str(leaf.dtype).removeprefix('torch.')}{list(leaf.shape)}"
    return repr(leaf) if leaf is None or tree.is_data(leaf) else type(leaf).__name__


def fingerprint(calls: Sequence[Call]) -> tuple[object, ...]:
    arrays = (view_as_array(t) for call in calls for t in call.tensors().values() if is_dense(t))
    return tuple((array.shape, digest(array)) for array in arrays)
