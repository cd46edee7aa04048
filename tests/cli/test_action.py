"""The step of the GitHub Action."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtime.test_providers import wrong_mlp

STEP = Path(__file__).parents[2] / ".ci" / "action.py"


@pytest.mark.parametrize(
    ("target", "is_wrong", "code", "heading"),
    [
        ("models_zoo:float32_mlp", False, 0, "passed"),
        ("models_zoo:float32_mlp", True, 1, "not passed"),
        ("$(touch made)\n# big", False, 2, "did not run"),
    ],
)
def test_the_verdict_is_its_exit_code_and_its_summary(target, is_wrong, code, heading, tmp_path):
    given = {
        "PARITY_TARGET": target,
        "PARITY_ONNX": str(wrong_mlp(tmp_path)) if is_wrong else "",
        "PARITY_FLAGS": "--examples 0\n--diagnose 0",
        "GITHUB_STEP_SUMMARY": str(summary := tmp_path / "summary.md"),
    }
    done = subprocess.run([sys.executable, STEP], cwd=tmp_path, env=os.environ | given, check=False)
    first, *rest = summary.read_text().splitlines()
    assert (done.returncode, first) == (code, f"## onnx-parity: {heading}")
    assert any(rest)
    assert all(line.startswith("    ") for line in rest if line.strip())
    assert (tmp_path / "parity-out" / "report.json").exists() == (code < 2)
    assert not (tmp_path / "made").exists()
