"""Calls in which outputs feed inputs, as in decoding with a cache."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch

from harness.core.arrays import Array
from harness.core.errors import UsageError, summarise, unknown
from harness.core.findings import Finding
from harness.core.schema import Key
from harness.model import tree
from harness.model.copying import Copier
from harness.model.inputs.call import Call
from harness.model.isolation import isolated
from harness.model.tensors import as_tensor
from harness.reference.runs import Runner
from harness.reference.trials import Reference, Trial
from harness.verdict.expected import Expected

Tensors = dict[str, torch.Tensor]
# A language model decodes in full from so many texts, and a few steps from each other start.
_LONG_TEXTS, _FEW_STEPS = 2, 2


class Wiring:
    """`Case.feedback`, resolved to single tensors. Raises UsageError for a name that is none."""

    def __init__(self, reference: Reference) -> None:
        model, outputs = reference.model, reference.behaviour.outputs
        self._inputs = model.call.tensors()
        self._aliases = dict(zip(model.case.output_names or (), outputs, strict=False))
        self.copied: dict[str, str] = {}
        self._computed: dict[str, Callable[..., Any]] = {}
        paths = {name: path for path, name in model.input_names.items()}
        try:
            for name, source in model.case.feedback.items():
                path = paths.get(name, name)
                targets = _under(path, self._inputs, "input")
                if callable(source):
                    self._computed[path] = source
                    continue
                sources = _under(self._aliases.get(source, source), outputs, "output")
                if len(sources) != len(targets):
                    raise UsageError(
                        f"{name} has {len(targets)} tensors, and {source} has {len(sources)}."
                    )
                self.copied |= _paired(targets, sources)
        except UsageError as error:
            raise UsageError(f"{model.case.name}: feedback: {error}") from None

    def advance(self, call: Call, values: Mapping[Key, Array], wide: bool = False) -> Tensors:
        """The inputs that change after `call`. A `wide` run keeps its extra digits."""
        outputs = {key.source: as_tensor(v) for key, v in values.items() if key.role == "user"}
        outputs |= {name: outputs[s] for name, s in self._aliases.items() if s in outputs}
        fed = {target: outputs[source] for target, source in self.copied.items()}
        for path, function in self._computed.items():
            with isolated():
                result = function(Copier().call(call).arguments, dict(outputs))
            leaves = dict(tree.leaves(result, path))
            for target in _under(path, self._inputs, "input"):
                if not isinstance(leaves.get(target), torch.Tensor):
                    raise TypeError(f"the function for {path} gave no tensor for {target}")
                fed[target] = leaves[target]
        return {name: _like(self._inputs[name], tensor, wide) for name, tensor in fed.items()}


@dataclass(frozen=True)
class Rollout(Trial):
    """`calls` are PyTorch's. The file computes its own with `wiring`. They are fewer than
    `planned` if the model refused one."""

    wiring: Wiring | None = None
    planned: int = 0
    calibrated: Callable[[], "Rollout"] | None = None


def is_choice(tensor: torch.Tensor) -> bool:
    """Both sides get PyTorch's whole numbers: after one near tie, two runs on their own tokens
    would have nothing left to compare."""
    return not (tensor.is_floating_point() or tensor.is_complex())


def rollouts(reference: Reference) -> Iterator[Rollout]:
    """One from the example and one from each sample. A large model's are `calibrated` only if a
    file needs it."""
    wiring, runner = Wiring(reference), reference.runner()
    labels = [reference.example_label, *(f"sample {n + 1}" for n in range(len(reference.samples)))]
    case, starts = reference.model.case, [reference.model.call, *reference.samples]
    for number, (call, label) in enumerate(zip(starts, labels, strict=True)):
        first = case.fitting.scored_from
        is_brief = first is not None and not first < number <= first + _LONG_TEXTS
        calls = 1 + (min(case.steps, _FEW_STEPS) if is_brief else case.steps)
        trial = _roll(reference, runner, wiring, call, label, calls)
        trial = trial if first is None else reference.at_usual_scale(trial)
        calibrated = cache(partial(_calibrated, trial, reference, runner, wiring))
        is_lazy = reference.behaviour.work.is_large and not reference.is_stateful
        yield replace(trial, calibrated=calibrated) if is_lazy else calibrated()


def _roll(
    reference: Reference, runner: Runner, wiring: Wiring, start: Call, label: str, planned: int
) -> Rollout:
    case, calls = reference.model.case, [start]
    steps: list[dict[Key, Expected]] = []
    sizes: dict[str, int] = {}
    while len(steps) < planned:
        if steps:
            try:
                fed = wiring.advance(calls[-1], {key: e.value for key, e in steps[-1].items()})
            except Exception as error:
                raise UsageError(
                    f"{case.name}: feedback failed after call {len(steps)}: {summarise(error)}"
                ) from error
            calls.append(calls[-1].with_leaves(fed))
        needed = calls if reference.is_stateful else calls[-1:]
        trial = reference.run(needed, runner, label, is_traced=False)
        if trial is None or len(trial.steps) < len(needed):
            if len(steps) < 2:
                raise _refusal(case.name, runner, calls[-1])
            break  # a cache that is full, say: the earlier calls stand
        sizes = sizes if steps else trial.sizes
        steps.append(trial.steps[-1])
    return Rollout(
        tuple(calls[: len(steps)]), steps, f"fed back from {label}", sizes, wiring, planned
    )


def _refusal(name: str, runner: Runner, call: Call) -> UsageError:
    why = "."
    try:
        runner.run([call])
    except Exception as error:
        why = f": {summarise(error)}"
    return UsageError(
        f"{name}: the eager model refuses the inputs that feedback gives for call 2 "
        f"({call.describe()}){why}"
    )


def _calibrated(trial: Rollout, reference: Reference, runner: Runner, wiring: Wiring) -> Rollout:
    """The wider run is on its own outputs too, so it shows how rounding builds up."""
    wide: list[Mapping[Key, Array]] = [step.values for step in runner.run_wide(trial.calls[:1])]
    calls = [trial.call]
    with suppress(Exception):  # the calls that it did not reach count as not calibrated
        for call in trial.calls[1:] if wide else ():
            fed = wiring.advance(calls[-1], wide[-1], wide=True)
            calls.append(call.with_leaves({n: t for n, t in fed.items() if not is_choice(t)}))
            needed = calls if reference.is_stateful else calls[-1:]
            wide.append(runner.run_watched(needed, nullcontext(), True)[len(needed) - 1].values)

    return trial.with_noise_from(wide)


def _under(path: str, names: Any, what: str) -> list[str]:
    found = [name for name in names if name == path or name.startswith(f"{path}.")]
    if not found:
        raise unknown(what, path, names)
    return found


def _paired(targets: list[str], sources: list[str]) -> dict[str, str]:
    """By their keys where both containers have the same ones, and else in order."""

    def tails(names: list[str]) -> dict[tuple[str, ...], str]:
        parts = [name.split(".") for name in names]
        shared = sum(len(set(column)) == 1 for column in zip(*parts, strict=False) if column)
        return {tuple(p[min(shared, len(p) - 1) :]): n for p, n in zip(parts, names, strict=True)}

    ours, theirs = tails(targets), tails(sources)
    if ours.keys() == theirs.keys() and len(ours) == len(targets):
        return {name: theirs[tail] for tail, name in ours.items()}
    return dict(zip(targets, sources, strict=True))


def _like(example: torch.Tensor, tensor: torch.Tensor, wide: bool) -> torch.Tensor:
    if example.is_complex() and not tensor.is_complex():
        tensor = torch.view_as_complex(tensor)
    keeps_dtype = wide and not is_choice(example)
    return tensor.detach().to(example.device, tensor.dtype if keeps_dtype else example.dtype)


@dataclass(frozen=True)
class Decoding:
    """The logits of whole sequences: PyTorch's, those of its float64 run, and those of the files
    of `route` on each other's outputs, or what kept those from running."""

    route: tuple[str, ...]
    logits: Array
    wide: Array | None
    actual: Array | Finding
