"""A digest of all that the dynamo exporter's work depends on, once it has captured a model."""

import functools
import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module, util
from pathlib import Path
from types import FunctionType
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree

from harness.core.arrays import digest
from harness.model.slots import is_dense
from harness.model.tensors import view_as_array

_AT_WORK = (
    *(
        "torch.onnx",
        "torch.export",
        "torch._export",
        "torch._decomp",
        "torch._refs",
        "torch._prims",
    ),
    *("torch._higher_order_ops", "torch._subclasses", "torch._functorch", "torch.fx"),
    *("onnxscript", "onnx_ir", "harness.exporters", "harness.artifact"),
)
_THEIR_OWN = {
    *("torch", "torchgen", "onnx", "onnxscript", "onnx_ir", "harness", "numpy", "sympy"),
    *("ml_dtypes", "typing_extensions", *sys.stdlib_module_names),
}
_NAMESPACES = "aten", "prims", "higher_order"
_PLAIN = (
    *(type(None), int, float, complex, str, torch.fx.Node),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
_VARIABLES = "TORCH", "PYTORCH", "ONNXSCRIPT", "ONNX_IR"


class UnprovableError(Exception):
    """Something decides the export that no digest can hold."""


def on_capture(hear: Callable[[Any], None]) -> AbstractContextManager[Any]:
    """`hear` gets the program before anything else is done with it. On some versions, never."""
    with suppress(ImportError, AttributeError):
        core = import_module("torch.onnx._internal.exporter._core")
        prepare = core._prepare_exported_program_for_export

        def heard_first(program: Any, *args: Any, **kwargs: Any) -> Any:
            hear(program)
            return prepare(program, *args, **kwargs)

        return mock.patch.object(core, "_prepare_exported_program_for_export", heard_first)
    return nullcontext()


def digest_of(program: Any, more: object) -> str:
    """`more` counts by its repr. Raises UnprovableError."""
    if patched := next(_patches(), None):
        raise UnprovableError(f"{patched} is not its library's own")
    parts = *_graphs(program), *_tensors(program), _libraries(), _switches(), more
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()


def _graphs(program: Any) -> Iterator[object]:
    """With the lines and the modules that each node came from, which a file notes."""
    yield str(program.graph_signature), str(program.range_constraints), str(program.call_spec)
    graphs = dict(program.graph_module.named_modules())
    for name, module in graphs.items():
        for node in module.graph.nodes:
            home = getattr(node.target, "namespace", None) or getattr(node.target, "__module__", "")
            if node.op == "call_function" and home not in (
                *_NAMESPACES,
                "_operator",
                "math",
                "torch",
            ):
                raise UnprovableError(f"{node.target} has code of its own")
            if node.op == "get_attr" and f"{name}.{node.target}".lstrip(".") not in graphs:
                raise UnprovableError(f"{node.target} is no graph")
            given = _pytree.tree_leaves((node.args, node.kwargs))
            if not all(isinstance(argument, _PLAIN) for argument in given):
                raise UnprovableError(f"an argument of {node.name} is an object")
            values = _pytree.tree_leaves(node.meta.get("val"))
            notes = [node.meta.get(key) for key in ("stack_trace", "nn_module_stack", "custom")]
            yield (
                name,
                node.format_node(),
                repr((node.args, node.kwargs)),
                [*map(_form, values)],
                notes,
            )


def _form(value: object) -> object:
    if not isinstance(value, torch.Tensor):
        return repr(value)
    if value.layout != torch.strided:
        raise UnprovableError("a tensor is sparse")
    place = value.shape, value.stride(), value.storage_offset()
    return place, value.dtype, value.device, value.requires_grad


def _tensors(program: Any) -> Iterator[object]:
    """The example counts by its sizes alone: all that follows a capture runs on fake tensors."""
    yield [*map(_form, _pytree.tree_leaves(program.example_inputs))]
    owners: dict[int, str] = {}
    for name, tensor in (*program.state_dict.items(), *program.constants.items()):
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not is_dense(tensor):
            raise UnprovableError(f"{name} is no plain tensor")
        ties = (
            owners.setdefault(key, name)
            for key in (id(tensor), tensor.untyped_storage().data_ptr())
        )
        yield name, [*ties], _form(tensor), digest(view_as_array(tensor))


@functools.cache
def _libraries() -> object:
    """By their source, since those who work on them change no version."""
    sources = hashlib.sha256()
    for name in _AT_WORK:
        spec = util.find_spec(name)
        for folder in (spec and spec.submodule_search_locations) or ():
            for file in sorted(Path(folder).rglob("*.py")):
                sources.update(file.read_bytes())
    versions = [
        import_module(name).__version__
        for name in ("torch", "onnx", "numpy", "sympy", "google.protobuf")
    ]
    return sources.hexdigest(), versions, torch.version.git_version, sys.version


def _switches() -> object:
    backends: Any = torch.backends
    kernels = (
        backends.cuda.flash_sdp_enabled(),
        backends.cuda.math_sdp_enabled(),
        backends.mkldnn.enabled,
    )
    modes = (
        torch.get_default_dtype(),
        torch.is_grad_enabled(),
        torch.are_deterministic_algorithms_enabled(),
    )
    settings = [
        (name, sorted(map(repr, module.get_config_copy().items())))
        for name in ("torch._export.config", "torch.fx.experimental._config")
        if hasattr(module := import_module(name), "get_config_copy")
    ]
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    return kernels, modes, settings, [item for item in variables if "CACHE" not in item[0]]


def _patches() -> Iterator[str]:
    """The functions that someone has put into those libraries, or registered with them."""
    found: list[tuple[object, object]] = []
    for name, module in [*sys.modules.items()]:
        for key, value in [*vars(module).items()] if module and name.startswith(_AT_WORK) else ():
            is_own_class = issubclass(type(value), type) and value.__module__ == name
            found += [(key, value), *(vars(value).items() if is_own_class else ())]
    for table in import_module("torch._decomp").global_decomposition_table.values():
        found += (
            item for item in table.items() if getattr(item[0], "namespace", "") in _NAMESPACES
        )
    registry = import_module("torch.onnx._internal.exporter._registration").ONNXRegistry
    for target, translations in registry.from_torchlib().functions.items():
        functions = (one.onnx_function for one in translations)
        found += ((target, getattr(f, "func", getattr(f, "function", f))) for f in functions)
    for place, value in found:
        function = value.__func__ if type(value) in (classmethod, staticmethod) else value  # type: ignore[attr-defined]
        if type(function) is FunctionType:
            home = str(function.__globals__.get("__name__")).partition(".")[0]
            yield from [str(place)] * (
                home not in _THEIR_OWN and not home.startswith("namedtuple_")
            )
        elif issubclass(type(function), mock.NonCallableMock):
            yield str(place)
