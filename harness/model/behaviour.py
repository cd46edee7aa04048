"""What a call of the model reads, changes and returns. Works on fake tensors too."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch

from harness.core.arrays import same_bits
from harness.core.errors import UsageError, summarise
from harness.core.schema import Key
from harness.core.supervision import supervised
from harness.model import compat, tree
from harness.model.gpu import guarded
from harness.model.inputs.call import Call
from harness.model.isolation import isolated
from harness.model.loading import Model
from harness.model.onnx_module import OnnxModule
from harness.model.original import NotWholeError, left_alone, storages_of
from harness.model.slots import is_dense, slots, tensor_slots
from harness.model.tensors import describe_as_array, view_as_array

CALLS = 3


@dataclass
class Work:
    """What the first call computes: a measure of cost that is the same on every machine.

    `scalars` are the numbers that its operators were given, and `factors` those that may scale a
    value. `follows_values` says that values decide its control flow or its sizes. `table_rows` has
    the rows of the embedding table that each input indexes. If it `may_draw` noise, it did so, or
    has control flow that could. `largest` is the most elements of one result on a real input.
    If it `needs_order`, an operator is defined only on sorted values.
    """

    operators: int = 0
    elements_read: int = 0
    elements_written: int = 0
    scalars: set[float] = field(default_factory=set)
    factors: set[float] = field(default_factory=set)
    table_rows: dict[str, int] = field(default_factory=dict)
    follows_values: bool = False
    uses_float64: bool = False
    uses_half: bool = False
    quantizes: bool = False
    may_draw: bool = False
    needs_order: bool = False
    largest: int = 0

    @property
    def is_large(self) -> bool:
        return self.elements_read > 10**7

    def note(self, operator: Any, arguments: list[Any], result: Any) -> None:
        self.operators += 1
        self.quantizes |= compat.rounds_to_steps(operator, result)
        self.follows_values |= compat.follows_values(operator)
        numbers = [a for a in arguments if type(a) in (int, float) and math.isfinite(a)]
        self.scalars.update(numbers)
        name = compat.short_name(operator)
        self.needs_order |= name in ("searchsorted", "bucketize", "histogram")
        # Elsewhere a whole number is mostly an axis or a size.
        self.factors.update(n for n in numbers if type(n) is float or name in ("mul", "div"))
        self.factors.update([-1] * (name in ("neg", "rsub")))
        if not getattr(operator, "is_view", False):
            self.elements_read += self._count(arguments)
            self.elements_written += (written := self._count(result))
            self.largest = max(self.largest, written)

    def _count(self, value: Any) -> int:
        tensors = [leaf for _, leaf in tree.leaves(value) if is_dense(leaf)]
        self.uses_float64 |= any(t.dtype in (torch.float64, torch.complex128) for t in tensors)
        self.uses_half |= any(t.dtype in (torch.float16, torch.bfloat16) for t in tensors)
        return sum(size for tensor in tensors if isinstance(size := tensor.numel(), int))


@dataclass
class Behaviour:
    """Weights and state have the role `state` here, and inputs the role `mutated-input`.

    `written` is what a call assigns or writes to, in graph order; `changed` is the part whose
    value really differed. `growing` has the axes that differ between calls, with the sizes
    that they took. `python_state` names other attributes that a call changed. `output_types`
    has the dtype and shape of each output on the example, as a graph would give it. If it
    `is_limited`, values may decide its cost, which is then bounded on inputs that are made up.
    """

    outputs: list[str] = field(default_factory=list)
    output_types: dict[str, tuple[str, tuple[int, ...]]] = field(default_factory=dict)
    has_native_outputs: bool = True
    returns_numbers: bool = False
    read: set[Key] = field(default_factory=set)
    written: list[Key] = field(default_factory=list)
    changed: set[Key] = field(default_factory=set)
    growing: dict[Key, dict[int, list[int]]] = field(default_factory=dict)
    python_state: list[str] = field(default_factory=list)
    takes_gradients: bool = False
    is_a_file: bool = False
    is_limited: bool = False
    work: Work = field(default_factory=Work)


class Spy(compat.OperatorHook):
    """It stops a write to the `originals`, which are weights by their storage. `live` are the
    storages that come of the `inputs`, or of noise."""

    def __init__(
        self, originals: Mapping[int, str] | None = None, inputs: Iterable[int] = ()
    ) -> None:
        super().__init__()
        self.live, self._has_leaked = set(inputs), False
        self._originals = originals or {}
        self.read: set[int] = set()
        self.written: set[int] = set()
        self.work = Work()
        self.table_rows: dict[int, int] = {}

    def on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self.read.update(given := {*_storages([args, kwargs])})
        self.written.update(_storages(compat.written_arguments(operator, args, kwargs)))
        for storage in self.written & self._originals.keys():
            raise NotWholeError(self._originals[storage])
        result = operator(*args, **kwargs)
        if "embedding" in getattr(operator, "__name__", "") and all(map(is_dense, args[:2])):
            self.table_rows[compat.storage_id(args[1])] = args[0].shape[0]
        self.work.may_draw |= compat.is_control_flow(operator) or compat.draws_noise(
            operator, args, kwargs
        )
        if self._has_leaked or self.work.may_draw or not self.live.isdisjoint(given):
            self.live.update(_storages(result))
            self._has_leaked |= isinstance(result, int | float)
        elif not getattr(operator, "is_view", False):
            self.live -= {*_storages(result)}  # the memory is used anew
        self.work.note(operator, [*args, *kwargs.values()], result)
        return result


def observe(model: Model) -> Behaviour:
    """Raises UsageError if the model refuses its inputs, or the case's port names do not fit."""
    refusals = []
    # Some operators refuse to run under a dispatch mode; values still show what changed. And a
    # model may take a gradient in `forward`.
    for with_spy, gradients in ((True, False), (False, False), (True, True), (False, True)):
        try:
            with supervised("PyTorch", "eager", model.is_fake, model.describe_example), isolated():
                behaviour = _observe(model, with_spy, gradients)
        except NotWholeError as error:
            raise UsageError(f"{model.case.name}: {error}") from None
        except UsageError as refusal:
            refusals.append(refusal)
        else:
            _check_port_names(model, behaviour)
            return behaviour
    raise refusals[1]


