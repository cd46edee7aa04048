"""`hf_case`: from a model's id to its case."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError, unknown
from harness.core.files import PathLike, as_path
from harness.core.progress import step
from harness.core.threads import one_at_a_time
from harness.core.trust import SETTINGS
from harness.model.case import Case
from harness.sources.hub import optimum, pipelines
from harness.sources.hub.decoding import Chain
from harness.sources.hub.examples import Sizes, example_for, takes_text_and_pictures
from harness.sources.hub.files import Ports, files_in, strays_in
from harness.sources.hub.gaps import check_gaps
from harness.sources.hub.generation import PAST, causal_case, decoder_case, encoder_case
from harness.sources.hub.plain import plain_case, skipped_case
from harness.sources.hub.sentences import pooling_of, with_pooling
from harness.sources.hub.served import as_configured, is_served, served_case
from harness.sources.hub.signatures import Causal, Contrastive, adapted_like, with_signature
from harness.sources.hub.skeletons import with_factory
from harness.sources.hub.source import HubRepo
from harness.sources.hub.tasks import Loaded, load_model
from harness.sources.hub.timm_models import is_timm, timm_case

_DECODERS = ("decoder_model", "decoder_with_past_model")
_IN_PARTS = ("text2text-generation", "speech-to-text", "image-to-text")
# From a part's name and its file's ports to its cases, by what each adds to that name.
Make = Callable[[str, Ports | None], dict[str, Case]]


@one_at_a_time()
def hf_case(
    model: PathLike,
    task: str | None = None,
    *,
    part: str | None = None,
    onnx: PathLike | None = None,
    trust_remote_code: bool = False,
    samples: Sequence[Any] = (),
    weights: bool = True,
) -> Case | dict[str, Case]:
    """The case of a model on the Hugging Face Hub, or in a folder.

    Args:
        model: Its id, or `ID@REVISION` with a branch, tag or commit; or the folder.
        task: Such as "text-generation". By default, its architecture decides.
        part: Such as "encoder_model" or "unet". Without it, a model in parts gives a dict of all.
        onnx: The file that the case is to judge, or a folder, which gives a dict by file.
        trust_remote_code: Let the model's own code run.
        samples: Pictures, sounds or text files, which go through the model's own preprocessor.
        weights: False loads none, and gives a case for fake mode alone.

    Raises:
        UsageError: If the model cannot be loaded, needs its own code and that is not trusted, or
            has an output that depends on a weight which its checkpoint lacks.
    """
    if not isinstance(model, str | os.PathLike) or not str(model).strip():
        raise UsageError(f"Name a model's id or folder, as in hf:org/model; got {model!r}.")
    for name, value in (("trust_remote_code", trust_remote_code), ("weights", weights)):
        if not isinstance(value, bool):
            raise UsageError(f"{name} must be True or False, not {value!r}.")
    if not isinstance(samples, list | tuple):
        raise UsageError(f"samples must be a list of files, not {type(samples).__name__}.")
    place = os.fspath(model).strip()
    place = str(Path(place).expanduser()) if place[0] == "~" else place
    given = None if onnx is None else as_path(onnx, "onnx")
    is_file = given is not None and not given.is_dir()
    ports = Ports(given) if given and is_file else None  # before any download
    step(f"loading {place}")
    source = HubRepo.at(place, trust_remote_code, weights)
    parts, make = _maker(source, task)
    files = _files(source, parts, part, given)
    cases = {}
    for name, file in files.items():
        for suffix, case in make(name, Ports(file) if file and not is_file else ports).items():
            case.fitted_to, cases[name + suffix] = file, case
            case.fitting = replace(case.fitting, notes=case.fitting.notes or source.notes)
    if given and not is_file and part is None:
        cases |= _not_judged(source, parts, given, files)
    takers = [case for case in cases.values() if case.preprocess] or cases.values()
    for case in takers:
        if samples and case.fitted_to and isinstance(case.model, Causal):
            case.fitting = replace(case.fitting, scored_from=len(case.samples))
        case.samples += tuple(samples)
    is_single = len(cases) == 1 and (part or is_file or (given is None and parts[0] == "model"))
    return next(iter(cases.values())) if is_single else cases


def _files(
    source: HubRepo, parts: Sequence[str], part: str | None, given: Path | None
) -> dict[str, Path | None]:
    """The file of each part that is wanted."""
    is_whole = parts[0] == "model"
    if given is not None and given.is_dir():
        files: dict[str, Path | None] = {**files_in(given, parts)}
        if part is not None and part not in files:
            raise unknown(f"part in {given}", part, files)
        return {part: files[part]} if part else files
    if part is not None and is_whole:
        raise UsageError(f"{source.name} is not an encoder-decoder model, so it has no {part}.")
    exported = ["model"] if is_whole else [name for name in parts if name != _DECODERS[1]]
    if part is not None and part not in (parts if given else exported):
        raise unknown("part", part, exported)
    if given is None or is_whole or part:
        return dict.fromkeys([part] if part else exported, given)
    if given.stem.lower().startswith(tuple(parts)):
        return {given.stem: given}
    raise UsageError(
        f"{source.name} has {'two' if len(exported) == 2 else len(exported)} parts. Give their "
        f"folder as the ONNX path, or say which one {given} is, as in hf:{source.place}:{parts[0]}."
    )


def _not_judged(
    source: HubRepo, parts: Sequence[str], folder: Path, files: Mapping[str, Path | None]
) -> dict[str, Case]:
    """A case that is skipped for each file that no part has, and each part that has no file."""
    reasons = {
        name: f"by its name, {file} is no part of this model: check it with --onnx FILE"
        for name, file in strays_in(folder, parts).items()
    }
    index = source.settings(SETTINGS[2]) if parts[0] not in ("model", "encoder_model") else {}
    needed = [part for part in parts if index and pipelines.has_example(index, part)]
    needed += ["encoder", "decoder"] * (parts[0] == "encoder_model")
    for part in (p for p in needed if not any(name.lower().startswith(p) for name in files)):
        reasons[part] = f"{folder} has no file for it: name the part to check, as in hf:ID:PART"
    return {name: skipped_case(f"{source.name}:{name}", why) for name, why in reasons.items()}


def _maker(source: HubRepo, task: str | None) -> tuple[Sequence[str], Make]:
    """The names that the model's files may have, and what makes their cases."""
    config, adapter, index = (source.settings(name) for name in SETTINGS)
    if index and not config:
        parts = tuple(pipelines.parts_of(index))

        def make(name: str, ports: Ports | None) -> dict[str, Case]:
            part = max((part for part in parts if name.lower().startswith(part)), key=len)
            return {"": pipelines.pipeline_case(source, index, part, ports)}

        return parts, make
    if is_timm(config) and task is None:
        return ("model",), lambda name, ports: {"": timm_case(source, ports)}
    loaded = load_model(source, task, {} if config else adapter)
    if loaded.task in _IN_PARTS and loaded.model.config.is_encoder_decoder:
        return ("encoder_model", *_DECODERS), partial(_parts, source.name, loaded)
    if loaded.task in _IN_PARTS:
        raise UsageError(f"{source.name} is no encoder with a decoder. Write a Case for it.")
    pooling = pooling_of(source) if task is None and loaded.task == "feature-extraction" else []
    names = ("model", *_DECODERS) if loaded.task == "text-generation" else ("model",)
    return names, partial(_whole, source.name, loaded, pooling)


