"""Keeping an exporter's chatter out of the user's output. Its errors arrive as exceptions."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout


@contextmanager
def quiet() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)
        sys.stdout.flush()
        # The TorchScript exporter prints whole graphs from C++, past sys.stdout.
        original, sink = os.dup(1), os.open(os.devnull, os.O_WRONLY)
        stack.callback(os.close, original)
        stack.callback(os.close, sink)
        stack.callback(os.dup2, original, 1)
        os.dup2(sink, 1)
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(redirect_stderr(io.StringIO()))
        yield
