"""`onnx-parity diff`, `table` and `html`: commands that read stored reports."""

import argparse
from pathlib import Path
from typing import Any

from harness.cli.codes import ERRORS_FOUND, PASSED
from harness.cli.terminal import say
from harness.core.outputs import PAGE, check_outputs
from harness.hunting.store.log import HuntLog
from harness.hunting.store.pages import differences
from harness.report.changes import compare_reports
from harness.report.render import markdown
from harness.report.render.grid import by_version
from harness.report.render.html import save_html
from harness.report.results import Report


def add_commands(commands: Any) -> None:
    diff = commands.add_parser("diff", help="say what changed between two JSON reports, or hunts")
    diff.set_defaults(run=_diff)
    diff.epilog = (
        "Prints Markdown. Exits 1 on a regression: a new failure or cause, or a check that stopped."
    )
    diff.add_argument("old", metavar="OLD.json", type=Path, help="or the folder of a hunt")
    diff.add_argument("new", metavar="NEW.json", type=Path)

    table = commands.add_parser("table", help="merge JSON reports into a case-by-version table")
    table.set_defaults(run=_table)
    table.add_argument("reports", metavar="REPORT.json", type=Path, nargs="+")
    table.add_argument("--totals", action="store_true", help="only the counts per report")

    html = commands.add_parser("html", help="make one HTML page from JSON reports")
    html.set_defaults(run=_html)
    html.add_argument("reports", metavar="REPORT.json", type=Path, nargs="+")
    html.add_argument("-o", "--output", metavar="FILE.html", type=Path, required=True)


def _html(arguments: argparse.Namespace) -> int:
    check_outputs([(arguments.output, PAGE)], arguments.reports)
    save_html({path: Report.load(path) for path in arguments.reports}, arguments.output)
    say(f"wrote {arguments.output}")
    return PASSED


def _diff(arguments: argparse.Namespace) -> int:
    if arguments.old.is_dir() or arguments.new.is_dir():
        lines, has_news = differences(HuntLog(arguments.old), HuntLog(arguments.new))
        say(*lines)
        return ERRORS_FOUND if has_news else PASSED
    changes = compare_reports(Report.load(arguments.old), Report.load(arguments.new))
    say(*markdown.changes(changes))
    return ERRORS_FOUND if changes.has_regression else PASSED


def _table(arguments: argparse.Namespace) -> int:
    columns = by_version({path: Report.load(path) for path in arguments.reports})
    say(*markdown.totals(columns))
    if not arguments.totals:
        say("", *markdown.cases(columns))
    return PASSED
