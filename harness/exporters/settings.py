"""What to export with, and what an exporter gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import onnx_ir as ir

from harness.artifact.storage.writing import LAYOUTS, Storage
from harness.core.schema import Key

ExportFunction = Callable[..., object]  # (model, args, kwargs, path)

EXPORTERS = ("dynamo", "torchscript", "legacy")
MODES = ("real", "fake")
LIFTS = ("state", "all")


@dataclass(frozen=True)
class Settings:
    exporter: str | ExportFunction = "dynamo"
    opset: int | None = None
    lift: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    storage: Storage = field(default_factory=Storage)

    @property
    def layout(self) -> Storage:
        """`storage`, with the exporter's own `external_data` option taken into account."""
        if self.options.get("external_data") and not self.storage.layout:
            return replace(self.storage, layout=LAYOUTS[0])
        return self.storage

    @property
    def exporter_name(self) -> str:
        if isinstance(self.exporter, str):
            return self.exporter
        return str(getattr(self.exporter, "__name__", "function")).strip("<>")


@dataclass
class Draft:
    """An export on its way to disk.

    `inputs` and `outputs` are the ports whose meaning the export itself settles. `pending` has
    the inputs that wait for a weight, each with that weight's names. `notes` tell the user of
    anything that we did to the model on its way to the exporter.
    """

    graph: ir.Model | None
    inputs: dict[str, Key] = field(default_factory=dict)
    outputs: dict[str, Key] = field(default_factory=dict)
    pending: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    program: Any = None  # what the dynamo exporter captured
