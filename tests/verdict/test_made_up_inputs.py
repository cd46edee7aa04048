"""On a made-up input two rules of bit widths are looser. Each still fails a planted fault."""

import numpy as np

from harness.verdict.bit_width import beyond_the_prediction
from harness.verdict.expected import Expected

VALUE = np.random.default_rng(0).standard_normal((64, 32))
ALL = np.ones(VALUE.shape, bool)


def ratio(error, spread, usual_scale):
    expected = Expected(VALUE, np.zeros(VALUE.shape), spread=spread, usual_scale=usual_scale)
    return beyond_the_prediction(expected, VALUE + error, ALL)[0]


def in_row(row, size, rest=0.0):
    return np.where(np.arange(64)[:, None] == row, size, np.full(VALUE.shape, rest))


def test_a_slice_may_be_as_far_off_as_the_worst_is_predicted_to_be_and_no_further():
    spread = in_row(0, 0.01, 0.001)
    assert ratio(in_row(5, 0.02), spread, usual_scale=0) > 1
    assert ratio(in_row(5, 0.02), spread, usual_scale=1) < 1
    assert ratio(in_row(5, 0.1), spread, usual_scale=1) > 1


def test_rounding_may_leave_little_of_its_result_but_not_exceed_the_prediction():
    spread = np.ones(VALUE.shape)
    assert ratio(1.0, spread, usual_scale=0) > 1
    assert ratio(1.0, spread, usual_scale=1) < 1
    assert ratio(4.0, spread, usual_scale=1) > 1
