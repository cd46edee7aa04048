"""Finding cases from what a user types: a module, a Python file or a .pt2 file."""

import importlib
import importlib.util
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType

from harness.case import Case
from harness.composite import Parts, parse_parts
from harness.errors import UsageError, summarise, unknown
from harness.model.isolation import isolated


def find_cases(targets: Iterable[str], root: Path) -> list[Case]:
    """Each target is `module[:name]`, `file.py[:name]` or `model.pt2`, looked up from `root`."""
    found = (subject for target in targets for subject in find_subjects(target, root))
    cases = list(dict.fromkeys(case for subject in found for case in _cases_of(subject)))
    _check_distinct(cases)
    return cases


def find_subjects(target: str, root: Path) -> Sequence[Case | Parts]:
    """The cases of a target, or the one model in parts that it names."""
    subjects = list(_find(target, root))
    _check_distinct(dict.fromkeys(s for s in subjects if isinstance(s, Case)))
    return list({id(subject): subject for subject in subjects}.values())


def _cases_of(subject: Case | Parts) -> Iterable[Case]:
    return [subject] if isinstance(subject, Case) else subject.values()


def _check_distinct(cases: Iterable[Case]) -> None:
    for name, count in Counter(case.name for case in cases).items():
        if count > 1:
            raise UsageError(
                f"{count} cases are called {name!r}. Give each its own Case(name=...)."
            )


def _find(target: str, root: Path) -> Sequence[Case | Parts]:
    if target.lower().endswith(".pt2"):
        return [Case(root / target)]
    if target.lower().endswith(".onnx"):
        raise UsageError(
            f"{target} is not a case. Name the PyTorch case, and pass --onnx {target}."
        )
    place, colon, name = target.rpartition(":")
    if not colon or target.lower().endswith(".py"):
        place, name = target, ""
    if place == "hf":
        raise UsageError(
            "This release does not build cases from hf: ids. Write a Case for the model."
        )
    module = _import(place, root)
    cases = _cases_in(module)
    if not name:
        if not cases:
            raise UsageError(
                f"{place} has no cases. Define a Case at its top level, or a CASES list."
            )
        return cases
    if named := [case for case in cases if case.name == name]:
        return named
    value = getattr(module, name, None)
    if isinstance(value, Case):
        return [value]
    if value is None:
        raise unknown(f"case in {place}", name, [case.name for case in cases] or ["(it has none)"])
    if isinstance(value, list | tuple) and value and all(isinstance(item, Case) for item in value):
        return list(value)
    if isinstance(value, dict) and any(isinstance(item, Case) for item in value.values()):
        return [parse_parts(value)]
    raise UsageError(
        f"{target} is a {type(value).__name__}, not a Case. Wrap it: Case(model, args)."
    )


def _cases_in(module: ModuleType) -> list[Case]:
    listed = getattr(module, "CASES", None)
    if listed is None:
        return [value for value in vars(module).values() if isinstance(value, Case)]
    if not isinstance(listed, list | tuple) or not all(isinstance(item, Case) for item in listed):
        raise UsageError(f"{module.__name__}.CASES must be a list of Case objects.")
    return list(listed)


def _import(place: str, root: Path) -> ModuleType:
    is_file = place.lower().endswith(".py")
    path = (root / place).resolve()
    if is_file and not path.is_file():
        raise UsageError(f"Cannot read {place}: no such file.")
    # As `python file.py` does, so that the user's own imports work.
    if (folder := str(path.parent if is_file else root)) not in sys.path:
        sys.path.insert(0, folder)
    try:
        # Seeded, so that every process and every run draws the same example inputs.
        with isolated():
            return _import_file(path) if is_file else importlib.import_module(place)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"Cannot import {place}: {summarise(error)}") from error


def _import_file(path: Path) -> ModuleType:
    name = path.stem
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("not a Python source file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
