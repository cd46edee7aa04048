"""HTML elements in which any text that is not itself an element is escaped."""

from collections.abc import Iterable
from html import escape


class Markup(str):
    """Text that is HTML already."""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """A child may be an iterable of children, or None. `class_` and `data_x` give `class` and
    `data-x`."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    closing = "" if name in ("img", "input", "meta") else f"{_inner(children)}</{name}>"
    return Markup(f"<{name}{listed}>{closing}")


def table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> Markup:
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("tr", (tag("th", cell) for cell in header)), body)


def _inner(child: object) -> str:
    if isinstance(child, Markup) or child is None:
        return child or ""
    if isinstance(child, Iterable) and not isinstance(child, str):
        return "".join(map(_inner, child))
    return escape(str(child))
