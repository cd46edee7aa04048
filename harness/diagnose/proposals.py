"""What `fix` may try for a diagnosed finding, the narrowest first. None of it is verified yet."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from harness.artifact import rewrites
from harness.artifact.file import Artifact
from harness.artifact.graphs import FX_NOTE
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import save_graph
from harness.core.bisecting import fewest
from harness.core.findings import Finding
from harness.core.recipe import Remedy, of_kind
from harness.diagnose.context import DiagnosisContext
from harness.diagnose.symptom import Symptom
from harness.exporters.control_flow.patching import places_in, remedy_at
from harness.exporters.exporter import Settings
from harness.exporters.internals import decomposing
from harness.exporters.registry import EXPORTERS
from harness.exporters.remedies import LONGEST_EXAMPLE, WAYS, functions_for
from harness.exporters.switches import avoids, switches_of
from harness.model.inputs.axes import sizes_in

Proposal = tuple[Remedy, ...]
_FEW_OPERATORS = 8
_NO_KERNEL = ("load-error", "invalid-model")
_OPSETS = 13, 16, 17, 18  # those that gave operators what PyTorch needs


@dataclass(frozen=True)
class Lead:
    """A diagnosed finding. `culprits` are the parts of the exporter's optimizer at fault."""

    finding: Finding
    file: Artifact | None
    symptom: Symptom | None
    culprits: tuple[str, ...] = ()


def narrow_proposals(bench: DiagnosisContext, lead: Lead) -> Iterator[Proposal]:
    """They keep the exporter, the opset and, but for lifted state, the ports."""
    finding, settings = lead.finding, bench.settings
    if finding.cause == "lower-precision":  # which no file can change
        return
    yield from ((remedy,) for remedy in _for_the_declarations(finding))
    switches = [*switches_of(bench.setup.model.module)] if settings else []
    switches = [one for one in switches if settings and one not in settings.remedies]
    if settings:
        yield from _for_the_capture(bench, settings, lead, switches)
    if finding.stage != "capture" and finding.code not in ("tie", "name"):
        yield from _for_the_graph(bench, lead)
        yield from ((one,) for one in switches)


def _for_the_declarations(finding: Finding) -> Iterator[Remedy]:
    if finding.code in ("tie", "name"):
        yield Remedy("repair", "ties" if finding.code == "tie" else "ties and names")
    yield from (
        Remedy("declare", finding.subject, text) for row, text in finding.rows if row == "true"
    )
    if finding.cause == "checker" and "existing shape differ" in finding.headline:
        yield Remedy("declare", *rewrites.INNER_SHAPES)


def _for_the_capture(
    bench: DiagnosisContext, settings: Settings, lead: Lead, switches: list[Remedy]
) -> Iterator[Proposal]:
    finding = lead.finding
    if finding.cause == "exporter-raised":
        yield from filter(None, [_for_untranslated(bench, switches)])
        yield from ((one,) for one in switches if finding.stage == "capture")
    if finding.stage == "capture" or finding.code == "run-error":
        yield from _rewrites(bench, settings)
        yield from _larger_examples(bench, settings, lead)
    if bench.setup.behaviour.written and not settings.lift:
        yield (Remedy("lift", "state"),)
    if finding.stage == "capture" and lead.symptom and settings.exporter.decomposes:
        # PyTorch's own decomposition of an operator may take the example's sizes for granted.
        named = decomposing.operators_in((finding.diagnosis and finding.diagnosis.operator) or "")
        way = next(iter(WAYS))
        yield from ((Remedy("operator", name, way),) for name in named if functions_for(name, way))


def _for_the_graph(bench: DiagnosisContext, lead: Lead) -> Iterator[Proposal]:
    finding, settings = lead.finding, bench.settings
    if finding.stage == "runtime-opt" and lead.symptom and (edges := _fused(bench, lead.symptom)):
        yield tuple(Remedy("apart", *edge) for edge in edges)
    if bench.optimizer and bench.optimizer.run and lead.culprits:
        yield tuple(Remedy("rule", culprit) for culprit in lead.culprits)
    is_miswired = finding.cause == "checker" and re.search(
        "imension|shape differ|inconsistent type", finding.headline
    )
    if finding.code in _NO_KERNEL and finding.node and lead.file and not is_miswired:
        operator, types = rewrites.narrow_types(load_graph(lead.file.path), finding.node)
        ways = (
            f"{wide} in place of {narrow}" for narrow in types for wide in rewrites.WIDER[narrow]
        )
        yield from ((Remedy("widen", operator, way),) for way in ways)
    if bench.optimizer and finding.stage == "optimize":
        yield (Remedy("optimizer", bench.optimizer.switch),)
    if settings and settings.exporter.decomposes:
        yield from ((remedy,) for remedy in _other_ways(bench, settings, lead))


