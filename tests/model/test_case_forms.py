"""Every form of model, input and output that a Case accepts."""

import collections
import dataclasses
import threading

import onnx
import pytest
import torch
from torch import nn
from torch.jit._script import script  # torch 2.16 has no public names for these
from torch.jit._trace import trace

from harness import Case, ExportError, export
from tests.support import EXPORTERS, ZOO, check, codes, errors, module, result, running_total

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Batch:
    a: torch.Tensor
    b: torch.Tensor


class Scriptable(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x, gain: int = 2):
        return [self.linear(x) * gain, x + 1]


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_traced_module(exporter):
    traced = trace(nn.Linear(4, 2), torch.randn(3, 4))
    report = check(Case(traced, torch.randn(3, 4), dynamic_shapes=({0: "n"},)), exporter=exporter)
    assert result(report, "outputs").status == "passed"


def test_a_scripted_module_with_a_default_and_a_list_output(tmp_path):
    case = Case(script(Scriptable()), torch.randn(3, 4))
    assert result(check(case, exporter="torchscript"), "outputs").status == "passed"
    other = export(Case(script(Scriptable()), case.args), tmp_path / "m.onnx", "torchscript")
    assert errors(check(case, onnx=other)) == [("value", "output.0")]


def test_a_pt2_file_brings_its_inputs_axes_and_ties(tmp_path):
    tied = ZOO["tied_lm"]
    batch = torch.export.Dim("batch", max=3)
    program = torch.export.export(tied.model(), tied.args, dynamic_shapes=({0: batch},))
    torch.export.save(program, tmp_path / "tied.pt2")
    report = check(Case(tmp_path / "tied.pt2"), modes=["real", "fake"])
    assert codes(report) == {"tie"}
    assert {(r.case, r.status) for r in report.results if r.check == "outputs"} == {
        ("tied", "passed")
    }

    static = export(tied, tmp_path / "static.onnx")
    assert ("shape", "ids") in errors(check(Case(tmp_path / "tied.pt2"), onnx=static))


def test_a_stateful_exported_program():
    program = torch.export.export(running_total(), (torch.randn(4),))
    assert errors(check(Case(program))) == [("state", "total")]
    assert check(Case(program), lift="state", modes=["real", "fake"]).ok
    assert not program.state_dict["total"].any()


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize(
    "case",
    [
        Case(
            module(lambda s, i: i.a - i.b),
            (Batch(torch.randn(2), torch.randn(2)),),
            name="dataclass",
        ),
        Case(
            module(lambda s, i: i.a - i.b),
            (Pair(torch.randn(2), torch.randn(2)),),
            name="namedtuple",
        ),
        Case(
            module(lambda s, *args, **kwargs: args[0] - args[1] * kwargs["z"]),
            (torch.randn(3), torch.randn(3)),
            {"z": torch.randn(3)},
            name="variadic",
            dynamic_shapes=({0: "n"},) * 3,
        ),
        Case(
            module(lambda s, x: (x * 2, x.shape[0])),
            torch.randn(3, 4),
            name="size_output",
            dynamic_shapes=({-2: "n"},),
        ),
        Case(module(lambda s: s.w * 2, w=nn.Parameter(torch.randn(3))), name="no_inputs"),
        Case(module(lambda s, x: x * 2), torch.tensor(1.3), name="rank_0"),
        Case(nn.Linear(4, 2), torch.randn(4, 3, requires_grad=True).t() * 2, name="strided"),
        Case(module(lambda s, x: x * 2, lock=threading.Lock()), torch.randn(2), name="lock"),
    ],
    ids=lambda case: case.name,
)
def test_unusual_signatures(case, exporter):
    report = check(case, exporter=exporter)
    assert result(report, "outputs").status == "passed", report


def test_complex_inputs_and_weights():
    model = module(lambda self, x: x * self.w, w=nn.Parameter(torch.randn(3, dtype=torch.cfloat)))
    report = check(Case(model, torch.randn(3, dtype=torch.cfloat)), modes=["real", "fake"])
    assert result(report, "modes").status == "passed"
    assert report.ok


def test_padding_is_compared_with_unfused_attention():
    encoder = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1
    ).eval()
    padding = torch.arange(5) > torch.tensor([[4], [2]])
    assert check(Case(encoder, torch.randn(2, 5, 8), {"src_key_padding_mask": padding})).ok


def plain_torchscript(model, args, kwargs, path):
    torch.onnx.export(model, args, path, kwargs=kwargs, dynamo=False)


@pytest.mark.parametrize(
    "case",
    [
        ZOO["unused_input"],
        ZOO["none_input"],
        Case(module(lambda self, x, k, y: x * k - y), (torch.randn(2), 3, torch.randn(2))),
        Case(module(lambda self, a, b: a - b), kwargs={"b": torch.randn(2), "a": torch.randn(2)}),
    ],
    ids=["unused", "none", "number", "keywords"],
)
def test_a_file_with_made_up_input_names_is_bound_by_position(case):
    outputs = result(check(case, exporter=plain_torchscript), "outputs")
    assert (outputs.exporter, outputs.status) == ("plain_torchscript", "passed")


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("lift", [None, "all"])
def test_names_opset_and_options_reach_the_file(tmp_path, exporter, lift):
    case = Case(nn.Linear(64, 64), torch.randn(2, 64), input_names=["in"], output_names=["out"])
    options = {"external_data": True}
    artifact = export(case, tmp_path / "new" / "m.onnx", exporter, "real", 19, lift, None, options)
    model = onnx.load(artifact.path)
    assert (model.graph.input[-1].name, model.graph.output[0].name) == ("in", "out")
    assert model.opset_import[0].version == 19
    assert lift or artifact.path.with_name("m.onnx.data").stat().st_size >= 64 * 64 * 4
    assert check(case, onnx=artifact.path).ok


def test_the_stock_file_is_the_exporters_own(tmp_path):
    model, x = nn.Linear(4, 2).eval(), torch.randn(3, 4)
    theirs = torch.onnx.export(model, (x,), dynamo=True, verbose=False).model_proto
    ours = onnx.load(export(Case(model, x), tmp_path / "m.onnx").path)
    for graph in (theirs.graph, ours.graph):
        for node in graph.node:
            del node.metadata_props[:]  # stack traces, which name the caller
    assert ours == theirs


def test_a_verdict_does_not_depend_on_earlier_exports():
    assert check(ZOO["lstm"]).ok
    assert result(check(ZOO["lstm_dynamic_length"], checks=["export"]), "export").status == "passed"


def test_export_raises_when_there_is_no_file(tmp_path):
    with pytest.raises(ExportError, match="fft_rfft") as raised:
        export(ZOO["complex_output"], tmp_path / "m.onnx", "torchscript")
    assert raised.value.finding.code == "export-error"
    assert list(tmp_path.iterdir()) == []
