"""The conditions on sizes that `torch.export`'s shape environment records while a model runs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


def record_guards(
    tensors: Mapping[str, torch.Tensor],
    dynamic: Collection[tuple[str, int]],
    run: Callable[[Any, dict[str, torch.Tensor]], object],
) -> tuple[list[Any], dict[Any, tuple[str, int]]]:
    """Call `run(mode, fakes)`. Returns the sympy guards, and the input axis of each symbol.

    The guards that came before a failure are kept.
    """
    from torch._dynamo.source import ConstantSource
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental import symbolic_shapes as shapes

    environment = shapes.ShapeEnv()
    mode = FakeTensorMode(shape_env=environment, allow_non_fake_inputs=True)
    fakes: dict[str, torch.Tensor] = {}
    places: dict[Any, tuple[str, int]] = {}
    for number, (name, tensor) in enumerate(tensors.items()):
        kinds = [
            shapes.DimDynamic.DYNAMIC if (name, index) in dynamic else shapes.DimDynamic.STATIC
            for index in range(tensor.dim())
        ]
        fakes[name] = mode.from_tensor(
            torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device),
            source=ConstantSource(f"input{number}"),
            symbolic_context=shapes.StatelessSymbolicContext(kinds),
        )
        for index, size in enumerate(fakes[name].shape):
            if isinstance(size, torch.SymInt):
                places[size.node.expr] = name, index
    with suppress(Exception), _plainest_kernels():
        run(mode, fakes)
    return list(dict.fromkeys(guard.expr for guard in environment.guards)), places


@contextmanager
def _plainest_kernels() -> Iterator[None]:
    """Picking a convolution's kernel tests sizes too, which says nothing about the model."""
    with ExitStack() as stack:
        for backend in ("mkldnn", "nnpack", "cudnn"):
            if switch := getattr(torch._C, f"_set_{backend}_enabled", None):
                stack.callback(switch, getattr(torch._C, f"_get_{backend}_enabled")())
                switch(False)
        yield
