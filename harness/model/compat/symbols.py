"""Arithmetic on dynamic sizes, each sum or product worked out once.

Each layer of a model repeats the same few hundred, in each of the exporter's four passes, and
that is a third of its time.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any
from unittest import mock

import sympy

# Not the remainder, which depends on what is known of its operands at the time.
_PURE = (
    "add",
    "sub",
    "mul",
    "int_floordiv",
    "sym_max",
    "sym_min",
    "eq",
    "ne",
    "ge",
    "gt",
    "le",
    "lt",
)


@contextmanager
def arithmetic_once() -> Iterator[None]:
    """Does nothing on a torch that lacks one of these private names."""
    with ExitStack() as stack:
        with suppress(ImportError, AttributeError):
            node = import_module("torch.fx.experimental.sym_node").SymNode
            is_tracing = import_module("torch.fx.experimental.proxy_tensor").get_proxy_mode
            node._optimized_summation  # noqa: B018 the probe
            operations = {f"_{n}": _remembering(getattr(node, f"_{n}"), is_tracing) for n in _PURE}
            is_number = property(functools.cache(sympy.Expr.is_number.fget))
            stack.enter_context(mock.patch.multiple(node, **operations))
            stack.enter_context(mock.patch.object(sympy.Expr, "is_number", is_number))
        yield


def _remembering(operate: Callable[[Any, Any], Any], is_tracing: Callable[[], Any]) -> Any:
    results: dict[object, dict[str, Any]] = {}

    def once(left: Any, right: Any) -> Any:
        # While it traces, torch records the operation, and comes back here for its result.
        are_whole = type(left._hint) is type(getattr(right, "_hint", None)) is int
        if not are_whole or left.fx_node or is_tracing():
            return operate(left, right)
        key = (
            *(left.expr, left._hint, left._optimized_summation, id(left.shape_env)),
            *(right.expr, right._hint, right._optimized_summation),
        )
        if (known := results.get(key)) is None:
            results[key] = vars(result := operate(left, right)).copy()
            return result
        result = object.__new__(type(left))  # torch tells them apart by identity
        vars(result).update(known)
        return result

    return once
