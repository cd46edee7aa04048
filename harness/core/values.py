"""Checking one option's value. Each check returns its one plain form, or raises UsageError."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError, unknown
from harness.core.files import as_path
from harness.core.providers import Provider, parse_provider, parse_runtime
from harness.core.runtimes import ONNXRUNTIME, OTHER_RUNTIMES

Validate = Callable[[str, Any], Any]  # from the option's name and its value

_DIAGNOSIS_SECONDS = 180.0
_THRESHOLD_RANGES = {"cosine": (0, 1), "snr": (0, 200), "top_k": (0, 1)}


def such_that(holds: Callable[[Any], bool], wanted: str) -> Validate:
    def validate(name: str, value: Any) -> Any:
        if not holds(value):
            raise UsageError(f"{name} must be {wanted}, not {value!r}.")
        return value

    return validate


def whole(low: int, high: float = math.inf) -> Validate:
    span = f"from {low} " + ("up" if high == math.inf else f"to {high}")
    return such_that(
        lambda n: isinstance(n, int) and not isinstance(n, bool) and low <= n <= high,
        f"a whole number {span}",
    )


def number(holds: Callable[[float], bool], wanted: str) -> Validate:
    return such_that(lambda value: isinstance(value, int | float) and holds(value), wanted)


def one_of(choices: tuple[str, ...]) -> Validate:
    def validate(name: str, value: Any) -> Any:
        if value not in choices:
            raise unknown(name, value, choices)
        return value

    return validate


def some_of(choices: tuple[str, ...]) -> Validate:
    """In the order of `choices`."""

    def validate(name: str, value: Any) -> tuple[str, ...]:
        items = [one_of(choices)(name.removesuffix("s"), item) for item in _several(name, value)]
        return tuple(choice for choice in choices if choice in items)

    return validate


def providers(name: str, value: Any) -> tuple[Provider, ...]:
    given = _several(name, value.items() if isinstance(value, Mapping) else value)
    return tuple(dict.fromkeys(map(parse_provider, given)))


def runtimes(name: str, value: Any) -> tuple[Provider, ...]:
    is_pair = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Mapping)
    given = _several(
        name, value.items() if isinstance(value, Mapping) else [value] if is_pair else value
    )
    typed = [part for item in given for part in _apart(item)]
    return tuple(provider for item in typed for provider in parse_runtime(item))


def _apart(item: object) -> list[object]:
    """A comma may also part the options of one, so after those a runtime's name must follow it."""
    if not isinstance(item, str):
        return [item]
    names = "|".join([ONNXRUNTIME, *OTHER_RUNTIMES])
    between = rf"[,;]\s*(?=(?:{names})[\w-]*\s*(?:[:,;]|$))" if ":" in item else r"[\s,;]+"
    return [*filter(None, re.split(between, item, flags=re.IGNORECASE))] or [item]


def path(name: str, value: Any) -> Path:
    return as_path(value, name)


def paths(name: str, value: Any) -> tuple[Path, ...]:
    given = value if isinstance(value, list | tuple) else [value]
    return tuple(as_path(item, name) for item in given if item is not None)


def table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise UsageError(f"{name} must be a dict, not {type(value).__name__}.")
    return dict(value)


def port_names(name: str, value: Any) -> dict[str, str]:
    if not (isinstance(value, Mapping) and all(type(n) is str for n in (*value, *value.values()))):
        raise UsageError('bind must map the file\'s names to the model\'s, as in {"in_0": "x"}.')
    return dict(value)


def thresholds(name: str, value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping):
        raise UsageError('thresholds must be a dict, such as {"cosine": 0.98}.')
    for figure, least in value.items():
        low, high = _THRESHOLD_RANGES[one_of(tuple(_THRESHOLD_RANGES))("threshold", figure)]
        if type(least) not in (int, float) or not low <= least <= high:
            raise UsageError(f"The threshold {figure} must be from {low} to {high}, not {least!r}.")
    return dict(value)


allowance = number(lambda n: 0 <= n < math.inf, "a finite number from 0 up")


def tolerance(name: str, value: Any) -> Any:
    for bound in value.values() if isinstance(value, Mapping) else [value]:
        allowance(name, bound)
    return dict(value) if isinstance(value, Mapping) else value


def diagnosis_seconds(name: str, value: Any) -> float:
    number(lambda n: n >= 0, "True, False or a number of seconds")(name, value)
    return _DIAGNOSIS_SECONDS if value is True else float(value)


def _several(name: str, given: Any) -> list[Any]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    if not (items := list(given) if is_many else [given]):
        raise UsageError(f"{name} is empty, so nothing would be checked.")
    return items


switch = such_that(lambda value: isinstance(value, bool), "True or False")
