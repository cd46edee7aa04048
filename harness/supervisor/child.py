"""The supervised child: it does the work that its parent sends, one piece at a time."""

import faulthandler
import gc
import logging
import os
import resource
import signal
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from harness.core.errors import ExportError, UsageError
from harness.core.progress import LOG
from harness.core.supervision import Marker, Watch, watched_by
from harness.runtime import devices  # noqa: F401 it notes the shared temporary folder
from harness.runtime.process import shared_worker, stop_workers
from harness.supervisor.parent import ChildError, Request


def main() -> None:
    channel, folder = Connection(int(sys.argv[1])), Path(sys.argv[2])
    os.set_inheritable(channel.fileno(), False)
    _prepare_to_die(folder / "stack")
    with (folder / "marker").open("r+b") as file:
        marker = Marker(file.fileno())
    (folder / "scratch").mkdir(exist_ok=True)
    (folder / "leftovers").mkdir(exist_ok=True)
    tempfile.tempdir = str(folder / "scratch")  # which the parent clears after a death
    LOG.addHandler(_ToParent(channel))
    LOG.setLevel(logging.DEBUG)
    LOG.propagate = False
    threading.Thread(target=_start_onnxruntime, daemon=True).start()
    _import_torch()
    import_path: tuple[str, ...] = ()
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            request: Request = channel.recv()
            os.chdir(request.folder)
            _take_environment(dict(request.environment))
            if request.import_path != import_path:  # or the folders of its targets stay on it
                sys.path[:] = import_path = request.import_path
            with watched_by(Watch(marker, request.deaths, folder / "leftovers")):
                answer = _answer(request)
            with suppress(OSError, ValueError, AttributeError):
                sys.stdout.flush()
            channel.send(answer)
    stop_workers()
    os._exit(0)  # taking torch down in good order would cost a second


def _start_onnxruntime() -> None:
    with suppress(UsageError):  # whoever needs it gets the error
        shared_worker().greeting  # noqa: B018


def _import_torch() -> None:
    """Or torch would import its compiler within the first step's time limit."""
    gc.disable()  # an import makes no garbage, and collecting takes a fifth of its time
    try:
        import_module("torch._dynamo")
    finally:
        gc.freeze()
        gc.unfreeze()  # which leaves all in the oldest generation
        gc.enable()


def _answer(request: Request) -> tuple[str, Any]:
    try:
        return "done", request.work()
    except KeyboardInterrupt:
        raise
    except (UsageError, ExportError) as error:
        plain = (
            UsageError(str(error)) if isinstance(error, UsageError) else ExportError(error.finding)
        )
        vars(plain)["in_the_child"] = traceback.format_exc()  # its causes do not pickle
        return "raised", plain
    except BaseException:
        return "raised", ChildError(traceback.format_exc())


def _prepare_to_die(stack: Path) -> None:
    descriptor = os.open(stack, os.O_WRONLY)
    faulthandler.enable(descriptor, all_threads=False)
    faulthandler.register(signal.SIGUSR1, descriptor, all_threads=False, chain=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    with suppress(OSError):  # if Linux runs out of memory first, it should end this process
        Path("/proc/self/oom_score_adj").write_text("500")


def _take_environment(environment: dict[str, str]) -> None:
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)


class _ToParent(logging.Handler):
    def __init__(self, channel: Connection) -> None:
        super().__init__()
        self._channel, self._owner = channel, os.getpid()

    def emit(self, record: logging.LogRecord) -> None:
        if os.getpid() == self._owner:
            self._channel.send(("log", (record.levelno, "%s", record.getMessage())))
