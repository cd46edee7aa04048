"""`fix` writes a file that is right, or nothing."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from harness import Case, UsageError, export, fix, verify
from harness.cli import main
from models_zoo import faults
from tests.support import ZOO, check, codes, module

FAULTS = {case.name: case for case in faults.CASES}
QUICK = {"providers": ["cpu"], "examples": 24}


def three_faults():
    def forward(self, x, matrix, vector):
        pooled = nn.functional.avg_pool2d(x, 2, divisor_override=3)
        return pooled, x / (x.norm(dim=1, keepdim=True) + 1e-8), matrix.t() @ vector

    inputs = torch.randn(1, 2, 4, 4), torch.randn(4, 4), torch.randn(4)
    return Case(module(forward), inputs, output_names=["pooled", "unit", "product"])


def plainly_run(path, *tensors):
    session = onnxruntime.InferenceSession(path)
    feeds = zip(session.get_inputs(), tensors, strict=True)
    return session.run(None, {port.name: tensor.numpy() for port, tensor in feeds})


def test_three_faults_of_three_stages(tmp_path):
    case = three_faults()
    result = fix(case, tmp_path / "m.onnx", providers=["cpu"])
    assert result.ok, result
    stages = [step.fault.rpartition(" (")[2].partition(",")[0] for step in result.steps]
    assert sorted(stages) == ["optimize", "runtime-opt", "translate"]
    assert all(step.nodes is not None and step.time and not step.changes for step in result.steps)
    assert result.report.environment["seed"] == 1

    inputs = torch.zeros(1, 2, 4, 4), *case.args[1:]
    for args in (case.args, inputs):
        for actual, expected in zip(
            plainly_run(result.path, *args), case.model(*args), strict=True
        ):
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)

    again = export(case, tmp_path / "again.onnx", recipe=result.recipe)
    assert verify(case, onnx=again, **QUICK).ok


def test_only_the_rule_at_fault_is_turned_off(tmp_path):
    def forward(self, x):
        return self.linear(x) / (x.norm(dim=1, keepdim=True) + 1e-8) * 1.0

    case = Case(module(forward, linear=nn.Linear(4, 4)), (torch.randn(3, 4),))
    result = fix(case, tmp_path / "m.onnx", **QUICK)
    assert [step.remedy for step in result.steps] == [
        "optimize without the rewrite rule add_0_rule"
    ]
    assert "Mul" not in {node.op_type for node in onnx.load(result.path).graph.node}


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("as_strided_storage_offset", "export aten.as_strided by"),
        ("where_bool", "run Where on"),
    ],
)
def test_a_real_fault_gets_its_remedy(name, remedy, tmp_path):
    (step,) = fix(FAULTS[name], tmp_path / "m.onnx", **QUICK).steps
    assert step.remedy.startswith(remedy)


def test_an_operator_with_no_translation(tmp_path):
    case = Case(module(lambda self, x: torch.special.erfcx(x).cummax(0).values), (torch.randn(5),))
    assert codes(check(case, diagnose=False)) == {"export-error"}
    result = fix(case, tmp_path / "m.onnx", **QUICK)
    (actual,) = plainly_run(result.path, *case.args)
    np.testing.assert_allclose(actual, case.model(*case.args), rtol=1e-4)


def test_lifted_state_lists_its_ports(tmp_path):
    (step,) = fix(FAULTS["buffer_running_total"], tmp_path / "m.onnx", **QUICK).steps
    assert step.remedy == 'export with lift="state"'
    assert any(change.startswith("new inputs: ") for change in step.changes)


def test_a_tie_is_repaired(tmp_path):
    result = fix(ZOO["tied_lm"], tmp_path / "m.onnx", exporter="torchscript", **QUICK)
    assert [step.remedy for step in result.steps] == ["repair the ties of the weights"]


def test_a_frozen_branch_writes_nothing_and_names_the_line(tmp_path):
    (path := tmp_path / "m.onnx").write_text("mine")
    result = fix(FAULTS["length_branch"], path, providers=["cpu"])
    assert not result.ok
    assert (result.path, result.recipe, result.steps) == (None, None, ())
    assert [file.name for file in tmp_path.iterdir()] == ["m.onnx"]
    assert path.read_text() == "mine"
    rows = dict(result.report.findings[0].rows)
    assert "faults.py:" in rows["branch"]
    assert "torch.cond" in rows["next"]
    assert 'exporter="torchscript"' in rows["tried"]


def test_a_file_that_fails_only_on_the_new_seed_is_not_written(tmp_path):
    def exporter(model, args, kwargs, path):
        torch.onnx.export(module(lambda self, x: x.clamp(min=-50) * 2), args, path, dynamo=False)

    case = Case(module(lambda self, x: x * 2), (torch.randn(4),), domains={"x": (-100, 100)})
    assert check(case, exporter=exporter).ok
    assert not fix(case, tmp_path / "m.onnx", exporter=exporter, providers=["cpu"], examples=0).ok
    assert not (tmp_path / "m.onnx").exists()


def test_a_right_model_needs_no_step(tmp_path):
    case = Case(nn.Linear(3, 2), (torch.randn(2, 3),), dynamic_shapes=({0: "batch"},))
    result = fix(case, tmp_path / "m.onnx", opset=20, **QUICK)
    assert (result.ok, result.steps) == (True, ())
    model = onnx.load(result.path)
    assert model.opset_import[0].version == 20
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"


def test_a_given_file_is_rewritten_if_that_is_enough(tmp_path):
    case = FAULTS["transposed_matrix_times_vector"]
    given = export(case, tmp_path / "old.onnx").path
    before = given.read_bytes()
    result = fix(case, tmp_path / "new.onnx", onnx=given, **QUICK)
    assert [step.remedy.split()[0] for step in result.steps] == ["keep"]
    assert (result.recipe, given.read_bytes()) == (None, before)


def test_a_given_file_that_is_wrong_is_exported_anew_with_its_ports(tmp_path):
    def make(forward, **names):
        return Case(module(forward), (torch.randn(2, 3),), **names)

    ports = {"input_names": ["in_0"], "output_names": ["out_0"], "dynamic_axes": {"in_0": {0: "n"}}}
    wrong = export(
        make(lambda self, x: x * 3, **ports), tmp_path / "old.onnx", "torchscript", opset=14
    )
    result = fix(make(lambda self, x: x * 2), tmp_path / "new.onnx", onnx=wrong, **QUICK)
    assert result.steps[0].remedy.startswith("export anew")
    assert result.steps[0].changes == ()
    model = onnx.load(result.path)
    assert (model.graph.input[0].name, model.graph.output[0].name) == ("in_0", "out_0")
    assert model.opset_import[0].version == 14
    assert plainly_run(result.path, torch.ones(5, 3))[0].tolist() == [[2] * 3] * 5


def test_verify_mends_nothing_and_names_the_command():
    (finding,) = check(FAULTS["avg_pool_divisor_override"]).findings
    assert "onnx-parity fix" in dict(finding.rows)["next"]


def test_a_recipe_says_which_step_is_needless(tmp_path):
    steps = [
        {"kind": "operator", "target": "aten.avg_pool2d", "way": "a replacement in plain PyTorch"},
        {"kind": "rule", "target": "the rewrite rule add_0_rule"},
    ]
    (recipe := tmp_path / "r.json").write_text(json.dumps({"format": 1, "steps": steps}))
    report = check(FAULTS["avg_pool_divisor_override"], recipe=recipe)
    assert report.ok
    (finding,) = report.findings
    assert finding.cause == "needless-step"
    assert "add_0_rule" in finding.message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "not a recipe"),
        ('{"format": 1, "steps": [{"kind": "opset", "target": "abc"}]}', "step 1 .* opset=abc"),
        ('{"format": 3, "steps": []}', "format 3"),
        ('{"format": 1, "steps": [{"kind": "magic", "target": "x"}]}', "kind"),
        ('{"format": 1, "steps": [{"kind": "operator", "target": "aten.add", "way": "x"}]}', "way"),
        ('{"format": 1, "steps": [], "export": {"exporter": "os:system"}}', "exporter"),
    ],
)
def test_a_bad_recipe_is_refused(text, cause, tmp_path):
    (recipe := tmp_path / "r.json").write_text(text)
    with pytest.raises(UsageError, match=cause):
        check(FAULTS["where_bool"], recipe=recipe)


@pytest.mark.parametrize(
    "options", [{"checks": ["outputs"]}, {"modes": ["real", "fake"]}, {"search_seconds": 0}]
)
def test_misuse(options, tmp_path):
    with pytest.raises(UsageError):
        fix(FAULTS["where_bool"], tmp_path / "m.onnx", **options)


@pytest.mark.nightly
def test_the_command_and_its_recipe(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    target, flags = "models_zoo.faults:tiny_epsilon_dropped", ["--provider", "cpu"]
    assert main(["fix", target, "m.onnx", *flags]) == 0
    assert "add_0_rule" in capsys.readouterr().out
    assert main(["verify", target, "--recipe", "m.recipe.json", *flags]) == 0
    assert main(["export", target, "again.onnx", "--recipe", "m.recipe.json"]) == 0
    assert main(["verify", target, "--onnx", "again.onnx", *flags]) == 0
    assert main(["fix", "models_zoo.faults:python_counter_frozen", "n.onnx", *flags]) == 1
    assert not (tmp_path / "n.onnx").exists()


@pytest.mark.parametrize("pool", [nn.AdaptiveAvgPool2d(2), nn.AdaptiveMaxPool2d(2)])
@pytest.mark.nightly
def test_adaptive_pooling_at_any_size(pool, tmp_path):
    case = Case(pool, (torch.randn(1, 2, 4, 4),), dynamic_shapes=({2: "height", 3: "width"},))
    result, x = fix(case, tmp_path / "m.onnx", **QUICK), torch.randn(1, 2, 7, 10)
    assert result.ok, result
    np.testing.assert_allclose(plainly_run(result.path, x)[0], pool(x), atol=1e-6)


def test_a_branch_on_values_is_named(tmp_path):
    def forward(self, x):
        return x * 2 if x.sum() > 0 else x - 1

    result = fix(Case(module(forward), (torch.ones(3),)), tmp_path / "m.onnx", **QUICK)
    rows = dict(result.report.findings[0].rows)
    assert "test_fix.py" in rows["branch"]
    assert "torch.cond" in rows["next"]


def test_what_is_only_a_warning_is_left_and_said(tmp_path):
    case = FAULTS["amax_drops_nan"]
    assert "warnings that remain: 1" in str(fix(case, tmp_path / "m.onnx", providers=["cpu"]))
    assert fix(case, tmp_path / "m.onnx", providers=["cpu"], strict=True).steps


def nearest_rotation(self, x):
    left, _, right = torch.linalg.svd(self.linear(x).view(-1, 3, 3))
    return left @ right


def spread(self, x):
    """The exporter promotes no types for these aliases."""
    return torch.subtract(x, x.argmax()).divide(x.argmin() + 1)


@pytest.mark.parametrize(("forward", "operator"), [(nearest_rotation, "svd"), (spread, "subtract")])
def test_an_operator_is_written_out(forward, operator, tmp_path):
    torch.manual_seed(0)
    case = Case(module(forward, linear=nn.Linear(6, 9)), (torch.randn(4, 6),))
    result = fix(case, tmp_path / "m.onnx", **QUICK)
    assert operator in str(result.steps)
    (actual,) = plainly_run(result.path, other := torch.randn(4, 6))
    np.testing.assert_allclose(actual, case.model(other).detach(), atol=1e-5)
