"""The inputs to try, each with what PyTorch gives for it and how noisy that is."""

from dataclasses import dataclass, replace
from functools import cached_property

from torch import nn

from harness.arrays import same_bits
from harness.case import Case
from harness.compare import Expected, compare, measure
from harness.errors import UsageError, summarise
from harness.inputs.call import Call
from harness.inputs.resize import Sizes, other_sizes, resize
from harness.model.loading import Model, load
from harness.reference import runs
from harness.reference.behaviour import CALLS, Behaviour, observe
from harness.schema import Key

_RANDOM_PROBES = 16


@dataclass(frozen=True)
class Trial:
    """One input and the expected values after each call. The given input has no `sizes`."""

    call: Call
    steps: list[dict[Key, Expected]]
    sizes: Sizes

    @property
    def label(self) -> str:
        if not self.sizes:
            return "the given inputs"
        return f"resized to {', '.join(f'{name}={size}' for name, size in self.sizes.items())}"


class Reference:
    """The eager side of a case. Building one raises UsageError if the case cannot be judged."""

    def __init__(self, case: Case, seed: int) -> None:
        self.seed = seed
        self.model = load(case)
        self.behaviour = observe(self.model)
        check_names(self.model, self.behaviour)
        self._given = self._run_given()
        drifts = any(not _agree(self._given[0], step) for step in self._given[1:])
        self.is_stateful = bool(self.behaviour.written or self.behaviour.python_state or drifts)
        self._calls = CALLS if self.is_stateful else 1

    @cached_property
    def trials(self) -> list[Trial]:
        """The given inputs, then each dynamic axis at a second size."""
        trials = [self._calibrate(self.model, self._given[: self._calls], {})]
        for symbol in dict.fromkeys(axis.symbol for axis in self.model.axes):
            if not any(symbol in trial.sizes for trial in trials):
                trials += self._at_second_size(symbol)
        return trials

    def _run_given(self) -> list[runs.Step]:
        model, written = self.model, self.behaviour.written
        try:
            steps = runs.run(model, written, CALLS)
            # A few elements can survive dropout several times in a row, so ask more often then.
            seeds = range(1, 1 + (_RANDOM_PROBES if steps[0].drew_random else 1))
            repeats = all(_agree(steps[0], runs.run(model, written, 1, seed)[0]) for seed in seeds)
        except Exception as error:
            raise UsageError(
                f"{model.case.name}: the eager model's results cannot be read: {summarise(error)}"
            ) from error
        if not steps[0].values:
            raise UsageError(f"{model.case.name}: the model returns no tensor and changes none.")
        if not repeats or (steps[0].drew_random and _active_dropouts(model)):
            raise _randomness_error(model)
        return steps

    def _at_second_size(self, symbol: str) -> list[Trial]:
        for sizes in other_sizes(symbol, self.model.axes, self.model.call):
            call = resize(self.model.call, self.model.axes, sizes, self.seed)
            model = replace(self.model, call=call)
            try:
                steps = runs.run(model, self.behaviour.written, self._calls)
            except Exception:
                continue  # not a size that the model accepts
            return [self._calibrate(model, steps, sizes)]
        return []

    def _calibrate(self, model: Model, steps: list[runs.Step], sizes: Sizes) -> Trial:
        wide = runs.run_wide(model, self.behaviour.written, len(steps))
        nudged = runs.run_nudged(model, self.behaviour.written, len(steps), self.seed)

        def expected(number: int, key: Key) -> Expected:
            widened, *others = (
                run[number].values.get(key) if number < len(run) else None
                for run in (wide, *nudged)
            )
            usable = [other for other in others if other is not None]
            return measure(steps[number].values[key], widened, usable, key in steps[number].numbers)

        calibrated = [
            {key: expected(n, key) for key in step.values} for n, step in enumerate(steps)
        ]
        return Trial(model.call, calibrated, sizes)


def check_names(model: Model, behaviour: Behaviour) -> None:
    case = model.case
    for name in {*(case.input_names or ()), *(case.output_names or ())} & {*model.weights_by_name}:
        if (
            model.weights_by_name[name].in_state_dict
            and name not in model.call.arguments
            and Key("state", name) not in behaviour.written
        ):
            raise UsageError(f"{case.name}: {name!r} is a weight's name, so no port can have it.")
    for side, names, leaves in (
        ("input", case.input_names, list(model.input_names)),
        ("output", case.output_names, behaviour.outputs),
    ):
        if len(names or ()) > len(leaves):
            raise UsageError(
                f"{case.name}: {side}_names has {len(names or ())} names for {len(leaves)} "
                f"{side}s ({', '.join(leaves)})."
            )


def _agree(first: runs.Step, second: runs.Step) -> bool:
    """Threads may sum in another order, so two runs of one model can differ in the last bits."""
    return first.values.keys() == second.values.keys() and all(
        same_bits(value, second.values[key])
        or compare(measure(value, value, []), second.values[key]).code is None
        for key, value in first.values.items()
    )


def _active_dropouts(model: Model) -> list[str]:
    def drops_out(module: nn.Module) -> bool:
        rate = getattr(module, "p" if "Dropout" in type(module).__name__ else "dropout", 0)
        return module.training and isinstance(rate, float) and rate > 0

    return [name or "the model" for name, m in model.module.named_modules() if drops_out(m)]


def _randomness_error(model: Model) -> UsageError:
    cause = "Something in forward draws random numbers or reads state kept outside the model. "
    remedy = "Pass such values as inputs."
    if names := _active_dropouts(model):
        cause, remedy = f"Dropout is on in {', '.join(names[:3])}. ", "Call model.eval()."
    elif any(module.training for module in model.module.modules()):
        remedy += " The model is in training mode: if that leaves dropout on, call model.eval()."
    return UsageError(
        f"{model.case.name}: the model is random in eager mode: two runs on the same inputs "
        f"can differ, so no export can be compared with it. {cause}{remedy}"
    )
