import copy

import pytest
import river.evaluate
from river import base, compose, preprocessing, utils

from mbc_stream import MBC, evaluate, metrics
from tests.helpers import make_ticket_rows, serialize_model

ROWS = make_ticket_rows(300)


class UrgentRate(base.Transformer):
    """A step that learns from the labels."""

    _supervised = True

    def __init__(self):
        self.rate = 0.0

    def learn_one(self, x, y):
        self.rate += (y["urgent"] - self.rate) / 10

    def transform_one(self, x):
        return x | {"rate": self.rate}


def halve_in_place(x):
    x["minutes"] /= 2
    return x


def halve(x):
    return halve_in_place(dict(x))


def make_measures():
    return [metrics.MeanAccuracy(), metrics.LogLoss(), utils.Rolling(metrics.GlobalBrier, window_size=100)]


def get_scores(measures):
    return [measure.get() for measure in measures]


def make_flat_pipeline(model):
    return compose.Pipeline(compose.Select("minutes", "noise"), preprocessing.StandardScaler(), UrgentRate(), model)


def make_nested_pipeline(model):
    inner = compose.Pipeline(preprocessing.StandardScaler(), compose.Pipeline(UrgentRate(), model))
    return compose.Pipeline(compose.Select("minutes", "noise"), inner)


def run_reference_loop(model, delay):
    """Run the steps of `make_flat_pipeline` explicitly, and return the measures."""
    scaler = preprocessing.StandardScaler()
    urgent_rate = UrgentRate()
    measures = make_measures()
    rows = [({"minutes": x["minutes"], "noise": x["noise"]}, y) for x, y in ROWS]
    served_predictions = []
    for i in range(len(rows) + delay):
        if i < len(rows):
            x = urgent_rate.transform_one(scaler.transform_one(rows[i][0]))
            served_predictions.append(
                (model.previous, model.predict_one(x), model.predict_proba_one(x), model.posterior_one(x))
            )
        if i >= delay:
            x, y = rows[i - delay]
            previous, *predictions = served_predictions[i - delay]
            for measure, prediction in zip(measures, predictions, strict=True):
                if prediction:
                    measure.update(y, prediction)
            scaler.learn_one(x)
            model.learn_one(urgent_rate.transform_one(scaler.transform_one(x)), y, previous=previous)
            urgent_rate.learn_one(x, y)
    return measures


@pytest.mark.parametrize("make_pipeline", [make_flat_pipeline, make_nested_pipeline])
@pytest.mark.parametrize(("delay", "lag"), [(0, 0), (7, 0), (0, 1), (7, 2)])
def test_pipeline_with_stateful_steps_matches_reference_loop(make_pipeline, delay, lag):
    model = MBC(lag=lag)
    reference_model = MBC(lag=lag)
    measures = evaluate.progressive_val_score(ROWS, make_pipeline(model), make_measures(), delay)
    assert get_scores(measures) == pytest.approx(get_scores(run_reference_loop(reference_model, delay)))
    assert model.rows == len(ROWS)
    assert model.previous == reference_model.previous


def test_transformer_union_matches_river_evaluator():
    def make_pipeline(model):
        scaled = compose.Select("minutes") | preprocessing.StandardScaler()
        return (scaled + compose.Select("topic")) | model

    river_measure = river.evaluate.progressive_val_score(ROWS, make_pipeline(MBC(lag=1)), metrics.MeanAccuracy())
    measures = evaluate.progressive_val_score(ROWS, make_pipeline(MBC(lag=1)), make_measures())
    assert measures[0].get() == river_measure.get() > 0.85


def test_steps_that_learn_during_prediction_see_each_row_once():
    scaler = preprocessing.StandardScaler()
    with compose.learn_during_predict():
        evaluate.progressive_val_score(ROWS, compose.Select("minutes") | scaler | MBC(), make_measures())
    assert scaler.counts["minutes"] == len(ROWS)


def test_mutating_step_runs_once_and_leaves_input_rows_unchanged():
    rows = copy.deepcopy(ROWS)
    model = MBC()
    reference_model = MBC()
    evaluate.progressive_val_score(rows, compose.Pipeline(halve_in_place, model), make_measures())
    evaluate.progressive_val_score(ROWS, compose.Pipeline(halve, reference_model), make_measures())
    assert serialize_model(model) == serialize_model(reference_model)
    assert rows == ROWS
