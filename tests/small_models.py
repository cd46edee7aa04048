"""Other libraries' real classes with small configurations, saved as a user's folder would be."""

import json
from pathlib import Path

import onnx
import torch
from onnx import numpy_helper

WORDS = ["[PAD]", "[UNK]", "the", "ferry", "leaves", "at", "dawn", "is", "a", "prime", "number"]
SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
SMALL |= {"num_hidden_layers": 1}
TEXT = SMALL | {"vocab_size": len(WORDS), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
PICTURES = SMALL | {"image_size": 32, "patch_size": 8}


def saved(folder, model=None, **options):
    """With a tokenizer."""
    import transformers
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    words.normalizer, words.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    fast = transformers.PreTrainedTokenizerFast
    fast(tokenizer_object=words, pad_token="[PAD]", **options).save_pretrained(folder)
    if model is not None:
        model.save_pretrained(folder)
    return folder


def scale_a_weight(file: Path) -> None:
    """Plant a fault in the last weight of a product or convolution: half of it is 5% too large."""
    model = onnx.load(file)
    weights = {t.name: t for t in model.graph.initializer if len(t.dims) > 1}
    readers = [n for n in model.graph.node if n.op_type in ("Conv", "Gemm", "MatMul")]
    weight = weights[[name for node in readers for name in node.input if name in weights][-1]]
    values = numpy_helper.to_array(weight).copy()
    values.reshape(-1)[::2] *= 1.05
    weight.CopyFrom(numpy_helper.from_array(values, weight.name))
    onnx.save(model, file)


def swap_two_layers_caches(file: Path) -> None:
    """Plant a fault in a decoder: each of the first two layers reads the other's past keys."""
    model = onnx.load(file)
    keys = [p.name for p in model.graph.input if p.name.endswith(".key")]
    first, second = [name for name in keys if ".encoder." not in name][:2]
    swapped = {first: second, second: first}

    def rewire(graph):
        for node in graph.node:
            node.input[:] = [swapped.get(name, name) for name in node.input]
            for attribute in node.attribute:
                rewire(attribute.g)

    rewire(model.graph)
    onnx.save(model, file)


def _with_pictures(folder):
    settings = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))


def _of_transformers(folder, kind, **settings):
    import transformers

    model_class = getattr(transformers, kind)
    return saved(folder, model_class(model_class.config_class(**settings)))


def bert(folder):
    return _of_transformers(folder, "BertModel", **TEXT)


def llama(folder):
    return _of_transformers(folder, "LlamaForCausalLM", initializer_range=0.5, **TEXT)


def qwen(folder):
    return _of_transformers(
        folder, "Qwen3ForCausalLM", num_key_value_heads=1, head_dim=8, initializer_range=0.5, **TEXT
    )


def bart(folder):
    sides = ("encoder", "decoder")
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 16}
    settings = {f"{side}_{key}": size for side in sides for key, size in sizes.items()}
    settings |= {"d_model": 16, "vocab_size": len(WORDS), "pad_token_id": 0, "init_std": 0.5}
    return _of_transformers(
        folder, "BartForConditionalGeneration", max_position_embeddings=64, **settings
    )


def clip(folder):
    text = TEXT | {"max_position_embeddings": 16}
    _of_transformers(folder, "CLIPModel", text_config=text, vision_config=PICTURES)
    _with_pictures(folder)


def trocr(folder):
    import transformers

    sizes = {"d_model": 16, "decoder_layers": 2, "decoder_attention_heads": 2}
    sizes |= {"decoder_ffn_dim": 16, "max_position_embeddings": 64, "vocab_size": len(WORDS)}
    reader = transformers.TrOCRConfig(init_std=0.5, pad_token_id=0, **sizes)
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        transformers.ViTConfig(**PICTURES), reader, decoder_start_token_id=2, pad_token_id=0
    )
    saved(folder, transformers.VisionEncoderDecoderModel(config))
    _with_pictures(folder)


