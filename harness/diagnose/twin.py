"""Finding the node by comparing a graph, value by value, with one that is right."""

from collections.abc import Mapping

import onnx_ir as ir

from harness.diagnose.values import Graph, Sketch, ancestors, inputs_of
from harness.verdict.judge import error_ratio

_NOTABLE = 0.1  # of the tolerance; a graph that is only fused otherwise stays below it


def shares_between(right: Mapping[str, Sketch], wrong: Mapping[str, Sketch]) -> dict[str, float]:
    """For each value of both, the share of the tolerance that it uses: 0 only if it is equal."""

    def share(ours: Sketch, theirs: Sketch) -> float:
        return error_ratio(ours.data, theirs.data) if ours.shape == theirs.shape else float("inf")

    return {name: share(right[name], sketch) for name, sketch in wrong.items() if name in right}


def first_wrong(
    graph: Graph, output: str, shares: Mapping[str, float], rounds_alike: bool = True
) -> str | None:
    """The value that brings in the error which reaches `output`. Another provider's kernels never
    round alike."""
    upstream = ancestors([graph.values[output]])
    differing = [
        name
        for name, share in shares.items()
        if share and graph.values[name].producer() in upstream
    ]

    def parents(name: str) -> list[str]:
        nodes = ancestors([graph.values[name]], stop=set(shares))
        reads = {str(value.name) for node in nodes for value in inputs_of(node)}
        return [read for read in differing if read in reads]

    # Equal graphs give equal bits, so a lone start of all differences is the fault, however small.
    if rounds_alike and differing and len(_starts(graph, upstream, set(differing))) == 1:
        return differing[0]
    name = next((name for name in differing if shares[name] > 1), None)
    while name and (notable := [read for read in parents(name) if shares[read] > _NOTABLE]):
        name = max(notable, key=shares.__getitem__)
    return name


def _starts(graph: Graph, upstream: set[ir.Node], differing: set[str]) -> list[ir.Node]:
    """The nodes that differ with no differing value anywhere before them."""
    starts, tainted = [], set()
    for node in graph.nodes:
        if node in upstream:
            inherits = any(value.producer() in tainted for value in inputs_of(node))
            if inherits or any(value.name in differing for value in node.outputs):
                tainted.add(node)
                starts += [] if inherits else [node]
    return starts
