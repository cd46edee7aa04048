"""Folders of onnxruntime-genai's builder, around a tiny language model."""

import json
import shutil

import onnx
import pytest

from harness import Report, UsageError, hf_case
from harness.report.render.html import page
from tests.small_models import WORDS, saved
from tests.support import check, codes, result

transformers = pytest.importorskip("transformers", minversion="5")
builder = pytest.importorskip("onnxruntime_genai.models.builder")
from tests.sources.llm_folders import FAULTS, plain_figures, spoiled  # noqa: E402

QUICK = {"checks": ["outputs"], "diagnose": False}


def built(home, kind="Llama", precision="fp32", extra=(), layers=2, **settings):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": layers}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.1}
    tokens = {"vocab_size": len(WORDS), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
    config = getattr(transformers, f"{kind}Config")(**sizes, **tokens, **settings)
    source = str(saved(home / "model", transformers.AutoModelForCausalLM.from_config(config)))
    arguments = "", source, str(home / "built"), precision, "cpu", str(home / "cache")
    options = builder.parse_extra_options(*arguments, ["hf_token=false", *extra])
    builder.create_model(*arguments, **options)
    return home / "model", home / "built"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return built(tmp_path_factory.mktemp("llama"), max_position_embeddings=1024)


def case_of(model, folder, **options):
    return hf_case(model, onnx=folder, **options)["model"]


def test_a_right_folder_passes_under_its_contract(llama):
    report = check(case_of(*llama), examples=12)
    assert report.ok, str(report)
    assert len(report.findings) <= 3
    assert result(report, "generated").coverage.contract == (
        "right-padding",
        "each row's cache is its first places",
        "several new tokens on a cache need batch=1",
        "total_sequence_length<=1024",
    )
    scores = result(report, "outputs").text_scores
    assert (scores.top_1, scores.decoded, scores.parts_at) == (1, 16, None)


def test_the_figures_of_an_int4_folder_are_those_of_a_plain_computation(tmp_path):
    model, folder = built(tmp_path, precision="int4", tie_word_embeddings=True)
    (tmp_path / "text.txt").write_text(text := " ".join(WORDS[2:] * 5))
    report = check(case_of(model, folder, samples=[tmp_path / "text.txt"]), checks=["outputs"])
    assert report.ok, str(report)
    assert "without its rounding, it is the same function" in result(report, "outputs").reason
    scores = result(report, "outputs").text_scores
    ids = transformers.AutoTokenizer.from_pretrained(model)(text, return_tensors="pt").input_ids
    figures = scores.kl_mean, scores.top_1, scores.perplexity_ratio
    assert figures == pytest.approx(plain_figures(model, folder, ids), rel=1e-3)
    assert scores.tokens == len(scores.kl_by_position) == 44
    report.save(tmp_path / "r.json")
    assert "KL divergence by position" in page({"one": Report.load(tmp_path / "r.json")})


@pytest.mark.parametrize("fault", FAULTS)
def test_a_spoiled_layer_is_named(llama, fault, tmp_path):
    wrong = spoiled(llama[1], tmp_path / "wrong", fault, layer=1)
    errors = [
        f
        for f in check(case_of(llama[0], wrong), checks=["outputs"]).findings
        if f.severity == "error"
    ]
    assert 0 < len(errors) <= 3
    assert "/layers.1/attn/GroupQueryAttention" in errors[0].message


@pytest.mark.nightly
def test_the_first_of_several_wrong_layers_is_named(tmp_path):
    model, folder = built(tmp_path, layers=8)
    for layer in (1, 5):
        folder = spoiled(folder, tmp_path / str(layer), "window", layer)
    first = check(case_of(model, folder), checks=["outputs"]).findings[0]
    assert first.node == "/model/layers.1/attn/GroupQueryAttention"


@pytest.mark.nightly
def test_a_window_beyond_all_samples_is_reached(llama, tmp_path):
    wrong = spoiled(llama[1], tmp_path / "wrong", "window", layer=0, window=700)
    assert check(case_of(llama[0], wrong), **QUICK).ok
    assert not check(
        case_of(llama[0], wrong), examples=None, diagnose=False, checks=["generated"]
    ).ok


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Gemma2", {"sliding_window": 9, "head_dim": 32}),
        ("Llama", {"precision": "fp16", "max_position_embeddings": 256}),
        ("Llama", {"extra": ["prune_lm_head=true"]}),
        (
            "Phi3",
            {
                "max_position_embeddings": 256,
                "original_max_position_embeddings": 16,
                "rope_parameters": {
                    "rope_type": "longrope",
                    "type": "longrope",
                    "short_factor": [1.0] * 16,
                    "long_factor": [3.0] * 16,
                },
            },
        ),
    ],
    ids=["window", "multi-head", "last-logits", "rope-switch"],
)
def test_other_builds_pass(kind, settings, tmp_path):
    report = check(case_of(*built(tmp_path, kind, **settings)), examples=4, diagnose=False)
    assert report.ok, str(report)


def test_a_cache_of_another_window_than_the_models_fails(tmp_path):
    model, folder = built(tmp_path, "Gemma2", sliding_window=9, head_dim=32)
    wrong = spoiled(folder, tmp_path / "wrong", "window", layer=0, window=10)
    assert "value" in codes(check(case_of(model, wrong), **QUICK))


def test_the_configuration_names_the_file_and_its_ports(llama, tmp_path):
    folder = shutil.copytree(llama[1], tmp_path / "olive" / "model")
    model = onnx.load(folder / "model.onnx")
    names = {"input_ids": "tokens", "logits": "scores"}
    names |= {f"past_key_values.{n}.key": f"k{n}" for n in (0, 1)}
    for port in (*model.graph.input, *model.graph.output):
        port.name = names.get(port.name, port.name)
    for node in model.graph.node:
        for side in (node.input, node.output):
            side[:] = [names.get(name, name) for name in side]
    onnx.save(model, folder / "net.onnx")
    settings = json.loads((folder / "genai_config.json").read_text())
    decoder = settings["model"]["decoder"]
    decoder["filename"], decoder["outputs"]["logits"] = "net.onnx", "scores"
    decoder["inputs"] |= {"input_ids": "tokens", "past_key_names": "k%d"}
    (folder / "genai_config.json").write_text(json.dumps(settings))
    case = case_of(llama[0], folder.parent)
    assert case.fitted_to.name == "net.onnx"
    assert check(case, **QUICK).ok

    decoder["filename"] = "../../elsewhere.onnx"
    (folder / "genai_config.json").write_text(json.dumps(settings))
    with pytest.raises(UsageError, match="outside its folder"):
        case_of(llama[0], folder)
