"""Conversion options: axes by name, spare inputs, devices, and a model in parts."""

import onnx
import pytest
import torch
from torch import nn
from torch.jit._script import script  # torch 2.16 has no public names for these
from torch.jit._trace import trace

from harness import Case, ExportError, UsageError, export
from tests.support import EXPORTERS, check, codes, errors, module, result

X = torch.randn(2, 3, 4)
NAMES = {"input_names": ["in"], "output_names": ["out"]}


def shapes(artifact):
    return {port.name: port.shape for port in (*artifact.schema.inputs, *artifact.schema.outputs)}


@pytest.mark.parametrize(
    "options", [{}, {"mode": "fake"}, {"exporter": "torchscript"}], ids=["real", "fake", "script"]
)
def test_dynamic_axes_with_numbers_for_names(tmp_path, options):
    model = module(lambda self, x: x.reshape(x.shape[0], -1, 2).tanh())
    axes = {"in": {"0": "batch", "1": "3"}, "out": {0: "rows", 1: "6"}}
    case = Case(model, X, **NAMES, dynamic_axes=axes)
    artifact = export(case, tmp_path / "m.onnx", **options)
    assert shapes(artifact) == {"in": ("batch", 3, 4), "out": ("rows", 6, 2)}
    assert onnx.load(artifact.path).graph.output[0].type.tensor_type.shape.dim[1].dim_value == 6
    assert check(case, onnx=artifact).ok


def test_a_list_of_axes_is_checked_at_other_sizes(tmp_path):
    model = nn.Linear(4, 2)
    case = Case(model, X, dynamic_axes={"input": [0, 1]})
    assert check(case).ok
    static = export(Case(model, X), tmp_path / "m.onnx", "torchscript")
    assert errors(check(case, onnx=static)) == [("shape", "input")]


def test_a_number_for_a_name_in_dynamic_shapes(tmp_path):
    case = Case(nn.Linear(4, 2), X, dynamic_shapes=({0: "n", 1: "3"},))
    assert shapes(export(case, tmp_path / "m.onnx", "torchscript"))["input"] == ("n", 3, 4)


@pytest.mark.parametrize(
    ("axes", "match"),
    [
        ({"inn": [0]}, "dynamic_axes: Unknown input or output 'inn'. Did you mean 'in'"),
        ({"in": {1: "5"}}, "dynamic_axes: axis 1 of input .* its size 3"),
        ({"in": {0: "n", 1: "n"}}, "'n' names one size"),
        ({"in": "batch"}, "must be a dict"),
        ({"out": {3: "n"}}, "has no axis 3"),
        ({"out": {2: "5"}}, "axis 2 cannot be 5"),
    ],
)
def test_bad_dynamic_axes(tmp_path, axes, match):
    with pytest.raises(UsageError, match=match):
        export(Case(nn.Linear(4, 2), X, **NAMES, dynamic_axes=axes), tmp_path / "m", "torchscript")


def test_both_ways_of_giving_axes():
    with pytest.raises(UsageError, match="not both"):
        Case(nn.Linear(4, 2), X, dynamic_shapes=(None,), dynamic_axes={})


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_keys_that_the_model_does_not_take(exporter):
    case = Case(
        module(lambda self, ids, mask: ids - mask),
        kwargs={"labels": X + 1, "mask": X + 2, "ids": X, "text": "unused"},
        input_names=["y", "m", "i"],
        dynamic_axes={name: {0: "batch"} for name in "ymi"},
    )
    report = check(case, exporter=exporter)
    assert (report.ok, report.findings) == (True, [])
    assert "does not take: labels, text" in result(report, "export").reason
    assert list(case.kwargs) == ["labels", "mask", "ids", "text"]


def test_a_misspelt_key_is_not_left_out():
    case = Case(module(lambda self, x, attention_mask=None: x), X, {"atention_mask": X})
    with pytest.raises(UsageError, match="Did you mean 'attention_mask'"):
        check(case)
    with pytest.raises(UsageError, match=r"takes no 'pixels'\. Did you mean 'input'"):
        check(Case(nn.Linear(4, 2), kwargs={"pixels": X}))


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_dict_input_with_keys_that_are_not_read(exporter):
    case = Case(
        module(lambda self, batch: batch["b"] - batch["d"]),
        ({"a": X + 1, "b": X, "c": "text", "d": X * 3},),
        input_names=["a", "b", "d"],
        dynamic_axes={name: {0: "n"} for name in "abd"},
    )
    assert check(case, exporter=exporter).ok


