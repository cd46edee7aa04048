"""Slips at a file's inputs and outputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, permutations, product
from typing import TypeVar

import numpy as np
import onnx_ir as ir
import torch

from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.tensors import read
from harness.checks.file_runs import FileRun
from harness.core.arrays import Array, is_float
from harness.core.schema import UNMATCHED, Key, Port
from harness.diagnose.slips.changes import (
    Change,
    Step,
    affine,
    applied,
    orderings,
    rescalings,
    spelt,
)
from harness.diagnose.slips.slip import Feeds, Slip, Suspect
from harness.model.tensors import as_tensor, view_as_array
from harness.verdict.expected import Expected, with_noise

T = TypeVar("T")

_ALL_ORDERS, _MOST_PORTS = 4, 16
ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "a sigmoid": torch.sigmoid,
    "a softmax": partial(torch.softmax, dim=-1),
    "a softmax over axis 1": partial(torch.softmax, dim=1),
    "a log-softmax": partial(torch.log_softmax, dim=-1),
}
_RELABELS = "{}_names only relabels, so give the names in the order {}"
_PREPARE = "feed the file that way, or take that step out of the export's wrapper"


def swapped_outputs(suspect: Suspect) -> Iterator[Slip]:
    names = {p.key: p.name for p in suspect.file.schema.outputs if p.key != UNMATCHED}
    for order in _reorderings([key for key in names if key.role == "user"]):
        if suspect.is_right(_relabelled(run, order) for run in suspect.runs):
            held = (f"{names[port]} holds {key.source}" for key, port in order.items())
            remedy = _RELABELS.format("output", "that forward returns, and check any wrapper")
            yield Slip("swapped-outputs", f"the file is right if {', and '.join(held)}", remedy)


def _relabelled(run: FileRun, order: dict[Key, Key]) -> FileRun:
    return replace(run, steps=[{k: step[order.get(k, k)] for k in step} for step in run.steps])


def output_activation(suspect: Suspect) -> Iterator[Slip]:
    verdicts = [run.verdict(suspect.bench.tolerances) for run in suspect.runs]
    wrong = {d.key for v in verdicts for d in v.differences if d.key and d.code == "value"}
    values = [step[key] for run in suspect.runs for step in run.steps for key in wrong]
    if not (wrong and all(is_float(value.dtype) and value.ndim > 1 for value in values)):
        return
    for (name, function), is_lacking in product(ACTIVATIONS.items(), (True, False)):
        if suspect.is_right(_activated(run, wrong, function, is_lacking) for run in suspect.runs):
            sides = ("the model", "the file")[:: 1 if is_lacking else -1]
            words = f"{sides[0]} ends in {name}, and {sides[1]} does not"
            yield Slip("output-activation", words, "apply it once, on both sides or on neither")


def activated(function: Callable[[torch.Tensor], torch.Tensor], array: Array) -> Array:
    return view_as_array(function(as_tensor(array))).astype(array.dtype)


def _activated(
    run: FileRun, keys: set[Key], function: Callable[..., torch.Tensor], in_the_file: bool
) -> FileRun:
    of = partial(activated, function)

    def expected(known: Expected) -> Expected:
        return with_noise(of(known.value), of(known.value), [])

    if in_the_file:
        return replace(run, steps=[s | {k: of(s[k]) for k in keys} for s in run.steps])
    steps = [s | {k: expected(s[k]) for k in keys} for s in run.trial.steps]
    return replace(run, trial=replace(run.trial, steps=steps))


def at_the_inputs(suspect: Suspect) -> Iterator[Slip]:
    ports = [p for p in suspect.file.schema.inputs if p.role == "user" and not p.is_sequence]
    caches = tuple(f"{name}." for name in suspect.bench.reference.model.case.feedback)
    ports = [port for port in ports if not port.source.startswith(caches)]  # nobody prepares those
    with suspect.session() as session:
        for slip, change in chain(_swaps(ports), _preparations(suspect, ports)):
            runs = (suspect.run(session, trial, change) for trial in suspect.trials)
            if suspect.is_right(runs) and not _is_idle(suspect, ports, change):
                yield slip


def _is_idle(suspect: Suspect, ports: Sequence[Port], change: Callable[[Feeds], Feeds]) -> bool:
    """If the model does not mind a change, that only keeps the file away from its fault, as a
    larger input does for a wrong epsilon."""
    reference, run = suspect.bench.reference, suspect.runs[0]
    feeds, tensors = change(run.feeds[0]), run.trial.call.tensors()
    fed = (port for port in ports if port.source in tensors)
    call = run.trial.call.with_leaves(
        {p.source: as_tensor(feeds[p.name], tensors[p.source]) for p in fed}
    )
    trial = reference.run([call], reference.runner(), run.trial.label)
    steps = [{key: e.value for key, e in step.items()} for step in trial.steps] if trial else []
    return bool(steps) and suspect.is_right([replace(run, steps=steps, failure=None)])


def _swaps(ports: Sequence[Port]) -> Iterator[tuple[Slip, Callable[[Feeds], Feeds]]]:
    def swapped(order: dict[str, str], feeds: Feeds) -> Feeds:
        return {name: feeds[order.get(name, name)] for name in feeds}

    sources = {port.name: port.source for port in ports}
    for order in _reorderings([*sources]):
        gets = ", and ".join(f"{name} gets {sources[other]}" for name, other in order.items())
        remedy = _RELABELS.format("input", "of forward's arguments")
        yield (
            Slip("swapped-inputs", f"the file is right if {gets}", remedy),
            partial(swapped, order),
        )


def _preparations(
    suspect: Suspect, ports: Sequence[Port]
) -> Iterator[tuple[Slip, Callable[[Feeds], Feeds]]]:
    def changed(names: Sequence[str], change: Change, feeds: Feeds) -> Feeds:
        return {**feeds, **{name: applied(change, feeds[name]) for name in names}}

    feeds, alike = suspect.runs[-1].feeds[0], dict[object, list[Port]]()
    for port in (port for port in ports if is_float(feeds[port.name].dtype)):
        alike.setdefault(feeds[port.name].shape, []).append(port)
    groups = [*([port] for same in alike.values() for port in same if same[1:]), *alike.values()]
    graph = load_graph(suspect.file.path).graph
    for group in groups[::-1][:_ALL_ORDERS]:
        array, names = feeds[group[0].name], [port.name for port in group]
        own = _undoings(next(v for v in graph.inputs if v.name == names[0]), array.shape)
        steps: list[Change] = [(), *((s,) for s in (*rescalings(array.shape), *own))]
        orders = [o for o in orderings(array.shape) if _fits(group[0], applied(o, array).shape)]
        changes = sorted(((*step, *order) for step, order in product(steps, orders)), key=len)
        for change in filter(None, changes):
            sources = " and ".join(port.source for port in group)
            words = f"the file is right when {sources} is {spelt(change)}"
            yield Slip(change[-1].cause, words, _PREPARE), partial(changed, names, change)


def _fits(port: Port, shape: Sequence[int]) -> bool:
    pairs = zip(port.shape or (), shape, strict=False)
    return all(declared == size for declared, size in pairs if isinstance(declared, int))


def _undoings(value: ir.Value, shape: Sequence[int]) -> Iterator[Step]:
    """For each stretch of arithmetic with constants that the file starts with, its inverse."""
    gain, shift = np.ones(()), np.zeros(())
    while len(nodes := [node for node in value.consumers() if node.op_type != "Shape"]) == 1:
        node = nodes[0]
        other = next((one for one in node.inputs if one is not value), None)
        tensor = ir.convenience.get_const_tensor(other) if other else None
        is_first = node.inputs[0] is value or node.op_type in ("Add", "Mul")
        if tensor is None or not is_first or node.op_type not in ("Add", "Sub", "Mul", "Div"):
            return
        number = read(tensor).astype(float)
        pairs = zip(number.shape[::-1], shape[::-1], strict=False)
        is_by_channel = sum(size > 1 for size in number.shape) < 2 and number.size <= _MOST_PORTS
        if not (is_by_channel and number.ndim <= len(shape) and all(a in (1, b) for a, b in pairs)):
            return
        if node.op_type in ("Add", "Sub"):
            shift = shift + (number if node.op_type == "Add" else -number)
        elif number.all():
            factor = number if node.op_type == "Mul" else 1 / number
            gain, shift = gain * factor, shift * factor
        yield affine(1 / gain, -shift / gain)
        value = node.outputs[0]


def _reorderings(items: Sequence[T]) -> Iterator[dict[T, T]]:
    """What each that moves is replaced with. Among many, only pairs trade places."""
    yield from ({a: b, b: a} for a, b in combinations(items[:_MOST_PORTS], 2))
    for order in permutations(items) if len(items) <= _ALL_ORDERS else ():
        if len(moved := {a: b for a, b in zip(items, order, strict=True) if a != b}) > 2:
            yield moved
