"""Keeping the user's own model as it is while a copy runs, should the copy still lead to it."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from harness.core.errors import UsageError
from harness.model import compat
from harness.model.slots import tensor_slots

_REMEDY = "Let its hooks and methods reach the model through their arguments or `self`."


class NotWholeError(UsageError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"A copy of the model changes {name} of the original, which is never run. {_REMEDY}"
        )


def storages_of(original: nn.Module) -> dict[int, str]:
    return {compat.storage_id(tensor): name for name, tensor in tensor_slots(original).items()}


@contextmanager
def left_alone(original: nn.Module) -> Iterator[None]:
    """Undoes any assignment to it, and then raises NotWholeError."""
    saved = [
        (prefix, table, dict(table))
        for prefix, module in original.named_modules()
        for table in (module._parameters, module._buffers, vars(module))
        if isinstance(table, dict)
    ]
    try:
        yield
    finally:
        changed = []
        for prefix, table, was in saved:
            if names := [n for n in {*table, *was} if table.get(n, was) is not was.get(n, table)]:
                changed += [f"{prefix}.{name}".lstrip(".") for name in names]
                table.clear()
                table.update(was)
        if changed:
            raise NotWholeError(min(changed))
