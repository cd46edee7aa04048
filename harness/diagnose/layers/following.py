"""The layers of a file beside those of the eager model, with no names to go by.

Around each operator that reads a weight, the eager run takes over the file's own value. So each
layer is measured on the inputs that the file gave it, and none inherits an error.
"""

import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from traceback import walk_stack
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import torch

from harness.artifact.weights.decoding import Decoded
from harness.artifact.weights.layers import has_weights, weight_of
from harness.core.arrays import Array
from harness.core.schema import Key
from harness.diagnose.culprit import Origin, origin_at, users_frame
from harness.diagnose.layers.judging import Segment
from harness.diagnose.layers.signals import first_layer
from harness.diagnose.values import Graph, ancestors
from harness.model import compat, tree
from harness.model.copying import Copier
from harness.model.inputs.call import Call
from harness.model.isolation import isolated
from harness.model.slots import is_dense
from harness.model.tensors import as_tensor, snapshot, view_as_array
from harness.reference.runs import pinner_for
from harness.reference.trials import Reference

Place = tuple[object, ...]  # of a tensor in the run
_FOLDED = ("batch_norm", "relu", "hardtanh", "clamp")  # into the layer before them
_NEAR, _ALIKE = 0.5, 0.8  # as a share of the signal; as a correlation
_ROWS = 16
_PRODUCT = re.compile("MatMul|Gemm|Conv")


class _Start(NamedTuple):
    """Where an unmeasured segment began. The least of several is the first that has weights.
    `layers` are the numbers of all its operators that have."""

    is_plain: bool
    number: int
    origin: Origin
    weight: torch.Tensor | None
    layers: frozenset[int]


Visit = Callable[[Place, torch.Tensor, _Start], bool]  # whether it was measured


