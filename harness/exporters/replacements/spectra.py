"""Eigenvalues of symmetric matrices and singular values, by Jacobi's rotations, for up to 16.

The sign of a vector is as open as it is in PyTorch, so it may be the other one.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, where

from harness.exporters.replacements.common import entries, is_fixed, places
from harness.exporters.replacements.linalg import diagonal_of, identity, qr, unrolled

ENTRIES, replaces = entries()
_MOST_VALUES = 16
_LEAST_SWEEPS = 3  # and two more for each doubling of the size


def _is_small(a: Tensor) -> bool:
    return is_fixed(*a.shape[-2:]) and min(a.shape[-2:]) <= _MOST_VALUES


def _rotations(a: Tensor, symmetric: Callable[[Tensor], Tensor]) -> Tensor:
    """The orthogonal V for which `symmetric(V)` is diagonal. Each round turns many pairs of
    columns at once: those whose numbers have one sum."""
    size, rows, columns = a.shape[-1], places(a.mT, -2), places(a, -1)
    vectors = one = identity(a, size, size)
    rounds = [((rows + columns) % size == total) & (rows != columns) for total in range(size)]
    for is_pair in rounds * (_LEAST_SWEEPS + 2 * (size - 1).bit_length()):
        product = symmetric(vectors)
        own = diagonal_of(product)
        gap, twice = own[..., None, :] - own[..., None], product + product.mT
        side = where(gap == 0, columns - rows, gap).sign()
        tangents = side * twice / (gap.abs() + (gap * gap + twice * twice).sqrt())
        turn = one + where(is_pair & (twice != 0), tangents, 0)
        vectors = vectors @ (turn / (turn * turn).sum(-2, keepdim=True).sqrt())
    return vectors


def _in_order(values: Tensor, vectors: Tensor, descending: bool) -> tuple[Tensor, Tensor]:
    values, order = values.sort(-1, descending)
    return values, vectors.gather(-1, order[..., None, :].expand(vectors.shape))


def _eigh(a: Tensor, triangle: str = "L") -> tuple[Tensor, Tensor]:
    a = where(places(a, -2) >= places(a, -1), *((a, a.mT) if triangle == "L" else (a.mT, a)))
    vectors = _rotations(a, lambda v: v.mT @ a @ v)
    return _in_order((vectors * (a @ vectors)).sum(-2), vectors, False)


def _singular(tall: Tensor) -> tuple[Tensor, Tensor]:
    """The values, and the vectors on the right."""

    def products(vectors: Tensor) -> Tensor:
        turned = tall @ vectors  # and not the square of the matrix, which has half the digits
        return turned.mT @ turned

    vectors = _rotations(tall, products)
    return _in_order(diagonal_of(products(vectors)).sqrt(), vectors, True)


@replaces("_linalg_eigh")
@unrolled
def eigh(a: Tensor, UPLO: str = "L", compute_v: bool = True) -> Any:
    if not _is_small(a):
        return NotImplemented
    values, vectors = _eigh(a, UPLO.upper())
    return values, vectors if compute_v else a.new_zeros(0)


@replaces("_linalg_svd")
@unrolled
def svd(a: Tensor, full_matrices: bool = False, compute_uv: bool = True, **driver: Any) -> Any:
    if not _is_small(a):
        return NotImplemented
    is_wide = a.shape[-2] < a.shape[-1]
    values, right = _singular(tall := a.mT if is_wide else a)
    if not compute_uv:
        return a.new_zeros(0), values, a.new_zeros(0)
    # This also gives a vector where a value is 0.
    left, lengths = qr(tall @ right, "complete" if full_matrices else "reduced")
    right = right * where(diagonal_of(lengths) < 0, -1, 1)[..., None, :]
    return (right, values, left.mT) if is_wide else (left, values, right.mT)


@replaces("linalg_pinv.atol_rtol_tensor")
def pinv(
    a: Tensor, *, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian: bool = False
) -> Any:
    if not _is_small(a):
        return NotImplemented
    if rtol is None:
        rtol = a.new_full((), torch.finfo(a.dtype).eps * max(a.shape[-2:]))
        rtol = rtol if atol is None else where(atol > 0, 0, rtol)
    return _pinv(a, a.new_zeros(()) if atol is None else atol, rtol, hermitian)


@unrolled
def _pinv(a: Tensor, atol: Tensor, rtol: Tensor, is_symmetric: bool) -> Tensor:
    is_wide = a.shape[-2] < a.shape[-1]
    values, right = _eigh(a) if is_symmetric else _singular(a := a.mT if is_wide else a)
    largest = values.abs().max(-1, keepdim=True).values
    is_kept = values.abs() > torch.maximum(atol[..., None], rtol[..., None] * largest)
    scaled = (
        right * where(is_kept, 1 / (values if is_symmetric else values * values), 0)[..., None, :]
    )
    inverse = scaled @ (right if is_symmetric else a @ right).mT
    return inverse.mT if is_wide else inverse
