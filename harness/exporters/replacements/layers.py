"""Attention, pooling, resizing, norms and losses."""

import itertools
import math
import string
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, where
from torch.nn import functional

from harness.exporters.replacements.arithmetic import log_sigmoid
from harness.exporters.replacements.common import any_of, entries, is_fixed, places

ENTRIES, replaces = entries()
_NONE, _MEAN = 0, 1  # torch's numbers for the reductions of a loss


@replaces("scaled_dot_product_attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Of any rank. A query that may see no key gives zeros."""
    if dropout_p:
        return NotImplemented
    if enable_gqa:
        heads = torch.arange(query.shape[-3], device=query.device)
        key, value = (
            t.index_select(-3, heads // (len(heads) // t.shape[-3])) for t in (key, value)
        )
    scores = query * (query.shape[-1] ** -0.5 if scale is None else scale) @ key.transpose(-1, -2)
    if is_causal:
        scores = where(places(scores, -1) <= places(scores, -2), scores, -math.inf)
    if attn_mask is None:
        return scores.softmax(-1) @ value
    is_flags = attn_mask.dtype == torch.bool
    scores = (
        where(attn_mask, scores, -math.inf) if is_flags else scores + attn_mask.to(scores.dtype)
    )
    sees = any_of(scores != -math.inf, -1, keepdim=True)
    return where(sees, where(sees, scores, 0).softmax(-1), 0) @ value


def _each(numbers: Any, count: int) -> list[int]:
    return (
        [numbers] * count if isinstance(numbers, int) else list(numbers) * (count // len(numbers))
    )


def _weighted(x: Tensor, axis: int, weights: Tensor) -> Tensor:
    """`weights` has a row for each new place on that axis."""
    return (x.transpose(axis, -1) @ weights.to(x.dtype).transpose(0, 1)).transpose(axis, -1)


def _grid(x: Tensor, axis: int, count: Any) -> tuple[Tensor, Tensor]:
    """The new places down, and the old ones across."""
    new, old = (torch.arange(size, device=x.device) for size in (count, x.shape[axis]))
    return new[:, None], old[None]


def _average_pool(
    rank: int,
    x: Tensor,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    windows = (_each(numbers, rank) for numbers in (kernel_size, stride or kernel_size, padding))
    for axis, width, step, pad in zip(range(-rank, 0), *windows, strict=True):
        size = x.shape[axis]
        count = (size + 2 * pad - width + (step - 1) * ceil_mode) // step + 1
        count = torch.sym_min(count, (size + pad - 1) // step + 1) if ceil_mode else count
        starts = torch.arange(count, device=x.device)[:, None] * step - pad
        picks = starts + torch.arange(width, device=x.device)
        is_inside = (picks >= 0) & (picks < size)
        lines = x.transpose(axis, -1).index_select(-1, where(is_inside, picks, 0).reshape(-1))
        sums = where(is_inside, lines.reshape(*lines.shape[:-1], count, width), 0).sum(-1)
        counted = (picks < size + pad if count_include_pad else is_inside).to(x.dtype).sum(-1)
        x = (sums if divisor_override else sums / counted).transpose(axis, -1)
    return x / divisor_override if divisor_override else x


def _adaptive_windows(x: Tensor, axis: int, count: Any) -> Tensor:
    new, old = _grid(x, axis, count)
    size = x.shape[axis]
    return ((old + 1) * count > new * size) & (old * count < (new + 1) * size)


def _adaptive_average_pool(x: Tensor, output_size: Sequence[int]) -> Tensor:
    for axis, count in enumerate(output_size, -len(output_size)):
        inside = _adaptive_windows(x, axis, count).to(x.dtype)
        x = _weighted(x, axis, inside / inside.sum(1, keepdim=True))
    return x


def _adaptive_max_pool(rank: int, x: Tensor, output_size: Any) -> tuple[Tensor, Tensor]:
    """From the last axis to the first, so that the first of equal elements wins."""
    space = x.shape[-rank:]
    found = torch.arange(math.prod(space), device=x.device).view(space).expand(x.shape)
    for axis, count in reversed(list(enumerate(_each(output_size, rank), -rank))):
        lines, origins = x.transpose(axis, -1), found.transpose(axis, -1)
        inside = _adaptive_windows(x, axis, count)
        ranks = where(lines.isnan(), math.inf, lines.clamp(min=torch.finfo(x.dtype).min))
        best = where(inside, ranks[..., None, :], -math.inf).argmax(-1)
        x, found = (part.gather(-1, best).transpose(axis, -1) for part in (lines, origins))
    return x, found


def _max_pool(rank: int, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """MaxPool drops a NaN."""
    if not x.is_floating_point():
        return NotImplemented
    pool = getattr(functional, f"max_pool{rank}d")
    has_nan = pool(x.isnan().to(x.dtype), *args, **kwargs) > 0
    return where(has_nan, math.nan, pool(x, *args, **kwargs))


for _rank in (1, 2, 3):
    ENTRIES[f"avg_pool{_rank}d"] = partial(_average_pool, _rank)
    ENTRIES[f"max_pool{_rank}d"] = partial(_max_pool, _rank)
for _rank in (2, 3):
    ENTRIES[f"_adaptive_avg_pool{_rank}d"] = _adaptive_average_pool
    ENTRIES[f"adaptive_avg_pool{_rank}d"] = _adaptive_average_pool
    ENTRIES[f"adaptive_max_pool{_rank}d"] = partial(_adaptive_max_pool, _rank)


def _triangle(t: Tensor) -> Tensor:
    return (1 - t).clamp(min=0)


def _cubic(t: Tensor) -> Tensor:
    return where(
        t < 1, (1.5 * t - 2.5) * t * t + 1, where(t < 2, ((2.5 - 0.5 * t) * t - 4) * t + 2, 0)
    )


def _antialiased(
    kernel: Any, x: Tensor, output_size: Any, align_corners: bool, *scales: float | None
) -> Tensor:
    """Resize's own antialiasing has other weights."""
    if not x.is_floating_point():
        return NotImplemented
    for axis, count, scale in itertools.zip_longest((-2, -1), output_size, scales):
        new, old = (part.double() for part in _grid(x, axis, count))
        sizes = (new.new_ones(()) * size - int(align_corners) for size in (x.shape[axis], count))
        ratio = (next(sizes) / next(sizes).clamp(min=1)) * (new.sum() > 0 if align_corners else 1)
        ratio = new.new_full((), 1 / scale) if scale and not align_corners else ratio
        weights = kernel(((old + 0.5 - ratio * (new + 0.5)) / ratio.clamp(min=1)).abs())
        x = _weighted(x, axis, weights / weights.sum(1, keepdim=True))
    return x


def _antialiased_by(kernel: Any, x: Tensor, size: Any, align_corners: bool, factors: Any) -> Tensor:
    size = size or [torch.sym_int(n * f) for n, f in zip(x.shape[-2:], factors, strict=True)]
    return _antialiased(kernel, x, size, align_corners, *(factors or ()))


for _name, _kernel in (("bilinear", _triangle), ("bicubic", _cubic)):
    ENTRIES[f"_upsample_{_name}2d_aa.default"] = partial(_antialiased, _kernel)
    ENTRIES[f"_upsample_{_name}2d_aa.vec"] = partial(_antialiased_by, _kernel)


@replaces("einsum")
def einsum(equation: str, tensors: Sequence[Tensor], *, path: Any = None) -> Tensor:
    """Einsum has narrower rules: each axis spelt out, in lower case, and none that broadcasts."""
    left, arrow, right = equation.replace(" ", "").replace("...", ".").partition("->")
    terms = left.split(",")
    spare = [tensor.dim() - len(term) + 1 for term, tensor in zip(terms, tensors, strict=True)]
    dots = string.digits[
        : max((n for n, term in zip(spare, terms, strict=True) if "." in term), default=0)
    ]
    if not arrow:
        right = "." + "".join(sorted(c for c in set(left) - {*",."} if left.count(c) == 1))
    terms = [term.replace(".", dots[len(dots) - n :]) for term, n in zip(terms, spare, strict=True)]
    sizes: dict[str, Any] = {}
    for term, tensor in zip(terms, tensors, strict=True):
        for label, size in zip(term, tensor.shape, strict=True):
            sizes[label] = sizes.get(label, size) if is_fixed(size) and size == 1 else size
    whole = [
        t.expand([sizes[label] for label in term]) for term, t in zip(terms, tensors, strict=True)
    ]
    letters = str.maketrans(dict(zip(sizes, string.ascii_lowercase, strict=False)))
    return torch.einsum(f"{','.join(terms)}->{right.replace('.', dots)}".translate(letters), whole)


def _reduced(losses: Tensor, reduction: int, total: Any = None) -> Tensor:
    if reduction == _NONE:
        return losses
    return (
        losses.sum() / (losses.numel() if total is None else total)
        if reduction == _MEAN
        else losses.sum()
    )


@replaces("cross_entropy_loss")
def cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    """SoftmaxCrossEntropyLoss takes no probabilities, and smooths no labels."""
    axis = min(x.dim() - 1, 1)
    classes, costs = x.shape[axis], -x.log_softmax(axis)
    weights = x.new_ones(classes) if weight is None else weight
    costs = costs * weights.view(places(x, axis).shape)
    if target.is_floating_point():
        shares = target * (1 - label_smoothing) + label_smoothing / classes
        return _reduced((costs * shares).sum(axis), reduction)
    counts = target != ignore_index
    labels = where(counts, target.long(), 0)
    losses = costs.gather(axis, labels.unsqueeze(axis)).select(axis, 0)
    if label_smoothing:
        losses = losses * (1 - label_smoothing) + costs.sum(axis) * (label_smoothing / classes)
    total = where(counts, weights.index_select(0, labels.reshape(-1)).view(labels.shape), 0).sum()
    return _reduced(where(counts, losses, 0), reduction, total)


@replaces("binary_cross_entropy_with_logits")
def binary_cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    logs = (
        log_sigmoid(x) if pos_weight is None else log_sigmoid(x) * ((pos_weight - 1) * target + 1)
    )
    losses = (1 - target) * x - logs
    return _reduced(losses if weight is None else losses * weight, reduction)


@replaces("multilabel_margin_loss")
def multilabel_margin(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Any:
    """The labels end at the first negative one. PyTorch's decomposition reads on."""
    if not x.dim():
        return NotImplemented
    is_label = (target < 0).long().cumsum(-1) == 0
    is_that = (target[..., None] == torch.arange(x.shape[-1], device=x.device)) & is_label[
        ..., None
    ]
    counts = is_label[..., None] & ~any_of(is_that, -2, keepdim=True)
    margins = 1 - x.gather(-1, where(is_label, target, 0))[..., None] + x[..., None, :]
    losses = where(counts & (margins > 0), margins, 0).sum((-2, -1)) / x.shape[-1]
    return _reduced(losses, reduction)


def _norm(differences: Tensor, p: float) -> Tensor:
    size = differences.double().abs()
    if p in (0, math.inf):
        result = size.max(-1).values if p else (size != 0).double().sum(-1)
    else:
        result = (size**p).sum(-1) ** (1 / p)
    return result.to(differences.dtype)


@replaces("_cdist_forward")
def cdist(x: Tensor, y: Tensor, p: float, compute_mode: int | None = None) -> Tensor:
    return _norm(x[..., :, None, :] - y[..., None, :, :], p)


@replaces("_pdist_forward")
def pdist(x: Tensor, p: float = 2) -> Tensor:
    if not is_fixed(len(x), most=256):
        return NotImplemented
    rows = [_norm(x[row + 1 :] - x[row], p) for row in range(len(x) - 1)]
    return torch.cat(rows) if rows else x.new_zeros(0)
