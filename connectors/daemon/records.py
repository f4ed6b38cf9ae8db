"""The types of input records and of results, and their size limits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

MAX_RECORD_BYTES = 1_000_000  # of a record or a result
MAX_FEATURE_COUNT = 10_000  # in x, or in a flat record
MAX_TEXT_LENGTH = 256  # characters of an id, a key, a name or a class's value
MAX_DEAD_LETTER_VALUE_BYTES = 100_000  # of the record that a dead letter includes
MAX_REASON_LENGTH = 1000  # characters

Text = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Features = Annotated[dict[Text, str | int | float | bool | None], Meta(max_length=MAX_FEATURE_COUNT)]
Labels = dict[Text, Text | Int64 | float | bool | None]
Marginals = dict[Any, dict[Any, float]]  # by class and value
TopicPartitionKey = tuple[str, int]  # a topic and a partition, or a file and 0


class Record(NamedTuple):
    """An input record. Kafka's consumer records have the same fields, and are used without conversion."""

    topic: str
    partition: int
    offset: int
    timestamp: int | None  # in milliseconds
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]] = ()

    @property
    def byte_count(self) -> int:
        """The approximate size in memory."""
        header_bytes = sum(len(name) + len(value or b"") for name, value in self.headers)
        return len(self.key or b"") + len(self.value or b"") + header_bytes


class Message(msgspec.Struct, gc=False):
    """A record's parsed value."""

    id: Text | Int64 | None = None
    x: Features | None = None
    y: Labels | None = None
    key: Text | Int64 | None = None  # used if the record has no key of its own
    time: float | Text | None = None  # Unix time or ISO 8601, used if the record has no timestamp
    given: Any = None  # the classes that the prediction is conditioned on: `Labels`, once they are validated

    def drop_given(self, y: dict[Any, Any]) -> dict[Any, Any]:
        """Return `y` without the given classes, which the model did not have to predict."""
        if not isinstance(self.given, dict):
            return y
        return {name: value for name, value in y.items() if self.given.get(name) is None}


class FlatMessage(Message, gc=False):
    """A record whose features and classes are top-level fields. `x` may hold a label's extra fields instead."""

    nested_fields: tuple[str, ...] = ()  # whose values were arrays or objects, and are None in `x`


class Result(msgspec.Struct, gc=False):
    """An output record."""

    kind: str  # one of RESULT_KINDS
    key: str  # identical when a replay writes the result again
    body: bytes  # JSON
    record: Record  # the input, whose key, headers and timestamp a transport may forward


class PredictionResult(msgspec.Struct, tag_field="kind", tag="prediction", omit_defaults=True, gc=False):
    key: str
    id: str | int | None
    y: dict[Any, Any]
    probability: float | None
    marginals: Marginals
    model: str | None = None  # the model key, in mode "key"


encode_json = msgspec.json.Encoder().encode


def replace_value(record: Record, value: bytes | None) -> Record:
    """Return a plain `Record` with this value. `record` may be a Kafka consumer record."""
    return Record(record.topic, record.partition, record.offset, record.timestamp, record.key, value, record.headers)


def format_result_key(record: Record) -> str:
    """Return the key that identifies the results of `record` across replays."""
    return f"{record.topic}/{record.partition}/{record.offset}"


def build_dead_letter(record: Record, reason: str) -> Result:
    key = format_result_key(record)
    value = record.value
    body = {
        "kind": "dead_letter",
        "key": key,
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "reason": reason[:MAX_REASON_LENGTH],
        "value": None if value is None else value[:MAX_DEAD_LETTER_VALUE_BYTES].decode(errors="backslashreplace"),
        "truncated": len(value or b"") > MAX_DEAD_LETTER_VALUE_BYTES,
    }
    return Result("dead_letters", key, encode_json(body), record)


def stringify_bool_keys(marginals: Marginals) -> Marginals:
    """Replace the keys True and False with strings, in place. The JSON encoder converts only numeric keys."""
    for name, probabilities in marginals.items():
        if True not in probabilities and False not in probabilities:
            continue
        # Fast path for a boolean class. A class whose first value is a bool has both bools.
        if len(probabilities) == 2 and type(next(iter(probabilities))) is bool:
            marginals[name] = {"true": probabilities[True], "false": probabilities[False]}
        else:
            marginals[name] = {
                str(value).lower() if type(value) is bool else value: probability
                for value, probability in probabilities.items()
            }
    return marginals
