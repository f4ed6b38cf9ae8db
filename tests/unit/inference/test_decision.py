import itertools
import random

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbc_stream import MBC, evaluate
from tests.helpers import (
    enumerate_posterior,
    make_ticket_rows,
    run_prequential,
    to_columns,
)
from tests.unit.inference.oracles import condition_joint, make_random_query


def make_random_costs(values, rng):
    return {actual: {predicted: 5 * rng.random() for predicted in values} for actual in values}


@given(st.integers(0, 10**6), st.booleans())
def test_decision_minimizes_the_expected_cost(seed, has_given):
    network, x, _ = make_random_query(seed, 4, 4, 0.3)
    rng = random.Random(seed)
    labels = {"c3": "v1"} if has_given else {}
    values = network.states["c0"]
    single_costs = make_random_costs(values, rng)
    pair_costs = make_random_costs(list(itertools.product(values, values)), rng)
    joint = condition_joint(network.classes, enumerate_posterior(network, x), labels)

    def compute_risk(predicted):
        return sum(
            p
            * (
                single_costs[actual[0]][predicted[0]]
                + (actual[2] != predicted[2])
                + pair_costs[actual[3], actual[1]][predicted[3], predicted[1]]
            )
            for actual, p in joint.items()
        )

    model = MBC(network=network, loss={"c0": pd.DataFrame(single_costs).T, ("c3", "c1"): pair_costs})
    assert compute_risk(tuple(model.predict_one(x, given=labels).values())) == pytest.approx(
        min(map(compute_risk, joint))
    )


def test_costs_apply_in_streaming_evaluation_and_batch_prediction(tmp_path):
    loss = {"urgent": [[0, 1], [1e4, 0]], "later": {"a": {"b": 2}}}
    rows = [(x, y | {"later": "a"} if i > 5 else y) for i, (x, y) in enumerate(make_ticket_rows(300))]
    model = MBC(loss=loss)
    expected = run_prequential(model, rows)
    without_costs = run_prequential(MBC(), rows)
    assert sum(y["urgent"] for y in expected[1:]) > sum(y["urgent"] for y in without_costs[1:]) + 20

    result = evaluate.test_then_train(MBC(loss=loss), *map(list, zip(*rows, strict=True)))
    assert result.predictions[7:] == expected[7:]

    model.save(tmp_path / "model")
    X, _ = to_columns(rows[::-1])
    from_frame = MBC.load(tmp_path / "model").predict_many(X)
    assert list(from_frame["urgent"]) == [model.forecast_one(x).y["urgent"] for x, _ in rows[::-1]]


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ({"quue": {}}, "no class 'quue'"),
        ({"queue": [[0, 1], [2, 0]]}, "none of its values"),
        ({"queue": {"billing": {"support": -1}}}, "not negative"),
        ({"queue": 3}, "must be like"),
        ({"queue": {}, ("queue", "urgent"): {}}, "twice"),
        ({("queue", "urgent"): {"billing": {"support": 1}}}, "tuples of 2"),
    ],
)
def test_invalid_loss_is_rejected(loss, message):
    with pytest.raises(ValueError, match=message):
        MBC(loss=loss).fit(*to_columns(make_ticket_rows(10)))
