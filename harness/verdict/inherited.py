"""A result after a graph pass, less the error that the export had before it."""

import numpy as np

from harness.core.arrays import Array, is_float
from harness.verdict.expected import Expected, distance_between, with_noise
from harness.verdict.judge import judge_value
from harness.verdict.tolerance import allowed_error, error_ratios


def less_the_error(expected: Expected, after: Array, before: Array) -> Array:
    value, as_it_was = expected.value, with_noise(before, before, [])
    if len({(array.shape, array.dtype) for array in (value, after, before)}) > 1:
        return after if judge_value(as_it_was, after).code else value
    is_unchanged = error_ratios(as_it_was, after, allowed_error(as_it_was)) <= 1
    if is_float(value.dtype):
        with np.errstate(all="ignore"):
            moved = (value + (after.astype(np.float64) - before)).astype(value.dtype)
        is_nearer = distance_between(after, before) < distance_between(after, value)
        after = np.where(is_nearer, moved, after)
    return np.where(is_unchanged, value, after)
