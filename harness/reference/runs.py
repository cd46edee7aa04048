"""Runs of the eager model: as it is, in float64, with its inputs nudged, and perturbed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn

from harness.core.arrays import Array
from harness.core.budget import check_budget
from harness.core.room import within
from harness.core.schema import Key
from harness.core.supervision import eager_run
from harness.model import compat, tree
from harness.model.behaviour import Behaviour, Spy, Work, watched
from harness.model.copying import Copier, Stamp, is_unchanged, stamp_of
from harness.model.gpu import guarded
from harness.model.inputs.call import Call, fingerprint
from harness.model.inputs.literal import spell
from harness.model.isolation import isolated
from harness.model.loading import Model
from harness.model.noise.pinning import Pinner
from harness.model.onnx_module import Roughly, drawing
from harness.model.slots import is_dense, swapped, tensor_slots
from harness.model.tensors import snapshot
from harness.reference.costs import WorkLimit, most_elements, room_for
from harness.reference.hooks import NanWatch, Tap
from harness.reference.operands import OperandWatch
from harness.reference.trace import Tracer
from harness.reference.variants.kernels import Roughener, Stepper
from harness.reference.variants.rounding import (
    WIDER,
    Perturber,
    Widener,
    nudge,
    random_signs,
    widen,
)
from harness.reference.variants.ties import Jitterer, RowWatch
from harness.verdict.constants import JITTERS

Hook = AbstractContextManager[Any]
# Of the weights. "On use", the large ones are widened one at a time, as operators read them. The
# others cannot wait, since a convolution tests the type of its bias before any hook sees it.
Width = Literal["own", "wide on use", "wide"]

_MOST_WIDENED_AT_ONCE = 2**30  # bytes of weights


@dataclass(frozen=True)
class CallResult:
    """The results of one call. `numbers` are the outputs that were Python numbers, and
    `row_sets` those that a RowWatch found."""

    values: dict[Key, Array]
    numbers: frozenset[Key]
    row_sets: frozenset[Key] = frozenset()


class Runner:
    """Each run gets its own copy of the inputs. With `reuse`, a copy of the model serves until a
    run has changed it.

    A `tap` adds inner values to the results. A run is a list of calls, and ends early if the model
    refuses one after the first.
    """

    def __init__(
        self, model: Model, behaviour: Behaviour, reuse: bool = False, tap: Tap | None = None
    ) -> None:
        self._model, self._behaviour, self._reuse, self._tap = model, behaviour, reuse, tap
        self._kept: dict[Width, tuple[nn.Module, Stamp]] = {}
        self._slots: dict[int, dict[str, torch.Tensor]] = {}  # of the kept copy, by its id
        self.has_rounded_scalars = False  # in the last wide run

    def release(self) -> None:
        self._kept.clear()
        self._slots.clear()

    def run(self, calls: Sequence[Call], seed: int = 0) -> list[CallResult]:
        """A refusal of the first call is raised."""
        return self._play(calls, nullcontext(), seed)

    def run_the_original(self, call: Call) -> CallResult:
        """Only in a fork, which has a copy of everything."""
        self._kept["own"] = self._model.module, []
        return self.run([call])[0]

    def run_drawing(self, call: Call, pinner: Hook, seed: int = 0) -> CallResult:
        """With this hook in charge of the noise."""
        return self._play([call], nullcontext(), seed, pinner=pinner)[0]

    def run_traced(
        self, calls: Sequence[Call], tracer: Tracer | OperandWatch, gradients: bool = False
    ) -> list[CallResult]:
        """With `gradients`, the inputs are used as they are, so that a gradient can reach them."""
        return self._play(calls, tracer, gradients=gradients)

    def run_with(
        self, calls: Sequence[Call], weights: Mapping[str, torch.Tensor]
    ) -> list[CallResult]:
        """With other values in these slots."""
        return self._play(calls, nullcontext(), weights=weights)

    def run_watched(
        self, calls: Sequence[Call], watch: Hook, wide: bool = False
    ) -> list[CallResult]:
        widener = Widener(self._behaviour.work.uses_float64) if wide else nullcontext()
        is_huge = sum(weight.bytes for weight in self._model.weights) > _MOST_WIDENED_AT_ONCE
        width = "own" if not wide else "wide on use" if is_huge and self._reuse else "wide"
        return self._play(calls, _Both(widener, watch), width=width)

    def run_wide(self, calls: Sequence[Call], exact_scalars: bool = False) -> list[CallResult]:
        """Empty if the model has nothing to widen, or cannot run in float64."""
        tensors = [*(weight.tensor for weight in self._model.weights), *calls[0].tensors().values()]
        floats = [tensor for tensor in tensors if tensor.is_floating_point() or tensor.is_complex()]
        if floats and not any(tensor.dtype in WIDER for tensor in floats):
            return []
        widener = Widener(exact_scalars or self._behaviour.work.uses_float64)
        is_large = self._reuse and self._behaviour.work.is_large
        for width in ("wide on use", "wide") if is_large else ("wide",):
            with suppress(Exception):
                steps = self._play(calls, widener, width=width)
                self.has_rounded_scalars = widener.has_rounded
                return steps
        return []

    def run_nudged(self, calls: Sequence[Call], seed: int) -> Iterator[list[CallResult]]:
        """Two runs with each float input moved by 2 ulp, in opposite directions."""
        if any(map(_is_inexact, calls[0].tensors().values())):
            yield from self._both_ways(calls, seed, lambda direction: nullcontext())

    def run_perturbed(
        self, calls: Sequence[Call], seed: int, number: int
    ) -> Iterator[tuple[list[CallResult], bool]]:
        """Two nudged runs in which every operator also uses the freedom that PyTorch leaves it.
        Each says whether one had a choice that is not about rounding."""
        seed, exact = (seed + 1 + number) % 2**63, self._behaviour.work.uses_float64
        for direction in (1, -1):
            with suppress(Exception):  # a nudge may leave the model's domain
                hook = Perturber(seed, direction, number, exact)
                yield self._play(_nudged(calls, seed, direction), hook), hook.has_chosen

    def run_rough(self, calls: Sequence[Call], seed: int) -> list[CallResult]:
        """Empty if the model refuses."""
        hook: Hook = Roughener(seed % 2**63, self._behaviour.work.uses_float64)
        with suppress(Exception):
            return self._play(calls, Roughly() if self._behaviour.is_a_file else hook)
        return []

    def run_stepped(self, calls: Sequence[Call], seed: int) -> list[list[CallResult]]:
        return [*self._both_ways(calls, seed, lambda way: Stepper(seed, way))]

    def run_jittered(self, calls: Sequence[Call], seed: int) -> Iterator[list[CallResult]]:
        for number, share in enumerate(JITTERS):
            with suppress(Exception):
                yield self._play(calls, Jitterer((seed + number) % 2**63, share))

    def row_sets(self) -> frozenset[Key]:
        """The outputs whose number and order of rows depend on the data."""
        with suppress(Exception):
            if self._behaviour.work.follows_values:
                return self._play([self._model.call], RowWatch())[0].row_sets
        return frozenset()

    def makes_nan(self, calls: Sequence[Call]) -> bool:
        """Whether any value on the way is NaN, even one that no output shows."""
        watch = NanWatch()
        with suppress(Exception):
            self._play(calls, watch)
        return watch.seen

    def _fixed_and_varying(
        self, module: nn.Module, call: Call
    ) -> tuple[dict[str, torch.Tensor], list[torch.Tensor]]:
        slots = self._slots.get(id(module)) or tensor_slots(module)
        self._slots = {id(module): slots} if self._reuse else {}
        fixed = {w.name: slots[w.name] for w in self._model.weights if w.name in slots}
        state = slots.keys() & {key.source for key in self._behaviour.written}
        return fixed, [*call.tensors().values(), *(slots[name] for name in state)]

    def _module(self, width: Width) -> nn.Module:
        kept, stamp = self._kept.pop(width, (None, []))
        if kept is None or not is_unchanged(stamp):
            del kept, stamp  # before the next copy is made
            self._slots.clear()
            convert = None if width == "own" else _widened
            copier = Copier(convert) if width == "wide" else self._model.copier(convert)
            kept = copier.module(self._model.module)
            stamp = stamp_of(kept) if self._reuse else []
        if self._reuse:
            self._kept[width] = kept, stamp
        return kept

    def _both_ways(
        self, calls: Sequence[Call], seed: int, hook: Callable[[int], Hook]
    ) -> Iterator[list[CallResult]]:
        for direction in (1, -1):
            # A nudge may leave the model's domain, and then this run says nothing.
            with suppress(Exception):
                yield self._play(_nudged(calls, seed, direction), hook(direction))

    def _play(
        self, calls: Sequence[Call], hook: Hook, seed: int = 0, **how: Any
    ) -> list[CallResult]:
        def key() -> object:
            return (
                fingerprint(calls),
                type(hook).__name__,
                how.get("width"),
                sorted(filter(how.get, how)),
            )

        def describe() -> str:
            if calls[0] is self._model.call:
                return self._model.describe_example()
            return "\n".join(spell(calls, self._model.call))

        def rehearse() -> None:
            torch.set_num_threads(1)  # a fork has lost the threads of the pool
            self._play_here(calls, hook, seed, **how)

        check_budget()
        with eager_run(key, describe, rehearse):
            return self._play_here(calls, hook, seed, **how)

    def _limit(self, calls: Sequence[Call]) -> Hook:
        behaviour, example = self._behaviour, self._model.call
        if not self._behaviour.is_limited or calls[0] is example:
            return nullcontext()
        if behaviour.is_a_file:
            return within(room_for(behaviour.work, example, calls))
        return WorkLimit(behaviour.work.operators, most_elements(behaviour.work, example, calls))

    def _play_here(
        self,
        calls: Sequence[Call],
        hook: Hook,
        seed: int = 0,
        width: Width = "own",
        gradients: bool = False,
        weights: Mapping[str, torch.Tensor] | None = None,
        pinner: Hook | None = None,
    ) -> list[CallResult]:
        written = self._behaviour.written
        steps: list[CallResult] = []
        carried: dict[str, torch.Tensor] = {}
        with isolated(seed), compat.plain_eager(gradients or self._behaviour.takes_gradients):
            copier, module = Copier(None if width == "own" else _widened), self._module(width)
            for call in calls:
                used = call if gradients else copier.call(call).with_leaves(carried)
                if isinstance(hook, Tracer | OperandWatch):
                    hook.start(*self._fixed_and_varying(module, used), bool(self._model.axes))
                try:
                    with (
                        guarded(self._model.uses_a_gpu),
                        swapped(module, weights) if weights else nullcontext(),
                        hook,
                        self._limit(calls),  # on the model's operators, and not on the hook's
                        self._tap or nullcontext(),
                        pinner or pinner_for(self._model, self._behaviour, call),
                    ):
                        result = module(*used.args, **used.kwargs)
                except Exception:
                    if steps:
                        break
                    raise
                leaves = tree.output_leaves(result).items()
                outputs = {Key("user", name): leaf for name, leaf in leaves if tree.is_data(leaf)}
                tensors = watched(module, used) if written else {}
                changed = {key: tensors[key] for key in written if key in tensors}
                numbers = frozenset(k for k, v in outputs.items() if not torch.is_tensor(v))
                arrays = {key: snapshot(value) for key, value in (changed | outputs).items()}
                arrays |= self._tap.values if self._tap else {}
                sets = (
                    k
                    for k, v in outputs.items()
                    if isinstance(hook, RowWatch) and hook.holds_a_set(v)
                )
                steps.append(CallResult(arrays, numbers, frozenset(sets)))
                carried = {key.source: v for key, v in changed.items() if key.role != "state"}
        return steps


def pinner_for(model: Model, behaviour: Behaviour, call: Call, **how: Any) -> Hook:
    """What gives one call of a random model the noise that its file gets."""
    if not behaviour.work.may_draw:
        return nullcontext()
    if behaviour.is_a_file:
        return drawing(call.noise)
    return Pinner(call.noise, compat.is_script_module(model.module), **how)


class _Both:
    """Two hooks, entered anew for each call."""

    def __init__(self, *hooks: Hook) -> None:
        self._hooks, self._stack = hooks, ExitStack()

    def __enter__(self) -> None:
        for hook in self._hooks:
            self._stack.enter_context(hook)

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)


def _widened(storage: torch.Tensor) -> torch.Tensor:
    return storage.to(widen(storage.dtype), copy=True)


def _is_inexact(value: object) -> bool:
    if not isinstance(value, torch.Tensor) or not is_dense(value):
        return False
    return value.is_floating_point() or value.is_complex()


def _nudged(calls: Sequence[Call], seed: int, direction: int) -> list[Call]:
    """Whole numbers and halves carry no rounding, and a nudge would ruin a mask."""
    generator = torch.Generator().manual_seed(seed)
    moved: dict[int, torch.Tensor] = {}

    def move(name: str, leaf: Any) -> Any:
        if _is_inexact(leaf) and id(leaf) not in moved:
            signs = direction * random_signs(leaf, generator)
            if not leaf.is_complex():
                doubled = leaf.detach().double() * 2
                signs = signs * (doubled != doubled.round())
            moved[id(leaf)] = nudge(leaf, signs)
        return moved.get(id(leaf), leaf)

    return [call.map(move) for call in calls]


def work_of(runner: Runner, call: Call) -> Work:
    runner.run_watched([call], spy := Spy())
    return spy.work
