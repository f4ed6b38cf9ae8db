"""The measures against hand-computed examples, scikit-learn and river."""

import itertools
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
import river.evaluate
import river.metrics
import river.utils
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from mbc_stream import MBC, Network, datasets, evaluate, metrics
from tests.helpers import make_ticket_rows, to_columns

# P(a, b) is 0.1, 0.3 for a = 0; 0.05, 0.35 for a = 1; 0.15, 0.05 for a = 2. c is independent, with 0.8 and 0.2.
TABLES = {"a": [0.4, 0.4, 0.2], "b": [[0.25, 0.75], [0.125, 0.875], [0.75, 0.25]], "c": [0.8, 0.2]}
NETWORK = Network("abc", {"a": [0, 1, 2], "b": [0, 1], "c": [0, 1]}, {"b": ["a"]}, TABLES)
SQUARES = 0.1**2 + 0.3**2 + 0.05**2 + 0.35**2 + 0.15**2 + 0.05**2


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("global_accuracy", 0),
        ("mean_accuracy", 1 / 3),
        ("component_accuracy", 1 / 2),
        ("hamming_loss", 2 / 3),
        ("global_brier", SQUARES * 0.68 - 2 * 0.12 + 1),
        ("mean_brier", ((0.16 + 0.16 + 0.64) + 2 * 0.49 + 2 * 0.04) / 3),
        ("component_brier", ((SQUARES - 2 * 0.15 + 1) + 0.08) / 2),
        ("calibrated_brier", (0.8 + 0.7 + 0.2) / 3),
        ("global_rank", 2 / 11),
        ("mean_rank", (1 + 1 + 0) / 3),
        ("component_rank", (2 / 5 + 0) / 2),
        ("log_loss", -math.log(0.2 * 0.3 * 0.8) / 3),
        ("global_log_loss", -math.log(0.12)),
    ],
)
def test_measure_equals_hand_computed_value(name, expected):
    """The prediction is (1, 1, 0). The second row has no labels."""
    scores = evaluate.score(MBC(network=NETWORK), [{}, {}], [{"a": 2, "b": 0, "c": 0}, {}], [name])
    assert scores[name] == pytest.approx(expected)


def test_missing_labels_are_marginalized_and_ties_count_half():
    scores = evaluate.score(
        MBC(network=NETWORK), [{}], [{"a": 0, "b": None}], ["global_brier", "global_rank", "mean_rank"]
    )
    assert list(scores.values()) == pytest.approx([0.36 + 0.16 + 0.04, 0.25, 0.25])


def test_confusion_measures_equal_hand_computed_values():
    Y = {"a": list("xxyz"), "b": [1, 1, 0, 0]}
    predicted = {"a": list("xyyy"), "b": [1, 0, 0, 0]}
    assert metrics.Precision("macro")(Y, predicted) == pytest.approx(((1 + 1 / 3 + 0) / 3 + 1) / 2)
    assert metrics.Recall("micro")(Y, predicted) == pytest.approx((2 / 3 + 1) / (4 / 3 + 2))
    for average in ("macro", "micro"):
        assert metrics.Accuracy(average)(Y, predicted) == pytest.approx((8 / 12 + 3 / 4) / 2)
    assert metrics.FBeta("micro", beta=2)(Y, predicted) == pytest.approx(5 * (5 / 3) / (4 * 10 / 3 + 7 / 3))
    assert metrics.Recall("macro", positive={"b": 0})(Y, predicted) == pytest.approx((1.5 / 3 + 1) / 2)


def test_ranking_measures_equal_hand_computed_values():
    """In order of score the labels are absent, present, missing, absent and present."""
    Y = [dict(zip("vwxyz", ["no", "yes", None, "no", "yes"], strict=True))]
    probabilities = {
        name: {"yes": [p], "no": [1 - p]} for name, p in zip("vwxyz", [0.9, 0.8, 0.7, 0.6, 0.5], strict=True)
    }
    expected = {"one_error": 1, "coverage": 3, "ranking_loss": 3 / 4, "is_error": 1, "margin_loss": 3}
    expected |= {"average_precision": (1 / 2 + 2 / 4) / 2, "ranking_error": (4 + 1 + 1 + 4) / 20}
    assert {name: metrics.named(name)(Y, probabilities) for name in expected} == pytest.approx(expected)


