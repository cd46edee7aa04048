"""Running a program line by line, and making a part of it a program of its own."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from harness.model import compat
from harness.model.isolation import isolated
from harness.sources.programs.program import Program, Statement, Tensors, Value, new_scope
from harness.sources.programs.spelling import spell

_GROWTHS = 2, 3, 4, 5


@dataclass
class Replay:
    """For each step, what it read and the names whose tensors it changed, views included."""

    read: list[dict[str, Any]] = field(default_factory=list)
    written: list[set[str]] = field(default_factory=list)
    final: dict[str, Any] = field(default_factory=dict)


def replay(program: Program, inputs: Tensors, seed: int = 0) -> Replay:
    done, scope = Replay(), new_scope()
    done.final = {v.name: inputs.get(v.name, v.tensor).clone() for v in program.values}
    copies: dict[tuple[str, int], torch.Tensor] = {}

    def versions(names: Collection[str]) -> dict[str, int]:
        values = ((name, done.final[name]) for name in names)
        return {name: compat.version_of(v) for name, v in values if torch.is_tensor(v)}

    seen = versions(done.final)
    with isolated(seed), torch.no_grad():
        for step in program.steps:
            before = versions(step.reads)
            for key in before.items() - copies.keys():
                copies[key] = done.final[key[0]].resolve_conj().contiguous().clone()
            done.read.append(
                {n: copies[n, before[n]] if n in before else done.final[n] for n in step.reads}
            )
            exec(step.line, scope, done.final)
            now = versions(seen) if versions(step.reads) != before else {}
            done.written.append({name for name in now if now[name] != seen[name]})
            seen |= now | versions(step.defines)
    return done


def needed(program: Program, most_steps: int | None = None) -> Program | None:
    """Without the steps that no output depends on, or None if that leaves no result."""
    numbers = (cutter := Cutter(program)).behind(program.outputs)[:most_steps]
    return part if numbers and (part := cutter.part(numbers)).outputs else None


def grown(program: Program) -> Tensors:
    """The example, with each dynamic axis longer by an amount of its own."""
    symbols = sorted({symbol for axes in program.axes.values() for symbol in axes.values()})
    inputs = dict(program.example)
    for name, axes in program.axes.items():
        for axis, symbol in axes.items():
            size = inputs[name].shape[axis]
            more = _GROWTHS[symbols.index(symbol) % len(_GROWTHS)]
            inputs[name] = inputs[name].index_select(axis, torch.arange(size + more) % size)
    return inputs


class Cutter:
    """What a part reads from the rest becomes an input, or a buffer if no input affects it."""

    def __init__(self, program: Program) -> None:
        self._program, self._example = program, replay(program, program.example)
        self._trigger = replay(program, program.trigger) if program.has_trigger else None
        self._others = [self._trigger] if self._trigger else []
        if program.is_dynamic:
            with suppress(Exception):
                self._others.append(replay(program, grown(program)))
        self._varying = {*program.example}
        for step, written in zip(program.steps, self._example.written, strict=True):
            if self._varying & {*step.reads}:
                self._varying |= {*step.defines, *written}

    @property
    def writes(self) -> bool:
        return any(self._example.written)

    def behind(self, names: Collection[str]) -> list[int]:
        """The numbers of the steps that these values depend on."""
        wanted, numbers = {*names}, []
        for number, step in reversed([*enumerate(self._program.steps)]):
            if wanted & {*step.defines, *self._example.written[number]}:
                wanted.update(step.reads)
                numbers.append(number)
        return numbers[::-1]

    def part(self, numbers: Sequence[int]) -> Program:
        """It returns all that the rest of the program takes from it."""
        program, numbers = self._program, self._with_their_helpers(numbers)
        values: dict[str, Value] = {}
        steps: list[Statement] = []
        made: dict[str, None] = {}
        known: set[str] = set()
        for number in numbers:
            step = program.steps[number]
            for name in (name for name in step.reads if name not in known):
                if torch.is_tensor(seen := self._example.read[number][name]):
                    values[name] = self._value(name, number)
                else:
                    steps.append(Statement(name, spell(seen), None))
            steps.append(step)
            known.update(step.reads, step.defines)
            made |= dict.fromkeys([*step.defines, *sorted(self._example.written[number] & known)])
        left_out = (s for n, s in enumerate(program.steps) if n > numbers[0] and n not in numbers)
        wanted = {*program.outputs, *(name for step in left_out for name in step.reads)}
        outputs = [n for n in made if n in wanted and torch.is_tensor(self._example.final[n])]
        return Program(tuple(values.values()), tuple(steps), tuple(outputs))

    def _with_their_helpers(self, numbers: Sequence[int]) -> list[int]:
        """Sizes and items of tuples cannot be inputs, so the steps that get them stay."""
        kept, steps, final = {*numbers}, self._program.steps, self._example.final
        wanted: set[str] = set()
        for number in reversed(range(len(steps))):
            step = steps[number]
            if number in kept or wanted & {*step.defines}:
                kept.add(number)
                wanted.update(name for name in step.reads if not torch.is_tensor(final[name]))
        tuples = {n for k in kept for n in steps[k].defines if isinstance(final[n], tuple | list)}
        return sorted(kept | {n for n, s in enumerate(steps) if tuples & {*s.reads[:1]}})

    def _value(self, name: str, number: int) -> Value:
        tensor = self._example.read[number][name]
        own = next((value for value in self._program.values if value.name == name), None)
        if own and not any(name in written for written in self._example.written[:number]):
            value = own
        else:
            value = Value(name, "input" if name in self._varying else "buffer", tensor)
        if value.role != "input":
            return value
        shapes = [other.read[number][name].shape for other in self._others]
        sizes = enumerate(zip(tensor.shape, *shapes, strict=False))
        axes = {axis: "n" + "_".join(map(str, some)) for axis, some in sizes if len({*some}) > 1}
        trigger = self._trigger.read[number][name] if self._trigger else None
        return replace(value, axes=axes, trigger=trigger)
