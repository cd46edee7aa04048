"""A model that PyTorch cannot look into: an ONNX file that stands where the model would."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from harness.core.arrays import Array
from harness.core.schema import NOISE_PORT, Schema
from harness.model import compat
from harness.model.noise.pinning import Draw
from harness.model.tensors import as_tensor, view_as_array

# With the manner of the run: "plain", "wide" or "rough".
Run = Callable[[Mapping[str, Array], str], Sequence[Any]]
_manner = ContextVar("manner", default="plain")
_noise = ContextVar("noise", default=0)


class Roughly:
    """The hook for a rough run, which no operator of PyTorch would feel."""

    def __enter__(self) -> None:
        self._earlier = _manner.set("rough")

    def __exit__(self, *exception: object) -> None:
        _manner.reset(self._earlier)


@contextmanager
def drawing(number: int) -> Iterator[None]:
    """The hook that decides the noise of a random file."""
    earlier = _noise.set(number)
    try:
        yield
    finally:
        _noise.reset(earlier)


class Inside(NamedTuple):
    """`work` has the fields of a Work that no operator of PyTorch shows."""

    path: Path
    schema: Schema
    run: Run
    work: Mapping[str, Any]
    draws: tuple[Draw, ...]


class OnnxModule(nn.Module):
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
            arrays[NOISE_PORT.name] = np.array(_noise.get())
            return tuple(
                map(given, self.inside().run(arrays, "wide" if is_wide else _manner.get()))
            )
