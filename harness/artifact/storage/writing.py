"""Writing an ONNX file one tensor at a time, with its weights inside it or beside it."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from harness.artifact.storage.framing import STREAMED_BYTES, Advance, write_model, write_tensor
from harness.artifact.storage.tensors import stored_tensors
from harness.core.errors import UsageError, unknown
from harness.core.progress import progress

LAYOUTS = ("one-file", "per-tensor")
SIZE_THRESHOLD = 256

_PROTOBUF_LIMIT = 1536 * 2**20  # safely below the 2 GB that one protobuf file can hold
_SHAPE_LIKE = 32  # elements; shape inference cannot read a shape or a scale from external data
_ALIGNMENT = 64

Placed = dict[ir.Value, ir.TensorProtocol]


@dataclass(frozen=True)
class Storage:
    """Tensors above `threshold` bytes go beside the file if it has a `layout`, or is too large."""

    layout: str | None = None
    threshold: int = SIZE_THRESHOLD

    def moves_out(self, tensor: ir.TensorProtocol) -> bool:
        is_raw = tensor.dtype != ir.DataType.STRING
        return is_raw and tensor.size > _SHAPE_LIKE and tensor.nbytes > self.threshold


class Borrowed(ir.ExternalTensor):
    """Bytes in someone else's file, which the model is to point at and not to copy."""


def parse_storage(external_data: Any, size_threshold: Any) -> Storage:
    if external_data is None or isinstance(external_data, bool):
        external_data = LAYOUTS[0] if external_data else None
    elif external_data not in LAYOUTS:
        raise unknown("external_data", external_data, LAYOUTS)
    if type(size_threshold) is not int or size_threshold < 0:
        raise UsageError(f"size_threshold must be a number of bytes, not {size_threshold!r}.")
    return Storage(external_data, size_threshold)


def save_graph(model: ir.Model, path: Path, storage: Storage = Storage()) -> None:
    """The model is left as it was, and may still read from the files that it came from."""
    tensors = {v: t for v, t in stored_tensors(model) if not isinstance(t, Borrowed)}
    total = sum(tensor.nbytes for tensor in tensors.values())
    layout = storage.layout or (LAYOUTS[0] if total > _PROTOBUF_LIMIT else None)
    outside = {v: t for v, t in tensors.items() if layout and storage.moves_out(t)}
    inside = {v: t for v, t in tensors.items() if v not in outside}
    if sum(tensor.nbytes for tensor in inside.values()) > _PROTOBUF_LIMIT:
        raise UsageError(
            f"size_threshold={storage.threshold} leaves more in {path.name} than an ONNX file "
            "can hold. Lower it."
        )
    streamed = {
        value: tensor
        for value, tensor in inside.items()
        if value.is_initializer() and value.graph is model.graph
        if tensor.nbytes >= STREAMED_BYTES and tensor.dtype != ir.DataType.STRING
    }
    with progress(f"writing {path.name}", total) as advance:
        stand_ins = _write_beside(outside, path, layout, advance)
        for value, tensor in inside.items():
            if value in streamed:
                stand_ins[value] = _pointer(tensor, path.name, 0)
            elif isinstance(tensor, ir.ExternalTensor):
                stand_ins[value] = ir.external_data.convert_tensors_from_external([tensor])[0]
        with _standing_in(stand_ins, tensors):
            proto = ir.to_proto(model)
        with path.open("wb") as file:
            write_model(proto, {str(v.name): t for v, t in streamed.items()}, file, advance)
        advance(sum(tensor.nbytes for value, tensor in inside.items() if value not in streamed))


def _write_beside(tensors: Placed, path: Path, layout: str | None, advance: Advance) -> Placed:
    placed: Placed = {}
    file, name = None, f"{path.name}.data"
    with ExitStack() as stack:
        for number, (value, tensor) in enumerate(tensors.items()):
            if layout == "per-tensor":
                # The number keeps names apart that a file system would take for one.
                label = re.sub(r"[^\w.]", "_", str(value.name), flags=re.ASCII)[-100:]
                name = f"{path.name}.{number}.{label}.data"
                stack.close()
            if file is None or file.closed:
                file = stack.enter_context(path.with_name(name).open("wb"))
            file.write(bytes(-file.tell() % _ALIGNMENT))
            placed[value] = _pointer(tensor, name, file.tell())
            write_tensor(tensor, file, advance)
    return placed


def _pointer(tensor: ir.TensorProtocol, location: str, offset: int) -> ir.ExternalTensor:
    return ir.ExternalTensor(
        location,
        offset,
        tensor.nbytes,
        tensor.dtype,
        shape=ir.Shape(tensor.shape.numpy()),
        name=tensor.name or "",
        doc_string=tensor.doc_string,
        metadata_props=dict(tensor.metadata_props),
    )


@contextmanager
def _standing_in(stand_ins: Placed, originals: Placed) -> Iterator[None]:
    def put(value: ir.Value, tensor: ir.TensorProtocol) -> None:
        if (node := value.producer()) is None:
            value.const_value = tensor
        else:
            node.attributes["value"] = ir.AttrTensor("value", tensor)

    try:
        for value, tensor in stand_ins.items():
            put(value, tensor)
        yield
    finally:
        for value in stand_ins:
            put(value, originals[value])
