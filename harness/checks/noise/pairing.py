"""Which random node of a file stands for which draw of the model."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from itertools import chain, combinations, count, islice, permutations
from pathlib import Path

import numpy as np
import onnx_ir as ir

from harness.artifact.file import Artifact
from harness.artifact.noise.pinning import LEAST_OPSET, Pin, pin
from harness.artifact.noise.sources import FAMILIES, describe, expose, sources_of
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import save_graph
from harness.checks.file_runs import feed, run_file
from harness.core.errors import FaultError, UnsupportedError
from harness.core.findings import Cause, Finding
from harness.core.schema import NOISE_PORT, Key
from harness.core.wording import listed, short_path
from harness.model.noise.pinning import Draw
from harness.model.noise.streams import SHARED
from harness.reference.randomness import has_effect
from harness.reference.trials import Reference
from harness.runtime.session import Session
from harness.verdict.tolerance import Tolerances

Open = Callable[[Path], AbstractContextManager[Session]]
Match = dict[int, Draw]  # by the place of a source among those of its graph

_TRIES, _HEAVY_TRIES = 24, 3
EVAL = "call model.eval() before the export, unless the dropout is meant to stay on"
_AS_INPUT = "draw it with torch in forward, or pass the noise as an input"


@dataclass(frozen=True)
class Pairing:
    """`file` is the one to compare. It is not compared if there is a `fault`, or if its noise
    cannot be made the model's, for the reason in `obstacle`."""

    file: Artifact
    sources: int = 0
    fault: Finding | None = None
    obstacle: str | None = None


def pair(
    file: Artifact, reference: Reference, tolerances: Tolerances, open_file: Open, folder: Path
) -> Pairing:
    """The copies go into `folder`."""
    if reference.randomness.from_python:
        headline = "the model draws from Python's or numpy's generator, and an export freezes that"
        return Pairing(file, fault=_fault("frozen-noise", headline, _AS_INPUT))
    return _Pairer(file, reference, tolerances, open_file, folder).pair()


