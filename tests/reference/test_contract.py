import pytest
import torch
from hypothesis import find

from harness import Case, UsageError, input_strategy, verify
from harness.core.rules import SizeRule, parse_rules
from tests.support import impostor, module, new_errors, on_cpu

AXES = {0: "batch", 1: "length"}


def last_token(self, ids, mask):
    return ids.float().gather(1, (mask * torch.arange(mask.shape[1])).argmax(1, True))


def by_count(self, ids, mask):
    return ids.float().gather(1, (mask.sum(1, True) - 1).clamp(min=0))


def text_case(**options):
    args = torch.randint(50, (2, 6)), torch.tensor([[1] * 6, [1] * 4 + [0] * 2])
    return Case(module(last_token), args, dynamic_shapes=(AXES, AXES), **options)


def picture_case(**options):
    model = module(lambda self, x: x.mean((2, 3)))
    shapes = ({0: "batch", 2: "height", 3: "width"},)
    return Case(model, torch.rand(1, 2, 16, 16), dynamic_shapes=shapes, **options)


def pooled_first(self, x):
    return torch.nn.functional.avg_pool2d(x, 8).mean((2, 3))


def test_a_file_that_needs_right_padding_is_told_so_and_passes_under_it(tmp_path):
    path = impostor(text_case(), by_count, tmp_path)
    (error,) = new_errors(verify(text_case(), onnx=path))
    assert "right when padded on the right; wrong when padded on the left" in error.message
    report = verify(text_case(valid="right-padding"), onnx=path)
    assert report.ok
    assert "only under the contract right-padding" in str(report)
    assert on_cpu(report, "generated").discarded < 3


def test_a_contract_excuses_no_fault_inside_it(tmp_path):
    def forward(self, ids, mask):
        return by_count(self, ids.clamp(max=60), mask)

    path = impostor(text_case(), forward, tmp_path)
    (error,) = new_errors(verify(text_case(), onnx=path, valid="right-padding"))
    assert "serving" not in dict(error.rows)


@pytest.mark.parametrize(
    "valid",
    [
        "sides%8",
        ["HEIGHT % 8 == 0", "width%8"],
        lambda inputs: inputs["x"].shape[2] % 8 == inputs["x"].shape[3] % 8 == 0,
    ],
)
def test_sizes_are_built_to_meet_the_contract(tmp_path, valid):
    report = verify(
        picture_case(valid=valid), onnx=impostor(picture_case(), pooled_first, tmp_path)
    )
    assert report.ok
    found = on_cpu(report, "generated")
    assert [(a.least, a.greatest > 100) for a in found.coverage.axes[1:]] == [(8, True)] * 2
    assert found.discarded < found.examples / 10


def test_the_least_stride_is_named(tmp_path):
    path = impostor(picture_case(), pooled_first, tmp_path)
    assert "--valid 'sides%8'" in new_errors(verify(picture_case(), onnx=path))[0].message


def test_a_batch_of_one(tmp_path):
    path = impostor(
        picture_case(), lambda self, x: x.mean((2, 3)) + x.mean() - x[:1].mean(), tmp_path
    )
    assert "right for a batch of 1" in new_errors(verify(picture_case(), onnx=path))[0].message
    report = verify(picture_case(), onnx=path, valid="batch=1")
    assert report.ok
    assert not [f for f in report.findings if f.cause == "one-size"]


def test_a_function_of_values_is_met_by_the_strategy():
    case = text_case(valid=lambda inputs: (inputs["mask"].diff() <= 0).all())
    args, _ = find(input_strategy(case), lambda call: not call[0][1][:, -1].any())
    assert (args[1].diff() <= 0).all()


@pytest.mark.parametrize(
    ("valid", "words"),
    [
        ("left-padding", "left-padding does not hold for the given inputs"),
        ("batch=1", "batch=1 does not hold"),
        ("lenght<=8", "Did you mean 'length'"),
        ("sides%32", "sides"),
        ("length%0", "takes a function of the inputs, or rules"),
        (3, "takes a function"),
        (lambda inputs: inputs["nothing"], "fails on the given inputs: KeyError"),
    ],
)
def test_a_contract_that_cannot_hold_is_refused(valid, words):
    with pytest.raises(UsageError, match=words):
        verify(text_case(valid=valid))


@pytest.mark.parametrize("typed", ["Right Padding; batch == 1,", ["right_padding", " batch=1\n"]])
def test_rules_as_people_type_them(typed):
    assert parse_rules("valid", typed) == ("right-padding", SizeRule("batch", "=", 1))
