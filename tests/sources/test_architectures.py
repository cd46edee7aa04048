"""A seeded sample of transformers' model types. The nightly run takes them all."""

from pathlib import Path

import onnx
import pytest
import torch

from harness import Case, UsageError, export, fix, verify
from harness.core.recipe import Recipe, Remedy
from harness.sources.targets import find_cases
from tests.small_models import scale_a_weight
from tests.support import check, errors

pytest.importorskip("transformers", minversion="5.27")
from models_zoo.architectures import TYPES, case_of

OPTIONS = {"providers": ["cpu"], "examples": 8}


@pytest.mark.parametrize("kind", TYPES[:3])
def test_a_type_is_verified_and_then_fails_with_a_fault(kind, tmp_path):
    try:
        case = case_of(kind)
    except Exception as error:
        pytest.skip(f"the rules build no {kind}: {error}")
    file = export(case, tmp_path / "m.onnx").path
    assert verify(case, onnx=file, **OPTIONS).ok
    scale_a_weight(file)
    assert errors(check(case, onnx=file, diagnose=False))


@pytest.mark.parametrize(
    ("kind", "remedy"),
    [
        ("mixtral", 'experts_implementation="batched_mm"'),
        pytest.param("mamba", "`for index in range(seq_len)`", marks=pytest.mark.nightly),
    ],
)
def test_fix_mends_the_capture_and_leaves_the_model_alone(kind, remedy, tmp_path):
    (case,) = find_cases([f"models_zoo.architectures:{kind}"], Path())
    case.model = case.model()
    before = case.model.config._experts_implementation
    result = fix(case, tmp_path / "m.onnx", **OPTIONS)
    assert [remedy in step.remedy for step in result.steps] == [True]
    assert case.model.config._experts_implementation == before


def test_transformers_own_exporter_keeps_the_names_of_ports_and_axes(tmp_path):
    artifact = export(case := case_of("llama"), tmp_path / "m.onnx", exporter="transformers")
    ports = [(port.name, port.shape) for port in artifact.schema.inputs]
    assert ports == [(name, ("batch", "length")) for name in ("input_ids", "attention_mask")]
    assert verify(case, onnx=artifact, **OPTIONS).ok


def test_a_recipe_cannot_name_a_kernel_to_download(tmp_path):
    Recipe((Remedy("switch", "attn_implementation", "someone/kernel"),)).save(tmp_path / "r.json")
    with pytest.raises(UsageError, match="switch in the recipe"):
        export(case_of("llama"), tmp_path / "m.onnx", recipe=tmp_path / "r.json")


@pytest.mark.parametrize("has_a_past", [False, True])
def test_a_cache_object_is_its_tensors(has_a_past, tmp_path):
    tiny = case_of("llama")
    model, inputs = tiny.model(), {"input_ids": tiny.kwargs["input_ids"], "use_cache": True}
    if has_a_past:
        with torch.no_grad():
            inputs["past_key_values"] = model(**inputs).past_key_values
    result = fix(Case(model, kwargs=inputs), tmp_path / "m.onnx", **OPTIONS)
    assert result.ok, result
    assert any(port.name.endswith("_0_keys") for port in onnx.load(result.path).graph.output)
    assert not has_a_past or inputs["past_key_values"].get_seq_length() == 11
