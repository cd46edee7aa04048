"""Refusing a model that does not agree with itself."""

from torch import nn

from harness.core.arrays import same_bits
from harness.core.errors import UsageError, summarise
from harness.core.measure.compare import compare
from harness.core.measure.tolerance import with_noise
from harness.core.supervision import DiedError
from harness.model.behaviour import CALLS
from harness.model.loading import Model
from harness.reference.runs import Runner, Step

_RANDOM_PROBES = 16


def run_repeatably(model: Model, runner: Runner) -> list[Step]:
    """The calls on the given inputs. Raises UsageError if another run could give other results."""
    try:
        steps = runner.run([model.call] * CALLS)
        # A few elements can survive dropout several times in a row, so ask more often then.
        seeds = range(1, 1 + (_RANDOM_PROBES if steps[0].drew_random else 1))
        repeats = all(agree(steps[0], runner.run([model.call], seed)[0]) for seed in seeds)
    except DiedError:
        raise
    except Exception as error:
        raise UsageError(
            f"{model.case.name}: the eager model's results cannot be read: {summarise(error)}"
        ) from error
    if not steps[0].values:
        raise UsageError(f"{model.case.name}: the model returns no tensor and changes none.")
    if not repeats or (steps[0].drew_random and _active_dropouts(model)):
        raise _randomness_error(model)
    return steps


def agree(first: Step, second: Step) -> bool:
    """Threads may sum in another order, so two runs of one model can differ in the last bits."""
    return first.values.keys() == second.values.keys() and all(
        same_bits(value, second.values[key])
        or compare(with_noise(value, value, []), second.values[key]).code is None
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
