"""The samples of torch's own tests. One program holds several, to share an export's cost."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from harness.model import tree
from harness.model.compat.samples import own_tests
from harness.model.tensors import why_not_an_array
from harness.sources.programs.cutting import needed, replay
from harness.sources.programs.drawn.drawing import ProgramBuilder
from harness.sources.programs.program import Program

Sample = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]

# How often each is drawn, after a first program in the first one that the operator takes.
_DTYPES = {
    **{torch.float32: 10, torch.int64: 4, torch.bool: 2, torch.complex64: 1, torch.int32: 2},
    **{torch.float64: 1.5, torch.float16: 1.5, torch.uint8: 1, torch.int8: 0.5, torch.int16: 0.3},
    **{torch.bfloat16: 0.3, torch.complex128: 0.1},
}
_MOST_SAMPLES, _MOST_ELEMENTS, _MOST_STEPS = 500, 5000, 40
_AT_FIRST, _LATER = 8, (2, 4, 6, 8)  # samples in a program; a small one hides fewer faults
_CONSTANT_SHARE, _DYNAMIC_SHARE = 0.25, 0.4


def operator_names() -> list[str]:
    """An older torch does not mark the random ones, and `_is_random` finds them."""
    operators = own_tests()[0].items()
    return [name for name, op in operators if not getattr(op, "has_nondeterministic_output", False)]


def module_names() -> list[str]:
    return list(own_tests()[1])


def of_an_operator(draw: ProgramBuilder, name: str, is_first: bool) -> Program | None:
    op = own_tests()[0][name]
    if not (dtype := _dtype(draw, op.supported_dtypes("cpu"), is_first)):
        return None
    samples = ((op.op, (s.input, *s.args), s.kwargs) for s in op.sample_inputs("cpu", dtype))
    return _packed(draw, samples, is_first)


def of_a_module(draw: ProgramBuilder, name: str, is_first: bool) -> Program | None:
    info = own_tests()[1][name]
    if not (dtype := _dtype(draw, info.dtypes, is_first)):
        return None

    def call(made_from: Any, *args: Any, **kwargs: Any) -> Any:
        with draw.tape.paused():
            module = info.module_cls(*made_from.args, **made_from.kwargs).to(dtype).eval()
            module(*args, **kwargs)  # which gives a lazy one its weights
        return module(*args, **kwargs)

    given = info.module_inputs_func(info, "cpu", dtype, requires_grad=False, training=False)
    samples = (
        (partial(call, each.constructor_input), each.forward_input.args, each.forward_input.kwargs)
        for each in given
        if each.forward_input
    )
    return _packed(draw, samples, is_first)


def _dtype(draw: ProgramBuilder, supported: Any, is_first: bool) -> torch.dtype | None:
    dtypes = [dtype for dtype in _DTYPES if dtype in supported]
    if is_first or not dtypes:
        return next(iter(dtypes), None)
    return draw.choices(dtypes, [_DTYPES[dtype] for dtype in dtypes])[0]


def _packed(draw: ProgramBuilder, samples: Iterator[Sample], is_first: bool) -> Program | None:
    small = [s for s in itertools.islice(samples, _MOST_SAMPLES) if _is_small(_tensors(s))]
    count = min(len(small), _AT_FIRST if is_first else draw.choice(_LATER))
    has_constants = not is_first and draw.random() < _CONSTANT_SHARE
    tape, results, groups = draw.tape, [], []
    for sample in draw.sample(small, count):
        if len(tape.steps) > _MOST_STEPS:
            break
        function, args, kwargs = sample
        given = _tensors(sample)[: 1 if has_constants else None]
        groups.append([tape.declare(tensor, "input") for tensor in given])
        with suppress(Exception), tape:  # some samples are there to be refused
            results.append(function(*args, **kwargs))
    whole = tape.program([t for t in _tensors(results) if _is_small([t])])
    if not (whole.steps and (program := needed(whole))) or _is_random(program):
        return None
    if not is_first and draw.random() < _DYNAMIC_SHARE:
        groups = [[name for name in group if name in program.example] for group in groups]
        return draw.with_dynamic_axes(program, groups)
    return program


def _tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for _, leaf in tree.leaves(value) if isinstance(leaf, torch.Tensor)]


def _is_small(tensors: list[torch.Tensor]) -> bool:
    return all(not why_not_an_array(t) and t.numel() <= _MOST_ELEMENTS for t in tensors)


def _is_random(program: Program) -> bool:
    """A script could not show that one draw is wrong."""
    first, second = (replay(program, {}, seed).final for seed in (1, 2))
    pairs = ((first[name], second[name]) for name in program.outputs)
    return any(a.shape != b.shape or not ((a == b) | (a != a)).all() for a, b in pairs)
