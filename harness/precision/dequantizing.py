"""Float operators in the place of quantized ones. Each value then holds the real number that it
stood for, and an Identity marks each place at which the file rounds one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from harness.artifact.storage.tensors import read
from harness.core.arrays import Array
from harness.core.errors import UnsupportedError
from harness.precision import formats
from harness.precision.building import Builder, pass_on
from harness.precision.formats import Grid
from harness.precision.real_half import MOVING
from harness.precision.stored import is_quantized
from harness.verdict.weights import Rounded

Stored = Callable[[], Rounded]

_SAME_GRID = {*MOVING, "MaxPool", "Pad", "Resize", "Relu", "Clip", "Max", "Min", "ReduceMax"}
_SAME_GRID |= {"ReduceMin", "DepthToSpace", "SpaceToDepth", "TopK"}
_NO_VALUES = "Shape", "Size", "ArgMax", "ArgMin"
# Each takes its operands with a scale and a zero point, and then those of its result.
_BY_TRIPLES = {
    "QLinearAdd": 2, "QLinearMul": 2, "QLinearSigmoid": 1, "QLinearLeakyRelu": 1,
    "QLinearSoftmax": 1, "QLinearAveragePool": 1, "QLinearGlobalAveragePool": 1,
}  # fmt: skip
_DIGITS_BY_ACCURACY_LEVEL = {2: 11, 3: 8}


class Rounding(NamedTuple):
    """To a `grid`, to so many binary `digits`, or else to 8 bits over the tensor's own range."""

    grid: Grid | None = None
    digits: int = 0
    has_subnormals: bool = False


AT_RUN_TIME = Rounding()


@dataclass
class Unrounded:
    """A graph of float operators. `stored` are its initializers that were rounded."""

    model: ir.Model
    stored: dict[ir.Value, Stored] = field(default_factory=dict)
    roundings: dict[ir.Value, Rounding] = field(default_factory=dict)


def dequantize(graph: Unrounded) -> None:
    """Raises UnsupportedError if the real numbers cannot be told."""
    rewriter = _Rewriter(graph)
    for node in list(graph.model.graph.all_nodes()):
        try:
            rewriter.visit(node)
        except (ValueError, IndexError, TypeError, KeyError, AttributeError) as error:
            raise UnsupportedError(f'{node.op_type} "{node.name}" has an unknown form') from error
    for value in (v for part in graph.model.graphs() for v in part.outputs if v in rewriter.grids):
        raise UnsupportedError(f'"{value.name}" is returned without being dequantized')


def _constant(value: ir.Value | None) -> Array | None:
    """Also behind nodes that a converter has left unfolded."""
    if value is None or value.const_value is not None:
        return read(value.const_value) if value and value.const_value is not None else None
    node = value.producer()
    if node and node.op_type in ("Cast", "Identity", "Transpose", "Reshape"):
        array = _constant(node.inputs[0])
        if array is not None and node.op_type == "Reshape":
            shape = _constant(node.inputs[1])
            return array.reshape(shape) if shape is not None and shape.all() else None
        if array is not None and node.op_type == "Transpose":
            return array.transpose(node.attributes.get_ints("perm"))
        return array
    return None


