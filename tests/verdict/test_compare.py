"""The tolerance rule, on arrays alone."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from harness.verdict.compare import compare
from harness.verdict.expected import with_noise
from harness.verdict.tolerance import Fixed, allowed_error

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)
DTYPES = [np.float16, np.float32, np.float64, np.int64, np.uint8, np.bool_]
any_array = st.sampled_from(DTYPES).flatmap(
    lambda d: arrays(d, array_shapes(min_dims=0, min_side=0))
)


def exact(values, dtype=np.float32):
    value = np.array(values, dtype)
    return with_noise(value, value, [])


@quick
@given(any_array)
def test_an_array_agrees_with_itself(array):
    assert compare(with_noise(array, array, [array]), array.copy()).code is None


@quick
@given(st.integers(0, 2**32 - 1), st.integers(-20, 20))
def test_the_verdict_does_not_depend_on_the_unit(seed, exponent):
    values = (np.random.default_rng(seed).normal(size=50) * 10.0**exponent).astype(np.float32)
    assert compare(exact(values), values * np.float32(1 + 1e-6)).code is None
    assert compare(exact(values), values * np.float32(1 + 1e-4)).code == "value"


def test_the_allowance_follows_the_rule():
    value = np.array([1, 2, 3, 4, 5], np.float32)
    wide = value + np.array([0, 0, 0, 1e-3, 1e-2])
    eps = np.finfo(np.float32).eps
    expected = 16 * np.array([1e-3, 1e-3, 1e-3, 1e-3, 1e-2]) + 64 * eps * (value + 4)
    np.testing.assert_allclose(allowed_error(with_noise(value, wide, [])), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"), [(np.nan, 1), (1, np.nan), (np.inf, -np.inf), (np.inf, 3e38), (1, np.inf)]
)
@pytest.mark.parametrize("fixed", [None, Fixed(1e9, 1e9)])
def test_nan_and_infinity_must_match_under_any_tolerance(ours, theirs, fixed):
    assert compare(exact([ours, 1]), np.array([theirs, 1], np.float32), fixed).code == "value"


@pytest.mark.parametrize("fill", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf])
def test_mask_values_do_not_hide_the_rest_even_as_the_majority(fill):
    value = np.array([fill] * 9 + [1], np.float32)
    wrong = np.array([fill] * 9 + [1.001], np.float32)
    assert (
        compare(with_noise(value, value.astype(np.float64) * (1 + 1e-8), []), wrong).code == "value"
    )


def test_a_sparse_output_is_not_held_to_zero():
    value = np.array([0] * 20 + [1, 2], np.float32)
    assert compare(exact(value), value + np.float32(1e-7)).code is None
    assert compare(exact(value), value + np.float32(1e-3)).code == "value"


def test_a_reference_run_that_overflows_excuses_nothing():
    value = np.ones(4, np.float32)
    assert compare(with_noise(value, value, [value * np.inf]), value * 2).code == "value"


def test_integers_are_excused_only_where_pytorch_disagrees_with_itself():
    expected = with_noise(np.array([1, 2, 3]), np.array([1, 9, 3]), [])
    assert compare(expected, np.array([1, 7, 3])).code is None
    assert compare(expected, np.array([1, 2, 4])).code == "value"


def test_a_comparison_that_could_not_fail_says_so():
    value = np.ones(4, np.float32)
    assert compare(with_noise(value, value * 2, []), value).weakness
    assert not compare(exact(value), value).weakness
    assert compare(exact([np.nan]), np.full(1, np.nan, np.float32)).weakness
    assert compare(exact([]), np.zeros(0, np.float32)).weakness


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_allows_a_few_ulp(dtype):
    eps = float(ml_dtypes.finfo(dtype).eps)
    assert compare(exact([1, 1], dtype), np.array([1, 1 + 4 * eps], dtype)).code is None
    assert compare(exact([1, 1], dtype), np.array([1, 1 + 12 * eps], dtype)).code == "value"


def test_a_mismatch_gives_the_count_and_the_worst_element():
    comparison = compare(exact([[1, 2], [3, 4]]), np.array([[1, 2.5], [5, 4]], np.float32))
    assert comparison.headline == "differs in 2 of 4 elements"
    assert comparison.worst.startswith("[1, 0]: PyTorch 3.0, ONNX 5.0 (off by 2, allowed")
