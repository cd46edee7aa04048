"""The part of the `state` check in which several files decode on each other's outputs."""

from collections.abc import Mapping

from harness.checks.outcome import Outcome
from harness.core.findings import Finding
from harness.core.job import Job
from harness.reference.feedback import Decoding
from harness.verdict.expected import with_noise
from harness.verdict.judge import judge_value
from harness.verdict.tolerance import Fixed, Tolerance


def check_decoding(decoding: Decoding, job: Job) -> Outcome:
    logits, actual, outcome = decoding.logits, decoding.actual, Outcome()
    through = ", ".join(dict.fromkeys(decoding.route))
    if isinstance(actual, Finding):
        return Outcome([actual.with_rows(files=through)])
    expected = with_noise(logits, decoding.wide, [])
    comparison = judge_value(expected, actual.astype(logits.dtype), _tolerance(job))
    outcome.compared(comparison)
    if comparison.code:
        headline = f"decoding through {through}, output logits {comparison.headline}"
        finding = Finding("state", decoding.route[-1], headline, cause="later-call")
        outcome.add(finding.with_rows(worst=comparison.worst))
    else:
        same = (actual.argmax(-1) == logits.argmax(-1)).all()
        tokens = "the same tokens" if same else "other tokens only at a near tie"
        outcome.notes.append(f"{logits.shape[1]} steps through {through}, with {tokens}")
    return outcome


def _tolerance(job: Job) -> Tolerance:
    rtol, atol = (b.get("logits") if isinstance(b, Mapping) else b for b in (job.rtol, job.atol))
    return None if rtol is None and atol is None else Fixed(rtol or 0.0, atol or 0.0)
