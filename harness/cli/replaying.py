"""`onnx-parity replay`: is the fault of a repro bundle still there?"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness.cli.codes import ERRORS_FOUND
from harness.cli.verifying import find_one
from harness.errors import ExportError, UsageError
from harness.runtime.process import shared_worker

_EXAMPLES = """\
examples:
  onnx-parity replay DIR                    the bundle's file, on this onnxruntime
  onnx-parity replay DIR --onnx new.onnx    a file that should mend it
  onnx-parity replay DIR --case cases.py    a new export, made as the bundle's was

exit codes: 0 the fault is gone, 1 it is there, 2 misuse
"""


def add_commands(commands: Any) -> None:
    replay = commands.add_parser(
        "replay",
        help="say whether the fault of a repro bundle is still there",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    replay.set_defaults(run=_replay)
    replay.add_argument("folder", metavar="DIR", type=Path)
    instead = replay.add_mutually_exclusive_group().add_argument
    instead("--onnx", metavar="FILE", type=Path, help="try this file in place of the bundle's")
    instead("--case", metavar="TARGET", help="export this case again, and try that")
    replay.add_argument("--runtime-python", metavar="PATH", help="run onnxruntime with this Python")


def _replay(arguments: argparse.Namespace) -> int:
    from harness.bundle import folder as bundle

    about, python = bundle.read(arguments.folder), shared_worker(arguments.runtime_python).python
    if not (about["onnx"] or arguments.onnx or arguments.case):
        print(
            "The export failed, so this bundle has no file to run. Add --case TARGET to see "
            "whether it still fails."
        )
        return ERRORS_FOUND
    with tempfile.TemporaryDirectory(prefix="onnx-parity-") as scratch:
        try:
            onnx = _export(arguments.case, about, scratch) if arguments.case else arguments.onnx
        except ExportError as error:
            print(f"The fault is there: {error}")
            return ERRORS_FOUND
        done = bundle.run_script(arguments.folder, python, onnx)
    sys.stdout.write(done.stdout)
    sys.stderr.write(done.stderr)
    return done.returncode


def _export(target: str, about: dict[str, Any], folder: str) -> Path:
    from harness.discover import find_subjects
    from harness.exporting import export

    settings = about["export"]
    if settings["exporter"] is None:
        raise UsageError("The bundle's file was made elsewhere. Make it again, and pass --onnx.")
    subjects = find_subjects(target, Path.cwd())
    named = [case for case in subjects if getattr(case, "name", None) == about["case"]]
    case: Any = named[0] if named else find_one(target, "--case")
    return export(case, Path(folder, "model.onnx"), **settings).path
