"""Verify each of torch's own samples of random operators, and print every error.

usage: python benchmarks/random_operators.py [NAME ...]
"""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from harness import Case, UsageError, verify
from harness.model.behaviour import observe
from harness.model.loading import load
from tests.operator_samples import case_of, operators, samples_of

_PROBED = 30  # samples of each operator, to tell whether it is random


def draws(case: Case) -> bool:
    try:
        return observe(load(case)).work.may_draw
    except UsageError:
        return False


def main() -> None:
    total = Counter()
    for name in sys.argv[1:] or operators():
        cases = [case_of(name, sample) for sample in samples_of(name)[:_PROBED]]
        verdicts = Counter()
        for case in filter(draws, cases):
            for exporter in ("dynamo", "torchscript"):
                report = verify(case, exporter, providers=["cpu"], diagnose=False)
                first = next((f for f in report.findings if f.severity == "error"), None)
                what = "passes" if report.ok else first.code if first else "no evidence"
                total[what] += 1
                is_wrong = first and first.code != "export-error"
                verdicts[exporter, f"{what}: {first.headline[:110]}" if is_wrong else what] += 1
        for (exporter, verdict), count in sorted(verdicts.items()):
            print(f"{name} [{exporter}] {count} x {verdict}", flush=True)
    print(dict(total))


if __name__ == "__main__":
    main()
