"""Converts checkpoints of earlier formats to the current one. No other module knows about those formats."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import msgspec

from ..records import Record, TopicPartitionKey
from .checkpoint_format import (
    BlobReference,
    BufferedRow,
    EarlyLabel,
    EarlyLabels,
    Envelope,
    JoinKey,
    Manifest,
    WatermarkState,
)

TableEntries = dict[str, dict[Any, Any]]  # by table name


def decode_manifest(envelope: Envelope) -> tuple[Manifest, TableEntries]:
    """Return the manifest in the current format, and the table entries that its own format stored inline.

    Format 2 needs no conversion. It lacks only the table "scores", and fields that have defaults.
    """
    if envelope.format_version == 1:
        return _migrate_format_1(envelope.manifest)
    return msgspec.msgpack.decode(envelope.manifest, type=Manifest), {}


def get_format_1_source_path(path: Path) -> Path:
    """Return the path that names the input file `path` in a checkpoint that started in format 1.

    The source keeps that name after a migration, since the keys of its results contain it.
    """
    return path.resolve()


class _BufferedRecordV1(msgspec.Struct, array_like=True):
    join_key: JoinKey
    time: float
    origin: tuple[str, int, int]
    value: bytes
    prediction: bytes = b""  # a `StoredPrediction` without its probability


class _ManifestV1(msgspec.Struct):
    mode: str
    number: int
    offsets: dict[TopicPartitionKey, int]
    marks: dict[TopicPartitionKey, str]
    models: dict[str, BlobReference]
    rows: list[_BufferedRecordV1]
    labels: list[_BufferedRecordV1]
    gone: list[JoinKey]
    time: float


def _migrate_format_1(data: bytes) -> tuple[Manifest, TableEntries]:
    """Convert a manifest of format 1, which held the contents of all tables."""
    old = msgspec.msgpack.decode(data, type=_ManifestV1)
    manifest = Manifest(old.mode, old.number, old.offsets, old.marks, WatermarkState(last_event_time=old.time))
    return manifest, {
        "models": old.models,
        "rows": {row.join_key: BufferedRow(row.time, row.value, row.prediction) for row in old.rows},
        "labels": {label.join_key: _migrate_early_label(label) for label in old.labels},
        "gone": dict.fromkeys(old.gone, True),
    }


def _migrate_early_label(label: _BufferedRecordV1) -> EarlyLabels:
    """Convert `label`. Format 1 did not store its classes, so no later label replaces it before its row arrives."""
    record = Record(*label.origin, timestamp=None, key=None, value=label.value)
    return EarlyLabels([EarlyLabel(label.time, record, classes=[])])
