"""The pytest plugin. Enable it with `pytest_plugins = ["harness.plugin"]` in the root conftest.

A suite that does not use it must not pay for it, so most imports wait until they are needed.
"""

from __future__ import annotations

import json
import logging
import shutil
import tempfile
import warnings
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import harness
from harness.errors import FaultError, UnsupportedError, UsageError, one_line
from harness.files import check_output
from harness.project import as_word, find_project

if TYPE_CHECKING:
    from harness.artifact import Artifact
    from harness.case import Case
    from harness.known import KnownFault
    from harness.report import Report, Result
    from harness.runtime.providers import Provider
    from harness.serving import CallableSession
    from harness.sharing import SharedWork

_RUN = pytest.StashKey["_Run"]()
_RECORDED = pytest.StashKey["list[Result]"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("parity", "onnx-parity").addoption
    add("--parity-report", metavar="FILE.json", help="write every result to this file")
    add("--parity-html", metavar="FILE.html", help="write a report to look at")
    add(
        "--parity-bundles",
        metavar="DIR",
        help="where each failure's repro bundle goes (default: parity-out in the root folder)",
    )
    add("--parity-cases", action="append", metavar="TARGET", help="these cases only; repeatable")
    add("--parity-exporter", metavar="NAME", help="dynamo, torchscript, legacy or MODULE:FUNCTION")
    add("--parity-pass", metavar="MODULE:FUNCTION", help="judge each export after this graph pass")
    add("--parity-hub", action="store_true", help="add the cases of parity_hub_cases (downloads)")
    add(
        "--parity-provider",
        action="append",
        metavar="NAME",
        help="NAME[:key=value,...], which must then work; repeatable "
        "(default: cpu, and cuda if it works)",
    )
    add("--parity-runtime-python", metavar="PATH", help="run onnxruntime with this Python")
    add("--parity-seed", type=int, metavar="N", help="the default seed of `parity`")
    add("--parity-fail-stale", action="store_true", help="fail if a known fault no longer fires")
    parser.addini("parity_cases", "modules or files whose cases fill parity_case", "args")
    parser.addini("parity_hub_cases", "more of them, used only with --parity-hub", "args")
    parser.addini("parity_known_faults", "the known-fault file, relative to the root folder")


def pytest_configure(config: pytest.Config) -> None:
    try:
        config.stash[_RUN] = run = _Run(config)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    config.addinivalue_line("markers", "parity_cases(*cases): fill parity_case with these instead")
    config.addinivalue_line("markers", "cuda: needs onnxruntime's CUDA provider and a GPU")
    config.pluginmanager.register(run, "parity-run")


@pytest.hookimpl(hookwrapper=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Iterator[None]:
    """The case comes first in a test id and the provider last, around any other parameters."""
    run = metafunc.config.stash[_RUN]
    if "parity_case" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("parity_cases")
        try:
            cases = marker.args if marker else run.cases
        except UsageError as error:
            raise pytest.Collector.CollectError(str(error)) from None
        run.collected.update(cases)
        metafunc.parametrize("parity_case", cases, ids=[case.name for case in cases])
    yield
    if "parity_provider" in metafunc.fixturenames:
        from harness.runtime.providers import DEFAULT_PROVIDERS

        providers = [
            pytest.param(p, id=p.name, marks=[pytest.mark.cuda] if p.name == "cuda" else [])
            for p in run.providers or DEFAULT_PROVIDERS
        ]
        metafunc.parametrize("parity_provider", providers)


@pytest.fixture
def parity(request: pytest.FixtureRequest) -> Callable[..., Report]:
    """`parity(case, **options)` verifies like `harness.verify`, records the results and asserts."""
    run = _run_of(request)
    recorded = request.node.stash.setdefault(_RECORDED, [])

    def check(case: Case, **options: Any) -> Report:
        __tracebackhide__ = True
        try:
            with _without_torchs_trace():
                report = run.verify(case, options)
        except Exception as error:
            recorded.append(_did_not_run(getattr(case, "name", request.node.name), str(error)))
            if isinstance(error, UsageError):  # its text says it all, and our frames say nothing
                raise error.with_traceback(None) from error.__cause__
            raise
        recorded.extend(report.results)
        if not any(result.status == "failed" for result in report.results):
            _skip_unless_run(report)
        report.assert_ok()
        return report

    return check


@pytest.fixture
def parity_export(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., tuple[Artifact, CallableSession]]]:
    """`artifact, session = parity_export(case, **options)` exports and loads. It checks nothing."""
    run = _run_of(request)

    def export(case: Case, **options: Any) -> tuple[Artifact, CallableSession]:
        __tracebackhide__ = True
        with _importing_libraries():
            from harness.options import check_case, parse_options
            from harness.serving import serve

        check_case(case)
        chosen = run.options_for(case, options)
        if "modes" not in options and chosen.get("modes"):
            chosen["modes"] = chosen["modes"][:1]
        folder = tmp_path_factory.mktemp("parity")
        try:
            return serve(case, parse_options(**chosen), folder, stack)
        except UnsupportedError as reason:
            pytest.skip(str(reason))
        except FaultError as fault:
            raise AssertionError(f"{case.name}: {fault.finding.code}: {fault}") from None

    with ExitStack() as stack:
        yield export


@pytest.fixture
def parity_case(request: pytest.FixtureRequest) -> Case:
    """Each case of the project in turn."""
    return _parametrised(request)


@pytest.fixture
def parity_provider(request: pytest.FixtureRequest) -> Provider:
    """Each provider in turn."""
    return _parametrised(request)


def _parametrised(request: pytest.FixtureRequest) -> Any:
    """The plugin's parameters take the place of these fixtures, if it gets to see the request."""
    _run_of(request)
    pytest.fail(f"Ask for {request.fixturename} as an argument of the test.", pytrace=False)


def _run_of(request: pytest.FixtureRequest) -> _Run:
    if _RUN not in request.config.stash:
        pytest.fail(
            f"The onnx-parity plugin is not enabled. {harness.HOW_TO_ENABLE}", pytrace=False
        )
    return request.config.stash[_RUN]


def _skip_unless_run(report: Report) -> None:
    """A valid file that no provider ran must not show as a passed test."""
    __tracebackhide__ = True
    decisive = [r for r in report.results if r.check in ("outputs", "state")] or report.results
    is_known = any(result.status == "known" for result in report.results)
    if not is_known and all(result.status == "skipped" for result in decisive):
        pytest.skip("; ".join(dict.fromkeys(str(result.reason) for result in decisive)))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    recorded = item.stash.get(_RECORDED, [])
    if not recorded:
        return
    # As text on each report, so that nothing is lost if this xdist worker dies later.
    report.parity_results = json.dumps([asdict(result) for result in recorded])
    known = [str(result.reason) for result in recorded if result.status == "known"]
    if known and report.when == "call" and report.passed:
        report.outcome, report.wasxfail = "skipped", known[0]
    recorded.clear()


class _Run:
    """The settings and results of one pytest run. Each xdist worker has one too."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._from_controller: dict[str, Any] | None = getattr(config, "workerinput", None)
        self._results: dict[Result, None] = {}
        self._stale: list[KnownFault] = []
        self._folder: Path | None = None
        self.collected: set[Case] = set()
        self._project = find_project(config.rootpath)
        self._report_path, self._html_path, bundles = (
            name and config.invocation_params.dir / Path(name).expanduser()
            for name in map(config.getoption, ("parity_report", "parity_html", "parity_bundles"))
        )
        for path in filter(None, (self._report_path, self._html_path)):
            check_output(path)
        option = config.option
        flags = {
            "exporter": option.parity_exporter and as_word(option.parity_exporter),
            "graph_pass": option.parity_pass,
            "providers": option.parity_provider,
            "seed": option.parity_seed,
            "runtime_python": option.parity_runtime_python,
            "bundles": bundles,
        }
        self._flags = {name: value for name, value in flags.items() if value is not None}
        self._shared = self._project.options_for(None, self._flags)
        self.providers: list[Provider] = []
        self._versions: dict[str, str] = {}
        if self._shared.keys() & {"providers", "runtime_python"}:
            self._start_runtime()
        self._fault_files = [*self._project.known_faults]
        if name := config.getini("parity_known_faults"):
            self._fault_files.append(config.rootpath / name)
        self._faults: list[KnownFault] = []
        for file in dict.fromkeys(self._fault_files):
            from harness.known import load_known_faults

            self._faults += load_known_faults(file, self._versions)

    def _start_runtime(self) -> None:
        from harness.runtime.process import shared_worker
        from harness.runtime.providers import parse_provider

        worker = shared_worker(self._shared.get("runtime_python"))
        self._versions = worker.versions()
        self.providers = [*map(parse_provider, self._shared.get("providers", ()))]
        for provider in self._flags.get("providers", ()):
            parse_provider(provider).runtime_name(worker)  # refuses a misspelt name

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
        with _importing_libraries():
            from harness.discover import find_cases

        cases = find_cases(targets, root)
        if not config.option.parity_cases and (is_the_projects or not project.cases):
            project.check_names([case.name for case in cases])
        return cases

    def options_for(self, case: Case, given: dict[str, Any]) -> dict[str, Any]:
        """The test's own options win, then the flags, then the project's settings."""
        from harness.discover import with_functions

        defaults = {
            "known_faults": list(dict.fromkeys(self._fault_files)),
            "bundles": self._config.rootpath / "parity-out",
        }
        flags = {k: v for k, v in self._flags.items() if k != "exporter" or not given.get("onnx")}
        options = self._project.options_for(getattr(case, "name", None), flags | given)
        return with_functions(defaults | options, self._project.root)

    def verify(self, case: Case, given: dict[str, Any]) -> Report:
        with _importing_libraries():
            from harness.runner import verify

        options = self.options_for(case, given)
        if isinstance(case, Mapping) or "weights" in options:
            return verify(case, **options)
        # Only a collected case has a name that means the same model in every worker.
        return self._work.verify(
            case, isinstance(case, Hashable) and case in self.collected, options
        )

    @cached_property
    def _work(self) -> SharedWork:
        from harness.sharing import SharedWork

        return SharedWork(self._export_folder())

    def _export_folder(self) -> Path:
        if self._from_controller is not None:
            return Path(self._from_controller["parity_folder"])
        self._folder = self._folder or Path(tempfile.mkdtemp(prefix="onnx-parity-"))
        return self._folder

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["parity_folder"] = str(self._export_folder())

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Put the tests of a case side by side, so that one worker tends to get them all."""
        cases = {item: _case_of(item) for item in items if _case_of(item) is not None}
        order = {case: rank for rank, case in enumerate(dict.fromkeys(cases.values()))}
        grouped: Iterator[pytest.Item] = iter(sorted(cases, key=lambda item: order[cases[item]]))
        items[:] = [next(grouped) if item in cases else item for item in items]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for data in json.loads(getattr(report, "parity_results", "[]")):
            from harness.report import Result

            self._results[Result.from_dict(data)] = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        self._results[_did_not_run(crashitem, "the pytest worker died in this test")] = None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._from_controller is not None:
            return
        if self._faults:
            from harness.known import stale_faults

            self._stale = stale_faults(self._faults, list(self._results))
        if self._stale and self._config.option.parity_fail_stale and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._config.option.collectonly or not (self._report_path or self._html_path):
            return
        from harness.report import Report, environment

        # Sorted, so that two runs can be compared whichever worker finished first.
        results = sorted(self._results, key=lambda result: (result.label, result.check))
        report = Report(tuple(results), environment(self._shared.get("seed", 0), self._versions))
        if self._report_path:
            report.save(self._report_path)
        if self._html_path:
            from harness.render.html import save_html

            save_html({self._html_path: report}, self._html_path)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._results:
            return
        from harness.render.text import summary

        terminalreporter.section("onnx-parity")
        for line in summary(list(self._results), self._stale):
            terminalreporter.line(line)
        if self._config.getini("parity_hub_cases") and not self._config.option.parity_hub:
            terminalreporter.line("not collected: the pretrained models; add --parity-hub")
        for path in filter(None, (self._report_path, self._html_path)):
            terminalreporter.line(f"report: {path}")

    def pytest_unconfigure(self) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)


@contextmanager
def _importing_libraries() -> Iterator[None]:
    """Their deprecation warnings are not the project's, and `-W error` would make them fatal."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@contextmanager
def _without_torchs_trace() -> Iterator[None]:
    """pytest listens to this log too, and would print its empty records under each failure."""
    log = logging.getLogger("torch.__trace")
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled


def _case_of(item: pytest.Item) -> object:
    return getattr(getattr(item, "callspec", None), "params", {}).get("parity_case")


def _did_not_run(case: str, reason: str) -> Result:
    from harness.report import Result

    return Result(
        case, "none", "real", None, "export", "failed", f"did not run: {one_line(reason)}"
    )
