"""The forms in which a file is judged, each with the tolerance that fits it."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import IdentityEliminationPass

from harness.artifact.attention import rotary_tables
from harness.artifact.file import Artifact
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.tensors import read, stored_tensors
from harness.artifact.storage.writing import save_graph
from harness.core.arrays import Array
from harness.core.errors import FaultError, UnsupportedError
from harness.core.job import Job
from harness.core.providers import CPU, REAL_HALF, WIDE_SUMS, Provider
from harness.core.schema import Schema
from harness.core.scores import NO_THRESHOLDS, THRESHOLDS, decibels
from harness.core.wording import listed
from harness.model.onnx_module import OnnxModule
from harness.precision import emulating
from harness.precision.dequantizing import AT_RUN_TIME, Unrounded
from harness.precision.float32 import doubts_of, put_back, restore_clamps, unrounded
from harness.precision.real_half import PRODUCTS, has_half
from harness.precision.restoring import Restored, restore
from harness.precision.stored import stored_precision
from harness.reference.operands import Clamp, Operands, moments_of
from harness.reference.trials import Reference
from harness.runtime.session import UNOPTIMISED, Outputs, Runs, Runtime
from harness.verdict.constants import CLEAR
from harness.verdict.tolerance import Similar, Tolerances

WITHOUT_ROUNDING, IN_REAL_HALF, WITH_TF32 = (
    "without its rounding",
    "in simulated fp16",
    "with TF32",
)
WITH_WIDE_SUMS = "with sums that do not saturate"
Feeds = Callable[[Schema], Mapping[str, Array]]


@dataclass(eq=False)
class Emulation:
    """Other runs that a View may as well give. They are made only when one is needed.
    If it `is_relative`, each stands for its distance from the View's own result."""

    load: Callable[[], tuple[Runs, bool]]
    schema: Schema
    is_relative: bool = False

    @property
    def decides(self) -> bool:
        return self.load()[1]

    def runs(self, stretch: float, room: float) -> Runs:
        return _Stretched(self.load()[0], {emulating.STRETCH: stretch, emulating.ROOM: room})


@dataclass(frozen=True)
class _Stretched:
    session: Runs
    settings: Mapping[str, float]

    def run(self, feeds: Mapping[str, Array]) -> Outputs:
        return self.session.run(
            {**feeds, **{k: np.array(v, "f") for k, v in self.settings.items()}}
        )


@dataclass(frozen=True, eq=False)
class View:
    """The file as shipped has no `name`, and no `file` but its own. One that `is_derived` promises
    nothing on extreme inputs. `weights` tells of those that are no plain rounding of the model's,
    and `unanswered` why a file could not be judged without its rounding."""

    name: str
    provider: Provider | None
    tolerances: Tolerances
    file: Artifact | None = None
    emulation: Emulation | None = None
    notes: tuple[str, ...] = ()
    weights: str = ""
    unanswered: str = ""
    is_derived: bool = True


