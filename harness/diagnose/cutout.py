"""The bundle within a bundle: only the node to blame, and its inputs."""

from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from harness.core.arrays import Array
from harness.core.errors import FaultError
from harness.diagnose.culprit import Culprit
from harness.diagnose.nodes import NodeSearch, feeds_of
from harness.diagnose.symptom import Symptom
from harness.diagnose.values import ancestors, inputs_of
from harness.report.bundle import folder as bundle
from harness.report.bundle.folder import BundlePort, Contents
from harness.report.bundle.script import THERE
from harness.verdict.expected import Expected
from harness.verdict.tolerance import Tolerance, allowed_with_ignored

_WIDEST_CUT = 3  # steps back from the node


def expectation(name: str, expected: Expected, tolerance: Tolerance) -> dict[str, Array]:
    allowed = allowed_with_ignored(expected, tolerance)
    return {f"expected_{name}": expected.value, f"allowed_{name}": allowed}


def cut_out(
    folder: Path, about: dict[str, Any], search: NodeSearch, culprit: Culprit, symptom: Symptom
) -> bool:
    """The node with what it takes to fail alone: the rest of its operator, or of its fusion."""
    bench, home = symptom.bench, symptom.bench.job.bundles
    if not (culprit.value and home):
        return False
    graph, feeds = search.graph, feeds_of(symptom)
    result = graph.values[culprit.value]
    nodes = ancestors([result], stop=set(culprit.sound or graph.values))
    if symptom.evidence.key is not None and culprit.expected is None:
        return False
    for _ in range(_WIDEST_CUT):
        reads = [
            v for n in graph.nodes if n in nodes for v in inputs_of(n) if v.producer() not in nodes
        ]
        edge = [str(v.name) for v in dict.fromkeys(reads) if not v.is_initializer()]
        inner = [name for name in edge if name not in feeds]
        arrays = {**feeds, **(_evaluated(search, inner, symptom) if inner else {})}
        contents = Contents(about | {"calls": 1, "onnx": "model.onnx"})
        for index, name in enumerate(edge):
            contents.inputs.append(BundlePort(f"input{index}", "user", name, [name]))
            contents.data[f"call1_input{index}"] = arrays[name]
        contents.outputs.append(BundlePort("output0", "user", culprit.value, [culprit.value]))
        if culprit.expected is not None:
            contents.data |= expectation("output0", culprit.expected, None)
        path = bench.new_path()
        onnx.save(_tiny_model(graph.model, nodes, result, {n: arrays[n] for n in edge}), path)
        bundle.write(folder, contents, {"model.onnx": path}, home)
        libraries = [*bench.job.custom_ops, *filter(None, [symptom.backend.provider.library])]
        done = bundle.run_script(folder, symptom.backend.python, libraries=libraries)
        if done.returncode == THERE:
            return True
        if not inner:
            break
        nodes |= {node for value in reads if (node := value.producer())}
    return False


def _evaluated(search: NodeSearch, names: list[str], symptom: Symptom) -> dict[str, Array]:
    try:
        return search.graph.evaluate(names, feeds_of(symptom), symptom.backend)
    except FaultError:
        return search.graph.evaluate(names, feeds_of(symptom), symptom.bench.specification)


def _tiny_model(
    model: ir.Model, nodes: set[ir.Node], result: ir.Value, inputs: dict[str, Array]
) -> onnx.ModelProto:
    helper = onnx.helper
    stored = dict.fromkeys(v for node in nodes for v in inputs_of(node) if v.is_initializer())
    graph = helper.make_graph(
        [ir.serde.serialize_node(node) for node in model.graph if node in nodes],
        "node",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in inputs.items()
        ],
        [ir.serde.serialize_value(result)],
        [
            onnx.numpy_helper.from_array(value.const_value.numpy(), value.name)
            for value in sorted(stored, key=lambda value: str(value.name))
            if value.const_value is not None
        ],
    )
    opsets = [helper.make_opsetid(*item) for item in model.opset_imports.items()]
    functions = list(map(ir.serde.serialize_function, model.functions.values()))
    return helper.make_model(
        graph, ir_version=model.ir_version, opset_imports=opsets, functions=functions
    )
