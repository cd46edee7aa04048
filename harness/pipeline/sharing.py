"""Work shared between the tests of one pytest run, whichever process runs them."""

import hashlib
import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from harness.core.arrays import digest
from harness.core.job import Job
from harness.core.threads import one_at_a_time
from harness.exporters.producers import Export, Exported, Producer
from harness.model import tree
from harness.model.behaviour import Behaviour
from harness.model.case import Case
from harness.model.loading import Model
from harness.model.parts import Parts
from harness.model.slots import is_dense, slots
from harness.model.tensors import view_as_array
from harness.pipeline import run as pipeline
from harness.pipeline.options import check_case, job_for
from harness.pipeline.parts import verify_here
from harness.pipeline.run import Overrides
from harness.reference.trials import Reference
from harness.report.results import Report
from harness.supervisor.calls import in_the_child, noted
from harness.supervisor.parent import wants_a_child


class SharedWork:
    """The eager side of the latest case stays in memory, and each export in its case's folder.

    Failed exports are kept too, so that none is retried.
    """

    def __init__(self) -> None:
        self._latest: tuple[dict[str, Any], Reference, str] | None = None

    def forget(self) -> None:
        self._latest = None

    def verify(self, case: Case | Parts, folder: Path | None, options: dict[str, Any]) -> Report:
        if isinstance(case, Mapping):
            return verify_here(case, options)
        check_case(case)
        job = job_for(options, case.fitted_to)
        if folder is None or not _is_shareable(job):
            return verify_here(case, options)
        overrides = Overrides(
            self._reference, lambda export: _Shared(export, folder, self._identity)
        )
        return pipeline.run(case, job, overrides)

    def _identity(self) -> str:
        assert self._latest is not None
        return self._latest[2]

    def _reference(self, case: Case, seed: int) -> Reference:
        """The tests of a case run in a row, so remembering one case is enough."""
        made_from = {**vars(case), "seed": seed}
        if self._latest is not None:
            earlier, reference, identity = self._latest
            is_same = (
                all(earlier[k] is made_from[k] for k in vars(case)) and earlier["seed"] == seed
            )
            # A test may have changed the model or its inputs in place.
            if is_same and _fingerprint(reference.model) == identity:
                return reference
        self.forget()  # the last model, before the next is built
        reference = Reference(case, seed)
        self._latest = made_from, reference, _fingerprint(reference.model)
        return reference


_WORK = SharedWork()
forget = _WORK.forget


@one_at_a_time()
def verify_shared(
    case: Case | Parts,
    folder: Path | None,
    options: dict[str, Any],
    isolates: bool,
    modules: Sequence[str],
) -> Report:
    """Without a `folder`, nothing is shared. A child imports the `modules` first."""
    if not wants_a_child(options, by_default=isolates):
        return _in_folder(folder, case, options)
    work = partial(_in_folder, folder)
    return noted(*in_the_child(work, case, options, modules, folder is not None))


def _in_folder(folder: Path | None, case: Case | Parts, options: dict[str, Any]) -> Report:
    return _WORK.verify(case, folder, options)


class _Shared(Producer):
    """An export that the first test to need it makes, and the others find in `folder`."""

    def __init__(self, export: Export, folder: Path, identity: Callable[[], str]) -> None:
        self._export, self._folder, self._identity = export, folder, identity
        self.name, self.settings, self.given = export.name, export.settings, export.given
        self.can_fork = export.can_fork

    def fit(self, case: Case) -> Case:
        return self._export.fit(case)

    def produce(self, model: Model, behaviour: Behaviour, mode: str, path: Path) -> Exported:
        key = f"{self._identity()} {self.settings} {mode}"
        home = self._folder / hashlib.sha256(key.encode()).hexdigest()[:24]
        (home / "files").mkdir(parents=True, exist_ok=True)
        note = home / "exported.pickle"
        with FileLock(home / "lock"):
            if not note.exists():
                exported = self._export.produce(model, behaviour, mode, home / "files" / path.name)
                (draft := note.with_suffix(".part")).write_bytes(pickle.dumps(exported))
                draft.replace(note)
            return pickle.loads(note.read_bytes())


def _is_shareable(job: Job) -> bool:
    """A function, or an object among the options, has no name that holds across processes."""
    plain = all(isinstance(v, bool | int | str | None) for v in job.export_options.values())
    return plain and isinstance(job.exporter, str) and job.weights and not job.recipe


def _fingerprint(model: Model) -> str:
    """Differs if a test changed the model, or if workers built it from different random numbers."""

    def text(value: Any) -> str:
        if is_dense(value):
            array = view_as_array(value)
            return f"{array.shape}{digest(array)}"
        return (
            repr(value) if tree.is_data(value) or isinstance(value, str) else type(value).__name__
        )

    case = model.case
    parts = [
        *(
            f"{name}:{type(m).__qualname__}:{m.training}"
            for name, m in model.module.named_modules()
        ),
        *(f"{slot.name}={text(slot.value)}" for slot in slots(model.module)),
        *(f"{name}={text(leaf)}" for name, leaf in model.call.leaves().items()),
        *(f"{axis.input}:{axis.index}:{axis.symbol}:{axis.low}:{axis.high}" for axis in model.axes),
        repr((case.name, case.input_names, case.output_names, model.output_axes)),
    ]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()
