"""Each replacement in plain PyTorch, against torch's own samples of its operator."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from harness.exporters.replacements.table import TABLE, replacement_of
from tests.operator_samples import operators, samples_of

pytest.importorskip("expecttest")

MOST_SAMPLES = 40
# Those whose name in torch's tests does not follow from their own.
TESTED_BY = {
    "_cdist_forward": "cdist",
    "_pdist_forward": "nn.functional.pdist",
    "_linalg_eigh": "linalg.eigh",
    "_linalg_solve_ex": "linalg.solve",
    "_linalg_svd": "linalg.svd",
    "_upsample_bicubic2d_aa": "nn.functional.interpolate.bicubic",
    "_upsample_bilinear2d_aa": "nn.functional.interpolate.bilinear",
    "cross_entropy_loss": "nn.functional.cross_entropy",
    "div": "div.floor_rounding",
    "linalg_matrix_exp": "matrix_exp",
    "log_sigmoid": "nn.functional.logsigmoid",
    "view": None,
}
OF_COMPLEX = {
    "_conj_physical": torch.ops.aten._conj_physical,
    "unsqueeze": lambda x: (x.unsqueeze(0), x.unsqueeze(-1), x.unsqueeze(-2), x.unsqueeze(2)),
    "constant_pad_nd": lambda x: torch.constant_pad_nd(x, [1, 2, -1, 0]),
}
# A prims operator, or an inner one, shares its function with a name that is tested.
FUNCTIONS = {
    function: name
    for name, function in reversed(TABLE.items())
    if name != "cholesky" or hasattr(torch.ops.aten, name)  # torch 2.16 has dropped it
}
TIES = ("kthvalue", "median.dim", "nanmedian.dim", "mode")  # whose indices may be any of equals


class Comparing(TorchDispatchMode):
    def __init__(self, function):
        super().__init__()
        self.function, self.pairs = function, []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if replacement_of(func) is self.function:
            self.pairs.append((func(*args, **kwargs), self.function(*args, **kwargs), args))
            return self.pairs[-1][0]
        with self:
            result = func.decompose(*args, **kwargs)
        return func(*args, **kwargs) if result is NotImplemented else result


def calls_of(entry):
    short = entry.partition(".")[0]
    if short == "view":
        floats = torch.tensor([0.0, -0.0, 1, -1.5, 1e-40, 2.0**-126, 3e38, torch.inf, 0.99999994])
        yield lambda: floats.view(torch.int32)
        yield lambda: torch.randint(-(2**31), 2**31 - 1, (999,)).int().view(torch.float32)
        return
    if short.endswith("_true"):
        for flags in torch.tensor([[True, True], [True, False], [False, False]]):
            yield lambda flags=flags: getattr(torch.ops.aten, short)(flags)
        return
    if short == "copy":
        yield lambda: torch.ops.aten.copy(torch.zeros(2, 3), torch.arange(3))
        return
    if short in OF_COMPLEX:
        yield lambda: OF_COMPLEX[short](torch.randn(3, 4, dtype=torch.complex64))
        return
    if short in ("max_pool1d", "max_pool3d"):  # torch's samples may reach it by another name
        x = torch.randn(2, 3, *[9] * int(short[-2]))
        yield lambda: getattr(torch, short)(x, 3, 2, 1, 2, True)
    stem = short.strip("_").replace("special_", "special.").replace("linalg_", "linalg.")
    names = [n for n in operators() if f".{stem}." in f".{n}." and not n.startswith("masked.")]
    for name in [TESTED_BY[short]] if short in TESTED_BY else names:
        samples = samples_of(name)
        for sample in samples[:: len(samples) // MOST_SAMPLES + 1]:
            more = {"antialias": True} if short.endswith("_aa") else {}
            op, kwargs = operators()[name].op, sample.kwargs | more
            yield lambda op=op, s=sample, kwargs=kwargs: op(s.input, *s.args, **kwargs)
    if short.endswith("_aa") and entry.endswith("default"):
        resize = getattr(torch.ops.aten, short).default
        yield lambda: resize(torch.rand(1, 2, 9, 4), [4, 7], False)


def whole_of(*factors):
    """What does not depend on the signs of the vectors."""
    left, values, right = factors if len(factors) == 3 else (factors[1], factors[0], factors[1].mT)
    count = values.shape[-1]
    product = left[..., :count] * values[..., None, :] @ right[..., :count, :]
    return values, product, left.mT @ left, right @ right.mT


@pytest.mark.parametrize("entry", FUNCTIONS.values())
def test_a_replacement_agrees_with_its_operator(entry):
    calls, comparing = list(calls_of(entry)), Comparing(TABLE[entry])
    with torch.inference_mode(), comparing:  # which lets a mode see composite operators
        for call in calls:
            call()
    pairs = [pair for pair in comparing.pairs if pair[1] is not NotImplemented]
    assert pairs
    for expected, actual, args in pairs:
        if entry in TIES and args[0].unique().numel() < args[0].numel():
            expected, actual = expected[0], actual[0]
        if entry in ("_linalg_eigh", "_linalg_svd"):
            expected, actual = whole_of(*expected), whole_of(*actual)
        elif entry.startswith(
            "_linalg"
        ):  # the factors that they return for autograd may be transposed
            expected, actual = expected[: 1 + ("slog" in entry)], actual[: 1 + ("slog" in entry)]
        loose = {"rtol": 2e-3, "atol": 1e-4} if "linalg" in TABLE[entry].__module__ else {}
        loose = {"rtol": 2e-4, "atol": 2e-5} | loose
        torch.testing.assert_close(actual, expected, equal_nan=True, **loose)


@pytest.mark.parametrize("size", [2, 5, 16])
def test_singular_values_that_are_tiny_equal_or_zero(size):
    torch.manual_seed(size)
    a = torch.randn(30, size + 1, size, dtype=torch.float64)
    a[:10] *= torch.logspace(0, -8, size)
    a[10:20], a[20], a[21] = a[10:20].sign(), 1, 0
    actual = whole_of(*TABLE["_linalg_svd"](a))
    expected = whole_of(*torch.linalg.svd(a, full_matrices=False))
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-12)
