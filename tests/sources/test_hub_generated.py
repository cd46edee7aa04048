"""Generated inputs on pretrained models. These download, so they run only with --parity-hub."""

from harness import Case, export, verify
from tests.sources.test_hub import hub  # noqa: F401
from tests.support import errors


def test_left_padding_in_distilgpt2_is_found_unless_pads_are_ignored(hub, tmp_path):  # noqa: F811
    marked = hub["distilgpt2"]
    plain = Case(marked.model, kwargs=marked.kwargs, dynamic_shapes=marked.dynamic_shapes)
    options = {"onnx": export(plain, tmp_path / "m.onnx"), "checks": ["outputs", "generated"]}
    report = verify(plain, **options)
    assert errors(report) == [("value", "logits")]
    assert "attention_mask = " in report.findings[0].message
    assert verify(marked, **options).ok
