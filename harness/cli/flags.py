"""The flags that stand for the options of a Job."""

import argparse
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError
from harness.core.job import OPTIONS, Form, Job
from harness.core.project import as_key, as_word

_PARSED: dict[Form, Callable[[str], Any]] = {
    "word": as_word,
    "words": as_word,
    "path": Path,
    "whole": int,
    "number": float,
}
_REPEATED = ("words", "texts", "pairs", "figures")


def add_options(
    parser: argparse.ArgumentParser, *wanted: str, helps: Mapping[str, str] | None = None
) -> None:
    """Of the options with these names, or in these groups, or else of all."""
    flagged = {name: option for name, option in OPTIONS.items() if option.flag is not None}
    chosen = [name for name, o in flagged.items() if not wanted or {name, o.group} & {*wanted}]
    parser.set_defaults(options=chosen)
    group_for = functools.cache(parser.add_argument_group)
    for name in chosen:
        option, flag = OPTIONS[name], flag_of(name)
        how: dict[str, Any] = {"action": "store_const", "const": not getattr(Job, name)}
        if option.form == "switch" and getattr(Job, name) is None:
            how = {"action": argparse.BooleanOptionalAction}
        elif option.form != "switch":
            how = {"type": _PARSED.get(option.form), "metavar": option.metavar or flag[2:].upper()}
            how["action"] = "append" if option.form in _REPEATED else "store"
        text = option.help + "; repeatable" * (option.form in _REPEATED)
        text = (helps or {}).get(name, text)
        group_for(option.group).add_argument(flag, dest=name, help=text, **how)


def flag_of(name: str) -> str:
    return OPTIONS[name].flag or f"--{name.replace('_', '-')}"


def options_in(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those that were typed."""
    options = without_none({name: getattr(arguments, name) for name in arguments.options})
    for name, typed in options.items():
        if OPTIONS[name].form == "pairs":
            options[name] = _pairs(flag_of(name), typed)
        elif OPTIONS[name].form == "words":
            options[name] = words_in(typed)
        elif OPTIONS[name].form == "figures":
            pairs = _pairs(flag := flag_of(name), typed)
            options[name] = {as_key(key): _number(f"{flag} {key}", v) for key, v in pairs.items()}
    return options


def words_in(typed: Sequence[str]) -> list[str]:
    return [word for text in typed for word in re.findall(r"[^\s,;]+", text)]


def without_none(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _number(what: str, typed: str) -> float:
    try:
        return float(typed)
    except ValueError:
        raise UsageError(f"{what} needs a number, not {typed!r}.") from None


def _pairs(flag: str, typed: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in typed:
        name, equals, value = (part.strip() for part in text.rpartition("="))
        if not (name and equals and value) or name in pairs:
            raise UsageError(f"{flag} takes one NAME=VALUE for each name; got {text!r}.")
        pairs[name] = value
    return pairs
