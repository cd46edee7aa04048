"""`onnx-parity providers`: what works here, on which device, and why the rest does not."""

import argparse
from typing import Any

from harness.cli.codes import ERRORS_FOUND, PASSED
from harness.cli.common import add_command, add_trust
from harness.cli.flags import add_options
from harness.cli.settings import runtime_python
from harness.cli.terminal import say
from harness.core.providers import parse_provider

_EXAMPLES = """\
examples:
  onnx-parity providers                     those that are built in or installed
  onnx-parity providers webgpu ./libmy.so   these, which must all work

exit codes: 0 listed, 1 a provider that was named does not work, 2 misuse
"""


def add_commands(commands: Any) -> None:
    job = "list the execution providers that work here"
    parser = add_command(commands, "providers", job, _providers, _EXAMPLES)
    parser.add_argument("names", metavar="PROVIDER", nargs="*", help="as for verify's --provider")
    add_options(parser, "runtime_python")
    add_trust(parser)


def _providers(arguments: argparse.Namespace) -> int:
    from harness.runtime.ort import OnnxRuntime
    from harness.runtime.process import shared_worker

    runtime = OnnxRuntime(worker := shared_worker(runtime_python(arguments)))
    named = [*map(parse_provider, arguments.names)]
    listed = [(provider, runtime.devices(provider)) for provider in named] or [*runtime.survey()]
    say(f"onnxruntime {worker.greeting['onnxruntime']}")
    reasons = [runtime.why_unavailable(provider) for provider, _ in listed]
    for (provider, devices), reason in zip(listed, reasons, strict=True):
        where = f" on {', '.join(devices)}" if devices else ""
        say(f"  {provider.name:<10} " + (f"no: {reason}" if reason else f"works{where}"))
    return ERRORS_FOUND if named and any(reasons) else PASSED
