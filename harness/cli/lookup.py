"""The cases of a command, by what the user typed. Only the process that runs one imports it."""

import functools
import pkgutil
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from harness.core.errors import UsageError
from harness.core.project import Project
from harness.supervisor.parent import shared_supervisor, wants_a_child

T = TypeVar("T")


@dataclass(frozen=True)
class Lookup:
    """Without a `target`, the project's cases. `needed_by` is what takes only one case."""

    target: str | None = field(compare=False)
    project: Project = field(compare=False)
    given: Mapping[str, Any] = field(compare=False)
    hub: Mapping[str, Any] = field(compare=False)
    needed_by: str | None = field(default=None, compare=False)
    command: uuid.UUID = field(default_factory=uuid.uuid4)

    def names(self) -> list[str]:
        return self._call(None, _names)

    def run(self, number: int, name: str, function: str, *args: Any, **defaults: Any) -> Any:
        """Calls a public function, or `module:name`, with that case, `args` and its options."""
        return self._call(name, _run, number, function, args, defaults)

    def _call(self, name: str | None, work: Callable[..., T], *args: Any) -> T:
        options = self.project.options_for(name, self.given)
        if not wants_a_child(options, by_default=True):
            return work(self, False, *args)
        sent = functools.partial(work, self, True, *args)
        return shared_supervisor().run(sent, options.get("memory"))


def call_in_the_child(function: str, *args: Any, **options: Any) -> Any:
    """For a command with no case."""
    work = functools.partial(_call, function, *args, **options)
    if not wants_a_child({}, by_default=True):
        return work()
    return shared_supervisor().run(functools.partial(_afresh, work), None)


def _afresh(work: Callable[[], T]) -> T:
    from harness.supervisor.sending import forget_modules

    forget_modules()  # those of an earlier command
    return work()


def _call(function: str, /, *args: Any, **options: Any) -> Any:
    place = function if ":" in function else f"harness:{function}"
    return pkgutil.resolve_name(place)(*args, **options)


def _names(lookup: Lookup, is_in_child: bool) -> list[str]:
    return [name for name, _ in _subjects(lookup, is_in_child)]


def _run(
    lookup: Lookup,
    is_in_child: bool,
    number: int,
    function: str,
    args: Any,
    defaults: Mapping[str, Any],
) -> Any:
    from harness.sources.targets import as_shipped, with_functions

    name, subject = _subjects(lookup, is_in_child)[number]
    given, project = with_functions(lookup.given, Path.cwd()), lookup.project
    options = {**defaults, **with_functions(project.options_for(name, given), project.root)}
    options = as_shipped(options, given) if function in ("verify", "kit") else options
    if is_in_child:
        options = {k: v for k, v in options.items() if k not in ("isolate", "memory")}
    return _call(function, subject, *args, **options)


@functools.lru_cache(maxsize=1)
def _subjects(lookup: Lookup, is_in_child: bool) -> list[tuple[str, Any]]:
    from harness.sources.targets import find_cases, find_one, find_subjects
    from harness.supervisor.sending import forget_modules

    if is_in_child:
        forget_modules()  # those of an earlier command
    target, hub, project = lookup.target, lookup.hub, lookup.project
    if target is None:
        if any(value for name, value in hub.items() if name != "trust_remote_code"):
            raise UsageError("--onnx, --inputs and --task need a TARGET.")
        cases = find_cases(project.cases, project.root, trust_remote_code=hub["trust_remote_code"])
        project.check_names([case.name for case in cases])
        return [(case.name, case) for case in cases]
    if lookup.needed_by:
        subjects = [find_one(target, lookup.needed_by, **hub)]
    else:
        subjects = [*find_subjects(target, Path.cwd(), **hub)]
    return [(getattr(subject, "name", target), subject) for subject in subjects]
