"""Files of format 1 call dynamo_export `legacy`."""

import json
import shutil

import pytest
import torch

from harness import Case, Report, UsageError, verify
from harness.core.project import find_project
from harness.core.recipe import parse_recipe
from harness.report.bundle import folder as bundle
from harness.report.known import load_known_faults
from tests.report.test_released import RELEASED

ENTRY = (
    '[[fault]]\ncase = "net"\ncode = "state"\nexporter = ["Legacy", "dynamo"]\nreason = "Old."\n'
)


@pytest.mark.parametrize(
    ("old", "new"),
    [("legacy", "dynamo_export"), ("legacy+fuse", "dynamo_export+fuse"), ("legacy_2", "legacy_2")],
)
def test_a_report(old, new, tmp_path):
    stored = json.loads((RELEASED / "report.json").read_text())
    stored["results"][0]["exporter"] = old
    (path := tmp_path / "report.json").write_text(json.dumps(stored))
    assert Report.load(path).results[0].exporter == new


def test_a_recipe():
    steps = [{"kind": "exporter", "target": "legacy"}]
    recipe = parse_recipe("recipe", {"format": 1, "steps": steps, "export": {"exporter": "legacy"}})
    assert (recipe.steps[0].target, recipe.export["exporter"]) == ("dynamo_export",) * 2


def test_a_bundle(tmp_path):
    path = shutil.copytree(RELEASED / "bundle", tmp_path / "bundle") / "bundle.json"
    about = json.loads(path.read_text())
    about["export"]["exporter"] = "legacy"
    path.write_text(json.dumps(about))
    assert bundle.read(path.parent)["job"]["exporter"] == "dynamo_export"


@pytest.mark.parametrize("head", ["", "format = 1\n"])
def test_a_known_fault(head, tmp_path):
    (path := tmp_path / "known.toml").write_text(head + ENTRY)
    assert load_known_faults(path)[0].scope["exporter"] == ("dynamo_export", "dynamo")


def test_anywhere_else_the_old_word_is_refused_with_the_new(tmp_path):
    (path := tmp_path / "known.toml").write_text("format = 2\n" + ENTRY)
    for options in ({"exporter": "legacy"}, {"known_faults": path}):
        with pytest.raises(UsageError, match="now called 'dynamo_export'"):
            verify(Case(torch.nn.Tanh(), torch.ones(2)), **options)


def test_the_refusal_of_a_setting_names_its_file(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.onnx-parity.case.net]\nexporter = "Legacy"\n')
    with pytest.raises(UsageError, match=r"pyproject\.toml: .* now called 'dynamo_export'"):
        find_project(tmp_path)
