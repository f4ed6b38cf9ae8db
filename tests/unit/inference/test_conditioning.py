"""Forecasts and explanations with given labels agree with the posterior."""

import math

import pytest

from tests.helpers import make_ticket_rows, train_model

X = {"topic": "crash", "minutes": 59.0}


@pytest.fixture
def model():
    return train_model(make_ticket_rows(200))


@pytest.mark.parametrize("given", [{}, {"queue": "billing"}, {"queue": "unseen"}])
def test_forecast_one_matches_the_separate_queries(model, given):
    y, probability, marginals = model.forecast_one(X, given=given)
    assert y == model.predict_one(X, given=given)
    assert probability == pytest.approx(model.probability_one(X, y, given=given))
    for name, expected in model.predict_proba_one(X, given=given).items():
        assert marginals[name] == pytest.approx(expected)


def test_forecast_many_matches_forecast_one(model):
    given = [{"queue": value} for value in ("billing", None, "unseen")]
    predictions, probabilities = model.forecast_many([X] * 3, given=given)
    expected = [model.forecast_one(X, given=labels) for labels in given]
    assert predictions == [forecast.y for forecast in expected]
    assert probabilities == pytest.approx([forecast.probability for forecast in expected])


def test_explanation_scores_are_log_odds_at_the_conditional_prediction(model):
    y = model.predict_one(X, given={"queue": "billing"})
    explanations = model.explain_one(X, given={"queue": "billing"})
    assert {name: explanation.value for name, explanation in explanations.items()} == y
    for name, explanation in explanations.items():
        odds = model.probability_one(X, y) / model.probability_one(X, y | {name: explanation.rival})
        assert explanation.score == pytest.approx(math.log(odds))


def test_explanation_omits_a_class_with_an_unseen_given_value(model):
    assert list(model.explain_one(X, given={"queue": "unseen"})) == ["urgent"]


def test_unseen_given_value_is_logged_once_with_its_near_match(model, caplog):
    caplog.clear()
    model.predict_one(X, given={"queue": "BILING"})
    model.predict_many([X], given=[{"queue": "BILING"}])
    (record,) = caplog.records
    assert record.args == ("queue", "BILING", "Did you mean 'billing'?")
