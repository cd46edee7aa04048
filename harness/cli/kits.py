"""`onnx-parity kit`."""

import argparse
import shlex
from pathlib import Path
from typing import Any

from harness.cli import common
from harness.cli.flags import add_options
from harness.cli.settings import project_for
from harness.cli.terminal import say, working_on
from harness.core.job import OPTIONS
from harness.core.progress import step

_EXAMPLES = """\
examples:
  onnx-parity kit cases.py:net kit/ --onnx net.onnx
  python kit/check.py --provider cuda       on the target, which needs no PyTorch

exit codes: 0 the file passes here, 1 it does not, 2 misuse
"""
_TAKES = [name for name in OPTIONS if name not in ("budget", "weights")]


def add_commands(commands: Any) -> None:
    job = "write a test for the device that will serve the file"
    kit = common.add_command(commands, "kit", job, _kit, _EXAMPLES)
    common.add_target(kit)
    kit.add_argument("output", metavar="DIR", type=Path, help="a new or an empty folder")
    common.add_inputs(kit)
    add_options(kit, *_TAKES)
    common.add_report_flags(kit)


def _kit(arguments: argparse.Namespace) -> int:
    from harness.cli.lookup import Lookup

    project, given = project_for(arguments, _TAKES), common.checking_options(arguments)
    given = {"known_faults": project.known_faults} | given
    step("starting")
    lookup = Lookup(arguments.target, project, given, common.hub_options(arguments), "kit")
    (name,) = lookup.names()
    working_on(name)
    report = lookup.run(0, name, "kit", folder := arguments.output.expanduser())
    common.print_verdict(name, report)
    exit_code = common.conclude(report, arguments)
    if count := len([*folder.glob("test_data_set_*")]):
        say(
            f"wrote {folder}, with {count} data sets. It holds the model's weights and your inputs."
        )
        if not report.ok:
            say("The file does not pass here, and the kit holds the inputs that show why.")
        say(f"On the target: python {shlex.quote(str(folder / 'check.py'))} --help")
    else:
        say("no kit was written, since there is no file to test")
    return exit_code
