"""Flat records with classes: which are labels, and which are labelled rows."""

import pytest
from mbc_connectors.daemon.config import read_settings

from mbc_stream import MBC
from tests.daemon_helpers import (
    ProcessorHarness,
    get_class_tables,
)
from tests.helpers import make_ticket_rows, serialize_learned_state, train_model

CLASSES = ("queue", "urgent")
ROWS = make_ticket_rows(20)
X, Y = ROWS[0]
EXTRA_FIELDS = [{"time": "2027-01-15T08:00:00Z"}, {"closed_by": "ann", "minutes_open": 12}, {"tags": ["a"], "by": {}}]
EDITED_FEATURES = X | {"topic": "edited", "closed_by": "ann"}


@pytest.mark.parametrize("extra_fields", [*EXTRA_FIELDS, X, EDITED_FEATURES])
def test_label_of_a_waiting_row_is_learned_with_the_predicted_features(extra_fields):
    harness = ProcessorHarness(classes=CLASSES)
    assert harness.send_all({"id": 1} | X, {"id": 1} | extra_fields | Y) == ["predicted", "joined"]
    assert serialize_learned_state(harness.model) == serialize_learned_state(train_model([(X, Y)]))


@pytest.mark.parametrize("extra_fields", EXTRA_FIELDS)
@pytest.mark.parametrize("settings", [{}, {"mode": "key"}])
def test_early_label_with_extra_fields_waits_for_its_row_across_a_restart(extra_fields, settings):
    harness = ProcessorHarness(classes=CLASSES, **settings)
    key = {"key": ""} if settings else {}
    row = X | {"time": "2027-01-14T08:00:00Z"} | key
    harness.send(id="other", **row)
    harness.save_and_restart()
    assert harness.send_all({"id": 1} | extra_fields | Y | key, {"id": 1} | row) == ["early", "predicted"]
    assert (harness.model.rows, harness.model.features.keys()) == (1, row.keys() - key.keys())


@pytest.mark.parametrize("extra_fields", [*EXTRA_FIELDS, X, EDITED_FEATURES])
def test_correction_with_extra_fields_changes_the_learned_row(extra_fields):
    harness = ProcessorHarness(classes=CLASSES)
    labels = [{"id": 1} | extra_fields | Y | {"queue": queue} for queue in ("a", "b", "a")]
    assert harness.send_all({"id": 1} | X, *labels) == ["predicted", "joined", "corrected", "corrected"]
    assert (harness.model.rows, harness.model.features.keys()) == (1, X.keys())


@pytest.mark.parametrize("extra_fields", [*EXTRA_FIELDS, EDITED_FEATURES])
def test_label_of_an_evicted_row_is_a_dead_letter(extra_fields):
    harness = ProcessorHarness(classes=CLASSES, max_waiting=1)
    assert harness.send_all({"id": 1} | X, {"id": 2} | X, {"id": 1} | extra_fields | Y)[-1] == "refused"
    assert harness.model.rows == 0


def test_labelled_rows_that_reuse_an_id_are_all_learned():
    harness = ProcessorHarness(classes=CLASSES)
    assert set(harness.send_all(*({"id": "device"} | x | y for x, y in ROWS))) == {"learned"}
    assert get_class_tables(harness.model) == get_class_tables(train_model(ROWS))


def test_labelled_row_with_other_features_does_not_correct_a_joined_row_of_its_id():
    harness = ProcessorHarness(classes=("c",))
    records = [{"id": 1, "a": 1, "b": 1}, {"id": 1, "c": "u"}, {"id": 1, "a": 2, "b": 2, "c": "v"}]
    assert harness.send_all(*records) == ["predicted", "joined", "learned"]


def test_labelled_row_with_a_nested_feature_is_a_dead_letter():
    harness = ProcessorHarness(classes=CLASSES)
    assert harness.send_all({"id": 1, "tags": ["a"]} | X | Y) == ["refused"]


def test_each_key_may_start_with_features_of_its_own():
    harness = ProcessorHarness(classes=("c",), mode="key")
    assert harness.send_all({"key": "a", "f": 1, "c": 1}, {"key": "b", "g": 1, "c": 1}) == ["learned", "learned"]


def test_features_of_a_saved_model_distinguish_rows_from_labels(tmp_path):
    train_model(ROWS).save(tmp_path / "model.mbc")
    harness = ProcessorHarness(classes=CLASSES, model=str(tmp_path / "model.mbc"))
    assert harness.send_all({"id": 1, "closed_by": "ann"} | Y, {"id": 2} | X | Y) == ["early", "learned"]


@pytest.mark.parametrize(("row", "label"), [(X, Y), ({"x": X}, {"y": Y})])
def test_id_field_joins_rows_and_is_no_feature(row, label):
    harness = ProcessorHarness(classes=CLASSES, id_field="ticket")
    assert harness.send(ticket=7, **row)[0]["id"] == 7
    assert harness.send_all({"ticket": 7} | label) == ["joined"]
    assert serialize_learned_state(harness.model) == serialize_learned_state(train_model([(X, Y)]))


@pytest.mark.parametrize(("name", "roles"), [("ticket_id", {}), ("ticketId", {}), ("ticket", {"ticket": "ignored"})])
def test_label_with_an_undeclared_id_field_is_a_dead_letter_that_names_the_setting(name, roles):
    harness = ProcessorHarness(classes=CLASSES, roles=roles)
    harness.send(**{name: 7} | X)
    (dead_letter,) = harness.send(**{name: 7} | Y)
    assert "id_field" in dead_letter["reason"]
    assert harness.model.rows == 0


def test_id_column_of_a_saved_model_is_not_reported_as_missing(tmp_path):
    model = MBC()
    for index, (x, y) in enumerate(make_ticket_rows(600)):
        model.watch_one(x | {"ticket": f"T{index}"})
        model.learn_one(x | {"ticket": f"T{index}"}, y)
    model.save(tmp_path / "model.mbc")
    harness = ProcessorHarness(classes=CLASSES, model=str(tmp_path / "model.mbc"), id_field="ticket")
    results = []
    for index, (x, y) in enumerate(ROWS, start=600):
        results += harness.send(ticket=f"T{index}", **x) + harness.send(ticket=f"T{index}", closed_by="ann", **y)
    assert harness.model.rows == 620
    assert {result["kind"] for result in results} == {"prediction"}


def test_id_field_that_names_a_class_is_rejected():
    with pytest.raises(ValueError, match="id_field='queue'"):
        read_settings({"classes": "queue", "id_field": "queue"}, {}, None)
