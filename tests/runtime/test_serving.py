"""Custom operators and session options."""

import pytest
import torch
from onnxscript import FLOAT, opset18, script, values

from harness import Case, UsageError, export, verify
from harness.cli import main
from harness.core.serving import session_options
from tests.support import check, codes, module, written

CONTRIB = values.Opset("ai.onnx.contrib", 1)
X = torch.linspace(-3, 3, 12).reshape(3, 4)


@torch.library.custom_op("parity_test::signs_apart", mutates_args=())
def signs_apart(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x.clamp(max=0), x.clamp(min=0)


signs_apart.register_fake(lambda x: (torch.empty_like(x), torch.empty_like(x)))


@script(default_opset=opset18)
def write_signs_apart(x: FLOAT) -> tuple[FLOAT, FLOAT]:
    below, above = CONTRIB.NegPos(x)
    return below, above


@pytest.fixture
def extended():
    pytest.importorskip("onnxruntime_extensions")

    def forward(self, x):
        below, above = signs_apart(x)
        return below * 2 + above

    table = {torch.ops.parity_test.signs_apart.default: write_signs_apart}
    return Case(module(forward), X, translations=table, custom_ops=["onnxruntime_extensions"])


def test_a_library_of_custom_operators(extended, tmp_path):
    assert check(extended, examples=4).ok
    file, bare = export(extended, tmp_path / "m.onnx").path, Case(extended.model, X)
    report = check(bare, onnx=file, bundles=tmp_path / "bundles")
    (finding,) = (f for f in report.findings if f.severity == "error")
    assert main(["replay", finding.diagnosis.bundle]) == 1
    assert main(["replay", finding.diagnosis.bundle, "--library", "onnxruntime_extensions"]) == 0
    assert finding.cause == "unknown-operator"
    assert "ai.onnx.contrib:NegPos" in finding.message
    assert "--custom-ops" in finding.message
    path = pytest.importorskip("onnxruntime_extensions").get_library_path()
    assert check(bare, onnx=file, custom_ops=path).ok


def test_a_wrong_custom_operator_has_a_bundle_that_loads_it(extended, tmp_path):
    extended.translations = {
        operator: lambda x: write_signs_apart(x)[::-1] for operator in extended.translations
    }
    assert codes(check(extended, bundles=tmp_path)) == {"value"}
    assert main(["replay", str(next(tmp_path.glob("*/repro.py")).parent)]) == 1


def test_an_operator_of_microsofts_needs_only_its_translation(tmp_path):
    microsoft = values.Opset("com.microsoft", 1)

    @script(default_opset=opset18)
    def write_gelu(x: FLOAT) -> FLOAT:
        return microsoft.Gelu(x)

    case = Case(torch.nn.GELU(), X, translations={torch.ops.aten.gelu.default: write_gelu})
    assert check(case).ok
    assert b"com.microsoft" in export(case, tmp_path / "m.onnx").path.read_bytes()


def test_what_is_no_library(tmp_path):
    case = Case(torch.nn.Tanh(), X)
    file = written(tmp_path, "g (float[3, 4] x) => (float[3, 4] y) { y = Tanh(x) }")
    for library, text in ((file, "no library of custom"), ("json", "json"), ("a.so", "no such")):
        with pytest.raises(UsageError, match=text):
            check(case, onnx=file, custom_ops=library)


def test_a_file_is_judged_as_it_will_be_served(tmp_path):
    layer = torch.nn.Linear(4, 4)
    model = module(lambda self, x: torch.nn.functional.gelu(self.layer(x)), layer=layer)
    case, options = Case(model, X[None]), {"exporter": "torchscript", "opset": 17}
    assert check(case, **options).ok
    served = {"optimization.enable_gelu_approximation": True}
    report = check(case, session_options=served, bundles=tmp_path, **options)
    assert [f.stage for f in report.findings if f.severity == "error"] == ["runtime-opt"]
    assert main(["replay", str(next(tmp_path.glob("*/repro.py")).parent)]) == 1
    served["Graph-Optimization-Level"] = "Basic"
    assert check(case, session_options=served, **options).ok


def test_session_options_as_they_are_typed():
    typed = {"session": {"disable_prepacking": True}, "execution_mode": "ORT_PARALLEL"}
    assert session_options("", typed | {"enable_mem_pattern": "False"}) == {
        "session.disable_prepacking": "1",
        "execution_mode": "ORT_PARALLEL",
        "enable_mem_pattern": False,
    }
    for wrong in ({"execution_mod": 1}, {"execution_mode": 3}, {"intra_op_num_threads": -1}):
        with pytest.raises(UsageError, match=next(iter(wrong))):
            verify(Case(torch.nn.Tanh(), X), session_options=wrong)
