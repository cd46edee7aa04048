"""How a model becomes a zoo case: a name, seeded inputs, and weights that are all different."""

import re
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn

from harness import Case

Build = TypeVar("Build", bound=Callable[[], Any])


class Shelf(list[Case]):
    """The cases of one zoo module, with a source of random inputs for them."""

    def __init__(self, module: str) -> None:
        super().__init__()
        self._generator = _generator(module)

    def floats(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.randn(shape, generator=self._generator, dtype=dtype)

    def ids(self, high: int, *shape: int) -> torch.Tensor:
        return torch.randint(high, shape, generator=self._generator)

    def add(
        self, *args: Any, then: Callable[[Any], Any] = nn.Module.eval, **options: Any
    ) -> Callable[[Build], Build]:
        """Register a module class or function, whose docstring says why it is in the zoo.

        `then` finishes the model once its weights are drawn.
        """

        def register(build: Build) -> Build:
            name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", build.__name__).lower()

            def factory() -> Any:
                return then(with_distinct_weights(build(), name))

            factory.__doc__ = build.__doc__
            self.append(Case(factory, args, name=name, **options))
            return build

        return register


def with_distinct_weights(model: nn.Module, name: str) -> nn.Module:
    """Default values are often all ones or zeros, which would hide a weight wired in wrongly."""
    generator = _generator(name)
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            if parameter.dim() > 1:
                parameter.copy_(noise / parameter[:1].numel() ** 0.5)
            else:
                parameter.copy_(noise / 4 + (0 if "bias" in key else 1))
        for key, buffer in model.named_buffers():
            if key.endswith(("running_mean", "running_var")):
                buffer.copy_(torch.rand(buffer.shape, generator=generator) + 0.5)
    return model


def _generator(name: str) -> torch.Generator:
    return torch.Generator().manual_seed(zlib.crc32(name.encode()))
