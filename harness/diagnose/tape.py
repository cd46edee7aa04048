"""Finding the node with no names to go by: which eager results does the graph not have?"""

import math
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

from harness.core.arrays import Array, same_bits
from harness.core.findings import Point
from harness.diagnose.culprit import Frame, Origin, origin_at, users_frame
from harness.diagnose.values import Graph, Sketch, ancestors, inputs_of
from harness.model import compat, tree
from harness.model.inputs.call import Call
from harness.model.slots import is_dense
from harness.model.tensors import snapshot, view_as_array
from harness.precision.real_half import MOVING
from harness.reference.trials import Reference
from harness.verdict.expected import Expected, with_noise
from harness.verdict.judge import error_ratio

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


def in_full(reference: Reference, calls: Sequence[Call], numbers: Sequence[int]) -> list[Array]:
    """The results that `record` has in these places."""
    reference.runner().run_watched(calls, recorder := _Recorder(numbers))
    return [recorder.kept[number] for number in numbers]


def of_a_graph(graph: Graph, sketches: Mapping[str, Sketch]) -> dict[str, EagerValue]:
    """For a file that stands in the model's place."""
    found: dict[str, EagerValue] = {}
    for name, sketch in sketches.items():
        node = graph.producer(name)
        parents = [found[v.name] for v in inputs_of(node) if v.name in found]
        is_live = any(v.is_graph_input() for v in inputs_of(node)) or any(
            p.is_live for p in parents
        )
        expected = with_noise(sketch.data, sketch.data, [])
        found[name] = EagerValue(
            Origin(), sketch, parents, is_live, node.op_type in MOVING, expected=expected
        )
    return found


class Alignment:
    """Back from the wrong output on both sides, as far as values that the other side has.

    `lost` are the model's values on that way. `right` are the graph's at which it ends: one that
    only repeats a right value may be a node that has lost its work.
    """

    def __init__(
        self,
        records: Sequence[EagerValue],
        result: Sketch,
        graph: Graph,
        output: str,
        sketches: Mapping[str, Sketch],
    ) -> None:
        self.graph, self.output, self.sketches = graph, output, sketches
        self._by_size, self.shares = _BySize(sketches), dict[str, float]()
        equals: dict[str, set[EagerValue]] = {}
        for entry in records:
            for name, share in self._by_size.shares(entry).items():
                self.shares[name] = min(share, self.shares.get(name, share))
                if share <= 1:
                    equals.setdefault(name, set()).add(entry)
        self.lost = _lost(records, set[EagerValue]().union(*equals.values()), result)
        self.right = {
            name
            for name, same in equals.items()
            if name != output
            and self._repeats(name, equals) < max(sum(not e.is_view for e in same), 1)
        }
        region = ancestors([graph.values[output]], stop=self.right)
        region -= {node for node in region if node.op_type == "Constant"}
        self._open = [n for n in sketches if n not in self.right and graph.producer(n) in region]
        if output in sketches:  # it may equal an earlier result, and still be wrong
            self.shares[output] = error_ratio(result.data, sketches[output].data)

    def _repeats(self, name: str, equals: Mapping[str, set[EagerValue]]) -> int:
        """How many nodes in a row have given this value before."""
        reads = (str(value.name) for value in inputs_of(self.graph.producer(name)))
        shape = self.sketches[name].shape
        same = (
            n for n in reads if equals.get(n) == equals[name] and self.sketches[n].shape == shape
        )
        return max((self._repeats(read, equals) + 1 for read in same), default=0)

    def places_for(self, entry: EagerValue) -> list[str]:
        """The nearest first, and of equals the last, since a node may do nothing."""
        form = math.prod(entry.sketch.shape), entry.sketch.dtype
        sketches = ((name, self.sketches[name]) for name in self._open)
        names = [
            name for name, sketch in sketches if (math.prod(sketch.shape), sketch.dtype) == form
        ]
        if form[1] not in (np.float32, np.float64, np.int32, np.int64):
            return []
        order = {name: number for number, name in enumerate(names)}
        distances = {name: self._by_size.distance(entry, name) for name in names}
        nearest = sorted(
            names,
            key=lambda n: (distances[n], self.sketches[n].shape != entry.sketch.shape, -order[n]),
        )
        # A gross fault leaves its value far from the right one, and first of its shape.
        first = [name for name in names if self.sketches[name].shape == entry.sketch.shape]
        return [*dict.fromkeys([*nearest[:2], *first[:2]])]

    def first_attention(self) -> str | None:
        """The result of the first fused one that is not right."""
        nodes = (self.graph.producer(name) for name in self._open)
        results = (str(n.outputs[0].name) for n in nodes if n.op_type.endswith("Attention"))
        return next((name for name in results if name in self._open), None)

    def last_copy_of(self, name: str) -> str:
        copies = (
            n.outputs[0].name
            for n in self.graph.values[name].consumers()
            if n.op_type == "Identity"
        )
        return next((self.last_copy_of(str(copy)) for copy in copies if copy in self._open), name)

    def first_lost(self, before: EagerValue | None = None) -> EagerValue | None:
        """The first that computes, of all or of those that lead to this one."""
        behind, waiting = set(), [before] if before else [*self.lost]
        while waiting:
            if (entry := waiting.pop()) not in behind and entry in self.lost:
                behind.add(entry)
                waiting += entry.parents
        lost = sorted((entry for entry in self.lost if entry in behind), key=lambda e: e.is_view)
        return next(filter(self.places_for, lost), next(iter(lost), None))

    def trail(self, first: str) -> list[Point]:
        after = self._open[self._open.index(first) :] if first in self._open else ()
        known = (n for n in self.sketches if n in self.shares and (n in self.right or n in after))
        return [Point(str(self.graph.producer(n).name), self.shares[n]) for n in known]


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


class _BySize:
    """The graph's values by size, so that a record is compared in full only with the nearest."""

    def __init__(self, sketches: Mapping[str, Sketch]) -> None:
        self._sketches = sketches
        self._glances = {name: _glance(sketch) for name, sketch in sketches.items()}
        self._names: dict[int, list[str]] = {}
        for name, sketch in sketches.items():
            self._names.setdefault(math.prod(sketch.shape), []).append(name)
        self._stacks = {
            size: np.stack([self._glances[name] for name in names])
            for size, names in self._names.items()
        }

    def distance(self, entry: EagerValue, name: str) -> float:
        return float(np.abs(self._glances[name] - _glance(entry.sketch)).sum())

    def shares(self, entry: EagerValue) -> dict[str, float]:
        names = self._names.get(size := math.prod(entry.sketch.shape))
        if not names or entry.expected is None:
            return {}
        distances = np.abs(self._stacks[size] - _glance(entry.sketch)).sum(1)
        nearest = [names[index] for index in np.flatnonzero(distances == distances.min())]
        return {n: error_ratio(entry.expected, self._sketches[n].data) for n in nearest[:16]}


def _glance(sketch: Sketch) -> Any:
    data = np.clip(np.nan_to_num(sketch.data.astype(np.float64), nan=1e30), -1e30, 1e30)
    return np.array([part.sum() for part in np.array_split(data, _GLANCE)])


class _Recorder(TorchFunctionMode):
    def __init__(self, wanted: Collection[int] = ()) -> None:
        super().__init__()
        self._wanted, self.kept = wanted, dict[int, Array]()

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
                if len(self.records) in self._wanted:
                    self.kept[len(self.records)] = snapshot(tensor)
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
