"""The calls of a model, and the case that they imply."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn

from harness.core.errors import UsageError
from harness.core.wording import claim
from harness.model import tree
from harness.model.case import Case, changed
from harness.model.inputs.call import Call, fingerprint
from harness.model.loading import call_of
from harness.reference.feedback import rollouts
from harness.reference.trials import Reference
from harness.sources.hub.recorded import generation_case, has_a_cache, with_plain_cache

_MOST_KEPT = 8  # calls of one form, with their tensors
_MOST_FORMS = 8

Shapes = tuple[tuple[int, ...], ...]


def copy_of(call: Call) -> Call:
    """Plain tensors, even from inference mode, that later writes do not reach."""
    with torch.inference_mode(False):
        return call.map(lambda _, leaf: leaf.detach().clone() if torch.is_tensor(leaf) else leaf)


def _shapes(call: Call) -> Shapes:
    return tuple(tuple(tensor.shape) for tensor in call.tensors().values())


@dataclass
class _Form:
    """Calls that one file can serve. `fed` has, for each input, the outputs of the call before
    that it has always been."""

    calls: list[Call] = field(default_factory=list)
    count: int = 0
    fed: dict[str, set[str]] = field(default_factory=dict)
    varied: set[str] = field(default_factory=set)

    def note(self, call: Call, outputs: dict[str, torch.Tensor]) -> None:
        for name, tensor in call.tensors().items() if self.count else ():
            same = {source for source, output in outputs.items() if _is_same(tensor, output)}
            self.fed[name] = self.fed.get(name, same) & same
            if not _is_same(tensor, self.calls[0].tensors()[name]):
                self.varied.add(name)
        self.count += 1
        shapes = [*map(_shapes, self.calls)]
        if len(self.calls) < _MOST_KEPT:
            self.calls.append(copy_of(call))
        elif _shapes(call) not in shapes:
            self._make_room(call, shapes)

    def _make_room(self, call: Call, shapes: list[Shapes]) -> None:
        """A repeated shape goes first. An axis that has not varied yet must not be lost."""
        repeats = [n for n in range(1, len(shapes)) if shapes[n] in shapes[:n]]
        for place in (*repeats, *range(len(shapes) - 1, 0, -1)):
            others = [*self.calls[:place], *self.calls[place + 1 :], call]
            if _varying(others).keys() >= _varying([*self.calls, call]).keys():
                self.calls = [*others[:-1], copy_of(call)]
                return


def _is_same(one: torch.Tensor, other: torch.Tensor) -> bool:
    return (one.dtype, one.device) == (other.dtype, other.device) and one.equal(other)


def _varying(calls: Sequence[Call]) -> dict[tuple[str, int], tuple[int, ...]]:
    """The sizes of each axis that has several."""
    tensors = [call.tensors() for call in calls]
    places = ((name, index) for name, first in tensors[0].items() for index in range(first.dim()))
    sizes = {(name, i): tuple(each[name].shape[i] for each in tensors) for name, i in places}
    return {place: seen for place, seen in sizes.items() if len({*seen}) > 1}


class Calls:
    """What `record` saw. `len()` counts the calls."""

    def __init__(self, model: nn.Module) -> None:
        self._model, self._count = model, 0
        self._forms: dict[object, _Form] = {}
        self._outputs: dict[str, torch.Tensor] = {}
        self._has_a_cache = False

    def __len__(self) -> int:
        return self._count

    def case(self, **options: Any) -> Case:
        """The Case of the most frequent form of call. `options` are Case's, and win."""
        name = options.pop("name", None) or type(self._model).__name__
        if not self._forms:
            raise UsageError(
                f"{name} was not called inside `with record(model)`. A call of model.forward() "
                "or of a copy is not seen; call model(...)."
            )
        if self._has_a_cache:
            calls = [call for form in self._forms.values() for call in form.calls]
            found = generation_case(name, self._model, calls)
        else:
            found = self._plain_case(name)
        if "dynamic_shapes" in options:
            options.setdefault("dynamic_axes", None)
        given = Case(self._model, **options)
        return changed(found, **{key: getattr(given, key) for key in options})

    def _plain_case(self, name: str) -> Case:
        form = max(self._forms.values(), key=lambda form: form.count)
        calls = [*{fingerprint([call]): call for call in form.calls}.values()]
        varying, names, axes = _varying(calls), dict[object, str](), dict[str, Any]()
        for (source, index), sizes in varying.items():
            if sizes not in names:
                wanted = f"{source.replace('.', '_')}_{index}" if index else "batch"
                names[sizes] = claim(wanted, {*names.values()})
            axes.setdefault(source, {})[index] = names[sizes]
        # An exporter takes a size of 0 or 1 to be fixed.
        small = Counter(n for sizes in varying.values() for n, s in enumerate(sizes) if s < 2)
        example = calls.pop(min(range(len(calls)), key=lambda n: small[n]))
        samples = [call.arguments for call in calls]
        case = Case(
            self._model, example.args, example.kwargs, name, dynamic_axes=axes, samples=samples
        )
        others = self._count - form.count
        notes = [f"left out {others} recorded calls with other arguments"] * bool(others)
        feedback = {n: min(form.fed[n]) for n in sorted(form.varied) if form.fed[n]}
        if feedback:
            try:
                next(rollouts(Reference(changed(case, feedback=feedback, samples=()), 0)))
                case.feedback = {**feedback}
            except UsageError:
                notes.append(f"give feedback= for the inputs that change with {min(feedback)}")
        return changed(case, fitting=replace(case.fitting, notes=tuple(notes)))

    def _before(self, model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if model is not self._model or torch.jit.is_tracing():  # a copy has the hooks too
            return
        self._has_a_cache |= has_a_cache(kwargs)
        call = call_of(model, args, with_plain_cache(kwargs))
        form = tuple((name, _kind(leaf)) for name, leaf in call.leaves().items())
        self._count += 1
        if form in self._forms or len(self._forms) < _MOST_FORMS:
            self._forms.setdefault(form, _Form()).note(call, self._outputs)

    def _after(self, model: nn.Module, args: Any, result: Any) -> None:
        if model is self._model:
            leaves = tree.output_leaves(result).items()
            self._outputs = {name: leaf.detach() for name, leaf in leaves if torch.is_tensor(leaf)}


def _kind(leaf: object) -> object:
    if isinstance(leaf, torch.Tensor):
        return leaf.dtype, leaf.dim()
    return leaf if isinstance(leaf, str | int | float | None) else type(leaf)


@contextmanager
def recording(model: nn.Module) -> Iterator[Calls]:
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise UsageError(f"record watches an eager nn.Module, not a {type(model).__name__}.")
    calls = Calls(model)
    with ExitStack() as hooks:
        # Plain functions, which a copy of the model shares and does not copy.
        hooks.enter_context(
            model.register_forward_pre_hook(
                lambda *call: calls._before(*call), prepend=True, with_kwargs=True
            )
        )
        hooks.enter_context(model.register_forward_hook(lambda *call: calls._after(*call)))
        yield calls
