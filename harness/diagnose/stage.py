"""Which stage is the first to be wrong."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from harness.artifact.file import Artifact
from harness.artifact.storage.reading import load_graph
from harness.checks.file_runs import run_file
from harness.core.arrays import is_float
from harness.core.findings import CheckName, Finding, Stage
from harness.core.providers import CPU, REAL_HALF, Provider
from harness.core.schema import Schema
from harness.diagnose.captured import Drawing, ProgramSession, TraceSession
from harness.diagnose.context import DiagnosisContext
from harness.diagnose.symptom import Symptom
from harness.model import compat
from harness.runtime.session import UNOPTIMISED, Backend
from harness.verdict.constants import CLEAR
from harness.verdict.judge import error_ratio

_NO_OPINION = ("load-error", "crash", "timeout")
_BY_ZERO = re.compile("Integer (modulo|division) by zero")
_UNUSABLE = ("invalid-model", "load-error", "run-error")


@dataclass(frozen=True)
class Blame:
    """`stage` is None if the evidence does not decide; `why` then says between what.

    The `witness` is a graph and a backend that are right on this input.
    """

    stage: Stage | None
    why: str
    witness: tuple[Artifact, Backend] | None = None


def stage_of(symptom: Symptom) -> Blame:
    """A later stage can only be the first wrong one if all before it are right, so the cheap
    questions, which need no export, come first."""
    bench, file = symptom.bench, symptom.file
    if symptom.evidence.is_dropped:
        return _stage_of_dropped(symptom)
    if symptom.finding.cause == "axis-fixed":  # onnx.reference reads no declared shape
        return _stage_of_fixed_axis(symptom)
    if symptom.backend != bench.cpu and symptom.is_in(symptom.run(backend=bench.cpu)) is False:
        return Blame("runtime", "the CPU provider is right", (file, bench.cpu))
    is_valid = bench.is_valid(file)
    may_run = is_valid or bench.setup.producer.given  # onnxruntime asks less than the checker
    if may_run and symptom.is_in(symptom.run(tuning=UNOPTIMISED)) is False:
        why = "the file is right with onnxruntime's graph optimisations off"
        return Blame("runtime-opt", why, (file, symptom.backend))
    if is_valid and symptom.finding.cause == "no-kernel":
        return Blame("runtime", "the file is valid, and the provider has no kernel for it")
    if is_valid and _ignores_the_declared_type(symptom):
        return Blame("runtime", "the file is valid, and declares PyTorch's dtype")
    is_open = is_valid and _is_left_open(symptom)
    is_file_wrong = _by_the_specification(symptom, file) if is_valid and not is_open else True
    if is_file_wrong is False and (unshrunk := symptom.evidence.unshrunk):
        # Where the specification is silent, onnx.reference can be right by luck on a small input.
        is_file_wrong = bool(_by_the_specification(replace(symptom, evidence=unshrunk), file))
        symptom = replace(symptom, evidence=unshrunk) if is_file_wrong else symptom
    if is_file_wrong is False:
        return Blame("runtime", "onnx.reference is right on this file", (file, bench.specification))

    if bench.reference.behaviour.is_a_file:
        return Blame(None, "the file computes something else than the reference")
    if bench.captures is None:
        if _is_as_traced(symptom):
            return Blame("capture", "a trace of the model gives what the file gives")
        if is_file_wrong:
            return Blame(None, "the file itself is wrong, but its export cannot be replayed")
        return Blame(None, "the file or a kernel; onnx.reference cannot tell")
    is_capture_wrong, how = _captured(symptom)
    if is_capture_wrong:
        return Blame("capture", how)
    plain = bench.unoptimised().artifact
    if plain is None:
        return Blame(None, "the export failed when it was repeated")
    for backend in (symptom.backend, bench.specification):
        is_plain_wrong = symptom.is_in(symptom.run(plain, backend, UNOPTIMISED))
        if is_plain_wrong is False and (backend is not bench.specification or is_file_wrong):
            return _optimizer_or_mode(symptom, plain, backend)
        if is_plain_wrong and (is_open or symptom.evidence.key is not None):
            break
    if is_capture_wrong is None:
        return Blame(None, f"capture or translate; {how}")
    if is_file_wrong is None:
        return Blame(None, "translate or runtime; onnx.reference cannot tell")
    return Blame("translate", f"{how}, and the unoptimised graph is not")


def stage_in_lower_precision(symptom: Symptom) -> Blame | None:
    """Only the runtime can be ruled out. What is left is told by layer."""
    bench, provider = symptom.bench, symptom.backend.provider
    if provider == REAL_HALF or symptom.finding.cause == "metric":
        return None
    right = [
        p
        for p in (CPU, REAL_HALF)
        if provider.name != CPU.name
        and symptom.is_in(symptom.run(backend=bench.cpu._replace(provider=p))) is False
    ]
    if len(right) == 2:
        return Blame("runtime", "the CPU provider is right, in simulated fp16 too")
    if symptom.is_in(symptom.run(tuning=UNOPTIMISED)) is False:
        return Blame("runtime-opt", "the file is right with onnxruntime's graph optimisations off")
    return None


def stage_of_flaw(
    bench: DiagnosisContext, finding: Finding, check: CheckName, provider: Provider | None
) -> Blame:
    """For a finding that needs no input: an invalid file, a duplicated tie, a declared shape."""
    if finding.stage == "runtime":
        return Blame("runtime", "the CPU provider is right")
    if bench.captures is None:
        return Blame(None, "the file itself is wrong, but its export cannot be replayed")
    plain = bench.unoptimised()
    if plain.artifact is None:
        return Blame(None, "the export failed when it was repeated")
    errors = bench.errors_in(plain, provider, [check])
    if any(error.identity == finding.identity for error in errors):
        return Blame("translate", "the unoptimised graph has this bug too")
    if finding.code in _UNUSABLE:  # the checker may see a flaw only once constants are folded
        errors = bench.errors_in(plain, provider, ["export", "outputs"])
        if any(error.code in _UNUSABLE and error.cause != "no-kernel" for error in errors):
            return Blame("translate", "the unoptimised graph does not run either")
    if bench.optimizer:
        return Blame("optimize", f"the graph is right with {bench.optimizer.switch}=False")
    return Blame(None, "a new export from real tensors is right")


def stage_of_failed_export(bench: DiagnosisContext, finding: Finding) -> Blame:
    if finding.stage is not None:
        return Blame(finding.stage, "the exporter failed in this step")
    if bench.settings is None:
        return Blame(None, "the exporter function does not say")
    if finding.subject == "opset":
        return Blame("translate", "the graph could not be converted to that opset")
    if bench.unoptimised().artifact is not None:
        if bench.optimizer and bench.again().artifact is None:
            return Blame("optimize", f"the export works with {bench.optimizer.switch}=False")
        return Blame(None, "the export works from real tensors")
    if bench.captures is None:
        return Blame(None, f"capture or translate; {bench.settings.exporter} does not say")
    if bench.captures == "trace" and not compat.is_script_module(bench.reference.model.module):
        try:
            TraceSession(bench.reference, bench.job.lift)
        except Exception:
            return Blame("capture", "torch.jit.trace fails too")
    return Blame("translate", "the model can be captured")


def _is_as_traced(symptom: Symptom) -> bool:
    """For a file whose export cannot be replayed."""
    bench, key, actual = symptom.bench, symptom.evidence.key, symptom.actual
    with suppress(Exception):
        trace = TraceSession(bench.reference, None)
        done = run_file(trace, trace.schema, bench.reference, symptom.trial)
        if key is None or actual is None:
            return bool(done.failure and symptom.seen.failure)
        return bool(symptom.is_in(done)) and error_ratio(done.steps[-1][key], actual) <= CLEAR
    return False


def _ignores_the_declared_type(symptom: Symptom) -> bool:
    key, ports = symptom.evidence.key, symptom.file.schema.outputs
    if symptom.finding.code != "dtype" or key is None:
        return False
    wanted = symptom.trial.steps[-1][key].value.dtype.name
    return any(port.key == key and port.dtype == wanted for port in ports)


def _is_left_open(symptom: Symptom) -> bool:
    """ONNX does not define the mean of nothing, or an integer divided by zero. So a file may not
    count on what `onnx.reference` makes of them."""
    if symptom.finding.code == "run-error" and _BY_ZERO.search(symptom.finding.message):
        return True
    key, trial = symptom.evidence.key, symptom.trial
    if key is None or all(tensor.numel() for tensor in trial.call.tensors().values()):
        return False
    expected = trial.steps[-1][key].value
    has_nan = is_float(expected.dtype) and bool(np.isnan(expected).any())
    return has_nan and any(n.op_type == "ReduceMean" for n in load_graph(symptom.file.path).graph)


def _by_the_specification(symptom: Symptom, file: Artifact) -> bool | None:
    """Whether `onnx.reference` shows the fault. None if it cannot run the graph."""
    done = symptom.run(file, symptom.bench.specification)
    if done.failure and done.failure.code in _NO_OPINION:
        return None
    if symptom.finding.code == "dtype":
        return True  # numpy chooses its dtypes, and onnxruntime gives those that the file declares
    shows = symptom.is_in(done)
    # Where onnxruntime refuses an input, a wrong result is no better.
    return True if shows is None and symptom.evidence.key is None else shows


def _optimizer_or_mode(symptom: Symptom, plain: Artifact, backend: Backend) -> Blame:
    bench = symptom.bench
    switch = bench.optimizer.switch if bench.optimizer else None
    if switch and "fake" in bench.job.modes:
        real = bench.again().artifact
        switch = None if real and symptom.is_in(symptom.run(real)) is False else switch
    if switch is None:
        return Blame(None, "a new export from real tensors is right", (plain, backend))
    return Blame("optimize", f"the graph is right with {switch}=False", (plain, backend))


def _capture_session(
    bench: DiagnosisContext,
) -> tuple[ProgramSession | TraceSession, Schema] | None:
    with suppress(Exception):
        if bench.captures == "trace":
            trace = TraceSession(bench.reference, bench.job.lift)
            return trace, trace.schema
    plain = bench.setup.exports.get("real") if bench.captures == "program" else None
    if bench.captures == "program" and not (plain and plain.artifact and plain.program):
        plain = bench.unoptimised()
    if plain and plain.artifact and plain.program:
        return ProgramSession(plain.program), plain.artifact.schema
    return None


def _captured(symptom: Symptom) -> tuple[bool | None, str]:
    """Whether the exported or traced program is wrong already, and that in words."""
    bench = symptom.bench
    if compat.is_script_module(bench.reference.model.module) and bench.captures == "trace":
        return False, "the ScriptModule is the reference"
    what = "the trace" if bench.captures == "trace" else "the exported program"
    found = _capture_session(bench)
    if found is None:
        return None, f"{what} cannot be run on its own"
    session = Drawing(found[0], bench.reference, symptom.trial.call)
    done = run_file(session, found[1], bench.reference, symptom.trial)
    if session.has_other_draws:
        return None, f"{what} cannot get the model's noise"
    if done.failure:
        return True, f"{what} refuses this input: {done.failure.message[:200]}"
    shows = symptom.is_in(done)
    if shows is None and symptom.evidence.key is not None:
        return None, f"{what} is too near the tolerance to tell"
    return (False, f"{what} is right") if shows is False else (True, f"{what} differs from eager")


def _stage_of_dropped(symptom: Symptom) -> Blame:
    found, key = _capture_session(symptom.bench), symptom.evidence.key
    if found is None or key is None:
        return Blame(None, "capture or translate; the export cannot be replayed")
    if found[0].keeps(key):
        return Blame("translate", "the captured program has the change, and the graph does not")
    return Blame("capture", "the captured program does not have the change")


def _stage_of_fixed_axis(symptom: Symptom) -> Blame:
    bench = symptom.bench
    is_capture_wrong, how = _captured(symptom) if bench.captures else (None, "")
    if is_capture_wrong:
        return Blame("capture", how)
    return stage_of_flaw(bench, symptom.finding, "outputs", symptom.backend.provider)
