"""Where in a tensor the error lies, small enough for a report."""

import numpy as np

from harness.core.arrays import Array
from harness.verdict.expected import Expected
from harness.verdict.tolerance import Tolerance, allowed_error, error_ratios

_ROWS, _COLUMNS = 32, 64
# The share of the tolerance from which each digit starts. Above 1, an element is wrong.
_LEVELS = (0, 1e-3, 1e-2, 1e-1, 1, 1e1, 1e2, 1e3, 1e4)


def error_map(expected: Expected, actual: Array, tolerance: Tolerance) -> tuple[str, ...]:
    """The last axis goes across and all others go down. A cell shows its worst element."""
    if actual.shape != expected.value.shape or not actual.size:
        return ()
    grid = np.atleast_1d(error_ratios(expected, actual, allowed_error(expected, tolerance)))
    grid = grid.reshape(-1, grid.shape[-1])
    for axis, most in enumerate((_ROWS, _COLUMNS)):
        cells = min(most, grid.shape[axis])
        grid = np.maximum.reduceat(grid, np.arange(cells) * grid.shape[axis] // cells, axis)
    return tuple("".join(map(str, row)) for row in np.searchsorted(_LEVELS, grid))
