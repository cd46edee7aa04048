"""`onnx-parity run`."""

import argparse
import os
import tempfile
import traceback
from pathlib import Path
from typing import Any

from harness.cli.codes import ERRORS_FOUND
from harness.cli.common import (
    add_command,
    add_inputs,
    add_report_flags,
    checking_options,
    conclude,
    known_faults_for,
    print_verdict,
)
from harness.cli.flags import add_options
from harness.cli.settings import project_for
from harness.cli.terminal import say, say_aside, working_on
from harness.core.errors import UsageError
from harness.core.job import OPTIONS
from harness.core.outputs import check_writable
from harness.core.stacks import is_plumbing
from harness.core.staging import staged
from harness.report.results import Report, Result, did_not_run, environment

_EXAMPLES = """\
examples:
  onnx-parity run export.py --weights best.pt       flags after SCRIPT are the script's
  onnx-parity run --valid right-padding -m my.export
  onnx-parity run --save-case cases.py export.py    for `onnx-parity verify cases.py` in CI

exit codes: 0 passed, 1 errors found, 2 misuse or nothing exported; or the script's own
"""
_TAKES = [name for name, o in OPTIONS.items() if o.group != "export" and name != "onnx"]
_HEADER = '"""Written by `onnx-parity run`: a case for each ONNX file of an export script."""'


def add_commands(commands: Any) -> None:
    job = "run your export script as it is, and check each ONNX file that it leaves"
    run = add_command(commands, "run", job, _run, _EXAMPLES)
    add = run.add_argument
    add("-m", dest="is_module", action="store_true", help="SCRIPT is a module, as for python -m")
    add("--save-case", metavar="FILE", type=Path, help="write a Python file with these cases")
    add_inputs(run)
    add_options(run, *_TAKES)
    add_report_flags(run)
    add("target", metavar="SCRIPT", help="a Python file that calls torch.onnx.export")
    add("script_arguments", metavar="ARGS", nargs=argparse.REMAINDER, help="for the script")
    run.set_defaults(trust_remote_code=True)  # to name a script is to run the project


def _run(arguments: argparse.Namespace) -> int:
    from harness.pipeline.scripts import judged, options_for
    from harness.sources.watching.scripts import Script, ScriptError, written_by

    project, given = project_for(arguments, _TAKES), checking_options(arguments)
    shared = project.options_for(None, given)
    given["known_faults"], faults, versions = known_faults_for(arguments, project, shared)
    seed = options_for(None, project, given).get("seed", 0)  # a bad option stops it here
    _check_saving(arguments.save_case)
    script = Script(arguments.target, arguments.script_arguments, arguments.is_module)
    results: list[Result] = []
    with tempfile.TemporaryDirectory(prefix="onnx-parity-") as folder:
        try:
            written = written_by(script, Path(folder))
        except ScriptError as failed:
            return _passed_on(failed.__cause__)
        for file in written:
            working_on(file.name)
            try:
                report = judged(file, options_for(file.name, project, given), arguments.inputs)
            except UsageError as refusal:
                report = Report((did_not_run(file.name, str(refusal)),))
            results += report.results
            print_verdict(file.name, report)
    if arguments.save_case:
        _save(arguments)
    elif any(result.status == "failed" for result in results):
        say("to get a TARGET for `fix`, add --save-case cases.py before the script's name")
    return conclude(Report(tuple(results), environment(seed, versions)), arguments, faults)


def _passed_on(error: BaseException | None) -> int:
    """As Python would end."""
    if isinstance(error, SystemExit):
        if isinstance(error.code, int):
            return error.code
        say_aside(str(error.code))
    elif error:
        trace = error.__traceback__
        while trace and is_plumbing(trace.tb_frame.f_code.co_filename):
            trace = trace.tb_next
        say_aside("".join(traceback.format_exception(type(error), error, trace)).rstrip())
    return ERRORS_FOUND


def _check_saving(path: Path | None) -> None:
    if path is None:
        return
    check_writable(path)
    if path.suffix.lower() != ".py":
        raise UsageError(f"--save-case writes Python, so {path} must end in .py.")
    if path.exists() and not path.read_bytes().startswith(_HEADER.encode()):
        raise UsageError(f"Cannot write {path}: it is a file of yours. Choose another name.")


def _save(arguments: argparse.Namespace) -> None:
    path, script = arguments.save_case, arguments.target
    cwd = os.path.relpath(Path.cwd(), path.absolute().parent)
    call = f"{script!r}, {arguments.script_arguments!r}, {arguments.is_module}, HERE / {cwd!r}"
    lines = (
        f"{_HEADER}\n\nfrom pathlib import Path\n\nfrom harness import cases_of_script\n",
        f"HERE = Path(__file__).parent\nCASES = cases_of_script({call})\n",
    )
    with staged(path) as draft:
        draft.write_text("\n".join(lines), "utf-8")
    say(f"wrote {path}")
