"""The error along a network, as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence

from armconv.accuracy.verification.results import LayerResult
from armconv.api.report.markup import Markup, element

# The size of the drawing, and the edges of the plot inside it.
_WIDTH, _HEIGHT = 1000, 340
_LEFT, _RIGHT = 64, 985
_TOP, _BOTTOM = 44, 300
# Powers of ten. Smaller errors, and none at all, lie on the lowest line; larger ones on the highest.
_LOWEST, _HIGHEST = -8, 1
_BOUND_SIGNS = {_LOWEST: "\N{LESS-THAN OR EQUAL TO} ", _HIGHEST: "\N{GREATER-THAN OR EQUAL TO} "}
_MOST_TICKS = 10
_MOST_DOTS = 1000
_LONGEST_LABEL = 60


def error_plot(layers: Sequence[LayerResult]) -> Markup:
    """Plot each tensor's own error as a dot, and the accumulated error as a line. The first divergence is marked."""

    def x(position: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (position + 0.5) / len(layers), 1)

    line = " ".join(f"{x(position)},{_y(layer.accumulated.max_rel_error)}" for position, layer in enumerate(layers))
    numbered = range(0, len(layers), max(1, math.ceil(len(layers) / _MOST_TICKS)))
    first = next((position for position, layer in enumerate(layers) if not layer.agrees), None)
    drawing = element(
        "svg",
        *_grid(),
        *(element("text", at + 1, x=x(at), y=_BOTTOM + 18, text_anchor="middle") for at in numbered),
        element("polyline", points=line, fill="none", stroke="var(--faint)", stroke_width=1.5),
        *(_dot(x(position), layers[position]) for position in _worst_of_each_group(layers)),
        *(() if first is None else _marker(x(first), layers[first].name)),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label="The largest error of each tensor, as a share of its peak",
    )
    return element("div", drawing, class_="scroll")


def _y(error: float) -> float:
    power = min(max(math.log10(error or 10.0**_LOWEST), _LOWEST), _HIGHEST)
    return round(_BOTTOM - (_BOTTOM - _TOP) * (power - _LOWEST) / (_HIGHEST - _LOWEST), 1)


def _grid() -> list[Markup]:
    shapes = [
        element("text", "largest error, as a share of the tensor's peak", x=0, y=14),
        element("text", "tensors, in the order of computation", x=_WIDTH // 2, y=_HEIGHT - 4, text_anchor="middle"),
        element("circle", cx=770, cy=10, r=4, fill="var(--mark)"),
        element("text", "own error", x=780, y=14),
        element("line", x1=860, x2=884, y1=10, y2=10, stroke="var(--faint)", stroke_width=1.5),
        element("text", "accumulated", x=890, y=14),
    ]
    for power in range(_LOWEST, _HIGHEST + 1):
        y = _y(10.0**power)
        label = _BOUND_SIGNS.get(power, "") + (f"1e{power}" if power < -2 else f"{10.0**power:g}")
        shapes.append(element("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, stroke="var(--line)"))
        shapes.append(element("text", label, x=_LEFT - 8, y=y + 4, text_anchor="end"))
    return shapes


def _worst_of_each_group(layers: Sequence[LayerResult]) -> list[int]:
    """The positions to draw: all, unless there are more than the plot is wide."""
    size = max(1, math.ceil(len(layers) / _MOST_DOTS))
    groups = (range(start, min(start + size, len(layers))) for start in range(0, len(layers), size))
    return [max(group, key=lambda at: (not layers[at].agrees, layers[at].own.max_rel_error)) for group in groups]


def _dot(x: float, layer: LayerResult) -> Markup:
    tip = element("title", f"{layer.name} ({layer.operator}): {layer.own.max_rel_error:.2g}")
    colour = "var(--mark)" if layer.agrees else "var(--bad)"
    radius = 3 if layer.agrees else 5
    return element("circle", tip, cx=x, cy=_y(layer.own.max_rel_error), r=radius, fill=colour)


def _marker(x: float, name: str) -> tuple[Markup, Markup]:
    shown = name if len(name) <= _LONGEST_LABEL else "\N{HORIZONTAL ELLIPSIS}" + name[-_LONGEST_LABEL:]
    anchor, gap = ("start", 6) if x < _WIDTH / 2 else ("end", -6)
    return (
        element("line", x1=x, x2=x, y1=_TOP - 18, y2=_BOTTOM, stroke="var(--bad)", stroke_dasharray="4 3"),
        element("text", shown, x=x + gap, y=_TOP - 8, text_anchor=anchor, style="fill: var(--bad)"),
    )