@dataclass(eq=False)
class Views:
    """Of one file. `feeds` gives the example for a graph's ports."""

    file: Artifact
    reference: Reference
    job: Job
    runtime: Runtime
    tolerances: Tolerances
    folder: Path
    feeds: Feeds
    _made: dict[Provider, list[View]] = field(default_factory=dict)

    def on(self, provider: Provider) -> list[View]:
        """The sharpest comes first."""
        if provider not in self._made:
            self._made[provider] = self._on(provider)
        return self._made[provider]

    def _on(self, provider: Provider) -> list[View]:
        plain = View("", provider, self.tolerances, is_derived=False)
        if self.tolerances.similar:
            views = [*filter(None, [self.without_rounding]), self._rounded("", provider)]
            if provider == CPU and self.without_rounding and self._may_saturate():
                # No scale predicts what this CPU loses, so only thresholds can bound that.
                views[1:] = self._rounded(WITH_WIDE_SUMS, WIDE_SUMS), View("", CPU, self.tolerances)
        elif provider.name == "cuda" and provider.own_options.get("use_tf32") != "0":
            views = [replace(plain, provider=provider.with_options(use_tf32=None))]
            if any(
                kind in node.op_type
                for node in self._graph().graph.all_nodes()
                for kind in PRODUCTS
            ):
                views.append(self._rounded(WITH_TF32, provider.with_options(use_tf32="1")))
        else:
            views = [plain]
        is_due = provider == CPU and REAL_HALF not in self.job.providers
        may_be_half = self.tolerances.similar or self.reference.behaviour.work.uses_half
        if is_due and may_be_half and has_half(self._graph()):
            views.append(self._rounded(IN_REAL_HALF, REAL_HALF))
        return views

    def _may_saturate(self) -> bool:
        signed = (t for _, t in stored_tensors(self._graph()) if t.dtype == ir.DataType.INT8)
        has_eight_bits = any(len(t.shape) > 1 and read(t).max(initial=0) > 2**6 for t in signed)
        return has_eight_bits and self.runtime.saturates()

    def _rounded(self, name: str, provider: Provider) -> View:
        """Is its rounding what its bit widths predict? Without an answer, thresholds must do."""
        similar = self.tolerances.similar
        if similar and not self.without_rounding:
            gross = replace(
                NO_THRESHOLDS, snr=THRESHOLDS[similar.precision].snr - decibels(CLEAR, 1)
            )
            tolerances = replace(self.tolerances, similar=replace(similar, least_if_made_up=gross))
            return View(name, provider, tolerances, unanswered=self._why_not)
        least = replace(NO_THRESHOLDS, **self.job.thresholds)
        similar = Similar(similar.precision if similar else "half", least, is_predicted=True)
        emulation = self._emulation if name != WITH_TF32 else self._emulated("tf32")
        return View(name, provider, replace(self.tolerances, similar=similar), emulation=emulation)

    @cached_property
    def without_rounding(self) -> View | None:
        """Is it the same function?"""
        try:
            graph, restored = self._restored()
            plain = IdentityEliminationPass()(graph.model.clone()).model
            save_graph(plain, path := self._new_path())
            with self.runtime.open(path, CPU, self.job.timeout, UNOPTIMISED):
                pass
        except (UnsupportedError, FaultError) as error:
            self._why_not = str(error)
            return None
        file = Artifact(path, self._schema)
        self._kept, emulation, notes = (graph, restored), None, []
        if self.job.approximate:
            emulation = replace(self._emulation, is_relative=True)
        elif doubts := {value.name: doubt for value, doubt in doubts_of(restored).items()}:
            emulation = Emulation(cache(lambda: self._shaken(path, doubts)), file.schema, True)
            notes.append(f"tensors that are known only to within their rounding: {len(doubts)}")
        tables = rotary_tables(graph.model)  # the model computes them, and only where it needs them
        fates = [r for v, r in restored.items() if r.values.squeeze().ndim > 1 and v not in tables]
        unknown = sum(one.fate == "unknown" for one in fates)
        adjusted = sum(one.fate == "adjusted" for one in fates)
        notes += [
            f"weights that a quantizer has adjusted, and not only rounded: {adjusted}"
        ] * bool(adjusted)
        if any(rounding is AT_RUN_TIME for rounding in graph.roundings.values()):
            notes.append("its scales are taken at run time, so a row's result depends on its batch")
        return View(
            WITHOUT_ROUNDING,
            CPU,
            Tolerances(self.tolerances.fixed),
            file,
            emulation,
            tuple(notes),
            listed((f"{one.source} {one.remark}" for one in restored.values() if one.remark), 3),
            f"{unknown} of its {len(fates)} rounded weights are not the model's in any known form"
            * bool(unknown),
        )

    @cached_property
    def _schema(self) -> Schema:
        def wide(ports: Sequence[Any]) -> tuple[Any, ...]:
            is_half = (p.dtype in ("float16", "bfloat16") and not self._keeps_ports for p in ports)
            return tuple(replace(p, dtype="float32") if next(is_half) else p for p in ports)

        schema = self.file.schema
        return replace(schema, inputs=wide(schema.inputs), outputs=wide(schema.outputs))

    @property
    def _keeps_ports(self) -> bool:
        return self.reference.behaviour.work.uses_half

    def _restored(self) -> tuple[Unrounded, dict[ir.Value, Restored]]:
        model, asked = self._graph(), self.job.precision
        stored = stored_precision(model)
        if asked == "quantized" != stored:
            raise UnsupportedError("it has no quantized operator to tell its rounding by")
        graph = unrounded(model, self._keeps_ports, asked if stored == "full" else None)
        operands = self._operands(any(rounding.grid for rounding in graph.roundings.values()))
        restored = restore({v: one for v, one in graph.stored.items() if v.uses()}, operands)
        put_back(graph, {value: one.values for value, one in restored.items()})
        for value, one in restored.items():
            value.doc_string = one.source  # by which a diagnosis names the layer
        if operands.clamps:
            restore_clamps(
                graph, operands.clamps, lambda some: self._fetch(model, self._schema, some)
            )
        return graph, restored

    def _operands(self, wants_clamps: bool) -> Operands:
        if not isinstance(module := self.reference.model.module, OnnxModule):
            return self.reference.operands
        model = load_graph(module.path)
        operands = Operands([(str(v.name), read(t)) for v, t in stored_tensors(model)])
        nodes = [node for node in model.graph if node.op_type in ("Relu", "Clip") and wants_clamps]
        wanted = list(dict.fromkeys(v for node in nodes for v in node.inputs if v))
        values = dict(zip(wanted, self._fetch(model, module.schema, wanted), strict=True))
        for node in nodes:
            given = {n: values[v] for n, v in enumerate(node.inputs) if v}
            low = node.attributes.get_float("min", 0 if node.op_type == "Relu" else -np.inf)
            bounds = given.get(1, low), given.get(2, node.attributes.get_float("max", np.inf))
            low, high = (np.asarray(bound).item() for bound in bounds)
            operands.clamps.append(Clamp(low, high, moments_of(given[0])))
        return operands

    def _fetch(self, model: ir.Model, schema: Schema, values: Sequence[ir.Value]) -> list[Any]:
        if not values:
            return []
        outputs = list(model.graph.outputs)
        model.graph.outputs[:] = values
        try:
            save_graph(model, path := self._new_path())
        finally:
            model.graph.outputs[:] = outputs
        with self.runtime.open(path, CPU, self.job.timeout, UNOPTIMISED) as session:
            return session.run(self.feeds(schema))

    @cached_property
    def _emulation(self) -> Emulation:
        return self._emulated(None)

    def _emulated(self, assumed: str | None) -> Emulation:
        @cache
        def load() -> tuple[Runs, bool]:
            if self.tolerances.similar:
                graph, restored = self._kept
            else:  # its weights are the model's already
                graph = unrounded(self._graph(), self._keeps_ports, assumed)
                restored = {
                    v: Restored(one().values) for v, one in graph.stored.items() if v.uses()
                }
                put_back(graph, {value: one.values for value, one in restored.items()})
            decides = emulating.emulate(graph, restored)
            return self._kept_open(graph.model), decides

        return Emulation(load, self._schema)

    def _shaken(self, path: Path, doubts: Mapping[Any, Array]) -> tuple[Runs, bool]:
        model = load_graph(path)
        values = {value.name: value for value, _ in stored_tensors(model)}
        emulating.shake(model, {values[name]: doubts[name] for name in doubts.keys() & values})
        return self._kept_open(model), False

    def _kept_open(self, model: ir.Model) -> Runs:
        save_graph(model, path := self._new_path())
        return self.runtime.kept_open(path, CPU, self.job.timeout, UNOPTIMISED)

    def _graph(self) -> ir.Model:
        return load_graph(self.file.path)

    def _new_path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder), "model.onnx")
