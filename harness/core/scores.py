"""How alike two results are, and how alike they must be, as plain data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

EXACT = 200.0  # dB; JSON has no infinity


@dataclass(frozen=True)
class Thresholds:
    """The least that each figure may be. `snr` is in dB."""

    cosine: float
    snr: float
    top_k: float


NO_THRESHOLDS = Thresholds(-math.inf, -math.inf, -math.inf)
# What `fix` aims at, and what must do for a file whose rounding cannot be predicted.
THRESHOLDS = {"half": Thresholds(0.999, 30.0, 0.99), "quantized": Thresholds(0.95, 10.0, 0.9)}


@dataclass(frozen=True)
class Similarity:
    """`cosine` and `snr` are those of the worst row. A figure that does not apply is None.

    `top_k` is the share of positions at which PyTorch's best class is among the file's best five,
    or for whole numbers the share that is equal.
    """

    output: str = ""
    cosine: float | None = None
    snr: float | None = None
    top_k: float | None = None

    def meets(self, least: Thresholds) -> bool:
        pairs = (self.cosine, least.cosine), (self.snr, least.snr), (self.top_k, least.top_k)
        return all(figure is None or figure >= bound for figure, bound in pairs)

    def worst(self, other: "Similarity") -> "Similarity":
        pairs = (self.cosine, other.cosine), (self.snr, other.snr), (self.top_k, other.top_k)
        least = (min((f for f in pair if f is not None), default=None) for pair in pairs)
        return Similarity(self.output, *least)

    def __str__(self) -> str:
        return describe(self.cosine, self.snr, self.top_k) or "nothing to measure"


def worst_first(figures: Iterable[Similarity]) -> list[Similarity]:
    return sorted(figures, key=lambda found: 1 if found.cosine is None else found.cosine)


def describe(cosine: float | None, snr: float | None, top_k: float | None) -> str:
    cosine, snr, top_k = (None if f == -math.inf else f for f in (cosine, snr, top_k))
    texts = (
        cosine is not None and f"cosine {cosine:.4f}",
        snr is not None and f"signal-to-noise {snr:.1f} dB",
        top_k is not None and f"top-k agreement {top_k:.0%}",
    )
    return ", ".join(text for text in texts if text)


def decibels(signal: float, noise: float) -> float:
    """Of two powers."""
    if not noise:
        return EXACT
    ratio = signal / noise
    return max(min(10 * math.log10(ratio), EXACT), -EXACT) if ratio > 0 else -EXACT
