"""The pictures of a failure."""

import math
from collections.abc import Sequence
from itertools import groupby

from harness.core.findings import Diagnosis, Layer, Picture, Point
from harness.core.scores import Detections, Latency, TextScores
from harness.report.render.markup import Markup, tag

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 620, 190, 52, 26, 22
_LOWEST, _HIGHEST = -3, 6  # powers of ten of the tolerance
_MOST_LAYERS, _ROW, _NAMES, _LETTERS, _QUIET = 16, 18, 270, 44, 80
_SIDES = {"expected": "PyTorch", "actual": "the file"}
_LEAST_KL, _DECADES, _ERROR_DECADES = 1e-16, 4, 8
_MAP_WIDTH, _MAP_HEIGHT, _LARGEST_CELL = 340, 170, 28


def error_map(diagnosis: Diagnosis) -> Markup | None:
    rows = diagnosis.error_map
    if not rows or not rows[0]:
        return None
    width = min(_MAP_WIDTH / len(rows[0]), _LARGEST_CELL)
    height = min(_MAP_HEIGHT / len(rows), _LARGEST_CELL)
    cells = []
    for y, row in enumerate(rows):
        x = 0
        for level, run in groupby(row):
            count = len(list(run))
            cells.append(tag("rect", x=x, y=y, width=count, height=1, class_=f"level{level}"))
            x += count
    picture = tag(
        "svg",
        cells,
        class_="map",
        role="img",
        aria_label="where in the tensor the error lies",
        viewBox=f"0 0 {len(rows[0])} {len(rows)}",
        preserveAspectRatio="none",
        width=round(width * len(rows[0])),
        height=round(height * len(rows)),
    )
    keys = (("0", "equal"), ("3", "allowed"), ("5", "wrong"), ("9", "far off"))
    legend = (tag("span", tag("i", class_=f"level{level}"), text) for level, text in keys)
    caption = f"The error over {list(diagnosis.shape)}, last axis across"
    return tag("figure", tag("figcaption", caption), picture, tag("p", legend, class_="legend"))


