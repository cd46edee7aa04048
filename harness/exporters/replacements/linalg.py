"""Factorisations of real matrices, written out step by step in float64, for up to 64 rows."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, where
from torch.utils import _pytree

from harness.exporters.replacements.common import along, entries, is_fixed, places

ENTRIES, replaces = entries()
_MOST_ROWS = 64
_SQUARINGS, _TAYLOR_TERMS = 20, 6


def unrolled(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wide(matrix: Tensor, *args: Any, **kwargs: Any) -> Any:
        def cast(dtype: torch.dtype) -> Callable[[Any], Any]:
            return lambda x: x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x

        given = [x for x in (matrix, *args) if torch.is_tensor(x) and x.is_floating_point()]
        sides = matrix.shape[-2:]
        if matrix.is_complex() or not is_fixed(*sides, most=_MOST_ROWS) or not given or 0 in sides:
            return NotImplemented
        result = function(*map(cast(torch.float64), (matrix, *args)), **kwargs)
        return _pytree.tree_map(cast(matrix.dtype), result)

    return wide


def identity(like: Tensor, rows: int, columns: int) -> Tensor:
    is_diagonal = along(rows, -2, like) == along(columns, -1, like)
    return is_diagonal.to(like.dtype).expand(*like.shape[:-2], rows, columns)


def diagonal_of(a: Tensor) -> Tensor:
    size = min(a.shape[-2:])
    return where(places(a, -2) == places(a, -1), a, 0).sum(-1)[..., :size]


def _first(flags: Tensor) -> Tensor:
    """LAPACK's `info`: the first that is set, counting from 1, or 0."""
    numbers = flags.long()
    return where(numbers.sum(-1) > 0, numbers.argmax(-1) + 1, 0).int()


def _substituted(a: Tensor, b: Tensor, upper: bool, unit: bool = False) -> Tensor:
    """Solves a triangular system. It reads only that triangle."""
    rows = places(b, -2)
    for k in sorted(range(a.shape[-1]), reverse=upper):
        row = b[..., k : k + 1, :] if unit else b[..., k : k + 1, :] / a[..., k : k + 1, k : k + 1]
        rest = where(rows < k if upper else rows > k, b - a[..., k : k + 1] * row, b)
        b = where(rows == k, row, rest)
    return b


def _swapped(a: Tensor, k: int, other: Tensor) -> Tensor:
    """Row k with row `other`, which has one number for each matrix."""
    rows, other = places(a, -2), other.long()[..., None, None]
    order = where(rows == k, other, where(rows == other, k, rows))
    a, order = torch.broadcast_tensors(a, order)
    return a.gather(-2, order)


def _permuted(b: Tensor, pivots: Tensor, backwards: bool = False) -> Tensor:
    for k in sorted(range(pivots.shape[-1]), reverse=backwards):
        b = _swapped(b, k, pivots[..., k] - 1)
    return b


