"""The line at which the model's Python goes one way on the example, and another on some input."""

import sys
from contextlib import nullcontext, suppress
from types import FrameType
from typing import Any

from harness.core.stacks import Frame
from harness.diagnose.culprit import NOT_THE_USERS
from harness.model.inputs.call import Call
from harness.reference.trials import Reference

_MOST_LINES = 10**6


def branch_between(reference: Reference, call: Call) -> Frame | None:
    ours, theirs = (_lines(reference, each) for each in (reference.model.call, call))
    parted = (n for n, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1])
    if (at := next(parted, None)) is None:
        return None
    # The last common line may be in a function that the condition calls.
    return next((line for line in ours[:at][::-1] if line[::2] == ours[at][::2]), None)


def _lines(reference: Reference, call: Call) -> list[Frame]:
    lines: list[Frame] = []

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        code, caller = frame.f_code, frame
        if code.co_filename.startswith(NOT_THE_USERS) or len(lines) > _MOST_LINES:
            return None
        while event == "call" and caller.f_code.co_name != "_call_impl":
            if caller.f_back is None:
                return None  # our own work before and after the call
            caller = caller.f_back
        if event == "line":
            lines.append((code.co_filename, frame.f_lineno, code.co_name))
        return trace

    runner, earlier = reference.runner(), sys.gettrace()
    sys.settrace(trace)
    try:
        with suppress(Exception):
            runner.run_watched([call], nullcontext())
    finally:
        sys.settrace(earlier)
    return lines
