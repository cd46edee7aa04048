"""Finding the node with no names to go by: which eager results does the graph not have?"""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from harness import compat, tree
from harness.arrays import view_as_array
from harness.compare import Expected, compare, measure
from harness.diagnose.culprit import Culprit, Frame, Origin, origin_at, scope_of, users_frame
from harness.diagnose.values import Graph, Sketch, ancestors
from harness.findings import Point
from harness.inputs.call import Call
from harness.model.slots import is_dense
from harness.reference.trials import Reference

_GLANCE = 16  # elements by which the nearest value is picked


@dataclass(eq=False)
class Record:
    """One result of one torch function. `is_live` says that it depends on an input."""

    origin: Origin
    sketch: Sketch
    parents: list["Record"] = field(default_factory=list)
    is_live: bool = False
    is_view: bool = False
    expected: Expected | None = None


def record(reference: Reference, calls: Sequence[Call]) -> list[Record]:
    """Of the last call, calibrated by a float64 run where that takes the same path."""
    narrow, wide, runner = _Tape(), _Tape(), reference.runner()
    runner.run_watched(calls, narrow)
    with suppress(Exception):
        runner.run_watched(calls, wide, wide=True)
    is_aligned = len(wide.records) == len(narrow.records)
    for index, entry in enumerate(narrow.records):
        exact = wide.records[index].sketch.data if is_aligned else None
        entry.expected = measure(entry.sketch.data, exact, [])
    return narrow.records


def first_divergence(
    records: Sequence[Record],
    result: Sketch,
    graph: Graph,
    output: str,
    sketches: Mapping[str, Sketch],
    modules: Collection[str],
) -> Culprit | None:
    """Walk back from the wrong output on both sides, as far as values that the other side has."""
    nearest = _nearest(records, sketches)
    matched = {entry for entry, (_, share) in nearest.items() if share <= 1}
    sound = {name for entry, (names, _) in nearest.items() if entry in matched for name in names}
    ends = [e for e in records if e.sketch.shape == result.shape and _equal(e.sketch, result)]
    astray: set[Record] = set()
    # After an update through a view, no one result is the output.
    waiting = ends or list(records)
    while waiting:
        entry = waiting.pop()
        if entry not in astray and entry not in matched and entry.is_live:
            astray.add(entry)
            waiting += entry.parents
    region = ancestors([graph.values[output]], stop=sound)
    unsound = {n: s for n, s in sketches.items() if n not in sound and graph.producer(n) in region}
    lost = [entry for entry in records if entry in astray]
    near = _nearest(
        [entry for entry in lost if not entry.is_view], unsound, scopes=(graph, modules)
    )
    first = next((e for e in lost if e in near), next((e for e in lost if not e.is_view), None))
    first = first or next(iter(lost), None)
    name = near[first][0][0] if first in near else output
    if first is not None:
        kind = (first.origin.operator or "").removeprefix("aten.")
        twins = (n for n, s in unsound.items() if s.shape == first.sketch.shape)
        name = next((n for n in twins if graph.producer(n).op_type.lower() == kind), name)
    shares = {names[0]: share for names, share in (*nearest.values(), *near.values())}
    trail = [Point(str(graph.producer(n).name), shares[n]) for n in sketches if n in shares]
    is_whole = (
        first is not None
        and first in near
        and first.sketch.data.size == np.prod(first.sketch.shape)
    )
    expected = None
    if first is not None and first.expected is not None and is_whole:
        shape = first.sketch.shape
        expected = Expected(
            first.expected.value.reshape(shape), first.expected.noise.reshape(shape)
        )
    origin = first.origin if first else Origin()
    return Culprit(graph.producer(name), origin, name, expected, sound, trail)


def _equal(left: Sketch, right: Sketch) -> bool:
    return left.data.tobytes() == right.data.tobytes()


def _nearest(
    records: Sequence[Record],
    sketches: Mapping[str, Sketch],
    scopes: tuple[Graph, Collection[str]] | None = None,
) -> dict[Record, tuple[list[str], float]]:
    """For each record, the graph values of its shape that are nearest to it, and their share."""
    by_shape: dict[tuple[int, ...], list[str]] = {}
    for name, sketch in sketches.items():
        by_shape.setdefault(sketch.shape, []).append(name)
    glances = {name: _glance(sketch) for name, sketch in sketches.items()}
    stacks = {shape: np.stack([glances[n] for n in names]) for shape, names in by_shape.items()}
    found = {}
    for entry in records:
        names = by_shape.get(entry.sketch.shape)
        if not names or entry.expected is None:
            continue
        distances = np.abs(stacks[entry.sketch.shape] - _glance(entry.sketch)).sum(1)
        if scopes is not None:
            graph, modules = scopes
            homes = (scope_of(graph.producer(name), modules) for name in names)
            distances[[home not in (None, entry.origin.module) for home in homes]] = np.inf
        best = [n for n, d in zip(names, distances, strict=True) if d == distances.min() < np.inf]
        shares = {name: compare(entry.expected, sketches[name].data).excess for name in best[:8]}
        if shares:
            least = min(shares.values())
            found[entry] = [name for name, share in shares.items() if share == least], least
    return found


def _glance(sketch: Sketch) -> Any:
    data = np.clip(np.nan_to_num(sketch.data.astype(np.float64), nan=1e30), -1e30, 1e30)
    return np.array([part.sum() for part in np.array_split(data, _GLANCE)])


class _Tape(TorchFunctionMode):
    def __enter__(self) -> "_Tape":
        self.records: list[Record] = []
        self._made: Any = WeakIdKeyDictionary()
        self._written: dict[int, Record] = {}
        self._paths: dict[int, str] = {}
        self._weights: set[int] = set()
        return super().__enter__()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = [leaf for _, leaf in tree.leaves([args, kwargs]) if is_dense(leaf)]
        versions = [tensor._version for tensor in given]
        result = func(*args, **(kwargs or {}))
        changed = [t for t, version in zip(given, versions, strict=True) if t._version != version]
        made = [leaf for _, leaf in tree.leaves(result) if is_dense(leaf)]
        fresh = [tensor for tensor in made if not any(tensor is other for other in given)]
        if changed or fresh:
            origin = self._origin(func)
            storages = list(map(compat.storage_id, given))
            known = (*map(self._made.get, given), *map(self._written.get, storages))
            parents = [entry for entry in known if entry is not None]
            is_input = (t not in self._made and id(t) not in self._weights for t in given)
            is_live = any(is_input) or any(entry.is_live for entry in parents)
            for tensor in changed[:1] or fresh:
                is_view = not changed and compat.storage_id(tensor) in storages
                entry = Record(origin, Sketch(view_as_array(tensor)), parents, is_live, is_view)
                self.records.append(entry)
                self._made[tensor] = entry
                if changed:
                    self._written[compat.storage_id(tensor)] = entry
                elif not is_view:
                    self._written.pop(compat.storage_id(tensor), None)  # the memory is used anew
        return result

    def _origin(self, func: Any) -> Origin:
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
        return origin_at(users_frame(places), name or None, module)


def _model_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Outwards, as far as the harness's own call of the model."""
    while frame is not None and not frame.f_globals.get("__name__", "").startswith("harness."):
        yield frame
        frame = frame.f_back
