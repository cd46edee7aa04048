"""YOLO11n's exports: the verdict and its time, and whether two planted faults are caught.

usage: python benchmarks/yolo.py [VARIANT ...]

It needs ultralytics. The baseline is a process that exports the model and compares one picture.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from harness import verify, yolo_case
from tests.sources.yolo_models import FAULTS, checkpoint, spoiled

VARIANTS = {
    "detection": ("yolo11n", {}),
    "dynamic": ("yolo11n", {"dynamic": True}),
    "half": ("yolo11n", {"quantize": 16}),
    "NMS": ("yolo11n", {"nms": True}),
    "half with NMS": ("yolo11n", {"quantize": 16, "nms": True}),
    "segmentation": ("yolo11n-seg", {}),
    "dynamic segmentation with NMS": ("yolo11n-seg", {"dynamic": True, "nms": True}),
    "pose": ("yolo11n-pose", {}),
    "pose with NMS": ("yolo11n-pose", {"nms": True}),
}
BASELINE = """
import json, sys
from ultralytics import ASSETS, YOLO
model = YOLO(sys.argv[1])
file = model.export(format="onnx", **json.loads(sys.argv[2]))
ours, theirs = (side(ASSETS / "bus.jpg", rect=False)[0] for side in (model, YOLO(file)))
print(len(ours.boxes), len(theirs.boxes))
"""


def timed(folder, *command):
    start = time.monotonic()
    done = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True)
    return done, time.monotonic() - start


def row(name, folder):
    kind, options = VARIANTS[name]
    if not (path := folder / f"{kind}.pt").exists():
        checkpoint(kind, folder, 640)
    file = path.with_suffix(".onnx")
    done, baseline = timed(folder, "-c", BASELINE, path, json.dumps(options))
    done.check_returncode()
    flags = "--onnx", file, "--trust-remote-code", "--json", "report.json"
    done, seconds = timed(folder, "-m", "harness.cli", "verify", path, *flags)
    results = json.loads((folder / "report.json").read_text())["results"]
    warnings = sum(f["severity"] == "warning" for result in results for f in result["findings"])
    cells = [name, "fails" if done.returncode else "passes", warnings]
    cells += [f"{seconds:.0f}", f"{seconds / baseline:.1f}"]
    for fault in FAULTS:
        wrong = spoiled(file, fault, folder / "wrong.onnx")
        case = yolo_case(path, onnx=wrong, trust_remote_code=True)
        report = verify(case, providers=["cpu"], checks=["outputs"], examples=0, diagnose=False)
        cells.append("caught" if any(f.severity == "error" for f in report.findings) else "MISSED")
    return f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    print(
        "| Export | Verdict | Warnings | Seconds | Times the baseline | A stride | A convolution |"
    )
    print("|---|---|--:|--:|--:|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for variant in sys.argv[1:] or VARIANTS:
            print(row(variant, Path(scratch)), flush=True)
