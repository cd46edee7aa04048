"""Finding the node by comparing a graph, value by value, with one that is right."""

import math
from collections.abc import Mapping
from itertools import chain

import numpy as np
import onnx_ir as ir

from harness.core.arrays import Array, is_float
from harness.diagnose.values import Graph, Sketch, ancestors, inputs_of
from harness.precision.real_half import MOVING
from harness.verdict.expected import MASK_MAGNITUDE
from harness.verdict.judge import error_ratio

_NOTABLE = 0.1  # of the tolerance; a graph that is only fused otherwise stays below it
_ASTRAY, _NEARLY = 3e-5, 0.5  # of a value's size
_LOOKAHEAD = 2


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


def shares_by_content(right: Mapping[str, Sketch], wrong: Mapping[str, Sketch]) -> dict[str, float]:
    """For each float value, its distance from the nearest right one, as a share of `_ASTRAY`."""
    by_size: dict[int, list[Array]] = {}
    for sketch in right.values():
        by_size.setdefault(math.prod(sketch.shape), []).append(_plain(sketch))
    stacks, shares = {size: np.stack(arrays) for size, arrays in by_size.items()}, {}
    for name, sketch in wrong.items():
        if (stack := stacks.get(math.prod(sketch.shape))) is not None and is_float(sketch.dtype):
            theirs = _plain(sketch)
            errors, sizes = (np.linalg.norm(part, axis=1) for part in (stack - theirs, stack))
            shares[name] = float((errors / np.maximum(sizes, 1e-30)).min()) / _ASTRAY
    return shares


def first_astray(
    graph: Graph, output: str, shares: Mapping[str, float], by_name: Mapping[str, float]
) -> str:
    """Back from the output, as far as values that the right graph has too. `by_name` has the
    shares of those that have kept their names."""
    sound = {name for name, share in shares.items() if share <= 1} - {output}
    region = ancestors([graph.values[output]], stop=sound)
    astray = [n for n in shares if n not in sound and graph.producer(n) in region]
    computed = [n for n in astray if graph.producer(n).op_type not in (*MOVING, "Constant")]
    # A tool may split a node in two, whose first half then equals nothing.
    known = (n for n in computed[:_LOOKAHEAD] if n in by_name or shares[n] * _ASTRAY < _NEARLY)
    name = next(chain(known, computed, astray), output)
    # A node that does nothing gives a value that is right for another.
    reads = (str(value.name) for value in inputs_of(graph.producer(name)))
    return next((read for read in reads if read in sound and by_name.get(read, 0) > 1), name)


def _plain(sketch: Sketch) -> Array:
    """Without a mask's fill, which would outweigh the rest."""
    data = np.nan_to_num(
        sketch.data.astype(np.float64), nan=MASK_MAGNITUDE, neginf=-1e30, posinf=1e30
    )
    return np.where(data < -MASK_MAGNITUDE * 1e3, 0, data)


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
