"""Differences that fail `verify`, since the model's results change, and that no maintainer would
take for a fault."""

import re
from contextlib import suppress
from functools import partial

import numpy as np
import torch

from harness.exporters.registry import exporter_for
from harness.hunting.judging import Fault
from harness.model.tensors import view_as_array
from harness.sources.programs.cutting import replay
from harness.sources.programs.program import Program, new_scope
from harness.verdict.constants import NUDGE_ULPS
from harness.verdict.hunts import Wrong

_FRACTION = re.compile(r"(?<![\w.])\d+\.\d+(?![\w.])")
_SIGNED = torch.int32, torch.int64  # C++ widens the narrower ones first, so those do wrap


def excuse_for(fault: Fault) -> str | None:
    """Of a fault that is shrunk, so that each of its steps has a part in it."""
    program, wrong, code = fault.program, fault.wrong, fault.finding.code
    # Whoever hunts in their own exporter or pass is excused only what PyTorch leaves open.
    is_stock = isinstance(fault.job.exporter, str) and not fault.job.graph_pass
    if wrong is None:
        is_traced = is_stock and exporter_for(fault.job.exporter).captures == "trace"
        if is_traced and (code, fault.finding.stage) == ("run-error", "capture"):
            return "a trace keeps what Python computed from the example"
        is_misled = is_stock and _misleads_inference(fault)
        return "only onnx's shape inference objects" if is_misled else None
    if code == "shape" and _is_a_placeholder(program, wrong):
        return "PyTorch leaves that result empty on the CPU alone"
    if code == "value":
        if is_stock and wrong.actual.dtype.kind == "f" and wrong.is_near(wrong.expected.value):
            return "too small for a report"
        if _differs_in_order_alone(program, wrong):
            return "PyTorch promises no order"
        is_a_pool = any("max_pool" in operator for operator in program.operators)
        if is_a_pool and wrong.is_near(np.nan_to_num(wrong.expected.value)):
            return "a window holds nothing but padding"
        if _differs_by_overflow_alone(program, wrong):
            return "a signed integer overflows"
    is_a_tie = code != "dtype" and _turns_on_a_rounded_number(program, wrong)
    return "a tie in rounding" if is_a_tie else None


def _misleads_inference(fault: Fault) -> bool:
    """As a branch that never runs does."""
    return fault.runs_right and "Inference error(s)" in fault.finding.headline


def _differs_in_order_alone(program: Program, wrong: Wrong) -> bool:
    calls = [step.code for step in program.steps if "sorted=False" in step.code]
    is_an_inverse = any("return_inverse=True" in call for call in calls)
    return bool(calls) and (wrong.is_reordered() or (is_an_inverse and wrong.is_renumbered()))


def _is_a_placeholder(program: Program, wrong: Wrong) -> bool:
    """As what batch normalisation keeps for a backward pass is, outside training."""
    is_an_extra = any(wrong.name in step.defines[1:] for step in program.steps)
    has_no_empty_input = all(tensor.numel() for tensor in program.trigger.values())
    is_a_norm = any("_norm" in operator for operator in program.operators)
    return is_a_norm and is_an_extra and has_no_empty_input and not wrong.expected.value.size


def _differs_by_overflow_alone(program: Program, wrong: Wrong) -> bool:
    done = replay(program, program.trigger)
    dtype = done.final[wrong.name].dtype
    for step, read in zip(program.steps, done.read, strict=True):
        if dtype not in _SIGNED or wrong.name not in step.defines:
            continue
        wide = {n: v.double() for n, v in read.items() if getattr(v, "dtype", None) in _SIGNED}
        with suppress(Exception):  # it may take only integers, as an index does
            exec(step.line, new_scope(), scope := read | wide)
            overflows = view_as_array(scope[wrong.name].abs() > torch.iinfo(dtype).max + 1.0)
            return wrong.is_right_but(overflows)
    return False


def _turns_on_a_rounded_number(program: Program, wrong: Wrong) -> bool:
    """Whether PyTorch gives the file's result once a number such as 1.7 moves by its rounding."""

    def nudged(factor: float, code: str) -> str:
        def moved(text: re.Match[str]) -> str:
            number = float(text[0])
            return repr(number if float(np.float32(number)) == number else number * factor)

        return _FRACTION.sub(moved, code)

    if wrong.is_near(wrong.expected.value):  # any nudge would seem to explain it
        return False
    nudge = NUDGE_ULPS * float(np.finfo(np.float32).eps)
    for factor in (1 - nudge, 1 + nudge):
        moved = program.with_code(partial(nudged, factor))
        with suppress(Exception):  # the call may no longer be valid
            result = replay(moved, program.trigger).final[wrong.name]
            if result.shape != wrong.actual.shape:
                continue
            if result.shape != wrong.expected.value.shape:
                return True  # the shape is all that the report would show
            if result.dtype == torch.float32 and wrong.is_near(view_as_array(result)):
                return True
    return False
