"""Weights that are one tensor under several names, and weights that only look that way."""

import torch
from torch import Tensor, nn

from models_zoo.shelf import Shelf

CASES = Shelf(__name__)


class _TiedHead(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, 16)
        self.head = nn.Linear(16, vocabulary, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.embed(ids).tanh())


@CASES.add(CASES.ids(512, 2, 5))
def tied_lm() -> nn.Module:
    """An embedding tied to the head, at 8,192 elements: the most that the optimizer will fold."""
    return _TiedHead(512)


@CASES.add(CASES.ids(513, 2, 5))
def tied_lm_large() -> nn.Module:
    """The same tie at 8,208 elements, just past the optimizer's folding limit."""
    return _TiedHead(513)


@CASES.add(CASES.floats(2, 3, 8))
def shared_block() -> nn.Module:
    """One block applied three times, as in ALBERT: each of its weights has three names."""
    block = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Tanh())
    return nn.Sequential(block, block, block)


@CASES.add(CASES.ids(20, 4), CASES.ids(20, 4))
class ThreeAliases(nn.Module):
    """Two embeddings and a head share one table, as in T5, and an exporter may keep any name."""

    def __init__(self) -> None:
        super().__init__()
        self.source = nn.Embedding(20, 8)
        self.target = nn.Embedding(20, 8)
        self.head = nn.Linear(8, 20)
        self.target.weight = self.head.weight = self.source.weight

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        return self.head(self.source(source) * self.target(target))


class _TwoLayers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(6, 6)
        self.second = nn.Linear(6, 6)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu())


def _equalise(model: _TwoLayers) -> nn.Module:
    with torch.no_grad():
        model.second.weight.copy_(model.first.weight)
    return model.eval()


@CASES.add(CASES.floats(3, 6), then=_equalise)
def equal_but_untied() -> nn.Module:
    """Two weights with one value are no tie: storing one copy or two is right."""
    return _TwoLayers()


@CASES.add(CASES.floats(3, 6))
def storage_tie() -> nn.Module:
    """Two Parameter objects on one storage: a tie that comparing objects would miss."""
    model = _TwoLayers()
    model.second.weight = nn.Parameter(model.first.weight.detach())
    return model