@given(st.integers(0, 10**6))
def test_multi_label_measures_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    Y = rng.random((40, 4)) < 0.4
    Y[0] = True  # Every class needs both values.
    Y[1] = False
    scores = rng.random((40, 4)).round(1)
    w = rng.random(40)
    predicted = scores > 0.5
    predicted[~Y.any(axis=1), 0] = True  # scikit-learn scores two empty sets as it does any other division by zero.
    probabilities = {f"y{i}": {True: column, False: 1 - column} for i, column in enumerate(scores.T)}
    sklearn_options = {"zero_division": 0, "sample_weight": w}
    expected = {
        "global_accuracy": sk.accuracy_score(Y, predicted, sample_weight=w),
        "hamming_loss": sk.hamming_loss(Y, predicted, sample_weight=w),
        "example_accuracy": sk.jaccard_score(Y, predicted, average="samples", **sklearn_options),
        "coverage": sk.coverage_error(Y, scores, sample_weight=w) - np.average(Y.any(axis=1), weights=w),
        "ranking_loss": sk.label_ranking_loss(Y, scores, sample_weight=w),
        "average_precision": sk.label_ranking_average_precision_score(Y, scores, sample_weight=w),
        "macro_auc": sk.roc_auc_score(Y, scores, average="macro", sample_weight=w),
        "micro_auc": sk.roc_auc_score(Y, scores, average="micro", sample_weight=w),
        "mean_brier": 2 * sk.brier_score_loss(Y.ravel(), scores.ravel(), sample_weight=w.repeat(4)),
    }
    for prefix, average in {"macro": "macro", "micro": "micro", "example": "samples"}.items():
        precision, recall, f1, _ = sk.precision_recall_fscore_support(Y, predicted, average=average, **sklearn_options)
        expected |= {f"{prefix}_precision": precision, f"{prefix}_recall": recall, f"{prefix}_f1": f1}
    for name, value in expected.items():
        measure = metrics.named(name)
        predictions = predicted if measure.prediction_type == "values" else probabilities
        assert measure(Y, predictions, w) == pytest.approx(value), name


@given(st.integers(0, 10**6))
def test_measures_of_a_class_with_several_values_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    y = np.append(range(4), rng.integers(0, 4, 40))
    probabilities = rng.dirichlet(np.ones(4), 44)
    predicted = probabilities.argmax(axis=1)
    assert metrics.FBeta(beta=2)(y, predicted) == pytest.approx(sk.fbeta_score(y, predicted, beta=2, average="macro"))
    expected = {
        "log_loss": sk.log_loss(y, probabilities),
        "mean_brier": sk.brier_score_loss(y, probabilities),
        "macro_auc": sk.roc_auc_score(y, probabilities, multi_class="ovr", average="weighted"),
    }
    actual = {name: metrics.named(name)(y, {"c": probabilities}, classes={"c": range(4)}) for name in expected}
    assert actual == pytest.approx(expected)


def test_the_micro_auc_of_mixed_classes_follows_its_equation():
    rng = np.random.default_rng(0)
    sizes = {"a": 3, "b": 2, "c": 4}
    Y = {name: rng.integers(0, size, 60) for name, size in sizes.items()}
    probabilities = {name: rng.dirichlet(np.ones(size), 60).round(1) for name, size in sizes.items()}
    areas = []
    for a, c in zip(Y["a"], Y["c"], strict=True):
        positive = {"a": a, "b": 1, "c": c}
        y_true = [Y[name] == value for name, value in positive.items()]
        scores = [probabilities[name][:, value] for name, value in positive.items()]
        areas.append(sk.roc_auc_score(np.ravel(y_true), np.ravel(scores)))
    classes = {name: range(size) for name, size in sizes.items()}
    assert metrics.MicroAUC()(Y, probabilities, classes=classes) == pytest.approx(np.mean(areas))


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 2, None])] * 8), min_size=1), st.tuples(*[st.integers(0, 2)] * 4))
def test_global_accuracy_never_exceeds_mean_or_component_accuracy(rows, component_indices):
    Y = np.array([(0,) * 8, *rows], object)[:, :4]
    predicted = np.array([(1,) * 8, *rows], object)[:, 4:]
    components = [[f"y{i}" for i in range(4) if component_indices[i] == group] for group in range(3)]
    global_accuracy = metrics.GlobalAccuracy()(Y, predicted)
    assert global_accuracy <= metrics.MeanAccuracy()(Y, predicted) + 1e-12
    assert global_accuracy <= metrics.ComponentAccuracy(components)(Y, predicted) + 1e-12


