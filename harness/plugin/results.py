"""The results of a run: from each test to the controller, and on to the reports."""

from __future__ import annotations

import json
from collections.abc import Generator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pytest

from harness.core.interruption import Terminated
from harness.plugin.settings import RunSettings

if TYPE_CHECKING:
    from harness.report.results import Result

RECORDED = pytest.StashKey["list[Result]"]()


class Results:
    def __init__(self, config: pytest.Config, settings: RunSettings) -> None:
        self._config, self._settings = config, settings
        self._is_worker = hasattr(config, "workerinput")  # of xdist, which only passes them on
        self._results: dict[Result, None] = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report = (yield).get_result()
        recorded = item.stash.get(RECORDED, [])
        if not recorded:
            return
        # As text on each report, so that nothing is lost if this xdist worker dies later.
        report.parity_results = json.dumps([asdict(result) for result in recorded])
        known = [str(result.reason) for result in recorded if result.status == "known"]
        if known and report.when == "call" and report.passed:
            report.outcome, report.wasxfail = "skipped", known[0]
        recorded.clear()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._is_worker:
            return
        for data in json.loads(getattr(report, "parity_results", "[]")):
            from harness.report.results import Result

            self._results[Result.from_dict(data)] = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        from harness.report.results import did_not_run

        self._results[did_not_run(crashitem, "the pytest worker died in this test")] = None

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if excinfo.type in (KeyboardInterrupt, Terminated):  # pytest has subclasses of its own
            from harness.report.results import did_not_run

            self._results[did_not_run("the remaining tests", "the run was interrupted")] = None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_worker:
            return
        settings = self._settings
        if settings.faults and self._config.option.parity_fail_stale and not session.exitstatus:
            from harness.report.known import stale_faults

            if stale_faults(settings.faults, list(self._results)):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._config.option.collectonly or not (settings.report_path or settings.html_path):
            return
        from harness.report.results import Report, environment

        # Sorted, so that two runs can be compared whichever worker finished first.
        results = sorted(self._results, key=lambda result: (result.label, result.check))
        report = Report(tuple(results), environment(settings.seed, settings.versions))
        if settings.report_path:
            report.save(settings.report_path)
        if settings.html_path:
            from harness.report.render.html import save_html

            save_html({settings.html_path: report}, settings.html_path)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._results:
            return
        from harness.report.render.text import summary
        from harness.report.results import warning_lines

        terminalreporter.section("onnx-parity")
        for line in summary(list(self._results), self._settings.faults):
            terminalreporter.line(line)
        if warning_lines(list(self._results)) and not self._settings.html_path:
            terminalreporter.line("--parity-html=FILE shows each warning")
        if self._config.getini("parity_hub_cases") and not self._config.option.parity_hub:
            terminalreporter.line("not collected: the pretrained models; add --parity-hub")
        for path in filter(None, (self._settings.report_path, self._settings.html_path)):
            terminalreporter.line(f"report: {path}")
