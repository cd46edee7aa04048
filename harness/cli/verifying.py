"""`onnx-parity verify`."""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.cli.common import (
    add_command,
    add_inputs,
    add_report_flags,
    add_target,
    checking_options,
    conclude,
    hub_options,
    known_faults_for,
    print_verdict,
)
from harness.cli.flags import add_options
from harness.cli.settings import project_for
from harness.cli.terminal import READER_HAS_LEFT, early_error, working_on
from harness.core.errors import UsageError
from harness.core.job import Job
from harness.core.progress import step
from harness.report.results import Report, Result, did_not_run, environment

_EXAMPLES = """\
examples:
  onnx-parity verify cases.py                        every Case in the file
  onnx-parity verify cases.py:encoder --onnx e.onnx  a file that you already have
  onnx-parity verify model.pt2 --mode real --mode fake
  onnx-parity verify models_zoo:running_mean --lift state
  onnx-parity verify hf:google-t5/t5-small           a Hugging Face model, with its KV cache
  onnx-parity verify hf:./saved --onnx int8.onnx     a local folder, against a quantized file
  onnx-parity verify old.onnx --onnx new.onnx        one file against another
  onnx-parity verify cases.py --runtime openvino     where it will be served
  onnx-parity verify models_zoo --pass tool.py:fuse  the whole zoo through your graph pass
  onnx-parity verify                                 the cases of [tool.onnx-parity]

exit codes: 0 passed, 1 errors found or nothing could be checked, 2 misuse
"""

_AN_INSTANT = 1e-6
_INTERRUPTED = "the run was interrupted"


def add_commands(commands: Any) -> None:
    job = "export a model, or take its ONNX file, and compare it with PyTorch"
    verify = add_command(commands, "verify", job, _verify, _EXAMPLES)
    add_target(verify, nargs="?")
    add_inputs(verify)
    add_options(verify)
    add_report_flags(verify)


def _verify(arguments: argparse.Namespace) -> int:
    from harness.cli.lookup import Lookup

    began, project, given = time.monotonic(), project_for(arguments), checking_options(arguments)
    shared = project.options_for(None, given)
    given["known_faults"], faults, versions = known_faults_for(arguments, project, shared)
    if not (arguments.target or project.cases):
        raise UsageError("Name a TARGET, or list cases under [tool.onnx-parity] in pyproject.toml.")

    budget = Job(budget=shared.get("budget")).budget
    step("starting")
    needed_by = "--onnx" if arguments.onnx else None
    lookup = Lookup(arguments.target, project, given, hub_options(arguments), needed_by)
    names = lookup.names()
    results: list[Result] = []
    stop: BaseException | None = None
    for number, name in enumerate(names):
        if READER_HAS_LEFT.is_set() and not (arguments.json or arguments.html):
            break
        if isinstance(stop, KeyboardInterrupt):
            results.append(did_not_run(name, _INTERRUPTED))
            continue
        working_on(f"[{number + 1}/{len(names)}] {name}" if len(names) > 1 else name)
        if budget:  # it is for all cases, and each leaves what it does not need to the rest
            share = (began + budget - time.monotonic()) / (len(names) - number)
            lookup = replace(lookup, given=given | {"budget": max(share, _AN_INSTANT)})
        try:
            report = lookup.run(number, name, "verify", bundles=Path("parity-out"))
        except KeyboardInterrupt as interrupt:
            stop, found = interrupt, early_error()
            results.append(
                did_not_run(name, _INTERRUPTED + f"; found so far: {found}" * bool(found))
            )
        except UsageError as refusal:
            if not results:  # most likely an option, which would stop every case
                raise
            stop = stop or refusal
            results.append(did_not_run(name, str(refusal)))
        else:
            results += report.results
            is_pair = arguments.onnx and str(arguments.target).lower().endswith(".onnx")
            print_verdict(f"{arguments.onnx} against {name}" if is_pair else name, report)
    report = Report(tuple(results), environment(shared.get("seed", 0), versions))
    exit_code = conclude(report, arguments, faults)
    if stop is not None:
        raise stop
    return exit_code
