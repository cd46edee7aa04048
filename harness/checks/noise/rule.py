"""The part of the `outputs` check that judges a file's own noise."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from harness.checks.noise.pairing import EVAL
from harness.checks.noise.sampling import FEWEST_RUNS, RandomNode, Samples
from harness.checks.observed import Observed
from harness.checks.outcome import Outcome, on_input, subject_of, title
from harness.core.arrays import Array, digest
from harness.core.findings import Finding
from harness.verdict.constants import TELLING_RUNS
from harness.verdict.distributions import how_apart, off_uniform
from harness.verdict.severity import graded
from harness.verdict.tolerance import Tolerances

_REMOVED = "onnxruntime's optimiser removes a Dropout whose mask is unused, even in training mode"
_FIRST = "onnxruntime's Dropout gives its first element the same fate on run after run"
_SEEDED = "the model seeds its own noise, and so repeats itself; the file draws anew on each call"


def check_noise(seen: Observed, tolerances: Tolerances) -> Outcome:
    pairing = seen.pairing
    if pairing.fault or not pairing.sources:
        return Outcome([*filter(None, [pairing.fault])])
    samples, outcome = seen.samples, Outcome()
    if samples.failure:
        return Outcome([on_input(samples.failure, seen.reference.trials[0])])
    outcome.findings += [*_check_sources(samples.sources)] or _check_results(
        seen, samples, tolerances
    )
    if seen.reference.randomness.is_seeded:
        outcome.findings.append(graded(Finding("value", "noise", _SEEDED, cause="seeded-noise")))
    outcome.explained_by.add("distributions")
    if pairing.obstacle is None:
        outcome.notes.append(
            "both sides got the same noise, and the file's own was checked by its distribution"
        )
        return outcome
    why = f"the two sides cannot get the same noise: {pairing.obstacle}"
    if samples.of_model and tolerances.is_elementwise and samples.runs >= TELLING_RUNS:
        text = f"only distributions were compared, over {samples.runs} runs, since {why}"
        outcome.findings.append(graded(Finding("value", "noise", text, cause="weak-evidence")))
    elif not outcome.errors:
        outcome.skipped = why
        finding = graded(Finding("value", "noise", why, cause="no-evidence"))
        outcome.findings.append(finding.with_rows(next="pass the noise as an input"))
    return outcome


def _check_sources(sources: Sequence[RandomNode]) -> Iterator[Finding]:
    for source in sources:
        if distance := off_uniform(np.concatenate(source.quantiles)):
            headline = f"{source.node} does not draw from the distribution that it declares"
            finding = Finding("value", "noise", headline, cause="noise-distribution")
            worst = f"the two distribution functions are {distance:.2f} apart"
            yield replace(finding.with_rows(worst=worst), stage="runtime", node=source.name)
    for one, other in combinations((s for s in sources if s.is_continuous), 2):
        if one.digests == other.digests and len(set(one.digests)) > 1:
            headline = f"{one.node} and {other.node} draw the same noise, as equal seeds make them"
            yield Finding("value", "noise", headline, node=other.name, cause="noise-distribution")


def _check_results(seen: Observed, samples: Samples, tolerances: Tolerances) -> Iterator[Finding]:
    dropouts = [source.size for source in samples.sources if source.is_dropout]
    for key, ours in samples.of_model.items():
        subject, name = subject_of(key, seen.reference), title(key, seen.schema)
        if len(theirs := samples.of_file.get(key, [])) != len(ours):
            if seen.pairing.obstacle and key.role == "user" and key not in seen.schema.omitted:
                yield Finding(
                    "missing-output",
                    subject,
                    f"the file does not return {name}",
                    cause="not-returned",
                )
        elif {*dropouts} != {1} and _is_frozen(ours, theirs):
            headline = f"{name} is random in PyTorch, and the same on {len(ours)} runs of the file"
            finding = Finding("value", subject, headline, cause="frozen-noise")
            yield finding.with_rows(note=_REMOVED, next=EVAL) if dropouts else finding
        elif tolerances.of(key) is None and (how := how_apart(ours, theirs)):
            headline = f"{name} has another distribution over {len(ours)} runs"
            finding = Finding("value", subject, headline, cause="noise-distribution")
            if dropouts and not seen.pairing.obstacle:
                finding = graded(finding, "dropout's first element").with_rows(
                    note=_FIRST, next=EVAL
                )
            yield finding.with_rows(worst=how)


def _is_frozen(ours: Sequence[Array], theirs: Sequence[Array]) -> bool:
    return len({*map(digest, ours)}) >= FEWEST_RUNS and len({*map(digest, theirs)}) == 1
