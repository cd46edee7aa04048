"""`onnx.reference`: the specification as code, which a diagnosis asks for a second opinion."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar

from harness.core.providers import CPU, Provider
from harness.runtime.remote import InWorker
from harness.runtime.session import AS_SHIPPED, Abilities, Meanwhile, Session, Tuning
from harness.runtime.worker import REFERENCE


class OnnxReference(InWorker):
    # It is written for clarity, and takes minutes over a large convolution.
    abilities: ClassVar = Abilities(patience=20)

    def name_of(self, provider: Provider) -> str:
        return REFERENCE

    def why_unavailable(self, provider: Provider) -> str | None:
        return None if provider == CPU else "onnx.reference runs only on the CPU"

    def open(
        self,
        path: Path,
        provider: Provider,
        timeout: float,
        tuning: Tuning = AS_SHIPPED,
        while_loading: Meanwhile = None,
    ) -> AbstractContextManager[Session]:
        return self.session(
            path, {"do": "interpret", "provider": REFERENCE}, timeout, while_loading
        )
