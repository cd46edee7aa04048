"""The flags and the output that several commands share."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.cli.codes import ERRORS_FOUND, PASSED
from harness.cli.flags import options_in
from harness.cli.terminal import say
from harness.core.errors import UsageError
from harness.core.job import providers_in
from harness.core.outputs import PAGE, REPORT, Kind, check_outputs
from harness.core.project import Project, as_word
from harness.report.known import KnownFault, load_known_faults
from harness.report.render.html import save_html
from harness.report.render.text import summary, tally, warnings_of
from harness.report.results import Report, lacks_evidence, warning_lines
from harness.runtime.builds import has_another_build
from harness.runtime.cuda_home import is_installed


def add_target(parser: argparse.ArgumentParser, nargs: Any = None) -> None:
    add = parser.add_argument
    kinds = "module[:name], file.py[:name], a .pt2, .onnx or .pt file, hf:ID[:part], a folder"
    add("target", metavar="TARGET", nargs=nargs, help=kinds)
    add("--task", type=as_word, help="for hf: (default: by the model's architecture)")
    add_trust(parser)


def add_trust(parser: argparse.ArgumentParser) -> None:
    job = "let the code run that came with a model: in its folder, a .pt2 or .pt file or settings"
    parser.add_argument("--trust-remote-code", action="store_true", help=job)


def add_inputs(parser: argparse.ArgumentParser) -> None:
    job = "real inputs: an image, a sound, a .txt of one text a line, .npz or .npy; repeatable"
    parser.add_argument("--inputs", metavar="FILE", type=Path, action="append", help=job)


def add_command(
    commands: Any, name: str, job: str, run: Any, epilog: str
) -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = commands.add_parser(name, help=job, epilog=epilog, formatter_class=layout)
    parser.set_defaults(run=run)
    parser.add_argument("--traceback", action="store_true", help="show what led to a refusal")
    return parser


def add_report_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reports").add_argument
    add("--json", metavar="FILE", type=Path, help="write the full report here")
    add("--html", metavar="FILE", type=Path, help="write a report to look at")
    add("--warnings", action="store_true", help="print each warning, not just their number")


def checking_options(arguments: argparse.Namespace, *outputs: tuple[Path, Kind]) -> dict[str, Any]:
    """First it checks that the reports may be written, beside these other `outputs`."""
    given, target = options_in(arguments), arguments.target or ""
    named = (target, target.rpartition(":")[0], *(vars(arguments).get("inputs") or ()))
    inputs = [*map(Path, named), *(value for value in given.values() if isinstance(value, Path))]
    check_outputs([*outputs, (arguments.json, REPORT), (arguments.html, PAGE)], inputs)
    if (bundles := given.get("bundles")) and bundles.is_file():
        raise UsageError(f"--bundles takes a folder, and {bundles} is a file.")
    return given


def known_faults_for(
    arguments: argparse.Namespace, project: Project, options: Mapping[str, Any]
) -> tuple[list[Path], list[KnownFault], dict[str, str]]:
    """Their files, their entries, and the versions of the runtimes, by which those were chosen."""
    files = [arguments.known_faults] if arguments.known_faults else [*project.known_faults]
    python, providers, versions = options.get("runtime_python"), providers_in(options), {}
    if python or has_another_build() or is_installed() or any(p.other for p in providers):
        from harness.runtime.registry import runtime_for

        versions = runtime_for(python, providers).versions()
    return files, [fault for file in files for fault in load_known_faults(file, versions)], versions


def hub_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = "task", "trust_remote_code", "onnx", "inputs"
    options = {name: getattr(arguments, name, None) for name in names}
    is_fake = getattr(arguments, "mode", None) == "fake"
    return options | (
        {"weights": False} if is_fake or vars(arguments).get("weights") is False else {}
    )


def print_verdict(name: str, report: Report) -> None:
    if report.ok:
        say(f"{name}: ok ({tally(report.results)})")
    elif any(result.status != "skipped" or lacks_evidence(result) for result in report.results):
        say(f"{name}: not passed ({tally(report.results)})", str(report))
    else:
        say(f"{name}: {report}")


def save_reports(report: Report, arguments: argparse.Namespace) -> None:
    if arguments.json:
        report.save(arguments.json)
    if arguments.html:
        save_html({arguments.html: report}, arguments.html)
        say(f"wrote {arguments.html}")
    if arguments.warnings:
        say(*warnings_of(report.results))


def conclude(
    report: Report, arguments: argparse.Namespace, faults: Sequence[KnownFault] = ()
) -> int:
    save_reports(report, arguments)
    say("", *summary(report.results, faults, is_brief=True))
    if not arguments.warnings and warning_lines(report.results):
        say("--warnings prints each warning")
    return PASSED if report.ok else ERRORS_FOUND
