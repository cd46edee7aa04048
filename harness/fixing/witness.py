"""The results of the user's own model, taken before any export in a process of their own.

All else in `fix` works on copies. These show that the copies still are the model.
"""

import time
from contextlib import closing, suppress
from functools import partial

import torch

from harness.core.errors import UsageError
from harness.core.supervision import unsupervised_fork
from harness.model.inputs.call import Call
from harness.model.isolation import can_fork, threads_at_most
from harness.reference.generate.patterns import LIKE
from harness.reference.generate.space import InputSpec, Space
from harness.reference.randomness import agree
from harness.reference.runs import CallResult, Runner
from harness.reference.trials import Reference

_PATIENCE, _LEAST_SECONDS = 20, 20  # times the run of a copy; a fork may hang on a lock


class Witness:
    """On the example, and on other values, so that a copy which ignores its input shows."""

    def __init__(self, reference: Reference) -> None:
        space = Space(reference, pinned={axis.symbol for axis in reference.model.axes})
        varied = {
            name: LIKE for name, p in space.profiles.items() if p.kind not in ("fixed", "drawn")
        }
        self._seen: list[tuple[Call, CallResult]] = []
        for call in (reference.model.call, space.render(InputSpec(space.sizes.usual, varied))):
            start = time.monotonic()
            if copied := _of_a_copy(reference, call):
                seconds = max(_PATIENCE * (time.monotonic() - start), _LEAST_SECONDS)
                own = _of_the_original(reference, call, seconds)
                self._seen.append((call, own or copied))
                _check(reference, own or copied, copied)

    def confirm(self, reference: Reference) -> None:
        """Raises UsageError unless `reference`, by which a file has passed, has these results."""
        for call, step in self._seen:
            _check(reference, step, _of_a_copy(reference, call))


def _check(reference: Reference, own: CallResult, copied: CallResult | None) -> None:
    if copied is None or not agree(own, copied):
        raise UsageError(
            f"{reference.model.case.name}: a copy of the model gives other results than the model, "
            "so no file can be verified. Something in it reaches state that is kept elsewhere."
        )


def _of_a_copy(reference: Reference, call: Call) -> CallResult | None:
    with suppress(Exception), threads_at_most(1):  # as in the fork, which sums in that order
        return Runner(reference.model, reference.behaviour).run([call])[0]
    return None


def _of_the_original(reference: Reference, call: Call, seconds: float) -> CallResult | None:
    """None where a fork cannot run it, as on a GPU."""
    if not can_fork() or reference.behaviour.is_a_file:
        return None
    with (
        suppress(OSError),
        closing(unsupervised_fork(partial(_run, reference, call), seconds)) as fork,
    ):
        return fork.result()
    return None


def _run(reference: Reference, call: Call) -> CallResult:
    torch.set_num_threads(1)
    return Runner(reference.model, reference.behaviour).run_the_original(call)
