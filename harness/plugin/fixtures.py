"""The fixtures. docs/guides/ci.md describes them."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import pytest

import harness
from harness.core.errors import FaultError, UnsupportedError, UsageError
from harness.core.providers import CPU, Provider
from harness.plugin.cases import CASE_WORK
from harness.plugin.results import RECORDED
from harness.plugin.settings import SETTINGS, RunSettings, importing_libraries

if TYPE_CHECKING:
    from harness import Artifact, Case
    from harness.pipeline.session import CallableSession
    from harness.report.results import Report


@pytest.fixture
def parity(request: pytest.FixtureRequest) -> Callable[..., Report]:
    """`parity(case, **options)` verifies like `harness.verify`, records the results and asserts."""
    settings = _settings_of(request)
    recorded = request.node.stash.setdefault(RECORDED, [])

    def check(case: Case, **options: Any) -> Report:
        __tracebackhide__ = True
        named = options.get("providers")
        if isinstance(named, list | tuple) and any(provider is CPU for provider in named):
            options["providers"] = [*named, *settings.absent]  # so that the report still names them
        try:
            with _without_torchs_trace():
                chosen = settings.options_for(case, options)
                report = request.config.stash[CASE_WORK].verify(request.node, case, chosen)
        except Exception as error:
            from harness.report.results import did_not_run

            recorded.append(did_not_run(getattr(case, "name", request.node.name), str(error)))
            if isinstance(error, UsageError):  # its text says it all, and our frames say nothing
                raise error.with_traceback(None) from error.__cause__
            raise
        recorded.extend(report.results)
        has_failed = any(result.status == "failed" for result in report.results)
        if not has_failed and all(finding.cause != "no-evidence" for finding in report.findings):
            _skip_unless_run(report)
        report.assert_ok()
        return report

    return check


@pytest.fixture
def parity_export(
    request: pytest.FixtureRequest,
) -> Iterator[Callable[..., tuple[Artifact, CallableSession]]]:
    """`artifact, session = parity_export(case, **options)` exports and loads. It checks nothing."""
    settings = _settings_of(request)

    def export(case: Case, **options: Any) -> tuple[Artifact, CallableSession]:
        __tracebackhide__ = True
        with importing_libraries():
            from harness.pipeline.session import serve

        chosen = settings.options_for(case, options)
        if "modes" not in options and chosen.get("modes"):
            chosen["modes"] = chosen["modes"][:1]
        try:
            return serve(case, chosen, stack)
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
    _settings_of(request)
    pytest.fail(f"Ask for {request.fixturename} as an argument of the test.", pytrace=False)


def _settings_of(request: pytest.FixtureRequest) -> RunSettings:
    if SETTINGS not in request.config.stash:
        pytest.fail(
            f"The onnx-parity plugin is not enabled. {harness.HOW_TO_ENABLE}", pytrace=False
        )
    return request.config.stash[SETTINGS]


def _skip_unless_run(report: Report) -> None:
    """A valid file that no provider ran must not show as a passed test."""
    __tracebackhide__ = True
    from harness.report.results import not_judged

    decisive = [*report.results]
    if any(result.check in ("outputs", "state") for result in decisive):
        decisive = [r for r in decisive if r.check in ("outputs", "state", "generated")]
    is_known = any(result.status == "known" for result in report.results)
    if not is_known and all(result.status == "skipped" for result in decisive):
        pytest.skip("; ".join(dict.fromkeys(str(result.reason) for result in decisive)))
    if unrun := not_judged(report.results):
        pytest.skip("; ".join(f"{result.label}: {result.reason}" for result in unrun))


@contextmanager
def _without_torchs_trace() -> Iterator[None]:
    """pytest listens to this log too, and would print its empty records under each failure."""
    log = logging.getLogger("torch.__trace")
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled
