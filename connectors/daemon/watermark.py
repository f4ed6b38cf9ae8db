"""A processor's event time. It is derived from the records' timestamps, some of which may be wrong."""

from __future__ import annotations

from mbc_stream.preprocessing.timestamp_parser import parse_timestamp

from .records import Message, Record
from .state.checkpoint_format import WatermarkState

_MIN_JUMP_SECONDS = 600  # A shorter step is never a jump, however short the expiry.
_JUMP_CONFIRMATION_RECORDS = 1000


class Watermark:
    """The minimum of the last two event times. A jump is accepted only after `_JUMP_CONFIRMATION_RECORDS` records.

    A jump is a step of more than half of `expiry`, which would expire labels that have only just arrived.
    """

    def __init__(self, state: WatermarkState, expiry: float) -> None:
        self._state = state
        self._max_step_seconds = max(_MIN_JUMP_SECONDS, expiry / 2)

    def advance(self, event_time: float) -> float:
        """Update the watermark with a record's `event_time`, and return it."""
        state = self._state
        candidate = min(event_time, state.last_event_time)
        state.last_event_time = event_time
        is_jump = state.watermark and abs(candidate - state.watermark) > self._max_step_seconds
        if is_jump and state.outlier_count < _JUMP_CONFIRMATION_RECORDS:
            state.outlier_count += 1
        else:
            state.watermark = candidate
            state.outlier_count = 0
        return state.watermark

    def reset(self) -> None:
        self._state.last_event_time = 0
        self._state.watermark = 0
        self._state.outlier_count = 0

    def get_event_time(self, record: Record, message: Message) -> float:
        """Return the record's Unix time in seconds. Without one, return that of the previous record, or 0."""
        if record.timestamp is not None and record.timestamp >= 0:
            return parse_timestamp(record.timestamp / 1000)
        return self._state.last_event_time if message.time in (None, 0) else parse_timestamp(message.time)
