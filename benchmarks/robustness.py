"""Odd cases and damaged files by the thousand. Each must give a result or a UsageError.

usage: python benchmarks/robustness.py cases|files|models COUNT [--start SEED]
"""

import argparse
import faulthandler
import logging
import os
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests import damaged_files, odd_cases

HANG_SECONDS = 120


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["cases", "files", "models"])
    parser.add_argument("count", type=int)
    parser.add_argument("--start", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    counts, places, log = Counter(), set(), os.dup(2)
    with tempfile.TemporaryDirectory() as name:
        os.environ["HYPOTHESIS_STORAGE_DIRECTORY"], folder = name, Path(name)
        sound = damaged_files.originals(folder)
        attempt = {
            "cases": odd_cases.outcome,
            "files": partial(damaged_files.outcome, sound=sound),
            "models": partial(damaged_files.verdict_on_model, sound=sound),
        }[options.kind]
        for seed in range(options.start, options.start + options.count):
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=log)
            try:
                counts[attempt(seed, folder)] += 1
            except Exception as error:
                counts["traceback"] += 1
                frames = traceback.extract_tb(error.__traceback__)
                ours = [f for f in frames if f"{os.sep}harness{os.sep}" in f.filename] or frames
                if (place := f"{ours[-1].filename}:{ours[-1].lineno}") not in places:
                    places.add(place)
                    print(f"seed {seed}: {place}: {error!r:.200}", flush=True)
    faulthandler.cancel_dump_traceback_later()
    print(", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common()))
    return int("traceback" in counts)


if __name__ == "__main__":
    sys.exit(main())
