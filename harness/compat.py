"""Everything that differs between torch versions or needs one of torch's private names."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from harness.errors import UnsupportedError, summarise

Rebuild = Callable[[list[Any]], Any]

# These kernels update their running statistics without saying so in their schemas.
_UNDECLARED_WRITERS = {"aten::native_batch_norm", "aten::cudnn_batch_norm"}


class OperatorHook(TorchDispatchMode):
    """Sends every operator through `on_operator`, those in the branches of `torch.cond` too."""

    supports_higher_order_operators = True

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, torch._ops.HigherOrderOperator):
            args = tuple(self._hooked(arg) if callable(arg) else arg for arg in args)
        return self.on_operator(func, args, kwargs or {})

    def _hooked(self, branch: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            with self:
                return branch(*args)

        return run


def written_arguments(operator: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    schema = getattr(operator, "_schema", None)
    if schema is None:
        return []
    given = {arg.name: value for arg, value in zip(schema.arguments, args, strict=False)} | kwargs
    names = [arg.name for arg in schema.arguments if arg.alias_info and arg.alias_info.is_write]
    if schema.name in _UNDECLARED_WRITERS and given.get("training"):
        names += ["running_mean", "running_var"]
    return [given.get(name) for name in names]


def storage_id(tensor: torch.Tensor) -> int:
    """Equal for tensors that share memory. `data_ptr()` would not do: it is 0 for all fakes."""
    return tensor.untyped_storage()._cdata


@contextmanager
def without_gradients() -> Iterator[None]:
    """`no_grad` alone picks fused attention, which zeroes pad positions and does not export."""
    fastpath = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fastpath)


@contextmanager
def plain_eager() -> Iterator[None]:
    """Run the model as written, even if it or `torch.cond` asks for the compiler."""
    with without_gradients(), torch.compiler.set_stance("force_eager"):
        yield


def is_fake(tensor: object) -> bool:
    return isinstance(tensor, FakeTensor)


def new_fake_mode(data_dependent_shapes: bool = False) -> FakeTensorMode:
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    shape_env = ShapeEnv() if data_dependent_shapes else None
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=shape_env, static_shapes=True)


@contextmanager
def building_fake(mode: FakeTensorMode) -> Iterator[None]:
    """`Module.to()` swaps fake parameters in place, which torch then refuses to do to a fake."""

    def assign(parameter: torch.Tensor, converted: torch.Tensor) -> None:
        parameter.data = converted

    with (
        mode,
        no_fake_constants(),
        mock.patch.object(torch.utils, "swap_tensors", assign, create=True),
    ):
        yield


@contextmanager
def no_fake_constants() -> Iterator[None]:
    """Stop torch from computing with fake tensors as if they held data.

    `torch.export` notes each plain tensor attribute as the known value of its placeholder, and
    later runs real kernels on it. On a fake attribute that is a segmentation fault.
    """

    def known_value(tensor: FakeTensor) -> torch.Tensor | None:
        value = vars(tensor).get("constant")
        return None if is_fake(value) else value

    def note_value(tensor: FakeTensor, value: torch.Tensor | None) -> None:
        vars(tensor)["constant"] = value

    with mock.patch.object(FakeTensor, "constant", property(known_value, note_value), create=True):
        yield


def pytree_children(value: object) -> tuple[list[Any], Rebuild] | None:
    """One level of a type that is registered with torch's pytree, or None if it is not."""
    node = _pytree.SUPPORTED_NODES.get(type(value))
    if node is None:
        return None
    children, context = node.flatten_fn(value)
    return list(children), lambda items: node.unflatten_fn(items, context)


def is_script_module(value: object) -> bool:
    return isinstance(value, getattr(torch.jit, "ScriptModule", ()))


def script_arguments(module: Any) -> list[Any]:
    return list(module.forward.schema.arguments[1:])


def script_to_program(module: Any, args: tuple[Any, ...]) -> torch.export.ExportedProgram:
    try:
        from torch._export.converter import TS2EPConverter

        return TS2EPConverter(module, args, {}).convert()
    except Exception as error:
        raise UnsupportedError(
            "the dynamo exporter takes no ScriptModule, and torch cannot convert this one "
            f'({summarise(error)[:150]}); use exporter="torchscript"'
        ) from error


def map_program_tensors(
    program: torch.export.ExportedProgram, convert: Callable[[Any], Any]
) -> torch.export.ExportedProgram:
    converted = copy.copy(program)
    converted._state_dict = {name: convert(value) for name, value in program.state_dict.items()}
    converted._constants = {name: convert(value) for name, value in program.constants.items()}
    return converted


def program_input_sizes(program: torch.export.ExportedProgram) -> list[dict[int, Any]]:
    """For each flat user input, the sympy expression of each of its dynamic axes."""
    nodes = [node for node in program.graph.nodes if node.op == "placeholder"]
    return [
        {
            axis: size.node.expr
            for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ()))
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
        }
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True)
        if spec.kind.name == "USER_INPUT"
    ]


def program_keywords(program: torch.export.ExportedProgram) -> list[str]:
    spec: Any = program.call_spec.in_spec
    return list(_pytree.tree_unflatten([None] * spec.num_leaves, spec)[1])


def is_dim(value: object) -> bool:
    """A `torch.export.Dim`, or a hint such as `Dim.DYNAMIC`."""
    return type(value).__module__ == "torch.export.dynamic_shapes"


def dim_hint(dim: Any) -> str | None:
    """'AUTO', 'DYNAMIC' or 'STATIC' for a hint, None for a named Dim."""
    return None if hasattr(dim, "__name__") else str(getattr(dim, "type", dim).name)


def forget_earlier_exports() -> None:
    """Make this export behave like the first of its process.

    The exporter swaps in loop decompositions for recurrent layers, but each operator caches the
    decomposition that it last used, so a dynamic LSTM would export once and never again.
    """
    for operator in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
        getattr(operator, "_dispatch_cache", {}).clear()


def optimize_like_the_exporter(model: Any) -> None:
    torch.onnx.ONNXProgram(model, None).optimize()  # in place


def failed_stage(error: BaseException) -> Any:
    """The stage that the dynamo exporter's own exception type names."""
    return {"TorchExportError": "capture", "ConversionError": "translate"}.get(type(error).__name__)
