"""A tiny configuration for a model type, by the names of its settings."""

import re
from typing import Any

import transformers

from models_zoo.architectures.exceptions import SETTINGS

VOCABULARY = 256  # the optimizer copies a tied table of up to 8,192 elements, as no real one has
Rules = dict[str, int | None]
# The first pattern that a name ends in gives the most that its number may be.
_MOST: Rules = {
    r"max_window_layers|num_feat_extract_layers|num_conv_layers|_index|_id": None,
    r"first_k_dense_replace|num_dense_layers|kv_shared_layers": 0,
    r"layers|n_layer|(^|_)depth": 1,
    r"vocab_size(_per_layer_input)?": VOCABULARY,
    r"experts_per_tok(en)?|moe_k|moe_topk|top_k_experts|zero_expert_num|sinkhorn_iters": 2,
    r"(num|routed|local)_experts": 4,
    r"n_group|topk_group|n_groups": 1,
    r"intermediate_size(_mlp)?|ffn_dim|d_ff|mlp_dim|ffn_hidden_size|feedforward(_dim)?": 96,
    r"max_position_embeddings|n_positions|max_seq_len|max_target_positions": 128,
    r"sliding_window|chunk_size|attention_window|num_queries": 8,
}
_WIDTHS: Rules = {
    r"(key_value|kv|linear_num_key|index_num)_heads": 2,
    r"mamba_n(um)?_heads": 8,
    r"heads|n_head": 4,
    r"qk_head_dim": 32,
    r"head_dim|d_kv|d_head|dim_head|kv_channels|head_size": 16,
    r"rotary_dim|state_size|d_state|(dt|step)_rank|lora_rank": 8,
    r"hidden_(size|dim)|d_model|n_embd|emb(ed|edding)?_(dim|size)|proj(ection)?_dim|^dim": 64,
    r"upsample_groups": 64,
}
# Settings with an entry for each stage of a convolutional model.
_STAGES: Rules = {r"depths|num_block_repeats|blocks_per_stage": 1, r"conv_dim": 16}
_MOST_PATCHES = 4  # along one side


def tiny_config(kind: str, is_narrow: bool) -> Any:
    """One that is not narrow keeps its widths, which some models tie to one another."""
    usual = transformers.CONFIG_MAPPING[kind]()
    return type(usual)(**_changes(usual, _MOST | _WIDTHS if is_narrow else _MOST))


def _changes(usual: Any, most: Rules) -> dict[str, Any]:
    own = {name: value for name, value in vars(usual).items() if not name.startswith("_")}
    fields = getattr(usual, "__dataclass_fields__", {})
    changes: dict[str, Any] = {}
    for name, value in own.items():
        if isinstance(value, transformers.PreTrainedConfig):
            changes[name] = type(value)(**_changes(value, most) | _as_backbone(name, value))
        elif name in fields and (small := _smaller(name, value, most)) != value:
            changes[name] = small
    changes |= _for_fewer_layers(own, changes) | _token_ids(own) | _rope(usual, changes)
    side, patch = own.get("image_size"), own.get("patch_size")
    if type(side) is type(patch) is int and "depths" not in own:
        changes["image_size"] = min(own["image_size"], _MOST_PATCHES * own["patch_size"])
    heads = (own | changes).get("num_attention_heads")
    if heads and own.get("num_key_value_heads", 0) in (None, own["num_attention_heads"]):
        changes["num_key_value_heads"] = heads
    if type(heads) is int and own.get("head_dim", 0) is None:
        changes["head_dim"] = (own | changes)["hidden_size"] // heads
    return changes | SETTINGS.get(usual.model_type, {})


def _as_backbone(name: str, config: Any) -> dict[str, Any]:
    """It keeps as many results. Where each layer is a stage, it needs a layer for each."""
    if name != "backbone_config" or not (taken := getattr(config, "out_indices", None)):
        return {}
    if len(getattr(config, "stage_names", ())) < 8:
        return {"out_indices": taken}
    return {"num_hidden_layers": len(taken), "out_indices": [*range(1, len(taken) + 1)]}


def _smaller(name: str, value: Any, of_numbers: Rules) -> Any:
    is_list = isinstance(value, list | tuple) and all(type(item) is int for item in value)
    rules = _STAGES if is_list else of_numbers if type(value) is int else {}
    most = next((most for ending, most in rules.items() if re.search(f"({ending})$", name)), None)
    if most is None:
        return value
    return type(value)(min(item, most) for item in value) if is_list else min(value, most)


def _for_fewer_layers(own: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """One layer of each kind, with the lists that have an entry for each."""
    count = own.get("num_hidden_layers")
    lists = {
        name: value
        for name, value in own.items()
        if isinstance(value, list | tuple)
        and not name.endswith(("_idxs", "_indexes"))
        and len(value) == count
        and "num_hidden_layers" in changes
    }
    firsts = {[*map(str, value)].index(str(item)) for value in lists.values() for item in value}
    kept = sorted(firsts)[:4]
    fewer = {name: type(value)(value[n] for n in kept) for name, value in lists.items()}
    return fewer | ({"num_hidden_layers": len(kept)} if kept else {})


def _token_ids(own: dict[str, Any]) -> dict[str, Any]:
    """Special tokens that lay beyond the small vocabulary take its first places."""
    names = [name for name in own if re.search("token_(id|index)$", name)]
    is_beyond = (type(own[name]) is int and own[name] >= VOCABULARY for name in names)
    return {name: 3 + n for n, name in enumerate(names) if next(is_beyond)}


def _rope(usual: Any, changes: dict[str, Any]) -> dict[str, Any]:
    """Multimodal rotation shares out the frequencies of a head, of which there are now fewer."""
    rope = vars(usual).get("rope_parameters") or {}
    is_multimodal = "mrope_section" in {*rope, *(usual.ignore_keys_at_rope_validation or ())}
    if not (is_multimodal and "rope_theta" in rope and "hidden_size" in changes):
        return {}
    pairs = int(16 * rope.get("partial_rotary_factor", 1)) // 2
    sections = [pairs - 2 * (pairs // 3), pairs // 3, pairs // 3]
    return {"rope_parameters": rope | {"mrope_section": sections}}
