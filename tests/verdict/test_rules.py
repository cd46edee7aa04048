"""The verdict has one owner, the manual lists its rules, and a report names those that applied."""

import ast
import json
import re
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch
from torch import nn

import harness
from harness import Case, export
from harness.core.findings import Cause
from harness.report.bundle import script
from harness.verdict import constants
from harness.verdict.expected import with_noise
from harness.verdict.judge import judge_value
from harness.verdict.severity import ERROR_FROM, WARNINGS
from harness.verdict.tolerance import allowed_error
from harness.verdict.variants import VARIANTS
from tests.support import check, converted, impostor, module

SOURCE = Path(harness.__file__).parent
OUTSIDE = [file for file in SOURCE.rglob("*.py") if "verdict" not in file.relative_to(SOURCE).parts]


def calls_in(files):
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call):
                yield f"{file.name}:{node.lineno}", getattr(node.func, "id", None), node


def test_nothing_else_sets_a_severity_and_every_finding_has_a_cause():
    for place, name, call in calls_in(OUTSIDE):
        keywords = {keyword.arg for keyword in call.keywords}
        assert "severity" not in keywords, place
        assert name != "Finding" or (len(call.args) == 3 and "cause" in keywords), place


def test_only_the_judge_compares():
    inner = re.compile(r"import .*\b(compare|compare_as_a_whole)\b")
    assert [file.name for file in OUTSIDE if inner.search(file.read_text())] == []


def test_no_class_name_stands_twice():
    names = [
        n for f in SOURCE.rglob("*.py") for n in re.findall(r"^class (\w+)", f.read_text(), re.M)
    ]
    assert {name for name in names if names.count(name) > 1} == set()


def test_the_manual_has_every_rule_and_cause():
    verdict, checks = (
        Path(__file__).parents[2].joinpath("docs/reference", name).read_text()
        for name in ("verdict.md", "checks.md")
    )
    rules = {*ERROR_FROM, *WARNINGS, *(variant.name for variant in VARIANTS)} - {*get_args(Cause)}
    assert {rule for rule in rules if f"`{rule}`" not in verdict} == set()
    marked = dict(
        re.findall(
            r"^\| `([a-z-]+)` \|[^|]*\| (Warning\.)?", checks.partition("## Causes")[2], re.M
        )
    )
    assert {cause: bool(marked[cause]) for cause in get_args(Cause)} == {
        cause: cause in WARNINGS for cause in get_args(Cause)
    }


def explained(case, file, folder):
    (report := check(case, onnx=file, checks=["outputs"])).save(folder / "report.json")
    assert report.ok, report
    return json.loads((folder / "report.json").read_text())["results"][-1]["explained_by"]


def test_a_file_that_is_plainly_right_needs_no_rule(tmp_path):
    case = Case(nn.ReLU(), torch.randn(8))
    assert explained(case, impostor(case, case.model, tmp_path), tmp_path) == []


def test_cancellation_is_explained_by_a_wider_or_a_nudged_run(tmp_path):
    x = torch.randn(64).round() + torch.arange(64) % 8 / 2
    case = Case(module(lambda self, x: x * 1.1 + 1e4 - 1e4), x)
    file = impostor(case, lambda self, x: x * 1.1, tmp_path)
    assert explained(case, file, tmp_path) == ["float64"]


def test_the_order_of_equals_is_explained_as_unspecified(tmp_path):
    case = Case(module(lambda self, x: x.sort().indices), torch.tensor([1.0, 0, 1, 2, 5, 7, 9]))
    file = impostor(case, lambda self, x: 6 - x.flip(0).sort().indices, tmp_path)
    assert explained(case, file, tmp_path) == ["unspecified"]


def test_a_half_file_is_explained_by_similarity(tmp_path):
    case = Case(nn.Linear(32, 32).eval(), torch.randn(4, 32))
    file = converted(export(case, tmp_path / "m.onnx", "torchscript").path, "half")
    assert explained(case, file, tmp_path) == ["bit width", "similarity"]


def test_a_warning_names_the_rule_that_softened_it(tmp_path):
    case = Case(module(lambda self, x: x * 2), torch.randn(4))
    file = impostor(case, lambda self, x: x.clamp(-1e3, 1e3) * 2, tmp_path)
    found = check(case, onnx=file, examples=None).findings
    assert {(f.severity, f.cause, f.softened_by) for f in found} == {
        ("warning", "wrong-value", "extreme")
    }
    strict = check(case, onnx=file, examples=None, strict=True, diagnose=False).findings
    assert {(f.severity, f.softened_by) for f in strict} == {("error", None)}


@pytest.mark.parametrize("seed", range(40))
def test_a_bundles_script_has_the_judges_verdict(seed):
    chance = np.random.default_rng(seed)
    value = chance.choice([0, 1e-3, 1, 50, np.nan, np.inf], 6).astype("f")
    actual = value * (1 + chance.choice([0, 0, 0, 1e-6, 1e-2], 6)).astype("f")
    actual[0] = chance.choice([actual[0]] * 5 + [np.nan, 1])
    expected = with_noise(value, value, [])
    try:
        script.compare("y", value, allowed_error(expected), actual, False)
    except script.ShownError:
        assert judge_value(expected, actual).code == "value"
    else:
        assert judge_value(expected, actual).code is None


def drifting(share):
    return lambda self, x: x * (2 + share * (torch.ones_like(x[:, 0]).sum() > 30000))


@pytest.mark.parametrize(
    ("model", "file", "rule"),
    [
        (lambda self, x: x.log().argmax(), lambda self, x: x.argmax(), "undefined"),
        (
            lambda self, x: (x * 40).exp(),
            lambda self, x: (x * 40).exp().clamp(max=3e38),
            "undefined",
        ),
        (lambda self, x: x * 2, drifting(1e-3), "long size"),
        (lambda self, x: x * 2, drifting(1), None),
    ],
    ids=["a NaN on the way", "an overflow", "a small drift", "a gross one"],
)
def test_the_class_of_an_input_decides_how_grave_a_difference_is(model, file, rule, tmp_path):
    shapes = ({0: torch.export.Dim("n", min=2, max=40000)},)
    case = Case(module(model), torch.rand(2, 64) + 0.1, dynamic_shapes=shapes)
    report = check(case, onnx=impostor(case, file, tmp_path), examples=None, diagnose=False)
    assert rule in {finding.softened_by for finding in report.findings}
    assert report.ok == bool(rule), report


def test_few_constants_and_rules_decide_a_verdict():
    assert len([name for name in vars(constants) if name.isupper()]) <= 35
    page = Path(__file__).parents[2].joinpath("docs/reference/verdict.md").read_text()
    tables = re.findall(r"^\| (?:Rule|Variant).*\n\|[-|]*\n((?:\|.*\n)+)", page, re.M)
    # The classes of input and the severities are two more, with a table each.
    assert 10 < "".join(tables).count("\n") + 2 <= 20
