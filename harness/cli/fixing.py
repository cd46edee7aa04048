"""`onnx-parity fix`."""

import argparse
from pathlib import Path
from typing import Any

from harness.cli import common
from harness.cli.codes import ERRORS_FOUND, PASSED
from harness.cli.flags import add_options, without_none
from harness.cli.settings import project_for
from harness.cli.terminal import say, working_on
from harness.core.job import OPTIONS
from harness.core.outputs import ONNX, RECIPE
from harness.core.progress import step
from harness.core.project import find_project
from harness.fixing.result import recipe_of
from harness.report.results import coverage_lines

_EXAMPLES = """\
examples:
  onnx-parity fix cases.py:detector model.onnx
  onnx-parity fix cases.py:detector new.onnx --onnx old.onnx     start from an existing file
  onnx-parity fix model.onnx half.onnx --precision half          convert, with no GPU
  onnx-parity verify cases.py:detector --recipe model.recipe.json   the same steps, with no search

exit codes: 0 a verified file was written, 1 nothing was written, 2 misuse
"""
_NOT_FOR_FIX = "checks", "weights", "recipe", "bundles", "budget", "latency"
# These settings say how a finished file is judged, and as options they ask fix for something else.
_ONLY_AS_FLAGS = "onnx", "bind", "precision", "modes", "diagnose"


def add_commands(commands: Any) -> None:
    job = "find the workarounds that a model needs, and write a verified file"
    fix = common.add_command(commands, "fix", job, _fix, _EXAMPLES)
    common.add_target(fix)
    common.add_inputs(fix)
    fix.add_argument("output", metavar="OUTPUT", type=Path, help="written only if it verifies")
    fix.add_argument(
        "--search-seconds",
        type=float,
        metavar="SECONDS",
        help="time to search (default: 1800)",
    )
    add_options(fix, *(name for name in OPTIONS if name not in _NOT_FOR_FIX))
    common.add_report_flags(fix)


def _fix(arguments: argparse.Namespace) -> int:
    from harness.cli.lookup import Lookup

    given = common.checking_options(
        arguments, (arguments.output, ONNX), (recipe_of(arguments.output), RECIPE)
    )
    given |= without_none({"search_seconds": arguments.search_seconds})
    project = project_for(arguments, OPTIONS.keys() - {*_NOT_FOR_FIX, *_ONLY_AS_FLAGS})
    step("starting")
    lookup = Lookup(arguments.target, project, given, common.hub_options(arguments), "fix")
    (name,) = lookup.names()
    working_on(name)
    judged = find_project(Path.cwd()).options_for(name, given)
    defaults = {"modes": judged.get("modes", ["real"])[:1]} if "onnx" not in judged else {}
    defaults |= {"precision": judged.get("precision")} if "graph_pass" in judged else {}
    result = lookup.run(0, name, "fix", arguments.output, **defaults)
    say(str(result))
    common.save_reports(result.report, arguments)
    if result.ok:
        say(*coverage_lines(result.report.results))
    return PASSED if result.ok else ERRORS_FOUND
