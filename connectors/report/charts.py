"""Renders line charts as SVG. X coordinates are percentages, so a chart scales without scaling its text."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# In pixels
CHART_HEIGHT = 170
LINE_HEIGHT = 16


class Curve(NamedTuple):
    label: str
    colour: str
    points: Sequence[tuple[float, float]]  # an x position from 0 to 1, and a value


class Tick(NamedTuple):
    position: float  # from 0 to 1
    lines: Sequence[str]


class Axis(NamedTuple):
    title: str
    ticks: Sequence[Tick]

    def to_svg(self) -> str:
        """Render the axis. On a narrow screen, the style sheet hides every second tick."""
        labels = [
            f'<text class="tick{index % 2}" x="{tick.position:.2%}" y="{LINE_HEIGHT * line}">{text}</text>'
            for index, tick in enumerate(self.ticks)
            for line, text in enumerate(tick.lines, 1)
        ]
        height = LINE_HEIGHT * (1 + max((len(tick.lines) for tick in self.ticks), default=0))
        labels.append(f'<text class="title" x="50%" y="{height}">{self.title}</text>')
        return f'<svg class="axis" height="{height + 6}">{"".join(labels)}</svg>'


def render_line_chart(curves: Sequence[Curve], axis: Axis, marks: Iterable[str] = ()) -> str:
    """Render `curves` over the SVG elements `marks`. The first curve is bold and on top."""
    values = [value for curve in curves for _, value in curve.points] or [0.0]
    ticks = compute_ticks(min(values), max(values), tick_count=5)

    def compute_y(value: float) -> float:
        return round(CHART_HEIGHT * (ticks[-1] - value) / (ticks[-1] - ticks[0]), 1)

    grid = [_render_grid_line(compute_y(tick), f"{tick:g}") for tick in ticks]
    lines = []
    for index, curve in reversed(list(enumerate(curves))):
        points = " ".join(f"{1000 * position:.1f},{compute_y(value)}" for position, value in curve.points)
        lines.append(f'<polyline points="{points}" stroke="{curve.colour}" stroke-width="{1.2 if index else 2}"/>')
    stretched = f'<svg viewBox="0 0 1000 {CHART_HEIGHT}" preserveAspectRatio="none">{"".join(lines)}</svg>'
    legend = "".join(f'<b style="color: {curve.colour}">▬ {curve.label}</b> ' for curve in curves)
    plot = f'<svg role="img" height="{CHART_HEIGHT}">{"".join([*grid, *marks])}{stretched}</svg>'
    return f'<div class="chart"><p class="legend">{legend}</p>{plot}{axis.to_svg()}</div>'


def compute_ticks(low: float, high: float, tick_count: int) -> list[float]:
    """Return about `tick_count` round numbers, at least two, that span `low` to `high`."""
    min_step = max(high - low, 0.01) / tick_count
    power_of_ten = 10 ** math.floor(math.log10(min_step))
    step = next(digit * power_of_ten for digit in (1, 2, 5, 10) if digit * power_of_ten >= min_step)
    last = math.ceil(high / step)
    first = min(math.floor(low / step), last - 1)
    return [round(multiple * step, 9) for multiple in range(first, last + 1)]


def _render_grid_line(y: float, label: str) -> str:
    return f'<line class="grid" x2="100%" y1="{y}" y2="{y}"/><text x="-6" y="{y + 4}">{label}</text>'