class ReturnsDict(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        hidden = x.tanh() if x.shape[0] > 2 else x.sin()
        return {"logits": self.linear(x), "hidden": hidden}


@pytest.mark.parametrize(
    ("how", "exporter"), [("script", "torchscript"), ("trace", "torchscript"), ("trace", "dynamo")]
)
def test_a_script_module_that_returns_a_dict(how, exporter):
    model = ReturnsDict().eval()
    model = script(model) if how == "script" else trace(model, X, strict=False)
    case = Case(model, X, output_names=["a", "b"], dynamic_axes={"x": {0: "n"}})
    report = check(case, exporter=exporter)
    assert result(report, "outputs").status == "passed", report
    assert report.ok
    assert {w.name for w in result(report, "ties").weights if w.stored_as == (w.name,)} >= {
        "linear.bias"
    }


@pytest.mark.parametrize("is_factory", [False, True])
def test_a_model_on_the_meta_device_exports_fake(tmp_path, is_factory):
    def build():
        return nn.Linear(4, 2, device="meta")

    real = nn.Linear(4, 2)
    case = Case(build if is_factory else build(), X)
    artifact = export(case, tmp_path / "m.onnx", mode="fake", checkpoint=real)
    assert check(Case(real, X), onnx=artifact).ok


def test_inputs_follow_the_model_to_its_device():
    from harness.model.fitting import on_the_models_device
    from harness.model.inputs.call import Call

    away = nn.Linear(4, 2, device="meta")
    call, notes = on_the_models_device(Call((X, X), {}, ("a", "b")), away)
    assert call.args[0] is call.args[1]
    assert (call.args[0].device.type, X.device.type) == ("meta", "cpu")
    assert notes == ("moved the inputs to meta, where the model is",)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_model_on_a_gpu(exporter):
    model = nn.Linear(4, 2).cuda()
    assert check(Case(model, X), exporter=exporter).ok
    assert model.weight.is_cuda


def seq2seq():
    table, mix = nn.Embedding(50, 8), nn.Linear(8, 8)
    return {
        "encoder": module(lambda s, ids: s.norm(s.table(ids)), table=table, norm=nn.LayerNorm(8)),
        "decoder": module(
            lambda s, ids: s.norm(s.mix(s.embed(ids))), embed=table, mix=mix, norm=nn.LayerNorm(8)
        ),
        "cached": module(lambda s, ids: s.mix(s.embed(ids)[:, -1]), embed=table, mix=mix),
    }


def parts_of(modules):
    return {name: Case(part, torch.tensor([[1, 2, 3]])) for name, part in modules.items()}


def test_a_model_in_parts(tmp_path):
    parts = parts_of(seq2seq())
    made = export(parts, tmp_path / "model", "torchscript")
    assert {path.name for path in (tmp_path / "model").iterdir()} == {f"{n}.onnx" for n in parts}
    report = check(parts, onnx=tmp_path / "model")
    assert report.ok
    assert {r.case for r in report.results if r.check == "outputs"} == set(parts)

    across = report.results[-1]
    assert (across.case, across.check) == ("encoder+decoder+cached", "ties")
    assert [(w.name, w.stored_copies, w.wasted_bytes) for w in across.weights] == [
        ("encoder:table.weight", 3, 2 * 50 * 8 * 4),
        ("decoder:mix.weight", 2, 8 * 8 * 4),
        ("decoder:mix.bias", 2, 8 * 4),
    ]
    assert "3,488 bytes" in across.findings[0].message

    wrong = export(parts_of(seq2seq())["cached"], tmp_path / "wrong.onnx", "torchscript")
    report = check(parts, onnx=made | {"cached": wrong})
    assert {r.case for r in report.results if r.status == "failed"} == {"cached"}
    assert codes(report) == {"value"}


def test_parts_from_factories_are_counted_by_value():
    parts = parts_of({name: lambda name=name: seq2seq()[name] for name in ("encoder", "cached")})
    across = check(parts, exporter="torchscript").results[-1]
    assert [weight.aliases for weight in across.weights] == [("cached:embed.weight",)]


def test_a_part_that_fails_leaves_the_folder_as_it_was(tmp_path):
    (tmp_path / "encoder.onnx").write_text("earlier")
    broken = module(lambda self, ids: torch.fft.rfft(ids.float()).abs())
    with pytest.raises(ExportError, match=r"^broken: "):
        export(parts_of(seq2seq() | {"broken": broken}), tmp_path, "torchscript")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("parts", "path", "match"),
    [
        ({}, "out", "is empty"),
        ({"../a": Case(nn.ReLU(), X)}, "out", "becomes a file name"),
        ({"a": nn.ReLU()}, "out", "must be a Case"),
        ({"a": Case(nn.ReLU(), X), "A": Case(nn.ReLU(), X)}, "out", "clash"),
        ({"a": Case(nn.ReLU(), X)}, "out.onnx", "needs a folder"),
    ],
)
def test_bad_parts(tmp_path, parts, path, match):
    with pytest.raises(UsageError, match=match):
        export(parts, tmp_path / path)
