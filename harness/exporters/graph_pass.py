"""Judging a tool's graph pass: the export goes through it, and is then judged like any file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from harness.artifact.mapping import Hints
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import Storage, save_graph
from harness.core.errors import summarise
from harness.core.findings import Finding
from harness.core.progress import step
from harness.core.schema import UNMATCHED, Key, Port
from harness.core.supervision import DiedError, supervised
from harness.core.wording import name_of
from harness.exporters.producers import Exported, Producer, adopt
from harness.model.behaviour import Behaviour
from harness.model.case import Case
from harness.model.isolation import isolated
from harness.model.loading import Model

GraphPass = Callable[[Any], Any]


@dataclass(frozen=True)
class Shipped:
    """A pass from the project's settings. It is a step on the way to the file that ships, and not
    the thing under test, so the export's own faults count too."""

    function: GraphPass

    def __call__(self, model: Any) -> Any:
        return self.function(model)


class AfterPass(Producer):
    def __init__(self, producer: Producer, graph_pass: GraphPass) -> None:
        self.graph_pass = graph_pass.function if isinstance(graph_pass, Shipped) else graph_pass
        self.producer, self.name = producer, f"{producer.name}+{name_of(self.graph_pass)}"
        self.settings, self.given = None, producer.given

    def fit(self, case: Case) -> Case:
        return self.producer.fit(case)

    def produce(self, model: Model, behaviour: Behaviour, mode: str, path: Path) -> Exported:
        (first := path.parent / "before").mkdir()
        before = self.producer.produce(model, behaviour, mode, first / path.name)
        path = path.with_name(f"{mode}-after-the-pass.onnx")
        return after_pass(self.graph_pass, before, model, behaviour, path)


def after_pass(
    graph_pass: GraphPass,
    before: Exported,
    model: Model,
    behaviour: Behaviour,
    path: Path,
    storage: Storage = Storage(),
) -> Exported:
    """Writes `path`. The ports that keep their names keep their meaning."""
    if before.artifact is None:
        return replace(before, before=before)
    step("applying the pass")
    who = f"the pass {name_of(graph_pass)}"
    try:
        with supervised(who, "optimize", path.name, model.describe_example), isolated():
            save_graph(_apply(graph_pass, before.artifact.path), path, storage)
    except DiedError as died:
        return Exported(findings=(replace(died.finding, subject="pass"),), before=before)
    except (Exception, SystemExit) as error:
        text = f"{who} failed: {summarise(error)}"
        failure = Finding("export-error", "pass", text, stage="optimize", cause="pass-raised")
        return Exported(findings=(failure,), before=before)
    schema = before.artifact.schema
    hints = Hints(_keys(schema.inputs), _keys(schema.outputs))
    after = adopt(model, behaviour, path, hints=hints)
    return replace(after, notes=(*before.notes, *after.notes), before=before)


def _keys(ports: Iterable[Port]) -> dict[str, Key]:
    return {port.name: port.key for port in ports if port.key != UNMATCHED}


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
