"""Outputs that feed inputs: each side runs on its own."""

import onnx
import pytest
import torch
from torch import nn

from harness import Case, UsageError
from tests.support import check, errors, impostor, module, result, written


class Decoder(nn.Module):
    """`keeps` is how much of the past it reads: a short memory is right on the first calls."""

    def __init__(self, keeps=100):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head, self.keeps = nn.Embedding(20, 8), nn.Linear(8, 20), keeps

    def forward(self, token, past):
        present = torch.cat([past, self.embed(token)], 1)
        return {"logits": self.head(present[:, -self.keeps :].sum(1)), "present": present}


def decoding(**options):
    feedback = {"past": "present", "token": lambda _, out: out["logits"].argmax(-1, keepdim=True)}
    options = {"feedback": feedback, "dynamic_shapes": (None, {1: "past"})} | options
    return Case(Decoder().eval(), (torch.tensor([[3], [5]]), torch.randn(2, 2, 8)), **options)


def test_a_right_file_decodes_the_same_tokens():
    report = check(decoding(), exporter="torchscript")
    assert report.ok
    reason = result(report, "state").reason
    assert reason == "9 calls, each side on its own outputs, with the same token"


def test_a_fault_that_needs_a_long_past(tmp_path):
    path = impostor(decoding(), Decoder(keeps=8).eval(), tmp_path)
    assert check(decoding(steps=3), onnx=path).ok
    report = check(decoding(), onnx=path)
    assert errors(report) == [("state", "logits")]
    assert "on call 7" in report.findings[0].message


def test_an_error_too_small_for_one_call_builds_up_in_the_files_own_state(tmp_path):
    case = Case(module(lambda self, h: h * 1.0), torch.randn(8), feedback={"h": "output"})
    path = impostor(case, lambda self, h: h * (1 + 4e-6), tmp_path)
    report = check(case, onnx=path, diagnose=False)
    assert result(report, "outputs").status == "passed"
    assert errors(report) == [("state", "output")]


def test_rounding_that_builds_up_in_pytorch_too_is_no_fault():
    chaotic = module(lambda self, x: 3.9 * torch.sin(x) * (1 - x / 3))
    case = Case(chaotic, torch.rand(64) + 0.5, feedback={"x": "output"}, steps=30)
    assert result(check(case, exporter="torchscript"), "state").status == "passed"


def test_a_near_tie_is_told_and_is_no_error(tmp_path):
    def forward(self, token):
        return token * 0.0 + torch.tensor([1.0, 1.0])

    feedback = {"token": lambda _, out: out["output"].argmax()[None]}
    case = Case(module(forward), torch.tensor([0]), feedback=feedback)
    graph = "g (int64[1] token) => (float[2] y) { y = Constant<value = float[2] {1, 1.0000001}>() }"
    report = check(case, onnx=written(tmp_path, graph))
    assert report.ok
    assert "8 times a near tie gave another token" in result(report, "state").reason


def test_a_file_that_leaves_out_its_cache_fails(tmp_path):
    def forward(self, token, past):
        return self.inner(token, past)["logits"]

    path = impostor(decoding(), module(forward, inner=Decoder()), tmp_path)
    name = onnx.load(path).graph.output[0].name
    report = check(decoding(), onnx=path, bind={name: "logits"})
    assert errors(report) == [("state", "present")]


def test_containers_are_paired_by_their_keys():
    def forward(self, state):
        return {"next": {"c": state["c"] + 1, "h": state["h"] * 0.5}}

    state = {"h": torch.randn(3), "c": torch.randn(2)}
    case = Case(module(forward), kwargs={"state": state}, feedback={"state": "next"})
    assert result(check(case, exporter="torchscript"), "state").status == "passed"


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"feedback": {"pest": "present"}}, "Did you mean 'past'"),
        ({"feedback": {"past": "presnt"}}, "Did you mean 'present'"),
        ({"feedback": {"past": "logits"}}, "refuses the inputs that feedback gives for call 2"),
        ({"feedback": {"token": lambda inputs, outputs: 1 / 0}}, "after call 1: ZeroDivision"),
        ({"feedback": {"token": lambda inputs, outputs: 3}}, "gave no tensor"),
        ({"feedback": ["past"]}, "feedback must be a dict"),
        ({"steps": 0}, "steps must be"),
    ],
)
def test_bad_feedback(options, match):
    with pytest.raises(UsageError, match=match):
        check(decoding(**options), exporter=lambda *_: pytest.fail("exported"))
