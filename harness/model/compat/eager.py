"""Watching and steering eager PyTorch."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

Rebuild = Callable[[list[Any]], Any]

# These kernels update their running statistics without saying so in their schemas.
_UNDECLARED_WRITERS = {"aten::native_batch_norm", "aten::cudnn_batch_norm"}


class OperatorHook(TorchDispatchMode):
    """Sends every operator through `on_operator`, those in the branches of `torch.cond` too."""

    supports_higher_order_operators = True

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_control_flow(func):
            args = tuple(self._hooked(arg) if callable(arg) else arg for arg in args)
        return self.on_operator(func, args, kwargs or {})

    def _hooked(self, branch: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            with self:
                return branch(*args)

        return run


def is_control_flow(operator: Any) -> bool:
    return isinstance(operator, torch._ops.HigherOrderOperator)


def named_arguments(operator: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """With the defaults."""
    arguments = operator._schema.arguments
    given = {a.name: a.default_value for a in arguments if a.has_default_value()}
    return given | {a.name: value for a, value in zip(arguments, args, strict=False)} | kwargs


def draws_noise(operator: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Attention and recurrent kernels have the tag too, for a dropout that is mostly off."""
    if torch.Tag.nondeterministic_seeded not in getattr(operator, "tags", ()):
        return False
    given = named_arguments(operator, args, kwargs)
    return all(given.get(name) != 0 for name in ("dropout_p", "dropout", "train", "training"))


def written_arguments(operator: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    schema = getattr(operator, "_schema", None)
    if schema is None or not (schema.is_mutable or schema.name in _UNDECLARED_WRITERS):
        return []
    given = named_arguments(operator, args, kwargs)
    names = [arg.name for arg in schema.arguments if arg.alias_info and arg.alias_info.is_write]
    if schema.name in _UNDECLARED_WRITERS and given.get("training"):
        names += ["running_mean", "running_var"]
    return [given[name] for name in names if given.get(name) is not None]


def follows_values(operator: Any) -> bool:
    """Whether it hands a tensor's value to Python, or sizes its result by one."""
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    is_loop = is_control_flow(operator) and "while" in operator.name()
    return is_loop or bool(tags & set(getattr(operator, "tags", ())))


def storage_id(tensor: torch.Tensor) -> int:
    """Equal for tensors that share memory. `data_ptr()` would not do: it is 0 for all fakes."""
    return tensor.untyped_storage()._cdata


def version_of(tensor: torch.Tensor) -> int:
    """It rises with each write to the tensor, or to a view of it."""
    return tensor._version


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


@contextmanager
def without_gradients() -> Iterator[None]:
    """`no_grad` alone picks fused attention, which zeroes pad positions and does not export."""
    with torch.no_grad(), _unfused_attention():
        yield


@contextmanager
def plain_eager(gradients: bool = False) -> Iterator[None]:
    """Run the model as written, even if it or `torch.cond` asks for the compiler."""
    with torch.set_grad_enabled(gradients), _unfused_attention(), _uncompiled():
        yield


class _AnyMode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


def _unfused_attention() -> AbstractContextManager[Any]:
    switch = getattr(torch.backends, "mha", None)
    if switch is None:
        return _AnyMode()  # the fused path stands back for any function mode
    return mock.patch.object(switch, "_is_fastpath_enabled", False)


def _uncompiled() -> AbstractContextManager[Any]:
    if hasattr(torch.compiler, "set_stance"):
        return torch.compiler.set_stance("force_eager")
    return mock.patch.object(torch, "compile", lambda function, **options: function)


def rounds_to_steps(operator: Any, result: Any) -> bool:
    """Whether it has computed a new quantized tensor."""
    is_quantized = isinstance(result, torch.Tensor) and result.is_quantized
    is_computed = is_quantized and "quantize" in str(operator)
    return is_computed and result.qscheme() == torch.per_tensor_affine


def without_hooks() -> AbstractContextManager[Any]:
    """For our own work in the middle of a run, which no OperatorHook should change."""
    return _disable_current_modes()


def short_name(operator: Any) -> str:
    """`add` for `aten.add.Tensor` and for its twin that writes in place."""
    return getattr(operator, "__name__", "").partition(".")[0].rstrip("_")
