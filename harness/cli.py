"""The `onnx-parity` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from harness.changes import compare_reports
from harness.errors import UsageError
from harness.files import check_writable
from harness.known import load_known_faults, stale_faults
from harness.render import markdown
from harness.render.text import summary, warnings_of
from harness.report import Report, Result, environment, installed_version
from harness.runtime.process import shared_worker

PASSED, ERRORS_FOUND, MISUSE, INTERRUPTED, READER_LEFT = 0, 1, 2, 130, 141

_EXAMPLES = """\
examples:
  onnx-parity verify cases.py                        every Case in the file
  onnx-parity verify cases.py:encoder --onnx e.onnx  a file that you already have
  onnx-parity verify model.pt2 --mode real --mode fake
  onnx-parity verify models_zoo:running_mean --lift state

exit codes: 0 passed, 1 errors found or nothing could be checked, 2 misuse
"""


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return arguments.run(arguments)
    except UsageError as error:
        print(f"onnx-parity: {error}", file=sys.stderr)
        return MISUSE
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as with `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return READER_LEFT


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="onnx-parity", description="Is this ONNX file still my model?"
    )
    parser.add_argument(
        "--version", action="version", version=str(installed_version("onnx-parity"))
    )
    commands = parser.add_subparsers(dest="command", required=True)
    verify = commands.add_parser(
        "verify",
        help="export a model, or take its ONNX file, and compare it with PyTorch",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    verify.set_defaults(run=_verify)
    add = verify.add_argument
    add("target", metavar="TARGET", help="module[:name], file.py[:name] or model.pt2")
    add("--onnx", metavar="FILE", type=Path, help="judge this file instead of exporting")
    add("--json", metavar="FILE", type=Path, help="write the full report here")
    add("--exporter", default="dynamo", help="dynamo (default), torchscript or legacy")
    add("--mode", action="append", help="real (default) or fake; repeat for both")
    add(
        "--provider", action="append", help="NAME[:key=value,...], which must then work; repeatable"
    )
    add("--runtime-python", metavar="PATH", help="run onnxruntime with this Python")
    add("--opset", type=int, help="default: the exporter's")
    add("--lift", help="state: changed buffers become inputs and outputs; all: weights too")
    add("--rtol", type=float, help="a fixed relative tolerance in place of the measured one")
    add("--atol", type=float, help="a fixed absolute tolerance in place of the measured one")
    add("--examples", type=int, metavar="N", help="inputs to generate (default: by model size)")
    add("--seconds", type=float, help="generate inputs for this long")
    add("--seed", type=int, default=0, help="for generated inputs (default: 0)")
    add("--timeout", type=float, default=300.0, help="seconds for one load or run (default: 300)")
    add("--known-faults", metavar="FILE", type=Path, help="a TOML file of faults that do not fail")
    add("--strict", action="store_true", help="warnings count as errors")
    add("--warnings", action="store_true", help="print each warning, not just their number")

    diff = commands.add_parser("diff", help="say what changed between two JSON reports")
    diff.set_defaults(run=_diff)
    diff.epilog = (
        "Prints Markdown. Exits 1 on a regression: a new failure, or a check that stopped."
    )
    diff.add_argument("old", metavar="OLD.json", type=Path)
    diff.add_argument("new", metavar="NEW.json", type=Path)

    table = commands.add_parser("table", help="merge JSON reports into a case-by-version table")
    table.set_defaults(run=_table)
    table.add_argument("reports", metavar="REPORT.json", type=Path, nargs="+")
    table.add_argument("--totals", action="store_true", help="only the counts per report")
    return parser


def _diff(arguments: argparse.Namespace) -> int:
    changes = compare_reports(Report.load(arguments.old), Report.load(arguments.new))
    print(*markdown.changes(changes), sep="\n")
    return ERRORS_FOUND if changes.has_regression else PASSED


def _table(arguments: argparse.Namespace) -> int:
    columns = markdown.columns({path: Report.load(path) for path in arguments.reports})
    print(*markdown.totals(columns), sep="\n")
    if not arguments.totals:
        print("", *markdown.cases(columns), sep="\n")
    return PASSED


def _verify(arguments: argparse.Namespace) -> int:
    if arguments.json:
        check_writable(arguments.json)
    versions = shared_worker(arguments.runtime_python).versions()
    faults = load_known_faults(arguments.known_faults, versions) if arguments.known_faults else ()

    # These import torch, which `--help` should not wait for.
    from harness.discover import find_cases
    from harness.runner import verify

    cases = find_cases([arguments.target], Path.cwd())
    if arguments.onnx and len(cases) > 1:
        raise UsageError(
            f"--onnx needs one case, and {arguments.target} has {len(cases)}. "
            f"Name one, as in {arguments.target}:{cases[0].name}."
        )
    shared = ("exporter", "opset", "lift", "onnx", "seed", "strict", "rtol", "atol", "timeout")
    more = ("examples", "seconds", "known_faults", "runtime_python")
    options = {name: getattr(arguments, name) for name in (*shared, *more)}
    options |= {"modes": arguments.mode or ("real",), "providers": arguments.provider}

    results: list[Result] = []
    for case in cases:
        report = verify(case, **options)
        results += report.results
        print(
            f"{case.name}: ok ({report})" if report.ok else _failure(case.name, report), flush=True
        )
    whole = Report(tuple(results), environment(arguments.seed, versions))
    if arguments.json:
        whole.save(arguments.json)
    if arguments.warnings:
        print(*warnings_of(results), sep="\n")
    print("", *summary(results, stale_faults(faults, results)), sep="\n")
    return PASSED if whole.ok else ERRORS_FOUND


def _failure(name: str, report: Report) -> str:
    failed = any(result.status == "failed" for result in report.results)
    return str(report) if failed else f"{name}: {report}"
