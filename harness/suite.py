"""The ready-made suite: one test for each check, over the project's cases, with its settings.

Use it with `from harness.suite import *` in a test file, or `pytest --pyargs harness.suite`.
"""

from typing import Any

# With the fixtures at hand, a project that has not enabled the plugin is told how to.
from harness.plugin import parity, parity_case

__all__ = [
    "parity",
    "parity_case",
    "test_export",
    "test_generated",
    "test_modes",
    "test_names",
    "test_outputs",
    "test_state",
    "test_ties",
]


def _test_of(check: str) -> Any:
    def test(parity: Any, parity_case: Any) -> None:
        __tracebackhide__ = True
        parity(parity_case, checks=[check])

    return test


test_export = _test_of("export")
test_outputs = _test_of("outputs")
test_state = _test_of("state")
test_generated = _test_of("generated")
test_names = _test_of("names")
test_ties = _test_of("ties")
test_modes = _test_of("modes")
