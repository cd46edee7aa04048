"""Small models whose export is known to be wrong, each with one exporter.

`OPTIONS` has the arguments of `verify` for each. `TRIGGERS` has an input that shows each fault
that the example hides; the harness is never given those.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from models_zoo.shelf import Build, Shelf

CASES = Shelf(__name__)
OPTIONS: dict[str, dict[str, Any]] = {}
TRIGGERS: dict[str, tuple[Tensor, ...]] = {}

_floats, _TS = CASES.floats, "torchscript"


def _fault(
    *args: Tensor,
    trigger: tuple[Tensor, ...] | None = None,
    dynamic: int | None = None,
    **options: Any,
) -> Callable[[Build], Build]:
    """`dynamic` is an axis of the only input."""

    def register(build: Build) -> Build:
        shapes = None if dynamic is None else ({dynamic: "length"},)
        CASES.add(*args, dynamic_shapes=shapes)(build)
        OPTIONS[CASES[-1].name] = options
        TRIGGERS[CASES[-1].name] = trigger or args
        return build

    return register


def _with(tensor: Tensor, index: Any, value: float) -> Tensor:
    tensor = tensor.clone()
    tensor[index] = value
    return tensor


@_fault(_floats(3, 6), trigger=(_with(_floats(3, 6), (1, 3), torch.nan),))
class AmaxDropsNan(nn.Module):
    """A row maximum should be NaN when the row holds a NaN."""

    def forward(self, x: Tensor) -> Tensor:
        return x.amax(dim=1)


@_fault(_floats(10))
class AsStridedStorageOffset(nn.Module):
    """as_strided with an explicit offset on a view should count from the base storage."""

    def forward(self, x: Tensor) -> Tensor:
        return (x * 2)[3:].as_strided((2, 2), (1, 2), 1)


@_fault(_floats(5, 2, 8), trigger=(_floats(7, 2, 8),), dynamic=0, exporter=_TS)
class AttentionLengthBakedTs(nn.Module):
    """MultiheadAttention bakes the example length into a reshape."""

    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.attention(x, x, x, need_weights=False)[0]


@_fault(_floats(2, 3, 6, 6))
class AvgPoolDivisorOverride(nn.Module):
    """divisor_override is ignored, so windows are divided by their size instead."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(x, 2, divisor_override=3)


@_fault(_floats(4))
class BufferRunningTotal(nn.Module):
    """A buffer updated in forward is frozen, so later calls repeat the first."""

    total: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x: Tensor) -> Tensor:
        return self.total.add_(x) * 2


@_fault(_floats(4), exporter=_TS)
class BufferStreamCacheTs(nn.Module):
    """A streaming cache kept in a buffer is not carried between calls."""

    last: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("last", torch.zeros(4))

    def forward(self, x: Tensor) -> Tensor:
        out = x + self.last
        self.last.copy_(x)
        return out


@_fault(_floats(2, 3))
class CatWithEmptyVector(nn.Module):
    """cat should skip an empty vector of any rank."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x.new_zeros(0), x, x], dim=1)


@_fault(_floats(3, 4))
class ClampMixedBoundTypes(nn.Module):
    """Chained clamps with a mix of float and int bounds fail to export."""

    def forward(self, x: Tensor) -> Tensor:
        return x.clamp(-1, 0).clamp(0.5, 2)


@_fault(CASES.ids(9, 5).int(), exporter=_TS)
class CumsumInt32Ts(nn.Module):
    """cumsum of int32 should be int64."""

    def forward(self, x: Tensor) -> Tensor:
        return x.cumsum(0)


@_fault(_floats(6).sigmoid() + 0.1, trigger=(torch.full((6,), 1e-8),))
class Expm1Tiny(nn.Module):
    """expm1(x) / x should be near 1 for tiny x."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.expm1(x) / x


@_fault(CASES.ids(9, 8) * 0.1 + 0.05, trigger=(torch.arange(1.0, 9.0),))
class FloatFloorDivideExactMultiple(nn.Module):
    """Float floor division is off by one when the quotient rounds up to a whole number."""

    def forward(self, x: Tensor) -> Tensor:
        return x // 0.1


@_fault(_floats(8).sigmoid() * 0.6, trigger=(_floats(8) * 1e7,))
class FloatRemainderLarge(nn.Module):
    """Float remainder is computed by subtraction and loses the answer for large dividends."""

    def forward(self, x: Tensor) -> Tensor:
        return x % 0.7


@_fault(torch.zeros(3, 4), _floats(4))
class InputWriteLost(nn.Module):
    """A write into a cache passed as an input never reaches the caller."""

    def forward(self, cache: Tensor, x: Tensor) -> Tensor:
        cache[1] = x
        return cache.sum(0)


@_fault(_floats(3, 4), trigger=(_floats(5, 4),), dynamic=0, exporter=_TS)
class LenBakedTs(nn.Module):
    """len() of a dynamic batch becomes a constant."""

    def forward(self, x: Tensor) -> Tensor:
        return x.sum(0) / len(x)


@_fault(_floats(2, 6), trigger=(_floats(2, 40),), dynamic=1)
class LengthBranch(nn.Module):
    """The guard behind a branch on a dynamic length is dropped, so long inputs go the short way."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean(1) if x.shape[1] > 16 else x.sum(1)


@_fault(_floats(2, 6), trigger=(_floats(2, 40),), dynamic=1, exporter=_TS)
class LengthBranchTs(LengthBranch):
    """A Python branch on a dynamic length is frozen by the trace."""


@_fault(_floats(2, 6) + 4, trigger=(torch.zeros(2, 6),))
class LogEpsilonDropped(nn.Module):
    """The epsilon in log(x + 1e-9) is optimised away, giving -inf on silence."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.log(x * x + 1e-9)


