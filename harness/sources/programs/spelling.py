"""Python source for values and for calls of PyTorch's functions."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

NameOf = Callable[[Any], str | None]

_HOMES = {
    "torch": torch,
    "F": torch.nn.functional,
    "torch.linalg": torch.linalg,
    "torch.special": torch.special,
    "torch.fft": torch.fft,
    "math": math,
}
_INFIX: dict[Any, str] = {
    **{operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/"},
    **{operator.floordiv: "//", operator.mod: "%", operator.pow: "**", operator.eq: "=="},
    **{operator.ne: "!=", operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="},
}
_INFERRED = torch.float32, torch.int64, torch.bool


class UnspellableError(Exception):
    """The text says what has no source."""


def spell(value: Any, name_of: NameOf = lambda value: None) -> str:
    if name := name_of(value):
        return name
    if type(value).__module__ == "numpy":
        return spell(value.tolist())
    match value:
        case float() if not math.isfinite(value):
            return "torch.nan" if math.isnan(value) else "-" * (value < 0) + "torch.inf"
        case complex():
            return f"complex({spell(value.real)}, {spell(value.imag)})"
        case None | bool() | int() | float() | str() | range():
            return repr(value)
        case torch.dtype() | torch.memory_format() | torch.layout():
            return str(value)
        case torch.device():
            return "'cpu'"
        case slice():
            return f"slice{spell((value.start, value.stop, value.step), name_of)}"
        case list():
            return f"[{', '.join(spell(item, name_of) for item in value)}]"
        case tuple():
            return f"({', '.join(spell(item, name_of) for item in value)}{',' * (len(value) == 1)})"
    if value is Ellipsis:
        return "..."
    raise UnspellableError(f"an argument of type {type(value).__name__}")


def spell_tensor(tensor: torch.Tensor) -> str:
    dtype = "" if tensor.dtype in _INFERRED and tensor.numel() else f", dtype={tensor.dtype}"
    flat = tensor.flatten()
    if not len(flat) or (len(flat) > 2 and bool((flat == flat[0]).all())):
        return f"torch.full({tuple(tensor.shape)}, {_nested(flat[0]) if len(flat) else 0}{dtype})"
    return f"torch.tensor({_nested(tensor.detach())}{dtype})"


def _nested(tensor: torch.Tensor) -> str:
    if tensor.dim():
        return f"[{', '.join(map(_nested, tensor))}]"
    if tensor.dtype in (torch.float32, torch.float16):  # numpy knows the fewest digits that do
        return spell(float(str(tensor.numpy())))
    return spell(tensor.item())


def spell_call(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], name_of: NameOf
) -> tuple[str, str]:
    """The operator's short name, and the call."""
    name = getattr(function, "__name__", "")
    if name in ("__getitem__", "__setitem__") or function is operator.getitem:
        indices = args[1] if isinstance(args[1], tuple) and len(args[1]) > 1 else [args[1]]
        place = f"{spell(args[0], name_of)}[{', '.join(_index(i, name_of) for i in indices)}]"
        return name.strip("_"), " = ".join([place, *(spell(v, name_of) for v in args[2:])])
    words = [spell(value, name_of) for value in args]
    if name == "__get__":
        return function.__self__.__name__, f"{words[0]}.{function.__self__.__name__}"
    if function in _INFIX:
        return name, f" {_INFIX[function]} ".join(f"({w})" if w[0] == "-" else w for w in words)
    words += [f"{k}={spell(v, name_of)}" for k, v in kwargs.items() if _matters(k, v)]
    if hasattr(function, "overloadpacket"):
        path, name = f"torch.ops.{function}", function.overloadpacket.__name__
    elif (path := _path_of(function, name)).startswith("torch.Tensor."):
        path = f"{words.pop(0)}.{path.removeprefix('torch.Tensor.')}"
    return name.strip("_"), f"{path}({', '.join(words)})"


def _matters(keyword: str, value: Any) -> bool:
    is_idle = keyword in ("requires_grad", "pin_memory", "inplace", "out") and value is None
    is_idle |= keyword in ("requires_grad", "pin_memory", "inplace") and value is False
    return not is_idle and keyword not in ("device", "_stacklevel")


def _index(index: Any, name_of: NameOf) -> str:
    if not isinstance(index, slice):
        return spell(index, name_of)
    parts = (index.start, index.stop, *([] if index.step is None else [index.step]))
    return ":".join("" if part is None else spell(part, name_of) for part in parts)


def _path_of(function: Any, name: str) -> str:
    """By its own name first, since torch's table may answer with an alias."""
    for prefix, home in _HOMES.items():
        short = name.removeprefix(f"{prefix.rpartition('.')[2]}_")
        if getattr(home, short, None) is function:
            return f"{prefix}.{short}"
    if getattr(torch.Tensor, name, None) is function:
        return f"torch.Tensor.{name}"
    if (path := torch.overrides.resolve_name(function)) and path.startswith("torch."):
        return path.replace("torch.nn.functional.", "F.")
    if hasattr(torch.ops.aten, name):
        return f"torch.ops.aten.{name}"
    raise UnspellableError(f"the function {name or type(function).__name__}")
