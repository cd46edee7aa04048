"""The project's settings, as each command takes them."""

import argparse
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError
from harness.core.project import PYPROJECT, Project, find_project, is_function
from harness.core.trust import holds_data, is_model_folder
from harness.core.wording import listed

# These can load code or write files. The others are numbers, words, or files that are only read.
_POWERFUL = (
    *("graph_pass", "metric", "export_options", "providers", "runtime_python", "custom_ops"),
    *("session_options", "bundles", "runtime"),
)


def project_for(arguments: argparse.Namespace, takes: Collection[str] | None = None) -> Project:
    """With only the settings that the command `takes`. Those that came with a model are data."""
    project = find_project(Path.cwd())
    if takes is not None:
        by_case = {name: _only(table, takes) for name, table in project.by_case.items()}
        project = replace(project, options=_only(project.options, takes), by_case=by_case)
    tables = project.options, *project.by_case.values()
    keys = {key for t in tables for key in t if key in _POWERFUL or _names_code(key, t[key])}
    if keys and _came_with_the_target(project.root, arguments):
        raise UsageError(
            f"{project.root / PYPROJECT} lies in a model's folder or a reproducer, and sets "
            f"{listed(sorted(keys))}, which can run code or write files. Run the command from "
            "another folder, or pass --trust-remote-code."
        )
    return project


def runtime_python(arguments: argparse.Namespace) -> Path | None:
    """For a command that has no case."""
    given: Path | None = arguments.runtime_python
    return given or project_for(arguments, ["runtime_python"]).options.get("runtime_python")


def _only(table: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key in keys}


def _names_code(key: str, value: Any) -> bool:
    return key == "exporter" and is_function(value)


def _came_with_the_target(root: Path, arguments: argparse.Namespace) -> bool:
    """To name a Python file, or no target at all, is to run the project."""
    target = getattr(arguments, "target", "")
    if target is None or getattr(arguments, "trust_remote_code", False):
        return False
    place = target.strip()[3:] if target.strip()[:3].lower() == "hf:" else target.strip()
    paths = [Path(text).expanduser() for text in (place, place.rpartition(":")[0]) if text]
    if any(path.suffix.lower() == ".py" for path in paths):
        return False
    folders = (path.resolve() for path in paths if is_model_folder(path))
    return holds_data(root) or any(root.resolve().is_relative_to(folder) for folder in folders)
