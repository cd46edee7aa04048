"""What the model computes with that no input changes. A file holds these, perhaps rounded."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from harness.core.arrays import Array
from harness.model import compat, tree
from harness.model.slots import is_dense
from harness.model.tensors import snapshot, view_as_array

_CLAMPS = {
    "relu": (0, None),
    "hardtanh": ("min_val", "max_val"),
    "clamp": ("min", "max"),
    "clamp_min": ("min", None),
    "clamp_max": (None, "max"),
}
_LAYERS = {"convolution": (1, 2), "addmm": (2, 0), "mm": (1, -1)}  # the weight and the bias


class Clamp(NamedTuple):
    """`moments` are those of its operand on the example."""

    low: float
    high: float
    moments: Array


@dataclass
class Operands:
    """`tensors` are by a name for messages. `precisions` are those that the model itself uses."""

    tensors: list[tuple[str, Array]] = field(default_factory=list)
    numbers: set[float] = field(default_factory=set)
    clamps: list[Clamp] = field(default_factory=list)
    precisions: set[str] = field(default_factory=set)


def moments_of(array: Array) -> Array:
    """They tell one inner value from another, in any layout."""
    wide = np.nan_to_num(array.astype(np.float32, copy=False))
    figures = (wide.mean(), wide.std(), wide.max(), wide.min()) if wide.size else (0, 0, 0, 0)
    return np.array([wide.size, *figures], np.float64)


class _Layer(NamedTuple):
    """Its result is the product with `weight`, times `gain`, plus `bias`, by channel."""

    name: str
    weight: Tensor
    shape: tuple[int, ...]
    gain: Any = 1.0
    bias: Any = 0.0


class OperandWatch(compat.OperatorHook):
    """It also folds a norm, or any fixed gain and shift, into the layer before it, as tools do."""

    def __init__(self, operands: Operands) -> None:
        super().__init__()
        self._operands = operands
        self._layers: dict[int, _Layer] = {}
        self._folded: dict[int, _Layer] = {}

    def start(self, weights: Mapping[str, Tensor], inputs: Iterable[Tensor], _: bool) -> None:
        self._names = {compat.storage_id(tensor): name for name, tensor in weights.items()}
        self._live = {compat.storage_id(tensor) for tensor in inputs if is_dense(tensor)}
        self._noted = set(self._names)

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name, operands = compat.short_name(operator), self._operands
        leaves = [leaf for _, leaf in tree.leaves([args, kwargs])]
        given = {compat.storage_id(leaf): leaf for leaf in leaves if is_dense(leaf)}
        operands.numbers.update(leaf for leaf in leaves if type(leaf) in (int, float))
        is_live = not self._live.isdisjoint(given)
        for storage in given.keys() - self._live - self._noted if is_live else ():
            if given[storage].is_floating_point():
                operands.tensors.append(("a constant", snapshot(given[storage])))
        self._noted |= given.keys() if is_live else set()
        if is_live and name in _CLAMPS and is_dense(args[0]):
            self._note_clamp(args[0], _CLAMPS[name], compat.named_arguments(operator, args, kwargs))
        result = operator(*args, **kwargs)
        made = [leaf for _, leaf in tree.leaves(result) if is_dense(leaf)]
        layer = self._layer_of(name, operator, args, kwargs, made[0]) if is_live and made else None
        for storage in map(compat.storage_id, made):
            (self._live.add if is_live else self._live.discard)(storage)
            if not getattr(operator, "is_view", False):
                self._layers.pop(storage, None)
                self._noted -= {storage} - self._names.keys()
        self._layers |= {compat.storage_id(made[0]): layer} if layer else {}
        if any(t.dtype in (torch.float16, torch.bfloat16) for t in (*given.values(), *made)):
            operands.precisions.add("half")
        operands.precisions.update(["quantized"] * ("quant" in str(operator)))
        return result

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        for name, weight, _, gain, bias in self._folded.values():
            gain = torch.as_tensor(gain).reshape(-1, *[1] * (weight.dim() - 1))
            folded = weight * gain if (gain != 1).any() else None
            for tensor in (folded, torch.as_tensor(bias).expand(len(weight))):
                if tensor is not None:
                    self._operands.tensors.append((f"{name}, folded", snapshot(tensor)))
        self._folded.clear()

    def _note_clamp(self, tensor: Tensor, bounds: tuple[Any, Any], given: dict[str, Any]) -> None:
        low, high = (given.get(bound, bound) for bound in bounds)
        if tensor.is_floating_point() and not (is_dense(low) or is_dense(high)):
            low, high = -math.inf if low is None else low, math.inf if high is None else high
            self._operands.clamps.append(Clamp(low, high, moments_of(view_as_array(tensor))))

    def _layer_of(
        self, name: str, operator: Any, args: Any, kwargs: Any, result: Tensor
    ) -> _Layer | None:
        if name in _LAYERS:
            weight, bias = ([*args, None][place] for place in _LAYERS[name])
            assert weight is not None
            if not all(self._is_fixed(part) for part in (weight, bias) if part is not None):
                return None
            label = self._names.get(compat.storage_id(weight), "a constant")
            weight = weight if name == "convolution" else weight.T
            is_plain = len(weight) == result.shape[1] and (bias is None or bias.dim() == 1)
            bias = 0.0 if bias is None else bias
            return _Layer(label, weight, result.shape, bias=bias) if is_plain else None
        gain, shift = 1.0, 0.0
        if "batch_norm" in name:
            named = compat.named_arguments(operator, args, kwargs)
            if named.get("training") or named.get("running_var") is None:
                return None
            gain = (named["running_var"] + named.get("eps", named.get("epsilon"))).rsqrt()
            gain = gain if named["weight"] is None else gain * named["weight"]
            shift = (0 if named["bias"] is None else named["bias"]) - named["running_mean"] * gain
            self._operands.tensors += [("a norm", snapshot(part)) for part in (gain, shift)]
        elif name in ("mul", "add") and not kwargs and self._is_by_channel(args[1], result):
            other = args[1].reshape(-1) if is_dense(args[1]) else args[1]
            gain, shift = (other, shift) if name == "mul" else (gain, other)
        else:
            return None
        layer = self._layers.get(compat.storage_id(args[0])) if is_dense(args[0]) else None
        if layer is None or layer.shape != result.shape or layer.weight.dim() < 3 - (name != "mul"):
            return None
        layer = layer._replace(gain=layer.gain * gain, bias=layer.bias * gain + shift)
        self._folded[compat.storage_id(layer.weight)] = layer
        return layer

    def _is_fixed(self, tensor: Tensor) -> bool:
        return compat.storage_id(tensor) not in self._live

    def _is_by_channel(self, other: Any, result: Tensor) -> bool:
        if not is_dense(other):
            return type(other) in (int, float)
        channels = other.shape[1 - result.dim()] if other.dim() >= result.dim() - 1 > 0 else 1
        return self._is_fixed(other) and other.numel() == channels
