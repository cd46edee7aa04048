"""A run of the file after a graph pass, less the errors that the export had before it."""

from dataclasses import replace

import numpy as np

from harness.checks.file_runs import FileRun
from harness.core.arrays import Array, is_float
from harness.verdict.compare import compare
from harness.verdict.tolerance import Expected, allowance, distance_between, shares_of, with_noise


def without_inherited(after: FileRun, before: FileRun) -> FileRun:
    """Both ran on one trial. What is still wrong in the result is the pass's own doing."""
    steps = [dict(step) for step in after.steps]
    for wanted, ours, earlier in zip(after.trial.steps, steps, before.steps, strict=False):
        for key, expected in wanted.items():
            if key in ours and key in earlier:
                ours[key] = _less_the_error(expected, ours[key], earlier[key])
            elif key not in ours and key not in earlier and key.role == "user":
                ours[key] = expected.value
    if after.failure and before.failure and len(before.steps) <= len(steps):
        rest = after.trial.steps[len(steps) :]
        steps += [{key: expected.value for key, expected in step.items()} for step in rest]
        return replace(after, steps=steps, failure=None, shapes=[*after.shapes, *[{}] * len(rest)])
    return replace(after, steps=steps)


def _less_the_error(expected: Expected, after: Array, before: Array) -> Array:
    value, as_it_was = expected.value, with_noise(before, before, [])
    if len({(array.shape, array.dtype) for array in (value, after, before)}) > 1:
        return after if compare(as_it_was, after).code else value
    is_unchanged = shares_of(as_it_was, after, allowance(as_it_was)) <= 1
    if is_float(value.dtype):
        with np.errstate(all="ignore"):
            moved = (value + (after.astype(np.float64) - before)).astype(value.dtype)
        is_nearer = distance_between(after, before) < distance_between(after, value)
        after = np.where(is_nearer, moved, after)
    return np.where(is_unchanged, value, after)
