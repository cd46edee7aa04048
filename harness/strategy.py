"""`input_strategy`: the generator of inputs, for users' own Hypothesis tests."""

from typing import Any

from harness.case import Case


def input_strategy(case: Case) -> Any:
    raise NotImplementedError
