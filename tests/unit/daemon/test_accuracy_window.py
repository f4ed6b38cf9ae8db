"""The accuracy of the served predictions counts each row once, with its latest labels."""

import random
import statistics

import pytest
from mbc_connectors.daemon import accuracy_window
from mbc_connectors.daemon.gauges import compute_gauge_values

from tests.daemon_helpers import ProcessorHarness
from tests.helpers import make_ticket_rows, train_model

ROWS = make_ticket_rows(60)
X = {"a": 1}


def get_accuracies(harness):
    gauges = compute_gauge_values(harness.processor, {})
    return gauges["global_accuracy"], gauges["mean_accuracy"]


def get_scored_labels(harness):
    predictions, _ = harness.processor.accuracy_window.select_predictions()
    return [prediction.y for prediction in predictions]


def send_row(harness, index):
    return harness.send(id=index, x={"a": index % 3})[0]["y"]


@pytest.fixture
def small_window(monkeypatch):
    monkeypatch.setattr(accuracy_window, "ACCURACY_WINDOW_ROWS", 100)


@pytest.mark.parametrize("settings", [{}, {"mode": "key", "max_models": 1}])
@pytest.mark.parametrize("seed", range(3))
def test_accuracy_is_that_of_the_responses_against_the_final_labels(settings, seed):
    rng = random.Random(seed)
    harness = ProcessorHarness(**settings)
    served = []
    label_records = []
    for index, (x, y) in enumerate(ROWS[:20]):
        identity = {"id": index, "key": index // 15}
        first_labels = {"queue": "wrong", "urgent": not y["urgent"]} if index % 2 == 0 else None
        served.append(harness.send(x=x, y=first_labels, **identity)[0]["y"])
        label_records += [identity | {"y": {name: value}} for name, value in y.items()]
    harness.save_and_restart()
    rng.shuffle(label_records)
    harness.send_all(*label_records, *label_records[:3])
    harness.save_and_restart()

    hits = [[predicted.get(name) == y[name] for name in y] for predicted, (_, y) in zip(served, ROWS, strict=False)]
    assert get_accuracies(harness) == pytest.approx((sum(map(all, hits)) / 20, sum(map(sum, hits)) / 40))


def test_rows_that_reuse_an_id_count_separately():
    harness = ProcessorHarness()
    harness.send_all({"id": 1, "x": X, "y": {"c": 1}}, {"id": 1, "x": X, "y": {"c": 2}}, {"id": 1, "y": {"c": 3}})
    assert get_scored_labels(harness) == [{"c": 1}, {"c": 3}]


@pytest.mark.parametrize(
    ("row_id", "y", "expected_labels"),
    [
        (2, {"c": 9}, [{"c": 9}, {"c": 3}]),
        (1, {"c": 9}, [{"c": 2}, {"c": 3}]),
        (1, {"d": 9}, [{"c": 1, "d": 9}, {"c": 3}]),
    ],
)
def test_only_a_new_class_changes_which_rows_are_scored(monkeypatch, row_id, y, expected_labels):
    monkeypatch.setattr(accuracy_window, "MAX_RETAINED_ROWS", 2)
    monkeypatch.setattr(accuracy_window, "LABEL_BATCH_ROWS", 1)
    harness = ProcessorHarness(classes=("c", "d"))
    harness.send_all(*({"id": index, "x": X, "y": {"c": index}} for index in range(4)))
    harness.send(id=row_id, y=y)
    harness.save_and_restart()
    assert get_scored_labels(harness) == expected_labels


@pytest.mark.parametrize("delay", [90, 250])
@pytest.mark.parametrize("is_correction", [False, True])
def test_accuracy_excludes_rows_whose_labels_are_still_provisional(small_window, delay, is_correction):
    rng = random.Random(0)
    labels = [{"c": 1, "d": rng.choice("uvw")} for _ in range(500)]
    harness = ProcessorHarness()
    harness.send(x=X, y=labels[0])
    predictions = []
    for index in range(500):
        predictions.append(send_row(harness, index))
        harness.send(id=index, y=predictions[index] if is_correction else {"c": 1})
        if index >= delay:
            harness.send(id=index - delay, y=labels[index - delay])
    harness.save_and_restart()

    is_correct = [predicted == y for predicted, y in zip(predictions, labels, strict=True)]
    assert get_accuracies(harness)[0] == pytest.approx(statistics.fmean(is_correct[-delay - 100 : -delay]), abs=0.03)


@pytest.mark.parametrize(("corrected_count", "has_accuracy_drop"), [(3, False), (20, True)])
def test_one_off_correction_of_old_rows_leaves_the_window_on_the_newest(
    small_window, corrected_count, has_accuracy_drop
):
    harness = ProcessorHarness()
    labels = [{"c": f"new {index}" if has_accuracy_drop and index >= 250 else "u"} for index in range(300)]
    harness.send_all(*({"id": index, "x": X, "y": y} for index, y in enumerate(labels)))
    harness.send_all(*({"id": 100 + index, "y": {"c": "v"}} for index in range(corrected_count)))
    assert get_scored_labels(harness) == labels[-100:]


def test_batch_sorted_by_class_is_scored_on_its_newest_rows(small_window, monkeypatch):
    monkeypatch.setattr(accuracy_window, "MAX_RETAINED_ROWS", 150)
    harness = ProcessorHarness()
    labels = [{"c": index % 3, "row": index // 30} for index in range(300)]
    for index in range(300):
        send_row(harness, index)
    for remainder in range(3):
        harness.send_all(*({"id": index, "y": labels[index]} for index in range(remainder, 300, 3)))
        harness.save_and_restart()
    assert get_scored_labels(harness) == labels[-100:]


def test_values_with_earlier_labels_are_not_overrepresented(small_window, monkeypatch):
    monkeypatch.setattr(accuracy_window, "LABEL_BATCH_ROWS", 10)
    harness = ProcessorHarness()
    for index in range(409):
        send_row(harness, index)
        if index % 2:
            harness.send(id=index, y={"c": "early"})
        elif index >= 200:
            harness.send(id=index - 200, y={"c": "late"})
    assert get_scored_labels(harness).count({"c": "early"}) == pytest.approx(50, abs=5)


def test_rows_since_label_survives_a_restart():
    harness = ProcessorHarness()
    harness.send_all({"x": X, "y": {"c": 1}}, {"x": X}, {"x": X})
    harness.save_and_restart()
    assert harness.processor.rows_since_label == 2


def test_replacing_a_model_removes_only_its_scores():
    harness = ProcessorHarness(mode="key")
    harness.send_all(*({"key": key, "x": X, "y": {"c": key}} for key in "ab"))
    harness.processor.replace_model("a", train_model(ROWS[:3]))
    assert get_scored_labels(harness) == [{"c": "b"}]


def test_checkpoint_writes_only_the_new_scores():
    harness = ProcessorHarness()
    harness.send_all(*({"x": x, "y": y} for x, y in ROWS))
    harness.save_and_restart()
    harness.send(x=ROWS[0][0], y=ROWS[0][1])
    harness.processor.write_checkpoint()
    first_size, second_size = (len(data) for name, data in harness.store.items() if name.startswith("segment-scores"))
    assert second_size < first_size / 30