@replaces("linalg_lu_factor_ex")
@unrolled
def lu_factor(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    rows, columns, pivots = places(a, -2), places(a, -1), []
    for k in range(min(a.shape[-2:])):
        best = where(rows >= k, a[..., k : k + 1].abs(), -1).argmax(-2)[..., 0]
        a = _swapped(a, k, best)
        corner = a[..., k : k + 1, k : k + 1]
        factors = a[..., k : k + 1] / where(corner == 0, 1, corner)
        below = where(
            columns > k, a - factors * a[..., k : k + 1, :], where(columns == k, factors, a)
        )
        a = where(rows > k, below, a)
        pivots.append(best + 1)
    return a, torch.stack(pivots, -1).int(), _first(diagonal_of(a) == 0)


@replaces("lu_unpack")
@unrolled
def lu_unpack(
    lu: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> Any:
    count, size, nothing = lu.shape[-2], min(lu.shape[-2:]), lu.new_zeros(0)
    is_below = places(lu, -2) > places(lu, -1)
    lower = where(is_below, lu, 0)[..., :size] + identity(lu, count, size)
    parts = (lower, where(is_below, 0, lu)[..., :size, :]) if unpack_data else (nothing, nothing)
    return _permuted(identity(lu, count, count), pivots, True) if unpack_pivots else nothing, *parts


@replaces("linalg_lu")
@unrolled
def lu(a: Tensor, *, pivot: bool = True) -> Any:
    return lu_unpack(*lu_factor(a)[:2])


@replaces("linalg_lu_solve")
@unrolled
def lu_solve(
    lu: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    if not left:
        return lu_solve(lu, pivots, b.mT, adjoint=not adjoint).mT
    if adjoint:
        return _permuted(
            _substituted(lu.mT, _substituted(lu.mT, b, False), True, True), pivots, True
        )
    return _substituted(lu, _substituted(lu, _permuted(b, pivots), False, True), True)


@replaces("_linalg_solve_ex")
@unrolled
def solve(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    factors, pivots, info = lu_factor(a)
    is_vector = b.dim() == 1 or (b.dim() == a.dim() - 1 and b.shape == a.shape[:-1])
    x = lu_solve(factors, pivots, b[..., None] if is_vector else b, left=left)
    return x[..., 0] if is_vector else x, factors, pivots, info


@replaces("linalg_inv_ex")
@unrolled
def inverse(a: Tensor, *, check_errors: bool = False) -> Any:
    factors, pivots, info = lu_factor(a)
    return lu_solve(factors, pivots, identity(a, *a.shape[-2:])), info


@replaces("_linalg_slogdet")
@unrolled
def slogdet(a: Tensor) -> Any:
    factors, pivots, info = lu_factor(a)
    diagonal = diagonal_of(factors)
    flips = ((diagonal < 0).long() + (pivots != places(pivots, -1) + 1).long()).sum(-1)
    sign = where(info > 0, 0, 1 - flips % 2 * 2).to(a.dtype)
    return sign, diagonal.abs().log().sum(-1), factors, pivots


@replaces("linalg_det")
@unrolled
def det(a: Tensor) -> Any:
    factors, pivots, _ = lu_factor(a)
    swaps = (pivots != places(pivots, -1) + 1).long().sum(-1)
    return diagonal_of(factors).prod(-1) * (1 - swaps % 2 * 2)


@replaces("linalg_solve_triangular")
@unrolled
def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if left:
        return _substituted(a, b, upper, unitriangular)
    return _substituted(a.mT, b.mT, not upper, unitriangular).mT


@replaces("triangular_solve")
def triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    x = solve_triangular(
        a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unitriangular
    )
    return x if x is NotImplemented else (x, a.expand(*x.shape[:-2], *a.shape[-2:]).clone())


@replaces("linalg_cholesky_ex")
@unrolled
def cholesky(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    a, columns, corners = a.mT if upper else a, [], []
    for k in range(a.shape[-1]):
        corners.append(a[..., k, k])
        column = where(
            places(a, -2) >= k, a[..., k : k + 1] / a[..., k : k + 1, k : k + 1].sqrt(), 0
        )
        a = a - column * column.mT
        columns.append(column)
    lower = torch.cat(columns, -1)
    return lower.mT if upper else lower, _first(~(torch.stack(corners, -1) > 0))


ENTRIES["cholesky"] = unrolled(lambda a, upper=False: cholesky(a, upper=upper)[0])
# These also check for errors, which does not export.
ENTRIES["linalg_cholesky"] = unrolled(lambda a, *, upper=False: cholesky(a, upper=upper)[0])
ENTRIES["linalg_inv"] = unrolled(lambda a: inverse(a)[0])
ENTRIES["linalg_lu_factor"] = unrolled(lambda a, *, pivot=True: lu_factor(a)[:2])
ENTRIES["linalg_solve"] = unrolled(lambda a, b, *, left=True: solve(a, b, left=left)[0])


@unrolled
def _by_cholesky(factor: Tensor, b: Tensor | None, upper: bool) -> Tensor:
    lower, b = (
        factor.mT if upper else factor,
        identity(factor, *factor.shape[-2:]) if b is None else b,
    )
    return _substituted(lower.mT, _substituted(lower, b, False), True)


ENTRIES["cholesky_solve"] = lambda b, factor, upper=False: _by_cholesky(factor, b, upper)
ENTRIES["cholesky_inverse"] = lambda factor, upper=False: _by_cholesky(factor, None, upper)


@replaces("geqrf")
@unrolled
def geqrf(a: Tensor) -> tuple[Tensor, Tensor]:
    """Householder's reflections, with LAPACK's signs."""
    rows, columns, scales = places(a, -2), places(a, -1), []
    for k in range(min(a.shape[-2:])):
        corner, tail = a[..., k : k + 1, k : k + 1], where(rows > k, a[..., k : k + 1], 0)
        squares = (tail * tail).sum(-2, keepdim=True)
        length = (squares + corner * corner).sqrt()
        top = where(squares == 0, corner, where(corner < 0, length, -length))
        scale = where(squares == 0, 0, (top - corner) / top)
        vector = where(rows == k, 1, tail / where(squares == 0, 1, corner - top))
        column = where(rows > k, vector, where(rows == k, top, a[..., k : k + 1]))
        a = where(columns > k, a - scale * vector * (vector.mT @ a), where(columns == k, column, a))
        scales.append(scale[..., 0, 0])
    return a, torch.stack(scales, -1)


def _reflected(a: Tensor, scales: Tensor, b: Tensor, transpose: bool = False) -> Tensor:
    rows = places(a, -2)
    for k in sorted(range(scales.shape[-1]), reverse=not transpose):
        vector = where(rows > k, a[..., k : k + 1], (rows == k).to(a.dtype))
        b = b - scales[..., k, None, None] * vector * (vector.mT @ b)
    return b


@replaces("linalg_householder_product")
@unrolled
def householder_product(a: Tensor, scales: Tensor) -> Tensor:
    return _reflected(a, scales, identity(a, *a.shape[-2:])).clone()


@replaces("ormqr")
@unrolled
def ormqr(
    a: Tensor, scales: Tensor, b: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    return (
        _reflected(a, scales, b, transpose)
        if left
        else _reflected(a, scales, b.mT, not transpose).mT
    )


@replaces("linalg_qr")
@unrolled
def qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    packed, scales = geqrf(a)
    size = a.shape[-2] if mode == "complete" else min(a.shape[-2:])
    r = where(places(a, -2) <= places(a, -1), packed, 0)[..., :size, :]
    return a.new_zeros(0) if mode == "r" else _reflected(
        packed, scales, identity(a, a.shape[-2], size)
    ), r


@replaces("linalg_matrix_exp")
@unrolled
def matrix_exp(a: Tensor) -> Tensor:
    """By scaling and squaring, with the identity kept apart so that no digit is lost to it."""
    scaled = a / 2**_SQUARINGS
    power = excess = scaled
    for n in range(2, _TAYLOR_TERMS + 1):
        power = power @ scaled
        excess = excess + power / math.factorial(n)
    for _ in range(_SQUARINGS):
        excess = excess @ excess + excess * 2
    return excess + identity(a, *a.shape[-2:])
