"""onnxruntime, on the provider that was asked for and no other."""

import functools
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import onnx

from harness.core.errors import FaultError, UsageError, unknown
from harness.core.providers import CPU, REAL_HALF, Provider
from harness.core.threads import thread_budget
from harness.core.wording import short_name
from harness.runtime.process import Worker
from harness.runtime.remote import InWorker
from harness.runtime.session import Abilities, Tuning

_CPU_OPTIONS = "use_arena=0", "use_arena=1", "arithmetic=half", "level=basic", "level=extended"
_PROBE_SECONDS = 120
_PROBE_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
probe (float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }
"""


class OnnxRuntime(InWorker):
    abilities: ClassVar = Abilities(("ORT_ENABLE_EXTENDED", "ORT_ENABLE_BASIC", "ORT_DISABLE_ALL"))

    def name_of(self, provider: Provider) -> str:
        names = {short_name(name): name for name in self.worker.greeting["all_providers"]}
        if provider.name not in names:
            raise unknown("provider", provider.name, sorted(names))
        for option in provider.options if provider.name == CPU.name else ():
            if "=".join(option) not in _CPU_OPTIONS:  # onnxruntime would ignore it
                raise unknown("option of the CPU provider", "=".join(option), _CPU_OPTIONS)
            if option in REAL_HALF.options and provider != REAL_HALF:
                raise UsageError(f"{REAL_HALF} takes no other option.")
        return str(names[provider.name])

    def why_unavailable(self, provider: Provider) -> str | None:
        return _probe(self.worker, provider)

    def request_for(self, provider: Provider, tuning: Tuning) -> dict[str, Any]:
        threads = thread_budget() or 0  # 0 leaves the choice to onnxruntime
        place = {"provider": self.name_of(provider), "options": provider.all_options}
        # A fusion would skip the rounding between the nodes of a graph in real half arithmetic.
        level = "basic" if provider == REAL_HALF else dict(provider.options).get("level")
        if provider.name == CPU.name and level and not tuning.level:
            tuning = replace(tuning, level=f"ORT_ENABLE_{level.upper()}")
        return {"do": "open", "threads": threads, **place, **asdict(tuning)}


@functools.cache
def _probe(worker: Worker, provider: Provider) -> str | None:
    """None if the provider really runs a graph. Being listed proves nothing."""
    name = (runtime := OnnxRuntime(worker)).name_of(provider)
    if name not in runtime.worker.greeting["providers"]:
        return f"this build of onnxruntime has no {name}"
    if provider.name == CPU.name:
        return None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "probe.onnx")
        onnx.save(onnx.parser.parse_model(_PROBE_GRAPH), path)
        try:
            with runtime.open(path, provider, _PROBE_SECONDS) as session:
                session.run({"x": np.eye(2, dtype=np.float32)})
        except FaultError as fault:
            return f"{name} does not work here: {fault}"
    return None
