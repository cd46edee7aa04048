"""What each input and output of a graph stands for in the PyTorch model."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Role = Literal["user", "state", "weight", "mutated-input"]


class Key(NamedTuple):
    """A value on the PyTorch side. The role keeps a buffer `x` apart from an argument `x`."""

    role: Role
    source: str


UNMATCHED = Key("user", "")  # a graph output that the model does not have


def derived(name: str) -> Key:
    return Key("user", f"({name})")


@dataclass(frozen=True)
class Port:
    """A graph input or output. In `shape`, a dynamic axis is its name, or None."""

    name: str
    role: Role
    source: str
    dtype: str | None = None
    shape: tuple[int | str | None, ...] | None = None
    is_sequence: bool = False

    @property
    def key(self) -> Key:
        return Key(self.role, self.source)

    @property
    def is_derived(self) -> bool:
        """An input that only the file has, which the case computes from the model's."""
        return self.key == derived(self.name)


# The last input of a random file's copy, which decides all of its noise.
NOISE_PORT = Port("onnx_parity.noise", "user", "(noise)", "int64", ())


@dataclass(frozen=True)
class Schema:
    """Ports in graph order. `dropped` is what the model changes and the file does not return.

    `omitted` are the outputs that a file made elsewhere leaves out on purpose, and `positional`
    the ports that only their position could bind. A file that `has_noise` has a random node.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    dropped: tuple[Key, ...] = ()
    omitted: tuple[Key, ...] = ()
    positional: tuple[Port, ...] = field(default=(), compare=False)
    has_noise: bool = field(default=False, compare=False)
