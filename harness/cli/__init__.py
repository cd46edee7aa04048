"""The `onnx-parity` command. No module here imports torch before a command needs it."""

import argparse
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from harness.cli import making, replaying, reports, verifying
from harness.cli.codes import INTERRUPTED, MISUSE, READER_LEFT
from harness.errors import UsageError
from harness.progress import LOG
from harness.report import installed_version


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        with _showing_steps():
            return arguments.run(arguments)
    except UsageError as error:
        print(f"onnx-parity: {error}", file=sys.stderr)
        return MISUSE
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as with `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return READER_LEFT


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="onnx-parity", description="Is this ONNX file still my model?"
    )
    parser.add_argument(
        "--version", action="version", version=str(installed_version("onnx-parity"))
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for group in (verifying, making, replaying, reports):
        group.add_commands(commands)
    return parser


@contextmanager
def _showing_steps() -> Iterator[None]:
    """Steps go to stderr. The notes, which are logged as warnings, are printed with the result."""
    handler, level = logging.StreamHandler(), LOG.level
    handler.addFilter(lambda record: record.levelno == logging.INFO)
    LOG.addHandler(handler)
    LOG.setLevel(logging.INFO)
    try:
        yield
    finally:
        LOG.removeHandler(handler)
        LOG.setLevel(level)
