"""A straight line of PyTorch calls, as data and as the source of a module."""

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import torch

from harness.model.case import Case
from harness.sources.programs.spelling import spell_tensor

Role = Literal["input", "parameter", "buffer"]
Tensors = Mapping[str, torch.Tensor]

SHORT, LONGEST_LITERAL = 12, 150  # elements
_NAME = re.compile(r"(?<![\w.'\"])[xwv]\d+\b")
_NOISE = """\
def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))
"""


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that a program starts from. `code` gives it, where a literal would be long. An
    input has a `trigger` if the fault shows on that, and not on the example."""

    name: str
    role: Role
    tensor: torch.Tensor
    code: str | None = None
    axes: Mapping[int, str] = field(default_factory=dict)
    trigger: torch.Tensor | None = None


@dataclass(frozen=True)
class Statement:
    """`target` is empty if it only writes in place. A constant has no `operator`."""

    target: str
    code: str
    operator: str | None

    @property
    def line(self) -> str:
        return f"{self.target} = {self.code}" if self.target else self.code

    @cached_property
    def defines(self) -> list[str]:
        return _NAME.findall(self.target)

    @cached_property
    def reads(self) -> list[str]:
        return list(dict.fromkeys(_NAME.findall(self.code)))


@dataclass(frozen=True, eq=False)
class Program:
    """Every name is `x`, `w` or `v` and a number."""

    values: tuple[Value, ...]
    steps: tuple[Statement, ...]
    outputs: tuple[str, ...]

    @property
    def inputs(self) -> list[Value]:
        return [value for value in self.values if value.role == "input"]

    @property
    def operators(self) -> list[str]:
        return [step.operator for step in self.steps if step.operator]

    @property
    def axes(self) -> dict[str, dict[int, str]]:
        return {value.name: dict(value.axes) for value in self.inputs}

    @property
    def is_dynamic(self) -> bool:
        return any(self.axes.values())

    @property
    def has_trigger(self) -> bool:
        return any(value.trigger is not None for value in self.values)

    @property
    def example(self) -> Tensors:
        return {value.name: value.tensor for value in self.inputs}

    @property
    def trigger(self) -> Tensors:
        return {v.name: v.tensor if v.trigger is None else v.trigger for v in self.inputs}

    def with_code(self, change: Callable[[str], str]) -> "Program":
        return replace(self, steps=tuple(replace(s, code=change(s.code)) for s in self.steps))

    def with_values(self, values: Iterable[Value]) -> "Program":
        changed = {value.name: value for value in values}
        return replace(self, values=tuple(changed.get(v.name, v) for v in self.values))

    def triggered_by(self, inputs: Tensors) -> "Program":
        def news(value: Value) -> torch.Tensor | None:
            tensor = inputs[value.name]
            return None if torch.equal(tensor, value.tensor) else tensor

        return self.with_values(replace(value, trigger=news(value)) for value in self.inputs)

    def tidied(self) -> "Program":
        """With its names and its axes numbered in order."""
        weights = [value.name for value in self.values if value.role != "input"]
        results = [name for step in self.steps for name in step.defines]
        groups = {"x": [*self.example], "w": weights, "v": results}
        names = {old: f"{k}{n}" for k, group in groups.items() for n, old in enumerate(group)}
        symbols = [*dict.fromkeys(s for axes in self.axes.values() for s in axes.values())]
        renamed = partial(_NAME.sub, lambda match: names[match[0]])

        def tidy(value: Value) -> Value:
            axes = {axis: f"n{symbols.index(symbol)}" for axis, symbol in value.axes.items()}
            return replace(value, name=names[value.name], axes=axes)

        return Program(
            tuple(map(tidy, self.values)),
            tuple(Statement(renamed(s.target), renamed(s.code), s.operator) for s in self.steps),
            tuple(map(renamed, self.outputs)),
        )

    def case(self, name: str | None = None) -> Case:
        """By default its name is its own, since a supervisor tells fatal steps apart by that."""
        weights = {value.name: value.tensor for value in self.values if value.role != "input"}
        source = self.module_source({key: f"stored[{key!r}].clone()" for key in weights})
        shapes = [(v.tensor.dtype, v.tensor.shape, v.axes) for v in self.values]
        return Case(
            partial(_module_of, source, weights),
            tuple(self.example.values()),
            name=name or hashlib.sha256(repr((source, shapes)).encode()).hexdigest()[:12],
            dynamic_shapes={k: v or None for k, v in self.axes.items()}
            if self.is_dynamic
            else None,
            samples=[tuple(self.trigger.values())] * self.has_trigger,
        )

    def module_source(self, weights: Mapping[str, str]) -> str:
        """`weights` has the source of each one."""
        lines = ["class Model(torch.nn.Module):"]
        if weights:
            lines += ["    def __init__(self):", "        super().__init__()"]
            for value in (value for value in self.values if value.name in weights):
                name, code = value.name, weights[value.name]
                if value.role == "parameter":
                    lines.append(f"        self.{name} = torch.nn.Parameter({code}, False)")
                else:
                    lines.append(f'        self.register_buffer("{name}", {code})')
            lines.append("")
        lines.append(f"    def forward({', '.join(['self', *self.example])}):")
        for line in (*(step.line for step in self.steps), f"return {', '.join(self.outputs)}"):
            lines.append("        " + _NAME.sub(lambda m: "self." * (m[0] in weights) + m[0], line))
        return "\n".join(lines) + "\n"

    def source(self) -> tuple[str, dict[str, torch.Tensor]]:
        """It defines `Model`, `example` and `inputs`. The tensors are those that it expects in a
        dict called `stored`, being too long to spell."""
        stored = {}

        def source_of(key: str, tensor: torch.Tensor, code: str | None = None) -> str:
            if code and tensor.numel() > SHORT:
                return code
            if tensor.numel() <= LONGEST_LITERAL or bool((tensor == tensor.flatten()[0]).all()):
                return spell_tensor(tensor)
            if tensor.is_complex():  # safetensors has no complex128
                return f"torch.view_as_complex({source_of(key, torch.view_as_real(tensor))})"
            stored[key] = tensor.clone()
            return f'stored["{key}"].clone()'

        codes = {v.name: source_of(v.name, v.tensor, v.code) for v in self.values}
        example = [codes.pop(name) for name in self.example]
        triggers = [
            f"example[{n}]" if v.trigger is None else source_of(f"{v.name} again", v.trigger)
            for n, v in enumerate(self.inputs)
        ]
        inputs = _as_tuple(triggers) if self.has_trigger else "example"
        text = f"{self.module_source(codes)}\n\nexample = {_as_tuple(example)}\ninputs = {inputs}\n"
        return f"{_NOISE}\n\n" * ("noise(" in text) + text, stored


def new_scope() -> dict[str, Any]:
    """What a program's lines may refer to."""
    scope: dict[str, Any] = {"torch": torch, "F": torch.nn.functional, "math": math}
    exec(_NOISE, scope)
    return scope


def evaluated(code: str) -> torch.Tensor:
    return eval(code, new_scope())


def _module_of(source: str, weights: Tensors) -> torch.nn.Module:
    scope: dict[str, Any] = new_scope() | {"stored": weights, "__name__": "program"}
    exec(compile(source, "<program>", "exec"), scope)
    return scope["Model"]().eval()


def _as_tuple(items: list[str]) -> str:
    return "(\n" + "".join(f"    {item},\n" for item in items) + ")" if items else "()"
