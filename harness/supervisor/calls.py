"""Verifying a Case of this process in the supervised child."""

import filecmp
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from harness.core.errors import UsageError, summarise
from harness.core.supervision import Death
from harness.report.results import Report
from harness.supervisor import sending
from harness.supervisor.parent import ChildError, shared_supervisor

T = TypeVar("T")
Work = Callable[[Any, dict[str, Any]], T]  # from a case and its options


@dataclass(frozen=True)
class _Payload:
    """`version` stays the same for as long as the case does."""

    work: Work[Any]
    folder: Path
    version: int
    sources: sending.Sources
    preloaded: Sequence[str]
    dtype: torch.dtype
    threads: int

    def __call__(self) -> Any:
        sending.adopt_modules(self.sources, self.preloaded)
        case = _unpacked(self.folder / "case", self.version)
        options = sending.load(self.folder / "options")
        torch.set_default_dtype(self.dtype)
        torch.set_num_threads(self.threads)
        return self.work(case, options)


@functools.lru_cache(maxsize=1)
def _unpacked(path: Path, version: int) -> Any:
    return sending.load(path)


class _Sender:
    def __init__(self) -> None:
        self._version, self._limits = 0, (None, None)
        self._deaths: dict[bytes, Death] = {}

    def run(
        self,
        work: Work[T],
        case: object,
        options: dict[str, Any],
        preloaded: Sequence[str] = (),
        is_one_of_several: bool = False,
    ) -> tuple[T, str | None]:
        """The result of `work`, and the reason if it had to run in this process after all.

        The tests of one case are each `one_of_several`: what killed one is not tried again.
        """
        supervisor, sources = shared_supervisor(), sending.users_modules()
        with supervisor.lock:
            folder = supervisor.folder
            try:
                sending.save(case, folder / "next", sources)
                sending.save(options, folder / "options", sources)
            except Exception as error:
                why = f"it cannot be sent ({summarise(error)})"
            else:
                self._put_in_place(folder, options, is_one_of_several)
                preloaded = [name for name in preloaded if name in sources]
                habits = torch.get_default_dtype(), torch.get_num_threads()
                payload = _Payload(work, folder, self._version, sources, preloaded, *habits)
                try:
                    return supervisor.run(payload, options.get("memory"), self._deaths), None
                except (UsageError, ChildError) as error:
                    if self._deaths or not supervisor.has_child:
                        raise
                    # It may need what only this process has. If not, the error comes again here.
                    why = f"it does not work there ({str(error).strip().splitlines()[-1]})"
        return work(case, options), f"ran unsupervised, in the calling process, since {why}"

    def _put_in_place(self, folder: Path, options: Mapping[str, Any], may_reuse: bool) -> None:
        last, new = folder / "case", folder / "next"
        filecmp.clear_cache()
        is_same = may_reuse and last.exists() and filecmp.cmp(last, new, shallow=False)
        limits = options.get("timeout"), options.get("memory")
        if not is_same or limits != self._limits or any(map(callable, options.values())):
            self._deaths = {}
        self._version, self._limits = self._version + (not is_same), limits
        new.replace(last)


in_the_child = _Sender().run


def noted(report: Report, note: str | None) -> Report:
    """With the note on the first result that is not a known fault, whose reason is its own."""
    results = list(report.results)
    place = next((n for n, result in enumerate(results) if result.status != "known"), None)
    if note and place is not None:
        reason = "; ".join(filter(None, (results[place].reason, note)))
        results[place] = replace(results[place], reason=reason)
    return replace(report, results=tuple(results))
