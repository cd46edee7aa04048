"""What format 2 of reports, recipes, bundles and known-fault files says in another way."""

import re
from typing import Any

from harness.core.findings import NEXT_LINE, as_text

OLD_NAME, NEW_NAME = "legacy", "dynamo_export"
RENAMED = f"The exporter {OLD_NAME!r} is now called {NEW_NAME!r}."


def exporter_in(version: int, name: Any) -> Any:
    """Today's name. In a report, that of a graph pass may follow it."""
    is_old = version == 1 and isinstance(name, str)
    return re.sub(rf"^{OLD_NAME}(?=\+|$)", NEW_NAME, name) if is_old else name


def parts_of(message: str) -> tuple[str, list[list[str]]]:
    """The headline and the rows of a finding, which the first reports have only as text."""
    headline, *lines = re.split(r"\n  (?=[a-z]+ )", message)
    pairs = (line.partition(" ") for line in lines)
    rows = [[label, text.lstrip(" ").replace(NEXT_LINE, "\n")] for label, _, text in pairs]
    return (headline, rows) if as_text(headline, rows) == message else (message, [])
