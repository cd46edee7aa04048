"""How a session is set up beyond its provider, so that a file is judged as it will be served."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError, unknown

SWITCH = {"true": True, "1": True, "false": False, "0": False}
_LEVELS = {n: f"ORT_ENABLE_{n.upper()}" for n in ("basic", "extended", "all")}
# The attributes of SessionOptions that bear on a result, with what may be typed. None is a count.
_ATTRIBUTES: dict[str, dict[str, Any] | None] = {
    "graph_optimization_level": {"disable_all": "ORT_DISABLE_ALL", **_LEVELS},
    "execution_mode": {"sequential": "ORT_SEQUENTIAL", "parallel": "ORT_PARALLEL"},
    "execution_order": {"default": "DEFAULT", "priority_based": "PRIORITY_BASED"},
    "intra_op_num_threads": None,
    "inter_op_num_threads": None,
    "enable_cpu_mem_arena": SWITCH,
    "enable_mem_pattern": SWITCH,
    "enable_mem_reuse": SWITCH,
    "use_deterministic_compute": SWITCH,
}
_MOST_THREADS = 1024


@dataclass(frozen=True)
class SessionConfig:
    custom_ops: tuple[str, ...] = ()
    session_options: Mapping[str, Any] = field(default_factory=dict)


PLAIN = SessionConfig()


def libraries(name: str, value: Any) -> tuple[str, ...]:
    """Each is a library's absolute path, or the name of a package that has one."""
    found = []
    for item in value if isinstance(value, list | tuple) else [value]:
        if not isinstance(item, str | os.PathLike) or not (text := os.fspath(item).strip()):
            raise UsageError(f"{name} takes paths of libraries or names of packages, not {item!r}.")
        if is_package(package := text.lower().replace("-", "_")) and not Path(text).is_file():
            found.append(package if package.startswith("onnxruntime") else text)
        elif (path := Path(text).expanduser()).is_file():
            found.append(str(path.absolute()))
        else:
            raise UsageError(f"Cannot read {text}, which {name} names: no such file.")
    return tuple(dict.fromkeys(found))


def is_package(library: str) -> bool:
    return library.isidentifier()


def session_options(name: str, value: Any) -> dict[str, Any]:
    """Attributes of SessionOptions, and configuration entries, whose keys have a dot."""
    if not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
        raise UsageError(f'{name} must be a dict, such as {{"execution_mode": "parallel"}}.')
    plain: dict[str, Any] = {}
    for key, given in value.items():
        if isinstance(given, Mapping):  # TOML reads a key with a dot as a table
            plain |= session_options(name, {f"{key}.{k}": v for k, v in given.items()})
        elif "." in key:
            plain[key.strip()] = str(int(given) if isinstance(given, bool) else given)
        else:
            attribute = key.strip().lower().replace("-", "_")
            plain[attribute] = _attribute(attribute, str(getattr(given, "name", given)).strip())
    return plain


def _attribute(key: str, typed: str) -> Any:
    if key not in _ATTRIBUTES:
        raise unknown("session option", key, _ATTRIBUTES)
    if (choices := _ATTRIBUTES[key]) is None:
        if not (typed.isdecimal() and len(typed) < 5 and int(typed) <= _MOST_THREADS):
            raise UsageError(f"{key} must be from 0 to {_MOST_THREADS}, not {typed!r}.")
        return int(typed)
    word = typed.lower().removeprefix("ort_").removeprefix("enable_")
    if word not in choices:
        raise unknown(key, typed, choices)
    return choices[word]
