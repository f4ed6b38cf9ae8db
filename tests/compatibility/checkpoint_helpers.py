"""Loads the daemon checkpoints that files/README.md describes."""

import base64
import json
import tarfile
from pathlib import Path

import pytest

from tests.integration.daemon.fake_kafka import FakeKafka


def extract_checkpoints(format_version, output_directory):
    with tarfile.open(Path(__file__).parent / "files" / f"format-{format_version}-checkpoints.tar.xz") as archive:
        archive.extractall(output_directory, filter="data")
    return output_directory


def assert_same_predictions(results, expected):
    for result, expected_result in zip(results, expected, strict=True):
        for field in ("key", "model", "y"):
            assert result.get(field) == expected_result.get(field)
        assert result["marginals"] == {
            name: pytest.approx(p, abs=1e-4) for name, p in expected_result["marginals"].items()
        }


def restore_kafka(stored):
    kafka = FakeKafka()
    kafka.group_offsets = stored["group_offsets"]
    for topic, records in stored["topics"].items():
        for key, value in records:
            kafka.append(topic, key and base64.b64decode(key), value and base64.b64decode(value))
    return kafka


def produce_records(kafka, records):
    for record in records:
        key = record.get("key")
        kafka.append("events", key and key.encode(), json.dumps(record).encode())
