"""The tests of one `parity_case`: run in a row, share their work, and free it at the end."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from harness.plugin.settings import SETTINGS, importing_libraries

if TYPE_CHECKING:
    from harness import Case
    from harness.report.results import Report

CASE_WORK = pytest.StashKey["CaseWork"]()
_Tests = dict[object, dict[pytest.Item, int]]  # by case, each with its number


class CaseWork:
    """Every xdist worker collects the same tests in the same order, so a case's number means the
    same in all of them. A finished test leaves a mark in its case's folder, and whoever sets the
    last mark removes it."""

    def __init__(self, config: pytest.Config) -> None:
        self._from_controller = getattr(config, "workerinput", {}).get("parity_folder")
        self._own_folder: Path | None = None
        self._tests: _Tests = {}
        self._numbers: dict[object, int] = {}
        self._forget: Callable[[], None] | None = None

    def verify(self, item: pytest.Item, case: Case, options: dict[str, Any]) -> Report:
        with importing_libraries():
            from harness.pipeline import sharing

        self._forget = sharing.forget
        is_its_own = case is _case_of(item) and case in self._numbers
        folder = self._folder_of(case) if is_its_own else None
        # A child would see neither the debugger nor the patches.
        is_local = any(item.config.getoption(flag, False) for flag in ("usepdb", "trace"))
        isolates = _case_of(item) is not None and not is_local and not _patches(item)
        return sharing.verify_shared(case, folder, options, isolates, _modules_of(item))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if node.config.option.dist != "each":  # where every worker runs every test
            node.workerinput["parity_folder"] = str(self._folder())

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """So that one worker tends to get all the tests of a case."""
        grouped = (item for tests in _by_case(items).values() for item in tests)
        items[:] = [item if _case_of(item) is None else next(grouped) for item in items]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._tests = _by_case(session.items)
        self._numbers = {case: number for number, case in enumerate(self._tests)}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Iterator[None]:
        yield
        case = _case_of(item)
        is_leaving = _case_of(nextitem) is not case
        if self._forget and is_leaving:
            self._forget()
        if item in (tests := self._tests.get(case, {})):
            marks = self._folder_of(case) / "finished"
            with suppress(OSError):  # another worker has just seen the last mark too
                marks.mkdir(parents=True, exist_ok=True)
                (marks / str(tests[item])).touch()
                if is_leaving and len(list(marks.iterdir())) == len(tests):
                    shutil.rmtree(marks.parent, ignore_errors=True)

    def pytest_unconfigure(self) -> None:
        if self._own_folder is not None:
            shutil.rmtree(self._own_folder, ignore_errors=True)

    def _folder_of(self, case: object) -> Path:
        return self._folder() / str(self._numbers[case])

    def _folder(self) -> Path:
        if self._from_controller is not None:
            return Path(self._from_controller)
        self._own_folder = self._own_folder or Path(tempfile.mkdtemp(prefix="onnx-parity-"))
        return self._own_folder


def _by_case(items: list[pytest.Item]) -> _Tests:
    tests: _Tests = {}
    for item in items:
        if (case := _case_of(item)) is not None:
            numbers = tests.setdefault(case, {})
            numbers[item] = len(numbers)
    return tests


def _case_of(item: pytest.Item | None) -> object:
    return getattr(getattr(item, "callspec", None), "params", {}).get("parity_case")


def _patches(item: pytest.Item) -> bool:
    is_decorated = hasattr(getattr(item, "function", None), "patchings")  # by unittest.mock
    return is_decorated or bool({"monkeypatch", "mocker"} & {*getattr(item, "fixturenames", ())})


def _modules_of(item: pytest.Item) -> list[str]:
    """Those that may register operators or translations which the case needs."""
    plugins = item.config.pluginmanager.get_plugins()
    modules = [p for p in plugins if getattr(p, "__name__", "").endswith("conftest")]
    modules.append(getattr(item, "module", None))
    names = [module.__name__ for module in modules if isinstance(module, ModuleType)]
    return [*names, *item.config.stash[SETTINGS].case_modules]
