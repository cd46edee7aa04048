"""Fake tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

FAKE_TENSOR = "fake_tensor"  # the key in `Value.meta` of an initializer that has no data yet


def is_fake(tensor: object) -> bool:
    return isinstance(tensor, FakeTensor)


def new_fake_mode(data_dependent_shapes: bool = False) -> FakeTensorMode:
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    shape_env = ShapeEnv() if data_dependent_shapes else None
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=shape_env, static_shapes=True)


@contextmanager
def building_fake(mode: FakeTensorMode) -> Iterator[None]:
    """`Module.to()` swaps fake parameters in place, which torch then refuses to do to a fake. And
    `trunc_normal_` draws until the values are in range, which a fake cannot tell."""

    def draw(tensor: torch.Tensor, *args: object, **kwargs: object) -> torch.Tensor:
        with torch.no_grad():
            return tensor.normal_()

    def assign(parameter: torch.Tensor, converted: torch.Tensor) -> None:
        parameter.data = converted

    with (
        mode,
        no_fake_constants(),
        mock.patch.object(torch.utils, "swap_tensors", assign, create=True),
        mock.patch.object(torch.nn.init, "_no_grad_trunc_normal_", draw, create=True),
    ):
        yield


@contextmanager
def no_fake_constants() -> Iterator[None]:
    """Stop torch from computing with fake tensors as if they held data.

    `torch.export` notes each plain tensor attribute as the known value of its placeholder, and
    later runs real kernels on it. On a fake attribute that is a segmentation fault.
    """

    def known_value(tensor: FakeTensor) -> torch.Tensor | None:
        value = vars(tensor).get("constant")
        return None if is_fake(value) else value

    def note_value(tensor: FakeTensor, value: torch.Tensor | None) -> None:
        vars(tensor)["constant"] = value

    with mock.patch.object(FakeTensor, "constant", property(known_value, note_value), create=True):
        yield
