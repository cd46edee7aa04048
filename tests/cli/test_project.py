"""Settings in pyproject.toml, as people type and save them."""

import pytest
import torch

from harness import Case, UsageError
from harness.core.project import find_project
from harness.report.known import load_known_faults

SETTINGS = """
[tool.onnx-parity]
cases = ["my.cases"]
modes = ["real", "fake"]
known_faults = "known.toml"
opset = 18

[tool.onnx-parity.case.Big]
onnx = "big.onnx"

[[tool.onnx-parity.fault]]
case = "net"
code = "state"
reason = "Dropped."
"""


@pytest.fixture
def project(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "pyproject.toml").write_bytes(text.encode(encoding))
        return find_project(tmp_path / "tests")

    return read


def test_the_layers_of_settings(project, tmp_path):
    found = project(SETTINGS)
    assert found.options_for("net", {"opset": 20}) == {"modes": ["real", "fake"], "opset": 20}
    assert found.options_for("Big", {}) == {"onnx": tmp_path / "big.onnx"}
    assert found.options_for("net", {"exporter": print}) == {"exporter": print}
    assert found.known_faults == (tmp_path / "known.toml", tmp_path / "pyproject.toml")
    assert [fault.case for fault in load_known_faults(found.known_faults[1])] == ["net"]
    with pytest.raises(UsageError, match=r"Unknown case 'Big'\. Did you mean 'big'"):
        found.check_names(["big"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_people_save_and_type_it(project, encoding):
    typed = SETTINGS.replace("known_faults", "Known-Faults").replace('"fake"', '"Fake"')
    typed = typed.replace("onnx-parity", "ONNX_parity").replace("\n", "\r\n")
    assert project(typed, encoding) == project(SETTINGS)


@pytest.mark.parametrize(
    ("text", "match"),
    [
        (SETTINGS.replace("modes", "mode"), "Did you mean 'modes'"),
        (SETTINGS.replace("onnx-parity", "onnxparity"), "Did you mean 'onnx-parity'"),
        (SETTINGS.replace("18", '"18"'), "opset must be a number"),
        (SETTINGS.replace("opset = 18", 'strict = "no"'), "strict must be true or false"),
        (SETTINGS.replace("opset = 18", "opset = 18\nOpset = 17"), "given twice"),
        (SETTINGS + "#" * 2**20, "limit of 1 MiB"),
        (SETTINGS + "a = " + "[" * 40 + "]" * 40, "limit of 32 levels"),
        (SETTINGS + "a = " + "[" * 100_000, "limit of 32 levels"),
        (SETTINGS + "a." * 100_000 + "a = 1", "limit of 32 levels"),
    ],
    ids=lambda value: value[:24] if len(value) < 40 else "",
)
def test_bad_settings(project, text, match):
    with pytest.raises(UsageError, match=f"pyproject.toml.*{match}"):
        project(text)


def test_inputs_that_hold_themselves():
    inputs = [torch.ones(1)]
    inputs += [inputs, inputs]
    with pytest.raises(UsageError, match="nested more than 32 deep"):
        Case(torch.nn.Identity(), (inputs,))
