"""ONNX files: reading, writing, and the record that our own exports carry in their metadata."""

import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from harness.errors import UsageError, one_line
from harness.files import as_path
from harness.schema import Key, Port, Schema
from harness.storage.tensors import stored_tensors
from harness.storage.writing import SIZE_THRESHOLD, Storage, parse_storage, write

RECORD_KEY = "onnx_parity"
RECORD_FORMAT = 1
MOST_BYTES = 2**31 - 1

_LFS = b"version https://git-lfs"
_NOT_MODELS = {
    _LFS: "it is a Git LFS pointer, not the data. Run `git lfs pull`",
    b"<!doctype": "it is a web page. Download the raw file",
    b"<html": "it is a web page. Download the raw file",
    b"pk\x03\x04": "it is a zip archive, such as a PyTorch checkpoint",
    b"\x1f\x8b": "it is compressed with gzip. Unpack it",
}


@dataclass(frozen=True)
class Artifact:
    """An ONNX file with its schema. `notes` say what was adapted on the way to it."""

    path: Path
    schema: Schema
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Record:
    """What a graph's names cannot tell. Only lifted and fake exports carry one.

    `inputs` and `outputs` give the role and PyTorch name of each port. `pending` maps each input
    that waits for a weight to every name of that weight, and `optimize` says whether the
    exporter's optimizer is still owed once they are attached. `unsaved` has the kind of each
    pending weight that a `state_dict()` lacks, and `computed` those of them whose input has the
    constructor's value as its default.
    """

    inputs: dict[str, Key] = field(default_factory=dict)
    outputs: dict[str, Key] = field(default_factory=dict)
    dropped: tuple[Key, ...] = ()
    pending: dict[str, list[str]] = field(default_factory=dict)
    optimize: bool = False
    unsaved: dict[str, str] = field(default_factory=dict)
    computed: tuple[str, ...] = ()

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
            if data["format"] > RECORD_FORMAT:
                raise UsageError(
                    f"The file's {RECORD_KEY!r} metadata has format {data['format']}, and this "
                    f"release reads up to {RECORD_FORMAT}. Upgrade onnx-parity."
                )
            inputs, outputs = (
                {name: Key(*key) for name, key in data[side].items()}
                for side in ("inputs", "outputs")
            )
            dropped = tuple(Key(*key) for key in data["dropped"])
            pending = {name: [*map(str, names)] for name, names in data["pending"].items()}
            unsaved, computed = dict(data.get("unsaved", {})), tuple(data.get("computed", ()))
            return cls(inputs, outputs, dropped, pending, data["optimize"], unsaved, computed)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(
                f"The file's {RECORD_KEY!r} metadata is damaged: {error!r}."
            ) from error


def path_of(onnx: object) -> Path:
    return onnx.path if isinstance(onnx, Artifact) else as_path(onnx, "onnx")


def load(path: Path, as_linked: bool = False) -> ir.Model:
    """External data stays on disk until it is used. It is unreadable if left `as_linked`."""
    if not path.is_file():
        why = "it is a link to a file that is gone" if path.is_symlink() else "no such file"
        raise UsageError(f"Cannot read {path}: {'it is a folder' if path.is_dir() else why}.")
    _check_contents(path)
    log = logging.getLogger("onnx_ir.serde")  # what it would say of a bad graph, the checker says
    was_disabled, log.disabled = log.disabled, True
    try:
        model = ir.load(path, format="protobuf")
    except Exception as error:
        why = (
            "it is cut short or damaged"
            if _start_of(path)[:1] == b"\x08"
            else "it is some other kind of file"
        )
        raise UsageError(
            f"Cannot read {path} as an ONNX model: {why} ({one_line(str(error))})"
        ) from error
    finally:
        log.disabled = was_disabled
    if not model.graph.outputs and not len(model.graph):
        raise UsageError(f"Cannot read {path} as an ONNX model: it holds no graph.")
    if not model.opset_imports and model.ir_version >= 3:  # they follow the graph in the file
        raise UsageError(f"Cannot read {path} as an ONNX model: it is cut short, or has no opset.")
    for _, tensor in stored_tensors(model):
        if isinstance(tensor, ir.ExternalTensor):
            tensor.base_dir = path.absolute().parent  # onnx-ir leaves out those in functions
            _check_external(tensor, path)
    if path.is_symlink() and not as_linked:
        _follow_links(model)
    return model


def _follow_links(model: ir.Model) -> None:
    """onnx-ir reads no data through a link that leaves the folder, as a cache's links do."""
    for value in (value for graph in model.graphs() for value in graph.initializers.values()):
        if isinstance(old := value.const_value, ir.ExternalTensor):
            file = Path(old.path).resolve()
            place = file.name, old.offset, old.length, old.dtype
            value.const_value = ir.ExternalTensor(
                *place, shape=old.shape, name=str(old.name), base_dir=file.parent
            )


