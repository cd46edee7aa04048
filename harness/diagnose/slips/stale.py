"""A file that has the model's graph, and the weights of another checkpoint."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import onnx_ir as ir

from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.tensors import read
from harness.artifact.storage.writing import save_graph
from harness.artifact.weights.account import map_weights
from harness.core.wording import listed
from harness.diagnose.slips.slip import Slip, Suspect
from harness.runtime.session import UNOPTIMISED
from harness.verdict.judge import error_ratio
from harness.verdict.weights import is_retrained

_REMEDY = (
    "load the right checkpoint before the export, with strict=True, and export again; if the file "
    "is the newer one, load its checkpoint into the model"
)


class _Use(NamedTuple):
    node: ir.Node
    place: int
    name: str
    tensor: ir.TensorProtocol


def stale_weights(suspect: Suspect) -> Iterator[Slip]:
    """A new export has the model's weights as the exporter folds them. The file gets those."""
    bench = suspect.bench
    settings = bench.settings_of(suspect.file)
    if not (fresh := settings and bench.export(settings).artifact):
        return
    graph, new = load_graph(suspect.file.path), load_graph(fresh.path)
    theirs, ours = _uses(graph), _uses(new)
    alike = (kind for kind in theirs if len(theirs[kind]) == len(ours.get(kind, ())))
    pairs = [pair for kind in alike for pair in zip(theirs[kind], ours[kind], strict=True)]
    stale = [
        (old, own) for old, own in pairs if error_ratio(read(own.tensor), read(old.tensor)) > 1
    ]
    if not any(is_retrained(read(own.tensor), read(old.tensor)) for old, own in stale):
        return
    for number, (old, own) in enumerate(stale):
        value = ir.Value(name=f"onnx_parity.fresh{number}")
        value.const_value = ir.tensor(read(own.tensor), name=value.name)
        graph.graph.register_initializer(value)
        old.node.replace_input_with(old.place, value)
    save_graph(graph, path := bench.new_path())
    mended = replace(suspect.file, path=path)
    if suspect.is_right(bench.run(mended, t, bench.cpu, UNOPTIMISED) for t in suspect.trials):
        setup = bench.setup
        stored = map_weights(new, fresh.schema, setup.model.weights, setup.behaviour)
        owners = {folded.stored_as: folded.weight.name for folded in stored.alterations}
        owners |= {copy.name: entry.names[0] for entry in stored.entries for copy in entry.copies}
        names = (owners.get(own.name, f"a weight of {old.node.name}") for old, own in stale)
        count = f"{len(stale)} of {len(pairs)}"
        words = f"the file is right with the model's weights. {count} differ: "
        yield Slip("stale-weights", words + listed(dict.fromkeys(names), 6), _REMEDY)


def _uses(model: ir.Model) -> dict[object, list[_Use]]:
    """By what they are to their node, in the graph's order. A scalar is no weight."""
    uses: dict[object, list[_Use]] = defaultdict(list)
    for node in (node for node in model.graph if node.op_type != "Identity"):
        for place, value in enumerate(node.inputs):
            while value and (source := value.producer()) and source.op_type == "Identity":
                value = source.inputs[0]
            tensor = ir.convenience.get_const_tensor(value) if value else None
            if value and tensor is not None and tensor.dtype.is_floating_point() and tensor.shape:
                use = _Use(node, place, str(value.name), tensor)
                uses[node.op_type, place, tensor.dtype, tuple(tensor.shape)].append(use)
    return uses
