"""Model files of released formats, with the predictions of the versions that wrote them. See files/README.md."""

import collections
import datetime
import functools
import io
import json
import tarfile
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from river import drift

from mbc_stream import MBC, learners
from mbc_stream.serialization import archive as model_archive
from mbc_stream.serialization.archive import load_state
from mbc_stream.serialization.migrations import migrate_state
from tests.file_corruption import check_corrupt_files_are_rejected_or_usable
from tests.helpers import compute_accuracy, make_ticket_rows, run_prequential, serialize_model

FIXTURE_DIRECTORY = Path(__file__).parent / "files"
FORMAT_2_NAMES = [
    "empty",
    "adwin",
    "ddm",
    "network",
    "network-and-rows",
    "mbc-tree",
    "gaussian",
    "fitted-past-window",
    "drift-pending",
    "dates",
    "dates-fitted-past-window",
]
FORMAT_3_NAMES = [
    "tickets",
    "recurring-concept",
    "relearning",
    "lag",
    "adwin",
    "costs",
    "joint-costs",
    "network",
    "superparents",
    "mbc-tree",
    "gaussian",
    "genetic-pca",
]
ALL_FIXTURES = [(2, name) for name in FORMAT_2_NAMES] + [(3, name) for name in FORMAT_3_NAMES]


@functools.cache
def read_archive(version):
    with tarfile.open(FIXTURE_DIRECTORY / f"format-{version}-models.tar.xz") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}


def open_model_file(version, name):
    return io.BytesIO(read_archive(version)[f"{name}.mbc"])


def parse_dates(row):
    if "day" in row:
        row["day"] = datetime.date.fromisoformat(row["day"])
        row["moment"] = datetime.datetime.fromisoformat(row["moment"])
    return row


def load_fixture(version, name):
    """Return the model, and the values that its release computed."""
    expected = json.loads(read_archive(version)[f"{name}.json"], object_hook=parse_dates)
    return MBC.load(open_model_file(version, name)), expected


def read_state(file):
    """Return the state in a model file, migrated to the current format."""
    states = []
    load_state(file, states.append)
    return states[0]


def flatten_state(value, path=()):
    """Yield `(path, value)` for each leaf of a state. An object's attributes count as its children."""
    if isinstance(value, dict):
        children = value.items()
    elif isinstance(value, list | tuple | collections.deque):
        children = enumerate(value)
    elif isinstance(value, drift.ADWIN):  # Its buckets are a native object without equality.
        children = [("width", value.width), ("total", value.total)]
    elif hasattr(value, "__dict__"):
        children = vars(value).items()
    else:
        yield path, value
        return
    for key, child in children:
        yield from flatten_state(child, (*path, key))


@pytest.mark.parametrize(("version", "name"), ALL_FIXTURES)
def test_released_model_gives_the_same_predictions(version, name):
    model, expected = load_fixture(version, name)
    assert model.rows == expected["rows"]
    assert {(str(parent), str(child)) for parent, child in model.arcs} == set(map(tuple, expected["arcs"]))
    for expected_prediction in expected["answers"]:
        assert model.predict_one(expected_prediction["x"]) == expected_prediction["y"]
        marginals = {
            name: pytest.approx(dict(pairs), abs=0.01) for name, pairs in expected_prediction["marginals"].items()
        }
        assert model.predict_proba_one(expected_prediction["x"]) == marginals


@pytest.mark.parametrize("name", FORMAT_3_NAMES)
def test_loading_and_saving_keeps_every_stored_value(name):
    stored_values = dict(flatten_state(read_state(open_model_file(3, name))))
    model = MBC.load(open_model_file(3, name))
    resaved_values = dict(flatten_state(read_state(io.BytesIO(serialize_model(model)))))
    assert stored_values.keys() - resaved_values.keys() == set()
    for path, value in stored_values.items():
        np.testing.assert_equal(resaved_values[path], value, err_msg=str(path))


@pytest.mark.parametrize("name", FORMAT_3_NAMES)
def test_format_3_model_keeps_its_events(name):
    model, expected = load_fixture(3, name)
    assert model.watched_rows == expected["watched_rows"]
    for event, expected_event in zip(model.drifts, expected["drifts"], strict=True):
        fields = json.loads(json.dumps(event.to_json()))
        for field in ("number", "source", "row", "change_point", "time", "variables", "accuracy", "end"):
            assert fields[field] == expected_event[field]
        assert len(fields["changes"]) == len(expected_event["changes"])


@pytest.mark.parametrize("name", FORMAT_3_NAMES)
def test_format_3_model_resumes_as_its_release_did(name):
    model, expected = load_fixture(3, name)
    matches = []
    for (x, y), expected_y in zip(expected["later"], expected["later_predictions"], strict=True):
        if model.watched_rows:
            model.watch_one(x)
        matches.append(model.predict_one(x) == expected_y)
        model.learn_one(x, y)
    assert np.mean(matches) >= 0.95  # Later versions may learn slightly differently.
    assert model.drift_count == expected["later_drift_count"]


