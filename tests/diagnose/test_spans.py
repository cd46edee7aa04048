"""A node is named only if it is shown to be wrong, and the runtime only if the file is right."""

import onnx
import pytest
import torch
from torch import nn

from harness import Case, export
from tests.support import check, converted, impostor, module


def stack(gelu=lambda x: nn.functional.gelu(x)):
    def forward(self, x):
        for layer in self.layers:
            x = x + gelu(layer(x))
        return x

    torch.manual_seed(0)
    return module(forward, layers=nn.ModuleList(nn.Linear(16, 16) for _ in range(3)))


def stripped(path):
    model = onnx.load(path)
    model.producer_name = ""
    for number, node in enumerate(model.graph.node):
        node.name = f"n{number}"
    onnx.save(model, path)
    return path, {node.name: node.op_type for node in model.graph.node}


@pytest.mark.parametrize("has_model", [True, False])
def test_a_function_of_several_nodes_is_a_span_though_each_layer_has_it(has_model, tmp_path):
    case = Case(stack(), torch.randn(4, 16))
    own = export(case, tmp_path / "right.onnx", "torchscript", opset=20).path
    path, kinds = stripped(impostor(case, stack(lambda x: x * (1.702 * x).sigmoid()), tmp_path))
    finding = check(case if has_model else Case(own, case.args), onnx=path).findings[0]
    assert finding.node is None
    assert [kinds[name] for name in finding.diagnosis.span] == ["Mul", "Sigmoid", "Mul"]
    assert max(int(name[1:]) for name in finding.diagnosis.span) < len(kinds) / 3
    assert "one of a span of 3" in finding.message


def test_one_node_is_named_in_a_fused_graph(tmp_path):
    case = Case(stack(torch.tanh), torch.randn(4, 16))
    path, kinds = stripped(converted(impostor(case, stack(torch.erf), tmp_path), "optimised"))
    finding = check(case, onnx=path).findings[0]
    assert (finding.node, finding.diagnosis.span) == (
        next(n for n in kinds if kinds[n] == "Erf"),
        (),
    )


def test_an_old_softmax_is_the_files_fault(tmp_path):
    case = Case(nn.Softmax(1), torch.randn(2, 3, 4))
    model = onnx.load(path := impostor(case, case.model, tmp_path, opset=13))
    model.opset_import[0].version = 12
    onnx.save(model, path)
    assert "the file itself is wrong" in dict(check(case, onnx=path).findings[0].rows)["stage"]


def test_another_input_dtype_is_the_files_fault(tmp_path):
    case = Case(nn.Tanh(), torch.randn(4))
    path = export(Case(case.model, case.args[0].double()), tmp_path / "m.onnx", "torchscript").path
    assert "the file itself is wrong" in dict(check(case, onnx=path).findings[0].rows)["stage"]