@_fault(_floats(8), trigger=(torch.linspace(-30, -16, 8),))
class LogOfSigmoidTail(nn.Module):
    """The runtime's sigmoid reaches zero or below in its tail, so its log is not finite."""

    def forward(self, x: Tensor) -> Tensor:
        return x.sigmoid().log()


@_fault(_floats(3, 1), exporter=_TS, opset=17)
class ManualRmsNormWideningGain(nn.Module):
    """A gain that broadcasts the result wider is wrongly absorbed into a fused norm."""

    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(4))

    def forward(self, x: Tensor) -> Tensor:
        return x / (x.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt() * self.gain


@_fault(_floats(3, 6), trigger=(_with(_floats(3, 6), (1, 3), torch.nan),))
class MaxPoolDropsNan(nn.Module):
    """Max pooling should pass a NaN through."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.max_pool1d(x.unsqueeze(0), 2)


@_fault(_floats(4))
class PythonCounterFrozen(nn.Module):
    """A plain Python step counter is frozen at its traced value."""

    def __init__(self) -> None:
        super().__init__()
        self.step = 0

    def forward(self, x: Tensor) -> Tensor:
        self.step += 1
        return x * self.step


@_fault(CASES.ids(100, 6), trigger=(torch.tensor([-1, -5, -8, -99, 7, 0]),), exporter=_TS)
class RightShiftNegativeTs(nn.Module):
    """Right shift of a negative integer should round down, not toward zero."""

    def forward(self, x: Tensor) -> Tensor:
        return x >> 2


@_fault(_floats(5, 3), trigger=(_floats(0, 3),), dynamic=0)
class RollEmptyAxis(nn.Module):
    """Rolling a dynamic axis that turns out empty takes a modulo by zero."""

    def forward(self, x: Tensor) -> Tensor:
        return x.roll(2, 0)


@_fault(_floats(3, 4), exporter=_TS)
class RowAliasUpdateTs(nn.Module):
    """The trace forgets an in-place update made through a named row view."""

    def forward(self, x: Tensor) -> Tensor:
        y = x.tanh()
        row = y[0]
        row.mul_(5)
        return y


@_fault(*[_floats(2, 3)] * 2, trigger=(_floats(2, 3), _floats(2, 3)))
class SameExampleTensorTwice(nn.Module):
    """Using one tensor for two example inputs makes the graph read only one of them."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a * 2 - b


@_fault(
    *(_floats(4), torch.arange(4), _floats(4)),
    trigger=(_floats(4), torch.tensor([2, 2, 0, 2]), _floats(4)),
    exporter=_TS,
    opset=11,
)
class ScatterAddDuplicatesOpset11(nn.Module):
    """At opset 11 scatter_add loses contributions that share an index."""

    def forward(self, base: Tensor, index: Tensor, src: Tensor) -> Tensor:
        return base.scatter_add(0, index, src)


_QKV = tuple(_floats(2, 2, 4, 8) for _ in range(3))
_CAUSAL, _BIAS = torch.ones(2, 1, 4, 4, dtype=torch.bool).tril(), _floats(2, 1, 4, 4)


@_fault(*_QKV, _CAUSAL, trigger=(*_QKV, _with(_CAUSAL, (1, 0, 2), False)))
class SdpaBoolMaskHiddenRow(nn.Module):
    """A query whose boolean mask hides every key should give zeros."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, keep: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, attn_mask=keep)


@_fault(*_QKV, _BIAS, trigger=(*_QKV, _with(_BIAS, (0, 0, 1), -torch.inf)))
class SdpaFloatMaskHiddenRow(nn.Module):
    """An additive mask that is -inf across a whole row should give zeros for that query."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, attn_mask=bias)


@_fault(_floats(3, 4), dynamic=0)
class SqueezeDynamicBatch(nn.Module):
    """squeeze of a dynamic axis that is not 1 should do nothing but fails at run time."""

    def forward(self, x: Tensor) -> Tensor:
        return (x * 2).squeeze(0)


@_fault(_floats(3, 4), trigger=(_with(_floats(3, 4), 1, 0),))
class TinyEpsilonDropped(nn.Module):
    """The optimizer treats adding 1e-8 as adding zero, so a zero vector normalises to NaN."""

    def forward(self, x: Tensor) -> Tensor:
        return x / (x.norm(dim=1, keepdim=True) + 1e-8)


@_fault(_floats(4, 4), _floats(4))
class TransposedMatrixTimesVector(nn.Module):
    """A transpose fused into a matrix-vector product may be ignored."""

    def forward(self, m: Tensor, v: Tensor) -> Tensor:
        return m.transpose(0, 1) @ v


@_fault(_floats(3, 4))
class TwoClampChainsOneInput(nn.Module):
    """Merging two clamp chains on one tensor leaves a bound undefined, so the model cannot load."""

    def forward(self, x: Tensor) -> Tensor:
        return x.clamp(-2, 2).clamp(-0.1, 0.1) + x.clamp(-3, 3).clamp(-1, 1)


@_fault(_floats(6))
class ViewDtypeBits(nn.Module):
    """Viewing float bits as integers must reinterpret, not convert."""

    def forward(self, x: Tensor) -> Tensor:
        return x.view(torch.int32)


@_fault(*(_floats(6) > 0 for _ in range(3)))
class WhereBool(nn.Module):
    """where over boolean tensors has no runtime kernel."""

    def forward(self, c: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return torch.where(c, a, b)
