"""`onnx-parity hunt`, `shrink` and `catalogue`."""

import argparse
import math
from collections import Counter
from pathlib import Path
from typing import Any

from harness.cli import common
from harness.cli.codes import ERRORS_FOUND, PASSED
from harness.cli.flags import add_options, options_in, words_in
from harness.cli.settings import project_for
from harness.cli.terminal import say, working_on
from harness.core import values
from harness.core.errors import UsageError
from harness.core.outputs import check_writable
from harness.core.progress import step
from harness.core.project import as_word
from harness.hunting.store.entry import FAULTS, REPORT, SCRIPT
from harness.hunting.store.log import LOG, HuntLog
from harness.hunting.store.pages import tally

_HUNT = """\
examples:
  onnx-parity hunt --seconds 3600 --seed 1 --out hunt     a rerun goes on where it stopped
  onnx-parity hunt --source operators --only 'linalg.*'
  onnx-parity hunt --pass tool.py:fuse                    the bugs that your pass adds
  onnx-parity hunt --provider webgpu                      those that the CPU does not have
  onnx-parity hunt --runtime opencv                       likewise, on another runtime

exit codes: 0 the hunt ran, whatever it found; 1 no case could be checked; 2 misuse
"""
_SHRINK = """\
examples:
  onnx-parity shrink cases.py:detector bug        writes bug/repro.py and bug/report.md

exit codes: 0 a script was written and shows the bug, 1 nothing was written, 2 misuse
"""
_CATALOGUE = """\
examples:
  onnx-parity catalogue hunt1 hunt2 --out catalogue --fix
  onnx-parity catalogue --out catalogue --python .tox/torch2.9     add another version

With --python or --fix it runs the entries' scripts, so take only hunts that you trust.
"""
_SUBJECT = "opset", "graph_pass", "providers", "runtime", "seed", "examples", "timeout"
_HELPS = {
    "providers": "the one provider under test (default: cpu)",
    "runtime": "or the one runtime: openvino, opencv, web or web-webgpu",
    "examples": "generated inputs for each program (default: 16)",
    "timeout": "seconds for one step (default: 20)",
}
_EXPORTERS = "dynamo", "torchscript"
_JOBS, _JOBS_HELP = values.whole(1, 256), "how many processes work at once (default: 1)"
_POSITIVE = values.number(lambda n: 0 < n < math.inf, "a finite, positive number")


def add_commands(commands: Any) -> None:
    job = "look for upstream bugs, and cut each down to a script"
    hunt = common.add_command(commands, "hunt", job, _hunt, _HUNT)
    add = hunt.add_argument
    add("--out", type=Path, default=Path("hunt"), metavar="DIR", help="default: hunt")
    add(
        "--seconds",
        type=float,
        default=600,
        help="how long this run starts new cases (default: 600)",
    )
    add("--jobs", type=int, default=1, metavar="N", help=_JOBS_HELP)
    repeated: dict[str, Any] = {"action": "append", "default": []}
    sources = "operators, modules, programs or patterns (default: all); repeatable"
    add("--source", type=as_word, help=sources, **repeated)
    add("--only", metavar="GLOB", help="only the families of this name; repeatable", **repeated)
    exporters = "dynamo, torchscript (default: both) or MODULE:FUNCTION; repeatable"
    add("--exporter", type=as_word, help=exporters, **repeated)
    known = "a catalogue or hunt whose causes get no entry; repeatable"
    add("--known", type=Path, metavar="DIR", help=known, **repeated)
    add_options(hunt, *_SUBJECT, helps=_HELPS)

    job = "cut a failing model down to a short script that you can post"
    shrink = common.add_command(commands, "shrink", job, _shrink, _SHRINK)
    common.add_target(shrink)
    common.add_inputs(shrink)
    shrink.add_argument("output", metavar="DIR", type=Path, help="a new folder")
    limit = "time for cutting (default: 1800)"
    shrink.add_argument("--search-seconds", type=float, default=1800, metavar="SECONDS", help=limit)
    add_options(shrink, "exporter", *_SUBJECT, helps=_HELPS)

    job = "gather hunts into a table, with versions and workarounds"
    add = common.add_command(commands, "catalogue", job, _catalogue, _CATALOGUE).add_argument
    add("hunts", metavar="HUNT", type=Path, nargs="*", help="a folder from hunt or shrink")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder, or a catalogue")
    pythons = "run each script in this Python or environment too; repeatable"
    add("--python", type=Path, metavar="PATH", help=pythons, **repeated)
    add("--jobs", type=int, default=1, metavar="N", help=_JOBS_HELP)
    add("--fix", action="store_true", help="look for a workaround for each entry")
    add("--expected", type=Path, metavar="FILE", help="onnxscript's ops_test_data.py")
    add("--reports", type=Path, metavar="FILE", help="a TOML file of tracker links, by entry")


