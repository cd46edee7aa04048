"""What a finding of a half or quantized file is told of its layers."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import onnx_ir as ir

from harness.artifact.file import Artifact
from harness.artifact.storage.reading import load_graph
from harness.core.arrays import Array
from harness.core.findings import Layer
from harness.core.providers import REAL_HALF
from harness.diagnose import tape
from harness.diagnose.culprit import Culprit, Origin, origin_of
from harness.diagnose.layers.cutting import Cutting
from harness.diagnose.layers.judging import Segment, ranked
from harness.diagnose.layers.ranges import first_breach
from harness.diagnose.layers.signals import signals_of
from harness.diagnose.nodes import feeds_of
from harness.diagnose.symptom import Symptom
from harness.diagnose.values import Graph, Sketch
from harness.model.onnx_module import OnnxModule
from harness.precision.real_half import has_half

_SHOWN = 5
_SAME_VALUE = 0.05  # of its size


class Explainer:
    def __init__(self, symptom: Symptom) -> None:
        self._symptom, self._bench = symptom, symptom.bench
        self._model = symptom.bench.reference.model
        self._modules = {path for path, _ in self._model.module.named_modules()}

    @cached_property
    def _graph(self) -> Graph:
        """The CPU provider rounds a half value that is fetched, and computes on without that."""
        path = self._symptom.file.path
        is_half = has_half(load_graph(path))
        return Graph(self._bench, self._bench.setup.runnable(path, REAL_HALF) if is_half else path)

    def breach(self) -> tuple[Culprit, str] | None:
        """Many a value is out of range to no effect, so the symptom has to point that way."""
        symptom, actual = self._symptom, self._symptom.actual
        is_finite = actual is None or np.isfinite(actual.astype(np.float64)).all()
        if symptom.backend.provider != REAL_HALF and is_finite:
            is_right = symptom.is_in(symptom.run(backend=self._bench.cpu)) is False
            if not is_right:
                return None
        found = first_breach(self._graph, feeds_of(symptom), self._bench.cpu)
        return (
            (Culprit(found.node, self._origin_of(found.node, found.value)), found.words)
            if found
            else None
        )

    def layers(self) -> list[tuple[Layer, Segment]]:
        """Beside the same graph without its rounding."""
        view = self._bench.setup.views_of(self._symptom.file).without_rounding
        found = _by_name(self.layers_beside(view.file)) if view and view.file else []
        for layer, segment in found[:1]:
            origin = self._origin_of(segment.node, segment.expected)
            found[0] = layer, replace(segment, origin=origin)
        return found

    def layers_beside(self, original: Artifact) -> list[tuple[Layer, Segment]]:
        """With the nodes of a float32 file whose values have the same names."""
        symptom, cpu, key = self._symptom, self._bench.cpu, self._symptom.evidence.key
        assert key is not None
        signals = signals_of(self._graph, feeds_of(symptom), cpu)
        graph, feeds = Graph(self._bench, original.path), feeds_of(symptom, original.schema)
        cutting = Cutting(graph, feeds, cpu, signals, self._modules)
        segments, expected = cutting.segments(), symptom.trial.steps[-1][key]
        output = next(port.name for port in original.schema.outputs if port.key == key)
        with cutting.outputs_with(output) as run:
            return ranked(segments, run, expected)

    def _origin_of(self, node: ir.Node, value: Array) -> Origin:
        """A node that carries no line has that of the eager result which it nearly equals."""
        origin, theirs = origin_of(node, self._modules), Sketch(value)
        if origin.source or isinstance(self._model.module, OnnxModule):
            return origin
        records = tape.record(self._bench.reference, self._symptom.trial.calls, calibrated=False)
        alike = [entry for entry in records if entry.sketch.shape == theirs.shape]
        nearest = min(alike, key=partial(_distance, theirs), default=None)
        return nearest.origin if nearest and _distance(theirs, nearest) < _SAME_VALUE else origin


def _distance(sketch: Sketch, entry: tape.EagerValue) -> float:
    ours, theirs = (
        np.nan_to_num(s.data.astype(np.float64), posinf=0, neginf=0) for s in (entry.sketch, sketch)
    )
    return float(np.abs(ours - theirs).sum() / max(np.abs(theirs).sum(), 1e-300))


def _by_name(found: list[tuple[Layer, Segment]]) -> list[tuple[Layer, Segment]]:
    """A module that runs several times, or feeds several branches, counts by its worst."""
    first: dict[tuple[str, str | None], tuple[Layer, Segment]] = {}
    for layer, segment in found:
        first.setdefault((layer.name, segment.origin.source), (layer, segment))
    return list(first.values())


def describe_layers(layers: tuple[Layer, ...]) -> str:
    lines = [
        f"{layer.name}: {layer.added:g} dB at its result, {layer.cost:g} dB at the output; "
        + (f"broken, by {layer.fault}" if layer.fault else "looks like rounding")
        for layer in layers[:_SHOWN]
    ]
    return "\n".join(lines + [f"and {len(layers) - _SHOWN} more"] * (len(layers) > _SHOWN))
