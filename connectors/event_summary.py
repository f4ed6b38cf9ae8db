"""Selects and orders the drift events that the commands and the report show."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING

from .formatting import format_count

if TYPE_CHECKING:
    from mbc_stream import MBC, Drift


class NewEventView:
    """A view of the events that a model raises after the view is created. Their rows count from `first_row`."""

    def __init__(self, model: MBC, first_row: int) -> None:
        self._model = model
        self._initial_event_count = model.drift_count
        self._row_offset = first_row - model.stream_rows

    @property
    def event_count(self) -> int:
        return self._model.drift_count - self._initial_event_count

    @property
    def retained_events(self) -> list[Drift]:
        """The new events that the model still holds, oldest first."""
        events = [event for event in self._model.drifts if event.number > self._initial_event_count]
        return [_shift_event_rows(event, self._row_offset) for event in events]


def sort_by_harm(events: Iterable[Drift]) -> list[Drift]:
    """Return `events` by descending harm, and then by the magnitude of their first change."""
    return sorted(events, key=lambda event: (-round(event.harm), -_get_change_magnitude(event), event.number))


def describe_harm(event: Drift) -> str:
    if error_count := round(event.harm):
        return f"About {format_count(error_count, 'more row')} wrong"
    return "Harm not known" if event.accuracy is None else "No harm seen"


def _get_change_magnitude(event: Drift) -> float:
    return abs(event.changes[0].after - event.changes[0].before) if event.changes else 0.0


def _shift_event_rows(event: Drift, offset: int) -> Drift:
    return dataclasses.replace(
        event,
        row=event.row + offset,
        change_point=max(event.change_point + offset, 0),
        time=event.time if event.change_point + offset >= 0 else None,
        end=event.end and event.end + offset,
    )
