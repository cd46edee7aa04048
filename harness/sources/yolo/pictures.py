"""From a picture to a YOLO model's input, and from its output to boxes."""

from typing import Any

import numpy as np
import torch

from harness.core.arrays import Array
from harness.core.errors import UsageError
from harness.core.scores import Box

_GREY = 114
_LEAST_SCORE, _MOST_OVERLAP, _MOST_BOXES = 0.25, 0.7, 50  # the first two as `predict` has them


def letterboxed(shape: tuple[int, ...], picture: Any) -> tuple[torch.Tensor]:
    """In the middle of a grey frame, with its proportions kept."""
    if not hasattr(picture, "convert"):
        raise UsageError("the model takes an image.")
    _, channels, height, width = shape
    scale = min(width / picture.width, height / picture.height)
    size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
    pixels = np.atleast_3d(np.array(picture.convert("L" if channels == 1 else "RGB").resize(size)))
    frame = np.full((height, width, pixels.shape[2]), _GREY, np.uint8)
    top, left = (height - size[1]) // 2, (width - size[0]) // 2
    frame[top : top + size[1], left : left + size[0]] = pixels
    return (torch.from_numpy(frame).permute(2, 0, 1)[None].contiguous() / 255,)


def ranked_boxes(names: dict[int, str], rows: Array) -> list[Box]:
    """Of rows that start with the corners, the score and the class."""
    return [
        Box(names.get(round(kind), f"{kind:g}"), score, left, top, right, bottom)
        for left, top, right, bottom, score, kind in rows[:_MOST_BOXES, :6].tolist()
        if score > _LEAST_SCORE and np.isfinite([left, top, right, bottom, score, kind]).all()
    ]


def raw_boxes(names: dict[int, str], columns: Array) -> list[Box]:
    """Of a column for each anchor: its centre, its size and a score for each class."""
    centres, sizes, scores = np.split(columns[: 4 + len(names)].T.astype(float), [2, 4], 1)
    corners = centres - sizes / 2, centres + sizes / 2
    rows = np.column_stack([*corners, scores.max(1), scores.argmax(1)])
    rows, kept = rows[np.argsort(-rows[:, 4])], list[Array]()
    with np.errstate(all="ignore"):
        while len(rows) and len(kept) < _MOST_BOXES:
            kept.append(best := rows[0])
            sides = np.minimum(rows[:, 2:4], best[2:4]) - np.maximum(rows[:, :2], best[:2])
            shared, areas = sides.clip(0).prod(1), (rows[:, 2:4] - rows[:, :2]).prod(1)
            is_apart = shared <= _MOST_OVERLAP * (areas + areas[0] - shared)
            rows = rows[1:][(is_apart | (rows[:, 5] != best[5]))[1:]]
    return ranked_boxes(names, np.array(kept).reshape(-1, 6))
