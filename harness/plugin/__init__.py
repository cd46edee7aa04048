"""The pytest plugin. Enable it with `pytest_plugins = ["harness.plugin"]` in the root conftest.

A suite that does not use it must not pay for it, so most imports wait until they are needed.
"""

import signal
import sys
from collections.abc import Iterator
from typing import Any

import pytest

from harness.core.errors import UsageError
from harness.core.interruption import ending_in_good_order
from harness.core.providers import DEFAULT_PROVIDERS
from harness.plugin.cases import CASE_WORK, CaseWork
from harness.plugin.fixtures import parity, parity_case, parity_export, parity_provider
from harness.plugin.results import Results
from harness.plugin.settings import SETTINGS, RunSettings, importing_libraries

__all__ = ["parity", "parity_case", "parity_export", "parity_provider"]

_SIGNALS = pytest.StashKey[list[int]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("parity", "onnx-parity").addoption
    add("--parity-report", metavar="FILE.json", help="write every result to this file")
    add("--parity-html", metavar="FILE.html", help="write a report to look at")
    add(
        "--parity-bundles",
        metavar="DIR",
        help="where each failure's reproducer goes (default: parity-out in the root folder)",
    )
    add("--parity-cases", action="append", metavar="TARGET", help="these cases only; repeatable")
    add(
        "--parity-exporter",
        metavar="NAME",
        help="dynamo, torchscript, dynamo_export, transformers or MODULE:FUNCTION",
    )
    add("--parity-pass", metavar="MODULE:FUNCTION", help="check each export after this graph pass")
    add("--parity-hub", action="store_true", help="add the cases of parity_hub_cases (downloads)")
    add(
        "--parity-provider",
        action="append",
        metavar="NAME",
        help="NAME[:key=value,...], which must then work; repeatable "
        "(default: cpu, and cuda if it works)",
    )
    add(
        "--parity-runtime",
        action="append",
        metavar="NAME",
        help="openvino, opencv or web; repeatable",
    )
    add("--parity-runtime-python", metavar="PATH", help="run onnxruntime with this Python")
    add("--parity-seed", type=int, metavar="N", help="the default seed of `parity`")
    add(
        "--parity-no-isolate",
        action="store_const",
        const=False,
        dest="parity_isolate",
        help="run PyTorch in pytest's own process, for a debugger",
    )
    add(
        "--parity-fail-stale",
        action="store_true",
        help="fail if an expected failure is gone",
    )
    parser.addini("parity_cases", "modules or files whose cases fill parity_case", "args")
    parser.addini("parity_hub_cases", "more of them, used only with --parity-hub", "args")
    parser.addini("parity_known_faults", "the file of expected failures, from the root folder")


def pytest_configure(config: pytest.Config) -> None:
    try:
        settings = RunSettings(config)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    config.stash[SETTINGS], config.stash[CASE_WORK] = settings, CaseWork(config)
    config.addinivalue_line("markers", "parity_cases(*cases): fill parity_case with these instead")
    config.addinivalue_line("markers", "cuda: needs onnxruntime's CUDA provider and a GPU")
    config.pluginmanager.register(config.stash[CASE_WORK], "parity-cases")
    config.pluginmanager.register(Results(config, settings), "parity-results")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Iterator[None]:
    """After SIGTERM the reports are written as after Ctrl-C, and then the signal has its way."""
    with ending_in_good_order() as received:
        yield
    session.config.stash[_SIGNALS] = received


@pytest.hookimpl(hookwrapper=True)
def pytest_unconfigure(config: pytest.Config) -> Iterator[None]:
    yield
    for number in config.stash.get(_SIGNALS, []):
        sys.stdout.flush()
        signal.raise_signal(number)


@pytest.hookimpl(hookwrapper=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Iterator[None]:
    """The case comes first in a test id and the provider last, around any other parameters."""
    settings = metafunc.config.stash[SETTINGS]
    if "parity_case" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("parity_cases")
        try:
            cases = _marked(marker) if marker else settings.cases
        except UsageError as error:
            raise pytest.Collector.CollectError(str(error)) from None
        metafunc.parametrize("parity_case", cases, ids=[case.name for case in cases])
    yield
    if "parity_provider" in metafunc.fixturenames:
        providers = [
            pytest.param(p, id=p.name, marks=[pytest.mark.cuda] if p.name == "cuda" else [])
            for p in settings.providers or DEFAULT_PROVIDERS
            if p not in settings.absent
        ]
        metafunc.parametrize("parity_provider", providers)


def _marked(marker: pytest.Mark) -> list[Any]:
    with importing_libraries():
        from harness.pipeline.options import check_case
        from harness.sources.targets import check_distinct

    for case in marker.args:
        check_case(case)
    cases = list(dict.fromkeys(marker.args))
    check_distinct(cases)
    return cases
