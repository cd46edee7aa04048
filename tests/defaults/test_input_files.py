"""A file of real inputs reaches the model as it is, or is refused."""

from contextlib import suppress

import numpy as np
import pytest
import torch

from harness import Case, UsageError, verify

Image = pytest.importorskip("PIL.Image")

RAMP = np.linspace(0, 1, 64, dtype=np.float32).reshape(8, 8)


class AsFloat(torch.nn.Module):
    def forward(self, x):
        return x.double() * 1


def as_read(example, *files):
    """What the model gets from each file, as a metric sees it."""
    seen = []

    def metric(outputs):
        seen.append([one["output"] for one in outputs])
        return 1.0

    case = Case(AsFloat(), (example,), samples=files)
    verify(case, metric=metric, max_drop=1, examples=0, diagnose=False)
    return seen[0]


def assert_is_the_ramp(file):
    with suppress(UsageError):
        (pixels,) = as_read(torch.rand(1, 1, 8, 8), file)
        np.testing.assert_allclose(pixels[0, 0], RAMP, atol=0.01)


def test_a_16_bit_picture():
    """A 16-bit PNG from black to white."""
    Image.fromarray((RAMP * 65535).astype(np.uint16)).save("ramp.png")
    assert_is_the_ramp("ramp.png")


def test_a_float_picture():
    """A float TIFF from 0 to 1."""
    Image.fromarray(RAMP).save("ramp.tif")
    assert_is_the_ramp("ramp.tif")


def test_a_picture_with_alpha():
    """Two PNGs that differ only where they are fully transparent."""
    for name, hidden in (("red.png", (255, 0, 0, 0)), ("blue.png", (0, 0, 255, 0))):
        pixels = np.full((8, 8, 4), hidden, np.uint8)
        pixels[2:6, 2:6] = 90, 160, 30, 255
        Image.fromarray(pixels).save(name)
    with suppress(UsageError):
        torch.testing.assert_close(*as_read(torch.rand(1, 3, 8, 8), "red.png", "blue.png"))


def test_integers_that_the_input_cannot_hold():
    """An .npz file with 300 and -1 for a uint8 input."""
    np.savez("real.npz", x=np.array([1, 300, -1]))
    with suppress(UsageError):
        (values,) = as_read(torch.tensor([3, 9, 5], dtype=torch.uint8), "real.npz")
        assert values.tolist() == [1, 300, -1]


def test_a_plain_npy_file():
    """An .npy file for a model with one input."""
    np.save("real.npy", RAMP)
    (values,) = as_read(torch.rand(8, 8), "real.npy")
    np.testing.assert_array_equal(values, RAMP)


@pytest.mark.parametrize(
    "names", [("x.a", "x.b"), ("x_a", "x_b"), ("one", "two"), ("arr_0", "arr_1")]
)
def test_arrays_reach_a_nested_input_under_any_of_its_names(names):
    class Sum(torch.nn.Module):
        def forward(self, x):
            return x["a"] + 2 * x["b"]

    np.savez("real.npz", **dict(zip(names, (np.ones(3), np.full(3, 10)), strict=True)))
    args, seen = ({"a": torch.rand(3), "b": torch.rand(3)},), []
    case = Case(Sum(), args, input_names=["one", "two"], samples=["real.npz"])
    verify(case, metric=lambda outputs: seen.extend(outputs) or 1, max_drop=1, examples=0)
    assert seen[0]["output"].tolist() == [21, 21, 21]
