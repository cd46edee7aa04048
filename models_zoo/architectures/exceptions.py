"""The settings that the rules get wrong, by model type."""

from typing import Any

SETTINGS: dict[str, dict[str, Any]] = {
    "mamba2": {"num_heads": 8},
    "bamba": {"num_hidden_layers": 2, "attn_layer_indices": [1]},
    "jamba": {"num_hidden_layers": 2, "attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
    "rwkv": {"num_hidden_layers": 2},  # its initialisation divides by one less
    "esm": {"vocab_size": 33, "pad_token_id": 1, "mask_token_id": 32},  # it has no defaults
    "xmod": {"default_language": "en_XX"},
    "rt_detr_v2": {"decoder_layers": 2},  # the heads of later layers are tied to the first's
    "d_fine": {"decoder_layers": 2},
}
