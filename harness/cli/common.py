"""The flags and the output that several commands share."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.cli.codes import ERRORS_FOUND, PASSED
from harness.cli.terminal import say
from harness.core.errors import UsageError
from harness.core.files import check_output
from harness.core.project import as_word
from harness.report.known import KnownFault, stale_faults
from harness.report.render.html import save_html
from harness.report.render.text import summary, warnings_of
from harness.report.results import Report

_CHECKING = ("examples", "seconds", "seed", "strict", "rtol", "atol", "timeout", "known_faults")


def add_target(parser: argparse.ArgumentParser, nargs: Any = None) -> None:
    add = parser.add_argument
    kinds = "module[:name], file.py[:name], model.pt2, hf:ID[:part] or a transformers folder"
    add("target", metavar="TARGET", nargs=nargs, help=kinds)
    add("--task", type=as_word, help="for hf: (default: by the model's architecture)")
    add("--trust-remote-code", action="store_true", help="for hf: let the model's own code run")


def add_exporter_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--exporter", type=as_word, help="dynamo (default), torchscript, legacy or MODULE:FUNCTION")
    add("--opset", type=int, help="default: the exporter's")
    add(
        "--lift",
        type=as_word,
        help="state: changed buffers become inputs and outputs; all: weights too",
    )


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
    add("--seed", type=int, help="for generated inputs (default: 0)")
    add("--timeout", type=float, help="seconds for one load or run (default: 300)")
    add("--known-faults", metavar="FILE", type=Path, help="a TOML file of faults that do not fail")
    add("--strict", action="store_true", default=None, help="warnings count as errors")
    add("--warnings", action="store_true", help="print each warning, not just their number")


def checking_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options of `verify` that `add_checking_flags` stands for."""
    for path in filter(None, (arguments.json, arguments.html)):
        check_output(path)
    options = {name: getattr(arguments, name) for name in (*_CHECKING, "runtime_python")}
    return without_none(options | {"providers": arguments.provider})


def without_none(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def hub_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name, None) for name in ("task", "trust_remote_code", "onnx")}


def find_one(target: str, needed_by: str, **hub: Any) -> Any:
    """A case, or a model in parts."""
    from harness.api.targets import find_subjects

    subjects: Sequence[Any] = find_subjects(target, Path.cwd(), **hub)
    if len(subjects) > 1:
        raise UsageError(
            f"{needed_by} needs one case, and {target} has {len(subjects)}. "
            f"Name one, as in {target}:{subjects[0].name}."
        )
    return subjects[0]


def print_verdict(name: str, report: Report) -> None:
    if any(result.status == "failed" for result in report.results):
        say(str(report))
    else:
        say(f"{name}: ok ({report})" if report.ok else f"{name}: {report}")


def conclude(
    report: Report, arguments: argparse.Namespace, faults: Sequence[KnownFault] = ()
) -> int:
    if arguments.json:
        report.save(arguments.json)
    if arguments.html:
        save_html({arguments.html: report}, arguments.html)
    if arguments.warnings:
        say(*warnings_of(report.results))
    say("", *summary(report.results, stale_faults(faults, report.results)))
    return PASSED if report.ok else ERRORS_FOUND
