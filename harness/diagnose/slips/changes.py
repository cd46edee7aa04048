"""The ways in which two programs prepare the same picture or signal otherwise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from harness.core.arrays import Array
from harness.core.findings import Cause

BYTE = 255
_MOST_CHANNELS = 4
# Mean and deviation of each colour, for pixels from 0 to 1.
_NORMS = {
    "ImageNet's mean and deviation": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "a mean and deviation of 0.5": ((0.5,), (0.5,)),
    "CLIP's mean and deviation": (
        (0.48145466, 0.4578275, 0.40821073),
        (0.26862954, 0.26130258, 0.27577711),
    ),
}


@dataclass(frozen=True)
class Step:
    """`words` go on from "its input is"."""

    cause: Cause
    words: str
    apply: Callable[[Array], Array]
    gain: Array = field(default_factory=lambda: np.zeros(0))


Change = tuple[Step, ...]


def applied(change: Change, array: Array) -> Array:
    changed = array
    for step in change:
        changed = step.apply(changed)
    return np.ascontiguousarray(changed, array.dtype)


def spelt(change: Change) -> str:
    return ", and ".join(step.words for step in change)


def channel_axis(shape: Sequence[int]) -> int | None:
    """Of a picture, or a batch of them."""
    axes = [len(shape) - 3, len(shape) - 1] if len(shape) in (3, 4) else []
    fitting = [axis for axis in axes if shape[axis] <= _MOST_CHANNELS]
    return min(fitting, key=lambda axis: shape[axis] != 3, default=None)


def layouts(shape: Sequence[int]) -> Iterator[Step]:
    rank = len(shape)
    batch, first = [0] * (rank > 3), int(rank > 3)
    orders = {
        "given with the channels last": (*batch, *range(first + 1, rank), first),
        "given with the channels first": (*batch, rank - 1, *range(first, rank - 1)),
        "given with its last two axes swapped": (*range(rank - 2), rank - 1, rank - 2),
        "given with its first two axes swapped": (1, 0, *range(2, rank)),
    }
    for words, order in orders.items() if rank > 2 else [*orders.items()][2:3] * (rank == 2):
        yield Step("layout", words, _transposing(order))
    for order in [*orders.values()][:2] if rank > 3 else ():
        words = "transposed, where it was only reshaped"
        yield Step("layout", words, _unscrambling(order))


def _transposing(order: Sequence[int]) -> Callable[[Array], Array]:
    return lambda array: array.transpose(order)


def _unscrambling(order: Sequence[int]) -> Callable[[Array], Array]:
    return lambda array: array.reshape([array.shape[n] for n in order]).transpose(np.argsort(order))


def orderings(shape: Sequence[int]) -> list[Change]:
    """Every way to move elements about, the plainest first."""
    axis, flips = channel_axis(shape), list[Change]([()])
    if axis is not None and shape[axis] == 3:
        words = "given with its channels reversed, as BGR for RGB"
        flips.append((Step("channel-order", words, lambda array: np.flip(array, axis)),))
    moves: list[Change] = [(), *((step,) for step in layouts(shape))]
    return [(*flip, *move) for move, flip in product(moves, flips)]


def affine(gain: Array, shift: Array) -> Step:
    """With the usual name for it, if it has one."""

    def apply(array: Array) -> Array:
        return np.asarray(array * gain + shift)

    is_shifted = np.abs(shift).max() > np.finfo(np.float16).eps * np.abs(gain).max()
    if not is_shifted and np.allclose(gain, (factor := gain.flat[0]), np.finfo(np.float16).eps):
        words = f"multiplied by {factor:.4g}" if abs(factor) > 1 else f"divided by {1 / factor:.4g}"
        return Step("input-scale", words, apply)
    numbers = (", ".join(f"{n:.3g}" for n in side.flat) for side in (gain, shift))
    words = "multiplied by {} and shifted by {}".format(*numbers)
    return Step("input-normalisation", words, apply, gain)


def rescalings(shape: Sequence[int]) -> Iterator[Step]:
    yield from (affine(np.array(gain), np.zeros(())) for gain in (BYTE, 1 / BYTE))
    axis = channel_axis(shape)
    for (name, norm), unit in product(_NORMS.items(), (1, BYTE)) if axis is not None else ():
        assert axis is not None
        if len(norm[0]) in (1, shape[axis]):
            mean, deviation = (unit * by_channel(np.array(n), len(shape), axis) for n in norm)
            name += f" times {unit}" * (unit > 1)
            forth, back = affine(1 / deviation, -mean / deviation), affine(deviation, mean)
            yield Step("input-normalisation", f"normalised with {name}", forth.apply)
            yield Step("input-normalisation", f"rid of one normalisation with {name}", back.apply)


def by_channel(values: Array, rank: int, axis: int) -> Array:
    return values.reshape([-1 if other == axis else 1 for other in range(rank)])
