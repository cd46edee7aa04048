"""The class of a generated input, which decides how grave a difference on it is."""

from collections.abc import Set

import numpy as np

from harness.core.arrays import is_float
from harness.model.inputs.axes import sizes_in
from harness.model.slots import is_dense
from harness.reference.generate.profile import BLANK, EMPTY, HUGE, NOT_FINITE, TINY, as_numbers
from harness.reference.generate.space import Space
from harness.reference.runs import Runner
from harness.reference.trace import Side, Trace
from harness.reference.trials import Reference, Trial
from harness.verdict.constants import ORDINARY_CONSTANTS
from harness.verdict.severity import Doubt

NO_NUMBER = Doubt("undefined", "PyTorch itself computes NaN from it")
NO_ROOM = Doubt("extreme", "the file asks for far more memory than PyTorch takes, and got none")


def class_of(trial: Trial, reference: Reference, space: Space, aim: Set[Side]) -> Doubt | None:
    """None if it is plausible. `aim` has the sides that it was steered to."""
    values = [(key, expected.value) for step in trial.steps for key, expected in step.items()]
    has_nan = any(key not in reference.usual_nans and (v != v).any() for key, v in values)
    if (why := space.why_extreme(trial.calls)) is None:
        return NO_NUMBER if has_nan else None
    trace = trial.trace or Trace()
    if why in (HUGE, TINY) and not has_nan:
        sites, (low, high) = [site for site, _ in aim & trace.sides], ORDINARY_CONSTANTS
        if any(site.kind in ("branch", "number") for site in sites):
            return Doubt("provided for", why)
        if any(low <= abs(site.constant or 0) <= high for site in sites):
            return Doubt("magnitude at a constant", why)
    elif all(v.size and (not is_float(v.dtype) or np.isfinite(v).all()) for _, v in values):
        tensors = trial.call.tensors()
        empty = [a for a in reference.model.axes if not tensors[a.input].shape[a.index]]
        floats = [as_numbers(t) for t in tensors.values() if is_dense(t) and t.is_floating_point()]
        # The largest float that stands in for infinity overflows in whatever comes next.
        has_infinity = any(np.isinf(array).any() for array in floats)
        missing = {int(np.isnan(array).sum()) for array in floats if not has_infinity}
        provides = {
            NOT_FINITE: missing & trace.guards - {0},
            BLANK: trace.guards - reference.trace.guards - {0},
            EMPTY: empty and all(axis.is_from_zero for axis in empty),
        }
        return Doubt("provided for" if provides.get(why) else "extreme", why)
    return Doubt("extreme", why)


def class_of_size(trial: Trial, space: Space) -> Doubt | None:
    if not space.sizes.is_distant(trial.sizes):
        return None
    rule = "provided for" if is_past_a_span(trial, space) else "long size"
    return Doubt(rule, "a size at which rounding adds up")


def is_past_a_span(trial: Trial, space: Space) -> bool:
    return sizes_in(space.model.axes, trial.call) in space.sizes.past_spans


def hides_nan(trial: Trial, space: Space, runner: Runner) -> bool:
    """As `log(p).argmax()` does, once an input that was positive is not."""
    inputs = ((space.profiles[n], t) for call in trial.calls for n, t in call.tensors().items())
    flips_sign = any(profile.flips_sign(tensor) for profile, tensor in inputs)
    return flips_sign and runner.makes_nan(trial.calls)
