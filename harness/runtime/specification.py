"""`onnx.reference`: the specification as code, which a diagnosis asks for a second opinion."""

from typing import Any, ClassVar

from harness.core.providers import CPU, Provider
from harness.runtime.remote import InWorker
from harness.runtime.session import Abilities, Tuning
from harness.runtime.worker.wire import REFERENCE


class OnnxReference(InWorker):
    # It is written for clarity, and takes minutes over a large convolution.
    abilities: ClassVar = Abilities(patience=20)

    def name_of(self, provider: Provider) -> str:
        return REFERENCE

    def why_unavailable(self, provider: Provider) -> str | None:
        return None if provider == CPU else "onnx.reference runs only on the CPU"

    def request_for(self, provider: Provider, tuning: Tuning) -> dict[str, Any]:
        return {"do": "interpret", "provider": REFERENCE}
