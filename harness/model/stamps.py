"""Telling cheaply whether a run has changed a copy of the model."""

from operator import is_
from typing import Any

import torch
from torch import nn

Stamp = list[tuple[dict[str, Any], list[Any], list[int]]]


def stamp_of(root: nn.Module) -> Stamp:
    """What each module holds, and how often each tensor of it has been written to."""
    tables = (t for m in root.modules() for t in (m._parameters, m._buffers, vars(m)))
    return [
        (table, [*table.values()], _versions(table)) for table in tables if isinstance(table, dict)
    ]


def _versions(table: dict[str, Any]) -> list[int]:
    return [value._version for value in table.values() if isinstance(value, torch.Tensor)]


def is_unchanged(stamp: Stamp) -> bool:
    return all(
        len(table) == len(held)
        and all(map(is_, table.values(), held))
        and _versions(table) == versions
        for table, held, versions in stamp
    )
