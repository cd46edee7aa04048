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


@dataclass(frozen=True)
class TextScores:
    """A language model's file against PyTorch, on the same text.

    Attributes:
        tokens: How many were predicted.
        kl_mean, kl_p99, kl_worst: The KL divergence of the file's prediction from PyTorch's, in
            nats: its mean, its 99th percentile and its greatest value.
        top_1: The share of positions at which both pick the same token.
        perplexity_ratio: The file's perplexity over PyTorch's.
        kl_by_position, positions: The mean KL in equal runs of positions, and how many those are.
        decoded, parts_at: How many tokens were decoded greedily, and the first that differs.
    """

    tokens: int
    kl_mean: float
    kl_p99: float
    kl_worst: float
    top_1: float
    perplexity_ratio: float
    kl_by_position: tuple[float, ...]
    positions: int
    decoded: int = 0
    parts_at: int | None = None

    def __str__(self) -> str:
        greedy = f"parts at token {self.parts_at}" if self.parts_at else "is the same"
        return (
            f"on {self.tokens:,} tokens, KL divergence {self.kl_mean:.3g} (99th percentile "
            f"{self.kl_p99:.3g}, worst {self.kl_worst:.3g}), top-1 agreement {self.top_1:.1%}, "
            f"perplexity {self.perplexity_ratio:.4f} times PyTorch's"
        ) + f"; greedy decoding of {self.decoded} tokens {greedy}" * bool(self.decoded)


@dataclass(frozen=True)
class Box:
    """Its edges are in pixels of the model's input."""

    label: str
    score: float
    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True)
class Detections:
    """PyTorch's boxes and the file's on one picture. `png` is in base64, and may be smaller than
    the `size` at which the model saw it, which is its width and its height."""

    caption: str
    png: str
    size: tuple[int, ...]
    expected: tuple[Box, ...]
    actual: tuple[Box, ...]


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


@dataclass(frozen=True)
class Latency:
    """Seconds for one run on the example, of the file and of eager PyTorch. `error` is the root
    mean square of the file's error there, over that of the outputs."""

    median: float
    p95: float
    eager_median: float
    eager_p95: float
    runs: int
    threads: int
    bytes: int
    error: float

    def __str__(self) -> str:
        own, eager = (
            f"{median * 1e3:.3g} ms (95th percentile {p95 * 1e3:.3g})"
            for median, p95 in ((self.median, self.p95), (self.eager_median, self.eager_p95))
        )
        how = f"{self.runs} runs, {self.threads} thread{'s' * (self.threads > 1)}"
        return f"{own}, and PyTorch {eager}; {how}, {self.bytes / 1e6:.3g} MB"
