"""One sample of each operator in torch's own tests: how many fail, and how many `fix` mends.

usage: python benchmarks/operators.py verify|fix DIR [NAME ...] [--shard K/N]

Each result is a file in DIR, so a run goes on where it stopped. `fix` takes those that failed.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

OPTIONS = {"providers": ["cpu"], "timeout": 30}
MOST_SECONDS = 300  # for one operator


def verified(case):
    import harness

    report = harness.verify(case, diagnose=False, **OPTIONS)
    return "passes" if report.ok else "fails", str(report)[:600]


def fixed(case):
    import harness

    with tempfile.TemporaryDirectory() as folder:
        result = harness.fix(case, Path(folder, "model.onnx"), **OPTIONS)
    return "fixed" if result.ok else "not fixed", str(result)[:3000]


def work(options):
    import faulthandler

    from harness import UsageError
    from tests.operator_samples import operators, usual_case

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    names = options.names or list(operators())
    if options.action == "fix":
        verdicts = read(options.folder, "verify")
        names = [name for name in names if verdicts.get(name) == "fails"]
    shard, shards = map(int, options.shard.split("/"))
    for name in names[shard - 1 :: shards]:
        if not (file := options.folder / f"{name}.{options.action}").exists():
            file.write_text(json.dumps(["crashed or hung", ""]))
            faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
            try:
                case = usual_case(name)
                action = verified if options.action == "verify" else fixed
                outcome = action(case) if case else ("no sample", "")
            except UsageError as error:
                outcome = "refused", str(error)
            file.write_text(json.dumps(outcome))


def read(folder, action):
    return {file.stem: json.loads(file.read_text())[0] for file in folder.glob(f"*.{action}")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["verify", "fix"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--shard", default="1/1")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(options)
    options.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as memory:
        environment, done = os.environ | {"HYPOTHESIS_STORAGE_DIRECTORY": memory}, None
        # A worker that an operator has killed is followed by another.
        while done != (done := len(read(options.folder, options.action))):
            if not subprocess.call([sys.executable, *sys.argv, "--worker"], env=environment):
                break
    counts = Counter(read(options.folder, options.action).values())
    for outcome, count in counts.most_common():
        print(f"{outcome}: {count} of {counts.total()} ({count / counts.total():.1%})")
    return None


if __name__ == "__main__":
    main()
