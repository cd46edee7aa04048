"""Shows the fault that bundle.json describes. It needs only numpy and the runtime.

usage: python repro.py [FOLDER] [--onnx FILE] [--library PATH ...]

Exits 1 while the fault is there, 0 once it is gone, and 2 if it cannot tell.
"""

from __future__ import annotations

import argparse
import ctypes
import importlib
import json
import pkgutil
import re
import runpy
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

FORMAT = 2
GONE, THERE, CANNOT_TELL = 0, 1, 2
_CHILD_SAW_IT = 3  # apart from 1, which Python gives for any exception

# The element types that numpy lacks. A bundle holds their bits.
ONNX_TYPES = {
    "bfloat16": 16,
    "float8_e4m3fn": 17,
    "float8_e4m3fnuz": 18,
    "float8_e5m2": 19,
    "float8_e5m2fnuz": 20,
}


# A bundle is data, so it may set no option that writes a file or loads one.
_NEAR_FILES = re.compile(
    r"file|path|dir|folder|dump|cache|profil|log|save|context|lib|config|prefix|debug|trace|stats",
    re.IGNORECASE,
)


def harmless(options: Any) -> dict[str, Any]:
    return {
        key: value
        for key, value in options.items()
        if not _NEAR_FILES.search(key) and re.fullmatch(r"[\w.,;:+ -]*", str(value))
    }


class ShownError(Exception):
    pass


def bind(ports: list[dict[str, Any]], names: list[str]) -> dict[str, dict[str, Any]]:
    """By name, and the user's own values by position where a new export has renamed them."""
    bound = {name: port for name in names for port in ports if name in port["names"]}
    free = [port for port in ports if port["role"] == "user" and port not in bound.values()]
    return {**dict(zip([name for name in names if name not in bound], free)), **bound}  # noqa: B905


def compare(what: str, expected: Any, allowed: Any, actual: Any, any_dtype: bool) -> None:
    import numpy as np

    if actual.shape != expected.shape:
        raise ShownError(f"{what} has shape {actual.shape}, and PyTorch gives {expected.shape}")
    if actual.dtype != expected.dtype and not any_dtype:
        raise ShownError(f"{what} is {actual.dtype}, and PyTorch gives {expected.dtype}")
    right = (actual == expected) | ((actual != actual) & (expected != expected)) | np.isinf(allowed)
    if expected.dtype.kind == "f":
        with np.errstate(all="ignore"):
            right = right | (np.abs(actual.astype(np.float64) - expected) <= allowed)
    if not right.all():
        index = tuple(int(i) for i in np.argwhere(~right)[0])
        raise ShownError(
            f"{what} differs in {int((~right).sum())} of {right.size} elements; "
            f"at {list(index)} it is {actual[index]}, and PyTorch gives {expected[index]}"
        )


def error_rms(expected: Any, actual: Any, counts: Any) -> float:
    """Whole numbers are either right or off by 1."""
    import numpy as np

    with np.errstate(all="ignore"):
        is_same = (actual == expected) | ((actual != actual) & (expected != expected))
        errors = actual.astype(np.float64) - expected if "float" in expected.dtype.name else 1.0
        squares = np.where(is_same | ~counts, 0, errors) ** 2
        return float(np.sqrt(squares.sum() / max(np.sum(counts), 1)))


def compare_as_a_whole(what: str, expected: Any, allowed: Any, actual: Any, most: float) -> None:
    """For a half or quantized file."""
    if actual.shape != expected.shape:
        raise ShownError(f"{what} has shape {actual.shape}, and PyTorch gives {expected.shape}")
    if not (error := error_rms(expected, actual, allowed == 0)) <= most:
        raise ShownError(
            f"{what} is off by {error:.3g} (root mean square), and may be by {most:.3g}"
        )


