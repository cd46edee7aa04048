"""The ready-made suite: one test for each check, over the project's cases, with its settings.

Use it with `from harness.suite import *` in a test file, or `pytest --pyargs harness.suite`.
"""

from typing import Any, get_args

from harness.core.findings import CheckName

# With the fixtures at hand, a project that has not enabled the plugin is told how to.
from harness.plugin import parity, parity_case


def _test_of(check: str) -> Any:
    def test(parity: Any, parity_case: Any) -> None:
        __tracebackhide__ = True
        parity(parity_case, checks=[check])

    return test


_TESTS = {f"test_{check}": _test_of(check) for check in get_args(CheckName)}
globals().update(_TESTS)

__all__ = ["parity", "parity_case"]
__all__ += _TESTS