def picture(shown: Picture) -> Markup:
    source = f"data:image/png;base64,{shown.png}"
    image = tag("img", src=source, alt=shown.caption, width=_MAP_WIDTH * 3 // 4)
    return tag("figure", tag("figcaption", shown.caption), image)


def boxes(shown: Detections) -> Markup:
    width, height = (*shown.size, 1, 1)[:2]
    parts = [tag("image", href=f"data:image/png;base64,{shown.png}", width=width, height=height)]
    for kind, side in (("expected", shown.expected), ("actual", shown.actual)):
        for box in side:
            hint = tag("title", f"{_SIDES[kind]}: {box.label} {box.score:.3f}")
            edges = box.left, box.top, max(box.right - box.left, 0), max(box.bottom - box.top, 0)
            place = dict(zip(("x", "y", "width", "height"), map(round, edges), strict=True))
            parts.append(tag("rect", hint, class_=kind, **place))
    caption = (
        f"{shown.caption}: PyTorch's best {len(shown.expected)} boxes (green), and "
        f"the file's best {len(shown.actual)} (dashed)"
    )
    size = f"0 0 {width} {height}"
    picture = tag("svg", parts, class_="boxes", role="img", aria_label=caption, viewBox=size)
    return tag("figure", tag("figcaption", caption), picture)


def trail(points: Sequence[Point], culprit: str | None) -> Markup | None:
    if not points:
        return None

    def y(share: float) -> float:
        power = min(max(math.log10(share) if share > 0 else _LOWEST, _LOWEST), _HIGHEST)
        return round(
            _TOP + (_HIGHEST - power) / (_HIGHEST - _LOWEST) * (_HEIGHT - _TOP - _BOTTOM), 1
        )

    def x(index: int) -> float:
        return round(_LEFT + (index + 0.5) / len(points) * (_WIDTH - _LEFT - 8), 1)

    parts = []
    for share, label in ((0, "≤ 0.001"), (1, "1"), (1e3, "1,000"), (1e6, "≥ 10⁶")):
        kind = "allowed" if share == 1 else "grid"
        parts.append(tag("line", x1=_LEFT, x2=_WIDTH, y1=y(share), y2=y(share), class_=kind))
        parts.append(tag("text", label, x=_LEFT - 6, y=y(share) + 4, text_anchor="end"))
    parts.append(tag("text", "tolerance", x=_LEFT + 4, y=y(1) - 5))
    parts.append(
        tag("text", "values, in the graph's order →", x=_WIDTH, y=_HEIGHT - 3, text_anchor="end")
    )
    for index, point in enumerate(points):
        hint = tag("title", f"{point.node}: {point.share:g} times the tolerance")
        kind = "over" if point.share > 1 else "under"
        parts.append(tag("circle", hint, cx=x(index), cy=y(point.share), r=2.6, class_=kind))
    marked = [index for index, point in enumerate(points) if point.node == culprit]
    for index in sorted(marked, key=lambda index: -points[index].share)[:1]:
        anchor = "end" if x(index) > _WIDTH / 2 else "start"
        parts += [
            tag("line", x1=x(index), x2=x(index), y1=16, y2=y(0), class_="culprit"),
            tag("circle", cx=x(index), cy=y(points[index].share), r=6, class_="culprit"),
            tag(
                "text",
                f"first wrong node: {culprit}" + ", magnified later" * (points[index].share <= 1),
                x=x(index),
                y=12,
                text_anchor=anchor,
                class_="name",
            ),
        ]
    return _plot("Error over tolerance, along the graph", parts, _HEIGHT)


def divergence(scores: TextScores) -> Markup:
    """On a scale of powers of ten, which ends at the greatest."""
    values = [max(value, _LEAST_KL) for value in scores.kl_by_position]
    top = math.ceil(math.log10(max(values, default=1)))

    def y(value: float) -> float:
        depth = min(top - math.log10(value), _DECADES) / _DECADES
        return round(_TOP + depth * (_HEIGHT - _TOP - _BOTTOM), 1)

    parts = []
    for level in (10.0 ** (top - power) for power in range(_DECADES + 1)):
        parts.append(tag("line", x1=_LEFT, x2=_WIDTH, y1=y(level), y2=y(level), class_="grid"))
        parts.append(tag("text", f"{level:g}", x=_LEFT - 6, y=y(level) + 4, text_anchor="end"))
    axis = f"position, up to {scores.positions:,} →"
    parts.append(tag("text", axis, x=_WIDTH, y=_HEIGHT - 3, text_anchor="end"))
    for index, value in enumerate(values):
        hint = tag("title", f"position {index * scores.positions // len(values) + 1}: {value:g}")
        x = round(_LEFT + (index + 0.5) / len(values) * (_WIDTH - _LEFT - 8), 1)
        parts.append(tag("circle", hint, cx=x, cy=y(value), r=2.6, class_="under"))
    return _plot("KL divergence by position", parts, _HEIGHT)


def error_against_time(timed: Sequence[tuple[str, Latency]]) -> Markup:
    """Both on scales of powers of ten. Time is a share of PyTorch's, so cases can share a plot."""
    shares = [math.log10(one.median / one.eager_median) for _, one in timed]
    low, high = math.floor(min(-0.5, *shares)), math.ceil(max(0.5, *shares))

    def x(power: float) -> float:
        return round(_LEFT + 16 + (power - low) / (high - low) * (_WIDTH - _LEFT - 48), 1)

    def y(error: float) -> float:
        depth = -math.log10(min(max(error, 10.0**-_ERROR_DECADES), 1)) / _ERROR_DECADES
        return round(_TOP + depth * (_HEIGHT - _TOP - _BOTTOM), 1)

    parts = []
    for level in (10.0**-power for power in range(0, _ERROR_DECADES + 1, 2)):
        parts.append(tag("line", x1=_LEFT, x2=_WIDTH, y1=y(level), y2=y(level), class_="grid"))
        parts.append(tag("text", f"{level:g}", x=_LEFT - 6, y=y(level) + 4, text_anchor="end"))
    for power in range(low, high + 1):
        kind, label = ("grid", f"{10.0**power:g} times") if power else ("allowed", "PyTorch")
        parts.append(tag("line", x1=x(power), x2=x(power), y1=y(1), y2=y(0), class_=kind))
        parts.append(tag("text", label, x=x(power), y=_HEIGHT - 3, text_anchor="middle"))
    for number, ((label, one), share) in enumerate(zip(timed, shares, strict=True), 1):
        hint = tag("title", f"{label}: {one}")
        parts.append(tag("circle", hint, cx=x(share), cy=y(one.error), r=4, class_="under"))
        parts.append(tag("text", number, x=x(share) + 6, y=y(one.error) - 4))
    return _plot("Relative error against median time; lower left is better", parts, _HEIGHT)


def _plot(label: str, parts: Sequence[Markup], height: int) -> Markup:
    size = f"0 0 {_WIDTH} {height}"
    picture = tag("svg", parts, class_="trail", role="img", aria_label=label, viewBox=size)
    return tag("figure", tag("figcaption", label), picture, class_="wide")


def layers(found: Sequence[Layer]) -> Markup | None:
    """Two bars for each of the first layers. The longer, the more noise."""
    if not (shown := found[:_MOST_LAYERS]):
        return None

    def length(decibels: float) -> float:
        return round(min(max(1 - decibels / _QUIET, 0.005), 1) * (_WIDTH - _NAMES), 1)

    parts, height = [], len(shown) * _ROW
    for decibels in range(0, _QUIET + 1, 20):
        x = _NAMES + length(decibels)
        parts.append(tag("line", x1=x, x2=x, y1=0, y2=height, class_="grid"))
        parts.append(tag("text", f"{decibels} dB", x=x, y=height + 13, text_anchor="end"))
    for index, layer in enumerate(shown):
        y, kind = index * _ROW, "over" if layer.fault else "under"
        text = f"{layer.name}: {layer.added:g} dB, {layer.cost:g} dB; {layer.fault or 'rounding'}"
        name = layer.name if len(layer.name) <= _LETTERS else f"…{layer.name[1 - _LETTERS :]}"
        bars = (
            tag(
                "text",
                name,
                x=_NAMES - 6,
                y=y + 12,
                text_anchor="end",
                class_="name" if layer.fault else None,
            ),
            tag("rect", x=_NAMES, y=y + 1, width=length(layer.cost), height=9, class_=kind),
            tag("rect", x=_NAMES, y=y + 11, width=length(layer.added), height=3, class_="added"),
        )
        parts.append(tag("g", tag("title", text), bars))
    label = "Noise by layer: at the output (thick, red if broken) and at its own result (thin)"
    return _plot(label, parts, height + 18)
