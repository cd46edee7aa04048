import json

import onnx
import pytest
from onnx import helper

from harness import UsageError, export, hf_case
from tests.small_models import WORDS, saved
from tests.support import check

transformers = pytest.importorskip("transformers")
from harness.sources.hub.genai import config_in  # noqa: E402


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"num_hidden_layers": "2"}, "num_hidden_layers must be a whole number"),
        ({"outputs": {"logits": None}}, "logits must be a name, not None"),
        ({"filename": "../model.onnx"}, "outside its folder"),
    ],
)
def test_a_wrong_setting_is_named(change, cause, tmp_path):
    decoder = {"filename": "model.onnx", "num_hidden_layers": 2} | change
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": {"decoder": decoder}}))
    with pytest.raises(UsageError, match=cause):
        config_in(tmp_path)


@pytest.fixture
def plain_folder(tmp_path):
    """As Olive writes one with the dynamo exporter: no fused attention."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        **sizes, num_attention_heads=2, vocab_size=len(WORDS), initializer_range=0.3
    )
    model = saved(tmp_path / "model", transformers.LlamaForCausalLM(config))
    (folder := tmp_path / "olive").mkdir()
    export(hf_case(model), folder / "model.onnx")

    def errors_with(logits="logits"):
        decoder = {"filename": "model.onnx", "num_hidden_layers": 1, "outputs": {"logits": logits}}
        (folder / "genai_config.json").write_text(json.dumps({"model": {"decoder": decoder}}))
        report = check(hf_case(model, onnx=folder)["model"], diagnose=False)
        return {finding.cause for finding in report.findings if finding.severity == "error"}

    return folder / "model.onnx", errors_with


def test_plain_attention_has_no_contract_and_must_have_the_configured_names(plain_folder):
    path, errors_with = plain_folder
    assert not errors_with()
    assert errors_with(logits="scores") == {"not-as-configured"}

    model = onnx.load(path)
    for node in model.graph.node:
        node.input[:] = ["ones" if name == "attention_mask" else name for name in node.input]
    model.graph.node.insert(0, helper.make_node("Max", ["attention_mask", "one"], ["ones"]))
    model.graph.initializer.append(helper.make_tensor("one", onnx.TensorProto.INT64, [], [1]))
    onnx.save(model, path)
    assert "wrong-value" in errors_with()