def library_called(name: str, given: list[str]) -> str:
    """One that the caller gave, or that of an installed package of onnxruntime's."""
    found = next((library for library in given if Path(library).name == name), None)
    if found is None and not (name.startswith("onnxruntime_") and name.isidentifier()):
        raise LookupError(f"it needs the library {name}. Give its path with --library")
    if found and not found.isidentifier():
        return str(Path(found).absolute())
    return str(importlib.import_module(name).get_library_path())


def load_cuda_libraries() -> None:
    """From where pip has put them. The CPU build, which a plugin joins, does not look there."""
    import onnxruntime

    if getattr(onnxruntime, "cuda_version", "") and hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()
        return
    for name in ("cudart", "cublasLt", "cublas", "nvrtc", "curand", "cufft", "cudnn"):
        for folder in sys.path:
            for library in Path(folder).glob(f"nvidia/*/lib/lib{name}.so.*"):
                with suppress(OSError):
                    ctypes.CDLL(str(library))


def add_plugin(about: dict[str, Any], settings: Any, given: list[str]) -> None:
    import onnxruntime

    provider, options = about["provider"], harmless(about["provider_options"])
    prefix = "onnxruntimeep" + provider.lower().replace("executionprovider", "")
    installed = [
        m.name for m in pkgutil.iter_modules() if m.name.replace("_", "").startswith(prefix)
    ]
    if not (name := about.get("plugin") or next(iter(installed), None)):
        raise LookupError(f"this onnxruntime has no {provider}")
    onnxruntime.register_execution_provider_library("plugin", library_called(name, given))
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider]
    if (number := int(options.get("device_id", 0))) >= len(devices):
        raise LookupError(f"{provider} finds no device here")
    settings.add_provider_for_devices([devices[number]], options)


def open_session(about: dict[str, Any], path: Path, libraries: list[str]) -> Any:
    import onnxruntime

    provider, options = about["provider"], harmless(about["provider_options"])
    onnxruntime.set_default_logger_severity(4)
    if "cuda" in provider.lower() or "tensorrt" in provider.lower():
        load_cuda_libraries()
    settings, providers = onnxruntime.SessionOptions(), [(provider, options)]
    if "plugin" in about or provider not in onnxruntime.get_available_providers():
        add_plugin(about, settings, libraries)
        providers = []
    spare = [Path(given).name for given in libraries if Path(given).name != about.get("plugin")]
    spare = spare if "plugin" in about or providers else []  # or it may be the provider's own
    for name in dict.fromkeys([*about.get("custom_ops", ()), *spare]):
        settings.register_custom_ops_library(library_called(name, libraries))
    served = harmless(about.get("job", {}).get("session_options", {}))
    level = "basic" if options.get("arithmetic") else options.get("level")
    if level and provider == "CPUExecutionProvider":
        served["graph_optimization_level"] = f"ORT_ENABLE_{level.upper()}"
    for key, value in served.items():
        if "." in key:
            settings.add_session_config_entry(key, value)
        else:
            choices = type(getattr(settings, key))
            setattr(settings, key, getattr(choices, value) if isinstance(value, str) else value)
    try:
        session = onnxruntime.InferenceSession(
            str(path), settings, providers=providers or None, enable_fallback=0
        )
    except Exception as error:
        raise ShownError(f"onnxruntime cannot load the file: {error}") from None
    if provider not in session.get_providers():
        raise LookupError(f"{provider} does not start here")
    return session


