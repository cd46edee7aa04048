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
        # The TorchScript exporter prints whole graphs and warnings from C++, past sys.stdout.
        sink = os.open(os.devnull, os.O_WRONLY)
        stack.callback(os.close, sink)
        for number, stream in ((1, sys.stdout), (2, sys.stderr)):
            if stream is not None:
                stream.flush()
                original = os.dup(number)
                stack.callback(os.close, original)
                stack.callback(os.dup2, original, number)
                os.dup2(sink, number)
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(redirect_stderr(io.StringIO()))
        yield
