"""`attach_weights`: completing a fake export from a checkpoint."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from harness.artifact import graphs
from harness.artifact.checkpoints.matching import Match, match_checkpoint
from harness.artifact.checkpoints.reading import read_checkpoint
from harness.artifact.checkpoints.source import Source
from harness.artifact.file import Artifact, Record, data_files, path_of, save_graph
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import SIZE_THRESHOLD, Storage, parse_storage
from harness.artifact.weights.attach import as_tensors, needs_of
from harness.artifact.weights.borrowing import borrow
from harness.core.errors import UsageError
from harness.core.files import PathLike, as_path, check_writable, staged
from harness.core.progress import announce
from harness.core.schema import UNMATCHED, Schema
from harness.core.wording import listed
from harness.exporters import dispatch
from harness.exporters.internals import features

KEEPS_INPUTS = (
    "This export takes its weights as graph inputs for good, so none can be attached. "
    'Export with lift="state" for a file that holds them.'
)
_MAY_BE_FOLDED = (
    "Its own may have been folded, so replacing them by name is not safe. "
    'Use a file from export(mode="fake") with no checkpoint.'
)
# The optimizer copies each weight that it folds, so it sees none of a model larger than this.
_FOLDING_LIMIT = 128 * 2**20


def attach_weights(
    onnx: PathLike | Artifact,
    checkpoint: Any,
    output: PathLike,
    *,
    prefix: str | None = None,
    zero_copy: bool = False,
    external_data: bool | str | None = None,
    size_threshold: int = SIZE_THRESHOLD,
) -> Artifact:
    """Write `output`: a fake export with the weights of `checkpoint`.

    docs/weights.md describes each option. What was adapted is in the result's `notes`.

    Raises:
        UsageError: For a bad argument, or a checkpoint that does not fit. It lists every misfit.
    """
    source, target = path_of(onnx), as_path(output, "output")
    storage = parse_storage(external_data, size_threshold)
    if prefix is not None and not (isinstance(prefix, str) and prefix):
        raise UsageError(f"prefix must be the start of a key, such as 'ema.', not {prefix!r}.")
    check_writable(target)
    graph = load_graph(source)
    pending = Record.read_from(graph).pending
    if not pending and takes_weights(graph):
        raise UsageError(KEEPS_INPUTS)
    if not pending:
        raise UsageError(f"{source} is not waiting for weights. {_MAY_BE_FOLDED}")
    if gone := sorted(pending.keys() - needs_of(graph, pending).keys()):
        raise UsageError(f"{source} no longer has the inputs {listed(gone)}. {_MAY_BE_FOLDED}")
    sources = read_checkpoint(checkpoint)
    inputs = [file for read in sources for file in read.files]
    if target.resolve() != source.resolve():
        inputs += data_files(graph)
    with staged(target, inputs) as file:
        notes = attach_checkpoint(graph, sources, storage, prefix, target if zero_copy else None)
        save_graph(graph, file, storage)
    return Artifact(target, recorded_schema(graph), announce(notes))


def attach_checkpoint(
    graph: ir.Model,
    sources: Sequence[Source],
    storage: Storage,
    prefix: str | None = None,
    beside: Path | None = None,
) -> list[str]:
    """Returns what was adapted. With `beside`, the file at that path is to borrow its weights."""
    record = Record.read_from(graph)
    prefix = prefix and f"{prefix.removesuffix('.')}."
    match = match_checkpoint(sources, needs_of(graph, record.pending), record.computed, prefix)
    if match.problems:
        raise UsageError(_misfits(match, record))
    tensors = as_tensors(match.tensors)
    if beside is not None:
        match.notes.append(borrow(tensors, match.tensors, beside, storage))
    return match.notes + complete(graph, tensors, may_fold=beside is None)


def complete(
    graph: ir.Model, tensors: Mapping[str, ir.TensorProtocol], may_fold: bool = True
) -> list[str]:
    """Put the weights in, and run the optimizer that was put off. Returns notes."""
    record, notes = Record.read_from(graph), []
    for value in [value for value in graph.graph.inputs if value.name in record.pending]:
        if value.name not in tensors:
            graph.graph.inputs.remove(value)  # its default stands
        elif value.is_initializer():
            del graph.graph.initializers[str(value.name)]
            value.const_value = None
    # By position: an optimizer may rename an input, or replace the graph.
    waiting = {
        i: tensors[str(v.name)] for i, v in enumerate(graph.graph.inputs) if v.name in tensors
    }
    may_fold &= sum(tensor.nbytes for tensor in tensors.values()) <= _FOLDING_LIMIT
    if record.optimize and not may_fold:
        _optimize(graph)
        notes.append("the optimizer ran before the weights were attached, so it folded none")
    for value, tensor in [(graph.graph.inputs[i], tensor) for i, tensor in waiting.items()]:
        graphs.embed(graph, value, tensor.numpy() if may_fold else tensor)
    if record.optimize and may_fold:
        _optimize(graph)
    inputs = {name: key for name, key in record.inputs.items() if name not in record.pending}
    Record(inputs, record.outputs, record.dropped).write_to(graph)
    return notes


def takes_weights(graph: ir.Model) -> bool:
    return any(key.role == "weight" for key in Record.read_from(graph).inputs.values())


def recorded_schema(graph: ir.Model) -> Schema:
    record = Record.read_from(graph)
    inputs, outputs = (
        tuple(graphs.port(value, keys.get(str(value.name), UNMATCHED)) for value in values)
        for values, keys in (
            (graphs.fed_inputs(graph), record.inputs),
            (graph.graph.outputs, record.outputs),
        )
    )
    return Schema(inputs, outputs, record.dropped)


def _optimize(graph: ir.Model) -> None:
    with dispatch.exporter_at_work("optimize"):
        features.optimize_like_the_exporter(graph)


def _misfits(match: Match, record: Record) -> str:
    lines = [f"The checkpoint does not fit {len(match.problems)} of the graph's weights:"]
    for name, problem in match.problems.items():
        kind = f" ({record.unsaved[name]})" if name in record.unsaved else ""
        lines.append(f"  {name} {problem}{kind}")
    lines += [f"{note[0].upper()}{note[1:]}." for note in match.notes]
    if unsaved := [name for name in match.problems if name in record.unsaved]:
        lines.append(
            "A state_dict() lacks non-persistent buffers and plain tensor attributes. They are "
            "recovered only if the case has a function that builds the model, and it computes "
            "them from no parameter and no random number."
        )
    example = (unsaved or list(match.problems))[0]
    lines.append(
        f'Supply each by name after the checkpoint, as in [checkpoint, {{"{example}": tensor}}], '
        "or in a second file."
    )
    return "\n".join(lines)
