"""From a failing program to the fewest operators that show the same fault."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch

from harness.core.bisecting import fewest
from harness.core.errors import UsageError
from harness.core.progress import step
from harness.hunting.causes import gist, only_lacks_support
from harness.hunting.judging import Fault, first_fault
from harness.sources.programs.cutting import Cutter, needed
from harness.sources.programs.program import SHORT, Program, Value, evaluated
from harness.sources.programs.spelling import UnspellableError

T = TypeVar("T")
_LARGEST_ID = 9
_MOST_ALONE = 6  # values or steps that are each tried on their own


def shrink(
    fault: Fault, options: Mapping[str, Any], seconds: float = math.inf, hides_values: bool = False
) -> Fault:
    """With its diagnosis. If it `hides_values`, every tensor is made up where that will do."""
    shrinker = _Shrinker(fault, {**options, "examples": 0}, time.monotonic() + seconds)
    shrinker.drop_steps()
    root = shrinker.find_root()
    if shrinker.fault.finding.cause == "died":  # each try that shows it costs a new process
        if hides_values:
            shrinker.hide_values()
        return replace(shrinker.fault, program=shrinker.program.tidied(), root=root)
    shrinker.drop_outputs()
    for simpler in (_on_its_example, _on_its_trigger, _static):
        shrinker.keeps(simpler, shrinker.program)
    if hides_values:
        shrinker.hide_values()
    shrinker.simplify_values(_as_noise)
    shrinker.simplify_values(_rounded)
    if options.get("opset"):
        shrinker.keeps(replace, shrinker.program, opset=None)
    last = first_fault(shrinker.program.tidied(), shrinker.options, diagnoses=True).fault
    return replace(
        last if last and gist(last) == gist(shrinker.fault) else shrinker.fault, root=root
    )


class _Shrinker:
    def __init__(self, fault: Fault, options: dict[str, Any], deadline: float) -> None:
        self.fault, self.options, self._deadline = fault, options, deadline

    @property
    def program(self) -> Program:
        return self.fault.program

    def keeps(self, make: Callable[[T], Program | None], source: T, **options: Any) -> bool:
        """Takes the program that is made from `source`, if it has the fault."""
        if time.monotonic() > self._deadline:
            return False
        try:
            if not ((program := make(source)) and program.outputs):
                return False
            step(f"shrinking: trying {len(program.operators)} operators")
            found = first_fault(program, self.options | options, diagnoses=False).fault
        except Exception:  # PyTorch refuses this part, or it cannot be spelt
            return False
        if found is None or gist(found) != gist(self.fault):
            return False
        self.fault, self.options = found, self.options | options
        return True

    def drop_steps(self) -> None:
        if (wrong := self.fault.wrong) and len(self.program.outputs) > 1:
            self.keeps(_needed, replace(self.program, outputs=(wrong.name,)))
        before = math.inf
        while 1 < len(self.program.operators) < before:  # in a part, more steps may turn out spare
            before = len(self.program.operators)
            numbers = [number for number, s in enumerate(self.program.steps) if s.operator]
            fewest(numbers, partial(self.keeps, Cutter(self.program).part))

    def find_root(self) -> str | None:
        """An operator that is wrong alone may spoil the next in any way. Its own fault is taken
        instead, or if no script can show that, its name is returned."""
        if not 1 < len(self.program.operators) <= _MOST_ALONE:
            return None
        cutter = Cutter(self.program)
        for number, line in enumerate(self.program.steps):
            with suppress(UsageError, UnspellableError):
                if not (part := cutter.part([number])).outputs:
                    continue
                verdict = first_fault(part, self.options, diagnoses=False)
                if verdict.fault and not only_lacks_support(verdict.fault):
                    self.fault = verdict.fault
                    return None
                if any(finding.cause == "declared-shape" for finding in verdict.report.findings):
                    return line.operator
        return None

    def drop_outputs(self) -> None:
        whole = self.program
        fewest([*whole.outputs], partial(self.keeps, lambda some: replace(whole, outputs=(*some,))))
        if len(self.program.outputs) < len(whole.outputs) and len(whole.operators) > 1:
            self.keeps(_needed, self.program)

    def hide_values(self) -> None:
        for make_up in _MADE_UP:
            self.simplify_values(partial(_made_up, make_up))

    def simplify_values(self, simplify: Callable[[Value], Value | None]) -> None:
        """All at once if that does, and else one by one."""
        changed = [new for value in self.program.values if (new := simplify(value))]
        if changed and not self.keeps(self.program.with_values, changed):
            for value in changed if 1 < len(changed) <= _MOST_ALONE else ():
                self.keeps(self.program.with_values, [value])


def _needed(program: Program) -> Program | None:
    return (part := needed(program)) and replace(part, outputs=program.outputs)


def _on_its_example(program: Program) -> Program | None:
    plain = program.with_values(replace(value, trigger=None) for value in program.inputs)
    return plain if program.has_trigger else None


def _on_its_trigger(program: Program) -> Program | None:
    changed = [v for v in program.inputs if v.trigger is not None]
    swapped = (replace(v, tensor=program.trigger[v.name], code=None, trigger=None) for v in changed)
    return _without_axes(program.with_values(swapped)) if changed else None


def _static(program: Program) -> Program | None:
    return _without_axes(program) if program.is_dynamic and not program.has_trigger else None


def _without_axes(program: Program) -> Program:
    return program.with_values(replace(value, axes={}) for value in program.inputs)


def _as_noise(value: Value) -> Value | None:
    tensor = value.tensor
    if value.code or tensor.numel() <= SHORT or not tensor.is_floating_point():
        return None
    code = _noise_like(value.name, tensor)
    return replace(value, tensor=evaluated(code), code=code)


def _made_up(make_up: Callable[[str, torch.Tensor], str], value: Value) -> Value | None:
    """A trigger is stretched from the user's example, so it goes too."""
    if value.code:
        return None
    code, trigger = make_up(value.name, value.tensor), value.trigger
    trigger = None if trigger is None else evaluated(make_up(f"{value.name}1", trigger))
    return replace(value, tensor=evaluated(code), code=code, trigger=trigger)


