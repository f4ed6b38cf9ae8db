"""Drift events as users see them: their fields, their sentences and their JSON form, and the log that holds them."""

from __future__ import annotations

import dataclasses
import datetime
import logging
import math
import re
from typing import Any, Literal, NamedTuple

from ..preprocessing.values import Name, WordFeature
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader

logger = logging.getLogger(__name__)

Arc = tuple[Name, Name]
EventSource = Literal["labels", "inputs"]
EVENT_SOURCES: tuple[EventSource, EventSource] = ("labels", "inputs")

# The special values of a `Change`:
MISSING_MARKER = "missing"
UNSEEN_MARKER = "unseen"
REPEATED_MARKER = "repeated"  # Equal to the value in the previous row.

MAX_RETAINED_EVENTS = 1000
WORST_ACCURACY_WINDOW_ROWS = 50
# The limits of an event's sentences:
_MAX_REPORTED_CHANGES = 3
_MIN_REPORTED_ACCURACY_DROP = 0.02
_MAX_VALUE_CHARACTERS = 50
_MARKER_PHRASES = {UNSEEN_MARKER: "has a value not seen before", REPEATED_MARKER: "repeats its last value"}
# Control characters, line separators, bidirectional overrides and isolates, and surrogates, which cannot be encoded.
_UNSAFE_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Range(NamedTuple):
    """A half-open interval of numbers, as the value or a condition of a `Change`.

    Parameters
    ----------
    low
        The exclusive lower bound, or negative infinity.
    high
        The inclusive upper bound, or infinity.

    Examples
    --------
    >>> print(Range(30, math.inf))
    above 30
    """

    low: float
    high: float

    def __str__(self) -> str:
        if self.low == -math.inf:
            return f"at most {_format_number(self.high)}"
        if self.high == math.inf:
            return f"above {_format_number(self.low)}"
        return f"between {_format_number(self.low)} and {_format_number(self.high)}"


@dataclasses.dataclass(frozen=True)
class Change:
    """The frequency of one value of a variable, before and after a change point.

    Parameters
    ----------
    variable
        The name of a class or a feature.
    value
        A value of the variable, a `Range`, "missing", "unseen" or "repeated".
    given
        The conditions that select the rows, as a value for each variable name.
    before
        The fraction of the selected rows that had `value` before the change point.
    after
        The same fraction after the change point.
    example
        One of the new values, if `value` is "unseen".

    Examples
    --------
    >>> print(Change("urgent", True, {"minutes": Range(30, math.inf)}, before=0.1, after=0.9))
    urgent is True in 90% of the rows where minutes is above 30. It was 10%.
    """

    variable: Name
    value: Any
    given: dict[Name, Any]
    before: float
    after: float
    example: Any = None

    @property
    def subject(self) -> str:
        """The value and the conditions as text, without the frequencies."""
        return _escape_unsafe_characters(self._format_predicate() + self._format_conditions())

    @property
    def is_data_fault(self) -> bool:
        """Whether an input has become more often missing, unseen or stuck."""
        return self.value in (MISSING_MARKER, UNSEEN_MARKER, REPEATED_MARKER) and self.after > self.before

    def __str__(self) -> str:
        rows = f"of the rows{self._format_conditions()}"
        if self.value == MISSING_MARKER and self.before == 1:
            text = f"{self.variable} is new, and is given in {format_percent(1 - self.after)} {rows}."
        else:
            before = format_percent(self.before)
            after = format_percent(self.after)
            text = f"{self._format_predicate()} in {after} {rows}. It was {before}."
        return _escape_unsafe_characters(text)

    def to_json(self) -> dict[str, Any]:
        """Return the change as JSON-serializable data.

        Returns
        -------
        dict
            All fields but `example`. Names are strings, and a `Range` has the keys "above" and "at_most", if finite.

        Examples
        --------
        >>> Change("minutes", Range(30, math.inf), {}, before=0.1, after=0.9).to_json()
        {'variable': 'minutes', 'value': {'above': 30}, 'given': {}, 'before': 0.1, 'after': 0.9}
        """
        return {
            "variable": str(self.variable),
            "value": _convert_to_json(self.value),
            "given": {str(name): _convert_to_json(value) for name, value in self.given.items()},
            "before": self.before,
            "after": self.after,
        }

    def get_state(self) -> dict[str, Any]:
        return {
            "variable": self.variable,
            "value": _encode_value(self.value),
            "given": [(name, _encode_value(value)) for name, value in self.given.items()],
            "before": self.before,
            "after": self.after,
            "example": self.example,
        }

    @classmethod
    def from_state(cls, reader: StateReader) -> Change:
        return cls(
            variable=reader.read_value("variable", object),
            value=_decode_value(reader.read_value("value", object)),
            given={name: _decode_value(value) for name, value in reader.read_value("given", list)},
            before=reader.read_float("before", 0, 1),
            after=reader.read_float("after", 0, 1),
            example=reader.read_value("example", object),
        )

    def _format_predicate(self) -> str:
        clause = _format_clause(self.variable, self.value)
        return clause if self.example is None else f"{clause}, such as {_quote_text(_truncate_value(self.example))},"

    def _format_conditions(self) -> str:
        clauses = [_format_clause(name, value) for name, value in self.given.items()]
        return f" where {' and '.join(clauses)}" if clauses else ""


