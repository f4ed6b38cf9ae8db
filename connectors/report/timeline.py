"""The charts over the rows of a run. They share one x axis, so that they line up."""

from __future__ import annotations

import collections
import datetime
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mbc_stream.network.plotting import escape_label
from mbc_stream.preprocessing.values import SECONDS_PER_DAY

from ..column_summary import get_source_column
from ..event_summary import describe_harm
from .binned_series import BinnedSeries
from .charts import Axis, Curve, Tick, compute_ticks, render_line_chart
from .trace import RunTrace

if TYPE_CHECKING:
    from mbc_stream import Drift

MAX_EVENT_LANES = 20  # Further columns share one lane of the event map.
_TICK_COUNT = 7
_EPOCH = datetime.datetime(1970, 1, 1)


class TimelineCharts:
    """Renders the charts of `trace`. `anchor` is the prefix of the HTML ids of its events."""

    def __init__(self, trace: RunTrace, anchor: str) -> None:
        self._trace = trace
        self._anchor = anchor
        self._row_count = max(trace.row_count, 1)
        self.window_size = max(min(200, trace.row_count // 8), trace.row_count // 100, 1)  # rows per moving average
        self.events = [event for event in trace.events if trace.start_row <= event.change_point <= trace.end_row]
        self._max_harm = max([1.0, *(event.harm for event in self.events)])

    def build_curve(self, label: str, colour: str, series: BinnedSeries) -> Curve:
        """Return the moving average of `series`, without the first half window, whose noise would distort the scale."""
        points = series.compute_moving_average(self.window_size)
        return Curve(
            label, colour, [(row / self._row_count, value) for row, value in points if 2 * row >= self.window_size]
        )

    def render_chart(self, curves: Sequence[Curve]) -> str:
        """Render `curves` with a vertical line at each event. More lines are fainter, so the curves stay visible."""
        positions = sorted({round(self._get_event_position(event), 3) for event in self.events})
        opacity = min(0.5, 12 / (len(positions) + 1))
        marks = [
            f'<line class="mark" x1="{position:.1%}" x2="{position:.1%}" y2="100%" opacity="{opacity:.2f}"/>'
            for position in positions
        ]
        return render_line_chart(curves, self._build_axis(), marks)

    def render_event_map(self) -> str:
        """Render a lane for each column, with a marker for each of its events that links to the details."""
        counts = collections.Counter(name for event in self.events for name in _get_event_columns(event))
        lane_columns = {name for name, _ in counts.most_common(MAX_EVENT_LANES)}
        shared_lane_label = f"{len(counts) - MAX_EVENT_LANES:,} others"
        labels = {name: escape_label(name, 60) if name in lane_columns else shared_lane_label for name in counts}
        lanes: dict[str, list[str]] = collections.defaultdict(list)  # in the order of their first events
        for event in sorted(self.events, key=self._get_event_position):
            for label in dict.fromkeys(labels[name] for name in _get_event_columns(event)):
                lanes[label].append(self._render_event_marker(event))
        rendered_lanes = [
            _render_lane(label, lanes[label]) for label in sorted(lanes, key=lambda label: label == shared_lane_label)
        ]
        return f'<div class="chart">{"".join(rendered_lanes)}{self._build_axis().to_svg()}</div>'

    def _get_event_position(self, event: Drift) -> float:
        return self._trace.get_row_offset(event.change_point) / self._row_count

    def _render_event_marker(self, event: Drift) -> str:
        radius = 3.5 + 4.5 * (event.harm / self._max_harm) ** 0.5
        title = f"<title>Row {event.change_point:,}. {describe_harm(event)}.</title>"
        circle = f'<circle cx="{self._get_event_position(event):.2%}" cy="9" r="{radius:.1f}">{title}</circle>'
        return f'<a href="#{self._anchor}-{event.number}">{circle}</a>'

    def _build_axis(self) -> Axis:
        trace = self._trace
        # With fewer rows than ticks, the ticks would not be whole numbers.
        ticks = compute_ticks(trace.start_row, max(trace.end_row, trace.start_row + _TICK_COUNT), _TICK_COUNT)
        labels = {trace.get_row_offset(row): f"{row:,.0f}" for row in ticks if trace.start_row <= row <= trace.end_row}
        times = trace.times
        if times.mean is None:
            return Axis("row", [Tick(offset / self._row_count, [label]) for offset, label in labels.items()])
        date_format = _select_date_format(times.interpolate_value(self._row_count) - times.interpolate_value(0))
        dated_ticks = []
        for offset, label in labels.items():
            date = _EPOCH + datetime.timedelta(seconds=times.interpolate_value(offset))
            dated_ticks.append(Tick(offset / self._row_count, [date.strftime(date_format), label]))
        return Axis("date and row", dated_ticks)


def _get_event_columns(event: Drift) -> list[Any]:
    return list(dict.fromkeys(map(get_source_column, event.variables)))


def _render_lane(label: str, markers: list[str]) -> str:
    line = '<line class="grid" x2="100%" y1="9" y2="9"/>'
    return (
        f'<div class="lane"><span title="{label}">{label}</span><svg height="18">{line}{"".join(markers)}</svg></div>'
    )


def _select_date_format(span_seconds: float) -> str:
    """Return the `strftime` format for an axis that spans `span_seconds`."""
    if span_seconds > 14 * SECONDS_PER_DAY:
        return "%Y-%m-%d"
    return "%d %b %H:%M" if span_seconds > 900 else "%H:%M:%S"
