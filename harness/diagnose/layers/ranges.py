"""Values that half precision cannot hold."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx_ir as ir

from harness.core.arrays import Array, is_float
from harness.diagnose.values import Graph, Values
from harness.precision.real_half import HALF
from harness.runtime.session import Backend
from harness.verdict.expected import magnitude, mask_values

_LOST = 0.05  # of a row's size; rounding within the range costs at most 0.4%


class Breach(NamedTuple):
    node: ir.Node
    value: Array
    words: str


def first_breach(graph: Graph, feeds: Mapping[str, Array], backend: Backend) -> Breach | None:
    """In a graph of real half arithmetic. A mask that overflows mostly does no harm, so it is
    named only if nothing else is out of range."""
    roundings = dict(_roundings(graph))
    values, in_a_mask = Values(graph, list(roundings), feeds, backend, 1), None
    for name, dtype in roundings.items():
        if (array := values.get(name)) is None:
            continue
        if words := out_of_range(array, dtype):
            return Breach(graph.maker(name), array, words)
        if not in_a_mask and (words := out_of_range(array, dtype, with_masks=True)):
            in_a_mask = Breach(graph.maker(name), array, words)
        if in_a_mask and np.isnan(array).any():
            return in_a_mask
    return None


def out_of_range(
    array: Array, dtype: ir.DataType, room: float = 1, with_masks: bool = False
) -> str | None:
    """With `room`, also a value that would be so if it were that many times larger."""
    if not is_float(array.dtype) or not array.size:
        return None
    limits, name = ml_dtypes.finfo(dtype.numpy()), dtype.name.lower()
    size = np.atleast_1d(magnitude(array))
    if not with_masks and size.max() * room > float(limits.max):
        is_mask = mask_values(np.atleast_1d(array), size) | (size > 1e30)
        size = np.where(is_mask & (array < 0), 0, size)
    if (largest := size.max()) * room > float(limits.max):
        end = f"{name} ends at {float(limits.max):.5g} (headroom {float(limits.max) / largest:.2g})"
        return f"overflows: it reaches {largest:.3g}, and {end}"
    if size.max(-1).min() >= float(limits.smallest_normal):
        return None
    lost = ((size.astype(dtype.numpy()).astype(np.float64) - size) ** 2).sum(-1)
    if not (is_lost := lost > _LOST**2 * (size**2).sum(-1)).any():
        return None
    peak, least = size.max(-1)[is_lost].min(), float(limits.smallest_normal)
    return (
        f"underflows: a row peaks at {peak:.3g}, and {name} loses digits below "
        f"{least:.2g} (headroom {peak / least:.2g})"
    )


def _roundings(graph: Graph) -> Iterator[tuple[str, ir.DataType]]:
    for node in graph.nodes:
        if node.op_type == "Cast" and (dtype := node.attributes.get_int("to", 0)) in HALF:
            value = node.inputs[0]
            if (
                value
                and value.name in graph.values
                and graph.maker(value.name).op_type != "Constant"
            ):
                yield value.name, ir.DataType(dtype)