class AccuracySummary(NamedTuple):
    """The fraction of correctly predicted labels: before a change point, in the worst 50 rows after it, and since."""

    before: float
    worst: float
    since: float


@dataclasses.dataclass
class Drift:
    """A drift event: the alarms of one cause, and their effects. `str` describes it in plain sentences.

    There are few new rows at the first alarm, so the model updates the event in place as more arrive.

    Parameters
    ----------
    row
        The row at which the event was raised. All rows are numbered as `MBC.stream_rows` counts them.
    change_point
        The estimated row at which the change began.
    variables
        The most likely cause, followed by the other variables that have alarmed.
    classes
        The classes whose Markov blankets are re-learned.
    arcs_added, arcs_removed
        The arcs that re-learning has changed, as (parent, child) pairs.
    number
        The sequence number, which is 1 for a model's first event.
    source
        "labels" if learning has detected the change, or "inputs" if input monitoring has.
    changes
        The frequencies that have changed, the most significant first. It is empty if none has changed significantly.
    time
        The time of the change point, if it is known.
    accuracy
        The accuracy around the change point, or None without labels.
    harm
        The accuracy lost, summed over the rows, or 0 if the loss is not significant.
    end
        The row at which the inputs have returned to their baseline, or None.
    recurs
        Whether the change has turned out to be part of a cycle, or one of many bursts.

    Examples
    --------
    >>> change = Change("minutes", "missing", {}, before=0.0, after=1.0)
    >>> print(Drift(row=5503, change_point=5500, variables=["minutes"], changes=[change]))
    Since row 5,500, minutes is missing in 100% of the rows. It was 0%.
    """

    row: int
    change_point: int
    variables: list[Name]
    classes: list[Name] = dataclasses.field(default_factory=list)
    arcs_added: list[Arc] = dataclasses.field(default_factory=list)
    arcs_removed: list[Arc] = dataclasses.field(default_factory=list)
    number: int = 0
    source: EventSource = "labels"
    changes: list[Change] = dataclasses.field(default_factory=list)
    time: datetime.datetime | None = None
    accuracy: AccuracySummary | None = None
    harm: float = 0.0
    end: int | None = None
    recurs: bool = False

    def __str__(self) -> str:
        time = "" if self.time is None else f" ({self.time:%Y-%m-%d %H:%M})".replace(" 00:00", "")
        top_change, *other_changes = self._format_changes()
        sentences = [f"Since row {self.change_point:,}{time}, {top_change}"]
        sentences += [f"Also, {change}" for change in other_changes]
        sentences += self._format_accuracy()
        if self.end is not None:
            sentences.append(f"This ended at row {self.end:,}.")
        if self.recurs:
            sentences.append("Changes like it keep coming, and only those that stand out are told.")
        return " ".join(sentences)

    def to_json(self) -> dict[str, Any]:
        """Return the event as JSON-serializable data.

        Returns
        -------
        dict
            All fields, with names as strings and `time` in ISO 8601, and the event's text as "sentence".

        Examples
        --------
        >>> Drift(row=120, change_point=100, variables=["minutes"]).to_json()["sentence"]
        'Since row 100, minutes behaved differently.'
        """
        return self.get_state() | {
            "variables": list(map(str, self.variables)),
            "classes": list(map(str, self.classes)),
            "arcs_added": [list(map(str, arc)) for arc in self.arcs_added],
            "arcs_removed": [list(map(str, arc)) for arc in self.arcs_removed],
            "changes": [change.to_json() for change in self.changes],
            "sentence": str(self),
        }

    def get_state(self) -> dict[str, Any]:
        return {
            "number": self.number,
            "source": self.source,
            "row": self.row,
            "change_point": self.change_point,
            "time": self.time and self.time.isoformat(),
            "variables": self.variables,
            "changes": [change.get_state() for change in self.changes],
            "accuracy": self.accuracy and self.accuracy._asdict(),
            "harm": self.harm,
            "end": self.end,
            "recurs": self.recurs,
            "classes": self.classes,
            "arcs_added": self.arcs_added,
            "arcs_removed": self.arcs_removed,
        }

    @classmethod
    def from_state(cls, reader: StateReader) -> Drift:
        event = cls(
            row=reader.read_int("row"),
            change_point=reader.read_int("change_point"),
            variables=list(reader.read_value("variables", list)),
            classes=list(reader.read_value("classes", list)),
            arcs_added=[(parent, child) for parent, child in reader.read_value("arcs_added", list)],
            arcs_removed=[(parent, child) for parent, child in reader.read_value("arcs_removed", list)],
            number=reader.read_int("number", low=1),
            source=reader.read_value("source", str),
            changes=[Change.from_state(section) for section in reader.read_sections("changes")],
            harm=reader.read_float("harm", 0, 1e100),
            end=reader.read_value("end", int | None),
            recurs=reader.read_value("recurs", bool),
        )
        reader.require(event.source in EVENT_SOURCES, "has an unknown 'source'")
        if time := reader.read_value("time", str | None):
            event.time = datetime.datetime.fromisoformat(time)
        if reader.read_value("accuracy", dict | None):
            section = reader.read_section("accuracy")
            event.accuracy = AccuracySummary(*(section.read_float(key, 0, 1) for key in AccuracySummary._fields))
        return event

    def _format_accuracy(self) -> list[str]:
        """Return a sentence on a significant loss of accuracy. A brief loss is quoted only if no change is."""
        if self.accuracy is None or self.harm <= 0:
            return []
        before, worst, since = map(format_percent, self.accuracy)
        if self.accuracy.before - self.accuracy.since >= _MIN_REPORTED_ACCURACY_DROP:
            worst_clause = "" if worst == since else f", and to {worst} at its worst"
            return [f"Accuracy fell from {before} to {since}{worst_clause}."]
        if not self.changes and self.accuracy.before - self.accuracy.worst >= _MIN_REPORTED_ACCURACY_DROP:
            return [f"Accuracy fell from {before} to {worst} at its worst."]
        return []

    def _format_changes(self) -> list[str]:
        """Return a sentence for the top change of each of the first variables, or else one that only names them."""
        if not self.changes:
            names = " and ".join(map(str, self.variables[:_MAX_REPORTED_CHANGES]))
            return [f"{_escape_unsafe_characters(names)} behaved differently."]
        top_changes: dict[Name, Change] = {}
        for change in self.changes:
            top_changes.setdefault(change.variable, change)
        return [str(change) for change in top_changes.values()][:_MAX_REPORTED_CHANGES]


