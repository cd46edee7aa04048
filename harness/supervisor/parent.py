"""The parent's side of the child that runs PyTorch and the exporter. It imports no torch."""

import atexit
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import psutil

from harness.core.errors import UsageError
from harness.core.job import Job
from harness.core.progress import LOG
from harness.core.stacks import Frame, frames_in
from harness.core.supervision import NO_STEP, WHOLE_CASE, Death, Mark, Marker, how_it_ended
from harness.core.threads import HUGE_PAGES

IS_SUPPORTED = os.name == "posix"
_GIB = 2**30
_USUAL_SHARE = 0.9  # of the machine's memory
_MOST_DEATHS = 6  # in one case
_POLL_SECONDS, _FAMILY_SECONDS, _GRACE_SECONDS = 0.05, 1, 1
# It imports nothing before it has its path, which with `-c` starts with the working directory.
_START = (
    "import sys; sys.path[:] = sys.argv[3:]; del sys.argv[3:]; "
    "from harness.supervisor.child import main; main()"
)
# It wakes when its pipe closes, so it cleans up however this process ends.
_GUARDIAN = """
while read line; do group=$line; done
[ -n "$group" ] && kill -9 "-$group" 2> /dev/null
rm -rf "$1" 2> /dev/null || { sleep 1; rm -rf "$1"; }
"""


@dataclass(frozen=True)
class Request:
    """`work` is called in the child, in the surroundings that the parent has now."""

    work: Callable[[], Any]
    deaths: Mapping[bytes, Death]
    folder: Path = field(default_factory=Path.cwd)
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    import_path: tuple[str, ...] = field(default_factory=lambda: tuple(map(str, sys.path)))


class ChildError(Exception):
    """The work raised neither a UsageError nor an ExportError. The text is its traceback."""


