"""A language model's figures on a text. They are reported, and decide nothing."""

from collections.abc import Iterator
from dataclasses import replace

from harness.checks.observed import Observed
from harness.core.schema import Key
from harness.core.scores import TextScores
from harness.model.tensors import view_as_array
from harness.verdict.language import Passage, text_scores

_LOGITS = Key("user", "logits")


def scores_on_text(seen: Observed) -> TextScores | None:
    if (first := seen.model.case.fitting.scored_from) is None:
        return None
    texts = slice(1 + first, 1 + len(seen.reference.samples))
    scores = text_scores(_passages(seen, texts))
    picks = [
        [is_same for _, name, is_same in run.choices if name == "input_ids"]
        for run in seen.rollouts[texts]
    ]
    partings = (same.index(False) + 1 for same in picks if False in same)
    decoded = max(map(len, picks), default=0)
    return scores and replace(scores, decoded=decoded, parts_at=min(partings, default=None))


def _passages(seen: Observed, texts: slice) -> Iterator[Passage]:
    for run in (run for run in seen.runs[texts] if run.steps and _LOGITS in run.steps[0]):
        expected, actual = run.trial.steps[0][_LOGITS], run.steps[0][_LOGITS]
        tokens = view_as_array(run.trial.call.tensors()["input_ids"])
        if actual.shape == expected.value.shape == (*tokens.shape, actual.shape[-1]):
            for row, sides in enumerate(zip(tokens, expected.value, actual, strict=True)):
                real = slice(None) if expected.ignored is None else ~expected.ignored[row, :, 0]
                yield Passage(*(side[real] for side in sides))
