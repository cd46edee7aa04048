"""Watching the eager model while it runs on inputs that its author never tried."""

from collections import deque
from collections.abc import Collection
from itertools import count
from typing import Any

from torch.overrides import TorchFunctionMode

from harness.core.arrays import Array
from harness.core.schema import Key
from harness.model import compat, tree
from harness.model.slots import is_dense
from harness.model.tensors import snapshot
from harness.reference.variants.rounding import is_elementwise

_MOST_TAPPED = 12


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


class Tap(TorchFunctionMode):
    """Keeps the float results of each wanted shape, as `inner.N` for the Nth function. Unless it
    `keeps_all`, only the last few."""

    def __init__(self, shapes: Collection[tuple[int, ...]], keeps_all: bool) -> None:
        super().__init__()
        self._shapes, self._most = shapes, None if keeps_all else _MOST_TAPPED

    def __enter__(self) -> "Tap":
        self._kept = {shape: deque[tuple[Key, Array]](maxlen=self._most) for shape in self._shapes}
        self._numbers = count()
        self.origins: dict[Key, str] = {}
        return super().__enter__()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for tensor in result if isinstance(result, tuple) else (result,):
            if (
                is_dense(tensor)
                and tensor.is_floating_point()
                and tuple(tensor.shape) in self._kept
            ):
                key = Key("user", f"inner.{next(self._numbers)}")
                with compat.without_hooks():
                    self._kept[tuple(tensor.shape)].append((key, snapshot(tensor)))
                self.origins[key] = getattr(func, "__name__", "").strip("_")
        return result

    @property
    def values(self) -> dict[Key, Array]:
        return {key: array for kept in self._kept.values() for key, array in kept}
