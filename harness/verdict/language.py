"""How two language models' predictions differ on a text, in the figures of that field."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from harness.core.arrays import Array
from harness.core.scores import TextScores

_MOST_POINTS = 512


class Passage(NamedTuple):
    """One row's tokens, and each side's logits after each of them."""

    tokens: Array
    expected: Array
    actual: Array


def text_scores(passages: Iterable[Passage]) -> TextScores | None:
    """Over each position whose next token is known. None if there is none, or a NaN."""
    rows = [
        (place, *_at(token, expected, actual))
        for tokens, *logits in passages
        for place, (token, expected, actual) in enumerate(zip(tokens[1:], *logits, strict=False))
    ]
    if not rows or not np.isfinite(table := np.array(rows)).all():
        return None
    places, divergences, agreements, losses = table.T
    step = int(places.max()) // _MOST_POINTS + 1
    runs = places.astype(int) // step
    means = np.bincount(runs, divergences) / np.bincount(runs)
    return TextScores(
        tokens=len(rows),
        kl_mean=float(divergences.mean()),
        kl_p99=float(np.percentile(divergences, 99)),
        kl_worst=float(divergences.max()),
        top_1=float(agreements.mean()),
        perplexity_ratio=float(np.exp(min(losses.mean(), 700))),
        kl_by_position=tuple(float(f"{mean:.3g}") for mean in means),
        positions=int(places.max()) + 1,
    )


def _at(token: int, expected: Array, actual: Array) -> tuple[float, bool, float]:
    """KL(PyTorch || file) in nats, whether both pick one token, and the file's added loss."""
    with np.errstate(all="ignore"):
        ours, theirs = _log_softmax(expected), _log_softmax(actual)
        divergence = np.sum(np.exp(ours) * (ours - theirs), where=np.isfinite(ours))
        return max(divergence, 0), ours.argmax() == theirs.argmax(), ours[token] - theirs[token]


def _log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - float(logits.max())
    return shifted - np.log(np.exp(shifted).sum())