class _Pairer:
    def __init__(
        self,
        file: Artifact,
        reference: Reference,
        tolerances: Tolerances,
        open_file: Open,
        folder: Path,
    ) -> None:
        self._file, self._reference, self._tolerances, self._open = (
            file,
            reference,
            tolerances,
            open_file,
        )
        self._paths = (folder / f"pinned-{number}.onnx" for number in count())
        self._draws = [d for d in reference.randomness.draws if d.stream != SHARED]
        self._shared = [d for d in reference.randomness.draws if d.stream == SHARED]

    def pair(self) -> Pairing:
        if not self._file.schema.has_noise:
            return Pairing(self._file, fault=self._frozen(self._draws + self._shared, False))
        sources = sources_of(graph := load_graph(self._file.path))
        unpaired = Pairing(self._file, len(sources))
        if graph.opset_imports[""] < LEAST_OPSET:
            return replace(unpaired, obstacle=f"that needs opset {LEAST_OPSET}")
        top = [place for place, node in enumerate(sources) if node.graph is graph.graph]
        matches = self._matches(sources, top, self._sizes(graph, [sources[n] for n in top]))
        first = next(matches)
        spare = [node for place, node in enumerate(sources) if place not in first]
        if spare and (lost := self._with_effect(self._left_by(first))):
            ours, theirs = listed(map(_describe, lost)), listed(map(describe, spare))
            return replace(unpaired, obstacle=f"the model draws {ours}, and the file has {theirs}")

        tries = _HEAVY_TRIES if self._reference.behaviour.work.is_large else _TRIES
        ways = [*islice(chain(_mirrorings(first), ((m, set[str]()) for m in matches)), tries)]
        wrong, file, match = self._best(ways, bool(spare))
        fault = self._frozen(self._left_by(match), True)
        added = [node for node in spare if node.graph is graph.graph and not self._shared]
        if wrong and added:
            fault = _added(added)
        return Pairing(file, len(sources), fault)

    def _sizes(self, graph: ir.Model, sources: Sequence[ir.Node]) -> list[int | None]:
        """On the given inputs. What keeps the file from running is for the checks to report."""
        model, places = self._reference.model, expose(graph, sources)
        save_graph(graph, path := next(self._paths))
        with suppress(FaultError, UnsupportedError), self._open(path) as session:
            results = session.run(
                {p.name: feed(p, model, model.call) for p in self._file.schema.inputs}
            )
            return [int(np.size(results[drawn])) for drawn, _ in places]
        return [None] * len(sources)

    def _matches(
        self, sources: Sequence[ir.Node], places: Sequence[int], sizes: Sequence[int | None]
    ) -> Iterator[Match]:
        """Sources and draws of one family and size are paired in their order first."""
        is_sized = None not in (*sizes, *(draw.size for draw in self._draws))
        groups: dict[object, tuple[list[int], list[Draw]]] = defaultdict(lambda: ([], []))
        for place, size in zip(places, sizes, strict=True):
            groups[FAMILIES[sources[place].op_type], is_sized and size][0].append(place)
        for draw in self._draws:
            groups[draw.family, is_sized and draw.size][1].append(draw)
        first = {p: d for some, draws in groups.values() for p, d in zip(some, draws, strict=False)}
        for place in (p for p in places if p not in first and self._may_vary(sources, p)):
            family = FAMILIES[sources[place].op_type]
            if left := [draw for draw in self._left_by(first) if draw.family == family]:
                first[place] = left[0]
        yield first
        for some, draws in groups.values():
            for order in islice(permutations(draws, min(len(some), len(draws))), 1, None):
                yield first | dict(zip(some, order, strict=False))

    @staticmethod
    def _may_vary(sources: Sequence[ir.Node], place: int) -> bool:
        """Whether earlier noise can decide its size, as a drawn duration does in speech."""
        seen, todo = set[ir.Node](), [sources[place]]
        while todo:
            todo += (new := {*todo.pop().predecessors()} - seen)
            seen |= new
        return not seen.isdisjoint(sources)

    def _best(
        self, ways: Sequence[tuple[Match, set[str]]], has_spare: bool
    ) -> tuple[int, Artifact, Match]:
        """Each way gives the same distribution, so the file is right if any of them agrees."""
        tried = []
        for match, mirrored in ways:
            file = self._pinned(match, mirrored)
            tried.append((self._wrong_in(file) if len(ways) > 1 or has_spare else 0, file, match))
            if not tried[-1][0]:
                break
        return min(tried, key=lambda attempt: attempt[0])

    def _pinned(self, match: Match, mirrored: set[str]) -> Artifact:
        sources = sources_of(graph := load_graph(self._file.path))
        pins = dict.fromkeys(sources, Pin(SHARED))
        pins |= {sources[n]: Pin(d.stream, d.operator in mirrored) for n, d in match.items()}
        pin(graph, pins)
        save_graph(graph, path := next(self._paths))
        inputs = *self._file.schema.inputs, NOISE_PORT
        return Artifact(path, replace(self._file.schema, inputs=inputs, has_noise=False))

    def _wrong_in(self, file: Artifact) -> int:
        """The values that differ on any of the trials."""
        reference, wrong = self._reference, set[Key]()
        with suppress(FaultError, UnsupportedError), self._open(file.path) as session:
            for trial in reference.trials:
                run = run_file(session, file.schema, reference, trial)
                if not trial.is_calibrated and run.verdict(self._tolerances, wrong).differences:
                    run = run_file(session, file.schema, reference, reference.calibrated(trial))
                wrong |= {d.key for d in run.verdict(self._tolerances, wrong).differences if d.key}
        return len(wrong)

    def _left_by(self, match: Match) -> list[Draw]:
        return [draw for draw in self._draws if draw not in match.values()]

    def _with_effect(self, draws: list[Draw]) -> list[Draw]:
        """An exporter may drop noise that nothing reads, or that is multiplied by zero."""
        reference = self._reference
        if not draws or not reference.randomness.varies:
            return []
        streams = {draw.stream for draw in draws}
        matter = has_effect(reference.model, reference.behaviour, reference.runner(), streams)
        return draws if matter else []

    def _frozen(self, left: list[Draw], has_others: bool) -> Finding | None:
        if not (lost := self._with_effect(left)):
            return None
        if all(draw.is_dropout for draw in lost):
            finding = _fault(
                "frozen-noise", "dropout is on in the model, and off in the file", EVAL
            )
        else:
            fate = "a constant, or the same as another draw" if has_others else "a constant"
            headline = f"the model draws new noise on each call, and in the file that is {fate}"
            finding = _fault("frozen-noise", headline, _AS_INPUT)
        source = lost[0].source
        finding = finding.with_rows(
            draws=listed(map(_describe, lost)), source=source and short_path(source)
        )
        return replace(finding, source=source)


def _mirrorings(match: Match) -> Iterator[tuple[Match, set[str]]]:
    """An exporter writes all calls of one operator in one way."""
    operators = sorted({d.operator for d in match.values() if d.family != "categorical"})
    for number in range(min(len(operators), 2) + 1):
        yield from ((match, {*some}) for some in combinations(operators, number))


def _added(nodes: Sequence[ir.Node]) -> Finding:
    if all(node.op_type == "Dropout" for node in nodes):
        finding = _fault("added-noise", "dropout is on in the file, and off in the model", EVAL)
    else:
        finding = _fault("added-noise", "the file draws noise that the model does not", None)
    return replace(finding.with_rows(node=listed(map(describe, nodes))), node=nodes[0].name)


def _fault(cause: Cause, headline: str, remedy: str | None) -> Finding:
    return Finding("value", "noise", headline, cause=cause).with_rows(next=remedy)


def _describe(draw: Draw) -> str:
    return draw.operator if draw.size is None else f"{draw.operator} of {draw.size:,}"
