"""Finding the node by stepping through the exported program beside the graph's values."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from harness.artifact.graphs import FX_NOTE
from harness.core.arrays import Array
from harness.diagnose.values import Graph, Values
from harness.model import compat
from harness.model.isolation import isolated
from harness.model.tensors import as_tensor, view_as_array
from harness.reference.variants.rounding import run_wider
from harness.verdict.expected import Expected, with_noise
from harness.verdict.judge import error_ratio

_MOST_SUSPECTS = 8
_NOTABLE = 0.1  # of the tolerance; later nodes can magnify an error that is still allowed


@dataclass
class Steps:
    """`shares` is by graph value; `first` is the one that brings in the error."""

    shares: dict[str, float] = field(default_factory=dict)
    first: str | None = None
    expected: Expected | None = None


def anchors_of(program: Any, graph: Graph) -> dict[str, str]:
    """The graph value for each node of the program that still has one.

    Empty if the graph was made from another program, whose names would mean other things.
    """
    nodes = {node.name: node for node in program.graph.nodes if node.op == "call_function"}
    texts = {node.format_node() for node in nodes.values()}
    notes = [node.metadata_props.get(FX_NOTE) for node in graph.nodes]
    foreign = [note not in texts for note in notes if note]
    if not foreign or sum(foreign) > len(foreign) / 10:
        return {}
    anchors = {name: name for name in graph.values if name in nodes}
    results = [spec.arg for spec in program.graph_signature.output_specs if spec.target is None]
    results = [arg for arg in results if getattr(arg, "value", 0) is not None]
    for arg, value in zip(results, graph.model.graph.outputs, strict=False):
        if getattr(arg, "name", None) in nodes and value.name in graph.values:
            anchors[arg.name] = str(value.name)
    return anchors


def step_through(
    program: Any,
    inputs: list[Any],
    anchors: Mapping[str, str],
    values: Values,
    is_wrong: Callable[[list[Array]], bool],
) -> Steps:
    """One pass gives the error that has built up at each value. A second feeds each operator the
    graph's own inputs, so that only those which add an error stand out."""

    def walk(adopted: Collection[str], is_measured: bool) -> _Walker:
        walker = _Walker(program.graph_module, anchors, values, adopted, is_measured)
        with isolated(), compat.plain_eager():
            walker.results = walker.run(*inputs)
        return walker

    def spoils(name: str) -> bool:
        specs = program.graph_signature.output_specs
        try:
            results = zip(walk([name], False).results, specs, strict=True)
        except Exception:
            return True
        return is_wrong(
            [view_as_array(r) for r, s in results if s.target is None and r is not None]
        )

    steps, local = Steps(walk((), True).shares), walk(set(anchors.values()), True)
    suspects = [name for name, share in local.shares.items() if share > 1]
    if len(suspects) != 1:
        # A value may be wrong where it does not matter, so see which one spoils the output.
        faint = sorted(local.shares, key=local.shares.__getitem__)[-_MOST_SUSPECTS:]
        tested = suspects or [n for n in local.shares if n in faint and local.shares[n] > _NOTABLE]
        suspects = next(([name] for name in tested[:_MOST_SUSPECTS] if spoils(name)), suspects)
    steps.first = next(iter(suspects), None)
    steps.expected = local.expected.get(steps.first or "")
    return steps


class _Walker(fx.Interpreter):
    """Runs the program, in float64 too if `is_measured`, and goes on from the graph's value
    wherever that is `adopted`."""

    def __init__(
        self,
        module: fx.GraphModule,
        anchors: Mapping[str, str],
        values: Values,
        adopted: Collection[str],
        is_measured: bool,
    ) -> None:
        super().__init__(module)
        self._anchors, self._values = anchors, values
        self._adopted, self._is_measured = adopted, is_measured
        self._wide: dict[fx.Node, Any] = {}
        self.shares: dict[str, float] = {}
        self.expected: dict[str, Expected] = {}
        self.results: Any = None

    def run_node(self, node: fx.Node) -> Any:
        result = wide = super().run_node(node)
        if self._is_measured and node.op == "call_function":
            wide = self._widely(node, result)
        name = self._anchors.get(node.name)
        is_wanted = self._is_measured or name in self._adopted
        actual = self._values.get(name) if name and is_wanted and torch.is_tensor(result) else None
        if name and actual is not None:
            ours = view_as_array(result)
            if self._is_measured:
                expected = with_noise(ours, view_as_array(wide), [])
                self.shares[name] = error_ratio(expected, actual)
                if self.shares[name] > 1 and self._adopted and len(self.expected) < _MOST_SUSPECTS:
                    self.expected[name] = expected
            if name in self._adopted and (actual.shape == ours.shape or not self._is_measured):
                adopted = as_tensor(actual, result)
                result = wide = (
                    torch.empty_like(result).copy_(adopted) if self._is_measured else adopted
                )
        self._wide[node] = wide
        for done in self.user_to_last_uses.get(node, ()):
            del self._wide[done]
        return result

    def _widely(self, node: fx.Node, result: Any) -> Any:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._wide.__getitem__)
        try:
            return run_wider(node.target, tuple(args), dict(kwargs), exact_scalars=False)
        except Exception:
            return result
