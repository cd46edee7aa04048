"""A pass must mean that all was judged, by the project's settings, and as it will be served."""

import copy
from contextlib import suppress
from functools import partial
from pathlib import Path

import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

from harness import Case, Report, UsageError, export, fix, verify
from tests.support import codes, module

ONE_IS_A_PROGRAM = """
program = torch.export.export(torch.nn.Linear(4, 4).eval(), (torch.randn(2, 4),))
other = Case(program, name="other")
parts = {"encoder": net, "decoder": other}
"""


def is_judged(results, case):
    return any(r.case == case and r.check == "outputs" and r.status == "passed" for r in results)


def test_a_pass_is_blamed_for_its_own_wrong_values():
    """The export is wrong in one column, and a pass ruins the others."""

    class OneColumnOff(nn.Module):
        def forward(self, x):
            return x.tanh() + torch.tensor([1.0, 0, 0, 0])

    def exporter(model, args, kwargs, path):
        torch.onnx.export(OneColumnOff().eval(), args, path)

    def harmless(model):
        pass

    def careless(model):
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Tanh", "Sigmoid")

    case, options = Case(nn.Tanh(), (torch.randn(3, 4),)), {"examples": 2, "diagnose": False}
    assert verify(case, exporter, graph_pass=harmless, **options).ok
    assert not verify(case, exporter, graph_pass=careless, **options).ok


@pytest.mark.parametrize("words", [["export"], ["fix", "--examples=0"]], ids=["export", "fix"])
def test_the_file_follows_the_projects_settings(words, cases, command):
    """Set an opset in pyproject.toml, as `verify` obeys it."""
    Path("pyproject.toml").write_text("[tool.onnx-parity]\nopset = 21\n")
    if command(*words, "cases.py", "model.onnx") == 0:
        opsets = {entry.domain: entry.version for entry in onnx.load("model.onnx").opset_import}
        assert opsets[""] == 21
    else:
        assert not Path("model.onnx").exists()


@pytest.mark.parametrize(
    ("target", "skipped"),
    [("cases.py", "other"), ("cases.py:parts", "decoder")],
    ids=["one case of two", "one part of two"],
)
def test_no_pass_while_a_model_is_not_judged(target, skipped, cases, command):
    """The exporter does not take one of two models, so all its checks skip."""
    cases.write_text(cases.read_text() + ONE_IS_A_PROGRAM)
    code = command("verify", target, "--exporter=torchscript", "--examples=0", "--json=report.json")
    assert code != 0 or is_judged(Report.load("report.json").results, skipped)


def test_no_pass_for_a_file_that_waits_for_its_weights(cases, command):
    """`verify --onnx` a fake export that was never given its weights."""
    assert command("export", "cases.py", "bare.onnx", "--mode=fake") == 0
    assert not onnx.load("bare.onnx").graph.initializer
    assert command("verify", "cases.py", "--onnx=bare.onnx", "--examples=2") != 0


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(4)], ids=["dropout", "norm"])
def test_fix_ships_no_training_mode(layer):
    """`fix` a model that was never put in `eval()`."""
    model, x = nn.Sequential(nn.Linear(4, 4), layer), torch.randn(8, 4)
    expected = copy.deepcopy(model).eval()(x).detach()
    with suppress(UsageError):
        fix(Case(model, (x,)), "model.onnx", examples=2, search_seconds=60)
    if Path("model.onnx").exists():
        file = ReferenceEvaluator("model.onnx")  # onnxruntime would drop a Dropout on its own
        assert len(file.input_names) == 1
        actual = file.run(None, {file.input_names[0]: x.numpy()})[0]
        torch.testing.assert_close(torch.from_numpy(actual), expected)


def test_a_half_model_is_run_in_real_half_arithmetic():
    """Verify `model.half()` whose attention overflows in float16 alone."""

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.project = nn.Linear(16, 16)

        def forward(self, x):
            y = self.project(x)
            return nn.functional.scaled_dot_product_attention(y, y, y)

    case = Case(Attention().half().eval(), ((torch.randn(1, 1, 4, 16) * 600).half(),))
    options = {"examples": 0, "diagnose": False}
    assert not verify(case, providers=["cpu:arithmetic=half"], **options).ok
    (error,) = (f for f in verify(case, examples=0).findings if f.severity == "error")
    assert "overflows" in dict(error.rows)["range"]


@pytest.mark.parametrize("write", [export, partial(fix, examples=0)], ids=["export", "fix"])
def test_training_mode_is_refused_only_where_it_matters_and_is_not_meant(write):
    x, norm = torch.randn(8, 4), nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    with pytest.raises(UsageError, match=r"eval\(\)"):
        write(Case(norm, (x,)), "refused.onnx")
    write(
        Case(nn.Sequential(nn.Linear(4, 4), nn.Dropout(0)), (x,)),
        "same.onnx",
        exporter="torchscript",
    )
    write(Case(norm, (x,), training=True), "meant.onnx", exporter="torchscript", lift="state")
    assert {file.name for file in Path().glob("*.onnx")} == {"same.onnx", "meant.onnx"}
    assert norm.training


@pytest.mark.parametrize("words", [["export"], ["fix", "--examples=0"]], ids=["export", "fix"])
def test_the_file_has_been_through_the_projects_pass(words, cases, command):
    Path("stamp.py").write_text("def stamp(model):\n    model.doc_string = 'stamped'\n")
    settings = 'exporter = "torchscript"\nopset = 17\ngraph_pass = "stamp.py:stamp"\n'
    Path("pyproject.toml").write_text(f"[tool.onnx-parity]\n{settings}")
    assert command(*words, "cases.py", "model.onnx") == 0
    written = onnx.load("model.onnx")
    assert (written.doc_string, written.opset_import[0].version) == ("stamped", 17)


@pytest.mark.parametrize("is_given", [False, True], ids=["ours", "given"])
def test_a_half_overflow_that_ends_in_finite_values_is_an_error(is_given):
    """PyTorch's norm sums in float32. The file's squares overflow, and its result is zero."""
    model = nn.Sequential(nn.Linear(8, 8), nn.RMSNorm(8)).half().eval()
    options = {"examples": 0, "diagnose": False, "providers": ["cpu"]}

    def squares_in_half(model, args, kwargs, path):
        def forward(self, x):
            y = self.linear(x)
            return y / (y * y).mean(-1, keepdim=True).add(1e-3).sqrt()

        torch.onnx.export(module(forward, linear=model[0]), args, path, dynamo=False)

    for scale, is_right in ((1, True), (2000, False)):
        case = Case(model, ((torch.randn(2, 8) * scale).half(),))
        squares_in_half(model, case.args, {}, "given.onnx")
        source = {"onnx": "given.onnx"} if is_given else {"exporter": squares_in_half}
        report = verify(case, **source, **options)
        assert ("value" not in codes(report)) == is_right, report


def test_the_projects_pass_excuses_no_fault_of_the_export(cases, command):
    Path("stamp.py").write_text("def stamp(model):\n    model.doc_string = 'stamped'\n")
    words = "verify", "models_zoo:counter", "--exporter=torchscript", "--examples=0"
    assert command(*words, "--pass=stamp.py:stamp") == 0
    Path("pyproject.toml").write_text('[tool.onnx-parity]\ngraph_pass = "stamp.py:stamp"\n')
    assert command(*words) == 1
