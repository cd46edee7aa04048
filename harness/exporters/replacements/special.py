"""Special functions, in float64. Some are Chebyshev fits to PyTorch's own, made on first use."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, special, where

from harness.exporters.replacements.arithmetic import log1p
from harness.exporters.replacements.common import entries, in_float64, promoted
from harness.model import compat

ENTRIES, replaces = entries()
Curve = Callable[[Tensor], Tensor]
_DEGREE = 28
_SHIFT = 8  # from which Stirling's series is exact enough
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66
_ZETA_TERMS = _HIGHEST_DEGREE = 64
_HANKEL_FROM, _HANKEL_TERMS = 12, 14
_MIDDLE = math.sqrt(2 * math.log(2))


def _fitted(curve: Curve, low: float, high: float) -> Curve:
    @functools.cache
    def terms() -> list[float]:
        with compat.without_hooks():
            fit = np.polynomial.Chebyshev.interpolate(
                lambda x: curve(torch.from_numpy(x)).numpy(), _DEGREE, (low, high)
            )
        return list(map(float, fit.coef))

    def clenshaw(x: Tensor) -> Tensor:
        # In a larger unit, since the optimizer takes a term of 1e-8 for zero.
        unit, twice = 2.0**40, (x * 2 - (low + high)) * (2 / (high - low))
        first, *others, top = (term * unit for term in terms())
        last, before = torch.full_like(x, top), torch.zeros_like(x)
        for term in reversed(others):
            last, before = twice * last - before + term, last
        return (twice / 2 * last - before + first) / unit

    return clenshaw


def _fitted_from_zero(curve: Curve) -> Curve:
    """For a curve that levels off towards infinity."""
    fit = _fitted(lambda t: curve(4 / t - 4), 0, 1)
    return lambda x: fit(4 / (x + 4))


_ERFCX = _fitted_from_zero(lambda x: special.erfcx(x) * (1 + x))
_I0E = _fitted_from_zero(lambda x: special.i0e(x) * (1 + x).sqrt())
_I1E = _fitted_from_zero(lambda x: special.i1e(x) * (1 + x) ** 1.5 / x)
_NDTRI = _fitted(
    lambda u: special.ndtri((-(2 * u).exp() / 2).exp()) / (u.exp() - _MIDDLE),
    math.log(_MIDDLE),
    math.log(37.5),
)


@replaces("special_erfcx", "erfcx")
@in_float64
def erfcx(x: Tensor) -> Tensor:
    upper = _ERFCX(x.abs()) / (1 + x.abs())
    return where(x < 0, 2 * (x * x).exp() - upper, upper)


@replaces("erfc")
@in_float64
def erfc(x: Tensor) -> Tensor:
    upper = _ERFCX(x.abs()) / (1 + x.abs()) * (-x * x).exp()
    return where(x < 0, 2 - upper, upper)


@replaces("special_log_ndtr")
@in_float64
def log_ndtr(x: Tensor) -> Tensor:
    size = x.abs() / math.sqrt(2)
    log_tail = (_ERFCX(size) / (2 + 2 * size)).log() - size * size
    return where(x < 0, log_tail, log1p(-log_tail.exp()))


@replaces("special_ndtri", "ndtri")
@in_float64
def ndtri(p: Tensor) -> Tensor:
    tail = where(p < 0.5, p, 1 - p)
    root = (-2 * tail.log()).sqrt()
    lower = where(tail == 0, -math.inf, _NDTRI(root.log()) * (root - _MIDDLE))
    return where(p == 0.5, 0, where(p < 0.5, lower, -lower))


@replaces("erfinv", "erf_inv")
@in_float64
def erfinv(x: Tensor) -> Tensor:
    size = -ndtri((1 - x.abs()) / 2) / math.sqrt(2)
    return where(x.abs() < 1e-5, x * (math.sqrt(math.pi) / 2), where(x < 0, -size, size))


def _turns(x: Tensor) -> Tensor:
    """An angle with the tangent of pi times x, which is exact at whole numbers."""
    return (x - x.round()) * math.pi


@replaces("lgamma")
@in_float64
def lgamma(x: Tensor) -> Tensor:
    start = where(x < 0.5, 1 - x, x)
    far = start + _SHIFT
    result = (far - 0.5) * far.log() - far + math.log(2 * math.pi) / 2
    for n, number in enumerate(_BERNOULLI, 1):
        result = result + number / (2 * n * (2 * n - 1)) / far ** (2 * n - 1)
    for step in range(_SHIFT):
        result = result - (start + step).log()
    result = where((x == 1) | (x == 2), 0, result)
    reflected = (math.pi / _turns(x).sin().abs()).log() - result
    return where(x.isinf(), math.inf, where(x < 0.5, reflected, result))


@replaces("digamma")
@in_float64
def digamma(x: Tensor) -> Tensor:
    start = where(x < 0, 1 - x, x)
    far = start + _SHIFT
    result = far.log() - 0.5 / far
    for n, number in enumerate(_BERNOULLI, 1):
        result = result - number / (2 * n) / far ** (2 * n)
    for step in range(_SHIFT):
        result = result - 1 / (start + step if step else start)
    reflected = result - math.pi * _turns(x).cos() / _turns(x).sin()
    return where(x < 0, where(x == x.round(), math.nan, reflected), result)


@replaces("special_zeta", "zeta")
@in_float64
def zeta(s: Tensor, q: Tensor) -> Tensor:
    """By Euler and Maclaurin. NaN for q below -56, which would need more terms."""
    far = q + _ZETA_TERMS
    steps = torch.arange(_ZETA_TERMS, device=q.device).double()
    result = ((q[..., None] + steps) ** -s[..., None]).sum(-1)
    result, factor = result + far**-s * (far / (s - 1) + 0.5), s * far ** (-s - 1) / 2
    for n, number in enumerate(_BERNOULLI, 1):
        result = result + number * factor
        factor = factor * (s + 2 * n - 1) * (s + 2 * n) / ((2 * n + 1) * (2 * n + 2) * far * far)
    result = where((far < _SHIFT) | ((q < 0) & (s != s.round())), math.nan, result)
    is_pole = (s == 1) | ((q <= 0) & (q == q.round()))
    return where(s < 1, math.nan, where(is_pole, math.inf, result))


@replaces("polygamma")
def polygamma(n: int, given: Tensor) -> Tensor:
    def higher(x: Tensor) -> Tensor:
        if n == 1:
            plain = zeta(2.0, where(x < 0.5, 1 - x, x))
            # PyTorch rounds this angle, so that its poles are finite.
            angle = (promoted(given, to_float=True)[0] * math.pi).double()
            return where(x < 0.5, (math.pi / angle.sin()) ** 2 - plain, plain)
        return zeta(n + 1.0, x) * float((-1) ** (n + 1) * math.factorial(n))

    return in_float64(higher)(given) if n else digamma(given)


@replaces("special_i0e", "bessel_i0e")
@in_float64
def i0e(x: Tensor) -> Tensor:
    return _I0E(x.abs()) / (1 + x.abs()).sqrt()


@replaces("special_i1e", "bessel_i1e")
@in_float64
def i1e(x: Tensor) -> Tensor:
    return _I1E(x.abs()) * x / (1 + x.abs()) ** 1.5


def _grown(scaled: Curve, sign: int = 1) -> Curve:
    def curve(x: Tensor) -> Tensor:
        growth = (sign * x.double().abs()).exp()
        # PyTorch takes the exponential in the result's own dtype, where it may overflow.
        dtype = x.dtype if x.is_floating_point() else torch.get_default_dtype()
        return (scaled(x.double()) * where(growth.to(dtype).isinf(), math.inf, growth)).to(dtype)

    return curve


def _scaled_k(order: int) -> Curve:
    def curve(x: Tensor) -> Tensor:
        """The integral of exp(x - x cosh t) cosh(order t), for which trapezoids converge fast."""
        top = 1 + 40 / x
        width = (top + (top * top - 1).sqrt()).log() / _ZETA_TERMS
        rising = (width[..., None] * (torch.arange(_ZETA_TERMS, device=x.device) + 0.5)).exp()
        cosh = (rising + 1 / rising) / 2
        heights = (x[..., None] * (1 - cosh)).exp()
        area = (heights * cosh if order else heights).sum(-1) * width
        return where(x == 0, math.inf, where(x < 0, math.nan, area))

    return in_float64(curve)


def _bessel(order: int, kind: str) -> Curve:
    first, second = (getattr(special, f"bessel_{letter}{order}") for letter in "jy")

    def singular(x: Tensor, j: Tensor) -> Tensor:
        return 2 / math.pi * (x.log() * j - 1 / x if order else x.log() * j)

    j_over_x = _fitted(lambda x: first(x) / x**order, 0, _HANKEL_FROM)
    smooth = _fitted(lambda x: second(x) - singular(x, first(x)), 0, _HANKEL_FROM)

    def curve(x: Tensor) -> Tensor:
        size = x.abs()
        near = j_over_x(size) * size if order else j_over_x(size)
        if kind == "y":
            near = where(x == 0, -math.inf, singular(size, near) + smooth(size))
        term, sums = torch.ones_like(x), [torch.ones_like(x), torch.zeros_like(x)]
        for n in range(1, _HANKEL_TERMS):
            term = term * ((4 * order - (2 * n - 1) ** 2) / (8 * n)) / size
            sums[n % 2] = sums[n % 2] - term if n // 2 % 2 else sums[n % 2] + term
        angle = size - (order / 2 + 0.25 + 0.5 * (kind == "y")) * math.pi
        far = (2 / math.pi / size).sqrt() * (sums[0] * angle.cos() - sums[1] * angle.sin())
        result = where(size < _HANKEL_FROM, near, far)
        return where(x < 0, math.nan if kind == "y" else -result if order else result, result)

    return in_float64(curve)


@replaces("special_spherical_bessel_j0", "spherical_bessel_j0")
@in_float64
def spherical_j0(x: Tensor) -> Tensor:
    return where(x == 0, 1, where(x.isinf(), 0, x.sin() / x))


def _polynomials(first: Curve, following: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """By their recurrence. NaN for a degree above 64, since a graph cannot run on."""

    def polynomial(x: Tensor, degree: Tensor) -> Tensor:
        degree, before, last = degree.trunc(), torch.ones_like(x), first(x)
        result = where(degree < 0, 0, where(degree == 0, before, math.nan))
        for n in range(1, _HIGHEST_DEGREE + 1):
            result = where(degree == n, last, result)
            before, last = last, following(x, n, last, before)
        return result

    return in_float64(polynomial)


def _chebyshev(slope: int, offset: int, is_shifted: bool) -> Callable[..., Tensor]:
    def at(x: Tensor) -> Tensor:
        return x * 2 - 1 if is_shifted else x

    def following(x: Tensor, n: int, last: Tensor, before: Tensor) -> Any:
        return at(x) * 2 * last - before

    return _polynomials(lambda x: slope * at(x) + offset, following)


replaces("i0", "bessel_i0", "special_modified_bessel_i0")(_grown(i0e))
replaces("special_i1", "bessel_i1", "special_modified_bessel_i1")(_grown(i1e))
for _order in (0, 1):
    replaces(f"special_scaled_modified_bessel_k{_order}")(_scaled_k(_order))
    replaces(f"special_modified_bessel_k{_order}")(_grown(_scaled_k(_order), -1))
    replaces(f"special_bessel_j{_order}", f"bessel_j{_order}")(_bessel(_order, "j"))
    replaces(f"special_bessel_y{_order}")(_bessel(_order, "y"))
for _letter, _line in {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}.items():
    replaces(f"special_chebyshev_polynomial_{_letter}")(_chebyshev(*_line, False))
    replaces(f"special_shifted_chebyshev_polynomial_{_letter}")(_chebyshev(*_line, True))
ENTRIES |= {
    "special_hermite_polynomial_h": _polynomials(
        lambda x: 2 * x, lambda x, n, last, before: 2 * (x * last - n * before)
    ),
    "special_hermite_polynomial_he": _polynomials(
        lambda x: x, lambda x, n, last, before: x * last - n * before
    ),
    "special_laguerre_polynomial_l": _polynomials(
        lambda x: 1 - x, lambda x, n, last, before: ((2 * n + 1 - x) * last - n * before) / (n + 1)
    ),
    "special_legendre_polynomial_p": _polynomials(
        lambda x: x, lambda x, n, last, before: ((2 * n + 1) * x * last - n * before) / (n + 1)
    ),
}
