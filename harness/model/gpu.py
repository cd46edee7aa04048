"""Keeping from a GPU what it cannot refuse.

An index out of range is an exception on the CPU. On a GPU it is an assertion in a kernel, after
which nothing in the process can use the device.
"""

from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch
from torch.utils import _pytree

from harness.model import compat

_INDICES = (torch.int32, torch.int64)
# Their kernels assert on the values of floats or of a mask.
_CHECK_VALUES = {
    *("binary_cross_entropy", "multinomial", "bernoulli", "poisson", "normal"),
    *("masked_scatter", "_assert_async"),
}
_TAKE_ANY_NUMBER = {"_to_copy", "copy", "cat", "stack", "sum", "cumsum", "_local_scalar_dense"}


def is_on_a_gpu(value: object) -> bool:
    is_real = isinstance(value, torch.Tensor) and not compat.is_fake(value)
    return is_real and value.device.type not in ("cpu", "meta")  # type: ignore[attr-defined]


def guarded(uses_a_gpu: bool) -> AbstractContextManager[Any]:
    return _CpuFirst() if uses_a_gpu else nullcontext()


class _CpuFirst(compat.OperatorHook):
    """An operator that could assert runs on the CPU first, which raises in its place."""

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        leaves, name = _pytree.tree_leaves((args, kwargs)), compat.short_name(operator)
        is_harmless = (
            getattr(operator, "is_view", True)
            or torch.Tag.pointwise in operator.tags
            or name in _TAKE_ANY_NUMBER
        )
        has_indices = any(getattr(leaf, "dtype", None) in _INDICES for leaf in leaves)
        may_assert = name in _CHECK_VALUES or (has_indices and not is_harmless)
        if may_assert and any(map(is_on_a_gpu, leaves)):
            _try_on_the_cpu(operator, args, kwargs, needs_floats=name in _CHECK_VALUES)
        return operator(*args, **kwargs)


def _try_on_the_cpu(operator: Any, args: Any, kwargs: dict[str, Any], needs_floats: bool) -> None:
    def stand_in(leaf: Any) -> Any:
        if isinstance(leaf, torch.device | torch.Generator):
            return torch.device("cpu") if isinstance(leaf, torch.device) else None
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if leaf.is_floating_point() and not needs_floats:  # untouched pages take no memory
            return torch.empty(leaf.shape, dtype=leaf.dtype, device="cpu")
        return leaf.detach().to("cpu", copy=True)

    args, kwargs = _pytree.tree_map(stand_in, (args, kwargs))
    with suppress(NotImplementedError), torch.random.fork_rng([]):
        operator(*args, **kwargs)
