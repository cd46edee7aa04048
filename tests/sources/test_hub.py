"""Faults in pretrained models. These download, so they run only with --parity-hub."""

import pytest
import torch

from harness import Case, attach_weights, export, fix, repair
from tests.support import check, codes, errors, planted, result


@pytest.fixture
def hub(request):
    if not request.config.option.parity_hub:
        pytest.skip("needs --parity-hub")
    from models_zoo.hub import CASES

    return {case.name: case for case in CASES}


def test_torchscript_stores_the_embedding_of_distilgpt2_twice(hub):
    report = check(hub["distilgpt2"], exporter="torchscript", checks=["ties"])
    assert errors(report) == [("tie", "transformer.wte.weight")]
    assert sum(weight.wasted_bytes for weight in result(report, "ties").weights) == 50257 * 768 * 4
    assert "154.4 MB" in report.findings[0].message


def test_a_wrong_epsilon_in_minilm(hub, tmp_path):
    def plant(graph):
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.name == "epsilon":
                    attribute.f = 1e-5

    path = planted(hub["minilm"], tmp_path, plant, exporter="torchscript")
    assert codes(check(hub["minilm"], onnx=path, checks=["outputs"])) == {"value"}


def test_repair_stores_it_once(hub, tmp_path):
    case = hub["distilgpt2"]
    path = export(case, tmp_path / "m.onnx", "torchscript").path
    assert repair(case, path, path, examples=0).ok
    assert path.stat().st_size <= 330e6


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_repair_gives_minilm_every_name(hub, tmp_path, exporter):
    case = hub["minilm"]
    path = export(case, tmp_path / "m.onnx", exporter).path
    weights = result(repair(case, path, path, examples=0), "ties").weights
    kept = {weight.name for weight in weights if weight.fate == "kept"}
    assert kept >= dict(case.model().named_parameters()).keys()


def test_a_fake_distilgpt2_takes_the_hubs_file(hub, tmp_path):
    from huggingface_hub import hf_hub_download

    bare = export(hub["distilgpt2"], tmp_path / "m.onnx", mode="fake")
    file = hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    assert check(hub["distilgpt2"], onnx=attach_weights(bare, file, tmp_path / "full.onnx")).ok


def test_fix_mends_distilgpt2_padded_on_the_left(hub, tmp_path):
    whole = hub["distilgpt2"]
    inputs = {name: tensor.flip(1) for name, tensor in whole.kwargs.items()}
    case = Case(whole.model, kwargs=inputs, dynamic_shapes=whole.dynamic_shapes)
    result = fix(case, tmp_path / "m.onnx", providers=["cpu"])
    assert result.ok, result
    assert result.steps


def test_fix_mends_t5_with_its_default_attention(hub, tmp_path):
    import transformers

    name = "google-t5/t5-small"
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, use_cache=False).eval()
    tokenize = transformers.AutoTokenizer.from_pretrained(name)
    inputs = dict(tokenize(["In German: Good day", "Yes"], padding=True, return_tensors="pt"))
    shapes = {name: {0: "batch", 1: "length"} for name in inputs}
    inputs["decoder_input_ids"] = torch.tensor([[0, 1756, 35], [0, 2215, 5]])
    shapes["decoder_input_ids"] = {0: "batch", 1: "steps"}
    result = fix(Case(model, kwargs=inputs, dynamic_shapes=shapes), tmp_path / "m.onnx")
    assert result.ok, result
    assert result.steps
