"""The `onnx-parity` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from harness.errors import UsageError
from harness.files import check_writable
from harness.known import load_known_faults, stale_faults
from harness.render.text import summary, warnings_of
from harness.report import Report, Result, environment, installed_version

PASSED, ERRORS_FOUND, MISUSE, INTERRUPTED = 0, 1, 2, 130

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
        return _verify(arguments)
    except UsageError as error:
        print(f"onnx-parity: {error}", file=sys.stderr)
        return MISUSE
    except KeyboardInterrupt:
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="onnx-parity", description="Is this ONNX file still my model?"
    )
    parser.add_argument(
        "--version", action="version", version=str(installed_version("onnx-parity"))
    )
    verify = parser.add_subparsers(dest="command", required=True).add_parser(
        "verify",
        help="export a model, or take its ONNX file, and compare it with PyTorch",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = verify.add_argument
    add("target", metavar="TARGET", help="module[:name], file.py[:name] or model.pt2")
    add("--onnx", metavar="FILE", type=Path, help="judge this file instead of exporting")
    add("--json", metavar="FILE", type=Path, help="write the full report here")
    add("--exporter", default="dynamo", help="dynamo (default) or torchscript")
    add("--mode", action="append", help="real (default) or fake; repeat for both")
    add("--provider", action="append", help="cpu or cuda, which must then work; may be repeated")
    add("--opset", type=int, help="default: the exporter's")
    add("--lift", help="state: changed buffers become inputs and outputs; all: weights too")
    add("--rtol", type=float, help="a fixed relative tolerance in place of the measured one")
    add("--atol", type=float, help="a fixed absolute tolerance in place of the measured one")
    add("--seed", type=int, default=0, help="for resized and nudged inputs (default: 0)")
    add("--timeout", type=float, default=300.0, help="seconds for one load or run (default: 300)")
    add("--known-faults", metavar="FILE", type=Path, help="a TOML file of faults that do not fail")
    add("--strict", action="store_true", help="warnings count as errors")
    add("--warnings", action="store_true", help="print each warning, not just their number")
    return parser


def _verify(arguments: argparse.Namespace) -> int:
    if arguments.json:
        check_writable(arguments.json)
    faults = load_known_faults(arguments.known_faults) if arguments.known_faults else ()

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
    options = {name: getattr(arguments, name) for name in (*shared, "known_faults")}
    options |= {"modes": arguments.mode or ("real",), "providers": arguments.provider}

    results: list[Result] = []
    for case in cases:
        report = verify(case, **options)
        results += report.results
        print(
            f"{case.name}: ok ({report})" if report.ok else _failure(case.name, report), flush=True
        )
    whole = Report(tuple(results), environment(arguments.seed))
    if arguments.json:
        whole.save(arguments.json)
    if arguments.warnings:
        print(*warnings_of(results), sep="\n")
    print("", *summary(results, stale_faults(faults, results)), sep="\n")
    return PASSED if whole.ok else ERRORS_FOUND


def _failure(name: str, report: Report) -> str:
    failed = any(result.status == "failed" for result in report.results)
    return str(report) if failed else f"{name}: {report}"
