"""Does a kit pass the right file and fail a wrong one, with no torch and no harness?

usage: python benchmarks/kits.py PYTHON [NAME ...]

PYTHON has only numpy, onnx and onnxruntime. A fault counts only if a data set shows it: the errors
that a kit carries from the machine where it was made are taken out.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import onnx
import torch
from hidden import small

from harness import UsageError, kit
from models_zoo import faults


def verdict(python, folder, case, **options):
    """The exit code of its script, or None if there is no kit."""
    try:
        report = kit(case, folder, providers=["cpu"], diagnose=False, **options)
    except UsageError:
        return None, False
    if not (about := folder / "kit.json").exists():
        return None, report.ok
    about.write_text(json.dumps(json.loads(about.read_text()) | {"errors": []}))
    command = [python, "-I", folder / "check.py"]
    return subprocess.run(command, capture_output=True, check=False).returncode, report.ok


def of_a_hidden_one(file, python, folder):
    torch.manual_seed(0)
    onnx.save(file.build(), path := folder.with_name("model.onnx"))
    return verdict(python, folder, file.case(), onnx=path)


def main():
    python, *names = sys.argv[1:]
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = tempfile.mkdtemp()
    work = [
        ("the zoo's real faults", c.name, partial(verdict, case=c, **faults.OPTIONS[c.name]))
        for c in faults.CASES
    ]
    work += [
        ("hidden faults" if f.kind else "right files", f.name, partial(of_a_hidden_one, f))
        for f in small.files()
    ]
    counts = {group: Counter() for group, _, _ in work}
    for group, name, run in work:
        if any(part in name for part in names or [""]):
            with tempfile.TemporaryDirectory() as folder:
                code, is_ok = run(python, Path(folder, "kit"))
            counts[group][code] += 1
            if code != (group != "right files"):
                here = "passes" if is_ok else "fails"
                print(f"{group}: {name}: exit {code}; verify {here} it", flush=True)
    print(
        "\n| Files | Count | The kit fails | Passes | Cannot tell | No kit |\n|---|--:|--:|--:|--:|--:|"
    )
    for group, seen in counts.items():
        print(f"| {group} | {seen.total()} | {seen[1]} | {seen[0]} | {seen[2]} | {seen[None]} |")


if __name__ == "__main__":
    main()