def _hunt(arguments: argparse.Namespace) -> int:
    from harness.hunting.hunting import Plan, hunt

    folder, typed = arguments.out.expanduser(), {"seed": 0} | options_in(arguments)
    sources, exporters = _words(arguments.source), _words(arguments.exporter) or _EXPORTERS
    limits = _POSITIVE("--seconds", arguments.seconds), _JOBS("--jobs", arguments.jobs)
    step("starting")
    plan = Plan(sources, exporters, _words(arguments.only), typed, *limits, arguments.known)
    try:
        hunt(folder, plan, lambda e: say(f"{folder / FAULTS / e.cause.name}: {e.brief}"))
    except KeyboardInterrupt:
        if (folder / LOG).exists():
            _sum_up(folder)
        raise
    return PASSED if _sum_up(folder).keys() - {"skipped", "error"} else ERRORS_FOUND


def _sum_up(folder: Path) -> Counter[str]:
    hunt_log = HuntLog(folder)
    outcomes = Counter[str](attempt.outcome for attempt in hunt_log.attempts())
    counts = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common())
    total = f"{outcomes.total():,} cases in all runs: {counts or 'none'}; see {folder / LOG}"
    say("", total, tally([*hunt_log.entries().values()]))
    return outcomes


def _shrink(arguments: argparse.Namespace) -> int:
    from harness.cli.lookup import Lookup
    from harness.hunting.confirming import confirmed

    seconds, folder = _POSITIVE("--search-seconds", arguments.search_seconds), arguments.output
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists. Give a new or an empty folder.")
    check_writable(folder / SCRIPT)
    project = project_for(arguments, [*arguments.options, "export_options"])
    given, hub = options_in(arguments), common.hub_options(arguments)
    step("starting")
    lookup = Lookup(arguments.target, project, given, hub, "shrink")
    (name,) = lookup.names()
    typed = project.options_for(name, given)
    working_on(name)
    done = lookup.run(0, name, "harness.hunting.own_models:shrink_case", typed, seconds)
    step("running the script in a fresh process")
    if isinstance(done, str) or not (entry := confirmed(done[0], folder)):
        why = done if isinstance(done, str) else "a script in a fresh process does not show it"
        say(f"{name}: nothing was written, since {why}")
        return ERRORS_FOUND
    say(
        f"{name}: {entry.headline}",
        f"cut from {done[1]} operators to {len(entry.operators)}: {', '.join(entry.operators)}",
        entry.privacy + " Read it before you post it." * bool(entry.own_tensors),
        f"wrote {folder / SCRIPT}, and {folder / REPORT} for {entry.project}",
    )
    return PASSED


def _catalogue(arguments: argparse.Namespace) -> int:
    from harness.hunting.cataloguing import Extras, catalogue

    if not (arguments.hunts or arguments.out.exists()):
        raise UsageError("Name the folder of at least one hunt.")
    jobs = _JOBS("--jobs", arguments.jobs)
    extras = Extras(arguments.python, arguments.fix, arguments.expected, arguments.reports, jobs)
    entries = catalogue(arguments.hunts, arguments.out, extras)
    say(tally(entries), f"wrote {arguments.out / 'README.md'}")
    return PASSED


def _words(typed: list[str]) -> list[str]:
    return [*dict.fromkeys(words_in(typed))]
