"""`attach_weights`: completing a fake export from a checkpoint."""

from functools import partial
from typing import Any

import onnx_ir as ir

from harness.artifact import graphs
from harness.artifact.checkpoints.reading import read_checkpoint
from harness.artifact.file import Artifact, Record, data_files, path_of
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import SIZE_THRESHOLD, parse_storage, save_graph
from harness.artifact.weights.attach import needs_of
from harness.core.errors import UsageError
from harness.core.files import PathLike, as_path
from harness.core.outputs import ONNX, check_data, check_outputs
from harness.core.progress import announce
from harness.core.schema import UNMATCHED, Schema
from harness.core.staging import staged
from harness.core.threads import one_at_a_time
from harness.core.wording import listed
from harness.exporters.fake import KEEPS_INPUTS, attach_checkpoint, takes_weights
from harness.sources.hub.renamed import as_transformers_loads

_MAY_BE_FOLDED = (
    "Its own may have been folded, so replacing them by name is not safe. "
    'Use a file from export(mode="fake") with no checkpoint.'
)


@one_at_a_time()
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

    Args:
        onnx: A file from `export(mode="fake")` with no checkpoint, or its Artifact.
        checkpoint: A dict of tensors, a module, the path of a file, index or folder, or a list of
            these, of which later ones win.
        output: The file to write. An earlier ONNX file there is replaced only on success.
        prefix: Read the keys under this prefix, where several sets fit.
        zero_copy: Point at a safetensors file in the folder of `output`, and do not copy it.
        external_data: True, "one-file" or "per-tensor" keeps the weights beside the file.
        size_threshold: With external data, tensors of up to this many bytes stay in the file.

    Returns:
        The new file. Its `notes` say what was adapted.

    Raises:
        UsageError: For a bad argument, or a checkpoint that does not fit. It lists every misfit.
    """
    source, target = path_of(onnx), as_path(output, "output")
    storage = parse_storage(external_data, size_threshold)
    if prefix is not None and not (isinstance(prefix, str) and prefix):
        raise UsageError(f"prefix must be the start of a key, such as 'ema.', not {prefix!r}.")
    graph = load_graph(source)
    pending = Record.read_from(graph).pending
    if not pending and takes_weights(graph):
        raise UsageError(KEEPS_INPUTS)
    if not pending:
        raise UsageError(f"{source} is not waiting for weights. {_MAY_BE_FOLDED}")
    if gone := sorted(pending.keys() - needs_of(graph, pending).keys()):
        raise UsageError(f"{source} no longer has the inputs {listed(gone)}. {_MAY_BE_FOLDED}")
    sources = read_checkpoint(checkpoint)
    inputs = [source, *data_files(graph), *(file for read in sources for file in read.files)]
    check_outputs([(target, ONNX)], inputs)
    if storage.layout:
        check_data(target, inputs)
    with staged(target, inputs) as file:
        convert = partial(as_transformers_loads, checkpoint, sources)
        beside = target if zero_copy else None
        notes = attach_checkpoint(graph, sources, storage, prefix, beside, convert)
        save_graph(graph, file, storage)
    return Artifact(target, _recorded_schema(graph), announce(notes))


def _recorded_schema(graph: ir.Model) -> Schema:
    record = Record.read_from(graph)
    inputs, outputs = (
        tuple(graphs.port(value, keys.get(str(value.name), UNMATCHED)) for value in values)
        for values, keys in (
            (graphs.fed_inputs(graph), record.inputs),
            (graph.graph.outputs, record.outputs),
        )
    )
    return Schema(inputs, outputs, record.dropped)
