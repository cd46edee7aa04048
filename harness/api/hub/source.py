"""A model on the Hugging Face Hub or in a folder: its task, its weights and its preprocessors."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from harness.core.errors import UsageError, one_line, unknown
from harness.core.files import read_json
from harness.core.progress import LOG
from harness.exporters.quiet import quiet
from harness.model.isolation import isolated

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
    "feature-extraction": ("AutoModel", ""),
}


@dataclass(frozen=True)
class Source:
    """`place` is an id on the Hub or a folder."""

    place: str
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        if importlib.util.find_spec("transformers") is None:
            raise UsageError("hf: models need transformers. Install onnx-parity's `hub` extra.")
        folder = Path(self.place)
        if folder.is_dir() and not (folder / "config.json").is_file():
            raise UsageError(f"{self.place} has no config.json, so it is no transformers model.")
        if not folder.is_dir() and (folder.is_absolute() or self.place.startswith(".")):
            raise UsageError(f"Cannot read {self.place}: no such folder.")

    @property
    def name(self) -> str:
        return Path(self.place).resolve().name if Path(self.place).is_dir() else self.place

    def load(self, auto_class: str, what: str, **options: Any) -> Any:
        with self._reading(what) as transformers:
            return getattr(transformers, auto_class).from_pretrained(
                self.place, trust_remote_code=self.trust_remote_code, **options
            )

    def model(self, task: str | None) -> tuple[Any, str]:
        """In float32, which every provider runs, and with attention written out, which exports."""
        if task is not None and task not in TASKS:
            raise unknown("task", task, TASKS)
        task = task or self._task()
        model, loading = self.load(
            TASKS[task][0],
            "model",
            dtype=torch.float32,
            attn_implementation="eager",
            output_loading_info=True,
        )
        LOG.info("%s: %s as %s, float32, eager attention", self.name, task, type(model).__name__)
        if missing := sorted(loading["missing_keys"]):
            LOG.info("%s: not in the checkpoint, so seeded: %s", self.name, ", ".join(missing[:4]))
        return model.eval(), task

    def image_settings(self) -> dict[str, Any]:
        """Read as plain JSON, since the processor's class needs Pillow or torchvision."""
        with self._reading("preprocessor_config.json") as transformers:
            file = transformers.utils.cached_file(
                self.place, "preprocessor_config.json", _raise_exceptions_for_missing_entries=False
            )
            return read_json(Path(file)) if file else {}

    def _task(self) -> str:
        config = self.load("AutoConfig", "configuration")
        tables = importlib.import_module("transformers.models.auto.modeling_auto")
        architecture = (config.architectures or ["no architecture"])[0]
        remote = getattr(config, "auto_map", None) or {}
        for task, (auto_class, table) in TASKS.items():
            built = getattr(tables, f"MODEL_{table}MAPPING_NAMES").get(config.model_type, ())
            own = str(remote.get(auto_class)).rpartition(".")[2]
            if architecture in (own, *([built] if isinstance(built, str) else built)):
                return task
        raise UsageError(
            f"{self.name}: its configuration names {architecture}, which does not tell the task. "
            f"Give one with --task: {', '.join(TASKS)}."
        )

    @contextmanager
    def _reading(self, what: str) -> Iterator[Any]:
        try:
            with isolated(), quiet():
                import transformers

                yield transformers
        except UsageError:
            raise
        except Exception as error:
            if "trust_remote_code" in str(error) and not self.trust_remote_code:
                raise UsageError(
                    f"{self.name} needs code of its own, which was not run. If you trust it, pass "
                    "--trust-remote-code, or trust_remote_code=True."
                ) from None
            why = one_line(f"{type(error).__name__}: {error}")
            raise UsageError(f"Cannot load the {what} of {self.name}: {why}") from error
