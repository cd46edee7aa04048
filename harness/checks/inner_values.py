"""Fetching, from both sides, the values behind an output that hides them."""

import functools
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from harness.artifact.storage.writing import save_graph
from harness.artifact.weights.layers import has_weights
from harness.checks.file_runs import FileRun
from harness.core.arrays import Array, is_float
from harness.core.schema import Key, Port, Schema
from harness.reference.hooks import Tap
from harness.reference.runs import Runner
from harness.reference.trials import Reference, Trial
from harness.runtime.session import Backend
from harness.verdict.compare import Comparison
from harness.verdict.constants import CLEAR
from harness.verdict.expected import Expected
from harness.verdict.inner_values import (
    hides,
    nearest,
)
from harness.verdict.judge import judge_value
from harness.verdict.tolerance import Tolerances, is_plainly_right

_MOST_VALUES = 32  # behind one output
# Their operands are another matter than their results.
_MIXING = {"MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "LSTM", "GRU", "RNN", "Shape"}


class InnerValue(NamedTuple):
    """A value of the graph that equals none of the model's, beside the one that it is nearly."""

    output: Port
    node: str
    function: str
    comparison: Comparison


def hiding_outputs(run: FileRun, schema: Schema) -> list[Port]:
    first = run.trial.steps[0]
    ports = (port for port in schema.outputs if port.role == "user" and port.key in first)
    return [port for port in ports if hides(first[port.key].value)]


def wrong_inner_values(
    reference: Reference,
    graph: ir.Model,
    outputs: Mapping[Port, bool],
    run: FileRun,
    backend: Backend,
    timeout: float,
    folder: Path,
) -> list[InnerValue]:
    """At most one for each output: the nearest to it. For one that hardly hears its input,
    the values are what the layers read, from the first on."""
    ends = {
        port: value for port in outputs for value in graph.graph.outputs if value.name == port.name
    }
    layers = _read_by_layers(graph) if any(outputs.values()) else []
    behind = dict.fromkeys([*(v for end in ends.values() for v in _behind(end, ())), *layers])
    exposed = [value for value in behind if not value.is_graph_output()]
    if not exposed:
        return []
    graph.graph.outputs.extend(exposed)
    save_graph(graph, path := folder / "exposed.onnx")
    with backend.runtime.open(path, backend.provider, timeout) as session:
        results = dict(zip(graph.graph.outputs, session.run(run.feeds[0]), strict=True))
    actuals = {
        value: array
        for value in results  # another output may hold the model's value that one here is nearly
        if not isinstance(array := results[value], list) and is_float(array.dtype) and array.size
    }
    runner = reference.runner(tap := Tap({array.shape for array in actuals.values()}, bool(layers)))
    trial = reference.attempt(run.trial.calls[:1], runner, run.trial.label) if actuals else None
    if trial is None:
        return []
    origins = tap.origins
    trial = _ignoring_alike(trial, origins, run.trial.steps[0].values())
    matcher = _Matcher(reference, runner, trial, actuals)
    found = []
    for port, end in ends.items():
        for value, key, comparison in matcher.wrong_behind(end, layers if outputs[port] else ()):
            node = value.producer()
            assert node is not None
            found.append(
                InnerValue(port, f'{node.op_type} "{node.name}"', origins[key], comparison)
            )
            break
    return found


class _Matcher:
    """Pairs values of the graph with the model's by what they hold, since they share no names."""

    def __init__(
        self, reference: Reference, runner: Runner, trial: Trial, actuals: Mapping[ir.Value, Array]
    ) -> None:
        self._reference, self._runner, self._trial, self._actuals = (
            reference,
            runner,
            trial,
            actuals,
        )
        self._equals = {
            value: {k for k, e in self._alike(actual).items() if is_plainly_right(e, actual)}
            for value, actual in actuals.items()
        }

    def wrong_behind(
        self, output: ir.Value, first: Sequence[ir.Value]
    ) -> Iterator[tuple[ir.Value, Key, Comparison]]:
        """A right value that hides nothing vouches for all before it. Those are often the halves
        of one function, such as a product before its bias, which the model never holds."""
        vouching: set[ir.Value] = set()
        held = set[Key]().union(*self._equals.values())
        for value in chain(first, _behind(output, vouching)):
            if (actual := self._actuals.get(value)) is None:
                continue
            is_right = bool(self._equals[value])
            if not is_right and (key := nearest(self._alike(actual), actual)) and key not in held:
                comparison = self._compare(key, actual)
                if not (is_right := comparison.ratio <= CLEAR):
                    yield value, key, comparison
            if is_right and not hides(actual):
                vouching.add(value)

    def _alike(self, actual: Array) -> dict[Key, Expected]:
        step, form = self._trial.steps[0], (actual.shape, actual.dtype)
        return {key: e for key, e in step.items() if (e.value.shape, e.value.dtype) == form}

    def _compare(self, key: Key, actual: Array) -> Comparison:
        if not self._trial.is_calibrated:
            self._trial = self._reference.calibrate(self._trial, self._runner)
        trial = self._reference.reconsider(self._trial, [{key: actual}], self._runner, Tolerances())
        return judge_value(trial.steps[0][key], actual)


def _behind(output: ir.Value, stops: Collection[ir.Value]) -> Iterator[ir.Value]:
    """Nearest first, and not beyond the `stops`, which the caller may add to on the way."""
    queue, seen = deque([output]), {output}
    while queue:
        node = (last := queue.popleft()).producer()
        if node is None or last in stops or node.op_type in _MIXING:
            continue
        for value in node.inputs:
            is_computed = (
                value and value.producer() and ir.convenience.get_const_tensor(value) is None
            )
            if value and is_computed and value not in seen and len(seen) <= _MOST_VALUES:
                seen.add(value)
                queue.append(value)
                yield value


def _read_by_layers(graph: ir.Model) -> list[ir.Value]:
    read = (node.inputs[0] for node in graph.graph if has_weights(node) and node.op_type in _MIXING)
    values = [*dict.fromkeys(value for value in read if value and value.producer())]
    return values[:: len(values) // _MOST_VALUES + 1]


def _ignoring_alike(trial: Trial, inner: Collection[Key], outputs: Iterable[Expected]) -> Trial:
    """A position that the case ignores in an output does not matter before it either."""
    masks = [expected.ignored for expected in outputs if expected.ignored is not None]
    step = {}
    for key in inner:
        if (expected := trial.steps[0].get(key)) is not None:
            shape = expected.value.shape
            fitting = [mask for mask in masks if mask.shape == shape[: mask.ndim]]
            if len(fitting) == len(masks):
                wide = (
                    mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim)) for mask in masks
                )
                ignored = functools.reduce(np.logical_or, wide, np.zeros(shape, bool))
                step[key] = replace(expected, ignored=ignored, by_parts=False)
    return replace(trial, steps=[step])
