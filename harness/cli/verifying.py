"""`onnx-parity verify`, and the flags and the output that other commands share with it."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.cli.codes import ERRORS_FOUND, PASSED
from harness.cli.terminal import say, working_on
from harness.errors import UsageError
from harness.files import check_output
from harness.known import KnownFault, load_known_faults, stale_faults
from harness.progress import step
from harness.project import Project, as_key, as_word, find_project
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
  onnx-parity verify hf:google-t5/t5-small           a Hugging Face model, with its KV cache
  onnx-parity verify hf:./saved --onnx int8.onnx     a local folder, against a quantized file
  onnx-parity verify models_zoo --pass tool.py:fuse  the whole zoo through your graph pass
  onnx-parity verify                                 the cases of [tool.onnx-parity]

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
    add_target(verify, nargs="?")
    add = verify.add_argument
    add("--onnx", metavar="FILE", type=Path, help="judge this file instead of exporting")
    add(
        "--bind",
        action="append",
        metavar="PORT=NAME",
        help="say which input or output of the model a port of the file is; repeatable",
    )
    add(
        "--precision",
        type=as_word,
        help="full, half or quantized (default: as the file stores its weights)",
    )
    add(
        "--threshold",
        action="append",
        metavar="NAME=LEAST",
        help="for a half or quantized file: cosine, snr or top_k; repeatable",
    )
    add(
        "--pass",
        dest="graph_pass",
        metavar="MODULE:FUNCTION",
        help="judge each export after this function has changed its ModelProto",
    )
    add("--mode", action="append", type=as_word, help="real (default) or fake; repeat for both")
    add("--no-weights", action="store_true", help="check a fake export without any weights")
    add(
        "--diagnose",
        metavar="SECONDS",
        type=float,
        help="time for finding what is to blame; 0 for none (default: 180)",
    )
    add(
        "--bundles",
        metavar="DIR",
        type=Path,
        help="where each failure's repro bundle goes (default: parity-out)",
    )
    add_exporter_flags(verify)
    add_checking_flags(verify)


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
    return _given(options | {"providers": arguments.provider})


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def hub_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name, None) for name in ("task", "trust_remote_code", "onnx")}


def find_one(target: str, needed_by: str, **hub: Any) -> Any:
    """A case, or a model in parts."""
    from harness.discover import find_subjects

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


def _verify(arguments: argparse.Namespace) -> int:
    project, given = find_project(Path.cwd()), _options(arguments)
    shared = project.options_for(None, given)
    files = [arguments.known_faults] if arguments.known_faults else [*project.known_faults]
    versions = shared_worker(shared.get("runtime_python")).versions()
    faults = [fault for file in files for fault in load_known_faults(file, versions)]
    if not (arguments.target or project.cases):
        raise UsageError("Name a TARGET, or list cases under [tool.onnx-parity] in pyproject.toml.")

    step("starting")
    from harness.discover import with_functions
    from harness.runner import verify

    given = with_functions(given, Path.cwd()) | {"known_faults": files}
    subjects = _subjects(arguments, project)
    results: list[Result] = []
    for number, (name, subject) in enumerate(subjects, 1):
        working_on(f"[{number}/{len(subjects)}] {name}" if len(subjects) > 1 else name)
        options = with_functions(project.options_for(name, given), project.root)
        options.setdefault("bundles", Path("parity-out"))
        report = verify(subject, **options)
        results += report.results
        print_verdict(name, report)
    report = Report(tuple(results), environment(shared.get("seed", 0), versions))
    return conclude(report, arguments, faults)


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    own = ("exporter", "opset", "lift", "onnx", "diagnose", "bundles", "precision", "graph_pass")
    options = {name: getattr(arguments, name) for name in own}
    options |= {"modes": arguments.mode, "weights": not arguments.no_weights}
    options["bind"] = _pairs("--bind", arguments.bind) or None
    for name, least in _pairs("--threshold", arguments.threshold).items():
        try:
            options.setdefault("thresholds", {})[as_key(name)] = float(least)
        except ValueError:
            raise UsageError(f"--threshold {name} needs a number, not {least!r}.") from None
    return checking_options(arguments) | _given(options)


def _pairs(flag: str, typed: Sequence[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in typed or ():
        name, equals, value = (part.strip() for part in text.rpartition("="))
        if not (name and equals and value) or name in pairs:
            raise UsageError(f"{flag} takes one NAME=VALUE for each name; got {text!r}.")
        pairs[name] = value
    return pairs


def _subjects(arguments: argparse.Namespace, project: Project) -> list[tuple[str, Any]]:
    from harness.discover import find_cases, find_subjects

    target, hub = arguments.target, hub_options(arguments)
    if target is None:
        if any(hub.values()):
            raise UsageError("--onnx, --task and --trust-remote-code need a TARGET.")
        cases = find_cases(project.cases, project.root)
        project.check_names([case.name for case in cases])
        return [(case.name, case) for case in cases]
    if arguments.onnx:
        subjects: Sequence[Any] = [find_one(target, "--onnx", **hub)]
    else:
        subjects = find_subjects(target, Path.cwd(), **hub)
    return [(getattr(subject, "name", target), subject) for subject in subjects]
