"""The schema of a checkpoint, which is MessagePack without executable content.

A manifest names the segments of each table, and the table "models" names the model files. A segment is a list of
changes: a key, and its value or nil. Models have their own format version, and `MBC.load` migrates them.

Users keep checkpoints across upgrades, so these are fixed: the keys of `TABLE_TYPES`, the field names of `Manifest`,
and the field order of `Record` and of the `array_like` structs. To change any, increment `FORMAT_VERSION` and add a
migration to `migrations.py`. A new field of `Manifest` needs neither if it has a default. `Envelope` must never change,
since an older version recognises a newer checkpoint by it.
"""

from __future__ import annotations

import zlib
from typing import Any

import msgspec

from ..records import Record, TopicPartitionKey

FORMAT_VERSION = 3
NO_ROW_NUMBER = -1  # of a row that the model's window does not hold
NO_SCORE_INDEX = -1  # of a row that has not entered the `AccuracyWindow`

JoinKey = tuple[str, str]  # the model's key and the record's id, which a row and its labels have in common


class BlobReference(msgspec.Struct, array_like=True, frozen=True, gc=False):
    name: str  # in the store
    checksum: int  # CRC-32


class StoredPrediction(msgspec.Struct, array_like=True, gc=False):
    """The prediction that was served for a row."""

    y: dict[Any, Any]
    previous: dict[Any, Any] | None  # the lagged classes that the prediction was given
    probability: float | None = None
    row_arrival: int = 0  # `Manifest.row_count` when the row arrived


class ScoredPrediction(msgspec.Struct, array_like=True, gc=False):
    """A served prediction, with the latest labels of its row. Neither has the classes that the row gave."""

    model_key: str
    predicted: dict[Any, Any]
    y: dict[Any, Any]
    probability: float | None
    time: float  # of the row, or 0 if the records have none
    row_number: int  # as in the events of its model
    row_arrival: int  # `Manifest.row_count` when the row arrived
    label_arrival: int  # and when its first label did
    is_revised: bool = False  # whether a later label has added or corrected a class


class BufferedRow(msgspec.Struct, array_like=True, gc=False):
    """A row that may still get labels. Its fields stay encoded, which uses less memory than dicts."""

    time: float  # in seconds
    value: bytes  # the JSON as it arrived
    prediction: bytes  # a `StoredPrediction`, or empty if the row arrived fully labelled and has no lagged classes
    # Once it has been learned:
    labels: bytes = b""  # a dict, or empty while they are those in `value`
    label_count: int = 0
    row_number: int = NO_ROW_NUMBER  # among the rows that its model has learned
    score_index: int = NO_SCORE_INDEX  # in the `AccuracyWindow`

    @property
    def byte_count(self) -> int:
        return len(self.value) + len(self.prediction) + len(self.labels)


class EarlyLabel(msgspec.Struct, array_like=True, gc=False):
    time: float
    record: Record
    classes: list[str]  # those that it labels


class EarlyLabels(msgspec.Struct, array_like=True, gc=False):
    """The label records that have arrived before their row, oldest first."""

    labels: list[EarlyLabel]

    @property
    def time(self) -> float:
        return self.labels[-1].time

    @property
    def byte_count(self) -> int:
        return sum(label.record.byte_count for label in self.labels)


class WatermarkState(msgspec.Struct, array_like=True, gc=False):
    """The state of a `Watermark`. Times are in seconds."""

    last_event_time: float = 0
    watermark: float = 0
    outlier_count: int = 0  # consecutive records whose time is a jump from the watermark


class Manifest(msgspec.Struct):
    """The part of a processor's state that each checkpoint writes in full."""

    mode: str
    number: int = 0
    offsets: dict[TopicPartitionKey, int] = {}  # for each source, the offset of the next record to process
    # A fingerprint distinguishes sources of the same name, such as a topic that was deleted and recreated.
    fingerprints: dict[TopicPartitionKey, str] = {}
    times: WatermarkState = msgspec.field(default_factory=WatermarkState)
    classes: list[str] = []  # that labels have named so far
    segments: dict[str, list[BlobReference]] = {}  # by table, oldest first
    features: list[str] = []  # that rows have had so far, with the setting classes
    ignored_columns: list[str] = []  # that any of the models has ignored
    row_count: int = 0  # with or without labels, of all models
    rows_since_label: int = 0
    next_score_index: int = 0  # of the `AccuracyWindow`


# The types of each table's keys and values. `LabelJoin` describes those of rows and labels.
TABLE_TYPES: dict[str, tuple[Any, Any]] = {
    "models": (str, BlobReference),
    "rows": (JoinKey, BufferedRow),
    "labels": (JoinKey, EarlyLabels),
    "recent": (JoinKey, BufferedRow),
    "overdue": (JoinKey, BufferedRow),
    "gone": (JoinKey, bool),  # a set
    "scores": (int, ScoredPrediction),
}


class Envelope(msgspec.Struct, array_like=True):
    format_version: int
    checksum: int  # CRC-32 of the manifest
    manifest: bytes


def encode_manifest(manifest: Manifest) -> bytes:
    data = msgspec.msgpack.encode(manifest)
    return msgspec.msgpack.encode(Envelope(FORMAT_VERSION, zlib.crc32(data), data))


def decode_envelope(data: bytes, description: str) -> Envelope | None:
    """Return None if `data` is corrupt. A newer format raises a ValueError that starts with `description`."""
    try:
        envelope = msgspec.msgpack.decode(data, type=Envelope)
    except msgspec.DecodeError:
        return None
    if zlib.crc32(envelope.manifest) != envelope.checksum:
        return None
    if envelope.format_version > FORMAT_VERSION:
        raise ValueError(
            f"{description} is from a newer mbc-stream: it has format {envelope.format_version}, "
            f"and this version reads up to {FORMAT_VERSION}. Upgrade to read it."
        )
    return envelope


def decode_segment(data: bytes, table_name: str) -> list[tuple[Any, Any]]:
    key_type, value_type = TABLE_TYPES[table_name]
    return msgspec.msgpack.decode(data, type=list[tuple[key_type, value_type | None]])  # type: ignore[valid-type]