@pytest.mark.parametrize("unlabelled_count", [0, 30, 3000, 1_000_000])
def test_format_3_watched_rows_follow_the_learned_ones(monkeypatch, unlabelled_count):
    def migrate_with_unlabelled_rows(state, version):
        state["model"]["watcher"]["learned_at_start"] += unlabelled_count
        return migrate_state(state, version)

    with monkeypatch.context() as patch:
        patch.setattr(model_archive, "migrate_state", migrate_with_unlabelled_rows)
        model, expected = load_fixture(3, "tickets")
    assert model.stream_rows == expected["rows"] + unlabelled_count
    model = MBC.load(io.BytesIO(serialize_model(model)))
    model.watch_many([{}] * 50)
    event = model.drifts[-1]
    assert (event.source, event.change_point) == ("inputs", pytest.approx(model.stream_rows - 50, abs=3))


def test_format_3_labels_keep_their_types():
    model = MBC.load(open_model_file(3, "label-types"))
    assert model.predict_one({"index": 1}) == {
        "enum": uuid.SafeUUID.unsafe,
        "date": datetime.date(2024, 1, 2),
        "datetime": datetime.datetime(2024, 1, 1, 1),
        "time": datetime.time(1),
        "timedelta": datetime.timedelta(days=1),
        "uuid": uuid.UUID(int=1),
        "interval": pd.Interval(1, 2),
        7: 1.5,
    }


@pytest.mark.parametrize("name", FORMAT_2_NAMES)
def test_format_2_model_resumes_and_can_be_saved_again(name):
    model, expected = load_fixture(2, name)
    rows = expected["later"]
    resaved_model = MBC.load(io.BytesIO(serialize_model(model)))
    predicted = run_prequential(model, rows)
    assert model.rows == expected["rows"] + len(rows)
    assert compute_accuracy(predicted[-100:], rows[-100:]) > 0.9
    assert run_prequential(resaved_model, rows) == predicted


@pytest.mark.parametrize("name", ["dates", "dates-fitted-past-window"])
def test_new_dates_are_on_the_scale_of_the_stored_ones(name):
    model, expected = load_fixture(2, name)
    rows = expected["later"]
    assert compute_accuracy(run_prequential(model, rows), rows) > 0.93
    assert model.drift_count == 0


def test_released_models_keep_their_options():
    assert isinstance(load_fixture(2, "adwin")[0].detector, drift.ADWIN)
    assert isinstance(load_fixture(2, "ddm")[0].detector, drift.binary.DDM)
    assert isinstance(load_fixture(2, "gaussian")[0].learner, learners.GaussianDecomposable)
    assert load_fixture(2, "mbc-tree")[0].findings["splits"] == ["a"]
    assert set(load_fixture(2, "network-and-rows")[0].clone().arcs) == {("queue", "topic"), ("urgent", "minutes")}


def test_model_saved_at_alarm_keeps_event_and_does_not_repeat_it():
    model, expected = load_fixture(2, "drift-pending")
    assert model.drift_detected
    (event,) = model.drifts
    assert event.to_json().items() >= expected["drifts"][0].items()
    run_prequential(model, expected["later"])
    assert model.drift_count == 1


@pytest.mark.parametrize("file_name", ["format-1.mbc", "format-2.mbc"])
def test_ticket_model_predicts_from_stored_state_and_resumes(file_name):
    model = MBC.load(FIXTURE_DIRECTORY / file_name)
    rows = make_ticket_rows(300, seed=1)
    assert model.rows == 250
    assert ("queue", "topic") in model.arcs
    assert compute_accuracy([model.predict_one(x) for x, _ in rows], rows) > 0.85  # before it learns any new row
    assert compute_accuracy(run_prequential(model, rows), rows) > 0.85


def test_ticket_models_keep_their_options():
    format_1_model = MBC.load(FIXTURE_DIRECTORY / "format-1.mbc")
    assert (format_1_model.window, format_1_model.lag) == (100, 1)
    format_2_model = MBC.load(FIXTURE_DIRECTORY / "format-2.mbc")
    assert format_2_model.learner.generations == 2
    assert format_2_model.loss == {"urgent": {True: {False: 2.0}}}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("file_name", "trial_count"),
    [("format-1.mbc", 50), ("format-2.mbc", 15)],  # The learner of the second is slow.
)
def test_corrupt_old_file_is_rejected_or_usable(file_name, trial_count):
    check_corrupt_files_are_rejected_or_usable((FIXTURE_DIRECTORY / file_name).read_bytes(), trial_count)