def _whole(
    name: str, loaded: Loaded, pooling: list[Any] | None, part: str, ports: Ports | None
) -> dict[str, Case]:
    if pooling is None and ports and "sentence_embedding" in ports.outputs:
        raise UsageError(
            f"To check the sentence_embedding of {name}, install onnx-parity's "
            "`sentence-transformers` extra."
        )
    model, sizes = loaded.model, Sizes.fixed_by(ports)
    if any(port.startswith(PAST) for port in ports or ()):  # its ids are only the new ones
        sizes = replace(
            sizes, fixed={k: v for k, v in sizes.fixed.items() if k != ("input_ids", 1)}
        )
    example = example_for(loaded.source, model, loaded.task, sizes)
    if loaded.task == "text-generation":
        if ports and is_served(ports):
            case = served_case(name, model, example, ports)
        else:
            case = causal_case(name, model, example, ports)
        case = as_configured(case, ports.genai) if ports and ports.genai else case
        return {"": _finished(case, loaded, ports)}
    adapt = None
    if takes_text_and_pictures(model, loaded.task):
        model = with_signature(model, Contrastive)
    elif pooling and (ports is None or "sentence_embedding" in ports.outputs):
        adapt = partial(with_pooling, pooling, bool(ports and "token_embeddings" in ports.outputs))
    case = plain_case(name, adapt(model) if adapt else model, example, ports)
    return {"": _finished(case, loaded, ports, adapt)}


def _parts(name: str, loaded: Loaded, part: str, ports: Ports | None) -> dict[str, Case]:
    model, name, is_encoder = loaded.model, f"{name}:{part}", part.lower().startswith("encoder")
    sizes = Sizes.fixed_by(ports if is_encoder else None)
    example = example_for(loaded.source, model, loaded.task, sizes)
    if is_encoder:
        cases = {"": encoder_case(name, model, example, ports)}
        cases[""].fitting = replace(cases[""].fitting, chain=ports and Chain(model, example))
    elif ports and optimum.has_cross_cache(ports):
        cases = optimum.decoder_cases(name, model, example, ports)
    else:
        cases = {"": decoder_case(name, model, example, ports)}
    return {suffix: _finished(case, loaded, ports) for suffix, case in cases.items()}


def _finished(
    case: Case, loaded: Loaded, ports: Ports | None, adapt: Callable[[Any], Any] | None = None
) -> Case:
    check_gaps(case, loaded.gaps, ports)
    case.fitting = replace(case.fitting, notes=loaded.notes)
    if (build := loaded.build) is None:
        return case
    adapted = adapt or adapted_like(case.model, loaded.model)
    return with_factory(case, lambda: adapted(build()))
