"""State: stock exports drop it, lifted ones carry it, and planted faults in it are found."""

import onnx
import pytest
import torch
from torch import nn

from harness import Case, export
from tests.support import (
    EXPORTERS,
    ZOO,
    check,
    codes,
    errors,
    module,
    planted,
    result,
    running_total,
    written,
)


def ports(side):
    return [(port.role, port.source) for port in side]


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_the_stock_export_drops_state_and_the_lifted_one_passes(exporter):
    case = Case(running_total(), torch.randn(4))
    (finding,) = result(check(case, exporter=exporter), "state").findings
    assert (finding.code, finding.severity, finding.subject) == ("state", "error", "total")
    assert 'lift="state"' in finding.message
    assert result(check(case, exporter=exporter, lift="state"), "state").status == "passed"


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_the_lifted_schema_puts_state_then_inputs_then_outputs(tmp_path, exporter):
    artifact = export(ZOO["state_and_input_mutation"], tmp_path / "m.onnx", exporter, lift="state")
    assert ports(artifact.schema.inputs) == [
        ("state", "counter.steps"),
        ("user", "total"),
        ("user", "x"),
    ]
    assert ports(artifact.schema.outputs) == [
        ("state", "counter.steps"),
        ("mutated-input", "total"),
        ("user", "output.0"),
        ("user", "output.1"),
    ]
    graph = onnx.load(artifact.path).graph
    assert [value.name for value in graph.output] == [p.name for p in artifact.schema.outputs]
    assert {t.name for t in graph.initializer} >= {"counter.linear.weight", "counter.linear.bias"}


def test_the_stock_schema_records_what_it_drops(tmp_path):
    schema = export(ZOO["state_and_input_mutation"], tmp_path / "m.onnx").schema
    assert schema.dropped == (("state", "counter.steps"), ("mutated-input", "total"))


@pytest.mark.parametrize("optimize", [True, False])
def test_lift_all_lifts_a_tie_once_and_stores_nothing(tmp_path, optimize):
    options = {"lift": "all", "export_options": {"optimize": optimize}}
    artifact = export(ZOO["tied_lm"], tmp_path / "m.onnx", **options)
    assert ports(artifact.schema.inputs) == [("weight", "embed.weight"), ("user", "ids")]
    report = check(ZOO["tied_lm"], onnx=artifact)
    assert report.ok
    (account,) = result(report, "ties").weights
    assert (account.fate, account.expected_copies, account.stored_copies) == ("lifted", 0, 0)


def test_frozen_state(tmp_path):
    def plant(graph):
        for node in graph.node:
            for names in (node.input, node.output):
                names[:] = ["updated" if name == "total_out" else name for name in names]
        graph.node.append(onnx.helper.make_node("Identity", ["total"], ["total_out"]))

    case = Case(running_total(), torch.randn(4))
    report = check(case, onnx=planted(case, tmp_path, plant, lift="state"))
    assert errors(report) == [("state", "total"), ("state", "output")]
    assert result(report, "outputs").status == "passed"


def test_a_fault_that_shows_on_the_third_call_only(tmp_path):
    graph = """g (float[4] total, float[4] x) => (float[4] new, float[4] y) <float cap = {2.5}> {
        sum = Add(total, x)
        new = Min(sum, cap)
        y = Add(sum, sum)
    }"""
    (finding,) = check(Case(running_total(), torch.ones(4)), onnx=written(tmp_path, graph)).findings
    assert finding.message.startswith("on call 3, state total")


def test_state_made_elsewhere_is_bound_by_name_and_prepended_position(tmp_path):
    graph = """g (float[4] x, float[4] total) => (float[4] a, float[4] b) {
        a = Add(total, x)
        b = Add(a, a)
    }"""
    report = check(Case(running_total(), torch.randn(4)), onnx=written(tmp_path, graph))
    assert result(report, "state").status == "passed"


def test_state_that_comes_in_and_never_goes_out_is_dropped(tmp_path):
    case = Case(running_total(), torch.randn(4))
    path = planted(case, tmp_path, lambda graph: graph.output.pop(0), lift="state")
    assert errors(check(case, onnx=path)) == [("state", "total")]


def assign_attribute(self, x):
    self.h = self.h * 0.5 + x
    return self.h * 2


