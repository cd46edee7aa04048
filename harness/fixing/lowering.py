"""The fewest nodes that must stay in float32 for a half or quantized file to pass."""

import math
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir

from harness.artifact.file import Artifact
from harness.checks.setup import Setup
from harness.core.bisecting import fewest
from harness.core.progress import step
from harness.diagnose.context import DiagnosisContext
from harness.diagnose.diagnosis import first_symptom
from harness.diagnose.layers.explaining import Explainer
from harness.diagnose.layers.ranges import out_of_range
from harness.diagnose.nodes import feeds_of
from harness.diagnose.symptom import Symptom
from harness.diagnose.values import Graph, Values
from harness.fixing.attempts import Attempts
from harness.pipeline.run import Outcomes, Results
from harness.precision.converting import Converter
from harness.report.results import Report

_ROOM = 2  # other inputs give larger values than those at hand
_MOST_PRUNING_TRIES = 24
Group = frozenset[str]


class Lowered(NamedTuple):
    kept: Group
    path: Path
    report: Report


class Lowering:
    """Nodes whose values half precision cannot hold are kept first. Then come the costliest, as
    few as will do, and last those are let go again that the others make needless."""

    def __init__(
        self, attempts: Attempts, original: Artifact, converter: Converter, deadline: float
    ) -> None:
        self._attempts, self._converter, self._deadline = attempts, converter, deadline
        self._original = replace(original, path=converter.source)
        self.tried: list[str] = []
        self._passing: Lowered | None = None

    def run(self, kept: Group, options: dict[str, Any]) -> Lowered:
        """The result may still fail. `options` say how each file is judged."""
        self._options, self._passing = options, None
        added: list[Group] = []
        while True:
            hints = _Hints(self._original, self._converter.nodes, kept)
            last = self._try(kept, hints)
            if last.report.ok or not (hints.needed or hints.ranking) or self._is_late:
                break
            if hints.needed:
                kept |= hints.needed
                continue
            count = self._shortest_start(kept, hints.ranking)
            kept, added = kept.union(*hints.ranking[:count]), [*added, *hints.ranking[:count]]
            if self._passing:
                break
        if self._passing and len(added) > 1:
            self._prune(kept.difference(*added), added)
        return self._passing or last

    @property
    def _is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def _shortest_start(self, kept: Group, ranking: Sequence[Group]) -> int:
        def passes(count: int) -> bool:
            return self._try(kept.union(*ranking[:count])).report.ok

        low, high = 0, 1
        while not passes(high):
            if high == len(ranking) or self._is_late:
                return high
            low, high = high, min(2 * high, len(ranking))
        while high - low > 1 and not self._is_late:
            middle = (low + high) // 2
            low, high = (low, middle) if passes(middle) else (middle, high)
        return high

    def _prune(self, base: Group, groups: list[Group]) -> None:
        last = len(self.tried) + _MOST_PRUNING_TRIES

        def suffice(some: list[Group]) -> bool:
            may_try = len(self.tried) < last and not self._is_late and groups[-1] in some
            return may_try and self._try(base.union(*some)).report.ok

        fewest(groups, suffice)

    def _try(self, kept: Group, hints: "_Hints | None" = None) -> Lowered:
        step(f"converting, with {len(kept)} nodes in float32")
        self._converter.convert(kept, path := self._attempts.new_folder() / "model.onnx")
        report = self._attempts.of_finished(path, self._options, hints.gather if hints else None)
        verdict = "passes" if report.ok else str(report).splitlines()[0].partition("]: ")[2]
        self.tried.append(f"{len(kept)} nodes in float32: {verdict}")
        spare = self._passing.path if self._passing and report.ok else None if report.ok else path
        if spare:
            shutil.rmtree(spare.parent)
        self._passing = Lowered(kept, path, report) if report.ok else self._passing
        return Lowered(kept, path, report)


class _Hints:
    """What the first error of a converted file says of the nodes that are not `kept` yet."""

    def __init__(self, original: Artifact, nodes: Mapping[str, str], kept: Group) -> None:
        self._original, self._nodes, self._free = original, nodes, frozenset(nodes.keys() - kept)
        self.needed: Group = frozenset()
        self.ranking: list[Group] = []

    def gather(self, setup: Setup, outcomes: Outcomes, results: Results) -> Results:
        assert setup.reference is not None
        bench = DiagnosisContext(setup, setup.reference, math.inf)
        symptom = first_symptom(bench, outcomes, results)
        if symptom and setup.job.precision == "half":
            self.needed = self._out_of_range(symptom) & self._free
        if symptom and symptom.evidence.key and not self.needed:
            step("ranking the layers")
            found = Explainer(symptom).layers_beside(self._original)
            by_cost = sorted(found, key=lambda pair: (pair[0].cost, pair[0].added))
            groups = (stretch.nodes & self._free for _, stretch in by_cost)
            self.ranking = list(dict.fromkeys(filter(None, groups)))
        elif symptom and not self.needed:  # it does not load or run, as for want of a kernel
            kinds = {self._nodes[name] for name in self._free}
            self.ranking = [
                frozenset(n for n in self._free if self._nodes[n] == k) for k in sorted(kinds)
            ]
        return results

    def _out_of_range(self, symptom: Symptom) -> Group:
        """Such a value needs float32 in the node that makes it, and in those that read it."""
        graph, feeds = (
            Graph(symptom.bench, self._original.path),
            feeds_of(symptom, self._original.schema),
        )
        values, nodes = Values(graph, list(graph.values), feeds, symptom.bench.cpu, 1), set()
        for name, value in graph.values.items():
            array = values.get(name)
            if array is not None and out_of_range(array, ir.DataType.FLOAT16, _ROOM):
                nodes |= {graph.producer(name), *value.consumers()}
        return frozenset(str(node.name) for node in nodes if node.op_type != "Shape")
