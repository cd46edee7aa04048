"""The further real inputs of a case, as calls that one exported file can take."""

import os
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from harness.core.errors import UsageError, unknown
from harness.model.case import Case
from harness.model.fitting import check_inputs
from harness.model.inputs.axes import Axis, allows, sizes_in
from harness.model.inputs.call import Call
from harness.model.inputs.media import samples_in


def sample_calls(case: Case, example: Call, axes: Sequence[Axis]) -> list[tuple[str, Call]]:
    """Each with its label. A file may hold several."""
    calls: list[tuple[str, Call]] = []
    for given in case.samples:
        file = Path(given).expanduser() if isinstance(given, str | os.PathLike) else None
        label = f"sample {len(calls) + 1}"
        try:
            for sample in samples_in(file, case, example) if file else [given]:
                label = f"sample {len(calls) + 1}" + (f", from {file.name}" if file else "")
                call = _as_call(sample, example, case.kwargs.keys())
                call = _filling_the_batch(call, example, axes) if file else call
                check_inputs(call)
                _check_like(call, example, axes)
                calls.append((label, call))
        except UsageError as error:
            raise UsageError(f"{case.name}: {label}: {error}") from error.__cause__
    return calls


def _filling_the_batch(call: Call, example: Call, axes: Sequence[Axis]) -> Call:
    """One picture or text is repeated where the model takes no batch of one."""
    usual, single = example.tensors(), {a.input for a in axes if not a.index and allows(a, 1)}
    lone = {n: t for n, t in call.tensors().items() if t.shape[:1] == (1,) and n not in single}
    return call.with_leaves(
        {
            n: torch.cat([t] * len(usual[n]))
            for n, t in lone.items()
            if n in usual and usual[n].dim() and len(usual[n])
        }
    )


def _as_call(sample: Any, example: Call, keywords: Set[str]) -> Call:
    """What a sample leaves out stays as in the example. `keywords` may have spare ones."""
    if isinstance(sample, torch.Tensor):
        sample = (sample,)
    if isinstance(sample, tuple | list) and len(sample) <= len(example.arguments):
        sample = dict(zip(example.arguments, sample, strict=False))
    if not isinstance(sample, Mapping):
        raise UsageError(
            f"it must be a tuple of inputs ({', '.join(example.arguments)}), or a dict by name."
        )
    for name in sample.keys() - example.arguments.keys() - keywords:
        raise unknown("input", name, example.arguments)
    merged = example.arguments | dict(sample)
    args = tuple(merged[label] for label in example.labels)
    call = replace(example, args=args, kwargs={name: merged[name] for name in example.kwargs})
    usual = example.tensors()
    return call.with_leaves(
        {n: t.to(usual[n].device) for n, t in call.tensors().items() if n in usual}
    )


def _check_like(call: Call, example: Call, axes: Sequence[Axis]) -> None:
    leaves, usual = call.leaves(), example.leaves()
    if leaves.keys() != usual.keys() or call.tensors().keys() != example.tensors().keys():
        raise UsageError(f"it has {call.describe()}, and the example {example.describe()}.")
    for name, leaf in leaves.items():
        model = usual[name]
        if not isinstance(leaf, torch.Tensor):
            if leaf is not model and leaf != model:
                raise UsageError(f"{name} is {leaf!r}, but an export fixes it at {model!r}.")
        elif leaf.dtype != model.dtype or leaf.dim() != model.dim():
            raise UsageError(f"it has {call.describe()}, and the example {example.describe()}.")
    sizes = sizes_in(axes, call)
    for name, tensor in call.tensors().items():
        dynamic = {axis.index: axis for axis in axes if axis.input == name}
        for index, (size, fixed) in enumerate(zip(tensor.shape, usual[name].shape, strict=True)):
            axis, place = dynamic.get(index), f"axis {index} of {name} has size {size}"
            if axis is None and size != fixed:
                raise UsageError(f"{place}, not {fixed}. Name that axis in dynamic_shapes.")
            if axis is not None and not (
                size == axis.size_at(sizes[axis.symbol]) and allows(axis, sizes[axis.symbol])
            ):
                raise UsageError(f"{place}, which the dynamic axis {axis.symbol!r} does not allow.")
