"""What exporters leave in reference cycles, copies of the weights among it.

Python collects by the number of objects, so it would let dozens of large copies pile up. And the
reused set-up freezes the collector for each export, which puts its full collections off for good.
"""

import gc

_WORTH_COLLECTING = 128 * 2**20  # bytes
_ANY_EXPORT = _WORTH_COLLECTING // 25

_uncollected = 0


def note_export(weight_bytes: int = 0) -> None:
    global _uncollected
    collect()
    _uncollected += _ANY_EXPORT + weight_bytes


def collect() -> None:
    global _uncollected
    if _uncollected > _WORTH_COLLECTING:
        gc.collect()
        _uncollected = 0
