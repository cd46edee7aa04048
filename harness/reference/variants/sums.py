"""What a mean or a norm may give if its sums are plain ones, as in onnxruntime.

A sum of equal values drifts one way. In a norm that moves a whole slice, and where the slice is
nearly constant, as for a blank picture, the division by its deviation magnifies it.
"""

from typing import Any

import numpy as np
import torch

from harness.verdict.constants import LANES

NORMS = {
    "native_layer_norm": "layer",
    "native_group_norm": "group",
    **dict.fromkeys(("native_batch_norm", "_native_batch_norm_legit"), "batch"),
}
_LONG = 1024  # the drift of fewer terms is within any tolerance


def drift_of_reduction(name: str, args: Any, result: torch.Tensor) -> torch.Tensor | None:
    """For a long `mean` or `sum` in float32."""
    if name not in ("mean", "sum") or not (args[0].dtype == result.dtype == torch.float32):
        return None
    source = args[0].detach()
    if not result.numel() or (count := source.numel() // result.numel()) < _LONG:
        return None
    axes = sorted(axis % source.dim() for axis in (*args[1:2], None)[0] or range(source.dim()))
    slices = source.movedim(axes, [*range(-len(axes), 0)]).reshape(-1, count)
    error = _error_of_the_mean(slices) * (count if name == "sum" else 1)
    return error.nan_to_num(0, 0, 0).view_as(result).to(result.dtype)


def drift_of_norm(kind: str, args: Any, result: Any, signs: torch.Tensor) -> torch.Tensor:
    """`result` is the norm's, with the mean and the inverse deviation of each slice."""
    normed, mean, inverse = result[:3]
    source = args[0].transpose(0, 1) if kind == "batch" else args[0]
    slices = source.detach().reshape(mean.numel(), -1).float()
    squares = (slices - mean.reshape(-1, 1)).square()
    shift, stretch = (
        (_error_of_the_mean(terms).view_as(mean) * factor * signs).nan_to_num(0, 0, 0)
        for terms, factor in ((slices, inverse), (squares, inverse.square() / 2))
    )
    if kind == "group":
        channels = normed.shape[1] // mean.shape[1]
        shift, stretch = (part.repeat_interleave(channels, 1) for part in (shift, stretch))
    if (weight := args[2 if kind == "layer" else 1]) is not None:
        shift = shift * weight
    spatial = (..., *[None] * (normed.dim() - 2) * (kind != "layer"))
    return (shift[spatial] + stretch[spatial] * normed).to(normed.dtype)


def _error_of_the_mean(slices: torch.Tensor) -> torch.Tensor:
    terms = slices.cpu().numpy()
    count, worst = terms.shape[1], np.zeros(len(terms))
    for lanes in LANES:
        padded = np.pad(terms, ((0, 0), (0, -count % lanes))).reshape(len(terms), -1, lanes)
        with np.errstate(all="ignore"):
            plain = padded.cumsum(1)[:, -1].sum(1)  # numpy's own sum is by pairs
            worst = np.fmax(worst, np.abs(plain - terms.sum(1, np.float64)) / count)
    return torch.from_numpy(worst).to(slices.device)
