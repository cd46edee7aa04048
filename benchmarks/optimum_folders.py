"""Verify a folder from Optimum as it is, and again with a cache wired to the wrong layer.

usage: python benchmarks/optimum_folders.py ID FOLDER
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.small_models import swap_two_layers_caches


def exit_code(model: str, folder: Path, *flags: str) -> int:
    command = [sys.executable, "-m", "harness.cli", "verify", f"hf:{model}", "--onnx", folder]
    return subprocess.run([*command, *flags], stdout=sys.stderr, check=False).returncode


def main(model: str, folder: str) -> None:
    print(f"{model} as it is: exit code {exit_code(model, Path(folder))}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        wrong = Path(shutil.copytree(folder, Path(scratch, "wrong")))
        for file in wrong.glob("*.onnx"):
            if any(port.name.endswith(".key") for port in onnx.load(file).graph.input):
                swap_two_layers_caches(file)
        code = exit_code(model, wrong, "--examples", "0", "--diagnose", "0")
        print(f"{model} miswired: exit code {code}")


if __name__ == "__main__":
    main(*sys.argv[1:])
