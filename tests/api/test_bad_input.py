"""Misuse is a UsageError that names its cause, before any export starts."""

import inspect
from dataclasses import fields

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

from harness import Case, UsageError, export, verify
from harness.core.job import Job
from tests.support import check, module

X = torch.randn(3, 4)
LINEAR = nn.Linear(4, 2)
ADD = module(lambda self, a, b: a.sum() + b.sum())


def refused(case, match):
    calls = []
    with pytest.raises(UsageError, match=match):
        verify(case, exporter=lambda *args: calls.append(args))
    assert calls == []


@pytest.mark.parametrize(
    ("case", "match"),
    [
        (Case(LINEAR, torch.randn(3, 5)), r"refuses its inputs \(input: float32\[3, 5\]\).*shapes"),
        (Case(LINEAR), "missing 1 required"),
        (Case(LINEAR, X, {"input": X}), "both args and kwargs"),
        (Case(ADD, (X, {"b": X})), "pass keyword inputs as kwargs"),
        (Case(lambda: 3, X), "must return an nn.Module"),
        (Case(lambda: 1 / 0, X), "builds the model failed: ZeroDivisionError"),
        (Case("absent.pt2"), "absent.pt2: no such file"),
        (Case(__file__), "as a .pt2 file"),
        (Case(nn.Linear(4, 2, device="meta"), X), "meta or fake"),
        (Case(module(lambda self, x: (x, object())), X), "returns a object as output.1"),
        (Case(module(lambda self, x: None), X), "returns no tensor"),
        (Case(LINEAR, X, input_names=["a", "b"]), "2 names for 1 inputs"),
        (Case(LINEAR, X, output_names=["a", "b"]), "2 names for 1 outputs"),
        (Case(LINEAR, X, input_names=["weight"]), "is a weight's name"),
        (LINEAR, "Expected a Case"),
    ],
)
def test_a_case_that_cannot_be_judged(case, match):
    refused(case, match)


@pytest.mark.parametrize(
    ("shapes", "match"),
    [
        (({0: "n"},), "1 entries for 2 inputs"),
        ("batch", "must be a tuple"),
        ({0: "batch"}, "Unknown input 0"),
        ({"aa": {0: "n"}}, "Did you mean 'a'"),
        (({2: "n"}, None), "has no axis 2"),
        (([0], None), "must be a dict"),
        (({0: 1.5}, None), "must be a name"),
        (({0: "n"}, {1: "n"}), "'n' names one size"),
        (({0: Dim("n", min=5)}, None), "has size 3, which"),
        (({0: 2 * Dim("n")}, None), "has size 3, which"),
    ],
)
def test_bad_dynamic_shapes(shapes, match):
    refused(Case(ADD, (X, X.clone()), dynamic_shapes=shapes), match)


def test_noise_that_no_seed_decides_is_reported_as_that():
    model = module(lambda self, x: x + np.random.default_rng().random())
    refused(Case(model, X), "random in eager mode.*draws random numbers")


def test_random_numbers_that_change_nothing_are_no_obstacle():
    def layer_drop(self, x):
        return x if self.training and torch.rand(()) < 0.5 else x * (torch.rand(()) >= 0)

    assert check(Case(module(layer_drop), X), exporter="torchscript").ok


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"exporter": "Dynamo"}, "Unknown exporter 'Dynamo'. Did you mean 'dynamo'"),
        ({"modes": ["meta"]}, "Unknown mode"),
        ({"modes": []}, "nothing would be checked"),
        ({"providers": ["gpu"]}, "Unknown provider"),
        ({"lift": True}, "Unknown lift"),
        ({"opset": 999}, "opset must be"),
        ({"checks": ["output"]}, "Did you mean 'outputs'"),
        ({"export_options": {"optimise": False}}, "Did you mean 'optimize'"),
        ({"export_options": {"opset_version": 18}}, "use opset="),
        ({"examples": -1}, "examples must be"),
        ({"seed": "0"}, "seed must be"),
        ({"rtol": float("nan")}, "rtol must be"),
        ({"timeout": 0}, "timeout must be"),
        ({"onnx": "absent.onnx"}, "no such file"),
        ({"onnx": __file__}, "as an ONNX model"),
        ({"onnx": __file__, "lift": "state"}, "do not apply"),
        ({"known_faults": "absent.toml"}, "absent.toml"),
    ],
)
def test_bad_options(options, match):
    built = []
    with pytest.raises(UsageError, match=match):
        verify(Case(lambda: built.append(1), X), **options)
    assert built == []


@pytest.mark.parametrize(
    ("arguments", "match"),
    [
        ({"model": 3}, "The model must be"),
        ({"args": {"x": X}}, "args must be a tuple"),
        ({"kwargs": [X]}, "kwargs must be a dict"),
        ({"input_names": "x"}, "list of non-empty strings"),
        ({"output_names": ["y", "y"]}, "more than once"),
    ],
)
def test_bad_case_arguments(arguments, match):
    with pytest.raises(UsageError, match=match):
        Case(**{"model": LINEAR} | arguments)


def test_export_refuses_a_folder_and_a_misplaced_checkpoint(tmp_path):
    with pytest.raises(UsageError, match="it is a folder"):
        export(Case(LINEAR, X), tmp_path)
    with pytest.raises(UsageError, match='needs mode="fake"'):
        export(Case(LINEAR, X), tmp_path / "m.onnx", checkpoint={})


def test_missing_external_data_is_named(tmp_path):
    case = Case(nn.Linear(64, 64), torch.randn(2, 64))
    artifact = export(case, tmp_path / "m.onnx", export_options={"external_data": True})
    (tmp_path / "m.onnx.data").unlink()
    with pytest.raises(UsageError, match=r"m\.onnx\.data, which is missing"):
        verify(case, onnx=artifact)


def test_verify_has_each_option_of_a_job_with_its_default():
    parameters = list(inspect.signature(verify).parameters.values())[1:]
    assert {p.name: p.default for p in parameters} == {f.name: f.default for f in fields(Job)}
