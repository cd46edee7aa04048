"""Each shortcut that makes `verify` quick gives what the long way gives."""

import gc
import os
import weakref
from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from onnx import helper, numpy_helper
from torch import nn

from harness import Case, UsageError, export
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.tensors import Streamed
from harness.core.threads import thread_budget
from harness.model.tensors import quick_copy
from harness.reference.trials import Reference
from harness.verdict.compare import compare
from harness.verdict.expected import scale_of, with_noise
from harness.verdict.tolerance import is_plainly_right
from tests.support import check, errors, impostor, module, result, written

quick = settings(derandomize=True, max_examples=300, deadline=None, database=None)
BATCH = ({0: "batch"},)


@quick
@given(
    arrays(np.float32, 5),
    arrays(np.float32, 5, elements=st.sampled_from([0, 2**-20, 2**-17, 2**-16, 2**-15, np.inf])),
    st.sampled_from([0.0, 1e-40, 1.0, 3e38]),
)
def test_the_quick_test_passes_nothing_that_the_tolerance_fails(value, error, usual_scale):
    expected = replace(with_noise(value, value, []), usual_scale=usual_scale)
    with np.errstate(all="ignore"):
        candidates = value * (1 + error), value + error, -value, np.ones_like(value)
    for actual in candidates:
        if is_plainly_right(expected, actual):
            found = compare(expected, actual)
            assert (found.code, found.excused) == (None, 0)


def test_the_quick_test_passes_rounding_and_nothing_of_another_type():
    value = np.array([1, -2, 0], np.float32)
    expected = with_noise(value, value, [])
    assert is_plainly_right(expected, np.nextafter(value, np.float32(9)))
    for other in (value + np.float32(1e-4), value.astype(np.float64), value[None]):
        assert not is_plainly_right(expected, other)


@quick
@given(arrays(np.float64, st.integers(1, 9), elements=st.floats(0.5, 100)))
def test_the_scale_is_numpys_percentile(value):
    before = value.copy()
    assert scale_of(with_noise(value, None, [])) == pytest.approx(np.percentile(value, 75))
    assert (value == before).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64])
def test_a_large_copy_has_the_values_and_the_layout_and_its_own_memory(dtype):
    original = torch.randn(1500, 1500).to(dtype).t()
    copy = quick_copy(original)
    assert copy.equal(original)
    assert copy.stride() == original.stride()
    copy.zero_()
    assert original.any()


def stored(path, *tensors):
    port = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    node = helper.make_node("Identity", [tensors[0].name], ["y"])
    onnx.save(helper.make_model(helper.make_graph([node], "g", [], [port], tensors)), path)
    return path


def large(name):
    return numpy_helper.from_array(torch.randn(600, 500).numpy(), name)


def test_large_weights_stay_in_the_file_and_read_as_the_library_reads_them(tmp_path):
    noted = large("a")
    noted.doc_string = "a note"
    small = numpy_helper.from_array(np.ones(3, np.float32), "small")
    listed = helper.make_tensor("listed", onnx.TensorProto.FLOAT, [300_000], [0.5] * 300_000)
    path = stored(tmp_path / "model.onnx", noted, small, large("b"), listed)
    model = load_graph(path)
    values = model.graph.initializers.values()
    assert [v.name for v in values if isinstance(v.const_value, Streamed)] == ["a", "b"]
    assert ir.to_proto(model) == ir.to_proto(ir.load(path))


def test_a_large_file_that_is_odd_is_left_to_the_library(tmp_path):
    short = large("a")
    short.dims[0] += 1
    for tensors in ([short], [large("a"), large("a")]):
        model = load_graph(stored(tmp_path / "model.onnx", *tensors))
        assert not isinstance(model.graph.initializers["a"].const_value, Streamed)
    path = stored(tmp_path / "model.onnx", large("a"))
    path.write_bytes(path.read_bytes()[:-50_000])
    with pytest.raises(UsageError, match="cut short"):
        load_graph(path)


