"""The table. An entry takes its operator's arguments, and may return NotImplemented for some.

Entries run below autograd and functionalization, so they write to nothing in place, and make
constants with `full` and `arange`, never with `torch.tensor`.
"""

from collections.abc import Callable
from typing import Any

from harness.exporters.replacements import (
    arithmetic,
    indexing,
    layers,
    linalg,
    ordering,
    special,
    spectra,
)

_MODULES = arithmetic, special, ordering, indexing, layers, linalg, spectra
TABLE: dict[str, Callable[..., Any]] = {
    name: function for module in _MODULES for name, function in module.ENTRIES.items()
}


def replacement_of(overload: Any) -> Callable[..., Any] | None:
    """By `name.overload`, or by the name for all its overloads. aten and prims share an entry."""
    name = str(overload).partition(".")[2]
    return TABLE.get(name) or TABLE.get(name.partition(".")[0])
