"""The size, schema and integrity of checkpoints."""

import hashlib
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mbc_connectors.daemon.config import Settings
from mbc_connectors.daemon.processor import PartitionProcessor
from mbc_connectors.daemon.state.change_tracking import ChangeTrackingDict
from mbc_connectors.daemon.state.checkpoint_format import BlobReference
from msgspec import msgpack

from mbc_stream import MBC, ModelFileError
from tests.daemon_helpers import (
    ProcessorHarness,
)
from tests.helpers import make_ticket_rows

ROWS = make_ticket_rows(5)
X = {"note": "n" * 1000}


def write_and_measure_checkpoint(harness):
    old_names = set(harness.store)
    harness.processor.write_checkpoint()
    return sum(len(data) for name, data in harness.store.items() if name not in old_names and not name.endswith(".mbc"))


def test_checkpoint_writes_only_the_changed_rows():
    harness = ProcessorHarness(watch=False)
    for i in range(5000):
        harness.send(id=i, x=X)
    assert write_and_measure_checkpoint(harness) > 5_000_000
    harness.restart()
    sizes = []
    for i in range(50):
        harness.send(id=5000 + i, x=X)
        harness.send(id=i, y={"c": 1})
        sizes.append(write_and_measure_checkpoint(harness))
    assert sizes[0] < 3000
    assert sum(sizes) < 50 * 15_000
    harness.restart()
    assert [id for _, id in harness.processor.waiting_rows.entries] == [str(i) for i in range(50, 5050)]


def test_store_size_is_proportional_to_the_buffered_rows(monkeypatch):
    monkeypatch.setattr(MBC, "save", lambda model, file: None)  # Saving the model 400 times would take seconds.
    harness = ProcessorHarness(watch=False, max_waiting=100)
    for i in range(3000):
        harness.send(id=i, x=X)
        if i % 7 == 0:
            harness.processor.write_checkpoint()
            assert sum(map(len, harness.store.values())) < 5 * 100 * 1100


def test_corrupt_segment_falls_back_to_the_previous_checkpoint(caplog):
    harness = ProcessorHarness()
    for i in range(11):
        harness.send(id=i, x=X)
        if i >= 9:
            harness.processor.write_checkpoint()
    harness.store["segment-rows-000000000002"] += b"?"
    harness.restart()
    assert (len(harness.processor.waiting_rows), harness.processor.offsets) == (10, {("t", 0): 10})
    assert "segment-rows-000000000002" in caplog.text


@given(st.lists(st.tuples(st.sampled_from(["put", "put", "remove", "pop", "save", "restart"]), st.integers(0, 12))))
def test_change_tracking_dict_is_restored_in_order(steps):
    segments = {}

    def write(changes):
        blob = BlobReference(str(len(segments)), zlib.crc32(b""))
        segments[blob] = changes
        return blob

    table = ChangeTrackingDict()
    expected = {}
    for value, (step, key) in enumerate([*steps, ("restart", 0)]):
        if step == "put":
            assert table.put(key, value) == expected.pop(key, None)
            expected[key] = value
        elif step == "remove":
            assert table.remove(key) == expected.pop(key, None)
        elif step == "pop" and expected:
            oldest = next(iter(expected))
            assert table.pop_oldest() == (oldest, expected.pop(oldest))
        elif step in ("save", "restart"):
            table.write_segment(write)
        if step == "restart":
            blobs = table.blobs
            table = ChangeTrackingDict()
            for blob in blobs:
                table.apply_segment(blob, segments[blob])
        assert list(table.entries.items()) == list(expected.items())


