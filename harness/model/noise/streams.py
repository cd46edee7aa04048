"""Noise as a function of its place, which PyTorch and a graph can both compute at any size.

Element `i` of a stream is `table[(i * stride + start + number * step) % PERIOD]`. Each source of
noise has a stream of its own, and each `number` gives all of them other values.
"""

import functools
from typing import Literal, NamedTuple

import numpy as np
import torch

from harness.core.arrays import Array

Family = Literal["uniform", "normal", "categorical"]

PERIOD = 65521  # a prime, so that every stride visits the whole table
SHARED = 0  # the stream of all draws inside control flow, which cannot be counted
_GRID = 2**24  # on it, 1 - u is exact in float32


class Walk(NamedTuple):
    stride: int
    start: int
    step: int


def walk_of(stream: int) -> Walk:
    return Walk(*map(int, np.random.default_rng(stream).integers(1, PERIOD, 3)))


@functools.cache
def table_of(family: Family) -> Array:
    """Evenly spaced quantiles in a fixed random order. A categorical draw adds Gumbel noise to its
    logits and takes the largest, which rounding seldom changes."""
    ranks = np.random.default_rng(PERIOD).permutation(PERIOD)
    uniform = torch.from_numpy(np.round((ranks + 0.37) / PERIOD * _GRID) / _GRID)
    if family == "normal":
        return torch.special.ndtri(uniform).float().numpy()
    return (-(-uniform.log()).log() if family == "categorical" else uniform).float().numpy()


def values_of(family: Family, stream: int, number: int, shape: tuple[int, ...]) -> Array:
    walk, places = walk_of(stream), np.arange(np.prod(shape, dtype=np.int64))
    indices = (places * walk.stride + walk.start + number * walk.step) % PERIOD
    return table_of(family)[indices].reshape(shape)
