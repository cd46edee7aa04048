"""Patterns for the translations: calls as models make them, and as torch's samples do not."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.sources.programs.drawn.drawing import ProgramBuilder

_TYPES = torch.float32, torch.float32, torch.float16, torch.int64, torch.int32, torch.bool


def _with_a_number(d: ProgramBuilder, x: Tensor, n: Any) -> Tensor:
    rounding = d.any_of("floor", "trunc")
    return d.any_of(
        *(lambda: x + n, lambda: n - x, lambda: x * n, lambda: x / n, lambda: x.abs() ** n),
        *(lambda: x // n, lambda: x % n, lambda: x.fmod(n), lambda: x >= n, lambda: x == n),
        *(lambda: x.add(x, alpha=n), lambda: x.sub(1, alpha=n), lambda: torch.rsub(x, 1, alpha=n)),
        *(lambda: x.clamp(max=n), lambda: x.clamp_min(n), lambda: torch.where(x > 0, n, x)),
        *(lambda: x.masked_fill(x > 0, n), lambda: x.clone().fill_(n), lambda: x & n),
        *(lambda: x.lerp(-x, n), lambda: x.addcdiv(x, x.exp(), value=n), lambda: x.xlogy(n)),
        *(lambda: F.threshold(x, n, n), lambda: F.hardtanh(x, -9, n), lambda: x.copysign(n)),
        *(lambda: F.pad(x, (1, 1), value=n), lambda: torch.full_like(x, n), lambda: x ^ n),
        lambda: x.div(n, rounding_mode=rounding),
        lambda: torch.pow(n, x.clamp(0, 3)),
        lambda: torch.remainder(n, x.abs() + 1),
        lambda: x.scatter(0, d.indices(x.shape[0], *[1] * x.dim()), n),
        lambda: x.index_fill(-1, d.indices(x.shape[-1], 2), n),
        lambda: torch.isin(x, n),
    )()


def number_as_operand(d: ProgramBuilder) -> Any:
    x = d.input(3, 4, dtype=d.choice(_TYPES))
    return _with_a_number(d, x, d.any_of(2, -3, 0.5, -1.5, 2.0, True))


def size_as_operand(d: ProgramBuilder) -> Any:
    x = d.input(3, 4, dtype=d.choice(_TYPES))
    return _with_a_number(d, x, d.computed(d.any_of("{}", "-{}"), d.size(x, d.axis(x))))


def size_as_argument(d: ProgramBuilder) -> Any:
    x = d.input(2, *d.any_of((4, 6), (6, 4), (5, 3)))
    n = d.computed(d.any_of("{}", "{} - 1", "{} // 2", "-{}", "{} * 2"), d.size(x, d.any_of(1, 2)))
    axis, mode = d.any_of(1, 2, -1), d.any_of("nearest", "linear", "nearest-exact")
    return d.any_of(
        *(lambda: x.narrow(axis, n, 1), lambda: x.select(axis, n), lambda: x.topk(n, axis)[0]),
        *(lambda: x.repeat(1, n, 1), lambda: x.repeat_interleave(n, axis), lambda: x.roll(n)),
        *(lambda: x.split(n, axis)[0], lambda: x[..., n:], lambda: x[..., ::n]),
        *(lambda: x.unfold(axis, n, 1), lambda: x.unflatten(axis, (n, -1)), lambda: x.triu(n)),
        *(lambda: x.tensor_split([n], axis)[1], lambda: x.diagonal(n, 1, 2)),
        *(lambda: torch.fft.rfft(x, n, axis).real, lambda: F.layer_norm(x, (n,))),
        lambda: d.any_of(F.avg_pool1d, F.max_pool1d, F.adaptive_avg_pool1d)(x, n),
        lambda: F.interpolate(x, n, mode=mode),
        lambda: F.pad(x, (n, 1), d.any_of("reflect", "replicate", "circular")),
        lambda: F.one_hot(x.argmax(axis), n),
        lambda: torch.linspace(0, n, d.near(n, 3)) * x.sum(),
        lambda: torch.arange(n, -3, d.any_of(-1, -2, -0.5)) * x.sum(),
    )()


def mixed_index(d: ProgramBuilder) -> Any:
    x = d.input(4, 4, 4)
    mask = d.constant([True, False, True, True], dtype=torch.bool)
    places = d.indices(4, 3), d.indices(4, 3, 1), d.indices(4, 3) - 4, d.indices(4)
    plain = slice(None), slice(None), slice(1, None, 2), -1, None, ...
    index = tuple(d.any_of(mask, *places, *plain) for _ in range(d.randint(1, 3)))
    if d.near(False, True):
        return x[index]
    shape, x = x[index].shape, x.clone()
    value = d.any_of(2, d.input(), d.input(*shape), d.input(*shape[-1:]), d.input(1, *shape))
    x[index] = d.near(value, x[index] + value)
    return x


def negative_axis(d: ProgramBuilder) -> Any:
    x = d.input(*d.any_of((3, 3, 3), (2, 3, 4), (3, 1, 3, 2)))
    a, b = (axis - x.dim() * d.near(1, 0) for axis in d.order(x)[:2])
    places = d.indices(x.shape[a], 1)
    return d.any_of(
        *(lambda: x.diagonal(d.any_of(0, 1, -1), a, b), lambda: x.diag_embed(1, a, b)),
        *(lambda: x.rot90(d.any_of(1, -1, 2), (a, b)), lambda: x.roll((-1, 7), (a, b))),
        *(lambda: x.unfold(a, 1, 2), lambda: x.flip(a, b), lambda: x.movedim(a, b)),
        *(lambda: x.squeeze((a, b)), lambda: x.any((a, b)), lambda: x.count_nonzero((a, b))),
        *(lambda: x.std((a, b), keepdim=True), lambda: x.logcumsumexp(a), lambda: x.diff(1, a)),
        *(lambda: x.renorm(2, a, 1.0), lambda: F.normalize(x, 1, a), lambda: x.median(a)[0]),
        *(lambda: torch.tensordot(x, x, ([a], [a])), lambda: F.cosine_similarity(x, x + 1, a)),
        *(lambda: x.index_fill(a, places, 2), lambda: x.take_along_dim(x.argsort(a), a)),
        lambda: d.any_of(x.index_copy, x.index_add)(a, places, x.narrow(a, 0, 1) * 2),
        lambda: x.select_scatter(x.select(a, 0) * 2, a, -1),
        lambda: x.slice_scatter(x.narrow(a, 0, 1) * 2, a, -1),
        lambda: x.diagonal_scatter(x.diagonal(0, a, b) * 2, 0, a, b),
        lambda: torch.linalg.matrix_norm(x, d.any_of(1, -1, torch.inf, "fro"), (a, b)),
    )()


def window_options(d: ProgramBuilder) -> Any:
    rank = d.any_of(1, 2, 2, 3)
    x = d.input(*d.near((2, 4), (4,)), *d.sample(range(5, 9), rank))

    def per_axis(*choices: int) -> Any:
        values = tuple(d.choice(choices) for _ in range(rank))
        return d.near(values, values[0], values[:1])

    size, stride, padding = per_axis(2, 3), per_axis(1, 2, 3), per_axis(0, 1)
    dilation, weight = per_axis(1, 2), d.weight(4, 2, *(d.any_of(1, 2, 3) for _ in range(rank)))
    ceils, counts = d.any_of(True, False), d.any_of(True, False)
    name, *arguments = d.any_of(
        ("conv", weight, None, 1, d.any_of("same", "valid", padding), dilation, 2),
        ("conv_transpose", weight, None, stride, padding, per_axis(0, 1), 2, dilation),
        ("max_pool", size, stride, padding, dilation, ceils, counts),
        ("avg_pool", size, stride, padding, ceils, counts),
        ("adaptive_max_pool", per_axis(1, 2, 5), counts),
    )
    return getattr(F, f"{name}{rank}d")(x, *arguments)


def large_integers(d: ProgramBuilder) -> Any:
    """Ids and timestamps, which lose their last digits in a float."""
    x = d.input(3, 4, dtype=torch.int64) + d.any_of(2**25 + 1, 2**32 + 1, -(2**33) - 1, 2**55 + 1)
    y, rounding = d.input(3, 4, dtype=torch.int64).abs() + 1, d.any_of("floor", "trunc")
    return d.any_of(
        lambda: d.any_of(x.floor_divide, x.remainder, x.fmod, x.maximum, x.minimum)(y),
        lambda: d.any_of(x.sum, x.cumsum, x.amax, x.amin, x.argmax)(d.axis(x)),
        lambda: d.any_of(x.abs, x.sign, x.relu, x.round, x.floor, x.trunc, x.bool)(),
        *(lambda: x.div(y, rounding_mode=rounding), lambda: x.clamp(min=y), lambda: x >> y),
        *(lambda: x @ y.t(), lambda: x.topk(2)[0], lambda: x**1, lambda: x.add(y, alpha=3)),
        *(lambda: x.diagonal(), lambda: F.pad(x, (1, 0), value=1), lambda: x.addcmul(y, y)),
    )()


def masked_scores(d: ProgramBuilder) -> Any:
    """No row is masked whole."""
    mask = d.constant([True, False, True, False], dtype=torch.bool)
    x = d.input(4, 4).masked_fill(d.near(mask, ~mask), -torch.inf)
    return d.any_of(
        lambda: d.any_of(x.softmax, x.log_softmax, x.logsumexp, x.logcumsumexp, x.amin)(-1),
        lambda: d.any_of(x.exp, x.sigmoid, x.tanh, x.expm1, x.erf, x.nan_to_num, x.isneginf)(),
        lambda: d.any_of(F.softplus, F.elu, F.relu6, F.hardsigmoid, F.softshrink, F.celu)(x),
        lambda: d.any_of(x.diagonal, x.tril, x.trace, x.diag, x.trunc, x.sign)(),
        *(lambda: x.clamp(max=1), lambda: x.logaddexp(x.t()), lambda: x.isclose(x.t())),
        *(lambda: F.max_pool1d(x, 1), lambda: x.topk(3)[0], lambda: x[0].diag_embed()),
        lambda: F.cross_entropy(x, x.argmax(-1), reduction="none"),
        lambda: x.scatter_reduce(0, d.indices(4, 1, 4), x, "amax", include_self=False),
    )()


def resize_options(d: ProgramBuilder) -> Any:
    x = d.input(2, 2, *d.any_of((5, 7), (4, 4), (1, 6)))
    mode = d.any_of("nearest", "nearest-exact", "bilinear", "bicubic", "area")
    corners = d.any_of(True, False) if mode.startswith("bi") else None
    if mode in ("nearest", "bilinear", "bicubic") and d.near(False, True):
        edge = d.any_of("zeros", "border", "reflection")
        return F.grid_sample(x, d.input(2, 3, 3, 2), mode, edge, bool(corners))
    target: dict[str, Any] = d.any_of(
        {"size": d.any_of((1, 3), (8, 8), (5, 2))},
        {"scale_factor": d.any_of(1.5, 1.125, (2, 0.75))},
        {"scale_factor": d.any_of(1.5, 2.25), "recompute_scale_factor": True},
    )
    return F.interpolate(x, mode=mode, align_corners=corners, **target)


FAMILIES = (
    *(number_as_operand, size_as_operand, size_as_argument, large_integers, masked_scores),
    *(mixed_index, negative_axis, resize_options, window_options),
)