class DriftEventLog(Stateful):
    """The newest events, and which of them have been created or updated since the user last retrieved them."""

    event_count: int = field(key="count", low="max_event_number")
    # The learned row count when an alarm on the learned rows last created the newest event, or was merged into it.
    last_detection_row: int = field(fill=-1, key="flagged_row", low=-1)

    def __init__(self) -> None:
        self.events: dict[int, Drift] = {}  # By number, oldest first.
        self._updated_event_numbers: set[int] = set()

    def add_event(self, event: Drift) -> None:
        """Number `event` and append it. The oldest event is evicted if the log is full."""
        self.event_count += 1
        event.number = self.event_count
        self.events[event.number] = event
        evicted_number = event.number - MAX_RETAINED_EVENTS
        self.events.pop(evicted_number, None)
        self._updated_event_numbers.discard(evicted_number)
        self.mark_updated(event)
        logger.info("%s", event)

    def mark_updated(self, event: Drift) -> None:
        self._updated_event_numbers.add(event.number)

    def pop_updated_events(self) -> list[Drift]:
        """Return the events that have been created or updated since the last call."""
        if not self._updated_event_numbers:  # The daemon calls this method for every row.
            return []
        events = [self.events[number] for number in sorted(self._updated_event_numbers)]
        self._updated_event_numbers.clear()
        return events

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"events": [event.get_state() for event in self.events.values()]}

    def set_state(self, reader: StateReader) -> None:
        self.events = {event.number: event for event in map(Drift.from_state, reader.read_sections("events"))}
        self.load_fields(reader, max_event_number=max(self.events, default=0))


