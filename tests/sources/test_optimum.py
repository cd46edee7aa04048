"""A folder as Optimum wrote it.

`optimum_bart` is `small_models.bart`, after
`optimum-cli export onnx --task text2text-generation-with-past` (optimum-onnx 0.1.0).
"""

import shutil
from pathlib import Path

import pytest

from harness import Report
from harness.cli import main
from tests.small_models import swap_two_layers_caches
from tests.support import errors

FOLDER = Path(__file__).parent.with_name("optimum_bart")


def judged(folder, tmp_path, *flags):
    pytest.importorskip("transformers")
    arguments = ["verify", f"hf:{FOLDER}", "--onnx", str(folder), "--examples", "0"]
    main([*arguments, *flags, "--diagnose", "0", "--json", str(tmp_path / "report.json")])
    return Report.load(tmp_path / "report.json")


def test_each_file_is_right_but_for_an_embedding_that_is_stored_twice(tmp_path):
    report = judged(FOLDER, tmp_path)
    assert set(errors(report)) == {("tie", "model.shared.weight")}
    passed = [r for r in report.results if r.status == "passed"]
    compared = {r.case for r in passed if r.check in ("outputs", "state")}
    for part in ("encoder_model", "decoder_model_merged", "with_past", "decoding"):
        assert any(part in name for name in compared), part


def test_a_cache_that_is_wired_to_the_wrong_layer(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "wrong")
    swap_two_layers_caches(folder / "decoder_model_merged.onnx")
    results = judged(folder, tmp_path).results
    failed = {r.case for r in results if r.status == "failed" and r.check != "ties"}
    assert failed == {"decoder_model_merged.with_past", "decoding"}


def test_decoding_is_held_to_a_fixed_tolerance_too(tmp_path):
    results = judged(FOLDER, tmp_path, "--checks", "state", "--atol", "0").results
    assert "failed" in {r.status for r in results if r.case == "decoding"}
