"""What all files of one case share."""

import hashlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from harness.artifact.file import Artifact
from harness.artifact.storage.reading import load_graph
from harness.artifact.storage.writing import save_graph
from harness.checks.file_runs import feed
from harness.checks.noise.pairing import Pairing, pair
from harness.checks.prefetch import Prefetch
from harness.core.arrays import Array
from harness.core.budget import check_budget
from harness.core.job import Job
from harness.core.progress import step
from harness.core.providers import CPU, REAL_HALF, Provider
from harness.core.schema import NOISE_PORT, Schema
from harness.exporters.producers import Exported, Producer
from harness.model.behaviour import Behaviour
from harness.model.loading import Model
from harness.precision.real_half import to_real_half
from harness.precision.views import Views
from harness.reference.feedback import Rollout, rollouts
from harness.reference.randomness import Randomness
from harness.reference.trials import Reference
from harness.runtime.session import Runtime
from harness.verdict.tolerance import Tolerances


@dataclass(frozen=True)
class Setup:
    """With `weights=False` there is no `reference`.

    `exports` has the files that are made already, by mode. If it `remembers`, failing inputs are
    kept for the next run. If it `discounts`, the errors of the export before a pass do not count.
    """

    job: Job
    model: Model
    behaviour: Behaviour
    reference: Reference | None
    producer: Producer
    runtime: Runtime
    tolerances: Tolerances
    folder: Path
    exports: dict[str, Exported] = field(default_factory=dict)
    remembers: bool = True
    discounts: bool = False
    pairings: dict[Path, Pairing] = field(default_factory=dict)
    views: dict[Path, Views] = field(default_factory=dict)
    ahead: Prefetch = field(default_factory=Prefetch)

    def work_ahead(self, has_time: Callable[[], bool]) -> None:
        """The eager runs that any file will need."""
        if self.reference and has_time() and self.reference.trials and self.searches:
            self.ahead.prepare(self.reference, self.job, has_time)

    @property
    def searches(self) -> bool:
        return "generated" in self.job.checks and self.job.examples != 0

    def exported(self, mode: str) -> Exported:
        if mode not in self.exports:
            check_budget()
            (folder := self.folder / mode).mkdir()
            path = folder / "model.onnx"
            self.exports[mode] = self.producer.produce(self.model, self.behaviour, mode, path)
        return self.exports[mode]

    def runnable(self, path: Path, provider: Provider) -> Path:
        """The file itself, or for real half arithmetic the graph that stands for it."""
        if provider != REAL_HALF:
            return path
        stamp = repr((path, path.stat().st_mtime_ns)).encode()
        rounded = self.folder / hashlib.sha256(stamp).hexdigest()[:16] / "model.onnx"
        if not rounded.exists():
            rounded.parent.mkdir(exist_ok=True)
            to_real_half(graph := load_graph(path))
            save_graph(graph, rounded)
        return rounded

    def pairing(self, file: Artifact) -> Pairing:
        """Its `file` is what to compare with the model: for a random one, a copy."""
        reference = self.reference
        if reference is None or NOISE_PORT in file.schema.inputs:
            return Pairing(file)
        if not file.schema.has_noise and reference.randomness == Randomness():
            return Pairing(file)
        if file.path not in self.pairings:
            step("pairing the noise")
            on_cpu = partial(self.runtime.open, provider=CPU, timeout=self.job.timeout)
            folder = Path(tempfile.mkdtemp(dir=self.folder))
            self.pairings[file.path] = pair(file, reference, self.tolerances, on_cpu, folder)
        return self.pairings[file.path]

    def views_of(self, file: Artifact) -> Views:
        reference, model = self.reference, self.model
        assert reference is not None

        def feeds(schema: Schema) -> dict[str, Array]:
            return {port.name: feed(port, model, model.call) for port in schema.inputs}

        made = Views(file, reference, self.job, self.runtime, self.tolerances, self.folder, feeds)
        return self.views.setdefault(file.path, made)

    @cached_property
    def rollouts(self) -> list[Rollout]:
        is_wanted = self.model.case.feedback and "state" in self.job.checks
        return list(rollouts(self.reference)) if self.reference and is_wanted else []
