"""`onnx-parity replay`: is the fault of a repro bundle still there?"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from harness.cli.codes import ERRORS_FOUND, PASSED
from harness.cli.common import add_command, add_trust
from harness.cli.flags import add_options
from harness.cli.settings import runtime_python
from harness.cli.terminal import say, say_aside
from harness.core.providers import LIBRARY, parse_provider
from harness.runtime.process import shared_worker

_EXAMPLES = """\
examples:
  onnx-parity replay DIR                    the reproducer's file, on this onnxruntime
  onnx-parity replay DIR --onnx new.onnx    a file that should fix it
  onnx-parity replay DIR --case cases.py    a new export, made as the reproducer's was

exit codes: 0 the bug is gone, 1 it is there, 2 misuse
"""


def add_commands(commands: Any) -> None:
    job = "say whether the bug of a reproducer is still there"
    replay = add_command(commands, "replay", job, _replay, _EXAMPLES)
    replay.add_argument("folder", metavar="DIR", type=Path)
    instead = replay.add_mutually_exclusive_group().add_argument
    instead("--onnx", metavar="FILE", type=Path, help="try this file in place of the reproducer's")
    instead("--case", metavar="TARGET", help="export this case again, and try that")
    job = "a provider's plugin or a library of custom operators that it needs; repeatable"
    replay.add_argument("--library", metavar="PATH", action="append", default=[], help=job)
    add_options(replay, "runtime_python")
    add_trust(replay)


def _replay(arguments: argparse.Namespace) -> int:
    from harness.report.bundle import folder as bundle
    from harness.runtime.registry import runtime_for

    about, python = bundle.read(arguments.folder), shared_worker(runtime_python(arguments)).python
    if arguments.case:
        about["job"] |= _with_libraries(about, arguments.library)
        return _replay_case(
            arguments.case, arguments.folder, about, python, arguments.trust_remote_code
        )
    if not (about["onnx"] or arguments.onnx):
        say(
            "The export failed, so this reproducer has no file to run. Add --case TARGET to see "
            "whether it still fails."
        )
        return ERRORS_FOUND
    with tempfile.TemporaryDirectory(prefix="onnx-parity-") as folder:
        file = arguments.onnx
        if file and about["is_real_half"]:
            from harness.pipeline.replay import in_real_half

            file = in_real_half(file, Path(folder))
        provider = parse_provider(about["job"]["providers"][0])
        python = runtime_for(runtime_python(arguments)).python_for(provider)
        done = bundle.run_script(arguments.folder, python, file, arguments.library)
    for text, show in ((done.stdout, say), (done.stderr, say_aside)):
        if text:
            show(text.rstrip())
    return done.returncode


def _replay_case(
    target: str, folder: Path, about: dict[str, Any], python: str, is_trusted: bool
) -> int:
    from harness.cli.lookup import call_in_the_child

    work = "harness.pipeline.replay:fault_of_target"
    fault = call_in_the_child(work, target, folder, about, python, is_trusted)
    say("The bug is gone." if fault is None else f"The bug is there: {fault}")
    return PASSED if fault is None else ERRORS_FOUND


def _with_libraries(about: dict[str, Any], libraries: list[str]) -> dict[str, Any]:
    plugins = [library for library in libraries if Path(library).name == about["plugin"]]
    options: dict[str, Any] = {"custom_ops": [name for name in libraries if name not in plugins]}
    if plugins:
        name, given = about["job"]["providers"][0]
        options["providers"] = [(name, {**given, LIBRARY: plugins[0]})]
    return options
