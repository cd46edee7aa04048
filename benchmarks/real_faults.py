"""How many of the zoo's upstream faults each way of checking finds from the one example input."""

import os
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import onnxruntime
import torch
from planted_faults import CHECKERS, OPTIONS, by_hand, run, tensors

from harness import export, verify
from models_zoo import faults


def by_one_comparison(case, options, path):
    """A failed export, load or run counts as found."""
    try:
        export(case, path, **options)
        session = onnxruntime.InferenceSession(path, None, ["CPUExecutionProvider"])
        actual = run(session, [tensor.numpy() for tensor in case.args])
    except Exception:
        return [True, True]
    torch.manual_seed(0)
    with torch.no_grad():
        expected = tensors(case.model()(*(tensor.clone() for tensor in case.args)))
    return list(by_hand(expected, actual))


def main():
    onnxruntime.set_default_logger_severity(4)
    warnings.simplefilter("ignore")
    folder = Path(os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", tempfile.mkdtemp()))
    found, as_warnings = Counter(), 0
    for case in faults.CASES:
        options = faults.OPTIONS[case.name]
        report = verify(case, **OPTIONS | options)
        verdicts = bool(report.findings), *by_one_comparison(case, options, folder / "model.onnx")
        found.update(name for name, fires in zip(CHECKERS, verdicts, strict=True) if fires)
        as_warnings += report.ok and bool(report.findings)
    print(f"| Way | Faults found, of {len(faults.CASES)} |\n|---|--:|")
    for name in CHECKERS:
        print(f"| {name} | {found[name]} |")
    print(f"\nonnx-parity reports {as_warnings} of them as warnings.")


if __name__ == "__main__":
    main()
