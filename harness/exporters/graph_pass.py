"""Judging a tool's graph pass: the export goes through it, and is then judged like any file."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from harness.artifact.file import save_graph
from harness.artifact.mapping import Hints
from harness.artifact.storage.reading import load_graph
from harness.core.errors import summarise
from harness.core.findings import Finding
from harness.core.schema import UNMATCHED, Port
from harness.exporters.producers import Exported, adopt
from harness.model.isolation import isolated
from harness.reference.trials import Reference

GraphPass = Callable[[Any], Any]


def name_of(graph_pass: GraphPass) -> str:
    return str(getattr(graph_pass, "__name__", type(graph_pass).__name__)).strip("<>")


def through(graph_pass: GraphPass, reference: Reference, before: Exported, path: Path) -> Exported:
    """The ports that keep their names keep their meaning."""
    if before.artifact is None:
        return before
    try:
        with isolated():
            save_graph(_apply(graph_pass, before.artifact.path), path)
    except (Exception, SystemExit) as error:
        text = f"the pass {name_of(graph_pass)} failed: {summarise(error)}"
        return Exported(findings=(Finding("export-error", "pass", text, stage="optimize"),))

    def keys(ports: Iterable[Port]) -> dict[str, Any]:
        return {port.name: port.key for port in ports if port.key != UNMATCHED}

    schema = before.artifact.schema
    after = adopt(reference, path, hints=Hints(keys(schema.inputs), keys(schema.outputs)))
    return replace(after, notes=tuple(dict.fromkeys((*before.notes, *after.notes))))


def _apply(graph_pass: GraphPass, path: Path) -> ir.Model:
    if isinstance(graph_pass, ir.passes.PassBase):
        return graph_pass(load_graph(path)).model
    given = onnx.load(path)
    result = graph_pass(given)
    if isinstance(result, ir.Model):
        return result
    if result is not None and not isinstance(result, onnx.ModelProto):
        raise TypeError(f"it returned a {type(result).__name__}, not a ModelProto or None")
    return ir.from_proto(given if result is None else result)