def write_through_data(self, x):
    self.linear.bias.data.add_(x)
    return self.linear(x)


def replace_dict_entry(self, cache, x):
    cache["k"] = cache["k"] + x
    return cache["k"] * 2


def return_nothing(self, x):
    self.x.add_(x)


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize(
    ("build", "inputs"),
    [
        (lambda: module(assign_attribute, h=torch.zeros(4)), (torch.randn(4),)),
        (lambda: module(write_through_data, linear=nn.Linear(4, 4)), (torch.randn(4),)),
        (lambda: module(replace_dict_entry), ({"k": torch.randn(4)}, torch.randn(4))),
        (lambda: module(return_nothing, buffers={"x": torch.zeros(4)}), (torch.randn(4),)),
        (lambda: nn.InstanceNorm1d(3, track_running_stats=True), (torch.randn(2, 3, 5),)),
        (lambda: nn.BatchNorm2d(3), (torch.randn(2, 3, 4, 2),)),
    ],
    ids=["attribute", "data", "dict", "nothing", "instance_norm", "batch_norm"],
)
def test_every_way_to_keep_state_is_seen_and_can_be_lifted(build, inputs, exporter):
    case = Case(build, inputs)
    assert not check(case, exporter=exporter).ok
    lifted = check(case, exporter=exporter, lift="state")
    assert lifted.ok, lifted
    assert result(lifted, "state").status == "passed"


def test_a_python_counter_is_named_even_if_it_matters_late():
    def forward(self, x):
        self.calls += 1
        return x * (2 if self.calls == 3 else 1.5)

    (finding,) = check(Case(module(forward, calls=0), torch.randn(4))).findings
    assert finding.code == "state"
    assert "on call 3" in finding.message
    assert "forward changes calls" in finding.message


def test_an_attribute_that_is_only_written_is_not_state():
    def forward(self, x):
        self.last = x * 2
        return self.last + 1

    assert check(Case(module(forward, last=torch.zeros(4)), torch.randn(4))).findings == []


def test_a_dropped_write_that_changed_nothing_is_a_warning():
    report = check(Case(module(lambda self, x: x.relu_() * 2), torch.rand(4)))
    assert [(f.code, f.severity) for f in report.findings] == [("state", "warning")]


def test_a_cache_that_fills_up_is_compared_as_far_as_it_goes():
    def forward(self, x):
        self.cache[self.at] = x
        self.at.add_(1)
        return self.cache.sum(0)

    buffers = {"cache": torch.zeros(2, 4), "at": torch.zeros(1, dtype=torch.int64)}
    state = result(check(Case(module(forward, buffers), torch.randn(1, 4)), lift="state"), "state")
    assert state.status == "passed"
    assert "refuses call 3" in state.reason


def test_a_stateless_model_skips_the_check():
    report = check(ZOO["float32_mlp"], exporter="torchscript")
    assert result(report, "state").status == "skipped"
    assert not codes(report)


@pytest.mark.parametrize(("last", "output_names"), [("total_out", None), ("present", ["y"])])
def test_state_that_comes_last_is_bound_by_name(tmp_path, last, output_names):
    graph = f"""g (float[4] x, float[4] total) => (float[4] y, float[4] {last}) {{
        {last} = Add(total, x)
        y = Add({last}, {last})
    }}"""
    case = Case(running_total(), torch.randn(4), output_names=output_names)
    assert check(case, onnx=written(tmp_path, graph)).findings == []


def test_a_forgotten_eval_is_suggested():
    report = check(Case(nn.BatchNorm1d(3), torch.randn(5, 3)))
    assert all("model.eval()" in f.message for f in report.findings if f.severity == "error")
    assert not report


def test_outputs_that_compared_nothing_do_not_pass_on_a_warning(tmp_path):
    graph = """g (float[4] x, float[4] total) => (float[4] total_out, float[4] extra) {
        total_out = Add(total, x)
        extra = Neg(x)
    }"""

    def accumulate(self, x):
        self.total.add_(x)

    case = Case(module(accumulate, buffers={"total": torch.zeros(4)}), torch.randn(4))
    outputs = result(check(case, onnx=written(tmp_path, graph)), "outputs")
    assert [finding.severity for finding in outputs.findings] == ["warning"]
    assert outputs.status == "skipped"