class AdaptedSession:
    """Another runtime, in the shape of onnxruntime's session."""

    def __init__(self, about: dict[str, Any], path: Path, adapters: Path) -> None:
        import onnx

        if not re.fullmatch(r"[a-z0-9]+", about["runtime"]):
            raise LookupError("it names no runtime")
        graph = onnx.load(path, load_external_data=False).graph
        stored = {tensor.name for tensor in graph.initializer}
        self.inputs = [
            SimpleNamespace(name=v.name, type="") for v in graph.input if v.name not in stored
        ]
        self.outputs = [SimpleNamespace(name=v.name, type="") for v in graph.output]
        load = runpy.run_path(str(adapters / f"on_{about['runtime']}.py"))["load"]
        device, options = about["provider"].partition("-")[2], harmless(about["provider_options"])
        try:
            self.loaded = load(str(path), [port.name for port in self.outputs], device, options, 0)
        except LookupError:
            raise
        except Exception as error:
            raise ShownError(f"{about['runtime']} cannot load the file: {error}") from None

    def get_inputs(self) -> list[Any]:
        return self.inputs

    def get_outputs(self) -> list[Any]:
        return self.outputs

    def get_overridable_initializers(self) -> list[Any]:
        return []

    def call(self, feeds: dict[str, Any], dtypes: dict[str, str]) -> dict[str, Any]:
        results = self.loaded.run({n: a.view(dtypes.get(n, a.dtype)) for n, a in feeds.items()})
        bits = (a.view(f"u{a.itemsize}") if a.dtype.name in ONNX_TYPES else a for a in results)
        return dict(zip((port.name for port in self.outputs), bits))  # noqa: B905


def call_once(session: Any, feeds: dict[str, Any], dtypes: dict[str, str]) -> dict[str, Any]:
    """`dtypes` has the real dtype of each feed that is bits. Such results are bits too."""
    if isinstance(session, AdaptedSession):
        return session.call(feeds, dtypes)
    import numpy as np
    from onnxruntime import OrtValue

    for name, dtype in dtypes.items():
        feeds[name] = OrtValue.ortvalue_from_numpy_with_onnx_type(feeds[name], ONNX_TYPES[dtype])
    ports = session.get_outputs()
    odd = [port.name for port in ports if "bfloat16" in port.type or "float8" in port.type]
    plain = [port.name for port in ports if port.name not in odd]
    results = dict(zip(plain, session.run(plain, feeds))) if plain else {}  # noqa: B905
    if odd:
        values = {
            n: v if n in dtypes else OrtValue.ortvalue_from_numpy(v) for n, v in feeds.items()
        }
        for name, value in zip(odd, session.run_with_ort_values(odd, values)):  # noqa: B905
            bits = np.empty(value.shape(), "uint16" if "bfloat16" in value.data_type() else "uint8")
            ctypes.memmove(bits.ctypes.data, value.data_ptr(), bits.nbytes)
            results[name] = bits
    return results


def run(
    about: dict[str, Any], folder: Path, path: Path, libraries: list[str], adapters: Path
) -> None:
    import numpy as np

    arrays: dict[str, Any] = {}
    for name in ("data.npz", "weights.npz"):
        if (folder / name).exists():
            with np.load(folder / name, allow_pickle=False) as stored:
                arrays.update(stored)
    for port in about["inputs"]:
        if port["id"] not in arrays and f"call1_{port['id']}" not in arrays:
            raise LookupError(f"{'data' if port['role'] == 'user' else 'weights'}.npz is missing")
    runtime = about.get("runtime")
    session = (
        AdaptedSession(about, path, adapters) if runtime else open_session(about, path, libraries)
    )
    needed = [port.name for port in session.get_inputs() if not port.type.startswith("optional")]
    own = {name for port in about["inputs"] for name in port["names"]}
    spare = (*session.get_inputs(), *session.get_overridable_initializers())
    inputs = bind(about["inputs"], needed + [p.name for p in spare if p.name in own - {*needed}])
    if unknown := [name for name in needed if name not in inputs]:
        raise LookupError(f"it has nothing for the input {unknown[0]}. Is it the same model?")
    carried = about.get("carried", {})
    names = [port.name for port in session.get_outputs()]
    outputs = bind(about["outputs"], names)
    values: dict[str, Any] = {}
    for call in range(1, about["calls"] + 1):
        feeds, dtypes = {}, {}
        for name, port in inputs.items():
            stored = port["id"] if port["id"] in arrays else f"call{call}_{port['id']}"
            feeds[name] = values.get(port["successor"], arrays[stored])
            if stored in carried:
                dtypes[name] = carried[stored]
        try:
            results = call_once(session, feeds, dtypes)
        except Exception as error:
            if "Invalid rank" in str(error) and path != folder / str(about["onnx"]):
                raise LookupError(
                    f"the file takes other inputs. Is it the same model? {error}"
                ) from None
            raise ShownError(f"on call {call}, {runtime or 'onnxruntime'} fails: {error}") from None
        values = {port["id"]: results[name] for name, port in outputs.items()}
    for port in about["outputs"]:
        if f"expected_{port['id']}" in arrays:
            what = repr(port["source"]) + f" of call {about['calls']}" * (about["calls"] > 1)
            if port["id"] not in values:
                raise ShownError(f"{what} is not returned by the file")
            actual = values[port["id"]]
            actual = actual[port["item"]] if isinstance(actual, list) else actual
            expected, allowed = (arrays[f"{kind}_{port['id']}"] for kind in ("expected", "allowed"))
            if dtype := carried.get(f"expected_{port['id']}"):
                table = arrays[f"values_{dtype}"]
                if actual.dtype != expected.dtype:
                    raise ShownError(f"{what} is {actual.dtype}, and PyTorch gives {dtype}")
                expected, actual = table[expected], table[actual]
            if "most_rms" in about:
                compare_as_a_whole(what, expected, allowed, actual, about["most_rms"])
            else:
                compare(what, expected, allowed, actual, port["any_dtype"])
    if about["finding"]["code"] == "invalid-model":
        check(path)


