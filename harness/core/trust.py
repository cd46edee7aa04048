"""What someone else made is data: it runs no code, and writes nowhere, unless it is trusted."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.version import Version

from harness.core.errors import UsageError
from harness.core.progress import announce
from harness.core.wording import listed

SETTINGS = ("config.json", "adapter_config.json", "model_index.json")
TRUST_SWITCH = "ONNX_PARITY_TRUST_PICKLES"

_SAFE_FROM = 2, 6
_MARKS_OF_DATA = ("*.safetensors", "pytorch_model*.bin", "bundle.json")
# Arguments of the exporters that decide the graph. Others write reports and profiles.
_OF_THE_GRAPH = {
    *("optimize", "do_constant_folding", "keep_initializers_as_inputs", "external_data"),
    *("export_modules_as_functions", "autograd_inlining", "operator_export_type", "training"),
    *("fallback", "verbose", "op_level_debug"),
}


def is_model_folder(folder: Path) -> bool:
    return any((folder / name).is_file() for name in SETTINGS) or holds_data(folder)


def holds_data(folder: Path) -> bool:
    """It is a downloaded model or a bundle. A `config.json` alone may be any program's."""
    return any(any(folder.glob(mark)) for mark in (*_MARKS_OF_DATA, *SETTINGS[1:]))


def stored_export_options(options: Any, origin: str) -> Any:
    """Those that a recipe or a bundle may set."""
    if not isinstance(options, Mapping):
        return options  # the Job refuses it
    if spare := sorted(options.keys() - _OF_THE_GRAPH):
        announce([f"left out export options of {origin} that decide no graph: {listed(spare)}"])
    return {name: value for name, value in options.items() if name in _OF_THE_GRAPH}


def check_unpickling(path: Path, torch_version: str) -> None:
    if Version(torch_version).release < _SAFE_FROM and os.environ.get(TRUST_SWITCH) != "1":
        raise UsageError(
            f"{path} holds a pickle, and before torch 2.6 a pickle can run code even with "
            "weights_only=True (CVE-2025-32434). Use safetensors or a newer torch, or set "
            f"{TRUST_SWITCH}=1 if you trust the file."
        )
