"""Fake mode builds from fake tensors, attaches by name, and is compared with real mode."""

import onnx
import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor

from harness import Case, UsageError, attach_weights, export
from tests.support import ZOO, check, codes, errors, module, result

BOTH = ("real", "fake")


def in_fake_mode():
    return isinstance(torch.empty(0), FakeTensor)


def test_export_never_builds_the_real_model(tmp_path):
    built = []

    def factory():
        built.append(nn.Linear(4, 2).half().float())
        return built[-1]

    real = nn.Linear(4, 2)
    case = Case(factory, torch.randn(3, 4))
    artifact = export(case, tmp_path / "m.onnx", mode="fake", checkpoint=real.state_dict())
    assert [type(model.weight) for model in built] == [FakeTensor]
    assert check(Case(real, case.args), onnx=artifact).ok


def test_a_module_is_traced_with_fake_weights():
    seen = set()

    def forward(self, x):
        seen.add(type(self.table))
        return x * (self.table * 2)  # torch would compute this product, and crash on a fake

    assert check(Case(module(forward, table=torch.randn(4)), torch.randn(4)), modes=["fake"]).ok
    assert FakeTensor in seen


def test_weights_wait_as_inputs_until_they_are_attached(tmp_path):
    case = ZOO["outside_state_dict"]
    bare = export(case, tmp_path / "bare.onnx", mode="fake")
    waiting = {port.source for port in bare.schema.inputs if port.role == "weight"}
    assert waiting == {
        "linear.weight",
        "linear.bias",
        "frequencies",
        "offset",
        "tables.0",
        "tables.1",
    }
    assert not waiting & {tensor.name for tensor in onnx.load(bare.path).graph.initializer}

    model = case.model()
    whole = attach_weights(bare.path, model, tmp_path / "whole.onnx")
    assert [(port.role, port.source) for port in whole.schema.inputs] == [("user", "x")]
    assert check(Case(model, case.args), onnx=whole).ok
    with pytest.raises(UsageError, match="not waiting for weights"):
        attach_weights(whole.path, model, tmp_path / "again.onnx")


@pytest.mark.parametrize("alias", ["embed.weight", "head.weight"])
def test_either_alias_of_a_tie_will_do(tmp_path, alias):
    case = ZOO["tied_lm_large"]
    checkpoint = {alias: case.model().embed.weight}
    assert check(
        case, onnx=export(case, tmp_path / "m.onnx", mode="fake", checkpoint=checkpoint)
    ).ok


def test_one_error_lists_all_that_a_checkpoint_lacks_and_the_old_file_stays(tmp_path):
    case, target = ZOO["outside_state_dict"], tmp_path / "m.onnx"
    target.write_text("earlier")
    checkpoint = case.model().state_dict() | {"linear.bias": torch.zeros(5)}
    with pytest.raises(UsageError) as raised:
        export(case, target, mode="fake", checkpoint=checkpoint)
    for part in ("frequencies is missing", "offset is missing", "linear.bias is float32[5]"):
        assert part in str(raised.value)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_aliases_with_different_values_are_refused(tmp_path):
    checkpoint = {"embed.weight": torch.zeros(512, 16), "head.weight": torch.ones(512, 16)}
    with pytest.raises(UsageError, match="hold different values"):
        export(ZOO["tied_lm"], tmp_path / "m.onnx", mode="fake", checkpoint=checkpoint)


def test_state_is_lifted_without_the_real_model(tmp_path):
    case = ZOO["batch_norm_training"]
    artifact = export(case, tmp_path / "m.onnx", mode="fake", lift="state", checkpoint=case.model())
    assert result(check(case, onnx=artifact), "state").status == "passed"


def test_modes_that_differ_in_value():
    def factory():
        return module(lambda self, x: x * self.gain, gain=2.001 if in_fake_mode() else 2.0)

    modes = result(check(Case(factory, torch.randn(4)), modes=BOTH), "modes")
    assert [(f.code, f.subject) for f in modes.findings] == [("mode-mismatch", "output")]


def test_modes_that_differ_in_schema_alone():
    def factory():
        return module((lambda self, x: x + x) if in_fake_mode() else (lambda self, x: x * 2))

    report = check(Case(factory, torch.randn(4)), modes=BOTH)
    assert errors(report) == [("mode-mismatch", "output 0")]


def test_a_fake_weight_that_the_real_model_lacks_is_a_name_error():
    def factory():
        layers = [nn.Linear(4, 4)]
        return nn.Sequential(*[nn.Identity()] * in_fake_mode(), *layers)

    report = check(Case(factory, torch.randn(2, 4)), modes=BOTH)
    assert codes(report) == {"name"}
    assert result(report, "modes").status == "skipped"


def test_a_factory_that_needs_values_is_faked_afterwards_and_says_so(tmp_path):
    def factory():
        return nn.Linear(4, int(torch.rand(3).ceil().sum()))

    case = Case(factory, torch.randn(2, 4))
    report = check(case, modes=["fake"])
    assert report.ok
    assert "the factory fails on fake tensors" in result(report, "export").reason
    with pytest.raises(UsageError, match="under FakeTensorMode"):
        export(case, tmp_path / "m.onnx", mode="fake")


def test_torchscript_has_no_fake_mode_so_nothing_passes():
    report = check(ZOO["float32_mlp"], exporter="torchscript", modes=["fake"])
    assert {r.status for r in report.results} == {"skipped"}
    with pytest.raises(
        AssertionError, match="No check ran: only the dynamo and dynamo_export exporters have"
    ):
        report.assert_ok()
