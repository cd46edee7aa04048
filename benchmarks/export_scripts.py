"""`onnx-parity run` on the export paths of public libraries, as they are and with a planted fault.

usage: python benchmarks/export_scripts.py [LIBRARY ...]

Each needs its library. The fault is planted by a later step: one bias of each file is changed.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPTS = {
    p.stem.removeprefix("with_"): p for p in Path(__file__).with_name("scripts").glob("*.py")
}
PLANT = """
import pathlib, onnx
from onnx import numpy_helper
for path in pathlib.Path().glob("*.onnx"):
    model = onnx.load(path)
    biases = [t for t in model.graph.initializer if t.data_type == 1 and "bias" in t.name]
    bias = biases[len(biases) // 2]
    bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias) + 0.5, bias.name))
    onnx.save(model, path)
"""


def verdict(code):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "export.py").write_text(code)
        command = sys.executable, "-m", "harness.cli", "run", "--json", "report.json", "export.py"
        start = time.monotonic()
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        report = Path(folder, "report.json")
        results = json.loads(report.read_text())["results"] if report.exists() else []
    steps = (dict(f["rows"]).get("step") for result in results for f in result["findings"])
    is_named = any("broken as written by export.py" in (step or "") for step in steps)
    if done.returncode != is_named:
        print(done.stdout[-4000:], done.stderr[-2000:], file=sys.stderr)
    word = "passes" if not done.returncode else "fails" + ", step named" * is_named
    return f"{word} ({time.monotonic() - start:.0f} s)"


if __name__ == "__main__":
    print("| Library | As exported | With the fault |\n|---|---|---|")
    for name in sys.argv[1:] or sorted(SCRIPTS):
        code = SCRIPTS[name].read_text()
        print(f"| {name} | {verdict(code)} | {verdict(code + PLANT)} |", flush=True)
