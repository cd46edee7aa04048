"""Seeing what a user's own code feeds to onnxruntime, and what it gets back."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np

from harness.core.arrays import Array


@dataclass
class SessionCall:
    """`feeds` are in the graph's order. `outputs` has all of them, unless the run failed."""

    session: Any
    feeds: dict[str, Array]
    outputs: dict[str, Array] = field(default_factory=dict)


@contextmanager
def watching_sessions(answers: Sequence[Mapping[str, Array]] = ()) -> Iterator[list[SessionCall]]:
    """The program gets the `answers` to its calls in place of the file's own results."""
    import onnxruntime

    calls: list[SessionCall] = []
    plain = onnxruntime.InferenceSession.run

    def run(session: Any, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        order = (port.name for port in session.get_inputs() if port.name in input_feed)
        call = SessionCall(session, {name: np.array(input_feed[name]) for name in order})
        calls.append(call)
        names = [port.name for port in session.get_outputs()]
        results = dict(zip(names, plain(session, None, input_feed, run_options), strict=True))
        call.outputs = {n: r.copy() for n, r in results.items() if isinstance(r, np.ndarray)}
        for answer in answers[len(calls) - 1 : len(calls)]:
            results |= {name: array.astype(results[name].dtype) for name, array in answer.items()}
        if not {*(output_names or ())} <= results.keys():
            return plain(session, output_names, input_feed, run_options)  # for its own error
        return [results[name] for name in output_names or names]

    with mock.patch.object(onnxruntime.InferenceSession, "run", run):
        yield calls
