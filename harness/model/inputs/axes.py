"""The dynamic axes of a case, read from `dynamic_shapes` or from an ExportedProgram."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from harness.core.errors import UsageError, unknown
from harness.model import compat, tree
from harness.model.inputs.call import Call

Sizes = dict[str, int]


@dataclass(frozen=True)
class Axis:
    """One dynamic axis of one input, whose size is `step * symbol + offset`.

    `low` and `high` bound the symbol. `spec` is what to hand the exporter. The exporter may
    freeze an `optional` axis (`Dim.AUTO`).
    """

    input: str
    index: int
    symbol: str
    spec: Any
    low: int = 1
    high: int = sys.maxsize
    step: int = 1
    offset: int = 0
    optional: bool = False

    @property
    def is_from_zero(self) -> bool:
        """A Dim says so. A plain name promises nothing of an empty axis."""
        return getattr(self.spec, "min", None) == 0

    def size_at(self, symbol: int) -> int:
        return self.step * symbol + self.offset

    def symbol_in(self, call: Call) -> int:
        return sizes_in([self], call)[self.symbol]


def parse_axes(dynamic_shapes: Any, call: Call, parameters: Sequence[str]) -> tuple[Axis, ...]:
    """`parameters` is the order in which the model's signature lists its arguments."""
    if dynamic_shapes is None:
        return ()
    arguments = call.arguments
    if isinstance(dynamic_shapes, Mapping):
        for key in dynamic_shapes:
            if key not in arguments:
                raise UsageError(f"dynamic_shapes: {unknown('input', key, arguments)}")
        specs = dict(dynamic_shapes)
    elif isinstance(dynamic_shapes, tuple | list):
        if len(dynamic_shapes) != len(arguments):
            raise UsageError(
                f"dynamic_shapes has {len(dynamic_shapes)} entries for {len(arguments)} inputs "
                f"({', '.join(arguments)}). Give one per input, and None for a static one."
            )
        keywords = [name for name in parameters if name in call.kwargs]
        order = dict.fromkeys([*call.labels, *keywords, *call.kwargs])
        specs = dict(zip(order, dynamic_shapes, strict=True))
    else:
        raise UsageError(
            "dynamic_shapes must be a tuple with one entry per input, or a dict by input name, "
            f"such as ({{0: 'batch'}}, None); got {type(dynamic_shapes).__name__}."
        )
    axes = tuple(
        axis for name, value in arguments.items() for axis in _walk(specs.get(name), value, name)
    )
    _check_sizes(axes, call)
    return axes


def parse_named_axes(
    dynamic_axes: Mapping[str, Any], call: Call, inputs: Mapping[str, str], outputs: Sequence[str]
) -> tuple[tuple[Axis, ...], dict[str, dict[int, str]]]:
    """The axes of the inputs, and those of the outputs. `inputs` has each input's graph name."""
    tensors = call.tensors()
    sources = {s: s for s in tensors} | {name: s for s, name in inputs.items() if s in tensors}
    axes: list[Axis] = []
    of_outputs = {}
    for name, given in dynamic_axes.items():
        if name not in sources and name not in outputs:
            error = unknown("input or output", name, [*sources, *outputs])
            raise UsageError(f"dynamic_axes: {error} An output needs a name in output_names.")
        spec = _named_spec(given, name)
        if name in outputs:
            of_outputs[name] = spec
        else:
            axes += _tensor_axes(spec, tensors[sources[name]], sources[name])
    axes.sort(key=lambda axis: list(tensors).index(axis.input))
    _check_sizes(axes, call)
    return tuple(axes), of_outputs


def _named_spec(given: Any, name: str) -> dict[int, str]:
    if isinstance(given, tuple | list) and all(type(index) is int for index in given):
        return {index: f"{name}_dynamic_axes_{n}" for n, index in enumerate(given, 1)}  # as torch
    if isinstance(given, Mapping):
        spec = {_as_number(index): label for index, label in given.items()}
        if all(type(i) is int and type(v) in (str, int) and str(v) for i, v in spec.items()):
            return {index: str(label) for index, label in spec.items()}
    raise UsageError(
        f"dynamic_axes: the entry of {name} must be a dict such as {{0: 'batch'}}, or a list of "
        f"axes; got {given!r}."
    )


def _as_number(value: Any) -> Any:
    """JSON has only strings as keys, and a size is often written where a name belongs."""
    return int(value) if isinstance(value, str) and re.fullmatch(r"-?[0-9]+", value) else value


def program_axes(program: torch.export.ExportedProgram, call: Call) -> tuple[Axis, ...]:
    axes = []
    for name, sizes in zip(call.leaves(), compat.program_input_sizes(program), strict=False):
        for index, size in sizes.items():
            symbol = next(iter(size.free_symbols))
            step, offset = _line(lambda n, size=size, symbol=symbol: int(size.subs(symbol, n)))  # type: ignore[misc]
            bounds = program.range_constraints.get(symbol)
            low, high = _bounds(getattr(bounds, "lower", None), getattr(bounds, "upper", None))
            axes.append(Axis(name, index, str(symbol), str(symbol), low, high, step, offset))
    return tuple(axes)


