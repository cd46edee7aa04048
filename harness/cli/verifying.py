"""`onnx-parity verify`, and the flags and the output that other commands share with it."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.cli.codes import ERRORS_FOUND, PASSED
from harness.errors import UsageError
from harness.files import check_writable
from harness.known import KnownFault, load_known_faults, stale_faults
from harness.render.html import save_html
from harness.render.text import summary, warnings_of
from harness.report import Report, Result, environment
from harness.runtime.process import shared_worker

_EXAMPLES = """\
examples:
  onnx-parity verify cases.py                        every Case in the file
  onnx-parity verify cases.py:encoder --onnx e.onnx  a file that you already have
  onnx-parity verify model.pt2 --mode real --mode fake
  onnx-parity verify models_zoo:running_mean --lift state

exit codes: 0 passed, 1 errors found or nothing could be checked, 2 misuse
"""
_CHECKING = ("examples", "seconds", "seed", "strict", "rtol", "atol", "timeout", "known_faults")


def add_commands(commands: Any) -> None:
    verify = commands.add_parser(
        "verify",
        help="export a model, or take its ONNX file, and compare it with PyTorch",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    verify.set_defaults(run=_verify)
    add_target(verify)
    add = verify.add_argument
    add("--onnx", metavar="FILE", type=Path, help="judge this file instead of exporting")
    add("--mode", action="append", help="real (default) or fake; repeat for both")
    add("--no-weights", action="store_true", help="check a fake export without any weights")
    add(
        "--diagnose",
        metavar="SECONDS",
        type=float,
        default=True,
        help="time for finding what is to blame; 0 for none (default: 180)",
    )
    add(
        "--bundles",
        metavar="DIR",
        type=Path,
        default=Path("parity-out"),
        help="where each failure's repro bundle goes (default: parity-out)",
    )
    add_exporter_flags(verify)
    add_checking_flags(verify)


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", metavar="TARGET", help="module[:name], file.py[:name] or model.pt2"
    )


def add_exporter_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--exporter", default="dynamo", help="dynamo (default), torchscript or legacy")
    add("--opset", type=int, help="default: the exporter's")
    add("--lift", help="state: changed buffers become inputs and outputs; all: weights too")


def add_checking_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", metavar="FILE", type=Path, help="write the full report here")
    add("--html", metavar="FILE", type=Path, help="write a report to look at")
    add(
        "--provider", action="append", help="NAME[:key=value,...], which must then work; repeatable"
    )
    add("--runtime-python", metavar="PATH", help="run onnxruntime with this Python")
    add("--rtol", type=float, help="a fixed relative tolerance in place of the measured one")
    add("--atol", type=float, help="a fixed absolute tolerance in place of the measured one")
    add("--examples", type=int, metavar="N", help="inputs to generate (default: by model size)")
    add("--seconds", type=float, help="generate inputs for this long")
    add("--seed", type=int, default=0, help="for generated inputs (default: 0)")
    add("--timeout", type=float, default=300.0, help="seconds for one load or run (default: 300)")
    add("--known-faults", metavar="FILE", type=Path, help="a TOML file of faults that do not fail")
    add("--strict", action="store_true", help="warnings count as errors")
    add("--warnings", action="store_true", help="print each warning, not just their number")


def checking_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options of `verify` that `add_checking_flags` stands for."""
    for path in filter(None, (arguments.json, arguments.html)):
        check_writable(path)
    options = {name: getattr(arguments, name) for name in (*_CHECKING, "runtime_python")}
    return options | {"providers": arguments.provider}


def find_one(target: str, needed_by: str) -> Any:
    """A case, or a model in parts."""
    from harness.discover import find_subjects

    subjects: Sequence[Any] = find_subjects(target, Path.cwd())
    if len(subjects) > 1:
        raise UsageError(
            f"{needed_by} needs one case, and {target} has {len(subjects)}. "
            f"Name one, as in {target}:{subjects[0].name}."
        )
    return subjects[0]


def print_verdict(name: str, report: Report) -> None:
    if any(result.status == "failed" for result in report.results):
        print(report, flush=True)
    else:
        print(f"{name}: ok ({report})" if report.ok else f"{name}: {report}", flush=True)


def conclude(
    report: Report, arguments: argparse.Namespace, faults: Sequence[KnownFault] = ()
) -> int:
    if arguments.json:
        report.save(arguments.json)
    if arguments.html:
        save_html({arguments.html: report}, arguments.html)
    if arguments.warnings:
        print(*warnings_of(report.results), sep="\n")
    print("", *summary(report.results, stale_faults(faults, report.results)), sep="\n")
    return PASSED if report.ok else ERRORS_FOUND


def _verify(arguments: argparse.Namespace) -> int:
    options = checking_options(arguments)
    own = ("exporter", "opset", "lift", "onnx", "diagnose", "bundles")
    options |= {name: getattr(arguments, name) for name in own}
    options |= {"modes": arguments.mode or ("real",), "weights": not arguments.no_weights}
    versions = shared_worker(arguments.runtime_python).versions()
    faults = load_known_faults(arguments.known_faults, versions) if arguments.known_faults else ()

    from harness.discover import find_subjects
    from harness.runner import verify

    target = arguments.target
    subjects = [find_one(target, "--onnx")] if arguments.onnx else find_subjects(target, Path.cwd())
    results: list[Result] = []
    for subject in subjects:
        report = verify(subject, **options)
        results += report.results
        print_verdict(getattr(subject, "name", target), report)
    return conclude(
        Report(tuple(results), environment(arguments.seed, versions)), arguments, faults
    )
