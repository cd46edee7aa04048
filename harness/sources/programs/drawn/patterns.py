"""What onnxscript's rewrite rules and onnxruntime's fusions look for, and its near misses."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.sources.programs.drawn.drawing import ProgramBuilder

Pattern = Callable[[ProgramBuilder], Any]
PATTERNS: dict[str, Pattern] = {}


def pattern(function: Pattern) -> Pattern:
    PATTERNS[function.__name__] = function
    return function


def _scalar(d: ProgramBuilder, value: float, *misses: float) -> Any:
    """As a number, or as a tensor of one element that may raise the rank."""
    value = d.near(value, *misses) if misses else value
    shape = d.any_of(None, None, (), (1,), (1, 1, 1, 1, 1))
    return value if shape is None else d.constant(value, *shape)


def _operand(d: ProgramBuilder, *shape: int) -> Tensor:
    """Of this shape, or of another that broadcasts with it."""
    misses = (), (1,), shape[-1:], (*shape[:-1], 1), (1, *shape), (1, 1, *shape)
    return d.near(d.weight, d.input)(*d.near(shape, *misses))


def _activation(d: ProgramBuilder, x: Tensor) -> Tensor:
    return d.any_of(
        *(F.relu, F.relu6, torch.sigmoid, torch.tanh, F.hardswish, F.hardsigmoid, F.elu),
        lambda x: F.leaky_relu(x, d.any_of(0.1, -0.5, 2.0)),
        lambda x: x.clamp(d.any_of(None, -1, 2), d.any_of(1, -2)),
    )(x)


def _conv(d: ProgramBuilder, x: Tensor) -> Tensor:
    rank, groups, kernel = x.dim() - 2, d.near(1, 2, x.shape[1]), d.any_of(1, 2, 3)
    weight = d.weight(x.shape[1], x.shape[1] // groups, *[kernel] * rank)
    bias = d.any_of(None, d.weight(x.shape[1]), d.constant(0, x.shape[1]))
    options = {"stride": d.near(1, 2), "dilation": d.near(1, 2), "groups": groups}
    if d.near(False, True):
        return getattr(F, f"conv_transpose{rank}d")(x, weight, bias, **options)
    return getattr(F, f"conv{rank}d")(x, weight, bias, padding=d.near(0, 1, "same"), **options)


def _image(d: ProgramBuilder) -> Tensor:
    return d.input(2, d.any_of(4, 4, 16), *[6] * d.near(2, 1, 3))


def _batch_norm(d: ProgramBuilder, x: Tensor) -> Tensor:
    size = x.shape[1]
    mean, variance = d.weight(size), d.weight(size, is_positive=True)
    scale, bias = d.near((d.weight(size), d.weight(size)), (None, None))
    return F.batch_norm(x, mean, variance, scale, bias, eps=d.near(1e-5, 0.5))


def _per_channel(d: ProgramBuilder, x: Tensor) -> Any:
    ones = [1] * (x.dim() - 2)
    misses = (), (1,), x.shape[-1:], (1, x.shape[1], *ones), (1, 1, x.shape[1], *ones)
    return d.weight(*d.near((x.shape[1], *ones), *misses))


def _matrices(d: ProgramBuilder) -> tuple[Tensor, Tensor]:
    left = d.input(*d.near((4, 4), (4,), (4, 4, 4), (1, 4, 4), (2, 4, 4, 4)))
    return left, d.any_of(d.weight, d.input)(*d.near((4, 4), (4,), (4, 4, 4), (4, 1)))


@pattern
def conv_batch_norm(d: ProgramBuilder) -> Any:
    return _batch_norm(d, _conv(d, _image(d)))


@pattern
def conv_affine(d: ProgramBuilder) -> Any:
    x = _conv(d, _image(d))
    x = d.near(x * _per_channel(d, x), x)
    return d.near(x + _per_channel(d, x), x)


@pattern
def affine_conv(d: ProgramBuilder) -> Any:
    return _conv(d, _image(d) * _scalar(d, 2.0) + _scalar(d, 0.5))


@pattern
def conv_residual(d: ProgramBuilder) -> Any:
    y = _conv(d, x := _image(d))
    other = d.any_of(lambda: _operand(d, *y.shape), lambda: _conv(d, x), lambda: y.relu())()
    return _activation(d, d.near(y + other, y))


@pattern
def pad_window(d: ProgramBuilder) -> Any:
    rank, mode = (x := _image(d)).dim() - 2, d.near("constant", "reflect", "replicate")
    pads = [d.near(1, 0, 2, -1) for _ in range(2 * rank + d.near(0, 2))]
    x = F.pad(x, pads, mode, d.near(0, 1, -5) if mode == "constant" else None)
    size, window = (d.any_of(2, 3), d.near(1, 2), d.near(0, 1)), d.any_of("conv", "max", "avg")
    if window == "conv":
        return _conv(d, x)
    options = {"count_include_pad": d.any_of(True, False)} if window == "avg" else {}
    return getattr(F, f"{window}_pool{rank}d")(x, *size, ceil_mode=d.near(False, True), **options)


@pattern
def conv_layout(d: ProgramBuilder) -> Any:
    x = _conv(d, d.input(2, d.any_of(8, 16, 20), 6, 6))
    return d.any_of(
        lambda: x.permute(d.near([0, 2, 3, 1], d.order(x))),
        lambda: F.interpolate(x, scale_factor=d.near(2, 1.5), mode=d.any_of("nearest", "bilinear")),
        lambda: torch.cat([x, x.relu()], d.near(1, 0, 2)),
        lambda: F.avg_pool2d(x, 3, 2, 1, d.any_of(False, True), d.any_of(False, True)),
        lambda: F.max_pool2d(x, 2, 2, d.near(0, 1), d.near(1, 2), d.any_of(False, True)),
        lambda: x * x.mean((2, 3), keepdim=True).sigmoid(),
    )()


@pattern
def linear_batch_norm(d: ProgramBuilder) -> Any:
    left, right = _matrices(d)
    scales = {"alpha": d.near(1, 2), "beta": d.near(1, 0.5)}
    gemm = left.dim() == right.dim() == 2 and d.any_of(False, True)
    return _batch_norm(
        d, torch.addmm(_operand(d, 4), left, right, **scales) if gemm else left @ right
    )


@pattern
def matmul_add(d: ProgramBuilder) -> Any:
    left, right = (d.near(t, t.transpose(0, -1)) for t in _matrices(d))
    x = left @ right + _operand(d, 4)
    return d.near(x, _activation(d, x))


@pattern
def gemm_chain(d: ProgramBuilder) -> Any:
    left, right = (d.any_of(t, t.t()) for t in (d.input(4, 4), d.any_of(d.weight, d.input)(4, 4)))
    bias = d.any_of(d.constant(0, 4), d.weight(4), d.input(4, 1), d.weight(4, 4))
    x = torch.addmm(bias, left, right, alpha=d.near(1, 2), beta=d.near(1, 0, 3))
    return d.any_of(x.t(), x + _operand(d, 4, 4), _activation(d, x))


@pattern
def matmul_scale(d: ProgramBuilder) -> Any:
    def scaled(x: Tensor) -> Tensor:
        scale = _scalar(d, 2, 1, -3)
        return d.any_of(lambda: x, lambda: x * scale, lambda: x / scale, lambda: scale / x)()

    left, right = _matrices(d)
    return scaled(scaled(left) @ right)


@pattern
def transpose_matmul(d: ProgramBuilder) -> Any:
    left, right = (d.near(t.transpose(0, -1), t, t.permute(d.order(t))) for t in _matrices(d))
    return d.any_of(x := left @ right, x.permute(d.order(x)))


@pattern
def reshape_matmul(d: ProgramBuilder) -> Any:
    left, right = (
        d.input(*d.near((2, 3, 4), (3, 2, 4), (2, 4, 3))),
        d.weight(*d.near((4, 4), (2, 8))),
    )
    x = left.reshape(d.near((6, 4), (2, 3, 4), (3, 2, 4))) @ right.reshape(
        d.near((4, 4), (1, 4, 4))
    )
    return d.any_of(x, x + _operand(d, 4)).reshape(d.near((2, 3, 4), (3, 2, 4), (2, 4, 3)))


@pattern
def clip_chain(d: ProgramBuilder) -> Any:
    def bound() -> Any:
        return d.any_of(-2, -1, 0, 1, 2, 6)

    x = d.input(3, 4) * 3
    for _ in range(d.randint(2, 3)):
        x = d.any_of(
            F.relu,
            lambda x: x.clamp(bound(), bound()),
            lambda x: x.clamp(**{d.any_of("min", "max"): bound()}),
            lambda x: x.minimum(d.constant(bound(), *d.near((), (1, 1, 1), (4,)))),
            lambda x: x.maximum(d.constant(bound(), *d.near((), (1, 1, 1), (4,)))),
        )(x)
    return x


@pattern
def no_op(d: ProgramBuilder) -> Any:
    x = d.any_of(d.input(3, 4), d.input(4), d.input()).abs()
    zero, one = _scalar(d, 0, 1e-9, 1e-6), _scalar(d, 1, 1 + 5e-6, -1)
    return d.any_of(
        *(lambda: x + zero, lambda: x - zero, lambda: zero - x, lambda: (x + zero).log()),
        *(lambda: x * one, lambda: x / one, lambda: one / x, lambda: x**one),
    )().neg()


@pattern
def reciprocal_mul(d: ProgramBuilder) -> Any:
    x = d.input(3, 4).abs() + 1
    return torch.div(d.constant(d.near(1, 2), *d.near((), (1, 1, 1))), x) * _operand(d, 3, 4)


@pattern
def cast_chain(d: ProgramBuilder) -> Any:
    dtypes = torch.float16, torch.float32, torch.float64, torch.int32, torch.int64, torch.bool
    x = d.near(d.input(3, 4).abs() * 9, torch.full((3, 4), 2.5), d.weight(3, 4).abs() * 9)
    for _ in range(d.randint(2, 3)):
        x = x.to(d.any_of(*dtypes, torch.uint8))
    return d.any_of(x, x * d.input(3, 4))


@pattern
def transpose_through(d: ProgramBuilder) -> Any:
    x = d.input(*d.any_of((3, 3, 3), (2, 3, 4), (2, 1, 3, 3)))
    x = x.permute(d.order(x))
    axis, size = d.axis(x), x.shape[-1]
    x = d.any_of(
        lambda: x + _operand(d, *x.shape),
        lambda: d.any_of(x.sum, x.amax, x.argmax, x.prod, x.logsumexp)(axis, d.any_of(True, False)),
        lambda: d.any_of(x.softmax, x.unsqueeze, x.squeeze, x.cumsum, x.flatten, x.flip)(axis),
        lambda: torch.cat([x, x.neg()], axis),
        lambda: x.split(2, axis)[-1],
        lambda: x.narrow(axis, 1, 1),
        lambda: x.index_select(axis, d.indices(x.shape[axis], 2)),
        lambda: x.select(axis, -1),
        lambda: F.pad(x, (1, 0, 0, 2), d.near("constant", "replicate")),
        lambda: x.repeat([d.randint(1, 2) for _ in x.shape]),
        lambda: F.interpolate(x, scale_factor=2, mode="nearest"),
        lambda: x.reshape(d.any_of(x.shape[::-1], (-1, size), (1, *x.shape))),
    )()
    return x.permute(d.order(x))


@pattern
def reshape_chain(d: ProgramBuilder) -> Any:
    x = d.input(*d.near((2, 3, 4), (2, 1, 12), (2, 0, 4), (1, 1, 1)))
    for _ in range(d.randint(2, 4)):
        x = d.any_of(
            lambda x: x.reshape(d.size(x, 0), -1),
            lambda x: x.reshape(-1, d.size(x, -1)),
            lambda x: x.reshape([d.size(x, axis) for axis in d.order(x)]),
            lambda x: d.any_of(x.unsqueeze, x.squeeze, x.flatten)(d.axis(x)),
        )(x)
    return x


@pattern
def slice_chain(d: ProgramBuilder) -> Any:
    x, ends = d.input(5, 5), (None, None, 3, 5, -1, 9)
    for _ in range(d.randint(2, 3)):
        span = slice(d.any_of(None, 0, 1, -2, -5, -9), d.choice(ends), d.near(1, 2))
        x = x[d.any_of((span,), (..., span))]
        x = d.near(x, x.flip(d.axis(x)))
    return x + 1


@pattern
def slices_to_split(d: ProgramBuilder) -> Any:
    x = d.input(*d.any_of((4, 4), (2, 4, 4), (4, 3)))
    axis, cut = d.axis(x), d.near(2, 1, 3)
    if d.any_of(False, True):
        return [x.select(axis, d.near(n, n - 1, 0)) * 2 for n in range(x.shape[axis])]
    spans = slice(None, cut, d.near(1, 2)), slice(d.near(cut, cut - 1, -cut), d.near(4, 9, -1))
    return [x[(*[slice(None)] * (axis % x.dim()), span)] * 2 for span in spans]


@pattern
def concat_slice(d: ProgramBuilder) -> Any:
    parts = [d.any_of(d.input, d.weight)(d.near(2, 0, 3)) for _ in range(3)]
    x, y = torch.cat(parts), d.input(2)
    return [x[start : start + 2 : d.near(1, 2)] + y for start in (0, d.near(2, 1), d.near(4, 2))]


@pattern
def expand_binary(d: ProgramBuilder) -> Any:
    x = d.input(*d.any_of((1, 4), (3, 1), (4,), (1,))).expand(d.near((3, 4), (2, 3, 4), (1, 3, 4)))
    return d.any_of(torch.add, torch.mul, torch.gt, torch.maximum)(x, _operand(d, 3, 4))


@pattern
def whole_scatter(d: ProgramBuilder) -> Any:
    x, source = d.input(4, 3).clone(), d.input(*d.near((4, 3), (3,), (1, 3)))
    rows = d.any_of(torch.arange(d.size(x, 0)), d.constant([0, 1, 2, 3], dtype=torch.int64))
    rows = d.near(rows, rows.flip(0), rows - 4)
    return x.index_put((rows,), source, accumulate=d.near(False, True))


@pattern
def not_where(d: ProgramBuilder) -> Any:
    mask = ~d.input(*d.near((3, 4), (4,), (2, 3, 4)), dtype=torch.bool)
    x = torch.where(mask, d.input(3, 4), _operand(d, 3, 4))
    return d.near(x, torch.where(mask, x, -x), mask * x)


@pattern
def hard_swish(d: ProgramBuilder) -> Any:
    x = d.input(3, 4) * 3
    gate = (x + _scalar(d, 3, 3.0002, 2)).clamp(d.near(0, -1), d.near(6, 6.0005, 5))
    six, y = _scalar(d, 6, 6.0005, 5), d.near(x, x + 1)
    return d.any_of(lambda: y * gate / six, lambda: gate / six, lambda: F.hardsigmoid(x) * y)()


@pattern
def gelu(d: ProgramBuilder) -> Any:
    x = d.input(2, 3, 4)
    x = d.any_of(x, x + _operand(d, 4))
    y, half, one = d.near(x, x * 2), _scalar(d, 0.5, 0.501, 2), _scalar(d, 1, 1.001, -1)
    cubed = x + _scalar(d, 0.044715, 0.045) * y ** d.near(3, 2)
    return d.any_of(
        lambda: y * half * (torch.erf(x / _scalar(d, math.sqrt(2), 1.4142, 1.42, 2)) + one),
        lambda: half * x * (one + torch.tanh(_scalar(d, math.sqrt(2 / math.pi), 0.8) * cubed)),
        lambda: y * torch.sigmoid(x * _scalar(d, 1.702, 1, -2)),
        lambda: F.gelu(x, approximate=d.any_of("none", "tanh")),
    )()


@pattern
def layer_norm(d: ProgramBuilder) -> Any:
    x = d.input(*d.near((2, 4, 4), (4, 4), (2, 4, 4, 4)))
    axes, keeps = d.near((-1,), (-2,), (-2, -1), (1,)), d.near(True, False)
    centred = d.any_of(x - x.mean(axes, keepdim=keeps), x)
    squares = d.near(centred, x) ** d.near(2, 4)
    variance = squares.mean(d.near(axes, (-1,), (-2,)), keepdim=keeps) + _scalar(d, 1e-5, 0.5)
    x = d.near(centred / variance.sqrt(), centred * variance.rsqrt()) * _operand(d, 4)
    return d.any_of(x, x + _operand(d, 4))


@pattern
def skip_layer_norm(d: ProgramBuilder) -> Any:
    x = d.input(*d.near((2, 4, 4), (4, 4), (1, 4, 4)))
    x = d.any_of(x, x + _operand(d, 4)) + d.input(*d.near((2, 4, 4), (1, 4, 4), (2, 1, 4), (4, 4)))
    shape = d.near((4,), (4, 4))
    bias = d.near(d.weight(*shape), None)
    return F.layer_norm(x, shape, d.weight(*shape), bias, d.near(1e-5, 0.5))


@pattern
def embedding_layer_norm(d: ProgramBuilder) -> Any:
    ids = d.input(2, 3, dtype=torch.int64).abs().clamp(max=4)
    places = d.near([0, 1, 2], [2, 1, 0], [1, 2, 3])
    x = F.embedding(ids, d.weight(5, 4))
    x = x + F.embedding(d.constant([places], dtype=torch.int64), d.weight(5, 4))
    return F.layer_norm(x, (4,), d.weight(4), d.weight(4), d.near(1e-12, 0.5))


@pattern
def attention(d: ProgramBuilder) -> Any:
    x = d.input(2, 4, 8)
    q, k, v = (
        F.linear(x, d.weight(8, 8), d.weight(8)).view(d.size(x, 0), -1, 2, 4).transpose(1, 2)
        for _ in range(3)
    )
    scores = q @ d.near(k.transpose(-1, -2), k) / _scalar(d, 20, 30)
    weights = d.any_of(scores, scores + _operand(d, 2, 1, 4, 4)).softmax(d.near(-1, -2))
    return (weights @ v).transpose(1, 2).flatten(2)


@pattern
def rotary(d: ProgramBuilder) -> Any:
    x, angles = d.input(2, 2, 3, 8), d.input(*d.near((2, 3, 4), (1, 3, 4)))
    angles, cut = torch.cat([angles, d.near(angles, -angles)], -1), d.near(4, 2)
    turned = torch.cat([-x[..., cut:], x[..., :cut]], -1)
    return x * angles.cos().unsqueeze(1) + turned * angles.sin().unsqueeze(1)


@pattern
def common_subexpression(d: ProgramBuilder) -> Any:
    x, (first, second) = d.input(3, 3), d.any_of((0, 1), (1, -1), (0.0, -0.0), (1, 1.0), (1, True))
    twin = d.any_of(
        *(lambda n: F.leaky_relu(x, n), lambda n: x.softmax(int(n)), lambda n: x.long() + n),
        *(lambda n: x.copysign(torch.full((3,), n)), lambda n: (1 / torch.full_like(x, n)).tanh()),
    )
    return twin(first), twin(second)


@pattern
def folded_constants(d: ProgramBuilder) -> Any:
    a, b = d.weight(3, 3), d.weight(3, 3, is_positive=True)
    binary = torch.div, torch.remainder, torch.fmod, torch.floor_divide, torch.pow, torch.matmul
    folded = d.any_of(
        lambda: d.choice(binary)(*d.any_of((a, b), (b, a), (a, -b))),
        lambda: d.any_of(a.cumsum, a.argmax, a.softmax, a.prod, a.logsumexp, a.argsort)(d.axis(a)),
        lambda: d.any_of(a.round, a.sign, a.erf, a.long, a.tril, a.sigmoid, b.rsqrt)(),
        lambda: F.pad(a[None], (1, d.any_of(1, -1)), d.any_of("constant", "reflect", "circular")),
        lambda: F.interpolate(a[None], 5, mode=d.any_of("nearest", "linear")),
        lambda: d.any_of(F.max_pool1d, F.avg_pool1d)(
            a[None], 2, 2, 1, ceil_mode=d.near(False, True)
        ),
    )()
    return folded + d.input()


@pattern
def quantize_around(d: ProgramBuilder) -> Any:
    def snapped(x: Tensor) -> Tensor:
        scale, zero = d.near(0.125, 0.5, 0.03125), d.near(128, 0, 100)
        return torch.fake_quantize_per_tensor_affine(x, scale, zero, 0, 255)

    x = snapped(d.input(2, 4, 4))
    between = x, x.relu(), x.clamp(-1, 1), x.transpose(0, 1), F.max_pool1d(x, 2), x + snapped(x)
    return snapped(d.choice(between))


@pattern
def quantize_twice(d: ProgramBuilder) -> Any:
    x, limits = d.input(2, 4, 4), d.near((0, 255), (-128, 127), (0, 127))
    for _ in range(2):
        scale, zero = d.any_of(0.125, 0.5, 0.03125), d.any_of(0, 10, 100)
        x = d.near(x, x.relu(), x.clamp(d.any_of(-1, 0, 1), 2), x.flatten(), x[..., ::2])
        x = torch.fake_quantize_per_tensor_affine(x, scale, zero, *limits)
    return d.near(x, x.amax(-1), x.sigmoid(), x.softmax(d.axis(x)), torch.cat([x, x.neg()]))


@pattern
def space_to_depth(d: ProgramBuilder) -> Any:
    x, step = d.input(2, d.any_of(1, 2), *d.near((4, 4), (6, 6), (4, 6))), d.near(2, 3)
    corners = d.sample([(0, 0), (0, 1), (1, 0), (1, 1)], 4)
    corners = d.near(corners, corners[:3] + corners[:1], [(-4, -4), *corners[1:]])
    end = d.near(None, 4, -1)
    return torch.cat([x[..., a:end:step, b:end:step] for a, b in corners], d.near(1, -3, 0, 2))


@pattern
def gated_unit(d: ProgramBuilder) -> Any:
    x = d.input(2, 4, 4)
    gate, value = d.any_of(
        lambda: x.chunk(2, d.near(-1, 1, 0))[:: d.near(1, -1)],
        lambda: (x[..., ::2], x[..., 1::2]),
        lambda: (x, _operand(d, 2, 4, 4)),
        lambda: (x @ d.weight(4, 4), x @ d.weight(4, d.near(4, 1))),
    )()
    scaled = d.near(gate, gate * _scalar(d, 1.702, -1))
    return d.near(gate, value) * scaled.sigmoid() * d.near(value, value + 1)


@pattern
def rms_norm(d: ProgramBuilder) -> Any:
    x = d.input(*d.near((2, 4, 4), (4, 4), (4,)))
    wide = x.to(d.near(x.dtype, torch.float32, torch.float64))
    mean = (wide ** d.near(2, 4)).mean(d.near(-1, 0, (-2, -1)), keepdim=d.near(True, False))
    mean = mean + d.near(_scalar(d, 1e-6, 0.5), d.weight(4, is_positive=True))
    return d.any_of(wide / mean.sqrt(), wide * mean.rsqrt()).to(x.dtype) * _operand(d, 4)


@pattern
def shape_arithmetic(d: ProgramBuilder) -> Any:
    """onnxscript folds what it believes of a size: that it is positive, or equal to another."""
    x = d.input(*d.any_of((3, 5), (5, 3), (2, 3, 5)))
    size = d.computed(d.any_of("{} - {}", "{} + -7", "-{}", "{} * {}"), d.size(x, 0), d.size(x, -1))
    size = d.computed(d.any_of("abs({})", "{} // 2", "{} // -2", "{} % 4", "{} % -4", "{}"), size)
    return d.any_of(
        *(lambda: x * size, lambda: x[:size], lambda: x.roll(size, -1), lambda: x.tril(size)),
        *(lambda: x.new_ones(size) * x.sum(), lambda: F.pad(x, (size, 0))),
        lambda: torch.arange(size, 9, d.near(1, 2)) * x.sum(),
    )()


@pattern
def sequence_chain(d: ProgramBuilder) -> Any:
    x = d.input(*d.any_of((4, 5), (5, 1), (2, 5, 3)))
    axis = d.axis(x)
    parts = d.any_of(
        *(lambda: x.split(d.any_of(1, 2, 9), axis), lambda: x.chunk(d.any_of(1, 2, 3, 4), axis)),
        *(lambda: x.split([0, 1, x.shape[axis] - 1], axis), lambda: x.unbind(axis)),
    )()
    parts = d.near(parts, parts[::-1], parts[:1], (*parts, x.new_empty(0)))
    joined = d.any_of(torch.cat, torch.stack)
    return d.any_of(lambda: parts[-1] * 2, lambda: joined(parts, d.near(axis, 0, -1)))()


@pattern
def filled_cast(d: ProgramBuilder) -> Any:
    x, dtypes = d.input(3, 4), (torch.float16, torch.float32, torch.int32, torch.uint8, torch.bool)
    value, shape = d.any_of(0.5, 2.7, 0.1, 100, 0), (d.size(x, 0), d.near(4, 1))
    filled = d.any_of(torch.full, x.new_full)(shape, value, dtype=d.choice(dtypes))
    return filled.to(d.choice(dtypes)) * x


@pattern
def range_gather(d: ProgramBuilder) -> Any:
    x = d.input(5, 5)
    start, end, step = d.near(0, 1, -3, 4), d.near(d.size(x, 0), 3, 0, -1), d.near(1, 2, -1)
    places = torch.arange(start, end, step)
    return d.any_of(lambda: x[places], lambda: x[:, places], lambda: x[places, places])() * 2


@pattern
def grouped_attention(d: ProgramBuilder) -> Any:
    q, heads, length = d.input(2, 4, 3, 8), d.any_of(4, 2, 1), d.near(3, 5, 1)
    k, v = d.input(2, heads, length, 8), d.input(2, heads, length, d.near(8, 4))
    options = d.any_of(
        lambda: {"is_causal": True},
        lambda: {"attn_mask": d.input(*d.near((3, length), (2, 1, 1, length), (3, 1)))},
        lambda: {"scale": d.any_of(0.5, -0.5, 0.0)},
    )()
    if not (is_grouped := d.any_of(True, False)):
        at = d.near(2, 1)
        k, v = (torch.stack([t] * (4 // heads), at).flatten(1, 2) for t in (k, v))
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=is_grouped, **options)
