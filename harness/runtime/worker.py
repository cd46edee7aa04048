"""The program that runs onnxruntime, and the wire format that talks to it.

It is started as a script and imports only numpy and onnxruntime. A message is one line of JSON
and then the raw bytes of its tensors, so nothing depends on pickle or on numpy's version.
"""

import ctypes
import json
import os
import signal
import sys
import threading
import time
from typing import IO, Any, NamedTuple

import numpy as np

# ONNX element types that numpy lacks, with the unsigned integers that carry their bits.
_CARRIED = {
    "bfloat16": (16, "uint16"),
    "float8_e4m3fn": (17, "uint8"),
    "float8_e4m3fnuz": (18, "uint8"),
    "float8_e5m2": (19, "uint8"),
    "float8_e5m2fnuz": (20, "uint8"),
}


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
    return RawTensor(array.dtype.name, list(array.shape), array.tobytes())


class Server:
    def __init__(self) -> None:
        import onnxruntime

        self.ort = onnxruntime
        self.ort.set_default_logger_severity(3)
        self.session: Any = None

    def hello(self, request: dict[str, Any], tensors: list[RawTensor]) -> Message:
        return {
            "providers": self.ort.get_available_providers(),
            "torch": "torch" in sys.modules,
        }, []

    def open(self, request: dict[str, Any], tensors: list[RawTensor]) -> Message:
        self.session = None
        options = self.ort.SessionOptions()
        options.intra_op_num_threads = request["threads"]
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers = [(request["provider"], request["options"])]
        # Left on, onnxruntime answers a failure of the provider by retrying on the CPU.
        self.session = self.ort.InferenceSession(
            request["path"], options, providers, enable_fallback=0
        )
        self.session.disable_fallback()
        return {"providers": self.session.get_providers()}, []

    def close(self, request: dict[str, Any], tensors: list[RawTensor]) -> Message:
        self.session = None
        return {}, []

    def run(self, request: dict[str, Any], tensors: list[RawTensor]) -> Message:
        """`lengths` has an entry per output: null for a tensor, or the length of a sequence."""
        feeds = dict(zip(request["names"], tensors, strict=True))
        ports = (*self.session.get_inputs(), *self.session.get_outputs())
        if any("bfloat16" in port.type or "float8" in port.type for port in ports):
            values = {name: self._to_ort_value(raw) for name, raw in feeds.items()}
            outputs = [
                self._from_ort_value(v) for v in self.session.run_with_ort_values(None, values)
            ]
            return {"lengths": [None] * len(outputs)}, outputs
        results = self.session.run(None, {name: _to_array(raw) for name, raw in feeds.items()})
        lengths = [len(result) if isinstance(result, list) else None for result in results]
        arrays = [
            a for result in results for a in (result if isinstance(result, list) else [result])
        ]
        return {"lengths": lengths}, [to_raw(array) for array in arrays]

    def _to_ort_value(self, raw: RawTensor) -> Any:
        if raw.dtype not in _CARRIED:
            return self.ort.OrtValue.ortvalue_from_numpy(_to_array(raw))
        onnx_type = _CARRIED[raw.dtype][0]
        return self.ort.OrtValue.ortvalue_from_numpy_with_onnx_type(_to_array(raw), onnx_type)

    def _from_ort_value(self, value: Any) -> RawTensor:
        for dtype, (onnx_type, carrier) in _CARRIED.items():
            if value.element_type() == onnx_type:
                size = int(np.prod(value.shape())) * np.dtype(carrier).itemsize
                return RawTensor(dtype, value.shape(), ctypes.string_at(value.data_ptr(), size))
        return to_raw(value.numpy())


def _to_array(raw: RawTensor) -> Any:
    dtype = _CARRIED[raw.dtype][1] if raw.dtype in _CARRIED else raw.dtype
    return np.frombuffer(raw.data, dtype).reshape(raw.shape).copy()


def _exit_with_parent(parent: int) -> None:
    """An idle worker sees its pipe close. One that is stuck in a kernel needs this."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever onnxruntime prints must not end up in a reply
    server = Server()
    while True:
        try:
            request, tensors = receive(sys.stdin.buffer)
        except EOFError:
            return
        try:
            reply = getattr(server, request["do"])(request, tensors)
        except Exception as error:
            reply = {"error": str(error) or type(error).__name__}, []
        send(replies, *reply)


if __name__ == "__main__":
    main()
