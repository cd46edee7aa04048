"""`hf_case`: from a model's id to its case."""

import os
from pathlib import Path

from harness.api.hub.examples import Sizes, example_for
from harness.api.hub.generation import causal_case, decoder_case, encoder_case
from harness.api.hub.plain import Ports, plain_case
from harness.api.hub.source import Source
from harness.artifact import graphs
from harness.artifact.storage.reading import load_graph
from harness.core.errors import UsageError, unknown
from harness.core.files import PathLike, as_path
from harness.core.progress import step
from harness.core.schema import UNMATCHED
from harness.model.case import Case
from harness.model.parts import file_of

_PARTS = {"encoder_model": encoder_case, "decoder_model": decoder_case}
_IN_PARTS = ("text2text-generation", "speech-to-text")


def hf_case(
    model: PathLike,
    task: str | None = None,
    *,
    part: str | None = None,
    onnx: PathLike | None = None,
    trust_remote_code: bool = False,
) -> Case | dict[str, Case]:
    """The case of a transformers model on the Hugging Face Hub, or in a folder.

    Args:
        model: Its id, or the folder.
        task: Such as "text-generation". By default, its architecture decides.
        part: "encoder_model" or "decoder_model". Without it, such a model gives a dict of both.
        onnx: The file or folder that the case is to judge. It has a cache only if the file does.
        trust_remote_code: Let the model's own code run.

    Raises:
        UsageError: If the model cannot be loaded, or needs its own code and that is not trusted.
    """
    if not isinstance(model, str | os.PathLike) or not str(model).strip():
        raise UsageError(f"Name a model's id or folder, as in hf:org/model; got {model!r}.")
    if not isinstance(trust_remote_code, bool):
        raise UsageError(f"trust_remote_code must be True or False, not {trust_remote_code!r}.")
    if part is not None and part not in _PARTS:
        raise unknown("part", part, _PARTS)
    place = os.fspath(model).strip()
    source = Source(str(Path(place).expanduser()) if place[0] == "~" else place, trust_remote_code)
    given = None if onnx is None else as_path(onnx, "onnx")
    ports = None if given is None or given.is_dir() else _ports(given)  # before any download
    step(f"loading {source.name}")
    loaded, task = source.model(task)

    if task not in _IN_PARTS:
        if part is not None:
            raise UsageError(f"{source.name} is not an encoder-decoder model, so it has no {part}.")
        example = example_for(source, loaded, task, _sizes(ports))
        build = causal_case if task == "text-generation" else plain_case
        return _for_file(build(source.name, loaded, example, ports), given)
    if ports is not None and part is None:
        raise UsageError(
            f"{source.name} has two parts. Give their folder as the ONNX path, or say which one "
            f"{given} is, as in hf:{place}:encoder_model."
        )
    cases = {}
    for name in [part] if part else _PARTS:
        own = _ports(file_of(name, given)) if given and given.is_dir() else ports
        example = example_for(
            source, loaded, task, _sizes(own if name == "encoder_model" else None)
        )
        case = _PARTS[name](f"{source.name}:{name}", loaded, example, own)
        cases[name] = _for_file(case, file_of(name, given) if given and given.is_dir() else given)
    return cases[part] if part else cases


def _for_file(case: Case, file: Path | None) -> Case:
    case.fitted_to = file
    return case


def _ports(file: Path) -> Ports:
    inputs = graphs.fed_inputs(load_graph(file))
    return {str(value.name): graphs.port(value, UNMATCHED) for value in inputs}


def _sizes(ports: Ports | None) -> Sizes:
    return Sizes(
        {
            (name, axis): size
            for name, port in (ports or {}).items()
            for axis, size in enumerate(port.shape or ())
            if isinstance(size, int) and size > 0
        },
        takes_mask=ports is None or len(ports) > 1,
    )
