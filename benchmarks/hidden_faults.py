"""How many faults that the outputs hide each way of checking catches, and how often it cries wolf.

usage: python benchmarks/hidden_faults.py [--pretrained] [NAME ...]
"""

import argparse
import logging
import os
import tempfile
import traceback
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import onnx
import onnxruntime
import torch
from hidden import pretrained, small
from torch.utils import _pytree

from harness import verify

CHECKERS = ("onnx-parity", "assert_close")


def by_parity(case, path):
    """Whether it complains, or None if it crashes, and its text."""
    try:
        report = verify(case, onnx=path, providers=["cpu"], diagnose=False)
    except Exception:
        return None, traceback.format_exc()
    return not report.ok, str(report)


def by_hand(case, path, tolerance):
    """Whether one `assert_close` on the example complains. Ports are matched by position."""
    session = onnxruntime.InferenceSession(path, None, ["CPUExecutionProvider"])
    feeds = {
        port.name: (value.half() if port.type == "tensor(float16)" else value).numpy()
        for port, value in zip(session.get_inputs(), case.args, strict=True)
    }
    actual = [torch.from_numpy(array) for array in session.run(None, feeds)]
    with torch.no_grad():
        expected = _pytree.tree_leaves(case.model(*case.args))
    options = {"rtol": tolerance, "atol": tolerance, "check_dtype": tolerance is None}
    try:
        torch.testing.assert_close(actual, expected, equal_nan=True, **options)
    except AssertionError:
        return True
    return False


def judge(files, folder):
    """By kind, or None for the right files: how many there are, and each checker's complaints."""
    counts = defaultdict(Counter)
    for file in files:
        torch.manual_seed(0)
        onnx.save(file.build(), path := folder / "model.onnx")
        case, is_wrong = file.case(), file.kind is not None
        complains, text = by_parity(case, path)
        is_correct = complains == is_wrong  # a crash is never correct
        if not is_correct:
            print(f"{'missed' if is_wrong else 'false alarm'}: {file.name}", flush=True)
            if complains is None or not is_wrong:
                print(text, flush=True)
        verdicts = is_correct == is_wrong, by_hand(case, path, file.tolerance)
        counts[file.kind].update(dict(zip(CHECKERS, map(int, verdicts), strict=True)), files=1)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pretrained", action="store_true", help="only the pretrained models")
    parser.add_argument("names", nargs="*", metavar="NAME", help="only files with this in the name")
    options = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)  # the quantizers log every node
    files = (pretrained if options.pretrained else small).files()
    files = (file for file in files if any(name in file.name for name in options.names or [""]))
    with tempfile.TemporaryDirectory() as folder:
        # A fresh one, so that no run profits from the failing inputs of another.
        os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = folder
        counts = judge(files, Path(folder))

    right = counts.pop(None, Counter())
    counts["all"] = sum(counts.values(), Counter())
    print(f"\n| Fault | Planted | {' | '.join(CHECKERS)} |\n|---|---|---|---|")
    for kind, count in counts.items():
        shares = (f"{count[name] / max(count['files'], 1):.1%}" for name in CHECKERS)
        print(f"| {kind} | {count['files']} | {' | '.join(shares)} |")
    alarms = " | ".join(str(right[name]) for name in CHECKERS)
    print(f"| false alarms | {right['files']} right files | {alarms} |")


if __name__ == "__main__":
    main()
