"""Watching the eager model while it runs on inputs that its author never tried."""

from typing import Any

import torch

from harness.model import compat, tree
from harness.reference.rounding import is_elementwise

_LARGEST_SIZE = 2**20
_SPARE_OPERATORS = 20_000


class WorkLimit(compat.OperatorHook):
    """Refuses an input that makes a loop run on, or a huge value become a size."""

    def __init__(self, usual_operators: int) -> None:
        super().__init__()
        self._left = 200 * usual_operators + _SPARE_OPERATORS

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self._left -= 1
        if self._left < 0:
            raise OverflowError("it runs far longer than on the example")
        if compat.follows_values(operator) and any(map(_is_huge, args)):
            raise OverflowError("a huge integer would decide a size")
        return operator(*args, **kwargs)


class NanWatch(compat.OperatorHook):
    def __init__(self) -> None:
        super().__init__()
        self.seen = False

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        # Fresh memory may hold anything, and is then viewed and filled in parts.
        if is_elementwise(operator):
            self.seen |= any(bool(leaf.isnan().any()) for _, leaf in tree.leaves(result))
        return result


def _is_huge(value: object) -> bool:
    if not isinstance(value, torch.Tensor) or value.dtype not in (torch.int32, torch.int64):
        return False
    return bool((value.abs() > _LARGEST_SIZE).any())