def _noise_like(name: str, tensor: torch.Tensor) -> str:
    """Whole numbers stay small, so that they are valid as ids."""
    code, sign = _noise(name, tensor), _sign(tensor)
    if tensor.dtype == torch.bool:
        return f"{code}.gt(0)"
    if not (tensor.is_floating_point() or tensor.is_complex()):
        most = min(int(tensor.long().abs().max()) if tensor.numel() else 0, _LARGEST_ID)
        return f"{code}.mul(3){sign}.clamp({-most}, {most}).to({tensor.dtype})"
    return code + f".to({tensor.dtype})" * (tensor.dtype != torch.float32) + sign


def _noise_of_its_size(name: str, tensor: torch.Tensor) -> str:
    """For a fault that needs large or small values. Only the power of ten is the user's."""
    mean = float(tensor.to(torch.complex128).abs().nan_to_num(0, 0).sum() / max(tensor.numel(), 1))
    size = 10.0 ** math.floor(math.log10(mean or 1))
    return f"{_noise(name, tensor)}.mul({size / 3:.1g}){_sign(tensor)}.to({tensor.dtype})"


def _noise(name: str, tensor: torch.Tensor) -> str:
    return f"noise({', '.join(map(str, (name[1:], *tensor.shape)))})"


def _sign(tensor: torch.Tensor) -> str:
    return ".abs()" if not tensor.is_complex() and (tensor >= 0).all() else ""


_MADE_UP = _noise_like, _noise_of_its_size


def _rounded(value: Value) -> Value | None:
    tensor = value.tensor
    if not tensor.is_floating_point() or (value.code and tensor.numel() > SHORT):
        return None
    short = tensor.double().round(decimals=1).to(tensor.dtype)
    code = value.code and f"{value.code}.round(decimals=1)"
    return None if torch.equal(short, tensor) else replace(value, tensor=short, code=code)
