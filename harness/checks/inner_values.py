"""Fetching, from both sides, the values behind an output that hides them."""

import functools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from harness.artifact.storage.writing import save_graph
from harness.checks.file_runs import FileRun
from harness.core.arrays import Array, is_float
from harness.core.measure.compare import Comparison, compare
from harness.core.measure.criteria import Measure
from harness.core.measure.tolerance import Expected, is_plainly_right
from harness.core.schema import Key, Port, Schema
from harness.reference.hooks import Tap
from harness.reference.trials import Reference, Trial
from harness.runtime.session import Backend

_WHOLE_SHARE = 0.75
_DEEPEST = 12  # nodes back from the output
_MOST_VALUES = 16
# Their operands are another matter than their results.
_MIXING = (
    "MatMul",
    "Gemm",
    "Conv",
    "ConvTranspose",
    "Einsum",
    "LSTM",
    "GRU",
    "RNN",
    "Constant",
    "Shape",
)
_NEAR = 0.3  # of a value's own spread


class InnerValue(NamedTuple):
    """A value of the graph that equals none of the model's, beside the one that it is nearly."""

    output: Port
    node: str
    function: str
    comparison: Comparison


def hiding_outputs(run: FileRun, schema: Schema) -> list[Port]:
    """Labels, flags, counts, and floats that are rounded or saturated."""

    def hides(value: Array) -> bool:
        if not is_float(value.dtype) or not value.size:
            return True
        with np.errstate(invalid="ignore"):
            wide = value.reshape(-1)[:: value.size // 4096 + 1].astype(np.float64)
            return bool(np.mean(np.abs(wide - wide.round()) < 1e-4) >= _WHOLE_SHARE)

    first = run.trial.steps[0]
    return [
        p
        for p in schema.outputs
        if p.role == "user" and p.key in first and hides(first[p.key].value)
    ]


def inner_values(
    reference: Reference,
    graph: ir.Model,
    outputs: Sequence[Port],
    run: FileRun,
    backend: Backend,
    timeout: float,
    folder: Path,
) -> list[InnerValue]:
    behind = {v: port for port in outputs for v in _behind(graph, port.name)}
    if not behind:
        return []
    count = len(graph.graph.outputs)
    graph.graph.outputs.extend(behind)
    save_graph(graph, path := folder / "exposed.onnx")
    with backend.runtime.open(path, backend.provider, timeout) as session:
        results = zip(behind, session.run(run.feeds[0])[count:], strict=True)
    actuals = {
        v: a for v, a in results if not isinstance(a, list) and is_float(a.dtype) and a.size > 1
    }
    runner = reference.runner(tap := Tap({array.shape for array in actuals.values()}))
    trial = reference.attempt(run.trial.calls[:1], runner, run.trial.label) if actuals else None
    if trial is None:
        return []
    origins, found = tap.origins, []
    trial = _ignoring_alike(trial, origins, run.trial.steps[0].values())
    for value, actual in actuals.items():
        alike = {
            k: e
            for k, e in trial.steps[0].items()
            if k in origins and (e.value.shape, e.value.dtype) == (actual.shape, actual.dtype)
        }
        if any(is_plainly_right(expected, actual) for expected in alike.values()):
            continue
        near = {key: d for key, e in alike.items() if (d := _distance(e, actual)) is not None}
        if near and min(near.values()) < _NEAR:
            key = min(near, key=near.__getitem__)
            trial = trial if trial.is_calibrated else reference.calibrate(trial, runner)
            expected = reference.reconsider(trial, [{key: actual}], runner, Measure()).steps[0][key]
            node = value.producer()
            assert node is not None
            found.append(
                InnerValue(
                    behind[value],
                    f'{node.op_type} "{node.name}"',
                    origins[key],
                    compare(expected, actual),
                )
            )
    return found


def _behind(graph: ir.Model, output: str) -> list[ir.Value]:
    """Nearest first."""
    level = [value for value in graph.graph.outputs if value.name == output]
    found: dict[ir.Value, None] = {}
    for _ in range(_DEEPEST):
        nodes = (
            node for value in level if (node := value.producer()) and node.op_type not in _MIXING
        )
        level = [v for node in nodes for v in node.inputs if v and v.producer() and v not in found]
        level = [value for value in level if ir.convenience.get_const_tensor(value) is None]
        found |= dict.fromkeys(level)
    return [value for value in found if not value.is_graph_output()][:_MOST_VALUES]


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


def _distance(expected: Expected, actual: Array) -> float | None:
    """None if they differ by a gain and an offset in each row, which a label would not notice:
    a tool may well leave out a temperature or a softmax's normalisation."""
    assert expected.ignored is not None
    ours, theirs = (np.atleast_2d(side.astype(np.float64)) for side in (expected.value, actual))
    counts = np.atleast_2d(~expected.ignored) & np.isfinite(ours) & np.isfinite(theirs)
    if counts.sum() < 2 or not (spread := ours[counts].std()):
        return None
    ours, theirs = np.where(counts, ours, 0), np.where(counts, theirs, 0)
    if ours.shape[-1] > 2:
        left, right = (side - side.mean(-1, keepdims=True) for side in (ours, theirs))
        gain = (left * right).sum() / max((left * left).sum(), 1e-300)
        if np.abs(right - gain * left).max() < 1e-5 * np.abs(theirs).max():
            return None
    return float(np.sqrt(np.mean((ours - theirs)[counts] ** 2)) / spread)
