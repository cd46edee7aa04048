"""The runtimes."""

from collections.abc import Callable

from harness.runtime.ort import OnnxRuntime
from harness.runtime.process import Worker, shared_worker
from harness.runtime.session import Runtime
from harness.runtime.specification import OnnxReference

RUNTIMES: dict[str, Callable[[Worker], Runtime]] = {
    "onnxruntime": OnnxRuntime,
    "onnx.reference": OnnxReference,
}


def runtime_for(python: object = None, name: str = "onnxruntime") -> Runtime:
    """Its worker starts when it is first needed."""
    return RUNTIMES[name](shared_worker(python))