class Supervisor:
    """One warm child, and a new one after a death. Hold `lock` while using it or its `folder`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.folder = Path(tempfile.mkdtemp(prefix="onnx-parity-"))
        self._guardian = subprocess.Popen(
            ["/bin/sh", "-c", _GUARDIAN, "sh", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        self._child: subprocess.Popen[bytes] | None = None
        (self.folder / "marker").write_bytes(bytes(Marker.SIZE))
        with (self.folder / "marker").open("r+b") as file:
            self._marker = Marker(file.fileno())

    def run(
        self,
        work: Callable[[], Any],
        memory: float | None,
        deaths: dict[bytes, Death] | None = None,
    ) -> Any:
        """The result of `work`, which must pickle. `deaths` gains the steps that were fatal."""
        deaths = {} if deaths is None else deaths
        limit = memory * _GIB if memory else _USUAL_SHARE * psutil.virtual_memory().total
        with self.lock:
            for died in range(1, _MOST_DEATHS + 2):
                try:
                    kind, answer = self._attempt(Request(work, deaths), limit)
                except BaseException:
                    self._end_child(signal.SIGINT)
                    raise
                if kind == "done":
                    return answer
                if kind == "raised":
                    raise answer
                step, death = answer
                if step == NO_STEP or WHOLE_CASE in deaths:
                    break
                deaths[step if died < _MOST_DEATHS else WHOLE_CASE] = death
                LOG.debug("starting again, since the child %s", death.words)
        place = next((f" at {file}:{line}" for file, line, _ in death.stack), "")
        raise UsageError(f"The process that loads the case {death.words}{place}.")

    @property
    def has_child(self) -> bool:
        return self._child is not None

    def close(self) -> None:
        if self._child is not None:
            self._channel.close()  # which tells it to end
        self._end_child()
        self._guardian.communicate()

    def _attempt(self, request: Request, limit: float) -> tuple[str, Any]:
        child = self._started()
        self._marker.write(Mark())
        family, next_count = [process := psutil.Process(child.pid)], 0.0
        with suppress(EOFError, ConnectionError):
            self._channel.send(request)
            while child.poll() is None:
                if self._channel.poll(_POLL_SECONDS):
                    kind, content = self._channel.recv()
                    if kind != "log":
                        return kind, content
                    LOG.log(*content)
                    continue
                if (mark := self._marker.read()).deadline < time.monotonic():
                    words = "was stopped after {timeout:g} s"  # only the child knows the limit
                    return "died", (mark.timed, Death("timeout", words, self._stop_with_stack()))
                if time.monotonic() > next_count:
                    with suppress(psutil.Error):
                        family = [process, *process.children(recursive=True)]
                    next_count = time.monotonic() + _FAMILY_SECONDS
                if (largest := _largest_if_over(family, limit)) is process:
                    words = f"was stopped at the memory limit of {limit / _GIB:.3g} GiB"
                    return "died", (mark.step, Death("memory", words, self._stop_with_stack()))
                if largest is not None:  # onnxruntime or a rehearsal: the child tells of that
                    with suppress(psutil.Error):
                        largest.kill()
                    family.remove(largest)
        self._end_child(grace=10 * _GRACE_SECONDS)
        death = Death("crash", how_it_ended(child.returncode), self._stack())
        return "died", (self._marker.read().step, death)

    def _started(self) -> "subprocess.Popen[bytes]":
        """A child that died while idle is replaced here, so that no case gets the blame."""
        if self._child is None or self._child.poll() is not None:
            self._end_child()
            self._channel, theirs = Pipe()
            (self.folder / "stack").write_bytes(b"")
            import_path = map(str, sys.path)
            with theirs:
                self._child = subprocess.Popen(
                    [sys.executable, "-c", _START, str(theirs.fileno()), self.folder, *import_path],
                    stdin=subprocess.DEVNULL,
                    env={**HUGE_PAGES, **os.environ},
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # so that all which it starts ends with it
                )
            self._tell_guardian(self._child.pid)
        return self._child

    def _stop_with_stack(self) -> tuple[Frame, ...]:
        assert self._child is not None
        self._child.send_signal(signal.SIGUSR1)  # it prints its stack, and dies of the signal
        self._end_child()
        return self._stack()

    def _stack(self) -> tuple[Frame, ...]:
        return frames_in((self.folder / "stack").read_text("utf-8", "replace"))

    def _end_child(self, ask: int | None = None, grace: float = _GRACE_SECONDS) -> None:
        if (child := self._child) is None:
            return
        try:
            if ask is not None:
                child.send_signal(ask)
            with suppress(subprocess.TimeoutExpired):
                child.wait(grace)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            self._child = None
            self._tell_guardian("")
            self._channel.close()
            for link in self.folder.glob("leftovers/*"):
                shutil.rmtree(link.readlink(), ignore_errors=True)
                link.unlink()
            shutil.rmtree(self.folder / "scratch", ignore_errors=True)

    def _tell_guardian(self, group: int | str) -> None:
        assert self._guardian.stdin is not None
        with suppress(BrokenPipeError):
            self._guardian.stdin.write(f"{group}\n".encode())


def _largest_if_over(family: list[psutil.Process], limit: float) -> psutil.Process | None:
    if sum(memory_of(process) for process in family) <= limit:
        return None
    sizes = {process: memory_of(process, shares_with_forks=True) for process in family}
    return max(sizes, key=sizes.__getitem__) if sum(sizes.values()) > limit else None


def memory_of(process: psutil.Process, shares_with_forks: bool = False) -> int:
    """Mapped files are left out, since the system can drop their pages. It is slower to count
    only a share of each page that a fork has too."""
    with suppress(OSError):
        rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text() if shares_with_forks else ""
        if found := re.search(r"Pss_Anon: *(\d+) kB", rollup):
            return int(found[1]) * 1024
    with suppress(psutil.Error):
        memory = process.memory_info()
        return int(memory.rss - getattr(memory, "shared", 0))
    return 0


def wants_a_child(options: Mapping[str, Any], by_default: bool) -> bool:
    job = Job(isolate=options.get("isolate"), memory=options.get("memory"))
    is_asked = job.isolate or (job.isolate is None and job.memory is not None)
    if is_asked and not IS_SUPPORTED:
        raise UsageError("isolate and memory need Linux or macOS.")
    return is_asked or (job.isolate is None and by_default and IS_SUPPORTED)


_supervisors: dict[int, Supervisor] = {}


def shared_supervisor() -> Supervisor:
    """One for each process: a fork must not use its parent's child."""
    if os.getpid() not in _supervisors:
        _supervisors[os.getpid()] = Supervisor()
    return _supervisors[os.getpid()]


@atexit.register
def close_supervisor() -> None:
    if supervisor := _supervisors.pop(os.getpid(), None):
        supervisor.close()
