"""From a Case, in any of its forms, to one eager module with validated inputs."""

import inspect
import os
import unittest
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from harness.core.errors import UnsupportedError, UsageError, summarise
from harness.core.supervision import DiedError, supervised
from harness.core.wording import claim
from harness.model import compat, tree
from harness.model.archives import load_program
from harness.model.case import MODEL_KINDS, Case, is_onnx_file
from harness.model.copying import Convert, Copier, SpilledWeights, faking_copier
from harness.model.fitting import check_inputs, on_the_models_device, without_spare_keys
from harness.model.gpu import is_on_a_gpu
from harness.model.inputs.axes import Axis, parse_axes, parse_named_axes, program_axes
from harness.model.inputs.call import Call
from harness.model.isolation import isolated
from harness.model.lazy import lazy_names, materialised
from harness.model.slots import Weight, list_weights

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True, eq=False)
class Model:
    """A loaded case. `module` may be the user's own object: copy it before running it.

    `parameters` are the named arguments of `forward`. `program` is set if the case gave one.
    `output_axes` are the names that `dynamic_axes` gives to the axes of outputs, and `notes` say
    how the case was adapted to the model.
    """

    case: Case
    module: nn.Module
    call: Call
    axes: tuple[Axis, ...]
    parameters: tuple[str, ...]
    program: torch.export.ExportedProgram | None = None
    output_axes: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    is_fake: bool = False

    @cached_property
    def weights(self) -> list[Weight]:
        return list_weights(self.module)

    @cached_property
    def weights_by_name(self) -> dict[str, Weight]:
        return {name: weight for weight in self.weights for name in weight.slots}

    @cached_property
    def input_names(self) -> dict[str, str]:
        """The graph name of each input. Numbers get given names only if tensors leave some."""
        given, tensors = self.case.input_names or (), self.call.tensors()
        data = [name for name, leaf in self.call.leaves().items() if tree.is_data(leaf)]
        names = dict(zip(data if len(given) > len(tensors) else tensors, given, strict=False))
        taken = {*given, *(self.case.output_names or ())}
        return {name: names.get(name) or claim(name.replace(".", "_"), taken) for name in data}

    @cached_property
    def uses_a_gpu(self) -> bool:
        tensors = *(weight.tensor for weight in self.weights), *self.call.tensors().values()
        return any(map(is_on_a_gpu, tensors))

    @cached_property
    def _spilled(self) -> SpilledWeights:
        return SpilledWeights(() if self.is_fake else (weight.tensor for weight in self.weights))

    def copier(self, convert: Convert | None = None) -> Copier:
        """For one copy of the module."""
        return self._spilled.copier(convert)

    @isolated()
    def copy(self, copier: Copier | None = None) -> "Model":
        copier = copier or self.copier()
        program = self.program and compat.map_program_tensors(self.program, copier.leaf)
        module, call = copier.module(self.module), copier.call(self.call)
        return replace(self, module=module, call=call, program=program)

    def describe_example(self) -> str:
        return f"{self.call.describe() or 'none'} ({self.case.example_label})"

    def fake(self, data_dependent_shapes: bool = False) -> "Model":
        copier = faking_copier(compat.new_fake_mode(data_dependent_shapes))
        return replace(self.copy(copier), is_fake=True)


def is_factory(model: Any) -> bool:
    return callable(model) and not isinstance(model, nn.Module | torch.export.ExportedProgram)


def load(case: Case) -> Model:
    if not case.fitting.has_weights:
        raise UsageError(f"{case.name} was made with weights=False, so it is for fake mode alone.")
    model = _assemble(case, build(case))
    for weight in model.weights:
        if weight.tensor.is_meta or compat.is_fake(weight.tensor):
            raise UsageError(
                f"{case.name}: {weight.name} is a meta or fake tensor, so there is nothing to "
                "compare with. Give the real model; fake mode makes its own fake copy."
            )
    return _on_one_device(model)


def load_fake(case: Case) -> Model:
    """A factory runs under FakeTensorMode, so no weight is ever allocated."""
    built = case.model
    if is_factory(built):
        with compat.building_fake(compat.new_fake_mode()):
            built = build(case, " under FakeTensorMode")
    return _on_one_device(_assemble(case, built).fake())


def build(case: Case, where: str = "", seed: int = 0) -> Any:
    """Always the same seed, so that a file exported earlier has the weights checked now."""
    if not is_factory(case.model):
        return case.model
    try:
        with supervised("the function that builds the model", "eager", where), isolated(seed):
            return case.model()
    except DiedError:
        raise
    except unittest.SkipTest as reason:
        raise UnsupportedError(f"{reason}") from None
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"{case.name}: the function that builds the model failed{where}: {summarise(error)}"
        ) from error


def _on_one_device(model: Model) -> Model:
    call, notes = on_the_models_device(model.call, model.module)
    return replace(model, call=call, notes=(*model.notes, *notes)) if notes else model


