"""Exporting a large model in a fork, so that the eager runs need not wait for it.

An export keeps one core busy. If the fork gives no file, the export is made again in this
process: only a failure here is the exporter's, and not the fork's.
"""

import gc
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import torch

from harness.core.budget import check_budget
from harness.core.forking import Fork
from harness.core.job import Job
from harness.core.progress import LOG, step
from harness.core.supervision import has_died_before, unsupervised_fork
from harness.core.threads import usable_cores
from harness.exporters.internals.reuse import is_plain_export, warm_up
from harness.exporters.producers import Exported, Producer
from harness.model.behaviour import Behaviour
from harness.model.isolation import threads_at_most
from harness.model.loading import Model

_DRIVERS = ("/dev/nvidia", "/dev/kfd")
_NEED_EAGER_RUNS = {"outputs", "state", "generated", "modes"}


class BackgroundExport:
    def __init__(self, job: Job, folder: Path) -> None:
        self._job, self._folder = job, folder / "head-start"
        self._fork: Fork[dict[str, Exported]] | None = None
        self._until_it_ends = ExitStack()

    def begin(self, producer: Producer, model: Model, behaviour: Behaviour) -> None:
        """Does nothing where a fork would not pay, or would not be safe."""
        job = self._job
        pays = behaviour.work.is_large and usable_cores() > 1 and _NEED_EAGER_RUNS & {*job.checks}
        is_safe = sys.platform == "linux" and producer.can_fork and not _has_opened_a_gpu()
        is_unwanted = job.isolate is False or is_plain_export() or has_died_before()
        if self._fork or is_unwanted or not (pays and is_safe):
            return

        def export() -> dict[str, Exported]:
            torch.set_num_threads(1)
            gc.freeze()  # a collection would copy each page that it walks
            LOG.disabled = True
            for mode in job.modes:
                (self._folder / mode).mkdir(parents=True)
            paths = {mode: self._folder / mode / "model.onnx" for mode in job.modes}
            return {mode: producer.produce(model, behaviour, mode, paths[mode]) for mode in paths}

        step("exporting, and running the model")
        if producer.settings and producer.settings.exporter.captures == "program":
            warm_up()
        with suppress(OSError):  # no room for another process
            fork = unsupervised_fork(export, job.timeout * len(job.modes))
            self._fork = self._until_it_ends.enter_context(closing(fork))
            self._until_it_ends.enter_context(threads_at_most(usable_cores() - 1))

    def finish(self, meanwhile: Callable[[Callable[[], bool]], None]) -> dict[str, Exported]:
        """The exports by mode. `meanwhile` gets a function that says whether there is time left."""
        if (fork := self._fork) is None:
            return {}
        meanwhile(lambda: fork.is_running)
        step("exporting")
        fork.wait(check_budget)
        exports = fork.result() or {}
        self.close()
        return {mode: exported for mode, exported in exports.items() if exported.artifact}

    def close(self) -> None:
        self._until_it_ends.close()


def _has_opened_a_gpu() -> bool:
    """`torch.cuda.is_available()` is enough to start the driver, which a fork cannot use."""
    with suppress(OSError):
        files = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
        return torch.cuda.is_initialized() or any(file.startswith(_DRIVERS) for file in files)
    return True
