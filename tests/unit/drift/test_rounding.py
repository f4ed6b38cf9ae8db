"""Rounding noise is not drift, but a small real change is."""

import numpy as np
import pytest

from mbc_stream import MBC, evaluate

ROW_COUNT = 6000
CHANGE_ROW = 2500
RATES = np.array([0.1, 0.2, 0.3, 0.4, 0.7])
VALUES = {
    "constant": [0.1],
    "binary": [0.1, 0.7],
    "discrete": RATES,
    "negative": -RATES,
    "tiny": RATES * 1e-20,
    "large_integers": RATES * 1e12,
    "huge": RATES * 1e25,
    "thirds": np.arange(1, 12) / 3,
    "continuous": np.random.default_rng(0).normal(size=ROW_COUNT),
}


def round_to_float32(numbers):
    return numbers.astype(np.float32).astype(float)


def round_to_seven_digits(numbers):
    return np.array([float(f"{number:.7g}") for number in numbers])


def run_stream(before, after, labels):
    """Return a model that has watched and learned a column which switches from `before` to `after`."""
    model = MBC(discriminative=False)
    column = np.concatenate([before[:CHANGE_ROW], after[CHANGE_ROW:]])
    evaluate.test_then_train(model, {"value": column}, {"label": labels}, watch=True)
    return model


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("round_numbers", [round_to_float32, round_to_seven_digits])
@pytest.mark.parametrize("name", VALUES)
def test_rounding_raises_no_event(name, round_numbers, is_reversed):
    rng = np.random.default_rng(1)
    exact = rng.choice(VALUES[name], ROW_COUNT)
    labels = (exact > np.median(exact)) ^ (rng.random(ROW_COUNT) < 0.2)
    columns = [exact, round_numbers(exact)]
    if is_reversed:
        columns.reverse()
    assert run_stream(*columns, labels).drifts == []


@pytest.mark.parametrize(
    ("values", "shift"),
    [([0.1], 1e-4), (RATES, 1e-3), ([1_700_000_000], 1), (1_700_000_000 + np.arange(4), 1), ([1e9, 1e9 + 0.25], 0.25)],
)
def test_small_real_shift_raises_an_event(values, shift):
    rng = np.random.default_rng(1)
    column = rng.choice(values, ROW_COUNT)
    events = run_stream(column, column + shift, rng.random(ROW_COUNT) < 0.5).drifts
    assert events
    assert events[0].row > CHANGE_ROW


@pytest.mark.parametrize("ids", [[2**24, 2**24 + 1], [0, 10**9, 10**9 + 1], [1_700_000_000 + 30 * i for i in range(4)]])
def test_large_integers_stay_distinct(ids):
    indices = np.random.default_rng(1).integers(len(ids), size=300)
    model = MBC(discriminative=False).fit({"id": np.array(ids)[indices]}, {"index": indices})
    assert [model.predict_one({"id": value})["index"] for value in ids] == list(range(len(ids)))
