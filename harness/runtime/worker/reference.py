"""ONNX's own evaluator, as a second opinion."""

from typing import Any


class ReferenceSession:
    """`onnx.reference` in the shape of a session. It is here so that it can hang or crash too."""

    def __init__(self, path: str) -> None:
        import onnx.reference

        model = onnx.load(path)
        # Left to itself it reads an old operator as the newest, such as Softmax before opset 13.
        if any(not opset.domain and opset.version < 13 for opset in model.opset_import):
            model = onnx.version_converter.convert_version(model, 13)
        types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
        self._dtypes = {k: onnx.helper.tensor_dtype_to_np_dtype(v) for k, v in types.items() if v}
        self._evaluator = onnx.reference.ReferenceEvaluator(model)

    def get_inputs(self) -> list[Any]:
        return []

    get_outputs = get_inputs

    def run(self, names: None, feeds: dict[str, Any]) -> list[Any]:
        import numpy

        for name in (n for n in feeds.keys() & self._dtypes if feeds[n].dtype != self._dtypes[n]):
            raise TypeError(f"{name} must be {self._dtypes[name]}")  # it would take any
        results = self._evaluator.run(names, feeds)
        return [r if isinstance(r, list) else numpy.asarray(r) for r in results]
