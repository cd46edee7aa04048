"""Trying the slips on a file's first error, the cheap ones first."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from harness.core.errors import FaultError, UnsupportedError
from harness.diagnose.slips import modes, ports, stale
from harness.diagnose.slips.slip import Slip, Suspect


def find_slip(suspect: Suspect) -> Slip | None:
    for attempt in _attempts(suspect):
        with suppress(FaultError, UnsupportedError):
            for slip in attempt(suspect) if suspect.is_wrong else ():
                return slip
    return None


def _attempts(suspect: Suspect) -> Iterator[Callable[[Suspect], Iterator[Slip]]]:
    """What our own export gets wrong at a port or in a weight is the exporter's fault."""
    bench, has_values = suspect.bench, suspect.symptom is not None
    has_model = not bench.reference.behaviour.is_a_file
    yield from [modes.training_mode] * has_model
    yield from [modes.export_only_code] * (has_model and has_values)
    if has_values and not bench.settings:
        yield from (ports.swapped_outputs, ports.output_activation, ports.at_the_inputs)
        yield from [stale.stale_weights] * has_model
