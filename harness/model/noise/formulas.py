"""PyTorch's random operators, each as a formula of standard noise."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from harness.model.noise.streams import Family

Given = dict[str, Any]  # an operator's arguments by name
Noise = Callable[..., Tensor]  # in the result's shape, unless it is given another


class Formula(NamedTuple):
    family: Family
    compute: Callable[[Noise, Given], Any]


def formula_of(name: str, result: Tensor) -> Formula | None:
    return None if result.is_complex() else _FORMULAS.get(name)


def _between(noise: Noise, low: Any, high: Any) -> Tensor:
    return noise() * (high - low) + low


def _dropout(noise: Noise, given: Given) -> tuple[Tensor, Tensor]:
    share = 1 - given["p"]
    kept = noise() < share
    return given["input"] * kept * (1 / share if share else 0), kept


def _multinomial(noise: Noise, given: Given) -> Tensor:
    logits, count = given["self"].log(), given["num_samples"]
    scores = logits.unsqueeze(-2) + noise(*logits.shape[:-1], count, logits.shape[-1])
    if given["replacement"]:
        return scores.argmax(-1)
    picks = []
    for turn in range(count):
        picks.append(scores[..., turn, :].argmax(-1))
        taken = picks[-1][..., None, None].expand(*scores.shape[:-1], 1)
        scores = scores.scatter(-1, taken, -math.inf)
    return torch.stack(picks, -1)


_UNIFORM: dict[str, Callable[[Noise, Given], Any]] = {
    "rand": lambda noise, a: noise(),
    "uniform": lambda noise, a: _between(noise, a["from"], a["to"]),
    "randint": lambda noise, a: _between(noise, a.get("low", 0), a["high"]).floor(),
    "bernoulli": lambda noise, a: noise() < a["p" if "p" in a else "self"],
    "native_dropout": _dropout,
    "exponential": lambda noise, a: -noise().log() / a["lambd"],
    "cauchy": lambda noise, a: a["median"] + a["sigma"] * (math.pi * (noise() - 0.5)).tan(),
    "geometric": lambda noise, a: ((-noise()).log1p() / math.log1p(-a["p"])).floor() + 1,
}
_NORMAL: dict[str, Callable[[Noise, Given], Any]] = {
    "randn": lambda noise, a: noise(),
    "normal": lambda noise, a: noise() * a["std"] + a["mean"],
    "log_normal": lambda noise, a: (noise() * a["std"] + a["mean"]).exp(),
}
_FORMULAS = {
    **{name: Formula("uniform", compute) for name, compute in _UNIFORM.items()},
    **{name: Formula("normal", compute) for name, compute in _NORMAL.items()},
    "multinomial": Formula("categorical", _multinomial),
}
