"""What the checks look at. Each piece of work is done once, when a rule first asks for it."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import onnx_ir as ir

from harness.artifact.attention import kernels_of
from harness.artifact.file import Artifact
from harness.artifact.storage.reading import load_graph
from harness.artifact.weights.account import WeightMap, map_inputs, map_weights
from harness.artifact.weights.nearly import Alteration
from harness.checks.alterations import unexplained
from harness.checks.differences import Failure, SearchResult, tell_early
from harness.checks.emulated import Emulated
from harness.checks.file_runs import FileRun, RunOn, run_file, without_omitted
from harness.checks.inherited import without_inherited
from harness.checks.inner_values import InnerValue, hiding_outputs, wrong_inner_values
from harness.checks.noise.pairing import Pairing
from harness.checks.noise.sampling import Samples, sample
from harness.checks.search import search
from harness.checks.setup import Setup
from harness.core.errors import FaultError, UnsupportedError
from harness.core.findings import ONE_MODE
from harness.core.job import MODES
from harness.core.progress import step
from harness.core.providers import CPU, Provider
from harness.core.schema import Schema
from harness.exporters.producers import Exported
from harness.precision.real_half import exact_counts
from harness.precision.views import View
from harness.reference.feedback import Rollout
from harness.reference.trials import Reference, Trial
from harness.runtime.session import AS_SHIPPED, Backend, Meanwhile, Outputs, Runs, Session


@dataclass(frozen=True)
class _SessionWork:
    """All that needs the file loaded, which one session serves."""

    runs: list[FileRun]
    share: float | None = None
    precision: str | None = None
    rollouts: list[FileRun] = field(default_factory=list)
    search: SearchResult | None = None


@dataclass(frozen=True)
class _Refusing:
    fault: FaultError

    def run(self, feeds: object) -> Outputs:
        raise self.fault


class Observed:
    """One View of one mode's file. `at` gives the same for another of either.

    What it cannot give raises UnsupportedError with the reason, which makes the check a skip.
    """

    def __init__(self, setup: Setup, mode: str, view: View, at: Callable[..., "Observed"]) -> None:
        self.setup, self.mode, self.view, self._at = setup, mode, view, at
        self.job, self.model, self.behaviour = setup.job, setup.model, setup.behaviour
        self.provider, self.tolerances = view.provider, view.tolerances

    @cached_property
    def views(self) -> "list[Observed]":
        """All in which this file is to be judged, on this provider or else on the CPU's."""
        pairing = self.pairing if self.setup.reference else None
        if pairing is None or pairing.fault or pairing.obstacle:
            return [self]
        views = self.setup.views_of(pairing.file).on(self.provider or CPU)
        self.setup.ahead.keeps |= len(views) > 1
        return [self._at(self.mode, v if v.is_derived else v.provider) for v in views]

    @property
    def sharpest(self) -> "Observed":
        """For a check that runs no file."""
        return self.views[0] if self.tolerances.similar else self

    def on(self, provider: Provider) -> "Observed":
        if not self.view.is_derived or self.view.name:
            return self._at(self.mode, provider)
        return next(seen for seen in self._at(self.mode, provider).views if not seen.view.name)

    @property
    def other_mode(self) -> "Observed":
        if self.job.modes != MODES:
            raise UnsupportedError(ONE_MODE)
        return self._at(next(mode for mode in MODES if mode != self.mode), self.provider)

    @property
    def reference(self) -> Reference:
        assert self.setup.reference is not None, "a check that runs no file has none"
        return self.setup.reference

    @property
    def exported(self) -> Exported:
        return self.setup.exported(self.mode)

    @property
    def file(self) -> Artifact:
        if self.view.file:
            return self.view.file
        if self.exported.artifact is None:
            raise UnsupportedError(self.exported.skipped or "the export check failed")
        return self.exported.artifact

    @property
    def schema(self) -> Schema:
        return self.file.schema

    @property
    def pairing(self) -> Pairing:
        return self.setup.pairing(self.file)

    @property
    def compared(self) -> Artifact:
        """The file, with the model's noise in place of any of its own."""
        if (pairing := self.pairing).fault or pairing.obstacle:
            why = "the file's noise is wrong" if pairing.fault else "the noise cannot be paired"
            raise UnsupportedError(f"{why}, so no values were compared")
        return pairing.file

    @cached_property
    def samples(self) -> Samples:
        step("sampling the noise")
        with tempfile.TemporaryDirectory(dir=self.setup.folder) as folder:
            return sample(self.file, self.reference, self._open_file, Path(folder))

    @property
    def graph(self) -> ir.Model:
        """Loaded anew each time, since it holds the small weights."""
        return load_graph(self.file.path)

    @cached_property
    def weights(self) -> WeightMap:
        if self.provider is not None and not self.view.file:
            return self._at(self.mode, None).weights
        mapped = map_inputs if self.model.is_fake else map_weights
        return mapped(self.graph, self.schema, self.model.weights, self.behaviour)

    @property
    def share(self) -> float | None:
        """Of the nodes, on the provider."""
        if self.pairing.fault:
            return None
        return self.samples.share if self.pairing.sources else self._work.share

    @property
    def lower_precision(self) -> str | None:
        """In which the runtime has chosen to compute float32."""
        chosen = None if self.pairing.fault else self._work.precision
        return None if chosen == "float32" else chosen

    @property
    def runs(self) -> list[FileRun]:
        """On the given inputs, the samples and the second sizes."""
        return self._work.runs

    @property
    def rollouts(self) -> list[FileRun]:
        return self._work.rollouts

    @property
    def search(self) -> SearchResult:
        if self.job.examples == 0:
            raise UnsupportedError("no generated inputs: examples=0")
        return self._work.search or SearchResult(skipped="the file does not load")

    @cached_property
    def explored(self) -> SearchResult:
        """What all compared inputs reached, whether or not there was a search."""
        searched = self._work.search
        if searched is None or searched.skipped:
            searched = self._on_given(self.runs)
        for run in self.rollouts:
            searched.note(run, run.verdict(self.tolerances), self.model.axes)
        return searched

    @property
    def can_look_inside(self) -> bool:
        is_sharp = self.tolerances.is_elementwise and not self.view.emulation
        return is_sharp and not self.behaviour.is_a_file

    @cached_property
    def inner(self) -> list[InnerValue]:
        """The wrong values behind those outputs that hide them, on the given inputs."""
        assert self.provider is not None
        hiding, deaf = hiding_outputs(self.runs[0], self.schema), self.explored.deaf
        ports = {p: p.key in deaf for p in self.schema.outputs if p in hiding or p.key in deaf}
        if not (ports and self.can_look_inside):
            return []
        backend = Backend(self.setup.runtime, self.provider)
        with (
            tempfile.TemporaryDirectory(dir=self.setup.folder) as folder,
            suppress(FaultError, UnsupportedError),
        ):
            return wrong_inner_values(
                self.reference,
                load_graph(self.compared.path),
                ports,
                self.runs[0],
                backend,
                self.job.timeout,
                Path(folder),
            )
        return []

    @cached_property
    def altered(self) -> list[Alteration]:
        """The stored tensors that are nearly a weight, where no folding explains the difference."""
        return unexplained(self.weights, self.reference)

    @cached_property
    def loads(self) -> bool:
        with suppress(FaultError), self.on(CPU)._open_file(self.file.path):
            return True
        return False

    @cached_property
    def search_on_cpu(self) -> SearchResult:
        """The inputs that gave errors here, on the CPU provider."""
        result = SearchResult()
        with suppress(FaultError), self.on(CPU)._open_file(self.compared.path) as session:
            run_on = self.on(CPU)._run_on(session)
            for failure in (f for f in self.search.failures if not f.doubt):
                run = self._run(run_on, failure.run.trial)
                found = run.verdict(self.tolerances).differences
                result.compared += 1
                result.failures += [Failure(run, difference, None) for difference in found]
        return result

    @cached_property
    def _work(self) -> _SessionWork:
        job, tolerances, reference = self.job, self.tolerances, self.reference
        path, schema = self.compared.path, self.compared.schema
        step("running the file")
        is_asked = self.provider in job.providers or self.provider != CPU or self.view.file
        searches, trials = self.setup.searches and bool(is_asked), reference.trials

        def meanwhile() -> None:
            """Like loading a file, these keep only one core busy."""
            if searches:
                reference.boundaries  # noqa: B018
            if "names" in job.checks and self.behaviour.work.is_large:
                with suppress(Exception):  # it comes again, where that check can tell of it
                    self.weights  # noqa: B018

        try:
            with self._open_file(path, meanwhile) as session:
                run_on = self._run_on(session)
                runs = [self._run(run_on, trial) for trial in trials]
                work = _SessionWork(runs, session.provider_share(), session.precision)
                for start, rollout in zip(runs, self.setup.rollouts, strict=False):
                    # After a wrong first call, nothing that follows needs explaining.
                    is_wrong = start.verdict(tolerances).differences
                    work.rollouts.append(
                        run_on(rollout) if is_wrong else self._run(run_on, rollout)
                    )
                # Where the given inputs prove nothing, even the `outputs` check needs others.
                is_needed = job.examples != 0 and not self._on_given(runs).nonzero
                if not (searches or is_needed) or work.share == 0:
                    return work
                for run in runs if self.behaviour.work.is_large else ():
                    for difference in run.verdict(tolerances).differences[:1]:
                        tell_early(run, difference, schema)
                step("trying generated inputs")
                parts = self.setup.producer.name, job.opset, job.lift, self.mode, self.provider
                variant = " ".join(map(str, (*parts, self.view.name))).strip()
                searched = search(
                    reference,
                    schema,
                    run_on,
                    runs,
                    tolerances.on_made_up_inputs,
                    job,
                    variant if self.setup.remembers else None,
                    self.setup.ahead,
                    self.view.is_derived,
                    self.spans(),
                )
                return replace(work, search=searched)
        except FaultError as fault:
            return _SessionWork([FileRun(trial, failure=fault.finding) for trial in trials])

    def spans(self) -> list[int]:
        """The lengths at which the file may start to do something else."""
        graph = self.graph
        return [*kernels_of(graph).windows, *([] if self.view.file else exact_counts(graph))]

    def run_once(self, trial: Trial) -> FileRun:
        with self._open_file(self.compared.path) as session:
            return run_file(session, self.compared.schema, self.reference, trial)

    def kept_open(self) -> RunOn:
        """For runs beside another View's, which are only read and not judged."""
        assert self.provider is not None
        file, path = self.compared, self.setup.runnable(self.compared.path, self.provider)
        session: Runs
        try:
            session = self.setup.runtime.kept_open(
                path, self.provider, self.job.timeout, AS_SHIPPED
            )
        except FaultError as fault:
            session = _Refusing(fault)
        return partial(run_file, session, file.schema, self.reference, is_rounded=True)

    @contextmanager
    def judging(self) -> Iterator[RunOn]:
        """Each run has its noise measured in full, as another runtime may need it."""
        reference, runner = self.reference, self.reference.runner()
        with ExitStack() as stack:
            try:
                run_on = self._run_on(stack.enter_context(self._open_file(self.compared.path)))
            except FaultError as fault:  # it may load elsewhere
                run_on = self._run_on(_Refusing(fault))
            is_measured = self.tolerances.is_elementwise
            yield lambda trial: self._run(
                run_on,
                reference.calibrate(trial, runner)
                if is_measured and not trial.is_calibrated
                else trial,
            )

    def _on_given(self, runs: Sequence[FileRun]) -> SearchResult:
        result = SearchResult()
        for run in runs:
            result.note(run, run.verdict(self.tolerances), self.model.axes)
        return result

    def _open_file(
        self, path: Path, meanwhile: Meanwhile = None
    ) -> AbstractContextManager[Session]:
        assert self.provider is not None
        path, timeout = self.setup.runnable(path, self.provider), self.job.timeout
        return self.setup.runtime.open(path, self.provider, timeout, while_loading=meanwhile)

    def _run_on(self, session: Runs) -> RunOn:
        setup, before = self.setup, self.exported.before
        is_rounded = bool(self.tolerances.similar)
        run_on: RunOn = partial(
            run_file, session, self.compared.schema, self.reference, is_rounded=is_rounded
        )
        if self.view.emulation:
            return Emulated(run_on, self.view.emulation, self.reference, self.tolerances)
        if not (setup.discounts and before and before.artifact and self.provider):
            return run_on
        file = setup.pairing(before.artifact).file
        path = setup.runnable(file.path, self.provider)
        earlier = setup.runtime.kept_open(path, self.provider, self.job.timeout, AS_SHIPPED)
        return lambda trial: without_inherited(
            run_on(trial), run_file(earlier, file.schema, self.reference, trial)
        )

    def _run(self, run_on: RunOn, trial: Trial) -> FileRun:
        reference, tolerances = self.reference, self.tolerances
        run = run_on(trial)

        if not tolerances.is_elementwise and not tolerances.fixed:
            return run

        def against(noisy: Trial) -> FileRun:
            return (
                run_on(noisy)
                if self.view.emulation
                else replace(run, trial=without_omitted(noisy, self.schema))
            )

        if not trial.is_calibrated and self._needs_noise(run):
            own = trial.calibrated if isinstance(trial, Rollout) else None
            noisy = own or partial(
                reference.calibrated, trial, lambda t: not self._needs_noise(against(t))
            )
            run = against(noisy())
        runner = reference.runner()
        return replace(
            run,
            trial=reference.reconsider(run.trial, run.steps, runner, tolerances, tolerances.fixed),
        )

    def _needs_noise(self, run: FileRun) -> bool:
        """Not if the file is right without it, and is compared with nothing but the model."""
        has_twin = "modes" in self.job.checks and self.job.modes == MODES
        if has_twin or run.frozen:
            return True
        return bool(run.verdict(self.tolerances).differences)
