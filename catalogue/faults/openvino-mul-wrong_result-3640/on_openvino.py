"""Runs an ONNX file on OpenVINO's own API."""

from __future__ import annotations

import functools
import os
from typing import Any

import numpy as np

_PRECISIONS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}


@functools.cache
def _openvino() -> Any:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # or the import sends a usage event
    try:
        import openvino
    except ImportError:
        raise LookupError("OpenVINO is not installed: pip install openvino") from None
    return openvino


@functools.cache
def _core() -> Any:
    return _openvino().Core()


def version() -> str:
    return str(_openvino().__version__.partition("-")[0])


class OpenVinoModel:
    def __init__(
        self, path: str, outputs: list[str], device: str, options: dict[str, str], threads: int
    ) -> None:
        core, device = _core(), device.upper()
        if not any(found.startswith(device) for found in core.available_devices):
            raise LookupError(f"OpenVINO finds no {device}, only {core.available_devices}")
        settings = {"INFERENCE_NUM_THREADS": str(threads)} if threads and device == "CPU" else {}
        for key, value in options.items():
            name = "INFERENCE_PRECISION_HINT" if key.lower() == "precision" else key.upper()
            settings[name] = value.lower() if "PRECISION" in name else value
        try:
            model = core.compile_model(path, device, settings)
        except RuntimeError as error:
            if any(name in str(error) for name in settings):
                raise LookupError(f"OpenVINO refuses an option: {error}") from None
            raise
        chosen = model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.precision = _PRECISIONS.get(chosen, "float32")
        self._inputs = [(port.get_names(), port.get_element_type()) for port in model.inputs]
        self._request = model.create_infer_request()

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        openvino = _openvino()
        for index, (names, kind) in enumerate(self._inputs):  # it drops those that nothing reads
            array = next(feeds[name] for name in feeds if name in names)
            if kind == openvino.Type.bf16:
                tensor = openvino.Tensor(array.view(np.float16), array.shape, kind)
            else:
                tensor = openvino.Tensor(array)
            self._request.set_input_tensor(index, tensor)
        self._request.infer(share_outputs=True)
        return [_as_array(tensor) for tensor in self._request.output_tensors]


def _as_array(tensor: Any) -> Any:
    if tensor.element_type != _openvino().Type.bf16:
        return np.array(tensor.data)
    import ml_dtypes

    return np.array(tensor.data).view(ml_dtypes.bfloat16)


load = OpenVinoModel
