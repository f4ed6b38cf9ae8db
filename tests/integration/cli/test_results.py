"""What `run` and `predict` write and print, against pandas and scikit-learn."""

import datetime
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_recall_fscore_support

from mbc_stream import MBC, evaluate
from tests.helpers import make_ticket_rows, to_columns

ROWS = 400
X, Y = to_columns(make_ticket_rows(ROWS))
RNG = np.random.default_rng(0)
OPENED = pd.Timestamp("2024-03-01") + pd.to_timedelta(RNG.integers(0, 200, ROWS).cumsum(), "min")
TABLE = pd.DataFrame({"id": [f"9{number:018}" for number in RNG.permutation(ROWS)], "opened": OPENED} | X | Y)
TABLE["fails"] = np.where(RNG.random(ROWS) < 0.05, "yes", "no")
CLOSED = OPENED + pd.to_timedelta(RNG.integers(0, 3000, ROWS), "min")
NAMES = ["urgent", "queue", "fails"]  # not in the order of the alphabet, which the model's codes follow
RUN = ("run", "a.csv", "--classes", ",".join(NAMES))


@pytest.fixture(autouse=True)
def table(command):
    TABLE.to_csv("a.csv", index=False)


def read_table(path):
    return pd.read_csv(path, dtype=dict.fromkeys(["id", *NAMES], str))


def test_value_scores_and_coverage_match_the_written_predictions(command):
    TABLE.assign(queue=TABLE["queue"].mask(RNG.random(ROWS) < 0.2)).to_csv("a.csv", index=False)
    Path("costs.json").write_text('{"urgent": {"true": {"false": 4}}}')
    options = "--costs", "costs.json", "--predictions", "p.csv", "--probability", "--delay", 3, "--json"
    result = json.loads(command(*RUN, *options, "--report", "r.html"))
    truths = read_table("a.csv")[NAMES]
    written = read_table("p.csv")
    for name in NAMES:
        y_true = truths[name].dropna()
        y_pred = written[name].fillna("none")[y_true.index]
        values = pd.DataFrame(result["classes"][name]["values"], dtype=object)
        expected = precision_recall_fscore_support(y_true, y_pred, labels=list(values["value"]), zero_division=np.nan)
        found = values[["precision", "recall", "rows"]].to_numpy(float).T
        np.testing.assert_allclose(found, [expected[0], expected[1], expected[3]])
        assert result["classes"][name]["accuracy"] == pytest.approx((y_true == y_pred).mean())

    is_correct = (truths == written[NAMES]).astype(float).mask(truths.isna())
    assert len(result["coverage"]) > 10
    for cut in result["coverage"]:
        answered = is_correct[written["probability"].fillna(0) >= cut["probability"]]
        expected = [cut["probability"], len(answered) / ROWS, answered.min(axis=1).mean(), answered.mean(axis=1).mean()]
        assert list(cut.values()) == pytest.approx(expected)

    costly = (truths["urgent"] == "True") & (written["urgent"] == "False")
    assert result["mean_cost"] == pytest.approx(((1 - is_correct).sum().sum() + 3 * costly.sum()) / ROWS)
    assert f"A row costs <b>{result['mean_cost']:.3f}</b>" in Path("r.html").read_text()


def test_low_recall_is_reported_despite_high_accuracy(command):
    failures = (TABLE["fails"] == "yes").sum()
    printed = command(*RUN, "--report", "r.html")
    for text in (printed, Path("r.html").read_text()):
        assert f"All {failures} rows where fails is yes were missed." in text
    assert re.search(rf"\n +yes +{failures} +\S+ +0\.000\n", printed)


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_kept_columns_are_exact_and_change_no_prediction(command, ending):
    typed = TABLE.astype({"id": int})
    typed.to_parquet("a.parquet")
    typed.to_json("a.jsonl", orient="records", lines=True, date_format="iso")
    arguments = "run", f"a.{ending}", *RUN[2:], "--delay", 30, "--probability"
    command(*arguments, "--predictions", "plain.csv")
    command(*arguments, "--predictions", "kept.csv", "--keep", "id,minutes,opened", "--save", "m")
    kept = read_table("kept.csv")
    assert kept["id"].equals(TABLE["id"])
    assert kept.drop(columns=["id", "minutes", "opened"]).equals(read_table("plain.csv"))
    command(*arguments, "--predictions", "dropped.csv", "--keep", "id", "--drop", "id")
    assert read_table("dropped.csv")["id"].equals(TABLE["id"])

    command("predict", "m", f"a.{ending}", "--keep", "id", "--probability", "--proba", "--output", "p.csv")
    predicted = read_table("p.csv")
    assert predicted["id"].equals(TABLE["id"])
    marginals = np.array([[row[f"{name}={row[name]}"] for name in NAMES] for _, row in predicted.iterrows()])
    assert (predicted["probability"] <= marginals.min(axis=1) + 1e-9).all()
    assert (predicted["probability"] >= 1 - (1 - marginals).sum(axis=1) - 1e-9).all()


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ("--delay 90min", {"delay": datetime.timedelta(minutes=90)}),
        ("--delay 1.5d --time opened", {"delay": datetime.timedelta(hours=36)}),
        ("--label-time closed", {"label_time": "closed"}),
    ],
)
def test_time_delays_match_the_library(command, options, keywords):
    table = TABLE.drop(columns="id").astype({"urgent": str, "flag": float})
    if "label_time" in keywords:
        table.insert(0, "closed", CLOSED)
    table.to_csv("a.csv", index=False, date_format="%m/%d/%Y %I:%M %p")
    command(*RUN, *options.split(), "--predictions", "p.csv", "--proba", "--report", "r.html", "--save", "m")
    features = table.drop(columns=NAMES)
    outcome = evaluate.test_then_train(MBC(), features, table[NAMES], time="opened", probabilities=True, **keywords)
    np.testing.assert_allclose(read_table("p.csv")["probability"], outcome.probabilities)
    assert "closed" not in MBC.load("m").features
    assert ">2024-03-01</text>" in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--delay 2h --drop opened", "name that column with --time"),
        ("--delay 2h --time opend", "Did you mean 'opened'"),
        ("--delay 2h --time topic", "neither a time"),
        ("--delay 2h --time opened --drop opened", "cannot be a class or be dropped"),
        ("--delay 2h --label-time opened", "not both"),
        ("--label-time opened", "name that column with --time"),
        ("--keep id", "--predictions"),
        ("--keep queue --predictions p.csv", "the prediction has that name"),
    ],
)
def test_conflicting_options_are_rejected(command, options, message):
    assert message in command(*RUN, *options.split())


@pytest.mark.parametrize("delay", ["-1", "1.5", "3 months", "1M", "h"])
def test_invalid_delay_is_a_usage_error(command, delay):
    assert command(*RUN, "--delay", delay) == 2
    assert "12h" in command.stderr
