"""Wrong files that lie just beside something that is rightly excused."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from harness import Case, Report, export
from harness.model.loading import load
from harness.report.render import markdown
from harness.verdict.compare import compare
from harness.verdict.expected import with_noise
from tests.support import (
    check,
    codes,
    converted,
    impostor,
    module,
    planted,
    read,
    result,
    write,
    written,
)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@pytest.mark.parametrize("descending", [False, True])
def test_selected_values_that_are_sorted_the_other_way(descending, dtype, tmp_path):
    def sorting(descending):
        return lambda self, x: x[x > 0].sort(descending=descending).values

    case = Case(module(sorting(descending)), torch.tensor([3, -1, 7, 2, 5], dtype=dtype))
    assert check(case, onnx=impostor(case, sorting(descending), tmp_path)).ok
    wrong = impostor(case, sorting(not descending), tmp_path)
    assert codes(check(case, onnx=wrong, diagnose=False)) == {"value"}


def test_one_large_result_is_not_a_masks_fill(tmp_path):
    case = Case(module(lambda self, x: x * 2), torch.tensor([0.2, 0.5, 0.3, 6000.0]))
    wrong = impostor(case, lambda self, x: torch.where(x > 100, x * 10, x * 2), tmp_path)
    assert codes(check(case, onnx=wrong, precision="half", diagnose=False)) == {"value"}


def test_a_small_weight_that_is_stored_as_a_huge_one(tmp_path):
    def spoil(graph):
        table = read(graph, "weight").copy()
        table[90, 3] = np.copysign(60000, table[90, 3])
        write(graph, "weight", table)

    case = Case(nn.Embedding(100, 16), torch.tensor([[1, 2]]))
    half = converted(planted(case, tmp_path, spoil, exporter="torchscript"), "half")
    assert "altered-weight" in {f.cause for f in check(case, onnx=half, diagnose=False).findings}


def test_a_copy_keeps_a_conjugate_apart_from_its_original():
    z = torch.randn(3, dtype=torch.complex64)
    buffers = {"plain": z, "conjugate": z.conj()}
    model = load(Case(module(lambda self, x: x + 1, buffers), torch.ones(1)))
    copied = model.copy().module
    assert copied.plain.equal(z)
    assert copied.conjugate.equal(z.conj())
    assert len(model.weights) == 2


def test_a_right_output_does_not_stand_in_for_the_one_that_was_promised(tmp_path):
    case = Case(module(lambda self, x: {"logits": -x}), torch.randn(3), output_names=["y"])
    text = "g (float[3] x) => (float[3] y, float[3] logits) { y = Identity(x) logits = Neg(x) }"
    file = written(tmp_path, text)
    onnx.checker.check_model(file)
    assert codes(check(case, onnx=file, diagnose=False)) == {"value"}


def test_a_length_that_wavers_excuses_no_dtype():
    value = np.ones(3, np.float32)
    expected = replace(with_noise(value, value, []), is_ragged=True)
    assert compare(expected, value[:2]).code is None
    assert compare(expected, value[:2].astype(np.int64)).code == "dtype"


def test_the_table_does_not_pass_what_the_report_does_not():
    passed = check(Case(nn.Tanh(), torch.ones(2), name="net"), exporter="torchscript")
    empty = Case(module(lambda self, x: x[:0]), torch.ones(2), name="net")
    mixed = Report((*passed.results, *check(empty, exporter="torchscript").results))
    assert "no evidence" in list(markdown.cases({"now": mixed}))[-1]


class Flipping(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(32, 32)
        self.register_buffer("mask", torch.ones(4, 32, dtype=torch.uint8))

    def forward(self, x):
        y = self.layer(x) * self.mask
        return -y if x.mean() > 0.5 else y


def test_a_quantized_file_with_a_frozen_branch_fails_on_a_rerun_too(tmp_path):
    torch.manual_seed(0)
    case = Case(Flipping(), torch.randn(4, 32))
    file = converted(export(case, tmp_path / "m.onnx", "torchscript").path, "int8")
    assert result(check(case, onnx=file), "outputs").precision == "quantized"  # for all its bytes
    for _ in range(2):
        assert codes(check(case, onnx=file, examples=None, diagnose=False)) == {"value"}


def test_a_point_between_two_pixels_may_take_either_and_no_other(tmp_path):
    def sampling(shift):
        def forward(self, image, grid):
            return torch.grid_sampler_2d(image, grid + shift, 1, 2, False)

        return forward

    grid = torch.tensor([[[[4.0, 2.0], [6.0, 1.0], [7.0, 4.0], [0.0, 0.0], [2.0, 0.0]]]])
    case = Case(module(sampling(0)), (torch.arange(20.0).view(1, 1, 1, 20), grid))
    check(case).assert_ok()
    assert not check(case, onnx=impostor(case, sampling(0.11), tmp_path, exporter="dynamo")).ok