def format_percent(fraction: float) -> str:
    """Return `fraction` as a whole percentage. Only exactly 0 and 1 are shown as 0% and 100%."""
    if 0 < fraction < 0.005:
        return "under 1%"
    if 0.995 <= fraction < 1:
        return "over 99%"
    return f"{fraction:.0%}"


def _format_clause(name: Name, value: Any) -> str:
    if isinstance(name, WordFeature) and isinstance(value, bool):
        return f"{name.column} {'has' if value else 'lacks'} the word {_quote_text(name.word)}"
    if isinstance(value, str) and value in _MARKER_PHRASES:
        return f"{name} {_MARKER_PHRASES[value]}"
    if isinstance(value, float):
        return f"{name} is {_format_number(value)}"
    text = _truncate_value(value)
    return f"{name} is {text}" if text == str(value) else f"{name} is {_quote_text(text)}"


def _quote_text(text: str) -> str:
    """Return `text` in quotes. Unlike `repr`, this leaves joiners, no-break spaces and backslashes unchanged."""
    return f'"{text}"' if "'" in text else f"'{text}'"


def _escape_unsafe_characters(text: str) -> str:
    """Return `text` with an escape sequence for each character that could corrupt a terminal or a log line."""
    return _UNSAFE_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _truncate_value(value: Any) -> str:
    text = str(value)
    return text if len(text) <= _MAX_VALUE_CHARACTERS else text[: _MAX_VALUE_CHARACTERS - 1].rstrip() + "…"


def _format_number(number: float) -> str:
    return f"{number + 0.0:,.10g}"  # Adding 0.0 turns -0.0 into 0.0.


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, Range):
        bounds = {"above": value.low, "at_most": value.high}
        return {key: bound for key, bound in bounds.items() if math.isfinite(bound)}
    return value if isinstance(value, bool | int | float) else str(value)


def _encode_value(value: Any) -> Any:
    return _convert_to_json(value) if isinstance(value, Range) else value


def _decode_value(value: Any) -> Any:
    if isinstance(value, dict):
        return Range(float(value.get("above", -math.inf)), float(value.get("at_most", math.inf)))
    return value
