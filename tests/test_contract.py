"""All that a program could use in the released commit is still there. Additions are free."""

import dataclasses
import inspect
import json
from importlib import import_module
from pathlib import Path
from typing import get_args

import pytest
import torch

import harness
import harness.suite
from harness.cli import _parser
from harness.core import findings
from harness.core.schema import Port, Schema
from harness.core.scores import Similarity
from harness.report import results as report

RELEASED = json.loads(
    Path(__file__).with_name("stored").joinpath("released/contract.json").read_text()
)


def spelt(parameter):
    stars = {parameter.KEYWORD_ONLY: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
    default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
    return f"{stars}{parameter.name}{default}"


def missing(released, now):
    return set(released.split()) - set(now)


@pytest.mark.parametrize(("name", "signature"), RELEASED["signatures"].items())
def test_arguments_keep_their_names_places_and_defaults(name, signature):
    now = list(map(spelt, inspect.signature(getattr(harness, name)).parameters.values()))
    then = signature.split(", ")
    by_position = [argument for argument in then if not argument.startswith("*")]
    assert now[: len(by_position)] == by_position
    assert set(then) <= set(now)
    assert all("=" in argument for argument in set(now) - set(then))


def test_the_public_names():
    assert not missing("Artifact Finding Report Result UsageError", harness.__all__)
    assert {*RELEASED["signatures"]} <= set(harness.__all__)
    assert issubclass(harness.UsageError, Exception)
    assert not issubclass(harness.ExportError, harness.UsageError)
    assert not missing(RELEASED["suite"], harness.suite.__all__)
    assert all(hasattr(harness.suite, name) for name in harness.suite.__all__)


def test_no_module_can_take_the_place_of_a_public_name():
    beside = {path.stem for path in Path(harness.__file__).parent.iterdir()}
    assert beside.isdisjoint(harness.__all__)


@pytest.mark.parametrize(
    "kind", [Schema, Port, findings.Diagnosis, findings.Point, Similarity, report.WeightAccount]
)
def test_the_fields_of_what_reports_and_artifacts_hold(kind):
    then = RELEASED["nested"][kind.__name__].split()
    assert [field.name for field in dataclasses.fields(kind)][: len(then)] == then


def test_attributes():
    owners = {
        "Report": harness.Report,
        "Case": harness.Case(torch.nn.ReLU()),
    }
    for name, attributes in RELEASED["attributes"].items():
        assert not missing(attributes, dir(owners[name]))


def test_the_values_of_closed_sets():
    sets = {
        "Code": findings.Code,
        "Stage": findings.Stage,
        "CheckName": findings.CheckName,
        "Status": report.Status,
        "Fate": report.Fate,
    }
    for name, values in RELEASED["values"].items():
        assert not missing(values, get_args(sets[name]))


@pytest.mark.parametrize(("command", "words"), RELEASED["commands"].items())
def test_commands_keep_their_flags_and_the_order_of_their_arguments(command, words):
    actions = _parser()[1].choices[command]._actions
    flags = [flag for action in actions for flag in action.option_strings]
    by_position = [action.metavar for action in actions if not action.option_strings]
    assert by_position == [word for word in words.split() if not word.startswith("-")]
    assert not missing(words, flags + by_position)


def test_the_plugin(pytester):
    pytester.makeconftest('pytest_plugins = ["harness.plugin"]')
    shown = "".join(
        pytester.runpytest(flag).stdout.str() for flag in ("--help", "--fixtures", "--markers")
    )
    fixtures = ["parity --", "parity_case --", "parity_export --", "parity_provider --"]
    markers = ["mark.parity_cases", "mark.cuda"]
    assert [w for w in RELEASED["pytest"].split() + fixtures + markers if w not in shown] == []


def test_the_keys_of_pyproject(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text("[tool.onnx-parity]\nno_such_key = 1")
    assert harness.cli.main(["verify"]) == 2
    keys = capsys.readouterr().err.partition("Choose from: ")[2].strip(".\n").split(", ")
    assert not missing(RELEASED["settings"], keys)


@pytest.mark.parametrize(("module", "names"), RELEASED["cases"].items())
def test_the_zoo_keeps_its_cases(module, names):
    if module == "models_zoo.hub":
        pytest.importorskip("transformers")
    assert not missing(names, [case.name for case in import_module(module).CASES])