def named_results(model: Model, behaviour: Behaviour) -> dict[str, Key]:
    """All that a call changes or returns, under each name that a user may call it by."""
    outputs = {source: Key("user", source) for source in behaviour.outputs}
    given = dict(zip(model.case.output_names or (), outputs.values(), strict=False))
    return {key.source: key for key in behaviour.written} | outputs | given


def watched(module: torch.nn.Module, call: Call) -> dict[Key, torch.Tensor]:
    """Every tensor that a call could change."""
    return {
        **{Key("state", name): tensor for name, tensor in tensor_slots(module).items()},
        **{Key("mutated-input", name): v for name, v in call.tensors().items() if is_dense(v)},
    }


def _observe(model: Model, with_spy: bool, gradients: bool) -> Behaviour:
    subject = model.fake(data_dependent_shapes=True) if model.is_fake else model.copy()
    module, call = subject.module, subject.call
    initial = watched(model.module, model.call)
    python_values, originals = _python_values(module), storages_of(model.module)
    behaviour, written = Behaviour(takes_gradients=gradients), set()
    carried: set[Key] = set()

    behaviour.is_a_file = isinstance(module, OnnxModule)
    for number in range(CALLS):
        before, used = watched(module, call), call.with_leaves({})
        spy = Spy(originals, _storages(used.tensors()))
        try:
            with (
                left_alone(model.module),
                compat.plain_eager(gradients),
                guarded(model.uses_a_gpu and with_spy),
                spy if with_spy else nullcontext(),
            ):
                result = module(*used.args, **used.kwargs)
        except NotWholeError:
            raise
        except Exception as error:
            if number:
                break  # a cache that is full, say: the earlier calls stand
            raise _refusal(model, error) from error
        if not number:
            _note_outputs(behaviour, result, model)
            behaviour.work = (
                Work(**module.inside().work) if isinstance(module, OnnxModule) else spy.work
            )
            for key, tensor in before.items():
                if key.role != "state" and compat.storage_id(tensor) in spy.table_rows:
                    spy.work.table_rows[key.source] = spy.table_rows[compat.storage_id(tensor)]
        after = watched(module, used)
        for key in initial.keys() & before.keys() & after.keys():
            storage = compat.storage_id(before[key])
            if storage in spy.read or not with_spy:
                behaviour.read.add(key)
            if storage in spy.written or after[key] is not before[key]:
                written.add(key)
                if number or not with_spy or compat.storage_id(after[key]) in spy.live:
                    carried.add(key)
            if _differs(initial[key], after[key], key in written):
                behaviour.changed.add(key)
                _note_growth(behaviour, key, initial[key], after[key])
        if not number:
            returned = set(_storages(result))
            behaviour.read |= {k for k, v in before.items() if compat.storage_id(v) in returned}
        now = _python_values(module)
        differing = [name for name in now if python_values.get(name, ()) != now[name]]
        behaviour.python_state = list(dict.fromkeys([*behaviour.python_state, *differing]))
        if not (written or behaviour.changed or differing):
            break
        call = call.with_leaves(used.tensors())

    behaviour.python_state = [n for n in behaviour.python_state if Key("state", n) not in initial]
    # What is computed once, from sizes alone and outside the state_dict, is a cache.
    unsaved = {Key("state", weight.name) for weight in model.weights if not weight.in_state_dict}
    caches = (written - carried) & unsaved if number else set()
    written, behaviour.changed = written - caches, behaviour.changed - caches
    behaviour.written = list(_state_keys(model, behaviour, written | behaviour.changed))
    return behaviour


