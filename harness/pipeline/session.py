"""An exported file that a user's own test can call, with onnxruntime in a process of its own."""

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.artifact.file import Artifact
from harness.checks.file_runs import feed
from harness.core.errors import ExportError, UnsupportedError, UsageError, unknown
from harness.core.schema import UNMATCHED, Key
from harness.core.threads import one_at_a_time
from harness.model.case import Case
from harness.model.inputs.call import Call
from harness.model.loading import Model
from harness.model.tensors import view_as_array
from harness.pipeline import run as pipeline
from harness.pipeline.options import check_case, job_for
from harness.runtime.session import Session


class CallableSession:
    """Call it as you would the model, or `run` it on the graph's own inputs.

    A failure of onnxruntime is raised with its message, and the session can be used again.
    """

    def __init__(self, session: Session, artifact: Artifact, model: Model) -> None:
        self._session, self._schema, self._model = session, artifact.schema, model
        self._state: dict[Key, Any] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The outputs by PyTorch name. Lifted state is carried, and lifted weights are supplied."""
        model = self._model
        labels = tuple(dict.fromkeys((*model.call.labels, *model.parameters)))[: len(args)]
        if len(labels) < len(args):
            raise UsageError(f"The model takes {len(labels)} inputs by position, not {len(args)}.")
        for name in kwargs.keys() - model.call.arguments.keys():
            raise unknown("input", name, model.call.arguments)
        call = Call(args, kwargs, labels).map(
            lambda _, leaf: torch.from_numpy(leaf.copy()) if isinstance(leaf, np.ndarray) else leaf
        )
        for port in self._schema.inputs:
            is_given = port.source in call.leaves() or (
                port.is_sequence and call.items_of(port.source)
            )
            if port.role == "user" and not (is_given or port.is_derived):
                raise UsageError(f"The file needs the input {port.source}.")
        feeds = {
            port.name: self._state[port.key] if port.key in self._state else feed(port, model, call)
            for port in self._schema.inputs
        }
        results = list(zip(self._schema.outputs, self.run(feeds).values(), strict=True))
        self._state |= {port.key: value for port, value in results if port.role == "state"}
        return {
            port.name if port.key == UNMATCHED or model.case.output_names else port.source: value
            for port, value in results
            if port.role == "user"
        }

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """From arrays or tensors by graph name, to every output by graph name."""
        sequences = {port.name for port in self._schema.inputs if port.is_sequence}
        arrays: dict[str, Any] = {
            name: [*map(view_as_array, value)] if name in sequences else view_as_array(value)
            for name, value in feeds.items()
        }
        results = (
            [item.copy() for item in result] if isinstance(result, list) else result.copy()
            for result in self._session.run(arrays)
        )
        return dict(zip((port.name for port in self._schema.outputs), results, strict=True))

    def reset(self) -> None:
        """Go back to the model's own state."""
        self._state.clear()


@one_at_a_time()
def serve(
    case: Case, options: dict[str, Any], stack: ExitStack
) -> tuple[Artifact, CallableSession]:
    """The file that `verify` would judge, loaded on the first provider until `stack` closes."""
    check_case(case)
    job = job_for(options)
    if not job.steers_an_export:
        job = job_for(options, case.fitted_to)
    if len(job.modes) > 1 or not job.weights:
        raise UsageError("A session runs one file, with its weights, so give one mode.")
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="onnx-parity-")))
    setup = pipeline.set_up(case, job, folder)
    exported = setup.exported(job.modes[0])
    if exported.skipped:
        raise UnsupportedError(exported.skipped)
    if (file := exported.artifact) is None:
        raise ExportError(exported.findings[-1])
    runtime = stack.enter_context(setup.runtime.apart())  # the test may verify while this is open
    path = setup.runnable(file.path, job.providers[0])
    session = stack.enter_context(runtime.open(path, job.providers[0], job.timeout))
    return file, CallableSession(session, file, setup.model)
