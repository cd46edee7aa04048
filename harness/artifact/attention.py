"""What onnxruntime's attention and rotary kernels in a graph ask of their inputs."""

from dataclasses import dataclass

import onnx_ir as ir

# The input that holds the table of cosines, which has a row for each position.
_TABLES = {"GroupQueryAttention": 7, "RotaryEmbedding": 2}
_PAST = 3  # input of GroupQueryAttention
_MASK, _BIAS = 4, 5  # inputs of MultiHeadAttention


@dataclass(frozen=True)
class Kernels:
    """Without one that `is_fused`, attention is spelt out and asks for nothing.

    One that `counts_tokens` gets the sum of each row's mask, and takes the first places of the
    cache to be those tokens. One that `is_unmasked` cannot tell where a pad lies. `positions` is
    the length of the rotary table, and `windows` are the sliding ones. `rooms` has, by its
    name, each cache of keys that holds only a window, with that window."""

    is_fused: bool
    counts_tokens: bool
    is_unmasked: bool
    positions: int | None
    windows: frozenset[int]
    rooms: dict[str, int]


def kernels_of(model: ir.Model) -> Kernels:
    nodes = [node for node in model.graph.all_nodes() if node.domain == "com.microsoft"]
    rows = [table.shape[0] for table in rotary_tables(model) if table.shape]
    windows = {node: node.attributes.get_int("local_window_size", 0) for node in nodes}
    evicting = (node for node in nodes if node.attributes.get_int("sliding_window_cache", 0))
    return Kernels(
        any(node.op_type.endswith("Attention") for node in nodes),
        any(node.op_type == "GroupQueryAttention" for node in nodes),
        any(node.op_type == "MultiHeadAttention" and _is_unmasked(node) for node in nodes),
        max((count for count in rows if isinstance(count, int)), default=None),
        frozenset(window for window in windows.values() if window > 0),
        {str(keys.name): windows[node] for node in evicting if (keys := _input(node, _PAST))},
    )


def rotary_tables(model: ir.Model) -> set[ir.Value]:
    """The stored cosines and sines, with those that a branch picks by the length."""
    nodes = (n for n in model.graph.all_nodes() if n.domain and n.op_type in _TABLES)
    waiting = [_input(node, _TABLES[node.op_type] + n) for node in nodes for n in (0, 1)]
    tables = set()
    for value in filter(None, waiting):
        node = value.producer()
        if node and node.op_type == "If":
            waiting += (a.as_graph().outputs[value.index() or 0] for a in node.attributes.values())
        elif node and node.op_type in ("Identity", "Cast"):
            waiting.append(node.inputs[0])
        elif ir.convenience.get_const_tensor(value) is not None:
            tables.add(value)
    return tables


def _is_unmasked(node: ir.Node) -> bool:
    """A mask with one axis is only each row's length."""
    mask = _input(node, _MASK)
    return not _input(node, _BIAS) and (mask is None or len(mask.shape or "??") == 1)


def _input(node: ir.Node, number: int) -> ir.Value | None:
    return node.inputs[number] if number < len(node.inputs) else None
