import collections
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbc_stream import MBC, evaluate
from tests.helpers import make_ticket_rows, serialize_model, to_columns, train_model

ROWS = [
    (x | {f"word {i % 40}": 1}, y | {"late": i % 3 if i > 90 else None})
    for i, (x, y) in enumerate(make_ticket_rows(150))
]


@given(st.integers(0, 160), st.integers(0, 2), st.sets(st.integers(1, 149), max_size=6))
def test_row_delay_matches_row_loop(delay, lag, cuts):
    reference_model = MBC(lag=lag, window=50)
    expected_predictions = []
    lagged_labels = []
    for i in range(len(ROWS) + delay):
        if i < len(ROWS):
            expected_predictions.append(reference_model.predict_one(ROWS[i][0]))
            lagged_labels.append(reference_model.previous)
        if i >= delay:
            reference_model.learn_one(*ROWS[i - delay], previous=lagged_labels[i - delay])
    model = MBC(lag=lag, window=50)
    baselines = evaluate.Baselines()
    blocks = [tuple(map(list, zip(*ROWS[a:b], strict=True))) for a, b in itertools.pairwise([0, *sorted(cuts), 150])]
    outcomes = list(evaluate.follow(model, blocks, delay))
    predictions = [
        {k: v for k, v in row.items() if v is not None} for outcome in outcomes for row in outcome.predictions
    ]
    assert predictions == expected_predictions
    assert model.forecast_one(ROWS[0][0]) == reference_model.forecast_one(ROWS[0][0])

    majority = [
        int(code) for outcome in outcomes for code in baselines.predict_batch(outcome)["majority"].guesses[:, 0]
    ]
    for i, code in list(enumerate(majority))[delay + 1 :]:
        counts = collections.Counter(y["queue"] for _, y in ROWS[: i - delay])
        assert counts[model.classes["queue"][code]] == max(counts.values())


@pytest.mark.parametrize("as_columns", [False, True])
def test_int_beyond_float_range_is_learned_equally_in_frame_and_row(as_columns):
    rows = [({"a": 10**400 if i == 5 else i}, {"c": i % 2}) for i in range(10)]
    model = MBC()
    model.learn_many(*(to_columns(rows) if as_columns else zip(*rows, strict=True)))
    assert serialize_model(model) == serialize_model(train_model(rows))
