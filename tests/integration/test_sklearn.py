import numpy as np
import pandas as pd
import pytest
from river import drift
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from mbc_stream import MBC, evaluate, learners, metrics
from mbc_stream.sklearn import MBCClassifier, scorer
from tests.helpers import make_ticket_rows, to_columns

X, Y = map(pd.DataFrame, to_columns(make_ticket_rows(300)))
EXCEPTIONS = dict.fromkeys(
    ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"],
    "A weight counts in the parameters only. Repeated rows would count in the bins and the tests of independence too.",
)


def test_sklearn_estimator_checks_pass():
    """One check expects each class's most probable value."""
    results = check_estimator(MBCClassifier(loss="hamming"), on_fail=None, on_skip=None)
    failed = {r["check_name"]: str(r["exception"])[:300] for r in results if r["status"] == "failed"}
    assert failed.keys() == EXCEPTIONS.keys(), failed


def test_predictions_match_mbc_with_sorted_classes():
    classifier = MBCClassifier().fit(X, Y)
    model = MBC().fit(X, Y)
    assert classifier.predict(X).tolist() == model.predict_many(X).to_numpy().tolist()
    assert [values.tolist() for values in classifier.classes_] == [["billing", "support"], [False, True]]
    assert classifier.predict_proba(X)[0] == pytest.approx(model.predict_proba_many(X)["queue"][["billing", "support"]])
    assert classifier.score(X, Y) == evaluate.score(model, X, Y)["global_accuracy"]
    assert scorer("log_loss")(classifier, X, Y.to_numpy()) == -metrics.LogLoss()(Y, model.predict_proba_many(X))


def test_partial_fit_matches_learn_many():
    classifier = MBCClassifier()
    model = MBC()
    for start in range(0, 300, 100):
        classifier.partial_fit(X[start : start + 100], Y[start : start + 100])
    model.learn_many(X, Y)
    assert classifier.predict(X).tolist() == model.predict_many(X).to_numpy().tolist()


def test_classifier_works_in_pipeline_grid_search_and_cross_validation():
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["topic", "minutes"])), MBCClassifier())
    search = GridSearchCV(
        pipeline, {"mbcclassifier__loss": ["zero_one", "hamming"]}, scoring=scorer("mean_accuracy"), cv=2
    )
    scores = cross_validate(
        search,
        X,
        Y.astype(str),
        cv=2,
        scoring={n: scorer(n) for n in ("macro_auc", "global_brier")},
        error_score="raise",
    )
    assert scores["test_macro_auc"].min() > 0.95 and -0.2 < scores["test_global_brier"].min() < 0


def test_sparse_bag_of_words_is_accepted():
    texts = [f"{topic} word{i % 50} the" for i, topic in enumerate(X["topic"])]
    pipeline = make_pipeline(CountVectorizer(), MBCClassifier()).fit(texts, Y["queue"])
    assert np.array_equal(pipeline.predict(texts), Y["queue"])


def test_grid_search_sets_learner_options():
    learner = learners.KDependence(classes_per_feature=1)
    search = GridSearchCV(MBCClassifier(learner), {"learner__k": [0, 2]}, cv=KFold(2), error_score="raise").fit(X, Y)
    best = search.best_estimator_.model_.learner
    assert (best.k, best.classes_per_feature, learner.k) == (search.best_params_["learner__k"], 1, 1)
    with pytest.raises(ValueError, match="k must be"):
        MBCClassifier(learner).set_params(learner__k=-1)


@pytest.mark.parametrize("frame_type", [pd.DataFrame, np.asarray])
@pytest.mark.parametrize("values", [[0, 1, 2], [0.0, 1.0, 2.0], ["a", "b", "c"]], ids=str)
def test_declared_classes_have_their_columns_before_they_are_seen(frame_type, values):
    features = frame_type(X[["minutes"]])
    y = np.where(Y["urgent"], values[2], values[0])
    classifier = MBCClassifier().partial_fit(features, y, classes=np.array(values[::-1]))
    classifier.partial_fit(features, y)
    undeclared = MBCClassifier().partial_fit(features, y).partial_fit(features, y)
    assert classifier.classes_.tolist() == values
    assert np.array_equal(
        classifier.predict_proba(features), np.insert(undeclared.predict_proba(features), 1, 0, axis=1)
    )
    assert log_loss(y, classifier.predict_proba(features), labels=classifier.classes_) < 0.3

    for _ in range(5):
        classifier.partial_fit(features, np.full(len(y), values[1]))
    assert classifier.predict_proba(features).argmax(axis=1).tolist() == [1] * len(y)
    assert classifier.fit(features, y).classes_.tolist() == [values[0], values[2]]


@pytest.mark.parametrize(
    "classes", [[["sales", "billing"], [False, True]], {"queue": np.array(["sales"])}], ids=["list", "dict"]
)
def test_each_output_takes_its_own_classes_in_any_call(classes):
    classifier = MBCClassifier().partial_fit(X, Y).partial_fit(X, Y[["urgent", "queue"]], classes=classes)
    assert [values.tolist() for values in classifier.classes_] == [["billing", "sales", "support"], [False, True]]
    assert [table.shape for table in classifier.predict_proba(X)] == [(300, 3), (300, 2)]


@pytest.mark.parametrize(("output_count", "expected"), [(3, [0, 1]), (2, [0, 1, 2])])
def test_one_list_of_classes_names_the_columns_of_an_indicator_or_else_the_values_of_all(output_count, expected):
    classifier = MBCClassifier().partial_fit(X, np.zeros((300, output_count), int), classes=[0, 1, 2])
    assert [values.tolist() for values in classifier.classes_] == [expected] * output_count


@pytest.mark.parametrize(
    ("classes", "message"), [([["a"]], "each of the 2 columns"), ({"qeue": ["a"]}, "'queue'"), (3, "not 3")]
)
def test_mismatched_classes_are_rejected_before_learning(classes, message):
    classifier = MBCClassifier().partial_fit(X, Y)
    with pytest.raises(ValueError, match=message):
        classifier.partial_fit(X, Y, classes=classes)
    assert classifier.model_.rows == len(X)


def test_lag_detector_and_threshold_reach_the_model():
    classifier = clone(MBCClassifier(lag=1, detector=drift.ADWIN(delta=0.01), threshold=9)).partial_fit(X, Y)
    model = MBC(lag=1, detector=drift.ADWIN(delta=0.01), threshold=9)
    model.learn_many(X, Y)
    assert (classifier.model_.lag, classifier.model_.detector.delta, classifier.model_.threshold) == (1, 0.01, 9)
    assert classifier.predict_proba(X)[1] == pytest.approx(model.predict_proba_many(X)["urgent"].sort_index(axis=1))
