"""Each failure names its stage, its node, the user's line and a remedy that was seen to pass."""

import inspect
from dataclasses import replace

import onnx
import pytest
import torch
from onnxscript import opset18 as op
from torch import nn

from harness import Case, Report, verify
from harness.diagnose import stage, values
from harness.diagnose.nodes import NodeSearch
from models_zoo import faults
from tests.support import ZOO, check, module, planted, read, upstream, write, written

FAULTS = {case.name: case for case in faults.CASES}


def first_finding(name, **options):
    return verify(FAULTS[name], providers=["cpu"], **faults.OPTIONS[name] | options).findings[0]


def line_of(function, text):
    lines, start = inspect.getsourcelines(function)
    number = start + next(index for index, line in enumerate(lines) if text in line)
    return f"{inspect.getsourcefile(function)}:{number}"


@pytest.mark.parametrize(
    ("name", "blamed", "culprit", "remedy"),
    [
        ("length_branch", "capture", None, None),
        ("len_baked_ts", "capture", None, 'exporter="dynamo"'),
        ("python_counter_frozen", "capture", None, None),
        ("avg_pool_divisor_override", "translate", None, None),
        ("sdpa_bool_mask_hidden_row", "translate", None, "opset=23"),
        ("buffer_running_total", "translate", None, 'lift="state"'),
        ("view_dtype_bits", "translate", None, None),
        ("tiny_epsilon_dropped", "optimize", "add_0", "optimize=False"),
        ("two_clamp_chains_one_input", "optimize", "Clip", "optimize=False"),
        ("transposed_matrix_times_vector", "runtime-opt", "MatmulTransposeFusion", "ENABLE_BASIC"),
        ("manual_rms_norm_widening_gain", "runtime-opt", "SimplifiedLayerNorm", "ENABLE_BASIC"),
        ("where_bool", "runtime", None, None),
    ],
)
def test_the_stage_the_pass_and_the_remedy_of_a_real_fault(name, blamed, culprit, remedy):
    findings = upstream(verify(FAULTS[name], providers=["cpu"], **faults.OPTIONS[name]).findings)
    finding = findings[0]
    assert finding.stage == blamed
    assert f"stage   {blamed}: " in finding.message
    for wanted, found in ((culprit, finding.diagnosis.culprit), (remedy, finding.diagnosis.remedy)):
        assert wanted in found if wanted else found is None
    assert ('lift="state"' in finding.message) == (remedy == 'lift="state"')
    assert name == "buffer_running_total" or "models_zoo/faults.py:" in finding.source


class Inner(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, 6)

    def forward(self, x):
        unseen = torch.atan(x).masked_fill(x > -100, 0)
        y = self.linear(x) + unseen
        y = torch.cos(y)
        return y.exp() * 3


def stack():
    return Case(nn.Sequential(nn.Linear(6, 6), Inner(), Inner()).eval(), torch.randn(3, 6))


def mistranslated(case, **gains):
    def scaled(name, gain):
        return lambda x: op.Mul(getattr(op, name.title())(x), op.Constant(value_float=gain))

    table = {getattr(torch.ops.aten, name).default: scaled(name, g) for name, g in gains.items()}
    return check(case, export_options={"custom_translation_table": table}).findings[0]


@pytest.mark.parametrize("slice_bytes", [values.SLICE_BYTES, 600])
def test_the_operator_that_spoils_the_output_is_named_not_a_harmless_one_or_an_heir(
    monkeypatch, slice_bytes
):
    monkeypatch.setattr(values, "SLICE_BYTES", slice_bytes)
    finding = mistranslated(stack(), atan=2.0, cos=1.001)
    assert (finding.stage, finding.node) == ("translate", "node_cos")
    assert (finding.diagnosis.operator, finding.diagnosis.module) == ("aten.cos.default", "1")
    assert finding.source == line_of(Inner.forward, "torch.cos")
    shares = {point.node: point.share for point in finding.diagnosis.trail}
    assert shares["node_linear"] < 1 < min(shares["node_cos"], shares["node_exp"])


def test_slices_bound_what_is_fetched_at_once(monkeypatch):
    fetched, evaluate = [], values.Graph.evaluate

    def counting(self, names, *args):
        fetched.append(len(names))
        return evaluate(self, names, *args)

    monkeypatch.setattr(values, "SLICE_BYTES", 600)
    monkeypatch.setattr(values.Graph, "evaluate", counting)
    assert max(fetched, default=0) == 0 < len(mistranslated(stack(), cos=1.001).diagnosis.trail)
    assert 0 < max(fetched) <= 4


def second_cos_becomes_sin(graph):
    node = [node for node in graph.node if node.op_type == "Cos"][1]
    node.op_type, node.name = "Sin", node.name.replace("node_cos_1", "planted")


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("is_anonymous", [False, True])
def test_a_node_planted_in_a_finished_file(tmp_path, exporter, is_anonymous):
    case = stack()
    path = planted(case, tmp_path, second_cos_becomes_sin, exporter=exporter)
    if is_anonymous:
        model = onnx.load(path)
        model.producer_name = ""
        for node in model.graph.node:
            del node.metadata_props[:]
        onnx.save(model, path)
    finding = check(case, onnx=path).findings[0]
    assert finding.node == {"dynamo": "planted", "torchscript": "/2/Cos"}[exporter]
    assert (finding.source, finding.diagnosis.module) == (line_of(Inner.forward, "torch.cos"), "2")
    assert finding.stage is None
    assert "undecided: the file itself is wrong" in finding.message
    assert (finding.diagnosis.remedy is None) == is_anonymous


