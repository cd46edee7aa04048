"""A runtime other than onnxruntime, through its module of `adapters`."""

import functools
from typing import Any, ClassVar

from harness.core.errors import UsageError
from harness.core.providers import Provider, parse_runtime
from harness.runtime.process import Worker, worker_of
from harness.runtime.remote import InWorker
from harness.runtime.session import Abilities, Tuning


class Adapted(InWorker):
    """It always runs as it would be served, whatever the Tuning."""

    abilities: ClassVar = Abilities()

    def versions(self) -> dict[str, str]:
        other, greeting = self.worker.other, self.worker.greeting
        return {other.package: greeting["version"]} if other and "version" in greeting else {}

    def name_of(self, provider: Provider) -> str:
        return parse_runtime(provider)[0].name

    def why_unavailable(self, provider: Provider) -> str | None:
        assert provider.other is not None
        return _why_unavailable(worker_of(provider.other), provider)

    def request_for(self, provider: Provider, tuning: Tuning) -> dict[str, Any]:
        place = {"provider": provider.name, "device": provider.device}
        return {
            "do": "open",
            **place,
            "options": provider.own_options,
            "threads": tuning.threads,
        }


@functools.cache
def _why_unavailable(worker: Worker, provider: Provider) -> str | None:
    """Raises UsageError for an option that it does not take."""
    if provider.options and (reason := _why_unavailable(worker, Provider(provider.name))):
        return reason
    try:
        return worker.greeting.get("absent") or Adapted(worker).why_it_runs_nothing(provider)
    except UsageError as error:
        if provider.options:
            raise
        return str(error)  # it lacks the device
