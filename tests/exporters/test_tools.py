"""A tool maker's own exporter function, and their own graph pass."""

import onnx_ir.passes.common
import torch

from harness import Case
from tests.support import ZOO, check, codes, module, result, running_total

CASE = Case(module(lambda self, x: x.tanh() + 1), torch.randn(2, 3), dynamic_shapes=({0: "n"},))


def swap_tanh(model):
    for node in model.graph.node:
        node.op_type = node.op_type.replace("Tanh", "Sigmoid")


def test_an_exporter_function_gets_the_axes_if_it_asks():
    def mine(model, args, kwargs, path, *, input_names, dynamic_axes):
        torch.onnx.export(
            model, args, path, input_names=input_names, dynamic_axes=dynamic_axes, dynamo=False
        )

    assert check(CASE, exporter=mine).ok


def test_a_fault_of_the_pass_is_blamed_on_it():
    (finding,) = check(CASE, exporter="torchscript", graph_pass=swap_tanh).findings
    assert (finding.code, finding.stage) == ("value", "optimize")
    assert "does not have this bug before the pass" in finding.message
    assert "export again" not in finding.message


def test_a_fault_that_the_export_had_is_not():
    report = check(Case(running_total(), torch.ones(4)), graph_pass=swap_tanh)
    state = result(report, "state")
    assert (report.ok, state.status, state.exporter) == (True, "known", "dynamo+swap_tanh")


def test_a_pass_of_onnx_ir_on_a_lifted_export():
    graph_pass = onnx_ir.passes.common.RemoveUnusedNodesPass()
    report = check(ZOO["running_mean"], lift="state", graph_pass=graph_pass)
    assert (report.ok, result(report, "state").status) == (True, "passed")


def test_a_pass_that_raises_or_drops_an_output_fails():
    report = check(CASE, exporter="torchscript", graph_pass=lambda model: 1 / 0)
    assert "the pass lambda failed: ZeroDivisionError" in str(report)

    def drop(model):
        model.graph.output.pop()

    report = check(ZOO["tuple_output"], exporter="torchscript", graph_pass=drop, diagnose=False)
    assert codes(report) == {"missing-output"}
