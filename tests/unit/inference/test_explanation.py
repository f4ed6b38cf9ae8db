import math
import random

import numpy as np
import pytest

from mbc_stream import MBC, datasets
from mbc_stream.preprocessing.values import WordFeature
from tests.helpers import (
    make_ticket_rows,
    train_model,
)


@pytest.mark.parametrize("options", [{}, {"discriminative": False}, {"lag": 1}, {"loss": "hamming"}], ids=str)
def test_contributions_sum_to_the_log_odds(options):
    rows = list(datasets.DriftingStream(concepts=1, length=1020, seed=2))
    model = train_model([(x | {"level": i % 7}, y) for i, (x, y) in enumerate(rows[:1000])], **options)
    for i, (x, _) in enumerate(rows[1000:]):
        x = dict(list(x.items())[i % 4 :]) | {"level": 1.5}
        y = model.predict_one(x)
        for name, explanation in model.explain_one(x).items():
            odds = model.probability_one(x, y) / model.probability_one(x, y | {name: explanation.rival})
            assert explanation.value == y[name] != explanation.rival
            assert [sum(explanation.values()), explanation.score] == pytest.approx([math.log(odds)] * 2, abs=1e-4)


def test_decisive_feature_has_the_largest_contribution():
    explanation = train_model(make_ticket_rows(500)).explain_one({"topic": "invoice", "minutes": 90, "noise": 0.3})
    strongest = [next(name for name in evidence if name != "(similar rows)") for evidence in explanation.values()]
    assert strongest == ["topic", "minutes"]


def test_repeated_word_has_one_contribution():
    rng = random.Random(0)
    topics = [rng.choice(["invoice", "crash"]) for _ in range(600)]
    model = train_model(
        [({"text": f"about the {topic} number {i}"}, {"topic": topic}) for i, topic in enumerate(topics)]
    )
    explanation = model.explain_one({"text": "Crash after the crash"})["topic"]
    assert explanation[WordFeature("text", "crash")] > 0
    assert sum(explanation.values()) == pytest.approx(explanation.score, abs=1e-4)


def test_xor_features_have_the_highest_importance():
    X = np.random.default_rng(0).normal(size=(4020, 6))
    model = MBC().fit(X[20:], (X[20:, 1] > 0) ^ (X[20:, 4] > 0))
    importances = {name: column.importance for name, column in model.columns.items()}
    assert min(importances.pop(1), importances.pop(4)) > 3 * max(importances.values())
    for row in X[:20].tolist():
        explanation = model.explain_one(dict(enumerate(row)))["y0"]
        assert sum(explanation.values()) == pytest.approx(explanation.score, abs=1e-4)