def vits(folder):
    settings = {"hidden_size": 16, "num_hidden_layers": 1, "ffn_dim": 16, "flow_size": 16}
    settings |= {"upsample_initial_channel": 16, "upsample_rates": [2], "vocab_size": len(WORDS)}
    settings |= {"upsample_kernel_sizes": [4], "resblock_kernel_sizes": [3]}
    settings |= {"resblock_dilation_sizes": [[1]], "prior_encoder_num_flows": 1}
    settings |= {"prior_encoder_num_wavenet_layers": 1, "duration_predictor_num_flows": 2}
    _of_transformers(folder, "VitsModel", depth_separable_num_layers=1, **settings)


def lora(folder):
    import peft
    import transformers

    base = transformers.AutoModelForCausalLM.from_pretrained(llama(folder.with_name("base")))
    settings = peft.LoraConfig(task_type="CAUSAL_LM", r=2, init_lora_weights=False)
    peft.get_peft_model(base, settings).save_pretrained(folder)


def sentences(folder):
    from sentence_transformers import SentenceTransformer

    SentenceTransformer(str(bert(folder.with_name("encoder"))), device="cpu").save(str(folder))


def _of_timm(kind, **settings):
    def build(folder):
        import timm

        model = timm.create_model(kind, num_classes=10, **settings)
        model.pretrained_cfg["input_size"] = (3, 32, 32)
        for _ in range(20):  # the batch norms need statistics, or the features fade
            model(torch.randn(8, 3, 32, 32))
        timm.models._hub.save_for_hf(model, folder, {"num_classes": 10}, settings)

    return build


def _unet(kind, attending, **settings):
    import diffusers

    return getattr(diffusers, kind)(
        sample_size=8,
        block_out_channels=(8, 16),
        norm_num_groups=4,
        layers_per_block=1,
        down_block_types=("DownBlock2D", f"{attending}DownBlock2D"),
        up_block_types=(f"{attending}UpBlock2D", "UpBlock2D"),
        **settings,
    )


def ddpm(folder):
    import diffusers

    unet = _unet("UNet2DModel", "Attn")
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(folder)


def stable_diffusion(folder):
    import diffusers
    import transformers

    unet = _unet("UNet2DConditionModel", "CrossAttn", cross_attention_dim=16)
    unet.save_pretrained(folder / "unet")
    vae = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4, sample_size=16)
    vae.save_pretrained(folder / "vae")
    config = transformers.CLIPTextConfig(max_position_embeddings=12, **TEXT)
    transformers.CLIPTextModel(config).save_pretrained(folder / "text_encoder")
    saved(folder / "tokenizer", model_max_length=12)
    index = {
        "_class_name": "StableDiffusionPipeline",
        "unet": ["diffusers", "UNet2DConditionModel"],
        "vae": ["diffusers", "AutoencoderKL"],
        "text_encoder": ["transformers", "CLIPTextModel"],
        "tokenizer": ["transformers", "CLIPTokenizer"],
        "safety_checker": [None, None],
    }
    (folder / "model_index.json").write_text(json.dumps(index))


# By architecture: the library, and what saves the model in a folder.
MODELS = {
    "CLIP": ("transformers", clip),
    "TrOCR": ("transformers", trocr),
    "BART": ("transformers", bart),
    "Qwen3": ("transformers", qwen),
    "VITS": ("transformers", vits),
    "LoRA": ("peft", lora),
    "Sentence-BERT": ("sentence_transformers", sentences),
    "DDPM": ("diffusers", ddpm),
    "Stable-Diffusion": ("diffusers", stable_diffusion),
    "EfficientNet": ("timm", _of_timm("test_efficientnet")),
    "ConvNeXt": ("timm", _of_timm("test_convnext")),
    "NFNet": ("timm", _of_timm("test_nfnet")),
    "MobileNetV3": ("timm", _of_timm("mobilenetv3_small_050")),
}


def build(architecture: str, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    MODELS[architecture][1](folder)
    return folder
