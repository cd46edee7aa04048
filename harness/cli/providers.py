"""`onnx-parity providers` and `install`: what works here, why the rest does not, and getting it."""

import argparse
from typing import Any

from harness.cli.codes import ERRORS_FOUND, PASSED
from harness.cli.common import add_command, add_trust
from harness.cli.flags import add_options
from harness.cli.settings import runtime_python
from harness.cli.terminal import say
from harness.core.providers import Provider, parse_provider, parse_runtime
from harness.core.runtimes import OTHER_RUNTIMES
from harness.runtime.cuda_home import BUILD, install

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

    job = "get onnxruntime's CUDA provider, in an environment that later runs find"
    parser = add_command(commands, "install", job, _install, "example:\n  onnx-parity install cuda")
    parser.add_argument("what", choices=["cuda"], type=str.lower)
    parser.add_argument("--build", default=BUILD, help=f"for pip (default: {BUILD})")


def _install(arguments: argparse.Namespace) -> int:
    from harness.runtime.registry import runtime_for

    say(f"installed in {install(arguments.build)}; delete that folder to undo it")
    reason = runtime_for().why_unavailable(Provider("cuda"))
    say(f"cuda: {reason or 'works'}")
    return ERRORS_FOUND if reason else PASSED


def _providers(arguments: argparse.Namespace) -> int:
    from harness.runtime.ort import OnnxRuntime
    from harness.runtime.process import shared_worker
    from harness.runtime.registry import runtime_for

    runtime, worker = runtime_for(python := runtime_python(arguments)), shared_worker(python)
    named = [*map(_parsed, arguments.names)]
    others = (parse_runtime(name)[0] for name in OTHER_RUNTIMES)
    listed = [(p, runtime.devices(p)) for p in named or (*OnnxRuntime(worker).survey(), *others)]
    say(f"onnxruntime {worker.greeting['onnxruntime']}")
    reasons = [runtime.why_unavailable(provider) for provider, _ in listed]
    for (provider, devices), reason in zip(listed, reasons, strict=True):
        where = f" on {', '.join(devices)}" if devices else ""
        say(f"  {provider.name:<12} " + (f"no: {reason}" if reason else f"works{where}"))
    return ERRORS_FOUND if named and any(reasons) else PASSED


def _parsed(name: str) -> Provider:
    """`openvino` alone is onnxruntime's provider of that name."""
    provider = parse_provider(name)
    return (
        parse_runtime(name)[0]
        if provider.name in OTHER_RUNTIMES.keys() - {"openvino"}
        else provider
    )