def broad_proposals(bench: DiagnosisContext, lead: Lead) -> Iterator[Proposal]:
    if (settings := bench.settings) is None or lead.finding.cause == "lower-precision":
        return
    exporter, asked = settings.exporter, settings.opset
    if bench.optimizer and lead.finding.stage is None:
        yield (Remedy("optimizer", bench.optimizer.switch),)
    others = [
        e for e in EXPORTERS.values() if e is not exporter and e.is_made_for(bench.setup.model)
    ]
    others += filter(None, [EXPORTERS.get(exporter.alternative or "")])
    may_switch = not of_kind(settings.remedies, "exporter")
    switch = [(Remedy("exporter", e.name),) for e in others if may_switch and e.is_present()]
    opsets = exporter.remedy_opsets[:1] if exporter.decomposes else ()
    if asked:
        opsets = tuple(sorted(n for n in {*_OPSETS, *exporter.remedy_opsets} if n > asked))
    if lead.finding.stage == "capture" or of_kind(settings.remedies, "opset"):
        opsets = ()
    newer = [(Remedy("opset", str(opset)),) for opset in opsets]
    yield from switch + newer if asked else newer + switch  # an opset that was asked for matters


def _for_untranslated(bench: DiagnosisContext, switches: list[Remedy]) -> Proposal:
    """One remedy for each operator that ONNX lacks, since each try is a whole export."""
    if not (bench.settings and bench.settings.exporter.decomposes):
        return ()
    found = []
    for operator in decomposing.untranslated(bench.unoptimised().error):
        own = (Remedy("operator", operator, way) for way in WAYS if functions_for(operator, way))
        avoiding = [one for one in switches if avoids(one, operator)]
        found += avoiding or [*own][:1]
    return tuple(one for one in dict.fromkeys(found) if one not in bench.settings.remedies)


def _rewrites(bench: DiagnosisContext, settings: Settings) -> Iterator[Proposal]:
    """Of the statement at which the capture stopped, or else of all that froze a size."""
    if settings.exporter.captures == "program":
        first = bench.setup.exports.get("real")
        exported = first if first and first.counts else bench.unoptimised()
        stopped, frozen = (
            [found for place in places if (found := remedy_at(*place))]
            for places in (places_in(exported.error), exported.counts)
        )
        wanted = dict.fromkeys(stopped[:1] or frozen)
        yield from filter(None, [tuple(one for one in wanted if one not in settings.remedies)])


def _larger_examples(bench: DiagnosisContext, settings: Settings, lead: Lead) -> Iterator[Proposal]:
    """Well past the size that fails, so that what is counted there, such as chunks, is several."""
    if lead.symptom is None or of_kind(settings.remedies, "example"):
        return
    axes = bench.setup.model.axes
    usual, failing = (sizes_in(axes, c) for c in (bench.setup.model.call, lead.symptom.trial.call))
    grown = {name: size for name, size in failing.items() if size > usual[name]}
    for sizes in {name: 2 * size + 1 for name, size in grown.items()}, grown:
        fits = all(sizes.get(a.symbol, 0) <= min(a.high, LONGEST_EXAMPLE) for a in axes)
        if sizes and fits:
            yield tuple(Remedy("example", name, str(size)) for name, size in sizes.items())


def _other_ways(bench: DiagnosisContext, settings: Settings, lead: Lead) -> Iterator[Remedy]:
    changed = {remedy.target for remedy in of_kind(settings.remedies, "operator")}
    suspects, translated = _suspects(bench, lead)
    for operator in (operator for operator in suspects if operator not in changed):
        for number, way in enumerate(WAYS):
            # An operator that is gone from the program was decomposed already.
            if (operator in translated or not number) and functions_for(operator, way):
                yield Remedy("operator", operator, way)


def _suspects(bench: DiagnosisContext, lead: Lead) -> tuple[list[str], set[str]]:
    """The operators to blame, and those that reach the translation whole."""
    plain, finding = bench.unoptimised(), lead.finding
    if plain.program is None:
        return decomposing.operators_at_fault(plain.error)
    nodes = {n.name: n for n in plain.program.graph.nodes if n.op == "call_function"}
    graph = load_graph(lead.file.path).graph if lead.file else ()
    notes = (n.metadata_props.get(FX_NOTE, "") for n in graph if n.name == finding.node)
    blamed = nodes.get(next(notes, "").partition(" ")[0].removeprefix("%"))
    named = decomposing.operators_in((finding.diagnosis and finding.diagnosis.operator) or "")
    # A wrong type or shape shows only in the node that reads it.
    near = [blamed, *blamed.all_input_nodes] if blamed else []
    translated = set(decomposing.operators_in(" ".join(str(n.target) for n in nodes.values())))
    near += nodes.values() if len(translated) <= _FEW_OPERATORS and not blamed else []
    found = (operator for node in near for operator in decomposing.lineage(node))
    return list(dict.fromkeys([*named, *found])), translated


def _fused(bench: DiagnosisContext, symptom: Symptom) -> list[rewrites.Edge]:
    """The fewest kinds of neighbour that must be kept apart for the fault to go."""

    def helps(edges: list[rewrites.Edge]) -> bool:
        graph, path = load_graph(symptom.file.path), bench.new_path()
        for edge in edges:
            rewrites.keep_apart(graph, edge)
        save_graph(graph, path)
        is_gone = symptom.is_in(symptom.run(replace(symptom.file, path=path))) is False
        for written in path.parent.iterdir():
            written.unlink()
        return is_gone

    edges = rewrites.edges_of(load_graph(symptom.file.path))
    return fewest(edges, helps) if helps(edges) else []
