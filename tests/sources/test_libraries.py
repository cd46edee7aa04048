"""`hf:` targets of other kinds and libraries. Each test skips without its library."""

import pytest
import torch

from harness import export, hf_case, verify
from tests.small_models import MODELS, build, scale_a_weight
from tests.support import check, codes, result

EXPORTERS = {"VITS": "torchscript"}  # dynamo cannot translate an assertion of its spline
QUICK = ("CLIP", "LoRA", "Sentence-BERT")


def folder_of(architecture, tmp_path):
    for library in ("transformers", MODELS[architecture][0]):
        pytest.importorskip(library, exc_type=(ImportError, RuntimeError))
    return build(architecture, tmp_path / "model")


def cases_of(folder, **options):
    found = hf_case(folder, **options)
    return [*found.values()] if isinstance(found, dict) else [found]


@pytest.mark.parametrize(
    "architecture",
    [pytest.param(name, marks=() if name in QUICK else pytest.mark.nightly) for name in MODELS],
)
def test_it_passes_and_a_wrong_weight_does_not(architecture, tmp_path):
    for case in cases_of(folder_of(architecture, tmp_path)):
        file = export(case, tmp_path / "m.onnx", EXPORTERS.get(architecture, "dynamo")).path
        assert check(case, onnx=file, checks=["outputs"]).ok
        scale_a_weight(file)
        assert "value" in codes(check(case, onnx=file, checks=["outputs"], diagnose=False))


def test_the_pooling_is_sentence_transformers_own(tmp_path):
    (case,) = cases_of(folder := folder_of("Sentence-BERT", tmp_path))
    from sentence_transformers import SentenceTransformer

    expected = SentenceTransformer(str(folder), device="cpu").encode(["a prime number"])
    ours = case.model(**case.preprocess("a prime number"))["sentence_embedding"]
    torch.testing.assert_close(ours, torch.from_numpy(expected))


def test_the_adapter_is_in_the_model(tmp_path):
    adapted, base = hf_case(folder_of("LoRA", tmp_path)), hf_case(tmp_path / "base")
    assert not torch.allclose(*(c.model(**c.kwargs)["logits"] for c in (adapted, base)))


def test_a_picture_and_a_text_go_through_their_preprocessors(tmp_path):
    folder = folder_of("CLIP", tmp_path)
    pytest.importorskip("PIL.Image").new("RGB", (50, 40), "red").save(tmp_path / "red.jpg")
    (tmp_path / "captions.txt").write_text("the ferry\na prime number at dawn\n")
    case = hf_case(folder, samples=[tmp_path / "red.jpg", tmp_path / "captions.txt"])
    report = check(case, checks=["outputs"])
    assert report.ok
    assert result(report, "outputs").margin


def test_fake_mode_loads_no_weights(tmp_path):
    folder = folder_of("Qwen3", tmp_path)
    (folder / "model.safetensors").unlink()
    report = verify(hf_case(folder, weights=False), weights=False, providers=["cpu"])
    assert result(report, "export").status == "passed"
    assert result(report, "outputs").status == "skipped"