@isolated()
def _assemble(case: Case, model: Any) -> Model:
    if is_onnx_file(model):
        raise UsageError(f"{case.name} is an ONNX file, and this needs the PyTorch model.")
    if isinstance(model, str | os.PathLike):
        model = load_program(Path(model))
    args, kwargs, program = case.args, case.kwargs, None
    if isinstance(model, torch.export.ExportedProgram):
        program, model = model, compat.program_module(model)
        if not args and not kwargs and program.example_inputs is not None:
            args, kwargs = program.example_inputs
        order = [name for name in compat.program_keywords(program) if name in kwargs]
        kwargs = {name: kwargs[name] for name in (*order, *kwargs)}
    if not isinstance(model, nn.Module):
        raise UsageError(
            f"{case.name}: the function must return {MODEL_KINDS}; got {type(model).__name__}."
        )
    _, parameters, required, takes_any = _signature(model)
    call = call_of(model, args, kwargs)
    if twice := [label for label in call.labels if label in kwargs]:
        raise UsageError(f"{case.name}: {twice[0]!r} is given in both args and kwargs.")
    notes: tuple[str, ...] = ()
    try:
        if program is not None or not takes_any:
            accepted = parameters if program is None else compat.program_keywords(program)
            case, call, notes = without_spare_keys(case, call, accepted, required)
        check_inputs(call)
        if lazy_names(model):
            model, notes = (
                materialised(model, call),
                (*notes, "lazy modules were run once, on a copy"),
            )
        notes = (*case.fitting.notes, *notes)
        assembled = _with_axes(Model(case, model, call, (), parameters, program, notes=notes))
    except UsageError as error:
        raise UsageError(f"{case.name}: {error}") from None
    if program is not None:
        return replace(
            assembled, axes=_reconcile(assembled.axes, program_axes(program, call), case)
        )
    if compat.is_script_module(model):
        return replace(assembled, call=_with_defaults(call, model))
    return assembled


def call_of(module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    names = (*_signature(module).positional, *(f"args_{index}" for index in range(len(args))))
    return Call(tuple(args), dict(kwargs), names[: len(args)])


def _with_axes(model: Model) -> Model:
    case = model.case
    if case.dynamic_axes is None:
        return replace(model, axes=parse_axes(case.dynamic_shapes, model.call, model.parameters))
    try:
        axes, of_outputs = parse_named_axes(
            case.dynamic_axes, model.call, model.input_names, case.output_names or ()
        )
    except UsageError as error:  # the two options share their checks
        raise UsageError(str(error).replace("dynamic_shapes:", "dynamic_axes:", 1)) from None
    return replace(model, axes=axes, output_axes=of_outputs)


def _with_defaults(call: Call, script: nn.Module) -> Call:
    """Exporters want every argument of a ScriptModule, by position."""
    arguments = compat.script_arguments(script)
    values = {a.name: a.default_value for a in arguments if a.has_default_value()} | call.arguments
    names = tuple(argument.name for argument in arguments)
    if values.keys() != set(names):
        return call  # the module will say what is wrong with it
    return Call(tuple(values[name] for name in names), {}, names)


def _reconcile(given: tuple[Axis, ...], captured: tuple[Axis, ...], case: Case) -> tuple[Axis, ...]:
    """An ExportedProgram's axes are already fixed; `dynamic_shapes` can only name them."""
    specs = {(axis.input, axis.index): axis.spec for axis in given if not axis.optional}
    for name, index in specs.keys() - {(axis.input, axis.index) for axis in captured}:
        raise UsageError(
            f"{case.name}: dynamic_shapes marks axis {index} of {name}, which the ExportedProgram "
            "fixed when it was captured. Pass dynamic_shapes to torch.export.export."
        )
    return tuple(replace(a, spec=specs.get((a.input, a.index), a.spec)) for a in captured)


class _Signature(NamedTuple):
    """The arguments of `forward`. With `takes_any`, it accepts keywords beyond the `named`."""

    positional: tuple[str, ...]
    named: tuple[str, ...]
    required: tuple[str, ...]
    takes_any: bool


def _signature(module: nn.Module) -> _Signature:
    if compat.is_script_module(module):
        arguments = compat.script_arguments(module)
        names = tuple(argument.name for argument in arguments)
        required = tuple(a.name for a in arguments if not a.has_default_value())
        return _Signature(names, names, required, takes_any=False)
    parameters = inspect.signature(module.forward).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    has_hook = bool(module._forward_pre_hooks_with_kwargs)  # which may take keywords out
    return _Signature(
        tuple(p.name for p in named if p.kind in _POSITIONAL),
        tuple(p.name for p in named),
        tuple(p.name for p in named if p.default is p.empty),
        has_hook or any(p.kind is p.VAR_KEYWORD for p in parameters),
    )
