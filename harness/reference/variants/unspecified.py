"""Results that PyTorch's documentation leaves open, settled in another way than its kernels do.

These are the order of equal elements in an unstable sort, the index of a window's equal maxima, the
winner among writes to one place, the cast of a float that no integer of the dtype can hold, and the
pick of two equally near pixels.
"""

from typing import Any

import torch
from torch import Tensor

from harness.model import compat

aten = torch.ops.aten

_NEAREST = 1


class Chooser:
    """Equal elements come first to last in `direction` 1, last to first in -1, or at random."""

    def __init__(self, seed: int, direction: int, at_random: bool) -> None:
        self._generator = torch.Generator().manual_seed(seed)
        self._direction, self._at_random = direction, at_random

    def choose(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Another right result of this operator, or None if it has only one."""
        packet = getattr(operator, "overloadpacket", None)
        if packet not in _RULES or not args[0].dim():
            return None
        return _RULES[packet](self, operator, compat.named_arguments(operator, args, kwargs))

    def _ranked(self, operator: Any, given: dict[str, Any]) -> Any:
        if given.get("stable") or "dim" not in given or "values" in given:
            return None
        tensor, dim = given["self"], given["dim"]
        order = self._order(tensor.shape[dim]).to(tensor.device)
        shuffled = tensor.index_select(dim, order)
        if operator.overloadpacket in (aten.sort, aten.topk):
            descending = bool(given.get("descending", given.get("largest")))
            values, indices = torch.sort(shuffled, stable=True, dim=dim, descending=descending)
            picks = torch.arange(given.get("k", len(order)))
            if not given.get("sorted", True):
                picks = self._order(len(picks))
            picks = picks.to(tensor.device)
            values, indices = values.index_select(dim, picks), indices.index_select(dim, picks)
        else:
            values, indices = operator(shuffled, **_without_self(given))
        return values, order[indices]

    def _pooled(self, operator: Any, given: dict[str, Any]) -> Any:
        """The indices come from ranks, in which no two elements are equal."""
        tensor = given["self"]
        values, indices = operator(tensor, **_without_self(given))
        order = self._order(tensor.numel()).to(tensor.device).flip(0)
        ranks = torch.empty(tensor.numel(), dtype=torch.float64, device=tensor.device)
        ranked = order[tensor.flatten()[order].argsort(stable=True)]
        ranks[ranked] = torch.arange(len(ranks)).to(ranks)
        _, others = operator(ranks.view(tensor.shape), **_without_self(given))
        return values, torch.where(values.isfinite(), others, indices)

    def _overwritten(self, operator: Any, given: dict[str, Any]) -> Any:
        """The same writes, made in the opposite order."""
        if self._direction > 0 or given.get("accumulate") or "reduce" in given:
            return None
        if "indices" in given:
            indices, values = given["indices"], given["values"]
            if any(i is None or i.dim() != 1 or i.dtype != torch.int64 for i in indices):
                return None
            is_per_write = values.dim() == given["self"].dim() - len(indices) + 1
            flipped = {"indices": [i.flip(0) for i in indices]}
            flipped["values"] = values.flip(0) if is_per_write else values
        elif name := next((name for name in ("src", "source") if name in given), None):
            dim, index = given["dim"], given["index"]
            axis = dim if index.dim() > 1 else 0
            source = given[name].narrow(dim, 0, index.shape[axis])
            flipped = {"index": index.flip(axis), name: source.flip(dim)}
        else:
            return None
        return operator(given["self"], **_without_self(given | flipped))

    def _cast(self, operator: Any, given: dict[str, Any]) -> Any:
        tensor, dtype = given["self"], given.get("dtype") or torch.bool
        is_integer = not (dtype == torch.bool or dtype.is_floating_point or dtype.is_complex)
        if not tensor.is_floating_point() or not is_integer:
            return None
        result, limits = operator(tensor, **_without_self(given)), torch.iinfo(dtype)
        fits = (tensor.double() > limits.min - 1.0) & (tensor.double() < limits.max + 1.0)
        return result.masked_fill(~fits, limits.max if self._direction > 0 else 0)

    def _sampled(self, operator: Any, given: dict[str, Any]) -> Any:
        """From a grid that has moved by the rounding of the kernel's own arithmetic."""
        if given["interpolation_mode"] != _NEAREST:
            return None
        step = 2 * torch.finfo((grid := given["grid"]).dtype).eps * (1 + grid.abs())
        if self._at_random:
            step *= torch.randint(2, grid.shape[-1:], generator=self._generator).to(grid) * 2 - 1
        return operator(**given | {"grid": grid + self._direction * step})

    def _order(self, count: int) -> Tensor:
        order = torch.arange(count)
        if self._at_random:
            order = torch.randperm(count, generator=self._generator)
        return order if self._direction > 0 else order.flip(0)


def _without_self(given: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name != "self"}


_RULES = {
    **dict.fromkeys((aten.sort, aten.topk, aten.kthvalue, aten.median, aten.mode), Chooser._ranked),
    **dict.fromkeys(
        (
            aten.index_put,
            aten.index_put_,
            aten.index_copy,
            aten.index_copy_,
            aten.scatter,
            aten.scatter_,
        ),
        Chooser._overwritten,
    ),
    **dict.fromkeys(
        (
            aten.max_pool2d_with_indices,
            aten.max_pool3d_with_indices,
            aten.adaptive_max_pool2d,
            aten.adaptive_max_pool3d,
        ),
        Chooser._pooled,
    ),
    aten._to_copy: Chooser._cast,
    **dict.fromkeys((aten.grid_sampler_2d, aten.grid_sampler_3d), Chooser._sampled),
}
