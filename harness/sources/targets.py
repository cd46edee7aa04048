"""Finding cases from what a user types: a module, a file of code or of a model, or a model's id."""

import copy
import importlib
import importlib.machinery
import importlib.util
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from harness.core.errors import UsageError, summarise, unknown
from harness.core.project import is_function
from harness.core.trust import is_model_folder
from harness.exporters.graph_pass import Shipped
from harness.model.archives import load_program
from harness.model.case import Case, is_onnx_file
from harness.model.inputs.media import holds_arrays, read_arrays
from harness.model.isolation import isolated
from harness.model.parts import Parts, parse_parts
from harness.sources.hub.cases import hf_case
from harness.sources.yolo.cases import yolo_case


def find_cases(targets: Iterable[str], root: Path, **hub: Any) -> list[Case]:
    """Each is `module[:name]`, `file.py[:name]`, `model.pt2` or `hf:ID`, looked up from `root`."""
    found = (subject for target in targets for subject in find_subjects(target, root, **hub))
    cases = list(dict.fromkeys(case for subject in found for case in _cases_of(subject)))
    check_distinct(cases)
    return cases


def find_subjects(target: str, root: Path, **hub: Any) -> Sequence[Case | Parts]:
    """The cases of a target, or the one model in parts that it names. `hub` goes to `hf_case`."""
    target, inputs = target.strip(), [*(hub.pop("inputs", None) or ())]
    if is_onnx_file(target):
        has_example = bool(inputs) and holds_arrays(inputs[0])
        example = read_arrays(inputs.pop(0)) if has_example else {}
        return [Case(root / target, kwargs=example, samples=inputs)]
    if target[:3].lower() == "hf:" or _is_model_folder(target, root):
        return [_from_the_hub(target, root, hub | {"samples": inputs})]
    if hub.get("task"):
        raise UsageError("--task is for an hf: model.")
    if target.lower().endswith(".pt"):
        trust = bool(hub.get("trust_remote_code"))
        path = root / Path(target).expanduser()
        return [yolo_case(path, onnx=hub.get("onnx"), trust_remote_code=trust, samples=inputs)]
    subjects = list(
        {
            id(subject): subject
            for subject in _find(target, root, bool(hub.get("trust_remote_code")))
        }.values()
    )
    check_distinct(s for s in subjects if isinstance(s, Case))
    if not inputs:
        return subjects
    if len(subjects) > 1 or not isinstance(case := copy.copy(subjects[0]), Case):
        raise UsageError(f"--inputs is for one case, and {target} has several. Name one.")
    case.samples += tuple(inputs)
    return [case]


def find_one(target: str, needed_by: str, **hub: Any) -> Any:
    """A case, or a model in parts."""
    subjects: Sequence[Any] = find_subjects(target, Path.cwd(), **hub)
    if len(subjects) > 1:
        raise UsageError(
            f"{needed_by} needs one case, and {target} has {len(subjects)}. "
            f"Name one, as in {target}:{subjects[0].name}."
        )
    return subjects[0]


def with_functions(options: Mapping[str, Any], root: Path) -> dict[str, Any]:
    """With each `module:function` imported."""
    found = dict(options)
    for option in ("exporter", "graph_pass", "metric"):
        if isinstance(target := options.get(option), str) and is_function(target):
            place, _, name = target.rpartition(":")
            module = _import(place, root)
            functions = [key for key, value in vars(module).items() if callable(value)]
            if name not in functions:
                raise unknown(f"function in {place}", name, functions)
            found[option] = getattr(module, name)
        elif isinstance(target, str) and target.endswith(".py"):
            raise UsageError(f"{target} is a file. Name the function in it: {target}:FUNCTION.")
    return found


def as_shipped(options: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """For `verify`, where a pass that was not `given` is the project's."""
    is_the_projects = options.get("graph_pass") and "graph_pass" not in given
    return options | ({"graph_pass": Shipped(options["graph_pass"])} if is_the_projects else {})


def _is_model_folder(target: str, root: Path) -> bool:
    """Even with an `__init__.py`, which a downloaded model may bring."""
    places = filter(None, (target, target.rpartition(":")[0]))
    return any(is_model_folder(root / Path(place).expanduser()) for place in places)


def _from_the_hub(target: str, root: Path, hub: Mapping[str, Any]) -> Case | Parts:
    place = target[3:] if target[:3].lower() == "hf:" else target
    model, colon, part = place.rpartition(":")
    if not colon or "/" in part or "\\" in part:
        model, part = place, ""
    is_local = bool(model) and (root / model).is_dir()
    return hf_case(root / model if is_local else model, part=part.lower() or None, **hub)


def _cases_of(subject: Case | Parts) -> Iterable[Case]:
    return [subject] if isinstance(subject, Case) else subject.values()


def check_distinct(cases: Iterable[Case]) -> None:
    for name, count in Counter(case.name for case in cases).items():
        if count > 1:
            raise UsageError(
                f"{count} cases are called {name!r}. Give each its own Case(name=...)."
            )


def _find(target: str, root: Path, is_trusted: bool) -> Sequence[Case | Parts]:
    if target.lower().startswith("hunt:") and not (root / "hunt.py").exists():
        from harness.sources.programs.drawn.registry import cases_of

        return cases_of(target)
    if target.lower().endswith(".pt2"):
        path = root / target
        return [Case(partial(load_program, path, True) if is_trusted else path, name=path.stem)]
    place, colon, name = target.rpartition(":")
    if not colon or target.lower().endswith(".py"):
        place, name = target, ""
    if not place.lower().endswith(".py") and "/" in place:
        hint = f" For a model on Hugging Face, write hf:{place}." * place[0].isalnum()
        raise UsageError(f"{place} is no Python file, and no folder with a config.json.{hint}")
    module = _import(place, root)
    if name and name not in vars(module) and isinstance(made := getattr(module, name, None), Case):
        return [made]  # on request, so the others need not be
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
        names = [case.name for case in cases] or ["(it has none)"]
        raise UsageError(f"{place}: {unknown('case', name, names)}")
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
        # A file that parses arguments gets none of ours.
        with isolated(), mock.patch.object(sys, "argv", [place]):
            return _import_file(path) if is_file else importlib.import_module(place)
    except UsageError:
        raise
    except SystemExit as error:
        raise UsageError(
            f"Cannot import {place}: it exits ({error.code!r}), as argparse or sys.exit do. Put "
            'that code under `if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        raise UsageError(f"Cannot import {place}: {summarise(error)}") from error


def _import_file(path: Path) -> ModuleType:
    name = path.stem
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, str(path))  # `.PY` too
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    if spec is None or spec.loader is None:
        raise ImportError("not a Python source file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