def _check_contents(path: Path) -> None:
    start, size = _start_of(path), path.stat().st_size
    why = next((why for mark, why in _NOT_MODELS.items() if start.lower().startswith(mark)), None)
    if not size:
        why = "it is empty"
    elif size > MOST_BYTES:
        why = "it is larger than 2 GiB, the limit of the format. Larger weights go beside the file"
    if why:
        raise UsageError(f"Cannot read {path} as an ONNX model: {why}.")


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(64)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _check_external(tensor: ir.ExternalTensor, path: Path) -> None:
    data, where = Path(tensor.path), f"{path} keeps weights in {tensor.location}"
    if not data.is_file():
        raise UsageError(f"{where}, which is missing.")
    homes = [path.absolute().parent.resolve()]
    if path.is_symlink() and not {"..", "/"} & set(Path(tensor.location).parts):
        homes.append(path.resolve().parent)  # a cache keeps both files in one store
    if not any(map(data.resolve().is_relative_to, homes)):
        raise UsageError(f"{where}, which leads out of its folder. Copy it beside the file.")
    if data.stat().st_nlink > 1:
        raise UsageError(f"{where}, which is a hard link: onnx refuses those. Make it a copy.")
    if data.stat().st_size < 1024 and _start_of(data).startswith(_LFS):
        raise UsageError(f"{where}, and {_NOT_MODELS[_LFS]}.")
    if data.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
        raise UsageError(f"{where}, which is cut short: it ends before {tensor.name} does.")


def data_files(model: ir.Model) -> set[Path]:
    """The files beside a loaded model that hold its external data."""
    return {Path(t.path) for _, t in stored_tensors(model) if isinstance(t, ir.ExternalTensor)}


def save(model: ir.Model, path: Path, external_data: bool | Storage | None = None) -> None:
    """One file, with the weights beside it if asked for or too large."""
    if not isinstance(external_data, Storage):
        external_data = parse_storage(external_data, SIZE_THRESHOLD)
    write(model, path, external_data)


def fed_inputs(model: ir.Model) -> list[ir.Value]:
    """The inputs that a caller must feed: one with an initializer is a weight with a default."""
    return [value for value in model.graph.inputs if value.name not in model.graph.initializers]


def embed(model: ir.Model, value: ir.Value, data: Any) -> None:
    """Turn a graph input into an initializer that holds `data`, an array or a tensor."""
    model.graph.inputs.remove(value)
    set_default(model, value, data)


def set_default(model: ir.Model, value: ir.Value, data: Any) -> None:
    if isinstance(data, np.ndarray):
        data = data.view()
        data.flags.writeable = False  # it may share the caller's memory
        data = ir.Tensor(data)
    data.name = value.name
    value.const_value = data
    model.graph.register_initializer(value)


def port(value: ir.Value, key: Key) -> Port:
    shape = None
    if value.shape is not None and not isinstance(value.type, ir.SequenceType):
        dims = (dim if isinstance(dim, int) else dim.value for dim in value.shape)
        # Some tools write an unknown size as -1, and the legacy exporter a fixed one as a name.
        dims = (None if isinstance(dim, int) and dim < 0 else dim for dim in dims)
        shape = tuple(int(dim) if isinstance(dim, str) and dim.isdecimal() else dim for dim in dims)
    dtype = None
    if value.dtype not in (None, ir.DataType.UNDEFINED) and value.dtype is not None:
        dtype = str(value.dtype.numpy())
    return Port(value.name or "", *key, dtype, shape, isinstance(value.type, ir.SequenceType))


def rename(model: ir.Model, names: Mapping[ir.Value, str]) -> None:
    """Give values new, distinct names, moving aside any other value that has one of them."""
    values = dict.fromkeys(_values(model))
    wanted = set(names.values())
    taken = wanted | names_in(model)
    moves = dict(names)
    for value in values:
        if value not in names and value.name in wanted:
            moves[value] = claim(value.name, taken)
    # An initializer is filed under its name, so two passes let values trade names.
    for value in moves:
        value.name = claim("renaming", taken)
    for value, name in moves.items():
        value.name = name


def names_in(model: ir.Model) -> set[str]:
    return {value.name or "" for value in _values(model)}


def claim(name: str, taken: set[str]) -> str:
    """`name`, or `name_N` if that is taken. The result is added to `taken`."""
    free, suffix = name, 0
    while free in taken:
        suffix += 1
        free = f"{name}_{suffix}"
    taken.add(free)
    return free


def _values(model: ir.Model) -> Iterable[ir.Value]:
    for graph in model.graphs():
        yield from graph.inputs
        yield from graph.initializers.values()
        for node in graph:
            yield from node.outputs
