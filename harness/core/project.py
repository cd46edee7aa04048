"""A project's settings: the table `[tool.onnx-parity]` of its pyproject.toml."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError, unknown
from harness.core.files import MOST_TOML_BYTES, read_text, read_toml
from harness.core.job import OPTIONS, Form
from harness.core.migrations import OLD_NAME, RENAMED

PYPROJECT = "pyproject.toml"

_TYPES: dict[Form, tuple[type, ...]] = {
    **dict.fromkeys(("word", "text", "path"), (str,)),
    **dict.fromkeys(("words", "texts"), (str, list)),
    **dict.fromkeys(("pairs", "figures"), (dict,)),
    "whole": (int,),
    "number": (int, float),
    "switch": (bool,),
}
# For each key, its form and what TOML may give for it.
_Keys = Mapping[str, tuple[Form, tuple[type, ...]]]
_OF_A_CASE: _Keys = {
    name: (o.form, o.toml or _TYPES[o.form]) for name, o in OPTIONS.items() if o.toml != ()
}
_OF_THE_PROJECT: _Keys = {
    "cases": ("texts", (str, list)),
    "known_faults": ("path", (str,)),
    "fault": ("pairs", (list,)),
    "case": ("pairs", (dict,)),
}
_KINDS = {str: "text", list: "a list", dict: "a table", bool: "true or false", int: "a number"}
_PLACES = ("providers", "runtime")
_OF_EXPORTERS = ("opset", "lift", "export_options", "recipe")


@dataclass(frozen=True)
class Project:
    """`options` hold for every case, and `by_case` for the case of that name."""

    root: Path
    cases: tuple[str, ...] = ()
    known_faults: tuple[Path, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    by_case: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def options_for(self, case: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
        """`given` wins. A setting that cannot apply to what it asks for is left out."""
        options: dict[str, Any] = {}
        for layer in (self.options, self.by_case.get(case or "", {}), given):
            spare: tuple[str, ...] = ()
            if layer.get("onnx") is not None:
                spare = ("exporter", "modes", "bind", *_OF_EXPORTERS)
            elif is_function(layer.get("exporter")):
                spare = ("onnx", "bind", "modes", *_OF_EXPORTERS)
            elif "exporter" in layer or "onnx" in layer:
                spare = ("onnx", "bind")
            spare += _PLACES if any(layer.get(key) is not None for key in _PLACES) else ()
            options = {k: v for k, v in options.items() if k not in spare} | dict(layer)
        return options

    def check_names(self, names: list[str]) -> None:
        for name in self.by_case.keys() - set(names):
            raise UsageError(f"{self.root / PYPROJECT}: {unknown('case', name, names)}")


def is_function(value: object) -> bool:
    """Or the name of one, as `module:function`."""
    return callable(value) or (isinstance(value, str) and ":" in value)


def find_project(start: Path) -> Project:
    """From the nearest pyproject.toml, in `start` or above it."""
    for folder in (start, *start.parents):
        if (folder / PYPROJECT).is_file():
            table = table_of(folder / PYPROJECT)
            try:
                return _parse(table, folder)
            except UsageError as error:
                raise UsageError(f"{folder / PYPROJECT}: {error}") from None
    return Project(start)


def table_of(path: Path) -> dict[str, Any]:
    if "parity" not in read_text(path, MOST_TOML_BYTES).lower():
        return {}
    tools: Any = next((v for k, v in read_toml(path).items() if k.lower() == "tool"), {})
    tools = tools if isinstance(tools, dict) else {}
    names = [name for name in tools if "parity" in name.lower()]
    ours = [name for name in names if as_key(name) == "onnx_parity"]
    if not ours:
        for name in [name for name in names if "onnx" in name.lower() or name == "parity"]:
            raise UsageError(f"{path}: {unknown('table', name, ['onnx-parity'])}")
        return {}
    if len(ours) > 1 or not isinstance(tools[ours[0]], dict):
        raise UsageError(f"{path}: the settings must be in one table, [tool.onnx-parity].")
    return with_plain_keys(tools[ours[0]], str(path))


def as_key(typed: str) -> str:
    return typed.strip().lower().replace("-", "_")


def with_plain_keys(table: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Keys count as the same in any letter case, and with `-` for `_`."""
    plain: dict[str, Any] = {}
    for key, value in table.items():
        if as_key(key) in plain:
            raise UsageError(f"{where}: {key!r} is given twice.")
        plain[as_key(key)] = value
    return plain


def _parse(table: dict[str, Any], root: Path) -> Project:
    options = _settings(table, {**_OF_A_CASE, **_OF_THE_PROJECT}, root)
    own = {key: options.pop(key) for key in _OF_THE_PROJECT if key in options}
    by_case = {}
    for name, settings in own.get("case", {}).items():
        if not isinstance(settings, dict):
            raise UsageError(f"case.{name} must be a table: [tool.onnx-parity.case.{name}].")
        by_case[name] = _settings(with_plain_keys(settings, f"case.{name}"), _OF_A_CASE, root)
    files = [own.get("known_faults"), root / PYPROJECT if "fault" in own else None]
    return Project(root, tuple(own.get("cases", ())), tuple(filter(None, files)), options, by_case)


def _settings(table: dict[str, Any], keys: _Keys, root: Path) -> dict[str, Any]:
    settings = {}
    for key, value in table.items():
        if key not in keys:
            raise unknown("setting", key, keys)
        form, types = keys[key]
        is_mixed = str in types and type(value) is list and {*map(type, value)} - {str}
        if type(value) not in types or is_mixed:
            wanted = " or ".join(_KINDS[kind] for kind in types if kind in _KINDS)
            raise UsageError(f"{key} must be {wanted}, not {value!r}.")
        if form in ("words", "texts") and isinstance(value, str):
            value = [value]
        if form == "path":
            value = root / Path(value).expanduser()
        elif form in ("word", "words"):
            value = [*map(as_word, value)] if form == "words" else as_word(value)
        elif key == "custom_ops":
            value = [str(root / name) if (root / name).is_file() else name for name in value]
        elif form == "figures":
            value = with_plain_keys(value, key)
        if (key, value) == ("exporter", OLD_NAME):
            raise UsageError(RENAMED)
        settings[key] = value
    return settings


def as_word(typed: str) -> str:
    """A choice counts in any letter case. The name of a function does not."""
    return typed.strip() if is_function(typed) else typed.strip().lower()
