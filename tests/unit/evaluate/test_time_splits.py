import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import TimeSeriesSplit

from mbc_stream import evaluate

ROW_COUNT = 120
RNG = np.random.default_rng(0)
OPENED = pd.Timestamp("2024-03-01") + pd.to_timedelta(RNG.integers(0, 3, ROW_COUNT).cumsum(), "h")
TABLE = pd.DataFrame({"opened": OPENED, "closed": OPENED + pd.to_timedelta(RNG.integers(0, 12, ROW_COUNT), "h")})
Y = pd.DataFrame({"queue": RNG.choice(["billing", "support"], ROW_COUNT)})


def to_lists(splits):
    return [(list(train), list(test)) for train, test in splits]


@pytest.mark.parametrize("delay", [0, 7])
@pytest.mark.parametrize("time", [None, "opened"])
@pytest.mark.parametrize("table", [TABLE, TABLE.to_dict("list"), TABLE.to_dict("records"), pl.from_pandas(TABLE)])
def test_row_delay_equals_the_gap_of_scikit_learn(table, time, delay):
    expected = TimeSeriesSplit(4, gap=delay).split(TABLE)
    assert to_lists(evaluate.split_by_time(table, Y, 4, delay, time=time)) == to_lists(expected)


@pytest.mark.parametrize("options", [{"delay": datetime.timedelta(hours=5)}, {"label_time": "closed"}])
def test_unsorted_rows_train_on_exactly_the_labels_that_had_arrived(options):
    table = TABLE.sample(frac=1, random_state=0, ignore_index=True)
    ordered = table.sort_values("opened", kind="stable")
    arrival_times = ordered["opened"] + options["delay"] if "delay" in options else ordered["closed"]
    expected = []
    for earlier, test in TimeSeriesSplit(5).split(ordered):
        has_arrived = arrival_times.iloc[earlier] <= ordered["opened"].iloc[test].min()
        expected.append((has_arrived.index[has_arrived], ordered.index[test]))
    assert to_lists(evaluate.split_by_time(table, Y, time="opened", **options)) == to_lists(expected)


def test_row_without_a_label_time_is_in_no_fold():
    table = TABLE.assign(closed=TABLE["closed"].mask(TABLE.index % 3 == 0))
    splits = evaluate.split_by_time(table, Y, time="opened", label_time="closed")
    assert {row % 3 for split in splits for rows in split for row in rows} == {1, 2}


def test_row_without_a_valid_time_stays_after_the_previous_row(caplog):
    X = {"opened": [None, "2024-01-02", "2024-01-03", "unknown", "2024-01-01", None]}
    assert to_lists(evaluate.split_by_time(X, Y[:6], 2, time="opened")) == [([4, 5], [0, 1]), ([4, 5, 0, 1], [2, 3])]
    assert len(caplog.records) == 1


def test_fold_without_training_rows_is_skipped_with_a_warning(caplog):
    assert [len(train) for train, _ in evaluate.split_by_time(TABLE, Y, 5, delay=40)] == [20, 40, 60]
    assert len(caplog.records) == 1


def test_fold_with_only_unlabelled_training_or_test_rows_is_skipped():
    labels = Y.copy()
    labels.loc[(Y.index < 30) | (Y.index >= 100), "queue"] = None
    assert [test[0] for _, test in evaluate.split_by_time(TABLE, labels)] == [40, 60, 80]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": ROW_COUNT}, "folds"),
        ({"delay": ROW_COUNT}, "delay=120"),
        ({"delay": -1}, "delay"),
        ({"label_time": "closed"}, "needs time"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        evaluate.split_by_time(TABLE, Y, **options)