def check(path: Path) -> None:
    try:
        import onnx
    except ImportError:
        raise LookupError("onnxruntime takes the file; install onnx to run its checker") from None
    try:
        onnx.checker.check_model(str(path), full_check=True)
    except Exception as error:
        raise ShownError(f"onnx.checker refuses the file: {error}") from None


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent)
    parser.add_argument("--onnx", type=Path, help="try this file in place of the reproducer's")
    parser.add_argument(
        "--library", action="append", default=[], help="a provider, or custom operators"
    )
    parser.add_argument(
        "--adapters", type=Path, default=Path(__file__).parent, help=argparse.SUPPRESS
    )
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args(argv)
    try:
        about = json.loads((given.folder / "bundle.json").read_text("utf-8-sig"))
        runtime = about.get("runtime", "onnxruntime")
        if about["format"] > FORMAT:
            raise LookupError(f"it has format {about['format']}, and this script reads {FORMAT}")
        if not (given.onnx or about["onnx"]):
            raise LookupError("the export failed, so there is no ONNX file")
        path = given.onnx or given.folder / about["onnx"]
        if not path.is_file():
            raise LookupError(f"{path} is missing")
        if about.get("is_pinned") and path != given.folder / about["onnx"]:
            raise LookupError("another file of a random model would draw other noise; use verify")
        if given.child:
            run(about, given.folder, path, given.library, given.adapters)
            return GONE
        # In a process of its own, so that a crash or a hang is a result too.
        command = [sys.executable, __file__, str(given.folder), "--onnx", str(path), "--child"]
        command += [f"--library={library}" for library in given.library]
        command += [f"--adapters={given.adapters}"]
        code = subprocess.run(command, timeout=about["timeout"], check=False).returncode
    except ShownError as fault:
        print(f"The bug is there: {fault}")
        return _CHILD_SAW_IT
    except subprocess.TimeoutExpired as error:
        print(f"The bug is there: {runtime} took more than {error.timeout:g} s")
        return THERE
    except Exception as error:
        reason = error if type(error) is LookupError else repr(error)
        print(f"Cannot replay {given.folder}: {reason}", file=sys.stderr)
        return CANNOT_TELL
    if code == GONE:
        print("The bug is gone.")
    elif code not in (_CHILD_SAW_IT, CANNOT_TELL):
        print(f"The bug is there: {runtime} crashed (exit status {code})")
    return code if code in (GONE, CANNOT_TELL) else THERE


if __name__ == "__main__":
    sys.exit(main())
