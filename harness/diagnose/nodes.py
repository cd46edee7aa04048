"""The first wrong node, by the most exact method that this file allows."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import onnx_ir as ir

from harness.artifact.file import Artifact
from harness.checks.file_runs import FileRun, feed
from harness.core.arrays import Array
from harness.core.errors import FaultError
from harness.core.findings import Point
from harness.core.schema import Schema
from harness.diagnose import tape, twin
from harness.diagnose.captured import ProgramSession
from harness.diagnose.culprit import Culprit, Origin, named_in, origin_of
from harness.diagnose.spans import first_that_mends, span_before
from harness.diagnose.stage import Blame
from harness.diagnose.stepwise import anchors_of, step_through
from harness.diagnose.symptom import Symptom
from harness.diagnose.values import Graph, Sketch, Values, ancestors
from harness.model.onnx_module import OnnxModule
from harness.runtime.session import AS_SHIPPED, Backend
from harness.verdict.expected import Expected, with_noise
from harness.verdict.judge import error_ratio

_SAME_NAMES = 0.8  # of the values; a graph with fewer is another export, whose names mislead


def feeds_of(symptom: Symptom, schema: Schema | None = None) -> dict[str, Array]:
    """What went in on the failing call, for its graph or for another of the same case."""
    call = symptom.evidence.call
    sent = symptom.seen.feeds[call - 1] if len(symptom.seen.feeds) >= call else {}
    by_key = {p.key: sent[p.name] for p in symptom.file.schema.inputs if p.name in sent}
    model, inputs = symptom.bench.reference.model, symptom.trial.calls[-1]
    feeds = {}
    for port in (schema or symptom.file.schema).inputs:
        is_sent = (
            port.key in by_key and str(getattr(by_key[port.key], "dtype", port.dtype)) == port.dtype
        )
        feeds[port.name] = by_key[port.key] if is_sent else feed(port, model, inputs)
    return feeds


class NodeSearch:
    def __init__(self, symptom: Symptom) -> None:
        self._symptom, self._bench = symptom, symptom.bench
        self.graph = Graph(symptom.bench, symptom.file.path)
        reference = self._bench.reference
        self._modules = {path for path, _ in reference.model.module.named_modules()}
        sizes = (
            sum(tensor.numel() for tensor in call.tensors().values())
            for call in (symptom.trial.calls[-1], reference.model.call)
        )
        self._growth = max(1.0, next(sizes) / max(next(sizes), 1)) ** 2
        ports = (p for p in symptom.file.schema.outputs if p.key == symptom.evidence.key)
        self._output = next((port.name for port in ports), "")

    def find(self, blame: Blame) -> Culprit | None:
        failure = self._symptom.seen.failure
        if self._symptom.evidence.key is None:
            node = named_in(failure.headline if failure else "", self.graph.nodes)
            if failure and failure.code != "timeout" and self._symptom.backend.provider.other:
                node = self._first_refused() or node  # its message may name any, or none
            return self._placed(Culprit(node, value=node.outputs[0].name)) if node else None
        if self._output not in self.graph.values:
            return None
        found = None
        if blame.stage == "runtime-opt":
            found = self._among_fusions()
        elif isinstance(module := self._bench.reference.model.module, OnnxModule):
            found = self._beside_the_reference(module)
        elif blame.witness:
            found = self._beside(*blame.witness)
        elif blame.stage != "capture" and not self._symptom.evidence.view:
            found = self._by_a_new_export()
        return self._placed(found or self._by_tape())

    def _first_refused(self) -> ir.Node | None:
        """The node with which the start of the graph no longer loads or runs."""
        nodes, symptom = self.graph.nodes, self._symptom

        def is_refused(last: int) -> bool:
            start = {*nodes[: last + 1]}
            ends = [
                str(value.name)
                for node in nodes[: last + 1]
                for value in node.outputs
                if value.name and not isinstance(value.type, ir.SequenceType)
                if value.is_graph_output() or not start.issuperset(value.consumers())
            ]
            try:
                self.graph.evaluate(ends, feeds_of(symptom), symptom.backend) if ends else None
            except FaultError:
                return True
            return False

        first = bisect_left(range(len(nodes)), True, key=is_refused)
        return nodes[first] if first < len(nodes) else None

    def by_program(self, program: Any, schema: Schema) -> Culprit | None:
        """`schema` is that of the graph which was made from the program."""
        anchors, symptom = anchors_of(program, self.graph), self._symptom
        if not anchors or self._bench.reference.randomness.draws:  # a step would draw anew
            return None
        wanted = set(anchors.values())
        names = [name for name in self.graph.values if name in wanted]
        values = Values(self.graph, names, feeds_of(self._symptom), symptom.backend, self._growth)

        def is_wrong(results: list[Array]) -> bool:
            step = {port.key: result for port, result in zip(schema.outputs, results, strict=False)}
            return bool(symptom.is_in(FileRun(symptom.trial, steps=[step] * symptom.evidence.call)))

        inputs = ProgramSession(program).inputs(feeds_of(self._symptom, schema))
        steps = step_through(program, inputs, anchors, values, is_wrong)
        found = self._at(steps.first, steps.shares)
        return found and replace(found, expected=steps.expected, sound=wanted - {steps.first})

    def _by_a_new_export(self) -> Culprit | None:
        bench = self._bench
        settings = bench.settings_of(self._symptom.file)
        if settings is None:
            return None
        attempt = bench.unoptimised() if bench.settings else bench.export(settings)
        if attempt.artifact is None:
            return None
        found, symptom = None, self._symptom
        if not self._bench.settings and symptom.is_in(symptom.run(attempt.artifact)) is False:
            found = self._beside(attempt.artifact, symptom.backend)
        if found is None and attempt.program is not None:
            found = self.by_program(attempt.program, attempt.artifact.schema)
        return found

    def _beside(self, file: Artifact, backend: Backend) -> Culprit | None:
        file = self._bench.setup.pairing(file).file
        other = self.graph if file == self._symptom.file else Graph(self._bench, file.path)
        names = [name for name in self.graph.values if name in other.values]
        if len(names) < _SAME_NAMES * len(self.graph.values) and not self._bench.settings:
            return None
        feeds = feeds_of(self._symptom, file.schema)
        right = Values(other, names, feeds, backend, self._growth).sketches()
        shares = twin.shares_between(right, self._sketches)
        return self._with_right(shares, other, feeds, backend)

    def _beside_the_reference(self, module: OnnxModule) -> Culprit | None:
        """By what the values hold, since a tool may rename them, or give a name to another."""
        file = self._bench.setup.pairing(Artifact(module.path, module.schema)).file
        other, feeds = Graph(self._bench, file.path), feeds_of(self._symptom, file.schema)
        right = Values(other, list(other.values), feeds, self._bench.cpu, self._growth).sketches()
        names = {entry: name for name, entry in tape.of_a_graph(other, right).items()}

        def in_full(entries: Sequence[tape.EagerValue]) -> list[Array]:
            wanted = [names[entry] for entry in entries]
            return [*other.evaluate(wanted, feeds, self._bench.cpu).values()] if wanted else []

        return self._by_content([*names], in_full)

    def _among_fusions(self) -> Culprit | None:
        """Exposing a value can undo the fusion that spoils it, so expose as few of the first
        values as it takes to keep the fault."""
        graph, backend, feeds = self.graph, self._symptom.backend, feeds_of(self._symptom)
        names = list(graph.values)
        if len(graph.slices(names, self._growth)) > 1:
            return None
        expected = self._symptom.trial.steps[-1][self._symptom.evidence.key]  # type: ignore[index]

        def exposing(start: int) -> dict[str, Array]:
            wanted = list(dict.fromkeys([*names[start:], self._output]))
            return graph.evaluate(wanted, feeds, backend, AS_SHIPPED)

        low, high = -1, len(names)
        while high - low > 1:
            middle = 0 if low < 0 else (low + high) // 2
            is_wrong = error_ratio(expected, exposing(middle)[self._output]) > 1
            low, high = (low, middle) if is_wrong else (middle, high)
        fused = {name: Sketch(array) for name, array in exposing(high).items()}
        return self._with_right(twin.shares_between(self._sketches, fused), graph, feeds, backend)

    def _with_right(
        self, shares: dict[str, float], other: Graph, feeds: Mapping[str, Array], backend: Backend
    ) -> Culprit | None:
        is_alike = backend == self._symptom.backend
        found = self._at(twin.first_wrong(self.graph, self._output, shares, is_alike), shares)
        if found is None or found.value is None:
            return None
        right = other.evaluate([found.value], feeds, backend)[found.value]
        return replace(found, expected=with_noise(right, right, []))

    def _at(self, name: str | None, shares: Mapping[str, float]) -> Culprit | None:
        if name is None:
            return None
        trail = [
            Point(str(self.graph.producer(value).name), share) for value, share in shares.items()
        ]
        sound = {value for value, share in shares.items() if share <= 1} - {name}
        return Culprit(self.graph.producer(name), value=name, sound=sound, trail=trail)

    @cached_property
    def _sketches(self) -> dict[str, Sketch]:
        names, backend = list(self.graph.values), self._symptom.backend
        return Values(self.graph, names, feeds_of(self._symptom), backend, self._growth).sketches()

    @cached_property
    def _records(self) -> list[tape.EagerValue]:
        return tape.record(self._bench.reference, self._symptom.trial.calls)

    def _by_tape(self) -> Culprit | None:
        reference = self._bench.reference
        records = [] if reference.behaviour.is_a_file else self._records

        def in_full(entries: Sequence[tape.EagerValue]) -> list[Array]:
            return tape.in_full(
                reference, self._symptom.trial.calls, [*map(records.index, entries)]
            )

        return self._by_content(records, in_full) if records else None

    def _by_content(
        self,
        records: Sequence[tape.EagerValue],
        in_full: Callable[[Sequence[tape.EagerValue]], list[Array]],
    ) -> Culprit:
        symptom, key = self._symptom, self._symptom.evidence.key
        assert key is not None
        result = Sketch(symptom.trial.steps[-1][key].value)
        aligned = tape.Alignment(records, result, self.graph, self._output, self._sketches)
        entry, name = first_that_mends(symptom, aligned, feeds_of(symptom), in_full) or (
            None,
            self._output,
        )
        first, span = aligned.first_lost(entry), span_before(self.graph, name, aligned.right)
        expected, shape = entry.expected if entry else None, self._sketches[name].shape
        if expected and expected.value.size == math.prod(shape):
            aligned.shares[name] = error_ratio(expected, self._sketches[name].data)
            expected = Expected(expected.value.reshape(shape), expected.noise.reshape(shape))
        else:
            expected = None
        node = self.graph.producer(name)
        if node.domain == "com.microsoft" and aligned.lost:
            # A fused kernel hides its steps, and shares its mask with layers that are right.
            first = entry or aligned.lost[-1]
            shared = ancestors([self.graph.values[right] for right in aligned.right])
            span = [one for one in span if one is node or one not in shared]
        origin = first.origin if first else Origin()
        return Culprit(node, origin, name, expected, aligned.right, aligned.trail(name), span)

    def _placed(self, found: Culprit | None) -> Culprit | None:
        """The eager run knows the line of a node that carries none."""
        if found is None or found.node is None or found.origin.source:
            return found
        origin = origin_of(found.node, self._modules)
        if self._bench.reference.behaviour.is_a_file:
            return replace(found, origin=origin)
        if origin.operator is not None:
            origin = self._innermost(origin)
        if origin.source is None:
            with suppress(FaultError):
                by_tape = self._by_tape() if self._symptom.evidence.key else None
                origins = [by_tape.origin] if by_tape else []
                inside = [r.origin for r in self._records if r.origin.module == origin.module]
                # With several operators in the scope, only a line that they share is sure.
                if len({known.source for known in inside}) == 1:
                    origins.append(replace(inside[0], operator=None) if inside[1:] else inside[0])
                fitting = (o for o in origins if origin.module in (None, o.module))
                origin = next(fitting, origin)
        return replace(found, origin=origin)

    def _innermost(self, origin: Origin) -> Origin:
        """The exporter notes the lines of `forward` methods, not of functions that they call."""
        kind = (origin.operator or "").removeprefix("aten.").partition(".")[0].replace("_", "")
        records = tape.record(self._bench.reference, self._symptom.trial.calls, calibrated=False)
        below = [
            r.origin
            for r in records
            if origin.source in (None, *r.callers) and r.origin.module == origin.module
        ]
        alike = [
            o for o in below if (o.operator or "").removeprefix("aten.").replace("_", "") == kind
        ]
        places = {(o.source, o.function) for o in alike or below}
        if len(places) != 1:
            return origin
        source, function = places.pop()
        return replace(origin, source=source, function=function)
