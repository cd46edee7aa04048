"""Which runtime serves which provider."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import ClassVar

from harness.core.job import Job
from harness.core.providers import CPU, Provider
from harness.core.serving import PLAIN, SessionConfig
from harness.runtime import cuda_home
from harness.runtime.adapted import Adapted
from harness.runtime.builds import has_another_build
from harness.runtime.ort import OnnxRuntime
from harness.runtime.process import Worker, shared_worker, worker_of
from harness.runtime.session import AS_SHIPPED, Meanwhile, Runtime, Session, Tuning
from harness.runtime.specification import OnnxReference


class Runtimes(Runtime):
    """Hands each call to the runtime of its provider. `providers` are those that a job names."""

    abilities: ClassVar = OnnxRuntime.abilities

    def __init__(
        self,
        python: object,
        serving: SessionConfig,
        providers: Sequence[Provider],
        apart: ExitStack | None = None,
    ) -> None:
        self._python, self._serving, self._providers = python, serving, providers
        self._apart, self._made = apart, dict[Worker, Runtime]()
        self._last = self.of(CPU)

    def of(self, provider: Provider) -> Runtime:
        if provider.other:
            worker = worker_of(provider.other)
        else:
            worker = shared_worker(
                cuda_home.cuda_home() if self._is_away(provider) else self._python
            )
        if worker not in self._made:
            made = Adapted(worker) if worker.other else OnnxRuntime(worker, self._serving)
            self._made[worker] = self._apart.enter_context(made.apart()) if self._apart else made
        return self._made[worker]

    def _is_away(self, provider: Provider) -> bool:
        """A build or a library that the user has chosen wins."""
        is_chosen = self._python is not None or provider.library or has_another_build()
        return provider.name in ("cuda", "tensorrt") and not is_chosen and cuda_home.is_installed()

    def versions(self) -> dict[str, str]:
        versions = self.of(CPU).versions()
        for provider in self._providers:
            if provider.other:
                versions |= self.of(provider).versions()
            elif self._is_away(provider):
                versions["onnxruntime-gpu"] = self.of(provider).versions()["onnxruntime"]
        return versions

    def python_for(self, provider: Provider) -> str:
        return self.of(provider).python_for(provider)

    def name_of(self, provider: Provider) -> str:
        return self.of(provider).name_of(provider)

    def library_of(self, provider: Provider) -> str | None:
        return self.of(provider).library_of(provider)

    def devices(self, provider: Provider) -> list[str]:
        return self.of(provider).devices(provider)

    def why_unavailable(self, provider: Provider) -> str | None:
        return self.of(provider).why_unavailable(provider)

    def saturates(self) -> bool:
        return self.of(CPU).saturates()

    def open(
        self,
        path: Path,
        provider: Provider,
        timeout: float,
        tuning: Tuning = AS_SHIPPED,
        while_loading: Meanwhile = None,
    ) -> AbstractContextManager[Session]:
        self._last = self.of(provider)
        return self._last.open(path, provider, timeout, tuning, while_loading)

    def kept_open(self, path: Path, provider: Provider, timeout: float, tuning: Tuning) -> Session:
        return self.of(provider).kept_open(path, provider, timeout, tuning)

    def log(self) -> str:
        return self._last.log()

    @contextmanager
    def apart(self) -> Iterator[Runtime]:
        with ExitStack() as stack:
            yield Runtimes(self._python, self._serving, self._providers, stack)


def runtime_for(python: object = None, providers: Sequence[Provider] = ()) -> Runtime:
    """A worker starts when it is first needed."""
    return Runtimes(python, PLAIN, providers)


def runtime_of(job: Job) -> Runtime:
    """With the job's custom operators and session options."""
    serving = SessionConfig(job.custom_ops, job.session_options)
    return Runtimes(job.runtime_python, serving, job.providers)


def specification() -> Runtime:
    return OnnxReference(shared_worker())
