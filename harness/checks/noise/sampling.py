"""Runs of a random file as it is shipped, and of its model, each on its own noise."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch

from harness.artifact.file import Artifact
from harness.artifact.noise.sources import describe, expose, sources_of
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import save_graph
from harness.checks.file_runs import run_file
from harness.checks.noise.pairing import Open
from harness.core.arrays import Array, digest
from harness.core.errors import FaultError
from harness.core.findings import Finding
from harness.core.schema import Key
from harness.reference.runs import pinner_for
from harness.reference.trials import Reference

FEWEST_RUNS, _MOST_RUNS = 8, 256
_WORK, _WORK_OF_AN_OPERATOR = 2 * 10**9, 20_000  # in elements read
_MOST_KEPT = 4096  # elements of one value in one run
_ENOUGH_SAMPLES = 50_000


@dataclass
class RandomNode:
    """`quantiles` are uniform if the node draws as ONNX says. Each run has one of the `digests`."""

    node: str
    name: str | None
    is_continuous: bool
    quantiles: list[Array] = field(default_factory=list)
    digests: list[object] = field(default_factory=list)
    size: int = 0

    @property
    def is_dropout(self) -> bool:
        """onnxruntime seeds each run with the next number, so the first element is not random."""
        return self.node.startswith("Dropout")


@dataclass
class Samples:
    """The results of each run by value. The model has none if it is a file itself."""

    of_model: dict[Key, list[Array]] = field(default_factory=dict)
    of_file: dict[Key, list[Array]] = field(default_factory=dict)
    sources: list[RandomNode] = field(default_factory=list)
    runs: int = 0
    share: float | None = None
    failure: Finding | None = None


def sample(file: Artifact, reference: Reference, open_file: Open, folder: Path) -> Samples:
    model, behaviour, work = reference.model, reference.behaviour, reference.behaviour.work
    cost = work.elements_read + work.operators * _WORK_OF_AN_OPERATOR + 1
    samples = Samples(runs=int(np.clip(_WORK // cost, FEWEST_RUNS, _MOST_RUNS)))
    trial = replace(reference.trials[0], calls=(model.call,))

    def keep(side: dict[Key, list[Array]], values: dict[Key, Array]) -> None:
        for key in values.keys() & trial.steps[0].keys():
            value, ignored = values[key], trial.steps[0][key].ignored
            if ignored is not None and ignored.shape == value.shape:
                value = np.where(ignored, np.zeros_like(value), value)
            side.setdefault(key, []).append(_thinned(value))

    try:
        with open_file(file.path) as session:
            for _ in range(samples.runs):
                run = run_file(session, file.schema, reference, trial)
                if run.failure:
                    raise FaultError(run.failure)
                keep(samples.of_file, run.steps[0])
            samples.share = session.provider_share()
        samples.sources = _of_sources(file, run.feeds[0], samples.runs, open_file, folder)
    except FaultError as fault:
        return replace(samples, failure=fault.finding)
    runner = reference.runner()
    for number in range(0 if behaviour.is_a_file else samples.runs):
        pinner = pinner_for(model, behaviour, replace(model.call, noise=number), is_free=True)
        keep(samples.of_model, runner.run_drawing(model.call, pinner).values)
    return samples


def _of_sources(
    file: Artifact, feeds: dict[str, Array], runs: int, open_file: Open, folder: Path
) -> list[RandomNode]:
    """Those outside control flow, whose results can be made outputs."""
    graph, chance = load_graph(file.path), np.random.default_rng(0)
    nodes = [node for node in sources_of(graph) if node.graph is graph.graph]
    places = expose(graph, nodes)
    sources = [RandomNode(describe(n), n.name, n.op_type.startswith("Random")) for n in nodes]
    save_graph(graph, path := folder / "exposed.onnx")
    with open_file(path) as session:
        for _ in range(runs):
            results = session.run(feeds)
            for node, source, (drawn, odds) in zip(nodes, sources, places, strict=True):
                value = np.asarray(results[drawn], np.float64)
                given = None if odds is None else np.asarray(results[odds], np.float64)
                quantiles = _thinned(_quantiles(node, value, given, chance)).ravel()
                source.quantiles.append(quantiles[source.is_dropout :])
                source.size = value.size
                source.digests.append(digest(value))
            if all(sum(map(len, source.quantiles)) > _ENOUGH_SAMPLES for source in sources):
                break
    return sources


def _quantiles(
    node: ir.Node, drawn: Array, odds: Array | None, chance: np.random.Generator
) -> Array:
    """A discrete value gets a random place within its step of the distribution function."""
    number = node.attributes.get_float
    if node.op_type.startswith("Random"):
        is_normal = "Normal" in node.op_type
        start = number("mean" if is_normal else "low", 0.0)
        if not (width := number("scale", 1.0) if is_normal else number("high", 1.0) - start):
            return np.zeros(0)
        standard = np.asarray((drawn - start) / width)
        return torch.special.ndtr(torch.from_numpy(standard)).numpy() if is_normal else standard
    within, odds = chance.random(drawn.shape), np.array(0.5) if odds is None else odds
    if node.op_type == "Multinomial":
        shares, picks = torch.from_numpy(odds).softmax(-1).numpy(), drawn.astype(np.int64)
        own, up_to = (np.take_along_axis(a, picks, -1) for a in (shares, shares.cumsum(-1)))
        return up_to - own * within
    share = 1 - odds if node.op_type == "Dropout" else odds
    return np.where(drawn != 0, share * within, share + (1 - share) * within)


def _thinned(value: Array) -> Array:
    return (
        value if value.size <= _MOST_KEPT else value.ravel()[:: value.size // _MOST_KEPT + 1].copy()
    )
