"""What a run's flags, pytest options and pyproject.toml ask for."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from harness.core.errors import UsageError
from harness.core.job import providers_in
from harness.core.outputs import PAGE, REPORT, check_outputs
from harness.core.project import as_word, find_project
from harness.core.providers import DEFAULT_PROVIDERS, Provider, parse_provider
from harness.runtime.builds import has_another_build, may_have_cuda
from harness.runtime.cuda_home import is_installed

if TYPE_CHECKING:
    from harness import Case
    from harness.report.known import KnownFault

SETTINGS = pytest.StashKey["RunSettings"]()


class RunSettings:
    """Raises UsageError for a bad one."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._project = find_project(config.rootpath)
        self.report_path, self.html_path, bundles = (
            name and config.invocation_params.dir / Path(name).expanduser()
            for name in map(config.getoption, ("parity_report", "parity_html", "parity_bundles"))
        )
        check_outputs([(self.report_path or None, REPORT), (self.html_path or None, PAGE)])
        option = config.option
        flags = {
            "exporter": option.parity_exporter and as_word(option.parity_exporter),
            "graph_pass": option.parity_pass,
            "providers": option.parity_provider,
            "runtime": option.parity_runtime,
            "seed": option.parity_seed,
            "runtime_python": option.parity_runtime_python,
            "bundles": bundles,
            "isolate": option.parity_isolate,
        }
        self._flags = {name: value for name, value in flags.items() if value is not None}
        self._shared = self._project.options_for(None, self._flags)
        self.seed: int = self._shared.get("seed", 0)
        self.providers: list[Provider] = []
        self.versions: dict[str, str] = {}
        self.case_modules: list[str] = []
        if (
            self._shared.keys() & {"providers", "runtime", "runtime_python"}
            or has_another_build()
            or is_installed()
        ):
            self._start_runtime()
        self._fault_files = [*self._project.known_faults]
        if name := config.getini("parity_known_faults"):
            self._fault_files.append(config.rootpath / name)
        self.faults: list[KnownFault] = []
        for file in dict.fromkeys(self._fault_files):
            from harness.report.known import load_known_faults

            self.faults += load_known_faults(file, self.versions)

    def _start_runtime(self) -> None:
        with importing_libraries():
            from harness.runtime.registry import runtime_for

        self.providers = [*providers_in(self._shared)]
        runtime = runtime_for(self._shared.get("runtime_python"), self.providers)
        self.versions = runtime.versions()
        for provider in self._flags.get("providers", ()):
            runtime.name_of(parse_provider(provider))  # refuses a misspelt name

    @cached_property
    def absent(self) -> list[Provider]:
        """The usual providers that get no tests of their own, since each would be a skip."""
        option = self._config.option
        is_wanted = (
            "cuda" in f"{option.markexpr} {option.keyword}" or "runtime_python" in self._shared
        )
        is_absent = not (is_wanted or may_have_cuda())
        return [p for p in self.providers or DEFAULT_PROVIDERS if is_absent and not p.required]

    @cached_property
    def cases(self) -> list[Case]:
        config, project = self._config, self._project
        targets = config.option.parity_cases or config.getini("parity_cases")
        is_the_projects = not targets
        targets, root = (
            (project.cases, project.root) if is_the_projects else (targets, config.rootpath)
        )
        if config.option.parity_hub:
            targets = [*targets, *config.getini("parity_hub_cases")]
        if not targets:
            raise UsageError(
                "parity_case has no cases. Name their modules in pyproject.toml, as in "
                '[tool.onnx-parity] cases = ["my_package.cases"], or in the pytest option '
                "parity_cases."
            )
        with importing_libraries():
            from harness.sources.targets import find_cases

        before = set(sys.modules)
        cases = find_cases(targets, root)
        self.case_modules = [name for name in sys.modules if name not in before]
        if not config.option.parity_cases and (is_the_projects or not project.cases):
            project.check_names([case.name for case in cases])
        return cases

    def options_for(self, case: Case, given: dict[str, Any]) -> dict[str, Any]:
        """The test's own options win, then the flags, then the project's settings."""
        with importing_libraries():
            from harness.sources.targets import as_shipped, with_functions

        defaults = {
            "known_faults": list(dict.fromkeys(self._fault_files)),
            "bundles": self._config.rootpath / "parity-out",
        }
        flags = {k: v for k, v in self._flags.items() if k != "exporter" or not given.get("onnx")}
        if given.keys() & {"providers", "runtime"}:
            flags = {k: v for k, v in flags.items() if k not in ("providers", "runtime")}
        options = self._project.options_for(getattr(case, "name", None), flags | given)
        return as_shipped(with_functions(defaults | options, self._project.root), flags | given)


@contextmanager
def importing_libraries() -> Iterator[None]:
    """Their deprecation warnings are not the project's, and `-W error` would make them fatal."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