def test_a_weight_that_is_slightly_off_is_blamed_on_its_reader(tmp_path):
    def plant(graph):
        write(graph, "blocks.1.mlp.0.bias", read(graph, "blocks.1.mlp.0.bias") * 1.001)

    path = planted(ZOO["bert_encoder"], tmp_path, plant, exporter="torchscript")
    finding = check(ZOO["bert_encoder"], onnx=path, checks=["outputs"]).findings[0]
    assert finding.node == "/blocks.1/mlp/mlp.0/Add"
    assert finding.diagnosis.module == "blocks.1.mlp.0"


def test_a_failed_capture_names_the_users_line():
    def forward(self, x):
        return x * 2 if x.sum() > 0 else x

    finding = check(Case(module(forward), torch.ones(3))).findings[0]
    assert (finding.code, finding.stage) == ("export-error", "capture")
    assert finding.source == line_of(forward, "x.sum()")
    assert finding.diagnosis.remedy == 'export with exporter="torchscript"'
    # With generated inputs, the trace is seen to fix the branch, so it is no remedy.
    finding = check(Case(module(forward), torch.ones(3)), examples=None).findings[0]
    assert finding.diagnosis is None


def test_a_duplicated_tie_has_a_stage():
    finding = check(ZOO["tied_lm"], exporter="torchscript", checks=["ties"]).findings[0]
    assert (finding.code, finding.stage) == ("tie", "optimize")
    assert finding.diagnosis.remedy == "export with do_constant_folding=False"


@pytest.mark.parametrize(
    ("forward", "x"),
    [
        (lambda self, x: x.all(-1), torch.tensor(2.0)),  # only folding shows the checker its flaw
        (lambda self, x: x.std(0), torch.zeros(0, 5)),  # onnx.reference is right by luck
    ],
)
def test_a_wrong_translation_is_not_blamed_on_a_later_stage(forward, x):
    findings = upstream(check(Case(module(forward), x)).findings)
    assert findings[0].stage == "translate"


def test_the_error_map_shows_where(tmp_path):
    path = written(
        tmp_path,
        "g (float[2,3] x) => (float[2,3] y) <float[2,3] c = {0,0,0,0,0,5}> { y = Add(x, c) }",
    )
    finding = check(Case(nn.Identity(), torch.rand(2, 3)), onnx=path).findings[0]
    assert (finding.diagnosis.shape, finding.diagnosis.error_map) == ((2, 3), ("000", "009"))


def test_a_passing_run_exports_once():
    traces = []
    model = module(lambda self, x: traces.append(torch.jit.is_tracing()) or x * 2)
    assert verify(Case(model, torch.randn(3)), exporter="torchscript").ok
    assert sum(traces) == 1


@pytest.fixture(scope="module")
def plain():
    return first_finding("len_baked_ts", diagnose=False)


def test_a_diagnosis_out_of_time_leaves_the_finding_intact(plain):
    finding = first_finding("len_baked_ts", diagnose=1e-9)
    assert replace(finding, rows=plain.rows) == plain
    assert finding.message.startswith(plain.message)
    assert "s were up" in finding.message


def test_a_diagnosis_that_fails_leaves_the_finding_intact(plain, monkeypatch, tmp_path):
    def broken(*args):
        raise MemoryError("planted")

    monkeypatch.setattr(stage, "stage_of", broken)
    monkeypatch.setattr(NodeSearch, "find", broken)
    (tmp_path / "file").touch()
    finding = first_finding("len_baked_ts", bundles=tmp_path / "file")
    assert replace(finding, rows=plain.rows, diagnosis=None) == plain
    assert finding.message.startswith(plain.message)
    assert "the stage and the node: MemoryError: planted" in finding.message
    assert "the reproducer: FileExistsError" in finding.message


def test_a_diagnosis_survives_the_json_report(tmp_path):
    report = verify(FAULTS["row_alias_update_ts"], exporter="torchscript")
    report.save(tmp_path / "report.json")
    assert Report.load(tmp_path / "report.json") == report
    assert report.findings[0].diagnosis.trail


def test_the_line_is_that_of_a_helper_function():
    def helper(x):
        y = x + 1
        return y.cos()

    finding = mistranslated(Case(module(lambda self, x: helper(x) * 2), torch.randn(4)), cos=1.1)
    assert finding.source == line_of(helper, "y.cos()")


def test_a_missing_kernel_is_the_runtimes_even_where_onnx_reference_is_inexact():
    findings = check(Case(nn.GELU(), torch.randn(4).double()), opset=18).findings
    assert [(f.code, f.stage) for f in findings] in ([("load-error", "runtime")], [])


def test_a_fixed_branch_names_its_first_node_and_cuts_none_out(tmp_path):
    model = module(lambda self, x: x.relu() * 2 if len(x) > 20 else x.tanh() + 1)
    case = Case(model, torch.randn(4), dynamic_shapes=({0: "n"},))
    finding = verify(case, exporter="torchscript", bundles=tmp_path).findings[0]
    assert (finding.stage, finding.diagnosis.span[0]) == ("capture", "/Tanh")
    assert not list(tmp_path.glob("*/node"))


def test_a_file_that_divides_an_integer_by_zero_is_not_the_runtimes_fault():
    model, empty = module(lambda self, x: x.roll(-6, -1)), torch.zeros(0)
    case = Case(model, torch.ones(3), dynamic_shapes=({0: "n"},), samples=[(empty,)])
    errors = upstream([f for f in check(case).findings if f.code == "run-error"])
    assert errors[0].stage == "translate"