@pytest.fixture(scope="module")
def model_and_test_rows():
    """A fitted model, and rows that it has not seen, with a fifth of their labels missing."""
    network = datasets.random_network(4, 5, class_values=2, seed=3)
    rng = np.random.default_rng(0)
    X, Y = network.sample(1000, 0)
    Y = {name: np.where(rng.random(1000) < 0.2, None, column == "v1") for name, column in Y.items()}
    X = pd.DataFrame(X)
    Y = pd.DataFrame(Y)
    return MBC().fit(X[:400], Y[:400]), X[400:], Y[400:]


@pytest.mark.parametrize("name", metrics.NAMES)
def test_stream_rolling_window_and_frames_give_equal_scores(model_and_test_rows, name):
    model, X, Y = model_and_test_rows
    measure = metrics.named(name, lambda: model.network.components)
    method_prefix = {"values": "predict", "marginals": "predict_proba", "posterior": "posterior"}[
        measure.prediction_type
    ]
    rolling = river.utils.Rolling(type(measure), 50, **measure._get_params())
    assert math.isnan(measure.get())
    for x, y in zip(X.to_dict("records"), Y.to_dict("records"), strict=True):
        for metric in (measure, rolling):
            metric.update(y, getattr(model, f"{method_prefix}_one")(x))
    assert measure.get() == pytest.approx(evaluate.score(model, X, Y, [name])[name])
    last_rows = pl.DataFrame(X[-50:].to_dict("list"))
    assert rolling.get() == pytest.approx(measure(Y[-50:], getattr(model, f"{method_prefix}_many")(last_rows)))


@pytest.mark.parametrize("delay", [0, 20])
def test_both_evaluators_agree_with_river_exact_match(delay):
    rows = make_ticket_rows(700)
    names = ["global_accuracy", "global_brier", "macro_auc"]
    combined = river.evaluate.progressive_val_score(
        rows, MBC(), metrics.GlobalAccuracy() + metrics.FBeta(), delay=delay + 1
    )
    *measures, reference = evaluate.progressive_val_score(
        rows, MBC(), [*map(metrics.named, names), river.metrics.multioutput.ExactMatch()], delay
    )
    assert combined.get()[0] == pytest.approx(reference.get()) == measures[0].get()
    assert measures[1].get() < 0.15
    assert measures[2].get() > 0.98
    with pytest.raises(ValueError, match="not compatible"):
        river.evaluate.progressive_val_score(rows, MBC(), metrics.LogLoss())


def test_progressive_validation_equals_test_then_train_with_lag_and_delay():
    rows = make_ticket_rows(300)
    stream_accuracy = evaluate.progressive_val_score(rows, MBC(lag=1), metrics.MeanAccuracy(), delay=10).get()
    batch_accuracy = evaluate.test_then_train(MBC(lag=1), *to_columns(rows), delay=10).mean_accuracy
    # The first 11 rows come before any label. The one evaluator skips them, and the other counts them as wrong.
    assert stream_accuracy * 289 == pytest.approx(batch_accuracy * 300)


def test_mutating_a_dict_after_update_does_not_change_the_score():
    measure = metrics.GlobalAccuracy()
    y = {}
    for value in itertools.islice(itertools.cycle("ab"), 10):
        y["c"] = value
        measure.update(y, {"c": "a"})
    assert measure.get() == 0.5


@pytest.mark.parametrize(
    ("name", "Y", "predicted", "message_pattern"),
    [
        ("global_accuracy", {"a": [1, 2]}, {"a": [1]}, "2 rows of labels, but 1"),
        ("global_accuracy", {"a": [1]}, {"b": [1]}, "labels are for"),
        ("log_loss", {"a": [1]}, {"a": [1]}, "predict_proba_one"),
        ("log_loss", {"a": [1]}, {"a": np.ones((1, 1))}, "classes=model.classes"),
        ("global_brier", {"a": [1]}, [{"a": 1}], "posterior_one"),
        ("example_f1", {"a": ["red"]}, {"a": ["red"]}, "positive="),
        ("mean_acuracy", None, None, "Did you mean 'mean_accuracy'"),
    ],
)
def test_invalid_input_is_rejected(name, Y, predicted, message_pattern):
    with pytest.raises((ValueError, TypeError), match=message_pattern):
        metrics.named(name)(Y, predicted)
