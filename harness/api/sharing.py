"""Work shared between the tests of one pytest run, whichever process runs them."""

import hashlib
import pickle
from pathlib import Path
from typing import Any

from filelock import FileLock

from harness.api.options import check_case
from harness.api.pipeline import judge
from harness.checks.observed import Obtain, Produce
from harness.checks.options import parse_options
from harness.core.arrays import digest
from harness.exporters.producers import Exported
from harness.exporters.settings import Settings
from harness.model import tree
from harness.model.case import Case
from harness.model.loading import Model
from harness.model.slots import is_dense, slots
from harness.model.tensors import view_as_array
from harness.reference.trials import Reference
from harness.report.results import Report


class SharedWork:
    """The eager side of the latest case stays in memory, and each export in its case's folder.

    Failed exports are kept too, so that none is retried.
    """

    def __init__(self) -> None:
        self._latest: tuple[dict[str, Any], Reference, str] | None = None

    def forget(self) -> None:
        self._latest = None

    def verify(self, case: Case, folder: Path | None, given: dict[str, Any]) -> Report:
        """Without a `folder`, nothing is shared."""
        check_case(case)
        options = parse_options(**{"onnx": case.fitted_to} | given)
        if folder is None or not _is_shareable(options.settings):
            return judge(case, options)

        def prepare() -> tuple[Reference, Obtain]:
            reference, identity = self._reference(case, options.seed)
            key = f"{identity} {options.settings}"
            return reference, lambda mode, produce: _obtain(folder, f"{key} {mode}", produce)

        return judge(case, options, prepare)

    def _reference(self, case: Case, seed: int) -> tuple[Reference, str]:
        """The tests of a case run in a row, so remembering one case is enough."""
        made_from = {**vars(case), "seed": seed}
        if self._latest is not None:
            earlier, reference, identity = self._latest
            is_same = (
                all(earlier[k] is made_from[k] for k in vars(case)) and earlier["seed"] == seed
            )
            # A test may have changed the model or its inputs in place.
            if is_same and _fingerprint(reference.model) == identity:
                return reference, identity
        self.forget()  # the last model, before the next is built
        reference = Reference(case, seed)
        self._latest = made_from, reference, _fingerprint(reference.model)
        return self._latest[1:]


def _obtain(folder: Path, key: str, produce: Produce) -> Exported:
    home = folder / hashlib.sha256(key.encode()).hexdigest()[:24]
    (home / "files").mkdir(parents=True, exist_ok=True)
    note = home / "exported.pickle"
    with FileLock(home / "lock"):
        if not note.exists():
            draft = note.with_suffix(".part")
            draft.write_bytes(pickle.dumps(produce(home / "files" / "model.onnx")))
            draft.replace(note)
        return pickle.loads(note.read_bytes())


def _is_shareable(settings: Settings) -> bool:
    """A function, or an object among the options, has no name that holds across processes."""
    plain = all(isinstance(v, bool | int | str | None) for v in settings.options.values())
    return plain and isinstance(settings.exporter, str)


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
