"""The output positions that a case says do not matter."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from harness.core.arrays import Array
from harness.core.errors import UsageError, summarise, unknown
from harness.core.schema import Key
from harness.model.case import Case
from harness.model.copying import Copier
from harness.model.inputs.call import Call
from harness.model.tensors import view_as_array


class Ignored:
    """Applies `Case.ignore`. A mask covers the leading axes of an output.

    A lone mask goes to the outputs that it fits on the given inputs, and to no other: at another
    size it could fit one by chance.
    """

    def __init__(
        self, case: Case, outputs: Sequence[str], call: Call, values: Mapping[Key, Array]
    ) -> None:
        self._case = case
        self._keys = {name: Key("user", name) for name in outputs}
        self._keys |= dict(zip(case.output_names or (), list(self._keys.values()), strict=False))
        self._takers = [key for key in values if key.role == "user"]
        masks = self._masks(call)
        fitting = [key for key, mask in masks.items() if _fits(mask, values[key])]
        misfits = [key for key in masks if key not in fitting]
        if misfits and (not fitting or self._is_by_name):
            shapes = " or ".join(f"{key.source} {list(values[key].shape)}" for key in misfits)
            raise UsageError(
                f"{case.name}: ignore gave a mask of shape {list(masks[misfits[0]].shape)}, "
                f"and those are not the leading axes of {shapes}."
            )
        self._takers = fitting

    def positions(self, call: Call, values: Mapping[Key, Array]) -> dict[Key, Array]:
        ignored = {}
        for key, mask in self._masks(call).items():
            if key in values and _fits(mask, values[key]):
                spare = [1] * (values[key].ndim - mask.ndim)
                ignored[key] = np.broadcast_to(
                    mask.reshape((*mask.shape, *spare)), values[key].shape
                )
        return ignored

    def _masks(self, call: Call) -> dict[Key, Array]:
        case = self._case
        if case.ignore is None:
            return {}
        try:
            answer = case.ignore(Copier().call(call).arguments)
        except Exception as error:
            raise UsageError(
                f"{case.name}: ignore failed on the inputs ({call.describe()}): {summarise(error)}"
            ) from error
        self._is_by_name = isinstance(answer, Mapping)
        if not self._is_by_name:
            return dict.fromkeys(self._takers, self._as_mask(answer))
        for name in answer.keys() - self._keys.keys():
            raise UsageError(f"{case.name}: ignore: {unknown('output', name, self._keys)}")
        return {self._keys[name]: self._as_mask(mask) for name, mask in answer.items()}

    def _as_mask(self, given: Any) -> Array:
        mask = view_as_array(given) if isinstance(given, torch.Tensor) else given
        if not isinstance(mask, np.ndarray) or mask.dtype != bool:
            raise UsageError(
                f"{self._case.name}: ignore must give a boolean tensor, True where an output does "
                f"not matter; got {getattr(mask, 'dtype', type(mask).__name__)}."
            )
        return mask


def _fits(mask: Array, value: Array) -> bool:
    pairs = zip(mask.shape, value.shape, strict=False)
    return mask.ndim <= value.ndim and all(ours in (1, theirs) for ours, theirs in pairs)
