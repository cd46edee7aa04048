"""Finding the node with no names to go by: which eager results does the graph not have?"""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from harness.artifact.scopes import scope_of
from harness.core.arrays import same_bits
from harness.core.findings import Point
from harness.diagnose.culprit import Culprit, Frame, Origin, origin_at, users_frame
from harness.diagnose.values import Graph, Sketch, ancestors
from harness.model import compat, tree
from harness.model.inputs.call import Call
from harness.model.slots import is_dense
from harness.model.tensors import view_as_array
from harness.reference.trials import Reference
from harness.verdict.expected import Expected, with_noise
from harness.verdict.judge import error_ratio

_AS_NEAR = 3  # times the distance of the nearest; among such values the first is the likeliest
_GLANCE = 16  # elements by which the nearest value is picked


@dataclass(eq=False)
class EagerValue:
    """One result of one torch function. `is_live` says that it depends on an input."""

    origin: Origin
    sketch: Sketch
    parents: list["EagerValue"] = field(default_factory=list)
    is_live: bool = False
    is_view: bool = False
    callers: frozenset[str] = frozenset()
    expected: Expected | None = None


def record(
    reference: Reference, calls: Sequence[Call], calibrated: bool = True
) -> list[EagerValue]:
    """Of the last call, calibrated by a float64 run where that takes the same path."""
    narrow, wide, runner = _Recorder(), _Recorder(), reference.runner()
    runner.run_watched(calls, narrow)
    if not calibrated:
        return narrow.records
    with suppress(Exception):
        runner.run_watched(calls, wide, wide=True)
    is_aligned = len(wide.records) == len(narrow.records)
    for index, entry in enumerate(narrow.records):
        exact = wide.records[index].sketch.data if is_aligned else None
        entry.expected = with_noise(entry.sketch.data, exact, [])
    return narrow.records


def first_divergence(
    records: Sequence[EagerValue],
    result: Sketch,
    graph: Graph,
    output: str,
    sketches: Mapping[str, Sketch],
    modules: Collection[str],
    is_another_program: bool,
) -> Culprit:
    """Walk back from the wrong output on both sides, as far as values that the other side has.

    If the graph `is_another_program` from there on, its first node is the one to name.
    """
    by_shape = _ByShape(sketches)
    shares: dict[str, float] = {}
    matched = set()
    for entry in records:
        for name, share in by_shape.shares(entry).items():
            shares[name] = min(share, shares.get(name, share))
            matched |= {entry} if share <= 1 else set()
    sound = {name for name, share in shares.items() if share <= 1}
    region = ancestors([graph.values[output]], stop=sound)
    unsound = [n for n in sketches if n not in sound and graph.producer(n) in region]

    def suspects(entry: EagerValue) -> list[str]:
        return [
            name
            for name in unsound
            if sketches[name].shape == entry.sketch.shape
            and scope_of(graph.producer(name), modules) in (None, entry.origin.module)
        ]

    lost = sorted(_lost(records, matched, result), key=lambda entry: entry.is_view)
    first = next(filter(suspects, lost), lost[0] if lost else None)
    name, expected = output, None
    if first is not None and first.expected is not None and (names := suspects(first)):
        kind = (first.origin.operator or "").removeprefix("aten.")
        namesakes = [name for name in names if graph.producer(name).op_type.lower() == kind]
        distances = {name: by_shape.distance(first, name) for name in names}
        near = (name for name in names if distances[name] <= _AS_NEAR * min(distances.values()))
        name = next(iter(namesakes), None) or (names[0] if is_another_program else next(near))
        shares[name] = error_ratio(first.expected, sketches[name].data)
        value, noise = first.expected.value, first.expected.noise
        is_counterpart = (namesakes or len(names) == 1) and not is_another_program
        if is_counterpart and value.size == np.prod(first.sketch.shape):
            expected = Expected(
                value.reshape(first.sketch.shape), noise.reshape(first.sketch.shape)
            )
    if name == output and name in sketches:  # it may equal an earlier result, and still be wrong
        shares[name] = error_ratio(result.data, sketches[name].data)
    after = unsound[unsound.index(name) :] if name in unsound else ()
    known = (n for n in sketches if n in shares and (n in sound or n in after))
    trail = [Point(str(graph.producer(n).name), shares[n]) for n in known]
    origin = first.origin if first else Origin()
    return Culprit(graph.producer(name), origin, name, expected, sound, trail)


