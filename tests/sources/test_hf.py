"""`hf:` targets, on tiny models in local folders."""

import json
from pathlib import Path

import pytest
import torch

from harness import UsageError, export, hf_case
from harness.cli import main
from tests.small_models import SMALL, WORDS, saved
from tests.support import check, codes, errors, planted, result, written

transformers = pytest.importorskip("transformers", minversion="5")


@pytest.fixture
def bert(tmp_path):
    config = transformers.BertConfig(vocab_size=len(WORDS), **SMALL)
    return saved(tmp_path / "bert", transformers.BertModel(config))


@pytest.fixture
def llama(tmp_path):
    config = transformers.LlamaConfig(vocab_size=len(WORDS), initializer_range=0.5, **SMALL)
    return saved(tmp_path / "llama", transformers.LlamaForCausalLM(config))


def test_an_encoder_from_the_command_with_its_own_file(bert, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["export", "hf:bert", "m.onnx"]) == 0
    assert main(["verify", "./bert", "--onnx", "m.onnx", "--examples", "4"]) == 0
    assert "bert: feature-extraction as BertModel" in capsys.readouterr().err
    case = hf_case(bert)
    assert case.output_names == ("last_hidden_state", "pooler_output")
    assert list(case.ignore(case.kwargs)) == ["last_hidden_state"]


def test_a_causal_model_decodes_on_its_own_cache(llama, tmp_path):
    random_state = torch.get_rng_state()
    case = hf_case(llama)
    assert torch.get_rng_state().equal(random_state)
    assert case.samples[0]["past_key_values"][0]["key"].shape[2] == 0
    artifact = export(case, tmp_path / "m.onnx")
    assert [port.name for port in artifact.schema.outputs] == [
        "logits",
        "present.0.key",
        "present.0.value",
    ]
    report = check(hf_case(llama, onnx=artifact.path), onnx=artifact, examples=4)
    assert report.ok
    assert result(report, "state").reason.startswith("9 calls, each side on its own outputs")

    def swap_the_cache(graph):
        key, value = graph.input[3:]
        key.name, value.name = value.name, key.name
        for node in graph.node:
            node.input[:] = [
                {key.name: value.name, value.name: key.name}.get(n, n) for n in node.input
            ]

    def copy_of_it(model, args, kwargs, path):
        Path(path).write_bytes(artifact.path.read_bytes())

    wrong = planted(case, tmp_path, swap_the_cache, exporter=copy_of_it)
    assert "value" in codes(check(case, onnx=wrong, diagnose=False, checks=["outputs"]))


def test_the_case_fits_a_file_with_ids_alone_and_a_fixed_batch(llama, tmp_path):
    graph = "g (int64[1, n] input_ids) => (int64[1, n] logits) { logits = Identity(input_ids) }"
    case = hf_case(llama, onnx=written(tmp_path, graph))
    assert (list(case.kwargs), len(case.kwargs["input_ids"]), case.feedback) == (
        ["input_ids"],
        1,
        {},
    )
    assert list(case.model(**case.kwargs)) == ["logits"]


def test_an_encoder_decoder_model_has_two_parts(tmp_path):
    config = transformers.T5Config(
        vocab_size=len(WORDS), d_model=16, d_ff=16, num_layers=1, decoder_start_token_id=0
    )
    folder = saved(tmp_path / "t5", transformers.T5ForConditionalGeneration(config))
    parts = hf_case(folder)
    assert list(parts) == ["encoder_model", "decoder_model"]
    report = check(parts["decoder_model"], checks=["outputs", "state"])
    assert (errors(report), result(report, "state").status) == ([], "passed")


def test_pictures_and_speech_follow_the_preprocessor(tmp_path):
    vit = transformers.ViTConfig(image_size=8, patch_size=4, **SMALL)
    transformers.ViTForImageClassification(vit).save_pretrained(tmp_path / "vit")
    settings = {"size": {"height": 8, "width": 8}, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (tmp_path / "vit" / "preprocessor_config.json").write_text(json.dumps(settings))
    case = hf_case(tmp_path / "vit")
    assert case.kwargs["pixel_values"].shape == (2, 3, 8, 8)
    assert (case.domains, case.output_names) == ({"pixel_values": (-2, 2)}, ("logits",))

    config = transformers.Wav2Vec2Config(conv_dim=(4,) * 7, **SMALL)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(tmp_path / "ctc")
    transformers.Wav2Vec2FeatureExtractor(sampling_rate=8000).save_pretrained(tmp_path / "ctc")
    assert hf_case(tmp_path / "ctc").kwargs["input_values"].shape == (2, 8000)


def test_a_models_own_code_is_not_run_unless_asked(tmp_path, monkeypatch):
    auto_map = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": auto_map}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(UsageError, match=r"was not run.*--trust-remote-code"):
        hf_case(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["hf:"], "Name a model's id"),
        (["hf:./absent"], "no such folder"),
        (["hf:."], "has no config.json"),
        (["org/model"], "write hf:org/model"),
        (["hf:bert", "--task", "fillmask"], "Did you mean 'fill-mask'"),
        (["hf:bert:encoder_model"], "not an encoder-decoder model"),
        (["models_zoo", "--task", "fill-mask"], "is for an hf: model"),
    ],
)
def test_misuse(bert, tmp_path, monkeypatch, capsys, arguments, text):
    monkeypatch.chdir(tmp_path)
    assert main(["verify", *arguments]) == 2
    assert text in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file", "least", "most"), [("model", None, None), ("model_quantized", 0.97, 0.995)]
)
def test_xenovas_files(request, file, least, most):
    if not request.config.option.parity_hub:
        pytest.skip("needs --parity-hub")
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")
    report = check(hf_case("sentence-transformers/all-MiniLM-L6-v2", onnx=path), onnx=path)
    assert report.ok
    cosines = [found.cosine for found in result(report, "outputs").similarity]
    assert least < cosines[0] < most if least else not cosines
