"""The requests that onnxruntime answers."""

import ctypes
import importlib
import json
import pkgutil
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from .reference import ReferenceSession
from .timing import timed
from .wire import (
    REFERENCE,
    Message,
    MisuseError,
    RawTensor,
    flatten,
    to_raw,
    unflatten,
)

_PLUGIN = "onnxruntime_ep_"
_NVIDIAS = ("cudart", "cublasLt", "cublas", "nvrtc", "curand", "cufft", "cudnn")

# ONNX element types that numpy lacks, with the unsigned integers that carry their bits.
_CARRIED = {
    "bfloat16": (16, "uint16"),
    "float8_e4m3fn": (17, "uint8"),
    "float8_e4m3fnuz": (18, "uint8"),
    "float8_e5m2": (19, "uint8"),
    "float8_e5m2fnuz": (20, "uint8"),
}


def _library_of(package: str) -> str:
    try:
        return str(importlib.import_module(package).get_library_path())
    except Exception as error:
        raise MisuseError(f"Cannot get a library from the package {package}: {error!r}.") from None


class Server:
    def __init__(self) -> None:
        # Not at the top: the worker of another runtime has no use for them.
        import numpy
        import onnxruntime

        self.np, self.ort = numpy, onnxruntime
        self.ort.set_default_logger_severity(3)
        self.session: Any = None
        self.profile: Any = None
        self.built_in = self.ort.get_available_providers()  # a plugin adds to that list
        self.registered: dict[str, set[str]] = {}

    def hello(self, request: dict[str, Any], tensors: list[RawTensor]) -> Message:
        return {
            "onnxruntime": self.ort.__version__,
            "numpy": self.np.__version__,
            "providers": self.built_in,
            "all_providers": [*self.ort.get_all_providers(), *self.built_in],
            "torch": "torch" in sys.modules,
        }, []

    def packages(self, request: dict[str, Any], tensors: list[RawTensor]) -> Message:
        """The plugins that are installed, and whether a GPU build is."""
        from importlib import metadata

        names = [found.name for found in pkgutil.iter_modules() if found.name.startswith(_PLUGIN)]
        has_gpu_build = any(True for _ in metadata.distributions(name="onnxruntime-gpu"))
        return {"plugins": sorted(names), "has_gpu_build": has_gpu_build}, []

    def devices(self, request: dict[str, Any], tensors: list[RawTensor]) -> Message:
        """Of a plugin, or else of the providers that are built in."""
        found = self._devices_of(request["plugin"]) if request["plugin"] else self._devices()
        listed = []
        for entry in found:
            about = entry.device.metadata
            name = about.get("Description") or entry.device.vendor or "unnamed"
            listed.append([entry.ep_name, f"{name} {entry.device.type.name}"])
        return {"devices": listed}, []

    def _devices(self) -> list[Any]:
        return self.ort.get_ep_devices() if hasattr(self.ort, "get_ep_devices") else []

    def _devices_of(self, plugin: list[str]) -> list[Any]:
        name, library = plugin
        if library not in self.registered:
            if not hasattr(self.ort, "register_execution_provider_library"):
                raise RuntimeError(f"onnxruntime {self.ort.__version__} cannot load plugins")
            self._preload(name)
            before = Counter(device.ep_name for device in self._devices())
            path = _library_of(library) if library.isidentifier() else library
            self.ort.register_execution_provider_library(f"{name}-{len(self.registered)}", path)
            self.registered[library] = {*(Counter(d.ep_name for d in self._devices()) - before)}
        return [device for device in self._devices() if device.ep_name in self.registered[library]]

    def open(self, request: dict[str, Any], tensors: list[RawTensor]) -> Message:
        self.session, self.profile = None, None
        provider, provider_options = request["provider"], request["options"]
        options, providers = self._options(request), None
        if request["plugin"]:
            found = [d for d in self._devices_of(request["plugin"]) if d.ep_name == provider]
            number = provider_options.get("device_id", "0")
            if not number.isdecimal() or int(number) >= len(found):
                raise RuntimeError(f"it has {len(found)} devices, so none is number {number}")
            options.add_provider_for_devices([found[int(number)]], provider_options)
        else:
            self._preload(provider)
            if self.ort.__version__.startswith("1.17."):  # NVIDIA_TF32_OVERRIDE serves there
                provider_options.pop("use_tf32", None)
            providers = [(provider, provider_options)]
        # Left on, onnxruntime answers a failure of the provider by retrying on the CPU.
        self.session = self.ort.InferenceSession(
            request["path"],
            options,
            providers,
            enable_fallback=0,
            disabled_optimizers=set(request["disabled"]),
        )
        self.session.disable_fallback()
        return {"providers": self.session.get_providers()}, []

    def _options(self, request: dict[str, Any]) -> Any:
        options = self.ort.SessionOptions()
        settings = {
            "enable_cpu_mem_arena": request["options"].get("use_arena") != "0",
            "intra_op_num_threads": request["threads"],
            **({} if request["is_timed"] else {"session.intra_op.allow_spinning": "0"}),
            **request["session_options"],
            **({"graph_optimization_level": request["level"]} if request["level"] else {}),
            **({"log_severity_level": 1} if request["verbose"] else {}),
        }
        if hasattr(self.ort.InferenceSession, "get_provider_graph_assignment_info"):
            settings["session.record_ep_graph_assignment_info"] = "1"
        elif request["provider"] != "CPUExecutionProvider":
            self.profile = tempfile.TemporaryDirectory()
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(self.profile.name, "profile"))
        for key, value in settings.items():
            if "." in key:
                options.add_session_config_entry(key, value)
            else:
                choices = type(getattr(options, key))
                setattr(options, key, getattr(choices, value) if isinstance(value, str) else value)
        for library in request["custom_ops"]:
            path = _library_of(library) if library.isidentifier() else library
            try:
                options.register_custom_ops_library(path)
            except Exception as error:
                raise MisuseError(f"{library} is no library of custom operators: {error}") from None
        return options

    def interpret(self, request: dict[str, Any], tensors: list[RawTensor]) -> Message:
        self.session, self.profile = None, None
        self.session = ReferenceSession(request["path"])
        return {"providers": [REFERENCE]}, []

    def _preload(self, provider: str) -> None:
        """CUDA's and cuDNN's libraries, where pip has put them."""
        if not any(word in provider.lower() for word in ("cuda", "tensorrt")):
            return
        if getattr(self.ort, "cuda_version", "") and hasattr(self.ort, "preload_dlls"):
            self.ort.preload_dlls()
            if "tensorrt" in provider.lower():
                with suppress(ImportError):  # that call leaves them out, and this import loads them
                    importlib.import_module("tensorrt_libs")
            return
        for name in _NVIDIAS:  # in the CPU build, which a plugin joins, that call does nothing
            for folder in sys.path:
                for library in Path(folder).glob(f"nvidia/*/lib/lib{name}.so.*"):
                    with suppress(OSError):  # the provider will say what it lacks
                        ctypes.CDLL(str(library))

    def nodes(self, request: dict[str, Any], tensors: list[RawTensor]) -> Message:
        """How many nodes each provider took. Without a record of that, a profile shows it."""
        counts: Counter[str] = Counter()
        if self.profile is None:
            for part in self.session.get_provider_graph_assignment_info():
                counts[part.ep_name] += len(part.get_nodes())
        else:
            events = json.loads(Path(self.session.end_profiling()).read_text())
            ran = {(e["name"], e["args"]["provider"]) for e in events if "provider" in e["args"]}
            counts.update(provider for _, provider in ran)
        return {"nodes": counts}, []

    def close(self, request: dict[str, Any], tensors: list[RawTensor]) -> Message:
        self.session, self.profile = None, None
        return {}, []

    def run(self, request: dict[str, Any], tensors: list[RawTensor]) -> Message:
        feeds = dict(zip(request["names"], unflatten(request["lengths"], tensors)))  # noqa: B905
        ports = (*self.session.get_inputs(), *self.session.get_outputs())
        if not any("bfloat16" in port.type or "float8" in port.type for port in ports):
            work = partial(self.session.run, None, {n: self._fed(v) for n, v in feeds.items()})
        elif hasattr(self.ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
            work = partial(self._run_carrying, feeds)
        else:
            return {"unsupported": "this onnxruntime's Python API has no bfloat16 or float8"}, []
        if count := request.get("timed"):
            return {"seconds": timed(work, count)}, []
        lengths, arrays = flatten(work())
        return {"lengths": lengths}, [a if isinstance(a, RawTensor) else to_raw(a) for a in arrays]

    def _fed(self, value: Any) -> Any:
        return [*map(self._to_array, value)] if isinstance(value, list) else self._to_array(value)

    def _run_carrying(self, feeds: dict[str, Any]) -> list[Any]:
        """One of onnxruntime's calls gives such tensors, and only the other gives sequences."""
        values = {
            name: self._fed(v) if isinstance(v, list) else self._to_ort_value(v)
            for name, v in feeds.items()
        }
        ports = self.session.get_outputs()
        carried = [p.name for p in ports if "bfloat16" in p.type or "float8" in p.type]
        plain = [port.name for port in ports if port.name not in carried]
        results = [*self.session.run(plain, values)] if plain else []
        if carried:
            results += map(self._from_ort_value, self.session.run_with_ort_values(carried, values))
        return [results[(plain + carried).index(port.name)] for port in ports]

    def _to_ort_value(self, raw: RawTensor) -> Any:
        if raw.dtype not in _CARRIED:
            return self.ort.OrtValue.ortvalue_from_numpy(self._to_array(raw))
        onnx_type = _CARRIED[raw.dtype][0]
        return self.ort.OrtValue.ortvalue_from_numpy_with_onnx_type(self._to_array(raw), onnx_type)

    def _from_ort_value(self, value: Any) -> RawTensor:
        for dtype, (onnx_type, carrier) in _CARRIED.items():
            if value.element_type() == onnx_type:
                size = int(self.np.prod(value.shape())) * self.np.dtype(carrier).itemsize
                return RawTensor(dtype, value.shape(), ctypes.string_at(value.data_ptr(), size))
        return to_raw(value.numpy())

    def _to_array(self, raw: RawTensor) -> Any:
        dtype = _CARRIED[raw.dtype][1] if raw.dtype in _CARRIED else raw.dtype
        return self.np.frombuffer(raw.data, dtype).reshape(raw.shape).copy()
