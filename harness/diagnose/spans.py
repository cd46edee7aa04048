"""The nodes that hold a fault, shown by putting right values in: after them the graph is right."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from harness.checks.file_runs import FileRun
from harness.core.arrays import Array, same_bits
from harness.core.errors import FaultError
from harness.diagnose.symptom import Symptom
from harness.diagnose.tape import Alignment, EagerValue
from harness.diagnose.values import Graph, Sketch, Switches, ancestors
from harness.verdict.judge import error_ratio

_FIRST = 12  # lost values that are all tried; of the rest, as many again


def first_that_mends(
    symptom: Symptom,
    aligned: Alignment,
    feeds: Mapping[str, Array],
    in_full: Callable[[Sequence[EagerValue]], Sequence[Array]],
) -> tuple[EagerValue, str] | None:
    """The first lost value that makes the output or a later lost value right, and its place.
    The output alone would not do, since the same fault may come again in each layer."""
    places = {entry: names for entry in aligned.lost if (names := aligned.places_for(entry))}
    # The many steps that a fused attention hides would use up the tries before its result.
    if name := aligned.first_attention():
        shape = aligned.sketches[name].shape
        alike = [entry for entry in aligned.lost if entry.sketch.shape == shape][: 2 * _FIRST]
        from_there = {entry: [*dict.fromkeys([name, *places.get(entry, ())])] for entry in alike}
        if found := _first_among(from_there, symptom, aligned, feeds, in_full):
            return found
    return _first_among(places, symptom, aligned, feeds, in_full)


def _first_among(
    places: Mapping[EagerValue, Sequence[str]],
    symptom: Symptom,
    aligned: Alignment,
    feeds: Mapping[str, Array],
    in_full: Callable[[Sequence[EagerValue]], Sequence[Array]],
) -> tuple[EagerValue, str] | None:
    key, graph = symptom.evidence.key, Graph(symptom.bench, symptom.file.path)
    assert key is not None
    entries = [*places]
    # A fault shows soon, unless a skip connection carries it past.
    entries[_FIRST:] = entries[_FIRST :: len(entries) // _FIRST + 1]
    sketches = {name: aligned.sketches[name] for entry in entries for name in places[entry]}
    watched = [*dict.fromkeys(name for entry in entries[:_FIRST] for name in places[entry])]
    rights = zip(entries, in_full(entries), strict=True)
    switches = Switches(graph, {name: sketch.dtype for name, sketch in sketches.items()})
    wanted = [*dict.fromkeys([switches.after(aligned.output), *watched])]
    with suppress(FaultError), graph.opened(wanted, symptom.backend) as session:

        def mends(values: Mapping[str, Array], later: Sequence[EagerValue]) -> bool:
            symptom.bench.seconds_left()
            with suppress(FaultError):
                results = map(np.asarray, session.run({**feeds, **switches.feeds(values)}))
                found = dict(zip(wanted, results, strict=True))
                steps = [{key: found[wanted[0]]}] * symptom.evidence.call
                pairs = ((e.expected, found[n]) for e in later for n in places[e] if e.expected)
                return symptom.is_in(FileRun(symptom.trial, steps=steps)) is False or any(
                    error_ratio(expected, Sketch(array).data) <= 1 for expected, array in pairs
                )
            return False

        for number, (entry, right) in enumerate(() if mends({}, []) else rights):
            # One that only repeats this value proves nothing.
            later = [
                e
                for e in entries[number + 1 : _FIRST]
                if not e.is_view and not same_bits(e.sketch.data, entry.sketch.data)
            ]
            for name in places[entry]:
                if mends({name: right.reshape(sketches[name].shape)}, later):
                    return entry, aligned.last_copy_of(name)
    return None


def span_before(graph: Graph, name: str, right: Collection[str]) -> list[ir.Node]:
    """In order, back to the values that are `right`."""
    nodes = ancestors([graph.values[name]], stop=set(right))
    return [node for node in graph.nodes if node in nodes and node.op_type != "Constant"]