def test_equal_weights_each_get_one_copy_and_a_spare_one_is_counted(tmp_path):
    weights = nn.ParameterList(torch.arange(4.0) for _ in range(300))
    model = module(lambda self, x: x + sum(self.weights), weights=weights)
    tensors = [numpy_helper.from_array(np.arange(4, dtype="f"), f"t{n}") for n in range(301)]
    x, y = ([helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [4])] for n in "xy")
    node = helper.make_node("Sum", ["x", *(tensor.name for tensor in tensors)], ["y"])
    onnx.save(helper.make_model(helper.make_graph([node], "g", x, y, tensors)), tmp_path / "m.onnx")
    report = check(Case(model, torch.ones(4)), onnx=tmp_path / "m.onnx", checks=["ties"])
    assert [weight.stored_copies for weight in result(report, "ties").weights] == [2] + [1] * 299


def heavy(forward):
    torch.manual_seed(0)
    return module(forward, layer=nn.Linear(4000, 2600))


def test_a_large_model_is_calibrated_at_a_second_size_only_if_the_file_needs_it(tmp_path):
    def cancels(self, x):
        return (self.layer(x) + 1000) - 1000

    case = Case(heavy(cancels), torch.randn(2, 4000), dynamic_shapes=BATCH)
    assert [trial.is_calibrated for trial in Reference(case, 0).trials] == [True, False]
    exact = impostor(case, heavy(lambda self, x: self.layer(x)), tmp_path)
    assert check(case, onnx=exact, checks=["outputs"]).ok


def test_a_large_models_fault_at_a_second_size_is_still_found(tmp_path):
    case = Case(heavy(lambda self, x: self.layer(x)), torch.randn(2, 4000), dynamic_shapes=BATCH)
    wrong = heavy(lambda self, x: self.layer(x) * (1 + (x.shape[0] - 2) * 1e-4))
    report = check(case, onnx=impostor(case, wrong, tmp_path), checks=["outputs"], diagnose=False)
    assert errors(report) == [("value", "output")]
    assert "resized" in report.findings[0].message


def test_the_choice_of_a_kernel_is_no_size_guard_and_the_switches_are_put_back():
    def forward(self, x):
        return self.conv(x) * (2 if x.shape[0] > 40 else 1)

    model = module(forward, conv=nn.Conv2d(3, 4, 3))
    case = Case(model, torch.randn(2, 3, 8, 8), dynamic_shapes=BATCH)
    has_switch = hasattr(torch.backends, "nnpack")
    assert Reference(case, 0).boundaries == {"batch": [15, 16] * (not has_switch) + [40, 41]}
    assert torch.backends.mkldnn.enabled


def test_xdist_workers_share_the_cores_and_torchs_setting_is_put_back(monkeypatch):
    seen = []

    def forward(self, x):
        seen.append(torch.get_num_threads())
        return self.layer(x)

    monkeypatch.delenv("PYTEST_XDIST_WORKER_COUNT", raising=False)
    assert thread_budget() is None
    monkeypatch.setenv("PYTEST_XDIST_WORKER_COUNT", str(os.cpu_count()))
    before = torch.get_num_threads()
    assert check(Case(heavy(forward), torch.randn(1, 4000)), exporter="torchscript").ok
    assert (set(seen), thread_budget(), torch.get_num_threads()) == ({1}, 1, before)


def test_copies_of_the_weights_do_not_pile_up(tmp_path):
    alive, counts = weakref.WeakSet(), []

    def exporter(model, args, kwargs, path):
        alive.add(model)
        counts.append(len(alive))
        vars(model)["cycle"] = [model]
        written(tmp_path, "g (float[1] x) => (float[1] y) { y = Identity(x) }").rename(path)

    case = Case(heavy(lambda self, x: x + 0), torch.ones(1))  # 42 MB
    gc.disable()
    try:
        for _ in range(9):
            export(case, tmp_path / "model.onnx", exporter)
    finally:
        gc.enable()
    assert 2 <= max(counts) <= 4


def test_two_inputs_with_one_label_keep_their_own_expected_values():
    reference = Reference(Case(nn.Tanh(), torch.ones(2)), 0)
    for value in (0.25, 0.75):
        call = reference.model.call.with_leaves({"input": torch.full((2,), value)})
        trial = reference.attempt([call], reference.runner(), "generated, seed 0")
        (expected,) = reference.calibrated(trial).steps[0].values()
        assert expected.value == pytest.approx(np.tanh(value))
        assert reference.calibrated(trial) is reference.calibrated(trial)
