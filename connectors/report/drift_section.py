"""The drift section of the report, "What changed?"."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from mbc_stream.drift.events import format_percent

from ..event_summary import describe_harm, sort_by_harm
from ..formatting import format_count
from .markup import format_name_list, format_sentence, render_bar, render_collapsible
from .network_figures import render_network_diff
from .timeline import TimelineCharts
from .trace import RunTrace

if TYPE_CHECKING:
    from mbc_stream import Change, Drift

SUMMARY_EVENT_COUNT = 2
MAX_SUMMARY_FAULTS = 5  # The summary grows up to this many events to show the active faults.
MAX_EXPANDED_EVENTS = 8
MAX_CHARTED_CHANGES = 4  # per event
_MAX_HEADING_VARIABLES = 3
_MAX_SENTENCE_LENGTH = 2000
_SOURCE_LABELS = {"labels": "Found by learning", "inputs": "Found in the inputs"}


def render_summary(trace: RunTrace, anchor: str) -> Iterator[str]:
    events = sort_by_harm(trace.events)
    if not events:
        yield "<p>No change was noticed.</p>"
        return
    faults = _find_active_faults(trace.events)
    other_events = sorted((event for event in events if event not in faults), key=lambda event: event.end is not None)
    shown_count = max(SUMMARY_EVENT_COUNT, min(len(faults), MAX_SUMMARY_FAULTS))
    shown_events = [*faults, *other_events[:SUMMARY_EVENT_COUNT]][:shown_count]
    introduction = " These matter most:" if len(events) > len(shown_events) else ""
    yield f"<p>{format_count(trace.drift_count, 'event')}.{introduction}</p>"
    for event in shown_events:
        yield _render_event_summary(event, anchor, is_active_fault=event in faults)


def _find_active_faults(events: Sequence[Drift]) -> list[Drift]:
    """Return the events, newest first, whose input is broken and has neither recovered nor changed again since."""
    latest_by_variable = {event.changes[0].variable: event for event in events if event.changes}
    faults = [event for event in latest_by_variable.values() if event.changes[0].is_data_fault and event.end is None]
    return sorted(faults, key=lambda event: -event.number)


def _render_event_summary(event: Drift, anchor: str, is_active_fault: bool) -> str:
    if event.changes:
        change = format_sentence(str(event.changes[0]), _get_names(event.changes[0]), 300)
    else:
        change = f"{format_name_list(event.variables, _MAX_HEADING_VARIABLES)} changed."
    status = "No recovery detected." if is_active_fault else _describe_end(event)
    is_warning = is_active_fault or (round(event.harm) and event.end is None)
    heading = f'<a href="#{anchor}-{event.number}">{_format_start(event)}</a>: {describe_harm(event).lower()}'
    return f'<p class="{"warning" if is_warning else "notice"}">{heading}. <b>{status}</b><br>{change}</p>'


def render_details(trace: RunTrace, timeline: TimelineCharts, anchor: str) -> Iterator[str]:
    events = sort_by_harm(trace.events)
    if not events:
        yield "<p>No change was noticed.</p>"
        return
    if timeline.events:
        yield '<p class="hint">Each dot leads to its event. Larger ones did more harm.</p>'
        yield timeline.render_event_map()
    yield "<h3>The events, the most harmful first</h3>"
    if trace.drift_count > len(events):
        yield f'<p class="hint">These are the last {len(events):,} of {trace.drift_count:,}.</p>'
    for index, event in enumerate(events):
        heading = f"<b>{_format_start(event)}: {format_name_list(event.variables, _MAX_HEADING_VARIABLES)}</b> "
        heading += f"<i>{describe_harm(event)}. {_describe_end(event)}</i>"
        body = f'<div class="event" id="{anchor}-{event.number}">{"".join(_render_event(trace, event))}</div>'
        yield render_collapsible(heading, body, is_open=index < MAX_EXPANDED_EVENTS)


def _describe_end(event: Drift) -> str:
    return "" if event.end is None else f"Ended at row {event.end:,}."


def _format_start(event: Drift) -> str:
    if event.time is None:
        return f"Row {event.change_point:,}"
    return f"{event.time:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _render_event(trace: RunTrace, event: Drift) -> Iterator[str]:
    names = [*event.variables, *(name for change in event.changes for name in _get_names(change))]
    yield f"<p>{format_sentence(str(event), names, _MAX_SENTENCE_LENGTH)}</p>"
    yield '<div class="shifts">'
    yield from map(_render_change_bars, event.changes[:MAX_CHARTED_CHANGES])
    if event.accuracy:
        yield _render_bars("Mean accuracy", **event.accuracy._asdict())
    yield "</div>"
    yield f'<p class="hint">{_SOURCE_LABELS[event.source]}, at row {event.row:,}.'
    if len(event.variables) > _MAX_HEADING_VARIABLES:
        yield f" It involves {format_name_list(event.variables, 40)}."
    yield "</p>"
    if event.arcs_added or event.arcs_removed:
        counts = f"{format_count(len(event.arcs_added), 'arc')} added, {len(event.arcs_removed):,} removed"
        figures = render_network_diff(
            event, trace.arcs_before_event.get(event.number, frozenset()), trace.model.classes
        )
        note = f'<p class="hint">{trace.network_note}</p>' if trace.network_note else ""
        yield render_collapsible(f"The network before and after <i>{counts}</i>", figures + note)


def _get_names(change: Change) -> list[Any]:
    """Return the names and values from the data that the sentence of `change` may contain."""
    return [change.variable, change.value, change.example, *change.given, *change.given.values()]


def _render_change_bars(change: Change) -> str:
    subject = format_sentence(change.subject.rstrip(","), _get_names(change), 300)
    return _render_bars(subject, before=change.before, after=change.after)


def _render_bars(subject: str, **fractions: float) -> str:
    bars = [
        f"<i>{label}</i>{render_bar(fraction, label)}<span>{format_percent(fraction)}</span>"
        for label, fraction in fractions.items()
    ]
    return f'<div class="shift"><p>{subject}</p>{"".join(bars)}</div>'
