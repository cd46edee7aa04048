"""A transformers model: its task, and the model itself, with any PEFT adapter."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from harness.core.errors import UsageError, unknown
from harness.core.progress import LOG
from harness.sources.hub.gaps import Gaps, gaps_in
from harness.sources.hub.skeletons import skeleton
from harness.sources.hub.source import HubRepo

# The Auto class of each task, and transformers' table of the architectures that it builds.
TASKS = {
    "text-generation": ("AutoModelForCausalLM", "FOR_CAUSAL_LM_"),
    "text2text-generation": ("AutoModelForSeq2SeqLM", "FOR_SEQ_TO_SEQ_CAUSAL_LM_"),
    "speech-to-text": ("AutoModelForSpeechSeq2Seq", "FOR_SPEECH_SEQ_2_SEQ_"),
    "fill-mask": ("AutoModelForMaskedLM", "FOR_MASKED_LM_"),
    "text-classification": ("AutoModelForSequenceClassification", "FOR_SEQUENCE_CLASSIFICATION_"),
    "token-classification": ("AutoModelForTokenClassification", "FOR_TOKEN_CLASSIFICATION_"),
    "question-answering": ("AutoModelForQuestionAnswering", "FOR_QUESTION_ANSWERING_"),
    "image-classification": ("AutoModelForImageClassification", "FOR_IMAGE_CLASSIFICATION_"),
    "image-segmentation": ("AutoModelForSemanticSegmentation", "FOR_SEMANTIC_SEGMENTATION_"),
    "object-detection": ("AutoModelForObjectDetection", "FOR_OBJECT_DETECTION_"),
    "depth-estimation": ("AutoModelForDepthEstimation", "FOR_DEPTH_ESTIMATION_"),
    "speech-ctc": ("AutoModelForCTC", "FOR_CTC_"),
    "audio-classification": ("AutoModelForAudioClassification", "FOR_AUDIO_CLASSIFICATION_"),
    "image-to-text": ("AutoModelForImageTextToText", "FOR_IMAGE_TEXT_TO_TEXT_"),
    "text-to-speech": ("AutoModelForTextToWaveform", "FOR_TEXT_TO_WAVEFORM_"),
    "feature-extraction": ("AutoModel", ""),
}
_ADAPTER_TASKS = {
    "CAUSAL_LM": "text-generation",
    "SEQ_2_SEQ_LM": "text2text-generation",
    "SEQ_CLS": "text-classification",
    "TOKEN_CLS": "token-classification",
    "QUESTION_ANS": "question-answering",
    "FEATURE_EXTRACTION": "feature-extraction",
}
# float32 runs on every provider, and attention that is written out exports.
_PLAIN: dict[str, Any] = {"dtype": torch.float32, "attn_implementation": "eager"}


@dataclass(frozen=True)
class Loaded:
    """`source` has the preprocessors. `build` makes the model again, if it is only a skeleton.
    `gaps` are the weights that no checkpoint had, and `notes` name the revisions."""

    source: HubRepo
    model: Any
    task: str
    notes: tuple[str, ...]
    build: Callable[[], Any] | None = None
    gaps: Gaps = field(default_factory=dict)


def load_model(source: HubRepo, task: str | None, adapter: dict[str, Any]) -> Loaded:
    if task is not None and task not in TASKS:
        raise unknown("task", task, TASKS)
    base = _base_of(source, adapter) if adapter else source
    task = task or _ADAPTER_TASKS.get(str(adapter.get("task_type"))) or _task(base)
    with_preprocessors = source if not adapter or source.file("tokenizer_config.json") else base
    notes = tuple(dict.fromkeys((*source.notes, *base.notes)))
    if not source.weights:
        config = base.load("AutoConfig", "configuration")
        build = partial(_untrained, source, task, config, bool(adapter))
        return Loaded(with_preprocessors, skeleton(build), task, notes, build)
    model, loading = base.load(TASKS[task][0], "model", output_loading_info=True, **_PLAIN)
    LOG.info("%s: %s as %s, float32, eager attention", source.name, task, type(model).__name__)
    gaps = gaps_in(model, loading["missing_keys"])
    if adapter:
        with source.reading("adapter", "peft") as peft:
            adapted = peft.PeftModel.from_pretrained(model, source.place, revision=source.revision)
            # Only this call says what the adapter's file lacks.
            loading = adapted.load_adapter(source.place, "default", revision=source.revision)
            gaps |= gaps_in(adapted, loading.missing_keys)
            model = _unwrapped(source, adapted)
    return Loaded(with_preprocessors, model.eval(), task, notes, gaps=gaps)


def _untrained(source: HubRepo, task: str, config: Any, has_adapter: bool) -> Any:
    with source.reading("model") as transformers:
        auto_class, is_trusted = getattr(transformers, TASKS[task][0]), source.trust_remote_code
        model = auto_class.from_config(config, trust_remote_code=is_trusted, **_PLAIN)
    if has_adapter:
        with source.reading("adapter", "peft") as peft:
            settings = peft.PeftConfig.from_pretrained(source.place, revision=source.revision)
            model = _unwrapped(source, peft.get_peft_model(model, settings))
    return model.eval()


def _base_of(source: HubRepo, adapter: dict[str, Any]) -> HubRepo:
    if not isinstance(place := adapter.get("base_model_name_or_path"), str) or not place:
        raise UsageError(f"{source.name}: its adapter_config.json names no base model.")
    return replace(source, place=place, revision=adapter.get("revision")).pinned()


def _unwrapped(source: HubRepo, adapted: Any) -> Any:
    """The model's own class, with the adapter's layers in it and not merged."""
    if adapted.active_peft_config.is_prompt_learning:
        raise UsageError(f"{source.name} learns a prompt, and changes no layer. Write a Case.")
    return adapted.get_base_model()


def _task(source: HubRepo) -> str:
    steps = source.settings("modules.json") if source.file("modules.json") else []
    if any("Pooling" in str(step) for step in steps):
        return "feature-extraction"  # its configuration may still name the head of its pretraining
    config = source.load("AutoConfig", "configuration")
    tables = importlib.import_module("transformers.models.auto.modeling_auto")
    architecture = (config.architectures or ["no architecture"])[0]
    remote = getattr(config, "auto_map", None) or {}
    for task, (auto_class, table) in TASKS.items():
        built = getattr(tables, f"MODEL_{table}MAPPING_NAMES").get(config.model_type, ())
        own = str(remote.get(auto_class)).rpartition(".")[2]
        if architecture in (own, *([built] if isinstance(built, str) else built)):
            return task
    raise UsageError(
        f"{source.name}: its configuration names {architecture}, which does not tell the task. "
        f"Give one with --task: {', '.join(TASKS)}."
    )
