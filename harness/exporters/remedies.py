"""Applying the remedies of a recipe: some while the exporter runs, and the rest to its file."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.artifact import rewrites
from harness.artifact.bind import bind
from harness.artifact.file import Record, data_files
from harness.artifact.restoring.steps import repair_graph
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import LAYOUTS, Storage, save_graph
from harness.core.errors import FaultError, UsageError, unknown
from harness.core.recipe import OF_THE_FILE, Remedy, of_kind
from harness.core.schema import Schema
from harness.exporters.exporter import Settings
from harness.exporters.internals import decomposing
from harness.exporters.internals.decomposing import Function
from harness.exporters.internals.optimizer import optimizer_without
from harness.exporters.internals.translations import translation_of
from harness.exporters.replacements.table import replacement_of
from harness.model.behaviour import Behaviour
from harness.model.loading import Model
from harness.reference.resize import resize

LONGEST_EXAMPLE = 2**14
# Ours comes first: it exists only where PyTorch's own are not enough.
WAYS: dict[str, Callable[[Any], Function | None]] = {
    "a replacement in plain PyTorch": replacement_of,
    "PyTorch's decomposition": decomposing.decomposition_of,
    "PyTorch's composite kernel": decomposing.composite_of,
    "PyTorch's reference": decomposing.reference_of,
    "a translation of our own": translation_of,
}


def functions_for(operator: str, way: str) -> dict[Any, Function]:
    if way not in WAYS:
        raise unknown("way in the recipe", way, WAYS)
    found = {overload: WAYS[way](overload) for overload in decomposing.overloads_of(operator)}
    return {overload: function for overload, function in found.items() if function}


@contextmanager
def while_exporting(remedies: Sequence[Remedy]) -> Iterator[None]:
    ways: dict[Any, Function] = {}
    for remedy in of_kind(remedies, "operator"):
        ways |= functions_for(remedy.target, remedy.way)
    with ExitStack() as stack:
        if ways:
            stack.enter_context(decomposing.decomposing(ways))
        if rules := [remedy.target for remedy in of_kind(remedies, "rule")]:
            stack.enter_context(optimizer_without(rules))
        yield


def with_example_of(remedies: Sequence[Remedy], model: Model) -> Model:
    """A capture takes some things about its example's sizes for granted, such as a single chunk."""
    sizes = {remedy.target: int(remedy.way) for remedy in of_kind(remedies, "example")}
    if not sizes:
        return model
    for name, size in sizes.items():
        if name not in (symbols := [axis.symbol for axis in model.axes]):
            raise unknown("axis in the recipe", name, symbols)
        if size > LONGEST_EXAMPLE:
            raise UsageError(f"The recipe's {name}={size} is above the limit of {LONGEST_EXAMPLE}.")
    return replace(model, call=resize(model.call, model.axes, sizes, seed=0))


@contextmanager
def mended(path: Path, settings: Settings, model: Model, behaviour: Behaviour) -> Iterator[Path]:
    """Yields the path to export to. If a file comes of that, it is at `path` afterwards."""
    remedies = settings.remedies
    if model.is_fake and of_kind(remedies, "repair", "rule", "example"):
        raise UsageError("This recipe repairs, optimizes or resizes, so it needs the real model.")
    with while_exporting(remedies):
        if not of_kind(remedies, *OF_THE_FILE):
            yield path
            return
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            yield (first := Path(scratch, path.name))
            if first.exists():
                rewrite_file(first, path, remedies, model, behaviour, settings.layout)


def rewrite_file(
    source: Path,
    target: Path,
    remedies: Sequence[Remedy],
    model: Model,
    behaviour: Behaviour,
    storage: Storage | None = None,
) -> None:
    """`target` is in another folder. It keeps its weights beside it if `source` does."""
    graph, storage = load_graph(source), storage or Storage()
    if data_files(graph) and not storage.layout:
        storage = replace(storage, layout=LAYOUTS[0])
    for remedy in of_kind(remedies, "repair"):
        try:
            schema = bind(graph, model, behaviour, Record.read_from(graph), in_model_order=False)
        except FaultError:
            schema = Schema((), ())
        repair_graph(graph, schema, model, behaviour, with_names=remedy.target != "ties")
    for remedy in of_kind(remedies, "declare"):
        rewrites.declare(graph, remedy.target, remedy.way)
    for remedy in of_kind(remedies, "widen"):
        wide, _, narrow = remedy.way.partition(" in place of ")
        rewrites.widen(graph, [remedy.target], narrow, wide)
    for remedy in of_kind(remedies, "apart"):  # last, since the others make new neighbours
        rewrites.keep_apart(graph, (remedy.target, remedy.way))
    save_graph(graph, target, storage)
