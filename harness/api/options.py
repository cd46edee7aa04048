"""The checks of options that need torch or a runtime."""

from harness.core.errors import UsageError
from harness.model.case import Case


def check_case(case: object) -> None:
    if not isinstance(case, Case):
        raise UsageError(f"Expected a Case, not {type(case).__name__}. Pass Case(model, args).")
