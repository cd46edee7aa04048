"""`repair`: ties, names, and what it takes to replace a file."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

from harness import Case, UsageError, export, repair
from harness.fixing import repairing
from tests.support import (
    EXPORTERS,
    ZOO,
    check,
    codes,
    errors,
    module,
    planted,
    read,
    rename,
    result,
    running_total,
    write,
    written,
)

TORCHSCRIPT = {"exporter": "torchscript"}


def mended(case, source, folder, **options):
    return repair(case, source, folder / "out.onnx", providers=["cpu"], examples=0, **options)


def stored(folder):
    graph = onnx.load(folder / "out.onnx").graph
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}


def assert_named(folder, model):
    """Each parameter is stored once, under one of its names, in its own value and shape."""
    tensors, state = stored(folder), model.state_dict()
    names = tensors.keys() & state.keys()
    assert len({state[name].data_ptr() for name in names}) == len(names)
    assert len(names) == len({parameter.data_ptr() for parameter in model.parameters()})
    for name in names:
        np.testing.assert_array_equal(tensors[name], state[name].numpy(), strict=True)


def built(name):
    return Case(ZOO[name].model(), ZOO[name].args)


def forget_scopes(graph):
    for number, node in enumerate(graph.node):
        node.name = f"n{number}"
        del node.metadata_props[:]


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", ["tied_lm", "three_aliases", "shared_block", "equal_but_untied"])
def test_each_weight_is_stored_once_under_its_name(tmp_path, name, exporter):
    case = built(name)
    source = export(case, tmp_path / "in.onnx", exporter).path
    before = source.read_bytes()
    report = mended(case, source, tmp_path)
    assert (report.ok, report.findings) == (True, [])
    assert_named(tmp_path, case.model)
    assert source.read_bytes() == before


def test_a_second_repair_changes_nothing(tmp_path):
    case = built("tied_lm")
    report = mended(case, export(case, tmp_path / "in.onnx", **TORCHSCRIPT), tmp_path)
    assert "re-tied 1 of" in result(report, "export").reason
    once = (tmp_path / "out.onnx").read_bytes()
    assert mended(case, tmp_path / "out.onnx", tmp_path).ok
    assert (tmp_path / "out.onnx").read_bytes() == once


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_equal_weights_go_to_their_own_readers(tmp_path, exporter):
    model = nn.Sequential(
        nn.Embedding(9, 4),
        nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 9, bias=False)),
        nn.Sequential(nn.Linear(9, 4), nn.LayerNorm(4), nn.Linear(4, 9, bias=False)),
    )
    model[1][1].weight = model[0].weight
    model[2][2].weight.data.copy_(model[0].weight)
    case = Case(model, torch.tensor([[1, 2]]))
    assert mended(case, export(case, tmp_path / "in.onnx", exporter), tmp_path).findings == []
    assert_named(tmp_path, model)

    # The names are right only if the file follows the model when the values part.
    file = onnx.load(tmp_path / "out.onnx")
    for tensor in model.state_dict().values():
        tensor.normal_()
    for name in stored(tmp_path).keys() & model.state_dict().keys():
        write(file.graph, name, model.state_dict()[name])
    onnx.save(file, tmp_path / "out.onnx")
    assert check(case, onnx=tmp_path / "out.onnx").ok


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_the_equal_weights_of_a_fresh_transformer_are_parted(tmp_path, exporter):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    case = Case(model, torch.randn(2, 3, 8))
    assert mended(case, export(case, tmp_path / "in.onnx", exporter), tmp_path).findings == []
    assert_named(tmp_path, model)


@pytest.mark.parametrize("pattern", ["val_{}", "_param_constant{}", "arg{}_1"])
def test_made_up_names(tmp_path, pattern):
    def plant(graph):
        rename(graph, {t.name: pattern.format(i) for i, t in enumerate(graph.initializer)})
        forget_scopes(graph)

    case = built("float32_mlp")
    assert mended(case, planted(case, tmp_path, plant, **TORCHSCRIPT), tmp_path).findings == []
    assert_named(tmp_path, case.model)


def test_traded_names_and_a_name_that_a_node_has(tmp_path):
    def plant(graph):
        rename(graph, {"a.b_c": "w", "a_b.c": "a.b_c", graph.node[0].output[0]: "a_b.c"})

    case = built("dots_and_underscores")
    assert mended(case, planted(case, tmp_path, plant, **TORCHSCRIPT), tmp_path).findings == []
    assert_named(tmp_path, case.model)


TABLE = torch.tensor([[0.5, 1.5, 2.5], [3.5, 4.5, 5.5]])
PLAIN = "float[2, 3] {0.5, 1.5, 2.5, 3.5, 4.5, 5.5}"
FLIPPED = "float[3, 2] {0.5, 3.5, 1.5, 4.5, 2.5, 5.5}"


def as_initializer(name, tensor):
    kind, _, values = tensor.partition(" {")
    return f"{kind} {name} = {{{values}"


def tied_table(forward):
    table = nn.Parameter(TABLE.clone())
    return module(forward, a=table, b=table)


def assert_table_is_stored_once(report, folder):
    assert report.ok, report
    assert (folder / "out.onnx").read_bytes().count(np.float32(5.5).tobytes()) == 1
    np.testing.assert_array_equal(stored(folder)["a"], TABLE)


@pytest.mark.parametrize("flag", [True, False])
def test_copies_in_subgraphs(tmp_path, flag):
    model = tied_table(lambda self, x, flag: (x @ self.a.t()) * (1 if flag else -1))
    source = written(
        tmp_path,
        f"""g (float[1, 3] x, bool flag) => (float[1, 2] y) {{
            y = If(flag) <
                then_branch = t () => (float[1, 2] p) <{as_initializer("w", PLAIN)}> {{
                    p = Gemm <transB = 1> (x, w)
                }},
                else_branch = e () => (float[1, 2] q) {{
                    a = Constant <value = {FLIPPED}> ()
                    r = Gemm(x, a)
                    q = Neg(r)
                }}>
        }}""",
    )
    case = Case(model, (torch.randn(1, 3), torch.tensor(flag)))
    assert codes(check(case, onnx=source)) == {"tie"}
    assert_table_is_stored_once(mended(case, source, tmp_path), tmp_path)


def test_copies_that_are_reshaped_returned_or_listed_as_inputs(tmp_path):
    model = tied_table(lambda self, x: (x * self.a.t().flatten(), self.b.t()))
    flat = as_initializer("u", FLIPPED.replace("3, 2", "6"))
    source = written(
        tmp_path,
        f"""g (float[6] x, float[6] u) => (float[6] y, float[3, 2] z)
        <{flat}, {as_initializer("z", FLIPPED)}> {{ y = Mul(x, u) }}""",
    )
    assert_table_is_stored_once(mended(Case(model, torch.randn(6)), source, tmp_path), tmp_path)
    graph = onnx.load(tmp_path / "out.onnx").graph
    assert [value.name for value in (*graph.input, *graph.output)] == ["x", "a", "y", "z"]


def test_a_copy_in_a_function(tmp_path):
    source = written(
        tmp_path,
        f"""g (float[1, 2] x) => (float[1, 2] y) <{as_initializer("a", PLAIN)}> {{
            h = MatMul(x, a)
            y = local.head(h)
        }}
        <domain: "local", opset_import: ["" : 18]>
        head (h) => (y) {{
            w = Constant <value = {FLIPPED}> ()
            y = MatMul(h, w)
        }}""",
    )
    file = onnx.load(source)
    file.opset_import.append(helper.make_opsetid("local", 1))
    onnx.save(file, source)
    case = Case(tied_table(lambda self, x: x @ self.a @ self.b.t()), torch.randn(1, 2))
    assert_table_is_stored_once(mended(case, source, tmp_path), tmp_path)


def test_a_tie_through_a_transposed_view(tmp_path):
    model = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 4))
    model[1].weight = nn.Parameter(model[0].weight.detach().t())
    case = Case(model, torch.randn(2, 4))
    assert mended(case, export(case, tmp_path / "in.onnx", **TORCHSCRIPT), tmp_path).ok
    assert_named(tmp_path, model)


def test_a_port_keeps_a_name_that_a_weight_has_too(tmp_path):
    source = written(
        tmp_path,
        f"g (float[2, 3] a) => (float[2, 3] y) <{as_initializer('w', PLAIN)}> {{y=Mul(a,w)}}",
    )
    case = Case(tied_table(lambda self, a: a * self.a), torch.randn(2, 3))
    assert mended(case, source, tmp_path).ok
    assert list(stored(tmp_path)) == ["b"]


def test_a_tie_that_cannot_be_told_from_an_equal_weight_is_reported(tmp_path):
    model = tied_table(lambda self, x: x * self.a - x.flip(0) * self.b + self.c)
    model.c = nn.Parameter(TABLE.clone())
    tensors = ", ".join(as_initializer(name, PLAIN) for name in ("a", "v", "w"))
    source = written(
        tmp_path,
        f"""g (float[2, 3] x) => (float[2, 3] y) <{tensors}, int64[2] rows = {{1, 0}}> {{
            p = Mul(x, a)  f = Gather(x, rows)  q = Mul(f, v)  d = Sub(p, q)  y = Add(d, w)
        }}""",
    )
    report = mended(Case(model, torch.randn(2, 3)), source, tmp_path)
    assert errors(report) == [("tie", "a")]
    assert any("a, b cannot be re-tied: v equals" in f.message for f in report.findings)
    assert {"a", "v", "w"} <= stored(tmp_path).keys()


def test_a_scaled_copy_of_a_tie_is_reported(tmp_path):
    case = Case(tied_table(lambda self, x: x @ self.a @ (self.b.t() * 0.3)), torch.randn(1, 2))
    report = mended(case, export(case, tmp_path / "in.onnx"), tmp_path)
    assert [(f.code, f.severity) for f in report.findings] == [("tie", "warning")]
    assert "cannot be re-tied: the exporter scaled or cast it" in report.findings[0].message


def test_a_folded_tensor_gives_up_the_name_and_a_dropped_bias_returns(tmp_path):
    model = nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3), nn.Flatten(), nn.Linear(6, 2))
    model[1].running_var.uniform_(2, 3)
    nn.init.zeros_(model[3].bias)
    case = Case(model.eval(), torch.randn(2, 2, 2))
    source = export(case, tmp_path / "in.onnx").path
    assert "3.bias" not in {tensor.name for tensor in onnx.load(source).graph.initializer}
    assert mended(case, source, tmp_path).ok
    assert stored(tmp_path).keys() & model.state_dict().keys() == {"3.weight", "3.bias"}


def test_a_constant_does_not_become_the_weight_that_it_equals(tmp_path):
    model = module(lambda self, x: self.norm(x).maximum(torch.ones(4)), norm=nn.LayerNorm(4))
    case = Case(model, torch.randn(2, 4))
    assert mended(case, export(case, tmp_path / "in.onnx", **TORCHSCRIPT), tmp_path).ok
    nodes = onnx.load(tmp_path / "out.onnx").graph.node
    assert sum("norm.weight" in node.input for node in nodes) == 1


def test_lifted_inputs_get_their_names_and_their_tie(tmp_path):
    program = torch.export.export(tied_table(lambda s, x: x * s.a - s.b), (torch.randn(2, 3),))
    inputs = ", ".join(f"float[2, 3] arg{number}_1" for number in range(3))
    source = written(
        tmp_path,
        f"g ({inputs}) => (float[2, 3] y) {{ p = Mul(arg2_1, arg0_1) y = Sub(p, arg1_1) }}",
    )
    assert codes(check(Case(program), onnx=source)) == {"tie"}
    assert mended(Case(program), source, tmp_path).ok
    assert [value.name for value in onnx.load(tmp_path / "out.onnx").graph.input] == ["a", "arg2_1"]


def test_ties_only_stays_smaller_when_quantized(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    model = nn.Sequential(nn.Embedding(500, 64), nn.Linear(64, 64), nn.Linear(64, 500))
    model[2].weight = model[0].weight
    case = Case(model, torch.tensor([[1, 2]]))
    source = export(case, tmp_path / "in.onnx", **TORCHSCRIPT).path
    assert mended(case, source, tmp_path, names=False).ok
    assert "1.weight" not in stored(tmp_path)
    sizes = []
    for path in (source, tmp_path / "out.onnx"):
        quantize_dynamic(path, path)
        sizes.append(path.stat().st_size)
    assert sizes[0] - sizes[1] > 30_000


def test_a_fault_that_the_file_had_is_reported_and_does_not_block(tmp_path):
    case = Case(running_total(), torch.randn(4))
    assert codes(mended(case, export(case, tmp_path / "in.onnx"), tmp_path)) == {"state"}
    assert (tmp_path / "out.onnx").exists()


def test_a_frozen_axis_is_reported_and_does_not_block(tmp_path):
    case = built("tied_lm")
    source = export(case, tmp_path / "in.onnx", **TORCHSCRIPT)
    dynamic = Case(case.model, case.args, dynamic_shapes=({0: "batch"},))
    assert errors(mended(dynamic, source, tmp_path)) == [("shape", "ids")]
    assert_named(tmp_path, case.model)


def test_damage_to_a_weight_is_not_renamed_away(tmp_path):
    def plant(graph):
        write(graph, "weight", np.vstack([read(graph, "weight")[:-1], np.zeros((1, 4), "f")]))

    case = Case(nn.Embedding(20, 4), torch.tensor([[1, 2, 3]]))
    report = mended(case, planted(case, tmp_path, plant, **TORCHSCRIPT), tmp_path)
    assert ("value", "weight") in errors(report)


def assert_untouched(folder):
    assert (folder / "out.onnx").read_text() == "earlier"
    assert {path.name for path in folder.iterdir()} == {"in.onnx", "out.onnx"}


def test_the_file_of_another_model_replaces_nothing(tmp_path):
    x = torch.randn(2, 4)
    source = export(Case(nn.Linear(4, 4), x), tmp_path / "in.onnx", **TORCHSCRIPT)
    (tmp_path / "out.onnx").write_text("earlier")
    report = mended(Case(nn.Linear(4, 4), x), source, tmp_path)
    assert not report.ok
    assert "out.onnx was not written: in.onnx itself fails" in report.findings[0].message
    assert_untouched(tmp_path)


def test_a_fault_of_the_repair_replaces_nothing(tmp_path, monkeypatch):
    def faulty(graph, *arguments):
        done = mend(graph, *arguments)
        next(node for node in graph.graph if node.op_type == "Tanh").op_type = "Relu"
        return done

    mend, case = repairing.repair_graph, built("tied_lm")
    monkeypatch.setattr(repairing, "repair_graph", faulty)
    (tmp_path / "out.onnx").write_text("earlier")
    report = mended(case, export(case, tmp_path / "in.onnx", **TORCHSCRIPT), tmp_path)
    assert "has a value error in output that in.onnx has not" in report.findings[0].message
    assert_untouched(tmp_path)


def test_an_interrupt_replaces_nothing(tmp_path):
    def forward(self, x):
        if any(tmp_path.glob(".parity-*/out.onnx")):
            raise KeyboardInterrupt
        return x * self.a

    case = Case(tied_table(forward), torch.randn(2, 3))
    (tmp_path / "out.onnx").write_text("earlier")
    source = export(case, tmp_path / "in.onnx", **TORCHSCRIPT)
    with pytest.raises(KeyboardInterrupt):
        mended(case, source, tmp_path)
    assert_untouched(tmp_path)


def test_in_place_with_external_data(tmp_path):
    case, data = built("tied_lm"), tmp_path / "out.onnx.data"
    source = export(case, tmp_path / "out.onnx", **TORCHSCRIPT, external_data=True)
    before = data.stat().st_size
    assert mended(case, source, tmp_path).ok
    assert data.stat().st_size == before // 2
    assert check(case, onnx=source.path).ok


def test_the_data_of_the_input_is_never_replaced(tmp_path):
    case = built("tied_lm")
    first = export(case, tmp_path / "out.onnx", **TORCHSCRIPT, external_data=True)
    with pytest.raises(UsageError, match=r"out\.onnx\.data: it is an input"):
        mended(case, first.path.rename(tmp_path / "in.onnx"), tmp_path)
    assert codes(check(case, onnx=tmp_path / "in.onnx")) == {"tie"}


def test_misuse(tmp_path):
    case = ZOO["tied_lm"]
    bare = export(case, tmp_path / "in.onnx", mode="fake")
    for options, match in [
        ({}, "attach_weights first"),
        ({"checks": ["ties"]}, "runs every check"),
        ({"strickt": True}, "Did you mean 'strict'"),
        ({"external_data": "many"}, "Unknown external_data"),
    ]:
        with pytest.raises(UsageError, match=match):
            mended(case, bare, tmp_path, **options)
