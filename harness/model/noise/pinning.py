"""Deciding the noise that an eager run gets, whatever the model does to its generators."""

import os
import sys
import traceback
from collections.abc import Collection
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

import torch

from harness.core.stacks import OUR_FOLDER
from harness.model import compat
from harness.model.isolation import seed_torch
from harness.model.noise.formulas import formula_of
from harness.model.noise.streams import PERIOD, SHARED, Family, values_of

_TORCH = f"{Path(torch.__file__).parent}{os.sep}"


@dataclass(frozen=True)
class Draw:
    """One call of a random operator. It has no `family` if there is no formula for it, and no
    `size` if that is not known."""

    stream: int
    operator: str
    family: Family | None
    size: int | None = None
    source: str | None = None

    @property
    def is_dropout(self) -> bool:
        return "dropout" in self.operator


class Pinner(compat.OperatorHook):
    """Gives the draws of each call the streams 1, 2, ... at this `number`.

    Enter it last: other hooks may run an operator twice. With `only`, the other streams stay at
    number 0. If it `shares`, all draws get one stream. If it `is_free`, PyTorch's own kernels draw.
    """

    def __init__(
        self,
        number: int = 0,
        shares: bool = False,
        only: Collection[int] | None = None,
        is_free: bool = False,
    ) -> None:
        super().__init__()
        self._number, self._only, self._is_free = number, only, is_free
        self._depth, self._count = int(shares), 0
        self.draws: list[Draw] = []

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if compat.is_control_flow(operator):
            self._depth += 1
            try:
                return operator(*args, **kwargs)
            finally:
                self._depth -= 1
        if not compat.draws_noise(operator, args, kwargs):
            return operator(*args, **kwargs)
        self._count += not self._depth
        stream = SHARED if self._depth else self._count
        number = self._number if self._only is None or stream in self._only else 0
        given = compat.named_arguments(operator, args, kwargs)
        seed_torch(number * PERIOD + len(self.draws))
        result = operator(*args, **kwargs | ({"generator": None} if "generator" in kwargs else {}))
        results = result if isinstance(result, tuple) else (result,)
        name = operator.overloadpacket.__name__.rstrip("_")
        name = name.removesuffix("_like").removesuffix("_functional")
        formula, first = formula_of(name, results[0]), results[0]
        label, source = _origin(name)
        self.draws.append(Draw(stream, label, formula and formula.family, first.numel(), source))
        if formula is None or self._is_free:
            return result

        def noise(*shape: int) -> torch.Tensor:
            array = values_of(formula.family, stream, number, shape or tuple(first.shape))
            dtype = first.dtype if first.is_floating_point() else torch.float32
            return torch.from_numpy(array).to(first.device, dtype)

        values = formula.compute(noise, given)
        for target, value in zip(results, values if len(results) > 1 else [values], strict=True):
            target.copy_(value)
        return result


def _origin(name: str) -> tuple[str, str | None]:
    """What the model's code calls the draw, and where. Dropout reaches us as `bernoulli`."""
    frames = [(frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe())]
    outwards = dropwhile(lambda place: place[0].co_filename.startswith(OUR_FOLDER), frames)
    for code, line in takewhile(lambda p: not p[0].co_filename.startswith(OUR_FOLDER), outwards):
        if not code.co_filename.startswith(_TORCH):
            return name, f"{code.co_filename}:{line}"
        name = "dropout" if "dropout" in code.co_name else name
    return name, None
