"""Translations of our own: the exporter rounds each Python number of a float64 graph to float32."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

_FILLED = "scalar_tensor", "full", "full_like", "new_full"


def translation_of(overload: Any) -> Callable[..., Any] | None:
    """Nothing is decomposed: `own_translations` go with each remedy of an operator."""
    is_ours = overload.overloadpacket.__name__ in _FILLED
    return (lambda *args, **kwargs: NotImplemented) if is_ours else None


def own_translations() -> dict[Any, Callable[..., Any]]:
    from onnxscript import opset18 as op
    from onnxscript.function_libs.torch_lib.ops import core

    def exact(number: Any, dtype: int | None, like: Any = None) -> Any:
        dtype = getattr(like, "dtype", None) if dtype in (None, -1) else dtype
        if dtype != ir.DataType.DOUBLE or not isinstance(number, float):
            return number
        return op.Constant(value=ir.to_proto(ir.tensor(np.array(number, np.float64))))

    def scalar_tensor(s: Any, dtype: int = 1, **options: Any) -> Any:
        return core.aten_scalar_tensor(exact(s, dtype), dtype)

    def full(size: Any, fill_value: Any, dtype: int = 1, **options: Any) -> Any:
        return core.aten_full(size, exact(fill_value, dtype), dtype)

    def full_like(self: Any, fill_value: Any, dtype: int = -1, **options: Any) -> Any:
        return core.aten_full_like(self, exact(fill_value, dtype, self), dtype)

    def new_full(self: Any, size: Any, fill_value: Any, dtype: int = -1, **options: Any) -> Any:
        return core.aten_new_full(self, size, exact(fill_value, dtype, self), dtype)

    functions = scalar_tensor, full, full_like, new_full
    return {getattr(torch.ops.aten, f.__name__).default: f for f in functions}
