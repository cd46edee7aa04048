"""How long the judge goes on with PyTorch's other roundings of a large model."""

import numpy as np
import pytest

from harness.core.schema import Key
from harness.verdict.expected import with_noise
from harness.verdict.judge import error_ratio, judge
from harness.verdict.tolerance import Tolerances
from harness.verdict.variants import ROUNDING

KEY, VALUE = Key("user", "output"), np.linspace(1, 2, 50, dtype=np.float32)


@pytest.mark.parametrize(("ratio", "rounds"), [(1.5, [0, 1]), (30, [0])])
def test_only_a_near_miss_gets_more_rounds(ratio, rounds):
    expected, one, asked = with_noise(VALUE, VALUE, []), np.arange(50) == 7, []
    actual = VALUE + one * np.float32(
        ratio * 1e-2 / error_ratio(expected, VALUE + one * np.float32(1e-2))
    )

    def rerun(variant, number):
        if variant == ROUNDING:
            asked.append(number)
            yield variant, [{KEY: actual if number else VALUE}]

    rerun.is_costly = True
    verdict = judge([{KEY: expected}], [{KEY: actual}], Tolerances(), rerun=rerun)
    assert asked == rounds
    assert bool(verdict.differences) == (ratio > 10)
