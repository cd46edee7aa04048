import json

import pytest

from harness import UsageError

pytest.importorskip("transformers")
from harness.sources.hub.genai import config_in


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
