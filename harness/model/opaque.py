"""A model that PyTorch cannot look into: an ONNX file that stands where the model would."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from harness.core.arrays import Array
from harness.core.schema import Schema
from harness.model import compat
from harness.model.tensors import as_tensor, view_as_array

Run = Callable[[Mapping[str, Array], bool], Sequence[Any]]  # with whether it is the wide run


class Inside(NamedTuple):
    """`work` has the fields of a Work that no operator of PyTorch shows."""

    path: Path
    schema: Schema
    run: Run
    work: Mapping[str, Any]


class Opaque(nn.Module):
    """Its `weights` are only there to be matched by value."""

    def __init__(self, inside: Inside, weights: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self.inside = lambda: inside  # a function is shared by copies, and not searched for tensors
        self._buffers.update(weights)
        self._non_persistent_buffers_set.update(weights)
        self.eval()

    @property
    def path(self) -> Path:
        return self.inside().path

    @property
    def schema(self) -> Schema:
        return self.inside().schema

    def forward(self, **inputs: torch.Tensor) -> tuple[Any, ...]:
        is_wide = (torch.ones((), dtype=torch.float32) / 3).dtype == torch.float64
        read = {name: tensor.detach() for name, tensor in inputs.items()}

        def given(result: Any) -> Any:
            if isinstance(result, list):
                return list(map(given, result))
            tensor = as_tensor(result)
            return tensor.double() if is_wide and tensor.is_floating_point() else tensor

        with compat.without_hooks():
            arrays = {name: view_as_array(tensor) for name, tensor in read.items()}
            return tuple(map(given, self.inside().run(arrays, is_wide)))
