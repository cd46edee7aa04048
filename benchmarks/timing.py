"""What speed.py and scale.py share: small cases, a clock, and a watch on memory."""

import argparse
import contextlib
import io
import logging
import multiprocessing
import os
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[1]


class Peak(NamedTuple):
    """In MiB, of a process and its children. A page that they share counts once. `own` leaves out
    mapped files, whose pages the system drops when it needs the room."""

    own: float
    with_files: float


def small_case(number):
    import torch
    from torch import nn

    from harness import Case

    torch.manual_seed(number)
    width = 4 + number // 5
    layers = [
        (nn.Linear(width, 8), nn.GELU(), nn.Linear(8, 3)),
        (nn.Linear(width, 8), nn.LayerNorm(8), nn.Softmax(-1)),
        (nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.SiLU()),
        (nn.Conv1d(3, 4, 1), nn.AdaptiveAvgPool1d(1), nn.Flatten()),
        (nn.Linear(width, 6), nn.Tanh(), nn.GroupNorm(1, 3)),
    ][number % 5]
    shapes = ({0: "batch"},) if number % 2 else None
    return Case(nn.Sequential(*layers).eval(), (torch.randn(2, 3, width),), dynamic_shapes=shapes)


def ours(case, **options):
    from harness import verify

    report = verify(case, **options)
    report.assert_ok()
    return report


def timed(work):
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        work()
    return time.perf_counter() - start


def peak_of(pid, is_done):
    """Linux only. Reading a large process's pages takes time, so this is not for a timed run."""
    watched, own, with_files = psutil.Process(pid), 0, 0
    while not is_done(0.05):
        with contextlib.suppress(psutil.Error, OSError):
            family = watched, *watched.children(recursive=True)
            texts = (Path(f"/proc/{member.pid}/smaps_rollup").read_text() for member in family)
            rows = [line.split() for text in texts for line in text.splitlines()]
            own = max(own, sum(int(row[1]) for row in rows if row[0] == "Pss_Anon:"))
            with_files = max(with_files, sum(int(row[1]) for row in rows if row[0] == "Pss:"))
    return Peak(own / 1024, with_files / 1024)


def _child(pipe, work, *args):
    _quieten()
    pipe.send(work(*args))


def in_a_process(work, *args, watched=True):
    """Its result, and its Peak if it is `watched`."""
    context = multiprocessing.get_context("spawn")
    here, there = context.Pipe()
    child = context.Process(target=_child, args=(there, work, *args))
    child.start()
    there.close()
    peak = peak_of(child.pid, here.poll) if watched else None
    result = here.recv()
    child.join()
    return result, peak


def _quieten():
    warnings.simplefilter("ignore")
    os.environ |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TQDM_DISABLE": "1"}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    logging.disable(logging.WARNING)


def run_chosen(description, *functions):
    measures = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(measures)}")
    names = parser.parse_args().names or measures
    for name in set(names) - measures.keys():
        parser.error(f"{name} is none of {', '.join(measures)}")
    _quieten()
    for name in names:
        measures[name]()
