"""Reusing the exporter's set-up changes no byte of a file, and leaves the exporter as it was.

tox sets PARITY_TEST_WHOLE_ZOO, and so compares every case on each torch.
"""

import gc
import os
import re

import onnx
import pytest
import torch

from harness import Case, ExportError, UsageError, export
from harness.exporters.internals import reuse
from harness.exporters.internals.features import has_dynamo
from tests.support import ZOO, module

SOME = ["tied_lm", "keyword_inputs", "dynamic_reshape", "float32_mlp"]
EXPORTER = "dynamo" if has_dynamo() else "dynamo_export"


def exported(case, path, **options):
    try:
        model = onnx.load(export(case, path, EXPORTER, **options).path)
    except (ExportError, UsageError) as error:
        return type(error)
    # With torch.cond, stack traces name generated code by a counter, so no two exports are equal.
    inner = (node for outer in model.graph.node for a in outer.attribute for node in a.g.node)
    in_functions = (node for function in model.functions for node in function.node)
    for node in (*model.graph.node, *inner, *in_functions):
        for note in getattr(node, "metadata_props", ()):
            note.value = re.sub(r"(<eval_with_key>)\.\d+", r"\1", note.value)
    return model.SerializeToString()


@pytest.mark.parametrize("name", ZOO if os.environ.get("PARITY_TEST_WHOLE_ZOO") else SOME)
def test_a_zoo_file_is_the_same_either_way(name, tmp_path, monkeypatch):
    quick = exported(ZOO[name], tmp_path / "model.onnx")
    monkeypatch.setenv(reuse.OFF_SWITCH, "1")
    assert exported(ZOO[name], tmp_path / "model.onnx") == quick


def test_a_rewrite_rule_with_two_outputs_still_fires(tmp_path, monkeypatch):
    case = Case(module(lambda self, x: x[:, :2] * x[:, 2:4]), torch.randn(3, 4))
    quick = exported(case, tmp_path / "model.onnx")
    monkeypatch.setenv(reuse.OFF_SWITCH, "1")
    assert exported(case, tmp_path / "model.onnx") == quick


def test_arithmetic_on_sizes_gives_the_same_file_in_each_layer(tmp_path, monkeypatch):
    def forward(self, x, y):
        for _ in range(3):
            both = torch.cat([x, y], 1)
            x = both.reshape(-1, both.shape[1] * 2).reshape(both.shape)[:, : x.shape[1]] + x
            y = y[:, : max(y.shape[1] // 2, 1)].mean(1, keepdim=True) * y
        return x, y

    axes = {0: "batch", 1: "first"}, {0: "batch", 1: "second"}
    case = Case(module(forward), (torch.randn(3, 5, 4), torch.randn(3, 6, 4)), dynamic_shapes=axes)
    quick = exported(case, tmp_path / "model.onnx")
    monkeypatch.setenv(reuse.OFF_SWITCH, "1")
    assert exported(case, tmp_path / "model.onnx") == quick


@pytest.fixture
def registry():
    return pytest.importorskip("torch.onnx._internal.exporter._registration").ONNXRegistry


def test_the_registry_is_built_once_and_only_inside(registry, monkeypatch):
    def parts():
        return [
            id(found) for group in registry.from_torchlib().functions.values() for found in group
        ]

    before, frozen = vars(registry)["from_torchlib"], gc.get_freeze_count()
    with reuse.reused_setup():
        assert parts() == parts()
    assert vars(registry)["from_torchlib"] is before
    assert gc.get_freeze_count() <= frozen  # Python 3.12 starts with some
    for value, is_plain in {"1": True, "true": True, "0": False, "False": False}.items():
        monkeypatch.setenv(reuse.OFF_SWITCH, value)
        with reuse.reused_setup():
            assert (vars(registry)["from_torchlib"] is before) == is_plain


def test_one_exports_own_translation_does_not_reach_the_next(registry, tmp_path):
    from onnxscript import opset18 as op

    def sine(self):  # torch 2.6 passes it over under another name than the operator's own
        return op.Sin(self)

    case = Case(module(lambda self, x: x.cos()), torch.randn(3))
    table = {"custom_translation_table": {torch.ops.aten.cos.default: sine}}
    assert b"Sin" in exported(case, tmp_path / "a.onnx", export_options=table)
    assert b"Sin" not in exported(case, tmp_path / "b.onnx")


def test_a_private_name_that_is_gone_means_the_plain_path(registry, monkeypatch):
    monkeypatch.delattr(registry, "from_torchlib")
    with reuse.reused_setup():
        assert not hasattr(registry, "from_torchlib")
