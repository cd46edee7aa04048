"""The requests that another runtime answers, through its adapter."""

import runpy
from functools import partial
from typing import Any

from .timing import timed
from .wire import Message, MisuseError, RawTensor, to_raw


class AdapterServer:
    """For a module of `adapters`. It runs in the harness's own Python, which has onnx."""

    def __init__(self, adapter: str) -> None:
        self.adapter = runpy.run_path(adapter)
        self.session: Any = None

    def hello(self, request: dict[str, Any], tensors: list[RawTensor]) -> Message:
        try:
            return {"version": self.adapter["version"]()}, []
        except LookupError as error:
            return {"absent": str(error)}, []

    def open(self, request: dict[str, Any], tensors: list[RawTensor]) -> Message:
        import onnx

        graph, self.session = onnx.load(request["path"], load_external_data=False).graph, None
        how = (request[key] for key in ("device", "options", "threads"))
        try:
            self.session = self.adapter["load"](
                request["path"], [v.name for v in graph.output], *how
            )
        except LookupError as error:
            raise MisuseError(error) from None
        facts = {name: getattr(self.session, name, None) for name in ("precision", "threads")}
        return {"providers": [request["provider"]], **facts}, []

    def run(self, request: dict[str, Any], tensors: list[RawTensor]) -> Message:
        import numpy

        if any(length is not None for length in request["lengths"]):
            return {"error": "unsupported data type: an input is a sequence"}, []
        arrays = (numpy.frombuffer(t.data, t.dtype).reshape(t.shape).copy() for t in tensors)
        feeds = dict(zip(request["names"], arrays))  # noqa: B905
        if count := request.get("timed"):
            own = getattr(self.session, "timed", None)
            work = partial(self.session.run, feeds)
            return {"seconds": own(feeds, count) if own else timed(work, count)}, []
        results = self.session.run(feeds)
        return {"lengths": [None] * len(results)}, [*map(to_raw, results)]

    def close(self, request: dict[str, Any], tensors: list[RawTensor]) -> Message:
        self.session = None
        return {}, []
