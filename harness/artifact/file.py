"""An ONNX file with its schema, and the record that our own exports carry in their metadata."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import onnx_ir as ir

from harness.artifact.storage.tensors import stored_tensors
from harness.core.errors import UsageError
from harness.core.files import as_path, check_format
from harness.core.schema import Key, Schema

RECORD_KEY = "onnx_parity"
RECORD_FORMAT = 1


@dataclass(frozen=True)
class Artifact:
    """An ONNX file that `export` or `attach_weights` wrote.

    Attributes:
        path: Where it is.
        schema: Its `inputs` and `outputs`, with what each stands for, and the `dropped` changes.
        notes: What was adapted on the way to it.
    """

    path: Path
    schema: Schema
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Record:
    """What a graph's names cannot tell. Only lifted and fake exports, and conversions, carry one.

    `inputs` and `outputs` give the role and PyTorch name of each port. `pending` maps each input
    that waits for a weight to every name of that weight, and `optimize` says whether the
    exporter's optimizer is still owed once they are attached. `unsaved` has the kind of each
    pending weight that a `state_dict()` lacks, and `computed` those of them whose input has the
    constructor's value as its default. `precision` is what `fix` converted it to.
    """

    inputs: dict[str, Key] = field(default_factory=dict)
    outputs: dict[str, Key] = field(default_factory=dict)
    dropped: tuple[Key, ...] = ()
    pending: dict[str, list[str]] = field(default_factory=dict)
    optimize: bool = False
    unsaved: dict[str, str] = field(default_factory=dict)
    computed: tuple[str, ...] = ()
    precision: str | None = None

    def write_to(self, model: ir.Model) -> None:
        model.metadata_props.pop(RECORD_KEY, None)
        if self != Record():
            model.metadata_props[RECORD_KEY] = json.dumps({"format": RECORD_FORMAT, **asdict(self)})

    @classmethod
    def read_from(cls, model: ir.Model) -> "Record":
        if RECORD_KEY not in model.metadata_props:
            return cls()
        try:
            data = json.loads(model.metadata_props[RECORD_KEY])
            check_format(f"The file's {RECORD_KEY!r} metadata", data["format"], RECORD_FORMAT)
            inputs, outputs = (
                {name: Key(*key) for name, key in data[side].items()}
                for side in ("inputs", "outputs")
            )
            dropped = tuple(Key(*key) for key in data["dropped"])
            pending = {name: [*map(str, names)] for name, names in data["pending"].items()}
            unsaved, computed = dict(data.get("unsaved", {})), tuple(data.get("computed", ()))
            rest = data["optimize"], unsaved, computed, data.get("precision")
            return cls(inputs, outputs, dropped, pending, *rest)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(
                f"The file's {RECORD_KEY!r} metadata is damaged: {error!r}."
            ) from error


def path_of(onnx: object) -> Path:
    return onnx.path if isinstance(onnx, Artifact) else as_path(onnx, "onnx")


def data_files(model: ir.Model) -> set[Path]:
    """The files beside a loaded model that hold its external data."""
    return {Path(t.path) for _, t in stored_tensors(model) if isinstance(t, ir.ExternalTensor)}