class Following:
    def __init__(
        self, reference: Reference, call: Call, graph: Graph, signals: Mapping[str, Array]
    ) -> None:
        self._reference, self._call, self._graph = reference, call, graph
        self._model, self._free = reference.model.copy(), dict(signals)
        self._places: dict[Segment, Place] = {}
        self._taken: set[str] = set()
        self._ahead = {n for n in graph.nodes if _PRODUCT.search(n.op_type) and has_weights(n)}

    def segments(self, outputs: Mapping[Key, str]) -> list[Segment]:
        ends = {key: self._free.get(name) for key, name in outputs.items()}

        def follow(place: Place, tensor: torch.Tensor, start: _Start) -> bool:
            ours = snapshot(tensor).astype(np.float32)
            name = outputs.get(place) if isinstance(place, Key) else self._counterpart(ours, start)
            theirs = ends.get(place) if isinstance(place, Key) else self._free.get(name or "")
            if name is None or theirs is None or theirs.size != ours.size:
                return False
            theirs = theirs.reshape(ours.shape)
            nodes = ancestors([self._graph.values[name]], stop=self._taken)
            node = first_layer(self._graph, nodes)
            label = start.origin.module or start.origin.operator or name
            weights = partial(_weights, start.weight, node)
            node = node or self._graph.maker(name)
            segment = Segment(label, start.origin, node, ours, theirs, weights)
            self._places[segment] = place
            self._taken.add(name)
            self._ahead -= nodes
            self._free.pop(name, None)
            tensor.copy_(as_tensor(theirs, tensor))
            return True

        self._run(follow, notes_origins=True)
        return list(self._places)

    def output_with(self, segment: Segment, key: Key) -> Array | None:
        measured = set(self._places.values())

        def add_error(place: Place, tensor: torch.Tensor, start: _Start) -> bool:
            if place == self._places[segment]:
                tensor.add_(as_tensor(segment.error, tensor))
            return place in measured

        with suppress(RuntimeError, IndexError, ValueError):  # the error may change a shape
            return self._run(add_error).get(key)
        return None

    def _counterpart(self, ours: Array, start: _Start) -> str | None:
        """The nearest value. Failing that, one that is the same but for a scale or a shift.

        Later layers may look alike, so it must not lie behind more of them than have run.
        """
        names = [name for name, array in self._free.items() if array.size == ours.size]
        if not names or not ours.ndim:
            return None
        width = ours.shape[-1]
        rows = np.unique(
            np.linspace(0, ours.size // width - 1, _ROWS * max(64 // width, 1)).astype(int)
        )
        mine = ours.reshape(-1, width)[rows].astype(np.float64)
        theirs = np.stack([self._free[name].reshape(-1, width)[rows] for name in names])
        with np.errstate(all="ignore"):
            distances = np.nan_to_num(_norm(theirs - mine) / _norm(mine), nan=np.inf)
            mine, theirs = (side - side.mean(-1, keepdims=True) for side in (mine, theirs))
            likeness = np.nan_to_num((theirs * mine).sum((-2, -1)) / _norm(theirs) / _norm(mine))
        near = [n for n in distances.argsort(kind="stable") if distances[n] < _NEAR]
        alike = [n for n in (-likeness).argsort(kind="stable") if likeness[n] > _ALIKE]
        for name in (names[number] for number in (*near, *alike)):
            behind = ancestors([self._graph.values[name]], stop=self._taken)
            if len(behind & self._ahead) <= len(start.layers):
                return name
        return None

    def _run(self, visit: Visit, notes_origins: bool = False) -> dict[Key, Array]:
        model = self._reference.model.copy() if self._reference.is_stateful else self._model
        weights = (w.tensor for w in model.weights if w.tensor.is_floating_point())
        paths = {id(module): path for path, module in model.module.named_modules()}
        hook = _Hook(set(map(compat.storage_id, weights)), paths if notes_origins else None, visit)
        call = Copier().call(self._call)
        with isolated(), compat.plain_eager(self._reference.behaviour.takes_gradients):
            with hook, pinner_for(model, self._reference.behaviour, call):
                result = model.module(*call.args, **call.kwargs)
            leaves = {
                Key("user", n): t for n, t in tree.output_leaves(result).items() if is_dense(t)
            }
            for key, tensor in leaves.items():
                hook.settle(key, tensor)
        return {key: snapshot(tensor) for key, tensor in leaves.items()}


def _weights(
    ours: torch.Tensor | None, node: ir.Node | None
) -> tuple[Array | None, Decoded | None]:
    return None if ours is None else view_as_array(ours), weight_of(node)


def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if is_dense(value) else []


def _norm(array: Array) -> Array:
    return np.sqrt(np.sum(np.square(array, dtype=np.float64), (-2, -1)))


class _Hook(compat.OperatorHook):
    """A layer's result is `_due` when it is first read, since a norm may yet be folded into it."""

    def __init__(self, weights: set[int], paths: Mapping[int, str] | None, visit: Visit) -> None:
        super().__init__()
        self._weights, self._paths, self._visit, self._number = weights, paths, visit, 0
        self._starts: dict[int, _Start] = {}
        self._due: dict[int, torch.Tensor] = {}

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = getattr(operator, "__name__", "").partition(".")[0]
        if getattr(operator, "is_view", False) or name == "_unsafe_view":
            return operator(*args, **kwargs)
        self._number += 1
        given = {compat.storage_id(t): t for t in _tensors([*args, *kwargs.values()])}
        is_layer = not self._weights.isdisjoint(given)
        is_folded = any(part in name for part in _FOLDED) and not self._due.keys().isdisjoint(given)
        for index, (storage, tensor) in enumerate(() if is_folded else given.items()):
            if storage in self._due or is_layer:
                self.settle((self._number, index), self._due.pop(storage, tensor))
        result = operator(*args, **kwargs)
        weights = (tensor for storage, tensor in given.items() if storage in self._weights)
        weight = max(weights, key=torch.numel, default=None)
        earlier = [self._starts[storage] for storage in given if storage in self._starts]
        layers = frozenset([self._number] * is_layer).union(*(start.layers for start in earlier))
        own = _Start(not is_layer, self._number, Origin(), weight, layers)
        start = min([own, *earlier], key=lambda start: start[:2])
        start = start._replace(
            layers=layers, origin=self._origin(name) if start is own else start.origin
        )
        for index, tensor in enumerate(_tensors(result)):
            storage = compat.storage_id(tensor)
            self._starts.pop(storage, None)  # the memory may be used anew
            if tensor.is_floating_point() and storage not in self._weights:
                self._starts[storage] = start
                self._due |= {storage: tensor} if (is_layer or is_folded) and not index else {}
        return result

    def settle(self, place: Place, tensor: torch.Tensor) -> None:
        storage = compat.storage_id(tensor)
        is_whole = tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes()
        if storage in self._starts and tensor.numel() and 0 not in tensor.stride():
            with torch.no_grad():
                if self._visit(place, tensor, self._starts[storage]) and is_whole:
                    del self._starts[storage]

    def _origin(self, operator: str) -> Origin:
        if self._paths is None:
            return Origin()
        frames = [frame for frame, _ in walk_stack(sys._getframe())]
        owners = [(n, self._paths.get(id(f.f_locals.get("self")))) for n, f in enumerate(frames)]
        inside = [(number, path) for number, path in owners if path is not None]
        frames = frames[: inside[-1][0] + 1] if inside else []
        places = [(f.f_code.co_filename, f.f_lineno, f.f_code.co_name) for f in frames[::-1]]
        origin = origin_at(
            users_frame(places), f"aten.{operator}", inside[0][1] if inside else None
        )
        return replace(origin, is_eager=True)
