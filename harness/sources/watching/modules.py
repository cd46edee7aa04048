"""Seeing the outermost call of any module."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import nn

from harness.model.inputs.call import Call
from harness.model.loading import call_of
from harness.sources.watching.calls import copy_of

_PLAIN_CALL = nn.Module.__call__
_inside = threading.local()


@contextmanager
def watching_modules(seen: Callable[[nn.Module, Call, Any], None]) -> Iterator[None]:
    """`seen` gets the module, a copy of its inputs as they came, and its result."""

    def watched(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        is_captured = torch.jit.is_tracing() or torch._dynamo.is_compiling()
        if is_captured or getattr(_inside, "a_call", False):
            return _PLAIN_CALL(module, *args, **kwargs)
        _inside.a_call = True
        try:
            call = _copied(module, args, kwargs)
            result = _PLAIN_CALL(module, *args, **kwargs)
            if call:
                seen(module, call, result)
            return result
        finally:
            _inside.a_call = False

    with mock.patch.object(nn.Module, "__call__", watched):
        yield


@contextmanager
def unwatched() -> Iterator[None]:
    with mock.patch.object(nn.Module, "__call__", _PLAIN_CALL):
        yield


def _copied(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
    try:
        return copy_of(call_of(module, args, kwargs))
    except Exception:  # to watch must not break the user's program
        return None
