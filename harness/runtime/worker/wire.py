"""The wire format between the parent and the worker.

A message is one line of JSON and then the raw bytes of its tensors, so nothing depends on pickle or
on numpy's version.
"""

import json
from typing import IO, Any, NamedTuple

REFERENCE = "reference"


class MisuseError(Exception):
    """What was asked for cannot be set up, whatever the file."""


class RawTensor(NamedTuple):
    dtype: str
    shape: list[int]
    data: bytes


Message = tuple[dict[str, Any], list[RawTensor]]


def send(stream: IO[bytes], header: dict[str, Any], tensors: list[RawTensor]) -> None:
    layout = [(tensor.dtype, tensor.shape, len(tensor.data)) for tensor in tensors]
    stream.write(json.dumps({**header, "tensors": layout}).encode() + b"\n")
    for tensor in tensors:
        stream.write(tensor.data)
    stream.flush()


def receive(stream: IO[bytes]) -> Message:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    header = json.loads(line)
    tensors = []
    for dtype, shape, size in header.pop("tensors"):
        data = stream.read(size)
        if len(data) != size:
            raise EOFError
        tensors.append(RawTensor(dtype, shape, data))
    return header, tensors


def to_raw(array: Any) -> RawTensor:
    if not hasattr(array, "dtype") or array.dtype.kind in "OU":  # text, or a map
        import numpy

        text = numpy.asarray(array).astype(str)
        return RawTensor(text.dtype.str, list(text.shape), text.tobytes())
    return RawTensor(array.dtype.name, list(array.shape), array.tobytes())


def flatten(values: list[Any]) -> tuple[list[Any], list[Any]]:
    """For each value, None for a tensor or else a sequence's length; and all their tensors."""
    lengths = [0 if v is None else len(v) if isinstance(v, list) else None for v in values]
    groups = (v if isinstance(v, list) else [v] for v in values if v is not None)
    return lengths, [tensor for group in groups for tensor in group]


def unflatten(lengths: list[Any], tensors: list[Any]) -> list[Any]:
    """An optional value that is absent has no tensors, like an empty sequence."""
    rest = iter(tensors)
    return [next(rest) if n is None else [next(rest) for _ in range(n)] for n in lengths]
