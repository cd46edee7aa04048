"""onnxruntime, on the provider that was asked for and no other."""

import functools
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import onnx

from harness.core.errors import UsageError, unknown
from harness.core.providers import CPU, REAL_HALF, WIDE_SUMS, Provider
from harness.core.wording import short_name
from harness.runtime.builds import has_another_build
from harness.runtime.plugins import devices_of, installed_plugins, packages, plugin_for
from harness.runtime.process import Worker, shared_worker
from harness.runtime.remote import PROBE_SECONDS, InWorker
from harness.runtime.session import Abilities, Tuning

_CPU_OPTIONS = (
    "use_arena=0",
    "use_arena=1",
    "arithmetic=half",
    "sums=wide",
    "level=basic",
    "level=extended",
)
_KNOWN_PLUGINS = {"cuda": "CUDAExecutionProvider", "webgpu": "WebGpuExecutionProvider"}
_SUM_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
sum (uint8[1, 2] x) => (int32[1, 1] y) <int8[2, 1] w = {127, 127}> { y = MatMulInteger(x, w) }
"""


class OnnxRuntime(InWorker):
    abilities: ClassVar = Abilities(("ORT_ENABLE_EXTENDED", "ORT_ENABLE_BASIC", "ORT_DISABLE_ALL"))

    def versions(self) -> dict[str, str]:
        if self.python == sys.executable and not has_another_build():
            return {}
        greeting = self.worker.greeting
        return {"onnxruntime": greeting["onnxruntime"], "runtime-numpy": greeting["numpy"]}

    def name_of(self, provider: Provider) -> str:
        names = {short_name(name): name for name in self._home.greeting["all_providers"]}
        if plugin := plugin_for(self._home, provider):
            offered = [name for name, _ in devices_of(self._home, plugin).found]
            alike = [name for name in offered if short_name(name) == provider.name]
            return str([*alike, *offered, names.get(provider.name, provider.name)][0])
        if provider.name not in (names := _KNOWN_PLUGINS | names):
            raise unknown("provider", provider.name, sorted(names | installed_plugins(self._home)))
        for option in provider.options if provider.name == CPU.name else ():
            if "=".join(option) not in _CPU_OPTIONS:  # onnxruntime would ignore it
                raise unknown("option of the CPU provider", "=".join(option), _CPU_OPTIONS)
            if option in REAL_HALF.options and provider != REAL_HALF:
                raise UsageError(f"{REAL_HALF} takes no other option.")
        return str(names[provider.name])

    @property
    def _home(self) -> Worker:
        """Knows the environment, also for a runtime apart."""
        return shared_worker(self.python)

    def library_of(self, provider: Provider) -> str | None:
        plugin = plugin_for(self._home, provider)
        return plugin.library if plugin else None

    def why_unavailable(self, provider: Provider) -> str | None:
        return _probe(self._home, provider)

    def saturates(self) -> bool:
        return _saturates(self._home)

    def survey(self) -> list[Provider]:
        """The providers that are built in, installed or usual."""
        built_in = map(short_name, self._home.greeting["providers"])
        names = "cpu", *built_in, *installed_plugins(self._home), *_KNOWN_PLUGINS
        return [*map(Provider, dict.fromkeys(names))]

    def devices(self, provider: Provider) -> list[str]:
        found = devices_of(self._home, plugin_for(self._home, provider)).found
        return [device for name, device in found if name == self.name_of(provider)]

    def request_for(self, provider: Provider, tuning: Tuning) -> dict[str, Any]:
        place = {"provider": self.name_of(provider), "options": provider.all_options}
        served: dict[str, Any] = {
            "plugin": plugin_for(self._home, provider),
            **asdict(self.serving),
        }
        if provider == WIDE_SUMS:
            served["session_options"] |= {"session.x64quantprecision": "1"}
        # A fusion would skip the rounding between the nodes of a graph in real half arithmetic.
        level = "basic" if provider == REAL_HALF else dict(provider.options).get("level")
        if provider.name == CPU.name and level and not tuning.level:
            tuning = replace(tuning, level=f"ORT_ENABLE_{level.upper()}")
        return {"do": "open", "threads": tuning.threads, **place, **served, **asdict(tuning)}


@functools.cache
def _probe(worker: Worker, provider: Provider) -> str | None:
    """None if the provider really runs a graph. Being listed proves nothing."""
    name = (runtime := OnnxRuntime(worker)).name_of(provider)
    if plugin := plugin_for(worker, provider):
        if not (devices := devices_of(worker, plugin)).found:
            return f"{name} does not work here: {devices.why_none}"
    elif name not in worker.greeting["providers"]:
        return f"this build of onnxruntime has no {name}{_how_to_get(worker, provider)}"
    return None if provider.name == CPU.name else runtime.why_it_runs_nothing(provider)


@functools.cache
def _saturates(worker: Worker) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.parser.parse_model(_SUM_GRAPH), path := Path(folder, "sum.onnx"))
        with OnnxRuntime(worker).open(path, CPU, PROBE_SECONDS) as session:
            (total,) = session.run({"x": np.full((1, 2), 255, np.uint8)})
    return int(np.sum(total)) != 2 * 255 * 127


def _how_to_get(worker: Worker, provider: Provider) -> str:
    if provider.name in ("cuda", "tensorrt") and packages(worker)["has_gpu_build"]:
        return (
            ", though onnxruntime-gpu is installed: the CPU build has overwritten it. Uninstall "
            "both, and install onnxruntime-gpu again"
        )
    is_plugin = provider.name in _KNOWN_PLUGINS
    way = f", and no onnxruntime-ep-{provider.name} package is installed" * is_plugin
    return way + "; `onnx-parity install cuda` gets it" * (provider.name == "cuda")
