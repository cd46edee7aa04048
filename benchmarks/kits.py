"""Does a kit pass the right file and fail a wrong one, with no torch and no harness?

usage: python benchmarks/kits.py PYTHON [NAME ...]

PYTHON has only numpy, onnx and onnxruntime. A kit also carries the errors that no output shows, so
those that it fails by its data sets alone are counted apart.
"""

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

VERDICTS = "Fails by a data set", "Fails by a carried error", "Passes", "Cannot tell", "No kit"


def verdict(python, folder, case, **options):
    try:
        kit(case, folder, providers=["cpu"], diagnose=False, **options)
    except UsageError:
        return "No kit"
    if not folder.exists():
        return "No kit"
    command = [python, "-I", folder / "check.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    is_carried = "when the kit was made" in done.stdout
    return {0: "Passes", 1: VERDICTS[is_carried]}.get(done.returncode, "Cannot tell")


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
                found = run(python, Path(folder, "kit"))
            counts[group][found] += 1
            if found != ("Passes" if group == "right files" else VERDICTS[0]):
                print(f"{group}: {name}: {found}", flush=True)
    print(f"\n| Files | Count | {' | '.join(VERDICTS)} |\n|---|{'--:|' * 6}")
    for group, seen in counts.items():
        print(f"| {group} | {seen.total()} | {' | '.join(str(seen[one]) for one in VERDICTS)} |")


if __name__ == "__main__":
    main()
