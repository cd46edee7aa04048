"""Models that select rows by their values, with a threshold, a ranking or suppression."""

from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from harness.model import compat, tree
from harness.model.slots import is_dense
from harness.reference.variants.rounding import random_signs
from harness.verdict.constants import NOISE_FACTOR

_RANKS, _THRESHOLDS = ("sort", "topk"), ("gt", "ge", "lt", "le")
_PICKS = "max", "min"
_MOVES = ("index", "index_select", "gather", "cat", "stack", "clone", "_to_copy", *_RANKS)
_CUTS = ("slice", "split", "split_with_sizes", "cat", "topk")


def _name(operator: Any) -> str:
    return getattr(operator, "__name__", "").partition(".")[0]


def _suppresses(operator: Any) -> bool:
    return "nms" in _name(operator).split("_")


def _tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for _, leaf in tree.leaves(value) if is_dense(leaf)]


class RowWatch(compat.OperatorHook):
    """Follows the tensors whose first axis holds rows that were selected by value."""

    def __init__(self) -> None:
        super().__init__()
        self._is_ranked: Any = WeakIdKeyDictionary()  # of those, and of the results of a ranking
        self._selected: Any = WeakIdKeyDictionary()

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result, name = operator(*args, **kwargs), _name(operator)
        given = _tensors([args, kwargs])
        lengths = {len(t) for t in given if t in self._selected}
        has_mask = any(t.dtype == torch.bool for t in given)
        selects = _suppresses(operator) or name == "nonzero" or (name == "index" and has_mask)
        ranks = _suppresses(operator) or name in _RANKS or any(t in self._is_ranked for t in given)
        for tensor in (t for t in _tensors(result) if t.dim()):
            if selects or len(tensor) in lengths or (lengths and name in _CUTS):
                self._selected[tensor] = True
            if ranks:
                self._is_ranked[tensor] = True
        return result

    def holds_a_set(self, output: object) -> bool:
        """Without a ranking the order is that of the input, which rounding cannot change."""
        return is_dense(output) and output in self._selected and output in self._is_ranked


class Jitterer(compat.OperatorHook):
    """Takes each decision on values that are off by `share`, and leaves the values as they are.

    One that was never computed is exact, so `>` for `>=` on an input is not excused.
    """

    def __init__(self, seed: int, share: float) -> None:
        super().__init__()
        self._generator, self._share = torch.Generator().manual_seed(seed), share
        self._computed: Any = WeakIdKeyDictionary()

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name, given = _name(operator), [t for t in _tensors(args) if t.is_floating_point()]
        is_computed = any(tensor in self._computed for tensor in given)
        if is_computed and _suppresses(operator):
            return operator(*map(self._for_suppression, args), **kwargs)
        if is_computed and name in _THRESHOLDS:
            return operator(args[0] + self._step(args[0]), *args[1:], **kwargs)
        is_a_pick = name in _RANKS or (name in _PICKS and str(operator).endswith(".dim"))
        if is_computed and is_a_pick and args[0].dim():
            _, places = operator(self._shaken(args[0]), *args[1:], **kwargs)
            axis = compat.named_arguments(operator, args, kwargs)["dim"]
            kept = places if places.dim() == args[0].dim() else places.unsqueeze(axis)
            result = args[0].gather(axis, kept).reshape(places.shape), places
        else:
            result = operator(*args, **kwargs)
        if is_computed or not (name in _MOVES or getattr(operator, "is_view", False)):
            self._computed.update(dict.fromkeys(_tensors(result), True))
        return result

    def _for_suppression(self, argument: Any) -> Any:
        if isinstance(argument, float):
            return argument * (1 + NOISE_FACTOR * self._share)  # a ratio of differences
        is_score = is_dense(argument) and argument.dim() == 1 and argument.is_floating_point()
        return self._shaken(argument) if is_score else argument

    def _shaken(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor + self._step(tensor) * random_signs(tensor, self._generator)

    def _step(self, tensor: torch.Tensor) -> torch.Tensor:
        size = tensor.abs().nan_to_num(0, 0)
        return self._share * (size + size.median()) if size.numel() else size
