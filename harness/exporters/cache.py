"""Not exporting twice. The model is always captured anew, and what follows is kept by its digest.

This is a cache: an entry that cannot be read or written is passed over.
"""

import hashlib
import json
import math
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError
from harness.core.home import home
from harness.core.schema import Key
from harness.core.supervision import remove_after_a_death
from harness.exporters import dispatch
from harness.exporters.exporter import Draft, Settings
from harness.exporters.internals import captured
from harness.exporters.internals.reuse import is_plain_export
from harness.model.behaviour import Behaviour
from harness.model.loading import Model

LIMIT, REUSED = "ONNX_PARITY_CACHE_GIB", "the export was reused, since nothing has changed"
_USUAL_GIB = 4
_FEWEST_NODES = 100  # with fewer, there is little to save
_PLAIN_OPTIONS = {"optimize", "external_data", "keep_initializers_as_inputs"}
_ABOUT = "entry.json"


class _Found(BaseException):
    """Ends the export, and is no Exception so that the exporter lets it through."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft


def export_or_reuse(model: Model, behaviour: Behaviour, settings: Settings, path: Path) -> Draft:
    """As `dispatch.export_real`."""
    room, case = _most_bytes(), model.case
    has_own_code = (
        settings.remedies or case.translations or settings.options.keys() - _PLAIN_OPTIONS
    )
    fits = sum(weight.bytes for weight in model.weights) < room
    if settings.exporter.name != "dynamo" or has_own_code or is_plain_export() or not fits:
        return dispatch.export_real(model, behaviour, settings, path)
    ports = model.input_names, case.input_names, case.output_names, [*model.call.leaves()]
    axes = model.axes, model.output_axes, case.dynamic_shapes, case.dynamic_axes
    roles = behaviour.written, behaviour.outputs, [weight.slots for weight in model.weights]
    entries: list[Path] = []

    def look_up(program: Any) -> None:
        with suppress(Exception):  # what cannot be proved the same is exported
            if len(program.graph.nodes) >= _FEWEST_NODES:
                more = settings.key, path.name, ports, axes, roles, model.notes
                entries.append(_folder() / captured.digest_of(program, more))
        if entries and (draft := _restored(entries[0], path.parent)):
            raise _Found(draft)

    try:
        with captured.on_capture(look_up):
            draft = dispatch.export_real(model, behaviour, settings, path)
    except _Found as found:
        return found.draft
    if len(entries) == 1:
        with suppress(OSError):
            _keep(entries[0], path.parent, draft, room)
    return draft


def _folder() -> Path:
    return home() / "exports"


def _most_bytes() -> float:
    typed = os.environ.get(LIMIT, "").strip() or _USUAL_GIB
    with suppress(ValueError):
        if 0 <= float(typed) < math.inf:
            return float(typed) * 2**30
    raise UsageError(f"{LIMIT} must be a number of GiB, or 0 for no cache; got {typed!r}.")


def _linked(source: Path, target: Path) -> str:
    """If the source is written to later, the digest shows it."""
    try:
        os.link(source, target)
    except OSError:  # as on another file system
        return _copied(source, target)
    return _copied(target, Path(os.devnull))


def _copied(source: Path, target: Path) -> str:
    """Returns the digest of what it wrote."""
    content = hashlib.sha256()
    with source.open("rb") as reading, target.open("wb") as writing:
        while piece := reading.read(2**20):
            content.update(piece)
            writing.write(piece)
    return content.hexdigest()


def _restored(entry: Path, folder: Path) -> Draft | None:
    written = []
    try:
        about = json.loads((entry / _ABOUT).read_bytes())
        for name, content in about["files"].items():
            written.append(folder / Path(name).name)
            if _copied(entry / name, written[-1]) != content:
                raise ValueError(name)
        inputs, outputs = (
            {n: Key(*key) for n, key in about[side].items()} for side in ("inputs", "outputs")
        )
        os.utime(entry)
        return Draft(None, inputs, outputs, notes=[*about["notes"], REUSED])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        for file in written:
            file.unlink(missing_ok=True)
        shutil.rmtree(entry, ignore_errors=True)
        return None


def _keep(entry: Path, folder: Path, draft: Draft, room: float) -> None:
    """Only the user may read it, since it holds the weights. Those unused for longest make room."""
    files = [*folder.iterdir()]
    if (room := room - sum(file.stat().st_size for file in files)) < 0:
        return
    entry.parent.mkdir(0o700, parents=True, exist_ok=True)
    for other in sorted(entry.parent.glob("[0-9a-f]" * 64), key=os.path.getmtime, reverse=True):
        if (room := room - sum(file.stat().st_size for file in other.iterdir())) < 0:
            shutil.rmtree(other, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=entry.parent, prefix=".parity-") as scratch:
        remove_after_a_death(Path(scratch))
        (new := Path(scratch, "entry")).mkdir(0o700)
        put = _linked if len(files) == 1 else _copied  # onnx refuses external data with two names
        contents = {file.name: put(file, new / file.name) for file in files}
        about = {"files": contents, "inputs": draft.inputs, "outputs": draft.outputs}
        (new / _ABOUT).write_text(json.dumps(about | {"notes": draft.notes}))
        new.rename(entry)
