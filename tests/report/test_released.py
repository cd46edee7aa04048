"""What users stored with b9a7a2b opens whole, as do a recipe and a hunt of ed4c67d. Only the paths
and the platform in the files were changed."""

import json
from pathlib import Path

import pytest

from harness import Report, attach_weights, verify
from harness.cli import main
from harness.report.known import load_known_faults
from models_zoo import faults
from tests.stored.released.cases import total
from tests.support import check, result

RELEASED = Path(__file__).parents[1] / "stored" / "released"


def holds(new, old):
    """Whether all of `old` is in `new`, which may have more fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_a_report(tmp_path):
    report = Report.load(RELEASED / "report.json")
    assert [(f.code, f.stage) for f in report.findings[:2]] == [("value", "capture")] * 2
    report.save(again := tmp_path / "again.json")
    new, old = (json.loads(path.read_text()) for path in (again, RELEASED / "report.json"))
    assert holds(new, old | {"format": 2})
    assert main(["diff", str(RELEASED / "report.json"), str(again)]) == 0
    assert main(["html", str(RELEASED / "report.json"), "-o", str(tmp_path / "r.html")]) == 0


def test_a_known_fault_file():
    assert {fault.code for fault in load_known_faults(RELEASED / "known_faults.toml")} == {"state"}


@pytest.mark.usefixtures("own_import_path")
@pytest.mark.parametrize("flags", [[], ["--case", str(RELEASED / "cases.py")]])
def test_a_bundle(flags, capsys):
    assert main(["replay", str(RELEASED / "bundle"), *flags]) == 1
    assert "differs in" in capsys.readouterr().out


def test_exported_files(tmp_path):
    lifted = check(total, onnx=RELEASED / "lifted.onnx")
    assert (lifted.ok, result(lifted, "state").status) == (True, "passed")

    assert check(total, onnx=RELEASED / "fake.onnx", weights=False).ok
    model = total.model()
    attached = attach_weights(RELEASED / "fake.onnx", model.state_dict(), tmp_path / "m.onnx")
    assert check(type(total)(model, total.args), onnx=attached).ok


def test_a_recipe():
    case = next(case for case in faults.CASES if case.name == "tiny_epsilon_dropped")
    assert verify(case, recipe=RELEASED / "recipe.json", providers=["cpu"], examples=16).ok


def test_a_hunt(tmp_path):
    assert main(["catalogue", str(RELEASED / "hunt"), "--out", str(tmp_path / "new")]) == 0
    old, new = (
        json.loads(next(folder.glob("faults/*/entry.json")).read_text())
        for folder in (RELEASED / "hunt", tmp_path / "new")
    )
    assert holds(new, old)
    assert main(["diff", str(RELEASED / "hunt"), str(tmp_path / "new")]) == 0
