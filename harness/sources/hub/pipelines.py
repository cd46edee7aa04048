"""The parts of a diffusers pipeline, with Optimum's names for them and their ports."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from harness.core.schema import Port
from harness.model.case import Case
from harness.sources.hub import preprocessing
from harness.sources.hub.examples import Example, only, picture_example, token_range
from harness.sources.hub.files import Ports
from harness.sources.hub.gaps import Gaps, check_gaps, gaps_in
from harness.sources.hub.plain import assemble, plain_case, skipped_case
from harness.sources.hub.signatures import with_signature
from harness.sources.hub.skeletons import skeleton, with_factory
from harness.sources.hub.source import HubRepo

_NO_GRAPH = ("scheduler", "tokenizer", "feature_extractor", "processor")
_TOKENS, _TIMESTEPS = 8, (0.0, 999.0)


def parts_of(index: dict[str, Any]) -> Iterator[str]:
    for name, kind in index.items():
        if isinstance(kind, list) and all(kind) and not any(word in name for word in _NO_GRAPH):
            yield from ("vae_encoder", "vae_decoder") if name in ("vae", "vqvae") else [name]


def has_example(index: dict[str, Any], part: str) -> bool:
    library, kind = index[_folder_of(index, part)]
    is_known = (kind, part.startswith("vae_enc")) in _KINDS
    return is_known and library in ("diffusers", "transformers")


def pipeline_case(source: HubRepo, index: dict[str, Any], part: str, ports: Ports | None) -> Case:
    """A part with no built-in example is reported as skipped."""
    folder, name = _folder_of(index, part), f"{source.name}:{part}"
    library, kind = index[folder]
    if not has_example(index, part):
        return skipped_case(name, f"{kind} has no built-in example: write a Case")
    signature, make = _KINDS[kind, part.startswith("vae_enc")]
    gaps: Gaps = {}
    build = partial(_build, source, library, kind, folder, signature, gaps)
    model = build() if source.weights else skeleton(build)
    example = make(source, model, part, dict(ports or {}))
    case = (assemble if signature else plain_case)(name, model, example, ports)
    check_gaps(case, gaps, ports)
    return case if source.weights else with_factory(case, build)


def _folder_of(index: dict[str, Any], part: str) -> str:
    return ("vae" if "vae" in index else "vqvae") if part.startswith("vae_") else part


def _build(
    source: HubRepo, library: str, kind: str, folder: str, signature: type | None, gaps: Gaps
) -> Any:
    """`gaps` gains the weights that its checkpoint lacks."""
    with source.reading(folder, library) as package:
        model_class, where = (
            getattr(package, kind),
            {"subfolder": folder, "revision": source.revision},
        )
        if source.weights:
            model, loading = model_class.from_pretrained(
                source.place, output_loading_info=True, **where
            )
            gaps |= gaps_in(model.float(), loading["missing_keys"])
        elif library == "diffusers":
            model = model_class.from_config(source.settings(f"{folder}/config.json"))
        else:
            model = model_class(model_class.config_class.from_pretrained(source.place, **where))
        if library == "transformers":
            model.set_attn_implementation("eager")
    return (with_signature(model, signature) if signature else model).eval()


class Denoiser:
    def forward(
        self,
        sample: torch.Tensor,
        timestep: torch.Tensor,
        encoder_hidden_states: torch.Tensor | None = None,
        text_embeds: torch.Tensor | None = None,
        time_ids: torch.Tensor | None = None,
    ) -> dict[str, torch.Tensor]:
        given: dict[str, Any] = {}
        if encoder_hidden_states is not None:
            given["encoder_hidden_states"] = encoder_hidden_states
        if text_embeds is not None:
            given["added_cond_kwargs"] = {"text_embeds": text_embeds, "time_ids": time_ids}
        return {"out_sample": super().forward(sample, timestep, **given).sample}  # type: ignore[misc]


class ToLatents:
    encode: Callable[..., Any]

    def forward(self, sample: torch.Tensor) -> dict[str, torch.Tensor]:
        encoded = self.encode(sample)
        if "latent_dist" in encoded:
            return {"latent_parameters": encoded.latent_dist.parameters}
        return {"latents": encoded.latents}


class FromLatents:
    decode: Callable[..., Any]

    def forward(self, latent_sample: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"sample": self.decode(latent_sample).sample}


def _shape(port: str, ports: dict[str, Port], *usual: int) -> tuple[int, ...]:
    declared = (ports[port].shape if port in ports else None) or usual
    return tuple(d if isinstance(d, int) else u for d, u in zip(declared, usual, strict=False))


def _noise(port: str, ports: dict[str, Port], *usual: int) -> torch.Tensor:
    return torch.randn(_shape(port, ports, *usual), generator=torch.Generator().manual_seed(0))


def _sides(config: Any, shrunk: int = 1) -> list[int]:
    size = config.sample_size
    return [side // shrunk for side in ((size, size) if isinstance(size, int) else size)]


def _batched(inputs: dict[str, torch.Tensor], **domains: Any) -> Example:
    return Example(inputs, {n: {0: "batch_size"} for n, t in inputs.items() if t.dim()}, domains)


def _for_denoiser(source: HubRepo, model: Any, part: str, ports: dict[str, Port]) -> Example:
    config, step = model.config, ports.get("timestep")
    sample = _noise("sample", ports, 2, config.in_channels, *_sides(config))
    shape = () if step and step.shape == () else _shape("timestep", ports, len(sample))
    dtype = getattr(torch, step.dtype) if step and step.dtype else torch.float32
    inputs = {"sample": sample, "timestep": torch.full(shape, 481, dtype=dtype)}
    batch = len(sample)
    if width := config.get("encoder_hid_dim") or config.get("cross_attention_dim"):
        name = "encoder_hidden_states"
        inputs[name] = _noise(name, ports, batch, _TOKENS, width)
    if config.get("addition_embed_type") == "text_time":
        width = config.projection_class_embeddings_input_dim - 6 * config.addition_time_embed_dim
        inputs["text_embeds"] = _noise("text_embeds", ports, batch, width)
        inputs["time_ids"] = torch.tensor([[512.0, 512, 0, 0, 512, 512]] * batch)
    ends = _TIMESTEPS if dtype.is_floating_point else tuple(map(int, _TIMESTEPS))
    example = _batched(inputs, timestep=ends)
    example.axes.get("encoder_hidden_states", {})[1] = "sequence_length"
    return example


def _for_encoder(source: HubRepo, model: Any, part: str, ports: dict[str, Port]) -> Example:
    shape = _shape("sample", ports, 2, model.config.in_channels, *_sides(model.config))
    example = picture_example("sample", shape, {})
    with source.reading("image processor", "diffusers"):
        processor = importlib.import_module("diffusers.image_processor").VaeImageProcessor(True, 1)
    process = partial(processor.preprocess, height=shape[2], width=shape[3])
    example.preprocess = partial(preprocessing.transformed, "sample", lambda p: process(p)[0])
    return example


def _for_decoder(source: HubRepo, model: Any, part: str, ports: dict[str, Port]) -> Example:
    config, name = model.config, "latent_sample"
    sides = _sides(config, 2 ** (len(config.block_out_channels) - 1))
    channels = config.get("vq_embed_dim") or config.latent_channels
    return _batched({name: _noise(name, ports, 2, channels, *sides)})


def _for_text(source: HubRepo, model: Any, part: str, ports: dict[str, Port]) -> Example:
    """A pipeline pads each prompt to the full length, and gives the encoder no mask."""
    folder = part.replace("text_encoder", "tokenizer")
    tokenizer = source.load("AutoTokenizer", "tokenizer", subfolder=folder)
    most = min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 512))
    batch, length = _shape("input_ids", ports, 2, most)
    encode = partial(
        tokenizer, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
    )
    prompts = ["a ferry at dawn", "seventeen lanterns on a pier, oil on canvas"] * batch
    example = _batched(dict(encode(prompts[:batch])), input_ids=token_range(model))
    example.preprocess = partial(preprocessing.text, encode)
    return only(example, ["input_ids"])


_TEXT = ("CLIPTextModel", "CLIPTextModelWithProjection", "T5EncoderModel")
# By class, and by whether the part is a VAE's encoder.
_KINDS: dict[tuple[str, bool], tuple[type | None, Callable[..., Example]]] = {
    **{(kind, False): (None, _for_text) for kind in _TEXT},
    **{(k, False): (Denoiser, _for_denoiser) for k in ("UNet2DModel", "UNet2DConditionModel")},
    **{(kind, True): (ToLatents, _for_encoder) for kind in ("AutoencoderKL", "VQModel")},
    **{(kind, False): (FromLatents, _for_decoder) for kind in ("AutoencoderKL", "VQModel")},
}
