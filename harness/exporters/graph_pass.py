"""Judging a tool's graph pass: the export goes through it, and is then judged like any file."""

import re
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
from harness.core.wording import message
from harness.exporters.producers import Exported, adopt
from harness.model.isolation import isolated
from harness.reference.trials import Reference
from harness.report.results import Result

GraphPass = Callable[[Any], Any]

# What a diagnosis says of any file made elsewhere, and is beside the point for a pass.
_MOOT = re.compile(r"\n  (stage   undecided|next    export again)[^\n]*")
_INHERITED = "The export has this fault before the pass."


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


def attributed(result: Result, before: Iterable[Result]) -> Result:
    """A fault that the plain export has too is known."""
    place = result.mode, result.provider, result.check
    same = [r for r in before if (r.mode, r.provider, r.check) == place]
    had = {(f.code, f.subject) for r in same for f in r.findings if f.severity == "error"}

    def attribute(finding: Finding) -> Finding:
        is_inherited = not finding.known and (finding.code, finding.subject) in had
        return replace(finding, known=_INHERITED) if is_inherited else finding

    if any(f.code == "export-error" and attribute(f).known for f in result.findings):
        why = f"the pass had no file to work on: {result.findings[0].message}"
        return replace(result, status="skipped", reason=why, findings=())
    return result.with_findings(map(attribute, result.findings))


def blamed(result: Result) -> Result:
    """The errors that are left after `attributed` are the pass's."""

    def blame(finding: Finding) -> Finding:
        if finding.severity != "error" or finding.known or finding.subject == "pass":
            return finding
        why = "optimize: the export does not have this fault before the pass"
        if finding.stage is not None:
            return replace(
                finding, message=message(finding.message, before="the pass, it is right")
            )
        text = message(_MOOT.sub("", finding.message), stage=why)
        details = finding.diagnosis and replace(finding.diagnosis, remedy=None)
        return replace(finding, message=text, stage="optimize", diagnosis=details)

    return replace(result, findings=tuple(map(blame, result.findings)))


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
