"""Deciding which of the model's weights each reader of a stored tensor means.

The value settles it, unless weights are equal without being tied. Then the name does, or the module
that made the reader. Where nothing does, the tensor is left alone.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import product

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from harness.artifact.graphs import unwrapped
from harness.artifact.scopes import module_above, modules_of
from harness.artifact.storage.tensors import read, stored_tensors
from harness.artifact.weights.account import scan
from harness.artifact.weights.entries import Entry
from harness.artifact.weights.index import ValueIndex

Reader = tuple[ir.Node, int]
_LEVELS = 1, 2  # attention reads the weights of its `out_proj` without calling it


@dataclass(eq=False)
class Holder:
    """A stored tensor with the weights that it equals. It is `named` after one of them, or not."""

    value: ir.Value
    tensor: ir.TensorProtocol
    equals: list[Entry]
    exact: list[Entry]
    is_distinctive: bool
    named: Entry | None
    hints: dict[Reader, Entry] = field(default_factory=dict)


@dataclass(frozen=True)
class Claim:
    """A reader of a holder means this weight. A holder that nothing reads has no `reader`."""

    holder: Holder
    reader: Reader | None


def find_holders(graph: ir.Model, entries: list[Entry]) -> list[Holder]:
    """Every tensor stored outside functions, which are inlined if they hold a weight."""
    index, by_name = ValueIndex(entries), {n: entry for entry in entries for n in entry.names}
    graphs = set(graph.graphs())
    in_functions = [t for value, t in stored_tensors(graph) if value.graph not in graphs]
    if any(index.find(tensor).is_distinctive for tensor in in_functions):
        InlinePass()(graph)  # a function cannot read the graph's initializers
        graphs = set(graph.graphs())
    holders = []
    for value, tensor in scan(graph):
        if value.graph in graphs and tensor.size:
            found, namesake = index.find(tensor), by_name.get(str(value.name))
            named = namesake if found.copy_of(namesake, "") else None
            equals = found.entries, found.exact, found.is_distinctive
            holders.append(Holder(value, tensor, *equals, named))
    return holders


def assign(holders: list[Holder]) -> tuple[dict[Entry, list[Claim]], list[Holder]]:
    """The claims of each weight, and the holders of a weight with readers that nothing decides."""
    holders = [holder for holder in holders if holder.equals]
    groups: dict[object, _Group] = {}
    group_of = {}
    for holder in holders:
        key = id(holder.equals), holder.value.is_initializer()
        group_of[holder] = groups[key] = groups.get(key) or _Group(holder)
        _see_through_identities(holder, group_of[holder])
    placed = {holder.named for holder in holders} - {None}
    rivals = Counter[Entry]()
    for group, count in Counter(group_of[h] for h in holders if not h.named).items():
        rivals.update(dict.fromkeys(group.likely, count))
    for group in groups.values():
        group.needy = dict.fromkeys(e for e in group.likely if e.is_used and e not in placed)
    claims: dict[Entry, list[Claim]] = defaultdict(list)
    undecided: dict[Holder, None] = {}
    for holder, group in group_of.items():
        fallback = holder.named or _by_elimination(holder, group, rivals)
        readers: list[Reader | None] = [(node, index) for node, index in holder.value.uses()]
        if not readers or (holder.named and holder.value.is_graph_output()):
            readers.append(None)
        for reader in readers:
            owner = (reader and _by_reader(holder, reader, group)) or fallback
            if owner is not None:
                claims[owner].append(Claim(holder, reader))
            elif holder.is_distinctive:
                undecided[holder] = None
    return dict(claims), list(undecided)


class _Group:
    """The weights that a holder equals. Its equals share this, or the work would be quadratic."""

    def __init__(self, holder: Holder) -> None:
        equals = holder.equals
        # All ones or a range may equal a weight by chance, so more must speak for it.
        exact = holder.exact if holder.value.is_initializer() else []
        self.likely = equals if holder.is_distinctive else exact
        self.possible = [entry for entry in equals if entry.is_used] or equals
        self.needy: dict[Entry, None] = {}
        self.by_name = {name: entry for entry in equals for name in entry.names}
        self.by_module: dict[tuple[int, str | None], set[Entry]] = defaultdict(set)
        for (name, entry), levels in product(self.by_name.items(), _LEVELS):
            self.by_module[levels, module_above(name, levels)].add(entry)


def _by_reader(holder: Holder, reader: Reader, group: _Group) -> Entry | None:
    if reader in holder.hints:
        return holder.hints[reader]
    modules = modules_of(reader[0])
    above = ([group.by_module.get((levels, m), set()) for m in modules] for levels in _LEVELS)
    local = next((sets for sets in above if any(sets)), [])
    if any(len(some) > 1 for some in local) or len(owners := set[Entry]().union(*local)) != 1:
        return None
    (owner,) = owners
    is_free = holder.is_distinctive and not holder.named
    is_plain_number = holder.tensor.size == 1 and _is_whole(holder)
    return owner if is_free or (owner in group.needy and not is_plain_number) else None


def _by_elimination(holder: Holder, group: _Group, rivals: Counter[Entry]) -> Entry | None:
    if holder.is_distinctive and len(group.possible) == 1:
        return group.possible[0]
    if len(group.needy) != 1 or (holder.tensor.size == 1 and _is_whole(holder)):
        return None
    return next((entry for entry in group.needy if rivals[entry] == 1), None)


def _is_whole(holder: Holder) -> bool:
    """A graph is full of zeros, ones and sizes."""
    return float(read(holder.tensor).item()).is_integer()


def _see_through_identities(holder: Holder, group: _Group) -> None:
    """TorchScript stores equal weights once, and gives each other one an Identity of its name."""
    value = holder.value
    for node in value.consumers():
        result = node.outputs[0]
        if (node.domain, node.op_type) != ("", "Identity") or result.is_graph_output():
            continue
        meant = group.by_name.get(unwrapped(str(result.name)))
        if meant is None and not holder.is_distinctive:
            continue
        for reader, index in result.uses():
            reader.replace_input_with(index, value)
            if meant is not None:
                holder.hints[reader, index] = meant
        assert node.graph is not None
        node.graph.remove(node, safe=True)
    if value.is_graph_output() and holder.is_distinctive and not holder.named:
        _read_for_output(value)


def _read_for_output(value: ir.Value) -> None:
    """Make an output a reader like any other, which keeps the name."""
    graph, name = value.graph, value.name
    assert isinstance(graph, ir.Graph)
    value.name = f"{name}_stored"
    result = ir.Value(name=name, type=value.type, shape=value.shape)
    graph.append(ir.node("Identity", [value], outputs=[result]))
    for position in [i for i, output in enumerate(graph.outputs) if output is value]:
        graph.outputs[position] = result
