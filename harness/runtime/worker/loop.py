"""Answer requests until the parent is gone."""

import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .adapter_server import AdapterServer
from .ort_server import Server
from .wire import MisuseError, receive, send


@contextmanager
def _memory_at_most(room: Any) -> Iterator[None]:
    """More than `room` further bytes are refused when they are asked for, before they are used."""
    if not room or sys.platform != "linux":
        yield
        return
    held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    usual = resource.getrlimit(resource.RLIMIT_DATA)
    limit = min(bound for bound in (held + room, 2**62, *usual) if bound >= 0)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, usual)


def _exit_with_parent(parent: int) -> None:
    """An idle worker sees its pipe close. One that is stuck in a kernel needs this."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever onnxruntime prints must not end up in a reply
    server = AdapterServer(sys.argv[1]) if sys.argv[1:] else Server()
    while True:
        try:
            request, tensors = receive(sys.stdin.buffer)
        except EOFError:
            return
        try:
            with _memory_at_most(request.get("room")):
                reply = getattr(server, request["do"])(request, tensors)
        except MisuseError as error:
            reply = {"misuse": str(error)}, []
        except Exception as error:
            text = "" if isinstance(error, MemoryError) else str(error)
            reply = {"error": text or type(error).__name__}, []
        send(replies, *reply)
