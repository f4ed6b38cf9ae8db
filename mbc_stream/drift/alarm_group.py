"""The alarms that have one cause, and the range of rows that the cause affects."""

from __future__ import annotations

import dataclasses
from typing import Any

from ..network.count_tables import NEVER
from ..preprocessing.values import Name
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader
from .events import Change, EventSource

GROUPING_WINDOW_ROWS = 100  # A change that begins within this many rows after an alarm has the same cause.
SIGNIFICANT_LOG_RATIO = 10.0  # In nats.


@dataclasses.dataclass
class AlarmGroup(Stateful):
    """Alarms with a common change point. An event has one group in the learned rows, one in the watched rows, or both.

    The rows index the window of `source`, so that each distance is a number of rows that the detectors have tested.
    """

    alarm_row: int = field(key="row")  # The row of the first alarm.
    change_point: int = field(key="change_point", high="row_count")
    alarmed_names: list[Name] = dataclasses.field(default_factory=list)
    # The parents, correlated columns and new neighbors of the alarmed variables, once for each relation.
    related_names: list[Name] = dataclasses.field(default_factory=list)
    source: EventSource = "labels"  # Whether the alarms are on the learned or on the watched rows.
    baseline_start_row: int = field(key="first")  # The baseline is the rows from here to the change point.
    end_row: int = field(fill=NEVER, key="stop")  # The row at which one of the variables has changed again.
    next_evaluation_row: int = field(fill=NEVER, key="next_look")
    next_accuracy_row: int = field(fill=NEVER, key="next_accuracy")  # A learned row, also for watched rows.
    merge_deadline_row: int = field(key="joinable_until")  # The latest change point of an alarm that can be merged.
    event_number: int = field(key="number")  # 0 while the group is not reported.
    is_input_alarm: bool = field(fill=False, key="is_fault")  # Raised, and later closed, by the input monitor.
    is_outage: bool = field(fill=False, key="is_outage")  # A column is missing, unseen, out of range or stuck.
    is_word_spike: bool = field(fill=False, key="is_of_words")
    has_class_alarm: bool = field(fill=False, key="has_class")
    is_autocorrelated: bool = field(fill=False, key="is_wandering")  # Its variables have long runs of one state.
    has_high_alarm_rate: bool = field(fill=False, key="is_restless")  # It follows many others, as in a bursty stream.
    has_accuracy_drop: bool = field(fill=False, key="is_harmful")  # Alarms are frequent, but accuracy is at a new low.
    is_closed: bool = field(fill=False, key="is_over")
    changes: list[Change] = dataclasses.field(default_factory=list)
    log_likelihood_ratio: float = field(fill=0.0, key="nats", low=-1e100, high=1e100)  # Of the first change.

    @property
    def involved_names(self) -> set[Name]:
        return {*self.alarmed_names, *self.related_names}

    @property
    def reported_changes(self) -> list[Change]:
        """The changes that an event quotes: none if they may be noise.

        An input test has tested these frequencies. A class alarms on its errors too, which may change no frequency.
        """
        min_log_ratio = SIGNIFICANT_LOG_RATIO if self.has_class_alarm else SIGNIFICANT_LOG_RATIO / 2
        return list(self.changes) if self.is_input_alarm or self.log_likelihood_ratio >= min_log_ratio else []

    def shares_alarmed_variable(self, other: AlarmGroup) -> bool:
        return not set(self.alarmed_names).isdisjoint(other.alarmed_names)

    def merge_group(self, other: AlarmGroup) -> None:
        """Add the variables and the flags of `other`."""
        self.alarmed_names += [name for name in other.alarmed_names if name not in self.alarmed_names]
        self.related_names += other.related_names
        self.is_input_alarm |= other.is_input_alarm
        self.is_outage |= other.is_outage
        self.has_class_alarm |= other.has_class_alarm
        self.is_word_spike |= other.is_word_spike

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {
            "alarmed": self.alarmed_names,
            "related": self.related_names,
            "changes": [change.get_state() for change in self.changes],
        }

    @classmethod
    def from_state(cls, reader: StateReader, source: EventSource, row_count: int) -> AlarmGroup:
        group = cls(
            source=source,
            alarmed_names=list(reader.read_value("alarmed", list)),
            related_names=list(reader.read_value("related", list)),
            changes=[Change.from_state(section) for section in reader.read_sections("changes")],
        )
        group.load_fields(reader, row_count=row_count)
        reader.require(group.baseline_start_row <= group.change_point, "has a baseline after its change point")
        return group
