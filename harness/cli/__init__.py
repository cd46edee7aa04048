"""The `onnx-parity` command. No module here imports torch before a command needs it."""

import argparse
import io
import re
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from harness.cli import (
    fixing,
    hunting,
    kits,
    making,
    providers,
    replaying,
    reports,
    running,
    verifying,
)
from harness.cli.codes import ERRORS_FOUND, INTERRUPTED, MISUSE, READER_LEFT, TERMINATED
from harness.cli.terminal import READER_HAS_LEFT, say_aside, showing_progress
from harness.core.errors import ExportError, UsageError, unknown
from harness.core.interruption import Terminated, ending_in_good_order
from harness.report.results import installed_version

_EXAMPLES = """\
examples:
  onnx-parity run export.py                         your own script, and each file it writes
  onnx-parity verify hf:distilbert/distilgpt2       export a pretrained model and check it
  onnx-parity verify cases.py                       every Case in your file
  onnx-parity verify cases.py:net --onnx net.onnx   a file that you already have
  onnx-parity fix cases.py:net net.onnx             fix the export, and write a verified file
  onnx-parity export cases.py:net net.onnx          write the file that verify checks
  onnx-parity hunt --seconds 600                    look for bugs of torch and onnxruntime
  onnx-parity verify --help                         the flags of one command

exit codes: 0 passed, 1 errors found, 2 misuse
"""


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # for names outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = argparse.Namespace(traceback=False)
    try:
        arguments = _parse(argv)
        with ending_in_good_order(), showing_progress():
            READER_HAS_LEFT.clear()
            code: int = arguments.run(arguments)
        return READER_LEFT if READER_HAS_LEFT.is_set() else code
    except (UsageError, ExportError) as error:
        if getattr(arguments, "traceback", False):
            sys.stderr.write(getattr(error, "in_the_child", None) or traceback.format_exc())
        say_aside(f"onnx-parity: {error}")
        return MISUSE if isinstance(error, UsageError) else ERRORS_FOUND
    except KeyboardInterrupt as interrupt:
        say_aside("onnx-parity: interrupted")
        return TERMINATED if isinstance(interrupt, Terminated) else INTERRUPTED


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser, commands = _parser()
    arguments, spare = parser.parse_known_args(argv)
    if spare:
        command = commands.choices[arguments.command]
        flags = re.findall(r"--[a-z-]+", command.format_usage())
        if not spare[0].startswith("--"):
            command.error(f"unrecognized arguments: {' '.join(spare)}")
        command.error(str(unknown("flag", spare[0].partition("=")[0], flags, lists=False)))
    return arguments


def _parser() -> tuple[argparse.ArgumentParser, Any]:
    parser = argparse.ArgumentParser(
        prog="onnx-parity",
        description="Is this ONNX file still my model?",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--version", action="version", version=str(installed_version("onnx-parity"))
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for group in (running, verifying, fixing, making, kits, replaying, hunting, reports, providers):
        group.add_commands(commands)
    return parser, commands