def _state_keys(model: Model, behaviour: Behaviour, touched: set[Key]) -> Iterator[Key]:
    """One key for each tensor that carries something from call to call."""
    for weight in model.weights:
        key = Key("state", weight.name)
        # An attribute that is assigned and never read back is a by-product, not state.
        if key in touched and (weight.kind != "attribute" or key in behaviour.read):
            yield key
    yield from (
        key for name in model.call.tensors() if (key := Key("mutated-input", name)) in touched
    )


def _differs(initial: torch.Tensor, now: torch.Tensor, was_written: bool) -> bool:
    if compat.is_fake(now):
        return was_written
    return not same_bits(view_as_array(initial), view_as_array(now))


def _note_growth(behaviour: Behaviour, key: Key, initial: torch.Tensor, now: torch.Tensor) -> None:
    if initial.dim() == now.dim():
        for axis, (old, new) in enumerate(zip(initial.shape, now.shape, strict=True)):
            if isinstance(new, int) and old != new:
                behaviour.growing.setdefault(key, {}).setdefault(axis, [old]).append(new)


def _note_outputs(behaviour: Behaviour, result: Any, model: Model) -> None:
    for name, leaf in tree.output_leaves(result).items():
        if tree.is_data(leaf):
            behaviour.outputs.append(name)
            behaviour.returns_numbers |= not isinstance(leaf, torch.Tensor)
            if isinstance(leaf, bool | int | float):
                behaviour.output_types[name] = view_as_array(leaf).dtype.name, ()
            elif is_dense(leaf) and all(type(size) is int for size in leaf.shape):
                behaviour.output_types[name] = describe_as_array(leaf)
        elif leaf is not None and not isinstance(leaf, str):
            raise UsageError(
                f"{model.case.name}: the model returns a {type(leaf).__name__} as {name}, which a "
                "graph cannot. Return tensors, or containers or dataclasses of them."
            )
    behaviour.has_native_outputs = tree.is_known_to_torch(result)


def _refusal(model: Model, error: Exception) -> UsageError:
    who = "the model, run on fake tensors," if model.is_fake else "the eager model"
    who = "the reference file" if isinstance(model.module, OnnxModule) else who
    last = model.call.args[-1] if model.call.args else None
    hint = ""
    if isinstance(last, dict) and last.keys() <= set(model.parameters):
        hint = " A dict at the end of args is a positional input; pass keyword inputs as kwargs."
    elif getattr(model.module, "training", False) and not model.case.training:
        hint = " The model is in training mode; it may need eval()."
    return UsageError(
        f"{model.case.name}: {who} refuses its inputs ({model.call.describe() or 'none'}): "
        f"{summarise(error)}{hint}"
    )


def _python_values(module: torch.nn.Module) -> dict[str, str]:
    """Plain attributes by their text, and the mere presence of any other."""
    return {
        slot.name: repr(slot.value) if isinstance(slot.value, int | float | str | None) else ""
        for slot in slots(module)
    }


def _storages(value: Any) -> Iterator[int]:
    return (compat.storage_id(leaf) for _, leaf in tree.leaves(value) if is_dense(leaf))


def _check_port_names(model: Model, behaviour: Behaviour) -> None:
    case = model.case
    for name in {*(case.input_names or ()), *(case.output_names or ())} & {*model.weights_by_name}:
        if (
            model.weights_by_name[name].in_state_dict
            and name not in model.call.arguments
            and Key("state", name) not in behaviour.written
        ):
            raise UsageError(f"{case.name}: {name!r} is a weight's name, and cannot be reused.")
    for side, names, leaves in (
        ("input", case.input_names, list(model.input_names)),
        ("output", case.output_names, behaviour.outputs),
    ):
        if len(names or ()) > len(leaves):
            raise UsageError(
                f"{case.name}: {side}_names has {len(names or ())} names for {len(leaves)} "
                f"{side}s ({', '.join(leaves)})."
            )
