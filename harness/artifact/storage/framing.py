"""Protobuf's wire format, as far as it takes to keep large weights out of its messages."""

import math
import mmap
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from harness.artifact.storage.sparse import densify
from harness.artifact.storage.tensors import Streamed, read_range, slices
from harness.core.arrays import bytes_of

STREAMED_BYTES = 2**20
_VARINT, _DELIMITED = 0, 2  # wire types
_FIXED_BYTES = {1: 8, 5: 4}
Advance = Callable[[int], object]


class _Field(NamedTuple):
    number: int
    start: int
    body: int
    stop: int

    @property
    def is_large(self) -> bool:
        return self.stop - self.body >= STREAMED_BYTES


def read_model(path: Path) -> ir.Model:
    """As `ir.load`, but large initializers stay in the file until they are used."""
    if path.stat().st_size >= STREAMED_BYTES:
        with suppress(Exception):  # whatever is odd about the file, the library is the judge
            return _read_lazily(path.absolute())
    return _from_proto(onnx.load(path, "protobuf", load_external_data=False), path)


def _from_proto(proto: onnx.ModelProto, path: Path) -> ir.Model:
    model = ir.from_proto(densify(proto, path.parent))
    ir.external_data.set_base_dir(model.graph, path.parent)
    return model


def outline_of(path: Path) -> onnx.ModelProto:
    """For the checker, which would hold the weights three times. Large initializers are marked as
    kept elsewhere."""
    proto, left_out = _without_large_initializers(path)
    for tensor in proto.graph.initializer:
        if tensor.name in left_out:
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="#")  # in memory, to the checker
    return proto


def _read_lazily(path: Path) -> ir.Model:
    proto, left_out = _without_large_initializers(path)
    model = _from_proto(proto, path)
    for name, raw in left_out.items():
        value = model.graph.initializers[name]
        bare = value.const_value
        assert bare is not None
        pieces = partial(read_range, path, raw.body, raw.stop, bare.dtype.numpy())
        value.const_value = tensor = Streamed(pieces, bare.dtype, bare.shape.numpy())
        tensor.name, tensor.doc_string = name, bare.doc_string
        tensor.metadata_props.update(bare.metadata_props)
    return model


def _without_large_initializers(path: Path) -> tuple[onnx.ModelProto, dict[str, _Field]]:
    """And where the bytes of each lie, by its name."""
    way = (
        onnx.ModelProto.GRAPH_FIELD_NUMBER,
        onnx.GraphProto.INITIALIZER_FIELD_NUMBER,
        onnx.TensorProto.RAW_DATA_FIELD_NUMBER,
    )
    left_out: dict[str, _Field] = {}

    def slimmed(start: int, stop: int, depth: int = 0) -> bytes:
        parts, raw = [], None
        for field in _fields(data, start, stop):
            if field.number != way[depth] or not field.is_large:
                parts.append(data[field.start : field.stop])
            elif depth + 1 < len(way):
                inner = slimmed(field.body, field.stop, depth + 1)
                parts += [_frame(field.number, len(inner)), inner]
            else:
                raw = field
        rest = b"".join(parts)
        if raw is not None:
            tensor = onnx.TensorProto.FromString(rest)
            if tensor.raw_data or tensor.data_location:
                raise ValueError("it has its data twice")
            size = math.prod(tensor.dims) * ir.DataType(tensor.data_type).numpy().itemsize
            if size != raw.stop - raw.body or min(tensor.dims) < 0:
                raise ValueError("its elements are packed, or do not fill its shape")
            left_out[tensor.name] = raw
        return rest

    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        proto = onnx.ModelProto.FromString(slimmed(0, len(data)))
    if len({tensor.name for tensor in proto.graph.initializer}) != len(proto.graph.initializer):
        raise ValueError("two initializers have one name")
    return proto, left_out


def _fields(data: mmap.mmap, position: int, stop: int) -> Iterator[_Field]:
    def varint() -> int:
        nonlocal position
        number = 0
        for shift in range(0, 70, 7):
            byte, position = data[position], position + 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise ValueError("a number does not end")

    while position < stop:
        start = position
        number, kind = divmod(varint(), 8)
        length = varint() if kind in (_VARINT, _DELIMITED) else _FIXED_BYTES[kind]
        body, position = position, position + (0 if kind == _VARINT else length)
        if position > stop:
            raise ValueError("a field runs past its message")
        yield _Field(number, start, body, position)


def write_tensor(tensor: ir.TensorProtocol, file: BinaryIO, advance: Advance) -> None:
    if isinstance(tensor, ir.ExternalTensor):
        tensor.tofile(file)
        advance(tensor.nbytes)
    elif isinstance(tensor, Streamed):
        for piece in tensor.pieces():
            advance(file.write(bytes_of(piece)))
    elif isinstance(tensor.raw, np.ndarray) and tensor.raw.nbytes == tensor.nbytes:
        for index in slices(tensor.raw.shape, tensor.raw.itemsize):
            advance(file.write(bytes_of(tensor.raw[index])))
    else:
        advance(file.write(tensor.tobytes()))


def write_model(
    proto: onnx.ModelProto, streamed: dict[str, ir.TensorProtocol], file: BinaryIO, advance: Advance
) -> None:
    """Protobuf would hold the weights twice more, so their fields are framed here and appended."""
    if not streamed:
        file.write(proto.SerializeToString())
        return
    fields: list[tuple[bytes, ir.TensorProtocol | None]] = []
    for initializer in proto.graph.initializer:
        tensor, frame, size = streamed.get(initializer.name), b"", 0
        if tensor is not None:
            initializer.ClearField("external_data")
            initializer.ClearField("data_location")
            frame = _frame(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, size := tensor.nbytes)
        head = initializer.SerializeToString() + frame
        outer = _frame(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(head) + size)
        fields.append((outer + head, tensor))
    proto.graph.ClearField("initializer")
    graph = proto.graph.SerializeToString()
    proto.ClearField("graph")
    size = len(graph) + sum(len(head) for head, _ in fields)
    size += sum(tensor.nbytes for tensor in streamed.values())
    file.write(proto.SerializeToString() + _frame(onnx.ModelProto.GRAPH_FIELD_NUMBER, size) + graph)
    for head, tensor in fields:
        file.write(head)
        if tensor is not None:
            write_tensor(tensor, file, advance)


def _frame(field: int, length: int) -> bytes:
    """The tag of a length-delimited protobuf field below 16, and its length as a varint."""
    frame = bytearray([field << 3 | _DELIMITED])
    while length > 0x7F:
        frame.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*frame, length])
