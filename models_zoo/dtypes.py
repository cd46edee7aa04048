"""Every dtype has its own tolerance, and its own gaps in onnxruntime."""

from unittest import SkipTest

import torch
from torch import Tensor, nn

from models_zoo.shelf import Shelf

CASES = Shelf(__name__)


def _mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.Tanh(), nn.Linear(16, 4))


@CASES.add(CASES.floats(5, 8))
def float32_mlp() -> nn.Module:
    """The plainest model there is: if this fails, suspect the set-up."""
    return _mlp()


@CASES.add(CASES.floats(5, 8, dtype=torch.float64))
def float64_mlp() -> nn.Module:
    """There is no wider run to calibrate with, and a trip through float32 must still show."""
    return _mlp().double()


@CASES.add(CASES.floats(5, 8, dtype=torch.float64))
class Float64Constant(nn.Module):
    """A Python float is a double, and must not be rounded to float32 on its way into the graph."""

    def forward(self, x: Tensor) -> Tensor:
        return x * 0.1


@CASES.add(CASES.floats(5, 8, dtype=torch.float16))
def float16_mlp() -> nn.Module:
    """onnxruntime computes half precision in float32 on the CPU, so it rounds in other places."""
    try:
        nn.functional.layer_norm(torch.ones(2, dtype=torch.float16), [2], torch.ones(2).half())
    except RuntimeError:
        raise SkipTest("this torch has no float16 LayerNorm on the CPU") from None
    return _mlp().half()


@CASES.add(CASES.floats(5, 8, dtype=torch.bfloat16))
class Bfloat16Storage(nn.Module):
    """bfloat16 inputs, weights and outputs, none of which numpy can hold, with float32 sums."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(8, 4, dtype=torch.bfloat16))

    def forward(self, x: Tensor) -> Tensor:
        return (x.float() @ self.weight.float()).tanh().bfloat16()


@CASES.add(CASES.floats(5, 8, dtype=torch.bfloat16))
def bfloat16_linear() -> nn.Module:
    """Arithmetic in bfloat16 itself, for which a provider may have no kernel."""
    return nn.Linear(8, 4).bfloat16()


@CASES.add(CASES.ids(200, 3, 5) - 100, (CASES.ids(9, 3, 5) + 1).int())
class Integers(nn.Module):
    """Exact results, with negative operands and values that a float64 cannot hold."""

    def forward(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return a * b + (2**60 + 1), torch.remainder(a, b), (b * 3).to(torch.uint8)


@CASES.add(CASES.floats(3, 5), CASES.ids(2, 3, 5).bool())
class Booleans(nn.Module):
    """A mask in, masks out, and a fill value that must not widen the tolerance of the rest."""

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return (x > 0) ^ mask, mask.any(1), x.tanh().masked_fill(mask, -1e9)
