"""The ready-made rules of a serving contract, as they are typed."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.core.errors import UsageError
from harness.core.wording import name_of

RIGHT, LEFT, UNPADDED = PADDINGS = "right-padding", "left-padding", "no-padding"
BATCH, SIDES = "batch", "sides"

_SIGNS: dict[str, Callable[[int, int], bool]] = {
    "=": operator.eq,
    "<=": operator.le,
    ">=": operator.ge,
    "%": lambda size, number: size % number == 0,
}
_SIZE_RULE = re.compile(r"(.+?)\s*(?:(<=|>=|%|=)=?)\s*([0-9]{1,9})(?:(?<=[0-9])\s*==?\s*0)?")


@dataclass(frozen=True)
class SizeRule:
    axis: str
    sign: str
    number: int

    def allows(self, size: int) -> bool:
        return _SIGNS[self.sign](size, self.number)

    def __str__(self) -> str:
        return f"{self.axis}{self.sign}{self.number}"


@dataclass(frozen=True)
class Stated:
    """A function of the inputs, with the words in which a report states it."""

    words: str
    holds: Callable[[dict[str, Any]], bool]

    def __call__(self, inputs: dict[str, Any]) -> bool:
        return self.holds(inputs)


Rule = str | SizeRule | Callable[[dict[str, Any]], Any]


def in_words(rule: Rule) -> str:
    if isinstance(rule, Stated):
        return rule.words
    return f"{name_of(rule)}(inputs)" if callable(rule) else str(rule)


def parse_rules(name: str, given: Any) -> tuple[Rule, ...]:
    """From a rule, a text with several, a function, or a list of any of these."""
    rules: list[Rule] = []
    for item in given if isinstance(given, tuple | list) else [given]:
        if isinstance(item, str):
            texts = filter(None, map(str.strip, re.split(r"[,;\n]", item)))
            rules += (_parse(name, text) for text in texts)
        elif callable(item) or isinstance(item, SizeRule):
            rules.append(item)
        else:
            raise _refusal(name, item)
    return tuple(rules)


def _parse(name: str, text: str) -> Rule:
    if (word := re.sub(r"[\s_-]+", "-", text.lower())) in PADDINGS:
        return word
    found = _SIZE_RULE.fullmatch(text)
    if not found or (found[2] == "%" and not int(found[3])):
        raise _refusal(name, text)
    return SizeRule(found[1], found[2], int(found[3]))


def _refusal(name: str, given: object) -> UsageError:
    return UsageError(
        f"{name} takes a function of the inputs, or rules: {', '.join(PADDINGS)}, AXIS=N, AXIS<=N, "
        f"AXIS>=N or AXIS%N, such as {BATCH}=1 or {SIDES}%32. Got {given!r}."
    )
