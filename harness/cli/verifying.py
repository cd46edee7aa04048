"""`onnx-parity verify`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.cli.common import (
    add_checking_flags,
    add_exporter_flags,
    add_target,
    checking_options,
    conclude,
    find_one,
    hub_options,
    print_verdict,
    without_none,
)
from harness.cli.terminal import working_on
from harness.core.errors import UsageError
from harness.core.progress import step
from harness.core.project import Project, as_key, as_word, find_project
from harness.report.known import load_known_faults
from harness.report.results import Report, Result, environment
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


def _verify(arguments: argparse.Namespace) -> int:
    project, given = find_project(Path.cwd()), _options(arguments)
    shared = project.options_for(None, given)
    files = [arguments.known_faults] if arguments.known_faults else [*project.known_faults]
    versions = shared_worker(shared.get("runtime_python")).versions()
    faults = [fault for file in files for fault in load_known_faults(file, versions)]
    if not (arguments.target or project.cases):
        raise UsageError("Name a TARGET, or list cases under [tool.onnx-parity] in pyproject.toml.")

    step("starting")
    from harness.api.targets import with_functions
    from harness.api.verify import verify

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
    return checking_options(arguments) | without_none(options)


def _pairs(flag: str, typed: Sequence[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in typed or ():
        name, equals, value = (part.strip() for part in text.rpartition("="))
        if not (name and equals and value) or name in pairs:
            raise UsageError(f"{flag} takes one NAME=VALUE for each name; got {text!r}.")
        pairs[name] = value
    return pairs


def _subjects(arguments: argparse.Namespace, project: Project) -> list[tuple[str, Any]]:
    from harness.api.targets import find_cases, find_subjects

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