def _lost(
    records: Sequence[EagerValue], matched: Collection[EagerValue], result: Sketch
) -> list[EagerValue]:
    """Those behind the output that the graph does not have, in order."""
    ends = [
        entry
        for entry in records
        if entry.sketch.shape == result.shape and same_bits(entry.sketch.data, result.data)
    ]
    waiting = ends or list(records)  # after an update through a view, no one result is the output
    lost: set[EagerValue] = set()
    while waiting:
        entry = waiting.pop()
        if entry not in lost and entry not in matched and entry.is_live:
            lost.add(entry)
            waiting += entry.parents
    return [entry for entry in records if entry in lost]


class _ByShape:
    """The graph's values by shape, so that a record is compared in full only with the nearest."""

    def __init__(self, sketches: Mapping[str, Sketch]) -> None:
        self._sketches = sketches
        self._glances = {name: _glance(sketch) for name, sketch in sketches.items()}
        self._names: dict[tuple[int, ...], list[str]] = {}
        for name, sketch in sketches.items():
            self._names.setdefault(sketch.shape, []).append(name)
        self._stacks = {
            shape: np.stack([self._glances[name] for name in names])
            for shape, names in self._names.items()
        }

    def distance(self, entry: EagerValue, name: str) -> float:
        return float(np.abs(self._glances[name] - _glance(entry.sketch)).sum())

    def shares(self, entry: EagerValue) -> dict[str, float]:
        names = self._names.get(entry.sketch.shape)
        if not names or entry.expected is None:
            return {}
        distances = np.abs(self._stacks[entry.sketch.shape] - _glance(entry.sketch)).sum(1)
        nearest = [names[index] for index in np.flatnonzero(distances == distances.min())]
        return {n: error_ratio(entry.expected, self._sketches[n].data) for n in nearest[:16]}


def _glance(sketch: Sketch) -> Any:
    data = np.clip(np.nan_to_num(sketch.data.astype(np.float64), nan=1e30), -1e30, 1e30)
    return np.array([part.sum() for part in np.array_split(data, _GLANCE)])


class _Recorder(TorchFunctionMode):
    def __enter__(self) -> "_Recorder":
        self.records: list[EagerValue] = []
        self._made: Any = WeakIdKeyDictionary()
        self._written: dict[int, EagerValue] = {}
        self._paths: dict[int, str] = {}
        self._weights: set[int] = set()
        return super().__enter__()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = [leaf for _, leaf in tree.leaves([args, kwargs]) if is_dense(leaf)]
        versions = [compat.version_of(tensor) for tensor in given]
        result = func(*args, **(kwargs or {}))
        changed = [
            t for t, version in zip(given, versions, strict=True) if compat.version_of(t) != version
        ]
        made = [leaf for _, leaf in tree.leaves(result) if is_dense(leaf)]
        fresh = [tensor for tensor in made if not any(tensor is other for other in given)]
        if changed or fresh:
            origin, callers = self._origin(func)
            storages = list(map(compat.storage_id, given))
            known = (*map(self._made.get, given), *map(self._written.get, storages))
            parents = [entry for entry in known if entry is not None]
            is_input = (t not in self._made and id(t) not in self._weights for t in given)
            is_live = any(is_input) or any(entry.is_live for entry in parents)
            for tensor in changed[:1] or fresh:
                is_view = not changed and compat.storage_id(tensor) in storages
                entry = EagerValue(
                    origin, Sketch(view_as_array(tensor)), parents, is_live, is_view, callers
                )
                self.records.append(entry)
                self._made[tensor] = entry
                if changed:
                    self._written[compat.storage_id(tensor)] = entry
                elif not is_view:
                    self._written.pop(compat.storage_id(tensor), None)  # the memory is used anew
        return result

    def _origin(self, func: Any) -> tuple[Origin, frozenset[str]]:
        frames = list(_model_frames(sys._getframe(2)))[::-1]
        selves = (frame.f_locals.get("self") for frame in frames)
        owners = [owner for owner in selves if isinstance(owner, torch.nn.Module)]
        if owners and not self._paths:
            self._paths = {id(module): path for path, module in owners[0].named_modules()}
            self._weights = {id(t) for t in (*owners[0].parameters(), *owners[0].buffers())}
        module = next((self._paths[id(o)] for o in owners[::-1] if id(o) in self._paths), None)
        places: list[Frame] = [(f.f_code.co_filename, f.f_lineno, f.f_code.co_name) for f in frames]
        name = getattr(func, "__name__", "").strip("_")
        name = f"aten.{name}" if hasattr(torch.ops.aten, name or "?") else name
        origin = replace(origin_at(users_frame(places), name or None, module), is_eager=True)
        return origin, frozenset(f"{file}:{line}" for file, line, _ in places)


def _model_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Outwards, as far as the harness's own call of the model."""
    while frame is not None and not frame.f_globals.get("__name__", "").startswith("harness."):
        yield frame
        frame = frame.f_back
