"""The splits of `evaluate`, the cold start of `run` and the scores of `predict`, against pandas and scikit-learn."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import accuracy_score
from sklearn.model_selection import TimeSeriesSplit

from mbc_stream import MBC, evaluate

ROW_COUNT = 240
RNG = np.random.default_rng(0)
TOPICS = RNG.choice(["invoice", "crash"], ROW_COUNT)
TABLE = pd.DataFrame(
    {
        "opened": pd.date_range("2024-03-01", periods=ROW_COUNT, freq="h").astype(str),
        "topic": TOPICS,
        "queue": np.where((TOPICS == "invoice") ^ (RNG.random(ROW_COUNT) < 0.2), "billing", "support"),
        "urgent": RNG.choice(["no", "yes"], ROW_COUNT, p=[0.7, 0.3]),
    }
)
NAMES = ["urgent", "queue"]
INPUT = "a.csv", "--classes", ",".join(NAMES)


@pytest.fixture(autouse=True)
def write_table(command):
    TABLE.to_csv("a.csv", index=False)


def run_evaluate(command, *options):
    return json.loads(command("evaluate", *INPUT, "--folds", 2, "--json", *options))["hiton"]["mean_accuracy"]


def score_splits(splits):
    X = TABLE.drop(columns=NAMES)
    scores = []
    for train, test in splits:
        predictions = MBC().fit(X.iloc[train], TABLE[NAMES].iloc[train]).predict_many(X.iloc[test])
        scores.append((predictions[NAMES].to_numpy() == TABLE[NAMES].iloc[test].to_numpy()).mean())
    return scores


@pytest.mark.parametrize(("options", "gap"), [("", 0), ("--delay 70", 70), ("--delay 71h", 70)])
def test_evaluate_splits_an_ordered_file_by_time(command, options, gap):
    result = run_evaluate(command, *options.split())
    assert result["folds"] == pytest.approx(score_splits(TimeSeriesSplit(2, gap=gap).split(TABLE)))
    assert result["split"] == "time"
    assert result["split_reason"] in command.stderr


def test_evaluate_sorts_a_descending_file(command):
    expected = run_evaluate(command)
    TABLE[::-1].to_csv("a.csv", index=False)
    assert run_evaluate(command) == expected


def test_evaluate_hides_the_label_time_from_the_model(command):
    minutes = np.where(TABLE["urgent"] == "yes", 10, 24 * 60)
    closed = pd.to_datetime(TABLE["opened"]).dt.ceil("D") + pd.to_timedelta(minutes + 360 * (minutes == 10), "min")
    table = TABLE.assign(closed=closed)  # The hour of `closed` reveals `urgent`.
    table.to_csv("a.csv", index=False)
    expected = score_splits(evaluate.split_by_time(table, table[NAMES], 2, time="opened", label_time="closed"))
    assert run_evaluate(command, "--label-time", "closed")["folds"] == pytest.approx(expected)


@pytest.mark.parametrize("options", ["--split shuffled", "--stratify iterative"])
def test_evaluate_shuffles_an_ordered_file_on_request(command, options):
    result = run_evaluate(command, *options.split())
    assert result["folds"] == pytest.approx(score_splits(evaluate.k_fold(TABLE[NAMES], 2)))
    assert result["split"] == "shuffled"


@pytest.mark.parametrize("dates", ["2024-03-01", RNG.permutation(TABLE["opened"])], ids=["constant", "unsorted"])
def test_evaluate_shuffles_a_file_without_ordered_dates_by_default(command, dates):
    TABLE.assign(opened=dates).to_csv("a.csv", index=False)
    assert run_evaluate(command)["split"] == "shuffled"
    assert run_evaluate(command, "--split", "time")["split"] == "time"


@pytest.mark.parametrize("options", ["--stratify none --split time", "--split shuffled --delay 5"])
def test_evaluate_rejects_shuffling_with_a_time_option(command, options):
    assert "shuffles the rows" in command("evaluate", *INPUT, *options.split())


def predict_running_majority(labels, delay):
    """Return the value that first reached the highest count among the labels that each row could have seen."""
    known = labels.dropna()
    counts = known.groupby(known).cumcount()
    is_new_maximum = counts > counts.cummax().shift(fill_value=-1)
    return known[is_new_maximum].reindex(labels.index).ffill().shift(delay + 1)


@pytest.mark.parametrize(("delay", "unlabelled_count"), [(0, 0), (50, 0), (50, 20)])
def test_run_scores_the_rows_after_the_first_label(command, delay, unlabelled_count):
    table = TABLE.copy()
    table.loc[table.index < unlabelled_count, NAMES] = None
    table.to_csv("a.csv", index=False)
    options = "--delay", delay, "--predictions", "p.csv", "--report", "r.html"
    result = json.loads(command("run", *INPUT, *options, "--json"))
    cold_start_count = unlabelled_count + delay + 1
    assert result["rows_before_first_label"] == cold_start_count

    is_correct = pd.read_csv("p.csv")[NAMES] == table[NAMES]
    is_majority = table[NAMES].apply(predict_running_majority, delay=delay) == table[NAMES]
    for scores, start in [(result, unlabelled_count), (result["after_first_label"], cold_start_count)]:
        assert scores["global_accuracy"] == pytest.approx(is_correct[start:].all(axis=1).mean())
        assert scores["baselines"]["majority"]["mean_accuracy"] == pytest.approx(is_majority[start:].mean(axis=None))
        for name in NAMES:
            assert scores["classes"][name]["accuracy"] == pytest.approx(is_correct[name][start:].mean())
            assert scores["classes"][name]["majority_accuracy"] == pytest.approx(is_majority[name][start:].mean())

    queue = result["after_first_label"]["classes"]["queue"]
    for text in (command("run", *INPUT, *options), re.sub("<[^>]*>", " ", Path("r.html").read_text())):
        assert re.search(rf"\b{cold_start_count} rows? came before any label", text)
        assert re.search(rf"queue +{queue['rows']} +{queue['accuracy']:.3f} +{queue['majority_accuracy']:.3f}", text)


def test_run_has_no_later_scores_if_every_label_arrives_after_the_last_row(command):
    options = "--delay", ROW_COUNT, "--report", "r.html"
    assert f"{ROW_COUNT} rows came before any label" in command("run", *INPUT, *options)
    scores = json.loads(command("run", *INPUT, *options, "--json"))["after_first_label"]
    assert (scores["rows"], scores["global_accuracy"], scores["classes"]) == (0, None, {})


@pytest.mark.parametrize("file", ["new.csv", "new.jsonl", "new.parquet"])
def test_predict_scores_labels_without_changing_its_output(command, file):
    table = TABLE.assign(urgent=TABLE["urgent"] == "yes")
    MBC().fit(table[["topic"]], table[NAMES]).save("m")
    table.loc[:9, "queue"] = None
    table.loc[10:19, "queue"] = "unseen"
    table.to_csv("new.csv", index=False)
    table.to_json("new.jsonl", orient="records", lines=True)
    table.to_parquet("new.parquet")
    table.drop(columns=NAMES).to_csv("unlabelled.csv", index=False)
    command("predict", "m", "unlabelled.csv", "--proba", "--output", "expected.csv")
    assert "accuracy" not in command.stderr

    assert command("predict", "m", file, "--proba") == Path("expected.csv").read_bytes().decode()
    predictions = pd.read_csv("expected.csv")
    for name in NAMES:
        labels = table[name].dropna()
        accuracy = accuracy_score(labels, predictions[name][labels.index])
        majority = DummyClassifier().fit(labels, labels).score(labels, labels)
        assert re.search(rf"{name} +{len(labels)} +{accuracy:.3f} +{majority:.3f}", command.stderr)
    is_correct = (predictions[NAMES] == table[NAMES]) | table[NAMES].isna()
    assert f"global accuracy {is_correct.all(axis=1).mean():.3f}" in command.stderr
