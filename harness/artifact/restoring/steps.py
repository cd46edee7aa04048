"""The steps of a repair, and the account of what they did and could not do."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from harness.artifact import graphs
from harness.artifact.file import Record
from harness.artifact.restoring.owners import Claim, Holder, assign, find_holders
from harness.artifact.restoring.rewiring import Rewiring
from harness.artifact.scopes import is_read_by, modules_of
from harness.artifact.storage.tensors import read
from harness.artifact.weights.entries import Entry, entries_of
from harness.core.arrays import Array, is_float
from harness.core.findings import Finding
from harness.core.schema import Key, Schema
from harness.model.behaviour import Behaviour
from harness.model.loading import Model
from harness.model.slots import Weight
from harness.model.tensors import view_as_array
from harness.verdict.severity import graded

_SAMPLE = 4096
_MOST_NAMED = 8
_ROUNDING = 0.01  # relative; bfloat16 stays below it


@dataclass
class Repairs:
    """`left` has a warning for each weight that repair could not restore."""

    tied: int = 0
    named: int = 0
    unnamed: int = 0
    transposed: int = 0
    left: list[Finding] = field(default_factory=list)

    def __str__(self) -> str:
        parts = [f"repair re-tied {self.tied} of the weights and gave {self.named} their names"]
        if self.unnamed:
            parts.append(f"{self.unnamed} folded tensors gave up a weight's name")
        if self.transposed:
            parts.append(
                f"{self.transposed} untied weights are now read through a Transpose, which "
                "quantizers pass over: to quantize, repair with names=False"
            )
        return "; ".join(parts)


def repair_graph(
    graph: ir.Model, schema: Schema, model: Model, behaviour: Behaviour, with_names: bool
) -> Repairs:
    """In place. Every reader gets the same bits as before."""
    entries, repairs = entries_of(model.weights, behaviour.read), Repairs()
    lifted = _repair_inputs(graph, schema, model, with_names, repairs)
    holders = find_holders(graph, entries)
    claims, undecided = assign(holders)
    repairs.left += [finding for holder in undecided for finding in _undecided(holder)]
    for entry in entries:
        if entry.is_tied and entry.is_used and lifted.isdisjoint(entry.names):
            repairs.left += _folded_tie(entry, holders, claims.get(entry, []))

    rewiring = Rewiring(graph)
    for holder in holders if with_names else ():
        if _has_folded_name(holder, model, behaviour):
            rewiring.take_name_from(holder.value)
            repairs.unnamed += 1
    for entry, its_claims in claims.items():
        is_repeated = len({claim.holder for claim in its_claims}) > 1
        if lifted.isdisjoint(entry.names) and (with_names or is_repeated):
            repairs.named += rewiring.store_once(entry, its_claims)
            repairs.tied += is_repeated
    for entry, nodes in _dropped_biases(entries, claims) if with_names else ():
        if lifted.isdisjoint(entry.names):
            rewiring.add_bias(entry, nodes)
            repairs.named += 1
    rewiring.finish()
    repairs.transposed = rewiring.transposed_for_names
    return repairs


def _repair_inputs(
    graph: ir.Model, schema: Schema, model: Model, with_names: bool, repairs: Repairs
) -> set[str]:
    """torch 2.2 lifts weights to inputs called `arg0_1`, a tied one once for each name."""
    record, values = Record.read_from(graph), {v.name: v for v in graph.graph.inputs}
    ports = {*values, *(value.name for value in graph.graph.outputs)}
    first: dict[str, ir.Value] = {}
    names, merged = {}, set()
    for port in (port for port in schema.inputs if port.role != "user"):
        value = values[port.name]
        kept = first.setdefault(port.source, value)
        if kept is not value and not value.is_graph_output():
            value.replace_all_uses_with(kept)
            graph.graph.inputs.remove(value)
            record.inputs.pop(port.name, None)
            merged.add(port.source)
        is_named = port.name in model.weights_by_name[port.source].names
        if with_names and kept is value and not is_named and port.source not in ports:
            names[value] = port.source
    renamed = {str(value.name): name for value, name in names.items()}
    inputs = {renamed.get(name, name): key for name, key in record.inputs.items()}
    replace(record, inputs=inputs).write_to(graph)
    graphs.rename(graph, names)
    repairs.tied, repairs.named = len(merged), len(names)
    return set(first)


def _has_folded_name(holder: Holder, model: Model, behaviour: Behaviour) -> bool:
    """A damaged weight keeps its name, by which the checks will find the damage."""
    weight = model.weights_by_name.get(str(holder.value.name))
    if weight is None or holder.named or not holder.value.is_initializer():
        return False
    if holder.is_distinctive:
        return False  # it is another weight, and will get that one's name
    is_state = Key("state", weight.name) in behaviour.written
    return is_state or not _altered_elements(weight, holder.tensor)


def _dropped_biases(
    entries: list[Entry], claims: dict[Entry, list[Claim]]
) -> Iterator[tuple[Entry, list[ir.Node]]]:
    """The optimizer leaves out a bias of zeros, which no later checkpoint could then fill."""
    by_name = {name: entry for entry in entries for name in entry.names}
    for entry in entries:
        bias = entry.members[0].tensor
        if entry in claims or not entry.is_used or bias.dim() != 1 or bias.any():
            continue
        nodes = [
            claim.reader[0]
            for name in entry.names
            if name.rpartition(".")[2] == "bias"
            if (weight := by_name.get(f"{name.removesuffix('bias')}weight"))
            for claim in claims.get(weight, ())
            if claim.reader and _lacks_bias(claim, len(bias))
            if any(is_read_by(name, modules_of(claim.reader[0]), levels) for levels in (1, 2))
        ]
        if nodes:
            yield entry, list(dict.fromkeys(nodes))


def _lacks_bias(claim: Claim, size: int) -> bool:
    assert claim.reader is not None
    node, index = claim.reader
    if node.op_type not in ("Gemm", "Conv") or index != 1 or any(node.inputs[2:]):
        return False
    axis = 1 if node.op_type == "Gemm" and not node.attributes.get_int("transB", 0) else 0
    return claim.holder.tensor.shape[axis] == size


def _undecided(holder: Holder) -> Iterator[Finding]:
    names = " and ".join(entry.names[0] for entry in holder.equals[:_MOST_NAMED])
    names += f" and {len(holder.equals) - _MOST_NAMED} more" * (len(holder.equals) > _MOST_NAMED)
    why = f"{holder.value.name} equals the untied {names}, and the file does not tell which it is"
    for entry in holder.equals:
        if entry.is_tied:
            yield _not_tied(entry, why)
    if not any(entry.is_tied for entry in holder.equals):
        yield graded(
            Finding(
                "name", str(holder.value.name), f"{why}, so it keeps its name", cause="not-restored"
            )
        )


def _folded_tie(entry: Entry, holders: list[Holder], claims: list[Claim]) -> Iterator[Finding]:
    weight = view_as_array(entry.members[0].tensor)
    derived = [
        str(holder.value.name)
        for holder in holders
        if not holder.equals and holder.tensor.size == weight.size
        if _is_multiple(weight, read(holder.tensor))
    ]
    if derived:
        yield _not_tied(entry, f"the exporter scaled or cast it into {', '.join(derived)}")
    elif not claims and not any(entry in holder.equals for holder in holders):
        yield _not_tied(entry, "the exporter folded it into other values")


def _is_multiple(weight: Array, stored: Array) -> bool:
    if not (is_float(weight.dtype) and is_float(stored.dtype)) or weight.size < 4:
        return False
    picks = np.linspace(0, weight.size - 1, min(weight.size, _SAMPLE)).astype(np.int64)
    theirs = stored.flat[picks].astype(np.float64)
    for form in (weight, weight.T):
        ours = form.flat[picks].astype(np.float64)
        if np.isfinite(ours).all() and np.isfinite(theirs).all() and ours.std() and theirs.any():
            residual = theirs - ours * (ours @ theirs) / (ours @ ours)
            if np.linalg.norm(residual) < _ROUNDING * theirs.std() * len(picks) ** 0.5:
                return True
    return False


def _not_tied(entry: Entry, why: str) -> Finding:
    text = f"{', '.join(entry.names)} cannot be re-tied: {why}"
    return graded(Finding("tie", entry.names[0], text, cause="not-restored"))


def _altered_elements(weight: Weight, tensor: ir.TensorProtocol) -> int:
    """0 if the tensor looks folded, since folding rescales every element but the zeros."""
    ours, theirs = view_as_array(weight.tensor), read(tensor)
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return 0
    same = ours == theirs
    untouched = np.count_nonzero(same & (ours != 0))
    return int(np.count_nonzero(~same)) if untouched * 4 > np.count_nonzero(ours != 0) else 0
