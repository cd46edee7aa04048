"""Drawing from Hypothesis strategies by seed alone, whatever the user's Hypothesis settings."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar
from unittest import mock

import hypothesis
from hypothesis.strategies import SearchStrategy, binary

T = TypeVar("T")


def draw_many(strategy: SearchStrategy[T], count: int, seed: int) -> list[T]:
    """Fewer than `count` if the strategy has no more. The simplest value comes first."""
    with _no_constants():
        if not hypothesis.currently_in_test_context():
            return _draw(strategy, count, seed)
        # In a thread of its own, Hypothesis does not see the user's `@given` test around this.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(_draw, strategy, count, seed).result()


def choices(count: int) -> SearchStrategy[bytes]:
    """A byte for each of `count` choices, where 0 is the plainest. One draw is the quickest."""
    return binary(min_size=count, max_size=count)


@functools.lru_cache(maxsize=256)
def draw_choices(length: int, count: int, seed: int) -> Sequence[bytes]:
    return draw_many(choices(length), count, seed)


def _draw(strategy: SearchStrategy[T], count: int, seed: int) -> list[T]:
    drawn: list[T] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
        backend="hypothesis",
    )
    @hypothesis.given(strategy)
    def collect(value: T) -> None:
        drawn.append(value)

    collect()
    return drawn


def _no_constants() -> AbstractContextManager[Any]:
    """Hypothesis mixes in numbers from the source of whatever modules are imported, so one seed
    would give other values in another process. It also caches them in the working directory."""
    try:
        from hypothesis.internal.conjecture.providers import HypothesisProvider
    except ImportError:
        return nullcontext()

    def nothing(*args: Any, **kwargs: Any) -> None:
        return None

    return mock.patch.object(HypothesisProvider, "_maybe_draw_constant", nothing, create=True)
