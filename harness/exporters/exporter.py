"""What an exporter can do, what to export with, and what it gives back."""

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import onnx_ir as ir

from harness.artifact.storage.writing import LAYOUTS, Storage
from harness.core.recipe import Remedy
from harness.core.schema import Key
from harness.model import compat
from harness.model.behaviour import Behaviour
from harness.model.loading import Model

Takes = Literal["module", "script", "program"]

# Options that apply when a graph is saved, which we do and not the exporter.
_SAVING = ("external_data", "keep_initializers_as_inputs")


@dataclass(frozen=True)
class Optimizer:
    """An exporter's own, which the export option `switch` turns off. A diagnosis takes apart one
    that can `run` on a finished graph, and blames any other as a whole, by its `name`."""

    switch: str
    name: str | None = None
    run: Callable[[ir.Model], None] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Exporter:
    """The pipeline asks for one of these abilities, and never compares a name.

    Attributes:
        export: Returns a draft with the graph, or writes the path and returns a draft without.
        title: Its name in a sentence.
        opsets: All that it has, if those are few. `remedy_opsets` are worth a try after a fault.
        options: The export options that it takes, with their defaults.
        is_configurable: Whether it takes our settings and keeps the order of the ports.
        without_gradients: How to switch them off for a model with state.
        captures: What a diagnosis can run as its first stage, if anything.
        decomposes: Whether a remedy can have it write an operator out in others.
        recognises: Whether it wrote this graph, among those that torch wrote.
        stand_in, alternative: The exporter to try if this one is absent, and if it is wrong.
        is_made_for: Whether it is the own exporter of this model's library, and so worth a try.
    """

    name: str
    export: Callable[[Model, Behaviour, "Settings", Path], "Draft"]
    title: str | None = None
    is_present: Callable[[], bool] = lambda: True
    modes: tuple[str, ...] = ("real",)
    takes: tuple[Takes, ...] = ("module", "script", "program")
    opsets: tuple[int, ...] | None = None
    remedy_opsets: tuple[int, ...] = ()
    options: Callable[[], Mapping[str, Any]] = dict
    is_configurable: bool = True
    without_gradients: Callable[[], AbstractContextManager[Any]] = compat.without_gradients
    optimizer: Optimizer | None = None
    captures: Literal["program", "trace"] | None = None
    decomposes: bool = False
    recognises: Callable[[ir.Model], bool] = lambda graph: False
    stand_in: str | None = None
    alternative: str | None = None
    is_made_for: Callable[[Model], bool] = lambda model: False

    def __repr__(self) -> str:
        return f"the {self.title or self.name} exporter"


@dataclass(frozen=True)
class Settings:
    exporter: Exporter
    opset: int | None = None
    lift: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    storage: Storage = field(default_factory=Storage)
    remedies: tuple[Remedy, ...] = ()

    @property
    def key(self) -> str:
        """Equal for equal settings in any process, so objects count without their addresses."""
        return re.sub(r" at 0x[0-9a-f]+", "", repr(self))

    @property
    def layout(self) -> Storage:
        """`storage`, with the exporter's own `external_data` option taken into account."""
        if self.options.get("external_data") and not self.storage.layout:
            return replace(self.storage, layout=LAYOUTS[0])
        return self.storage

    @property
    def graph_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name not in _SAVING}

    @property
    def optimizer(self) -> Optimizer | None:
        """The exporter's, if it runs with these settings."""
        optimizer = self.exporter.optimizer
        is_on = optimizer and {**self.exporter.options(), **self.options}.get(optimizer.switch)
        return optimizer if is_on else None

    def without(self, optimizer: Optimizer | None) -> "Settings":
        if optimizer is None:
            return self
        return replace(self, options={**self.options, optimizer.switch: False})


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
