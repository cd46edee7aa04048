"""The runtimes."""

from collections.abc import Callable

from harness.core.job import Job
from harness.core.serving import PLAIN, SessionConfig
from harness.runtime.ort import OnnxRuntime
from harness.runtime.process import Worker, shared_worker
from harness.runtime.session import Runtime
from harness.runtime.specification import OnnxReference

RUNTIMES: dict[str, Callable[[Worker, SessionConfig], Runtime]] = {
    "onnxruntime": OnnxRuntime,
    "onnx.reference": OnnxReference,
}


def runtime_for(python: object = None, name: str = "onnxruntime") -> Runtime:
    """Its worker starts when it is first needed."""
    return RUNTIMES[name](shared_worker(python), PLAIN)


def runtime_of(job: Job) -> Runtime:
    """With the job's custom operators and session options."""
    serving = SessionConfig(job.custom_ops, job.session_options)
    return OnnxRuntime(shared_worker(job.runtime_python), serving)
