"""The checks, in the order of a report."""

from collections.abc import Callable
from dataclasses import dataclass

from harness.checks.export import check_export
from harness.checks.generated import check_generated
from harness.checks.modes import check_modes
from harness.checks.observed import Observed
from harness.checks.outcome import Outcome
from harness.checks.outputs import check_outputs
from harness.checks.state import check_state
from harness.checks.weights import check_names, check_ties
from harness.core.findings import CheckName
from harness.verdict.tolerance import Tolerances


@dataclass(frozen=True)
class Check:
    """A rule over what was observed. It runs nothing itself.

    Attributes:
        per_provider: Whether it needs the file run, and so has a result for each provider.
        per_mode: If not, its one result is filed under the last mode.
        asks_the_cpu: Whether the same rule on the CPU provider tells whose fault an error is.
        leaves_to: The check whose errors it passes over, which are then reported even unasked.
    """

    name: CheckName
    rule: Callable[[Observed, Tolerances], Outcome]
    per_provider: bool = False
    per_mode: bool = True
    asks_the_cpu: bool = False
    leaves_to: CheckName | None = None


CHECKS = {
    check.name: check
    for check in (
        Check("export", check_export),
        Check("outputs", check_outputs, per_provider=True, asks_the_cpu=True),
        Check("state", check_state, per_provider=True, asks_the_cpu=True),
        Check("generated", check_generated, per_provider=True, leaves_to="outputs"),
        Check("names", check_names),
        Check("ties", check_ties),
        Check("modes", check_modes, per_provider=True, per_mode=False),
    )
}