def specs_by_input(axes: Sequence[Axis]) -> dict[str, dict[int, Any]]:
    specs: dict[str, dict[int, Any]] = {}
    for axis in axes:
        specs.setdefault(axis.input, {})[axis.index] = axis.spec
    return specs


def with_dims(spec: dict[int, Any] | None) -> dict[int, Any] | None:
    """For `torch.export`, which takes no strings."""
    return spec and {k: compat.dim_called(v) if isinstance(v, str) else v for k, v in spec.items()}


def _walk(spec: Any, value: Any, name: str) -> Iterator[Axis]:
    if spec is None:
        return
    if isinstance(value, torch.Tensor):
        yield from _tensor_axes(spec, value, name)
        return
    branch = tree.branch(value)
    if branch is None:
        raise UsageError(f"dynamic_shapes: {name} is not a tensor, so its entry must be None.")
    children = branch[0]
    if isinstance(spec, Mapping) and {str(key) for key in spec} <= children.keys():
        specs = {str(key): item for key, item in spec.items()}
    elif isinstance(spec, tuple | list) and len(spec) == len(children):
        specs = dict(zip(children, spec, strict=True))
    else:
        raise UsageError(
            f"dynamic_shapes: {name} is a {type(value).__name__} of {', '.join(children)}, so it "
            f"needs one entry for each; got {spec!r}."
        )
    for label, child in children.items():
        yield from _walk(specs.get(label), child, tree.join(name, label))


def _tensor_axes(spec: Any, tensor: torch.Tensor, name: str) -> Iterator[Axis]:
    rank = tensor.dim()
    if isinstance(spec, tuple | list) and len(spec) == rank:
        spec = dict(enumerate(spec))
    if not isinstance(spec, Mapping):
        raise UsageError(
            f"dynamic_shapes: {name} has shape {list(tensor.shape)}, so its entry must be a dict "
            f"such as {{0: 'batch'}}, or a list of {rank}; got {spec!r}."
        )
    for key, dim in (map(_as_number, item) for item in spec.items()):
        if not isinstance(key, int) or not -rank <= key < rank:
            raise UsageError(
                f"dynamic_shapes: {name} has shape {list(tensor.shape)}, so it has no axis {key!r}."
            )
        index = key % rank
        if isinstance(dim, str) and dim:
            yield Axis(name, index, dim, dim)
        elif compat.is_dim(dim):
            yield from _dim_axis(dim, name, index)
        elif dim is not None and not (isinstance(dim, int) and dim == tensor.shape[index]):
            raise UsageError(
                f"dynamic_shapes: axis {index} of {name} must be a name, a torch.export.Dim, None "
                f"or its size {tensor.shape[index]}; got {dim!r}."
            )


def _dim_axis(dim: Any, name: str, index: int) -> Iterator[Axis]:
    hint = compat.dim_hint(dim)
    if hint == "STATIC":
        return
    root = getattr(dim, "root", dim)
    step, offset = _line(dim.fn) if root is not dim else (1, 0)
    low, high = _bounds(getattr(root, "min", None), getattr(root, "max", None))
    symbol = f"{name}[{index}]" if hint else root.__name__
    yield Axis(name, index, symbol, dim, low, high, step, offset, optional=hint == "AUTO")


def _line(size_at: Callable[[int], int]) -> tuple[int, int]:
    return int(size_at(1) - size_at(0)), int(size_at(0))


def _bounds(low: Any, high: Any) -> tuple[int, int]:
    return int(low or 0), sys.maxsize if high is None or high > sys.maxsize else int(high)


def _check_sizes(axes: Sequence[Axis], call: Call) -> None:
    def place(axis: Axis) -> str:
        size = call.tensors()[axis.input].shape[axis.index]
        return f"axis {axis.index} of {axis.input} has size {size}"

    first: dict[str, Axis] = {}
    for axis in axes:
        symbol = axis.symbol_in(call)
        size = call.tensors()[axis.input].shape[axis.index]
        in_bounds = axis.low <= symbol <= axis.high or isinstance(axis.spec, str)
        if axis.size_at(symbol) != size or not in_bounds:
            raise UsageError(f"dynamic_shapes: {place(axis)}, which {axis.spec} does not allow.")
        other = first.setdefault(axis.symbol, axis)
        if other.symbol_in(call) != symbol:
            raise UsageError(
                f"dynamic_shapes: {axis.symbol!r} names one size, but {place(other)} and "
                f"{place(axis)}. Give them different names."
            )


def sizes_in(axes: Sequence[Axis], call: Call) -> Sizes:
    tensors = call.tensors() if axes else {}
    return {a.symbol: (tensors[a.input].shape[a.index] - a.offset) // a.step for a in axes}


def changed_sizes(axes: Sequence[Axis], example: Call, call: Call) -> Sizes:
    usual = sizes_in(axes, example)
    return {name: size for name, size in sizes_in(axes, call).items() if size != usual[name]}


def allows(axis: Axis, symbol: int) -> bool:
    """A bare name has no bounds, so it may be empty."""
    is_bare = isinstance(axis.spec, str) and axis.low == 1
    return (0 if is_bare else axis.low) <= symbol <= axis.high and axis.size_at(symbol) >= 0
