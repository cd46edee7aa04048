"""Differences that a hunt does not report, and how far each excuse reaches."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from harness.hunting.causes import only_lacks_support
from harness.hunting.excuses import excuse_for
from harness.hunting.judging import first_fault
from harness.hunting.shrinking import shrink
from tests.hunting.support import QUICK, program_of
from tests.support import upstream


def test_an_input_that_pytorch_forbids_is_no_fault():
    def fault(function):
        return first_fault(program_of(function, torch.tensor([-5, 0, 3])), QUICK, False).fault

    assert fault(lambda x: x.floor_divide(4))
    assert not fault(lambda x: torch.unravel_index(x, (2, 4)))
    assert not fault(lambda x: torch.bucketize(x, x.flip(0)))


def test_what_pytorch_takes_only_for_being_empty_is_no_fault():
    def fault(function, x):
        return first_fault(program_of(function, x), QUICK, False).fault

    index = torch.zeros(0, dtype=torch.uint8)
    assert not fault(lambda x: torch.gather(torch.ones(5), 0, x), index)
    assert fault(lambda x: x.unflatten(0, (3, 0)), torch.zeros(0, 2))


def test_a_tie_that_turns_on_a_python_float_gets_no_report():
    def stretched(x):
        return torch.nn.functional.interpolate(x, scale_factor=1.7, mode="nearest-exact")

    x = torch.arange(175.0).view(1, 1, 5, 5, 7)
    program = program_of(stretched, x, dynamic_shapes=({4: "width"},))
    fault = upstream(first_fault(program, QUICK | {"exporter": "dynamo"}, False).fault)
    assert excuse_for(fault) == "a tie in rounding"


def saved_mean(x):
    return torch.native_batch_norm(x, x[0], x[1], x[0], x[1].abs(), False, 0.1, 1e-5)[1]


@pytest.mark.parametrize(
    ("function", "x", "exporter", "excuse"),
    [
        (torch.nn.functional.logsigmoid, [-8.6], "torchscript", "too small"),
        (lambda x: x.prod(0), [3] * 17 + [-6] * 14, "torchscript", "overflows"),
        (lambda x: x.unique(sorted=False, dim=0), [[3.0], [1.0]], "torchscript", "no order"),
        (lambda x: x.pow(9), [2**16, 3], "torchscript", "overflows"),
        (lambda x: x + torch.arange(0.1, 1.1, 1.0), [[1.0]], "dynamo", "a tie"),
        (saved_mean, [[1.0, 2.0], [3.0, 5.0]], "dynamo", "empty"),
        (lambda x: torch.hstack((x, x)), [1.0, 2.0], "torchscript", "shape inference"),
        (lambda x: torch.max_pool1d(x, 2, 3, 1, 2), [[[1.0]]], "dynamo", "padding"),
        (lambda x: x.log_softmax(0), 1.0, "torchscript", None),
        (torch.nn.functional.logsigmoid, [-15.0], "torchscript", None),
        (lambda x: x.floor_divide(4), [-5, 0, 3], "torchscript", None),
        (lambda x: x.var(0, correction=1.3), [1.0, 2.0, 4.0], "torchscript", None),
    ],
)
def test_what_no_maintainer_would_mend_gets_no_report(function, x, exporter, excuse):
    options = QUICK | {"examples": 0, "exporter": exporter}
    fault = upstream(first_fault(program_of(function, torch.tensor(x)), options, True).fault)
    assert excuse in excuse_for(fault) if excuse else excuse_for(fault) is None


def with_a_wrong_result(function, x, change):
    """The fault of a pass that makes the file return a `change` of the right result."""
    right = function(torch.tensor(x)).numpy()
    wrong = onnx.numpy_helper.from_array(np.asarray(change(right), right.dtype))

    def plant(model):
        name = model.graph.output[0].name
        for node in model.graph.node:
            node.output[:] = ["unused" if each == name else each for each in node.output]
        model.graph.node.append(onnx.helper.make_node("Constant", [], [name], value=wrong))

    options = QUICK | {"examples": 0, "graph_pass": plant}
    return first_fault(program_of(function, torch.tensor(x)), options, False).fault


def distinct(x):
    return torch.unique(x, sorted=False, dim=0)


def inverse(x):
    return torch.unique(x, sorted=False, return_inverse=True, dim=0)[1]


@pytest.mark.parametrize(
    ("function", "x", "change", "excuse"),
    [
        (distinct, [1.0, 2.0, 2.0, 4.0], np.flip, "no order"),
        (distinct, [1.0, 2.0, 2.0, 4.0], lambda right: right - 1, None),
        (inverse, [5.0, 7.0, 5.0, 5.0], lambda right: 1 - right, "no order"),
        (inverse, [5.0, 7.0, 5.0, 5.0], lambda right: [0, 1, 1, 0], None),
        (lambda x: x * x, [2**40, 3], lambda right: [-1, 9], "overflows"),
        (lambda x: x * x, [2**40, 3], lambda right: [-1, 8], None),
    ],
)
def test_an_excuse_covers_only_the_difference_that_it_explains(function, x, change, excuse):
    fault = with_a_wrong_result(function, x, change)
    assert excuse in excuse_for(fault) if excuse else excuse_for(fault) is None


def test_a_small_difference_is_reported_to_the_author_of_a_pass():
    allowed = with_a_wrong_result(torch.sin, [1.0], np.negative).wrong.allowed
    fault = with_a_wrong_result(torch.sin, [1.0], lambda right: right + 1.5 * allowed)
    assert excuse_for(fault) is None
    assert "too small" in excuse_for(replace(fault, job=replace(fault.job, graph_pass=None)))


def test_a_size_that_a_trace_froze_loudly_gets_no_report():
    program = program_of(lambda x: x.split(2)[1], torch.randn(4), dynamic_axes={"x": [0]})
    program = program.with_code(lambda code: code.replace("split(2", "split(x0.size(0) // 2"))
    options = QUICK | {"examples": 16}
    assert "a trace keeps" in excuse_for(shrink(first_fault(program, options, True).fault, options))


def test_another_kernel_than_sigmoid_is_not_excused_a_tiny_error():
    fault = with_a_wrong_result(torch.exp, [-14.0], lambda right: right * 1.1)
    assert excuse_for(replace(fault, finding=replace(fault.finding, stage="runtime"))) is None


def test_a_zero_scale_that_attention_refuses_is_no_fault():
    def attend(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, scale=0.0)

    options = QUICK | {"exporter": "dynamo", "opset": 23}
    fault = upstream(first_fault(program_of(attend, torch.randn(1, 2, 3, 4)), options, False).fault)
    assert only_lacks_support(fault)
