"""The exceptions of the harness, and the wording of other people's."""

import difflib
import re
from collections.abc import Iterable

from harness.core.findings import Finding

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MAX_SUMMARY = 600


class UsageError(Exception):
    """The caller gave something that cannot be used, as its text says. No export is at fault."""


class FaultError(Exception):
    """Carries a finding out of a step that cannot go on. `verify` records it."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding

    def __str__(self) -> str:
        return self.finding.message


class ExportError(FaultError):
    """`export` or `attach_weights` has no file to return.

    Attributes:
        finding: What `verify` would report.
    """


class UnsupportedError(UsageError):
    """The exporter cannot do this at all. `verify` records a skip with this reason."""


def summarise(error: BaseException) -> str:
    """The innermost cause on one line: exporters wrap it in a page of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    return one_line(f"{type(error).__name__}: {error}")


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)


def one_line(text: str) -> str:
    text = " ".join(without_colour(text).split())
    return text if len(text) <= _MAX_SUMMARY else f"{text[:_MAX_SUMMARY]}..."


def unknown(what: str, given: object, choices: Iterable[str], lists: bool = True) -> UsageError:
    choices = list(choices)
    nearest = difflib.get_close_matches(str(given).lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    rest = f" Choose from: {', '.join(choices)}." if lists else ""
    return UsageError(f"Unknown {what} {given!r}.{hint}{rest}")
