"""The line at which the model's Python goes one way on the example, and another on some input."""

import sys
from contextlib import nullcontext, suppress
from types import FrameType
from typing import Any

from harness.core.stacks import Frame
from harness.diagnose.culprit import NOT_THE_USERS
from harness.model.inputs.call import Call
from harness.reference.trials import Reference

_MOST_STEPS = 2 * 10**6


def branch_between(reference: Reference, call: Call) -> Frame | None:
    """By instruction, since a conditional expression has both of its sides on one line."""
    calls = reference.model.call, call
    for each in calls:  # or the runs would part where the first fills a library's cache
        with suppress(Exception):
            reference.runner().run_watched([each], nullcontext())
    ours, theirs = (_steps(reference, each) for each in calls)
    parted = (n for n, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1])
    at = next(parted, 0)
    return ours[at - 1][0] if at else None


def _steps(reference: Reference, call: Call) -> list[tuple[Frame, int]]:
    steps: list[tuple[Frame, int]] = []

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        code, caller = frame.f_code, frame
        if code.co_filename.startswith((*NOT_THE_USERS, "<frozen")) or len(steps) > _MOST_STEPS:
            return None
        while event == "call" and caller.f_code.co_name != "_call_impl":
            if caller.f_back is None:
                return None  # our own work before and after the call
            caller = caller.f_back
        frame.f_trace_opcodes = True
        if event == "opcode":
            steps.append(((code.co_filename, frame.f_lineno, code.co_name), frame.f_lasti))
        return trace

    runner, earlier = reference.runner(), sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 sends none unless this comes first
    sys.settrace(trace)
    try:
        with suppress(Exception):
            runner.run_watched([call], nullcontext())
    finally:
        sys.settrace(earlier)
    return steps
