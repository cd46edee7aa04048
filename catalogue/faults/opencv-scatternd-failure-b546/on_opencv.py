"""Runs an ONNX file on OpenCV's dnn module."""

from __future__ import annotations

from typing import Any

import numpy as np

_SWITCHES = {"winograd": "enableWinograd", "fusion": "enableFusion"}


def _cv2() -> Any:
    try:
        import cv2
    except ImportError:
        raise LookupError("OpenCV is not installed: pip install opencv-python-headless") from None
    return cv2


def version() -> str:
    return str(_cv2().__version__)


class OpenCvNet:
    def __init__(
        self, path: str, outputs: list[str], device: str, options: dict[str, str], threads: int
    ) -> None:
        for key, value in options.items():
            if key.lower() not in _SWITCHES or value not in ("0", "1"):
                raise LookupError(f"OpenCV takes {' and '.join(_SWITCHES)}, as 0 or 1; got {key}")
        _cv2().setNumThreads(threads or -1)
        self._net, self._outputs = _cv2().dnn.readNetFromONNX(path), outputs
        if self._net.empty():
            raise RuntimeError("it read no layer")
        for key, value in options.items():
            getattr(self._net, _SWITCHES[key.lower()])(value == "1")

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        for name, array in feeds.items():
            # Or it takes the last of three axes for an image's channels.
            self._net.setInput(_cv2().Mat(array, wrap_channels=False), name)
        return [np.array(result) for result in self._net.forward(self._outputs)]


load = OpenCvNet