class _Rewriter:
    """`grids` has the values that were quantized, with None for a scale taken at run time."""

    def __init__(self, graph: Unrounded) -> None:
        self._graph, self._builder = graph, Builder(graph.model)
        self.grids: dict[ir.Value, Grid | None] = {}
        self._taken_at_run_time: set[ir.Value] = set()
        self._decoded: dict[object, ir.Value] = {}

    def visit(self, node: ir.Node) -> None:
        if node.graph is None:
            return  # it went with an earlier one
        self._node, self._op = node, self._builder.after(node).op
        if is_quantized(node):
            kind = "by_triples" if node.op_type in _BY_TRIPLES else node.op_type
            if (rewrite := getattr(self, f"_{kind}", None)) is None:
                raise UnsupportedError(f"no float32 form of {node.op_type} is known")
            self._replace(node, rewrite())
        elif source := next((v for v in node.inputs if v in self.grids), None):
            if node.op_type in _SAME_GRID:
                self._keep_the_grid(source)
            elif node.op_type not in _NO_VALUES:
                raise UnsupportedError(f'{node.op_type} "{node.name}" reads quantized numbers')

    def _keep_the_grid(self, source: ir.Value) -> None:
        node, grid = self._node, self.grids[source]
        for place, value in enumerate(node.inputs):
            if (
                grid
                and value
                and value.const_value is not None
                and value.dtype == ir.DataType.from_numpy(grid.dtype)
            ):
                node.replace_input_with(place, self._stored(value, grid))
        for result in node.outputs if node.op_type == "Split" else node.outputs[:1]:
            self.grids[result], result.type, result.shape = grid, None, None

    def _replace(self, node: ir.Node, results: ir.Value | list[ir.Value]) -> None:
        for old, new in zip(
            node.outputs, results if isinstance(results, list) else [results], strict=False
        ):
            if new in self.grids or new in self._taken_at_run_time:
                old.type = None
            pass_on(old, new, list(old.uses()))
        assert node.graph is not None
        for place in range(len(node.inputs)):
            node.replace_input_with(place, None)
        node.graph.remove(node)

    def _input(self, place: int) -> ir.Value | None:
        return next(iter(self._node.inputs[place : place + 1]), None)

    def _numbers(self, place: int) -> Array | None:
        if (array := _constant(value := self._input(place))) is None and value is not None:
            raise UnsupportedError(f'the scales of "{self._node.name}" are computed in the graph')
        return array

    def _attribute(self, name: str, default: int) -> int:
        return self._node.attributes.get_int(name, default)

    def _grid(self, of: ir.Value | None, at: tuple[int, int], axis: int, scale: Any = None) -> Grid:
        """`at` has the places of the scale and the zero point."""
        scale, zero = self._numbers(at[0]) if scale is None else scale, self._numbers(at[1])
        stored, block = _constant(of), self._attribute("block_size", 0)
        shape: Any = stored.shape if stored is not None else of and of.shape and of.shape.dims
        dtype = ir.DataType(self._attribute("output_dtype", 0) or ir.DataType.UINT8).numpy()
        if stored is not None and self._node.op_type != "QuantizeLinear":
            dtype = stored.dtype
        parts = (np.asarray(0 if part is None else part).astype("f") for part in (scale, zero))
        scale, shift = (formats.along(part, axis, shape, block) for part in parts)
        return Grid(scale, shift, dtype if zero is None else zero.dtype)

    def _real(
        self, place: int, at: tuple[int, int] | None = None, axis: int = 0, scale: Any = None
    ) -> ir.Value:
        """What this operand stands for. Its scale and zero point follow it, or are `at` there."""
        value, at = self._input(place), at or (place + 1, place + 2)
        assert value is not None
        if value in self.grids and self.grids[value] is None:
            return value
        grid = self._grid(value, at, axis, scale)
        if (made := self.grids.get(value)) is None:
            return self._stored(value, grid)
        if np.array_equal(made.scale, grid.scale) and np.array_equal(made.zero, grid.zero):
            return value
        shift = (made.zero - grid.zero) * grid.scale
        return self._op(
            "Add", self._op("Mul", value, np.asarray(grid.scale / made.scale)), np.asarray(shift)
        )

    def _stored(self, value: ir.Value, grid: Grid) -> ir.Value:
        if (array := _constant(value)) is None:  # as rows that are looked up, and then scaled
            node = value.producer()
            if node is None or node.op_type not in MOVING or grid.scale.ndim > 1:
                raise UnsupportedError(f'"{value.name}" is quantized outside the graph')
            assert node.inputs[0] is not None
            node.replace_input_with(0, self._stored(node.inputs[0], grid))
            self.grids[value], value.type, value.shape = grid, None, None
            return value
        key = value, grid.scale.tobytes(), grid.zero.tobytes()
        if key not in self._decoded:
            self._decoded[key] = self._store(value, partial(grid.decoded, array))
        return self._decoded[key]

    def _store(self, old: ir.Value | None, rounded: Stored) -> ir.Value:
        assert old is not None
        value = self._builder.value(str(old.name).removesuffix("_quantized"))
        value.const_value = ir.tensor(0.0, name=value.name)  # until it is restored
        self._graph.model.graph.register_initializer(value)
        self._graph.stored[value] = rounded
        return value

    def _rounded(self, value: ir.Value | None, rounding: Rounding = AT_RUN_TIME) -> ir.Value:
        self._graph.roundings[marked := self._op("Identity", value)] = rounding
        return marked

    def _quantized(self, value: ir.Value | None, place: int) -> ir.Value:
        if self._input(place) is None:
            return self._op("Identity", value)
        grid = self._grid(value, (place, place + 1), self._attribute("axis", 1))
        self.grids[marked := self._rounded(value, Rounding(grid, grid.digits))] = grid
        return marked

    def _as(self, operator: str, *operands: ir.Value | None, only: Any = None) -> ir.Value:
        """It keeps the name, the notes and the attributes, or `only` some of those."""
        node, result = self._node, self._op(operator, *operands)
        made = result.producer()
        assert made is not None
        made.metadata_props.update(node.metadata_props)
        made.name = node.name
        for name, attribute in node.attributes.items():
            if name == "channels_last" and attribute.value:
                raise UnsupportedError(f'"{node.name}" has its channels last')
            if name not in ("channels_last", "opset") and (only is None or name in only):
                made.attributes[name] = attribute
        return result

    def _with_all_results(self, first: ir.Value) -> list[ir.Value]:
        made = first.producer()
        assert made is not None
        made.resize_outputs(len(self._node.outputs))
        return list(made.outputs)

    def _plus(self, value: ir.Value, bias: int) -> ir.Value:
        return self._op("Add", value, self._input(bias)) if self._input(bias) else value

    def _bias(self, place: int) -> ir.Value | None:
        """Its steps are the product of the operands' steps."""
        if (bias := self._input(place)) is None:
            return None
        scale = np.asarray(self._numbers(1), "f") * np.asarray(self._numbers(4), "f")
        alpha = self._node.attributes.get_float("alpha", 1.0)
        return self._stored(bias, Grid(scale * alpha, np.zeros((), "f"), np.dtype(np.int32)))

    def _QuantizeLinear(self) -> ir.Value:
        return self._quantized(self._input(0), 1)

    def _DequantizeLinear(self) -> ir.Value:
        return self._op("Identity", self._real(0, axis=self._attribute("axis", 1)))

    def _DynamicQuantizeLinear(self) -> list[ir.Value]:
        self.grids[marked := self._rounded(self._input(0))] = None
        unused = [self._builder.constant(1), self._builder.constant(0)]
        self._taken_at_run_time.update(unused)
        return [marked, *unused]

    def _by_triples(self) -> ir.Value:
        kind, count = self._node.op_type.removeprefix("QLinear"), _BY_TRIPLES[self._node.op_type]
        return self._quantized(self._as(kind, *map(self._real, range(0, 3 * count, 3))), 3 * count)

    def _QLinearConcat(self) -> ir.Value:
        parts = map(self._real, range(2, len(self._node.inputs), 3))
        return self._quantized(self._as("Concat", *parts), 0)

    def _QLinearWhere(self) -> ir.Value:
        return self._quantized(self._as("Where", self._input(0), self._real(1), self._real(4)), 7)

    def _QLinearMatMul(self) -> ir.Value:
        return self._quantized(self._as("MatMul", self._real(0), self._real(3, axis=-1)), 6)

    def _QLinearConv(self) -> ir.Value:
        return self._quantized(self._as("Conv", self._real(0), self._real(3), self._bias(8)), 6)

    def _QGemm(self) -> ir.Value:
        weight = self._real(3, axis=1 - self._attribute("transB", 0))
        return self._quantized(self._as("Gemm", self._real(0), weight, self._bias(6)), 7)

    def _MatMulInteger(self) -> ir.Value:
        """The product is cast, and then multiplied by the scales of its operands."""
        cast = _only_reader(self._node.outputs[0], "Cast")
        scaling = _only_reader(cast.outputs[0], "Mul")
        factors = [value for value in scaling.inputs if value and value is not cast.outputs[0]]
        if (product := factors[0].producer()) and product.op_type == "Mul":
            factors = [value for value in product.inputs if value]
        fixed: Any = [_constant(v) for v in factors if v not in self._taken_at_run_time]
        grids, operands = [self.grids.get(value) for value in self._node.inputs[:2] if value], []
        known: Any = [grid.scale for grid in grids if grid]
        left = math.prod(fixed) / math.prod(known)
        are_stored = self.grids.keys().isdisjoint(self._node.inputs)
        for place, grid in enumerate(grids):
            axis = -place if self._node.op_type == "MatMulInteger" else 0
            scale = grid.scale if grid else fixed[place] if are_stored else left
            operands.append(self._real(place, (0, place + 2), axis, scale))
        result = self._as(self._node.op_type.removesuffix("Integer"), *operands)
        self._replace(scaling, result)
        self._replace(cast, [])
        return self._op("Identity", result)

    _ConvInteger = _MatMulInteger

    def _MatMulIntegerToFloat(self) -> ir.Value:
        return self._plus(self._as("MatMul", self._real(0, (2, 4)), self._real(1, (3, 5), -1)), 6)

    def _DynamicQuantizeMatMul(self) -> ir.Value:
        return self._plus(
            self._as("MatMul", self._rounded(self._input(0)), self._real(1, axis=-1)), 4
        )

    def _QAttention(self) -> list[ir.Value]:
        operands = self._real(0, (3, 6)), self._real(1, (4, 7), -1), *map(self._input, (2, 5, 8))
        return self._with_all_results(self._as("com.microsoft.Attention", *operands))

    def _QEmbedLayerNormalization(self) -> list[ir.Value]:
        tables = (self._input(n) and self._real(n, (n + 6, n + 11)) for n in range(2, 7))
        operands = self._input(0), self._input(1), *tables, self._input(7)
        return self._with_all_results(self._as("com.microsoft.EmbedLayerNormalization", *operands))

    def _DynamicQuantizeLSTM(self) -> list[ir.Value]:
        """Its weights are transposed, with a scale for each direction or also for each gate."""
        weights = []
        for place, at in ((1, 8), (2, 10)):
            stored, parts = np.asarray(self._numbers(place)), map(self._numbers, (at, at + 1))
            scale, zero = (np.asarray(part, "f") for part in parts)
            scale, zero = (p.reshape(len(p) if p.ndim else 1, -1, 1) for p in (scale, zero))
            decoded = partial(Grid(scale, zero, stored.dtype).decoded, stored.swapaxes(1, 2))
            weights.append(self._store(self._input(place), decoded))
        operands = self._rounded(self._input(0)), *weights, *self._node.inputs[3:8]
        return self._with_all_results(self._as("LSTM", *operands))

    def _MatMulNBits(self) -> ir.Value:
        rows, columns, bits, block = (
            self._attribute(n, 4) for n in ("K", "N", "bits", "block_size")
        )
        stored, scales, zeros, groups = map(self._numbers, (1, 2, 3, 4))
        assert stored is not None and scales is not None  # noqa: PT018
        groups = np.arange(rows) // block if groups is None else groups[:rows]

        def decoded() -> Rounded:
            scale = scales.astype("f").reshape(columns, -1)
            zero = np.full(scale.shape, 2.0 ** (bits - 1)) if zeros is None else zeros
            zero = zero.reshape(columns, -1)
            zero = (formats.unpacked(zero, bits) if zero.dtype == np.uint8 else zero).astype("f")
            steps = formats.unpacked(stored.reshape(columns, -1), bits)[:, :rows]
            grid = Grid(scale[:, groups], zero[:, groups], steps.dtype)
            return formats.rearranged(grid.decoded(steps), np.transpose)

        source, level = self._input(0), self._attribute("accuracy_level", 0)
        if level > 1:
            source = self._rounded(source, Rounding(digits=_DIGITS_BY_ACCURACY_LEVEL.get(level, 0)))
        return self._plus(
            self._as("MatMul", source, self._store(self._input(1), decoded), only=()), 5
        )

    def _MatMulBnb4(self) -> ir.Value:
        rows, columns, kind, block = (
            self._attribute(n, 1) for n in ("K", "N", "quant_type", "block_size")
        )
        stored, peaks = np.asarray(self._numbers(1)), np.asarray(self._numbers(2), "f")
        flips = self._attribute("transB", 1)

        def decoded() -> Rounded:
            flat = formats.from_code_book(stored, peaks, kind, block, rows * columns)
            matrix = formats.rearranged(flat, lambda part: part.reshape(columns, rows))
            return formats.rearranged(matrix, np.transpose) if flips else matrix

        return self._as("MatMul", self._input(0), self._store(self._input(1), decoded), only=())

    def _GatherBlockQuantized(self) -> ir.Value:
        stored, scales, zeros = np.asarray(self._numbers(0)), self._numbers(2), self._numbers(3)
        axis, block = self._attribute("quantize_axis", 1), self._attribute("block_size", 128)
        bits, scale = self._attribute("bits", 4), np.asarray(scales).astype("f")

        def decoded() -> Rounded:
            steps, zero = stored, np.zeros(()) if zeros is None else zeros
            if stored.dtype == np.uint8:
                steps, zero = formats.unpacked(stored, bits), zero + 2 ** (bits - 1)
                if zeros is not None:
                    zero = formats.unpacked(zeros, bits)[..., : scale.shape[-1]]
            parts = (formats.along(p.astype("f"), axis, steps.shape, block) for p in (scale, zero))
            return Grid(next(parts), next(parts), steps.dtype).decoded(steps)

        table = self._store(self._input(0), decoded)
        return self._op("Gather", table, self._input(1), axis=self._attribute("gather_axis", 0))


def _only_reader(value: ir.Value, operator: str) -> ir.Node:
    (reader,) = value.consumers()
    if reader.op_type != operator:
        raise ValueError(reader.op_type)
    return reader