def test_store_keeps_two_checkpoints_and_falls_back_to_the_older():
    harness = ProcessorHarness()
    for x, y in ROWS[:5]:
        harness.send(x=x, y=y)
        harness.processor.write_checkpoint()
    score_segment_count = sum(name.startswith("segment-scores") for name in harness.store)
    assert score_segment_count <= 3
    assert len(harness.store) - score_segment_count == 2 * len(["manifest", "segment", "model"])
    with pytest.raises(ValueError, match="of mode partition, not key"):
        PartitionProcessor(0, Settings(mode="key"), MBC(), harness.store)
    newest = max(name for name in harness.store if name.startswith("checkpoint"))
    harness.store[newest] = harness.store[newest][:-1] + b"?"
    harness.restart()
    assert (harness.model.rows, harness.processor.offsets) == (4, {("t", 0): 4})
    harness.store.update(dict.fromkeys(harness.store, b""))
    with pytest.raises(ValueError, match="Each checkpoint"):
        harness.restart()


def test_checkpoint_has_the_fixed_schema():
    harness = ProcessorHarness(mode="key", expiry=10)
    harness.send(key="k", id="expired", x={}, seconds=0)
    harness.send(key="k", x={}, y={"c": 1}, seconds=20)
    harness.send(key="k", id="row", x={}, seconds=21)
    harness.send(key="k", id="label", y={"c": 1}, seconds=22)
    harness.processor.source_fingerprints["t", 0] = "topic id"
    harness.processor.write_checkpoint()

    version, checksum, manifest = msgpack.decode(harness.store["checkpoint-000000000001"])

    model_name = f"model-{hashlib.sha256(b'k').hexdigest()[:32]}-1.mbc"
    assert (version, checksum) == (3, zlib.crc32(manifest))
    fields = msgpack.decode(manifest)
    segments = fields.pop("segments")
    assert fields == {
        "mode": "key",
        "number": 1,
        "offsets": {("t", 0): 4},
        "fingerprints": {("t", 0): "topic id"},
        "times": [22, 21, 0],
        "classes": ["c"],
        "features": [],
        "ignored_columns": [],
        "row_count": 3,
        "rows_since_label": 1,
        "next_score_index": 1,
    }
    tables = {name: [msgpack.decode(harness.store[blob]) for blob, _ in blobs] for name, blobs in segments.items()}
    row = [21, b'{"key": "k", "id": "row", "x": {}}', msgpack.encode([{"c": 1}, None, 1.0, 2]), b"", 0, -1, -1]
    expired = [0, b'{"key": "k", "id": "expired", "x": {}}', msgpack.encode([{}, None, None, 0]), b"", 0, -1, -1]
    label = ["t", 0, 3, 22_000, None, b'{"key": "k", "id": "label", "y": {"c": 1}}', []]
    assert tables == {
        "models": [[["k", [model_name, zlib.crc32(harness.store[model_name])]]]],
        "rows": [[[["k", "row"], row]]],
        "labels": [[[["k", "label"], [[[22, label, ["c"]]]]]]],
        "recent": [],
        "overdue": [[[["k", "expired"], expired]]],
        "gone": [],
        "scores": [[[0, ["k", {}, {"c": 1}, None, 20, 0, 1, 2, False]]]],
    }


def test_newer_format_is_rejected_even_if_an_older_checkpoint_is_readable():
    harness = ProcessorHarness()
    harness.processor.write_checkpoint()
    manifest = msgpack.encode("some other schema")
    harness.store["checkpoint-000000000002"] = msgpack.encode([4, zlib.crc32(manifest), manifest, "a further field"])
    with pytest.raises(ValueError, match=r"checkpoint-000000000002 .* newer mbc-stream: it has format 4"):
        harness.restart()


def test_unreadable_model_raises_and_is_no_dead_letter(monkeypatch):
    def load_newer_file(file):
        raise ModelFileError("The file is from a newer mbc-stream.")

    harness = ProcessorHarness()
    harness.send(x={}, y={"c": 1})
    harness.processor.write_checkpoint()
    monkeypatch.setattr(MBC, "load", load_newer_file)
    harness.restart()
    with pytest.raises(OSError, match="newer mbc-stream"):
        harness.send(x={})
    assert harness.processor.offsets == {("t", 0): 1}
