"""`onnx-parity verify`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.cli.common import (
    add_command,
    add_report_flags,
    add_target,
    checking_options,
    conclude,
    find_one,
    hub_options,
    print_verdict,
)
from harness.cli.flags import add_options
from harness.cli.terminal import working_on
from harness.core.errors import UsageError
from harness.core.progress import step
from harness.core.project import Project, find_project
from harness.report.known import load_known_faults
from harness.report.results import Report, Result, environment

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
    job = "export a model, or take its ONNX file, and compare it with PyTorch"
    verify = add_command(commands, "verify", job, _verify, _EXAMPLES)
    add_target(verify, nargs="?")
    add_options(verify)
    add_report_flags(verify)


def _verify(arguments: argparse.Namespace) -> int:
    from harness.runtime.registry import runtime_for

    project, given = find_project(Path.cwd()), checking_options(arguments)
    shared = project.options_for(None, given)
    files = [arguments.known_faults] if arguments.known_faults else [*project.known_faults]
    versions = runtime_for(shared.get("runtime_python")).versions()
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
