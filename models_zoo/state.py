"""Models that change a buffer or an input, so that each call depends on the last."""

import torch
from torch import Tensor, nn

from models_zoo.shelf import Shelf

CASES = Shelf(__name__)


@CASES.add(CASES.floats(2, 4))
class Counter(nn.Module):
    """Counts its calls in an integer buffer, so a frozen export is right on call 1 only."""

    steps: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def forward(self, x: Tensor) -> Tensor:
        self.steps.add_(1)
        return self.linear(x) * self.steps


@CASES.add(CASES.floats(3, 4), dynamic_shapes=({0: "batch"},))
class RunningMean(nn.Module):
    """Replaces its buffer by assignment, which no in-place operator gives away."""

    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.randn(4))

    def forward(self, x: Tensor) -> Tensor:
        self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
        return x - self.mean


class _CachedAttention(nn.Module):
    keys: Tensor
    values: Tensor

    def __init__(self, slots: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(8, 24)
        self.register_buffer("keys", torch.zeros(slots, 8), persistent=False)
        self.register_buffer("values", torch.zeros(slots, 8), persistent=False)


@CASES.add(CASES.floats(1, 8))
class KvCache(_CachedAttention):
    """Writes one row of a fixed-size cache per call, at a position that is itself state."""

    position: Tensor

    def __init__(self) -> None:
        super().__init__(slots=6)
        self.register_buffer("position", torch.zeros(1, dtype=torch.int64))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x + torch.sin(self.position.float())).chunk(3, -1)
        self.keys[self.position] = key
        self.values[self.position] = value
        scores = (query @ self.keys.t()).masked_fill(torch.arange(6) > self.position, -1e9)
        self.position.add_(1)
        return scores.softmax(-1) @ self.values


@CASES.add(CASES.floats(2, 8))
class GrowingKvCache(_CachedAttention):
    """Starts with an empty cache and appends to it, so the state has another shape each call."""

    def __init__(self) -> None:
        super().__init__(slots=0)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x + self.values.sum(0)).chunk(3, -1)
        self.keys = torch.cat([self.keys, key])
        self.values = torch.cat([self.values, value])
        return (query @ self.keys.t()).softmax(-1) @ self.values


@CASES.add(CASES.floats(1, 3, 6), dynamic_shapes=({2: "samples"},))
class StreamingConv(nn.Module):
    """Keeps the end of each chunk as the left context of the next."""

    context: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv1d(3, 4, 3)
        self.register_buffer("context", torch.zeros(1, 3, 2))

    def forward(self, chunk: Tensor) -> Tensor:
        signal = torch.cat([self.context, chunk], -1)
        self.context.copy_(signal[..., -2:])
        return self.conv(signal)


@CASES.add(CASES.floats(6, 4), then=nn.Module.train, training=True)
def batch_norm_training() -> nn.Module:
    """Its outputs never read the running statistics, so only comparing the state finds a fault."""
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5))


@CASES.add(CASES.floats(3, 4), CASES.floats(4))
class InputMutation(nn.Module):
    """Writes into a tensor of the caller's, who expects to see the change."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, memory: Tensor, x: Tensor) -> Tensor:
        memory.mul_(0.5).add_(self.linear(x))
        return memory.sum(0)


@CASES.add(CASES.floats(2, 4), CASES.floats(2, 4))
class StateAndInputMutation(nn.Module):
    """Changes a nested buffer and an input and has two outputs: four values to keep in order."""

    def __init__(self) -> None:
        super().__init__()
        self.counter = Counter()

    def forward(self, total: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        y = self.counter(x)
        total.add_(y)
        return y.tanh(), total * 2
