"""The detection of duplicate records over HTTP."""

import contextlib
import sqlite3

import pytest

from tests.daemon_helpers import (
    InProcessDaemon,
    call_endpoint,
    get_outcomes,
    post_records,
)
from tests.helpers import train_model
from tests.integration.daemon.http_helpers import RECORDS, ROWS, X, get_learned_row_count

LABEL_FORMS = {
    "nested": lambda id, queue: {"id": id, "y": {"queue": queue}},
    "flat": lambda id, queue: {"id": id, "queue": queue, "closed_by": "ann"},
}


@pytest.fixture
def daemon_settings():
    return {"classes": ("queue",)}


@pytest.fixture(params=LABEL_FORMS)
def make_label(request):
    return LABEL_FORMS[request.param]


def post_individually(address, records):
    return [post_records(address, record)["outcome"] for record in records]


def test_reused_id_gets_each_label_and_a_replay_learns_nothing(address, make_label):
    records = [record for load in range(4) for record in ({"id": 1, "load": load}, make_label(1, "ab"[load // 3]))]
    assert post_individually(address, records) == ["predicted", "joined"] * 4
    assert post_individually(address, records) == ["repeated"] * 8
    assert get_outcomes(post_records(address, records)) == ["repeated"] * 8
    assert get_learned_row_count(address) == 4


def test_equal_rows_of_one_id_in_one_request_are_each_learned_once(address, make_label):
    records = [{"id": 1, "load": 0}, make_label(1, "a")] * 3
    assert get_outcomes(post_records(address, records)) == ["predicted", "joined"] * 3
    assert get_outcomes(post_records(address, records)) == ["repeated"] * 6
    assert get_learned_row_count(address) == 3


def test_correction_back_to_the_first_value_counts_once(address, make_label):
    records = [{"id": 1, "load": 0}, *(make_label(1, queue) for queue in "abaa")]
    assert post_individually(address, records) == ["predicted", "joined", "corrected", "corrected", "repeated"]


def test_request_of_labels_is_a_duplicate_until_its_ids_get_new_rows(address, make_label):
    labels = [make_label(1, "a"), make_label(1, "b")]
    for load in range(2):
        post_records(address, {"id": 1, "load": load})
        assert get_outcomes(post_records(address, labels)) == ["joined", "corrected"]
        assert get_outcomes(post_records(address, labels)) == ["repeated", "repeated"]


def test_delayed_retry_does_not_label_a_newer_row(address, make_label):
    requests = [[make_label(1, "ab"[load % 2]), {"id": 1, "load": load + 1}] for load in range(2)]
    post_records(address, {"id": 1, "load": 0})
    for request in requests:
        assert get_outcomes(post_records(address, request)) == ["joined", "predicted"]
    assert get_outcomes(post_records(address, requests[0])) == ["repeated", "repeated"]
    assert post_records(address, make_label(1, "a"))["outcome"] == "joined"


def test_delayed_retry_of_a_label_with_a_time_undoes_no_correction(address):
    labels = [{"id": 1, "y": {"queue": queue}, "time": time} for queue, time in (("a", 1), ("b", 2), ("a", 1))]
    assert post_individually(address, [{"id": 1, "load": 0}, *labels]) == [
        "predicted",
        "joined",
        "corrected",
        "repeated",
    ]


def test_journal_without_chained_labels_still_detects_duplicates(tmp_path):
    records = [{"id": 1, "x": {"load": 0}}, {"id": 1, "y": {"queue": "a"}}, {"id": 1, "y": {"queue": "b"}}]

    def drop_new_tables():
        with contextlib.closing(sqlite3.connect(tmp_path / "journal.sqlite")) as database:
            database.executescript("drop table latest_records; drop table requests")

    for record in records:  # Without an id's latest record, a label gets the digest that it had in that format.
        with InProcessDaemon(tmp_path).run() as address:
            post_records(address, record)
        drop_new_tables()
    with InProcessDaemon(tmp_path).run() as address:
        assert get_outcomes(post_records(address, records)) == ["repeated"] * 3


def test_duplicate_gets_its_original_result_and_is_not_learned(tmp_path):
    late_label_records = [{"id": "late", "x": X}, {"id": "late", "y": ROWS[-1][1]}]
    daemon = InProcessDaemon(tmp_path)
    with daemon.run() as address:
        first = post_records(address, RECORDS[:100] + late_label_records)
        reordered = [dict(reversed(record.items())) for record in RECORDS[:100] + late_label_records]
        assert post_records(address, reordered) == [result | {"outcome": "repeated"} for result in first]
        assert get_outcomes(post_records(address, [RECORDS[100]] * 2)) == ["learned", "repeated"]
        assert call_endpoint(address, "/columns")[1]["rows"] == 102
    assert daemon.get_metric("mbc_records_total", outcome="repeated") == 103
    with InProcessDaemon(tmp_path).run() as address:
        assert post_records(address, RECORDS[50]) == first[50] | {"outcome": "repeated"}


@pytest.mark.parametrize("daemon_settings", [{}])
def test_duplicate_unlabelled_row_is_predicted_by_the_current_model(address):
    assert post_records(address, {"id": "q", "x": X})["y"] == {}
    post_records(address, RECORDS[:100])
    assert post_records(address, {"id": "q", "x": X})["y"] == train_model(ROWS[:100]).predict_one(X)


@pytest.mark.parametrize("daemon_settings", [{}])
def test_idempotency_key_deduplicates_records_without_ids(address):
    identical_records = [{"x": X, "y": ROWS[-1][1]}] * 2
    assert get_outcomes(post_records(address, identical_records, headers={"Idempotency-Key": "a"})) == ["learned"] * 2
    assert get_outcomes(post_records(address, identical_records, headers={"Idempotency-Key": "a"})) == ["repeated"] * 2
    assert get_outcomes(post_records(address, identical_records, headers={"Idempotency-Key": "b"})) == ["learned"] * 2
    assert get_outcomes(post_records(address, identical_records)) == ["learned"] * 2
