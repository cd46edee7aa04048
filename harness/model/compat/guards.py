"""The conditions on sizes that `torch.export`'s shape environment records while a model runs."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from harness.model.compat.symbols import arithmetic_once


def record_guards(
    tensors: Mapping[str, torch.Tensor],
    dynamic: Mapping[tuple[str, int], Hashable],
    run: Callable[[Any, dict[str, torch.Tensor]], object],
) -> tuple[list[Any], dict[Any, tuple[str, int]]]:
    """Call `run(mode, fakes)`. Returns the sympy guards, and the input axis of each symbol.

    Axes with the same value in `dynamic` have the same size. The guards that came before a failure
    are kept.
    """
    from torch._dynamo.source import ConstantSource
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental import symbolic_shapes as shapes

    environment = shapes.ShapeEnv()
    mode = FakeTensorMode(shape_env=environment, allow_non_fake_inputs=True)
    fakes: dict[str, torch.Tensor] = {}
    places: dict[Any, tuple[str, int]] = {}
    sizes: dict[Hashable, Any] = {}
    for number, (name, tensor) in enumerate(tensors.items()):
        shape: list[Any] = [
            sizes.get(dynamic[name, index]) if (name, index) in dynamic else size
            for index, size in enumerate(tensor.shape)
        ]
        if all(size is not None for size in shape):  # or each layer's cache would bring its symbols
            with mode:
                fakes[name] = torch.empty(shape, dtype=tensor.dtype, device=tensor.device)
            continue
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
                sizes.setdefault(dynamic[name, index], size)
    with suppress(Exception), arithmetic_once(), _plainest_kernels(), _WholeSequences():
        run(mode, fakes)
    return list(dict.fromkeys(guard.expr for guard in environment.guards)), places


class _WholeSequences(torch.overrides.TorchFunctionMode):
    """On symbolic sizes a recurrent layer is unrolled, which takes minutes for a long sequence."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_recurrent = function in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
        if not (is_recurrent and len(args) == 9 and isinstance(args[3], bool)):  # not packed
            return function(*args, **kwargs or {})
        given, states, is_bidirectional = args[0], args[1], args[7]
        states = states if function is torch.lstm else (states,)
        width = states[0].shape[-1] * (1 + is_bidirectional)
        return given.new_empty((*given.shape[:-1], width)), *(state.clone() for state in states)


@contextmanager
def _plainest_kernels() -> Iterator[None]:
    """Picking a convolution's kernel tests sizes too, which says nothing about the model."""
    with ExitStack() as stack:
        for backend in ("mkldnn", "nnpack", "cudnn"):
            if switch := getattr(torch._C, f"_set_{backend}_enabled", None):
                stack.callback(switch, getattr(torch._C, f"_get_{backend}_enabled")())
                switch(False)
        yield
