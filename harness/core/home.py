"""The folder for what outlasts a run, and belongs to no project."""

import os
from pathlib import Path


def home() -> Path:
    return Path(os.environ.get("ONNX_PARITY_HOME") or Path.home() / ".onnx-parity").absolute()
