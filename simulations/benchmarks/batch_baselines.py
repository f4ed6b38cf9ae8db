"""Batch models as baselines, either fitted once or refitted periodically on a stream."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.svm import LinearSVC

from ..streams import WARM_UP_ROW_COUNT, BenchmarkStream

_MAX_LABEL_VECTORS = 300  # Above this count, one model is fitted per class.
_FIRST_FIT_ROW_COUNT = 25
_MAX_REFIT_INTERVAL_ROWS = 2000

# Takes training features, their class codes and test features, and returns the predicted class codes.
BatchBaseline = Callable[[Any, Any, Any], Any]


def fit_predict_lightgbm(X: Any, Y: Any, X_test: Any) -> Any:
    from lightgbm import LGBMClassifier

    return _fit_predict_per_class(LGBMClassifier(min_child_samples=10, n_jobs=1, verbose=-1), X, Y, X_test)


def fit_predict_extra_trees(X: Any, Y: Any, X_test: Any) -> Any:
    return _fit_predict_label_powerset(ExtraTreesClassifier(min_samples_split=4, random_state=0), X, Y, X_test)


def fit_predict_linear_svm(X: Any, Y: Any, X_test: Any) -> Any:
    minimum = X.min(axis=0)
    span = np.maximum(X.max(axis=0) - minimum, 1e-9)
    return _fit_predict_label_powerset(
        LinearSVC(C=0.3, random_state=0), (X - minimum) / span, Y, (X_test - minimum) / span
    )


BATCH_BASELINES: dict[str, BatchBaseline] = {
    "LightGBM": fit_predict_lightgbm,
    "extra trees": fit_predict_extra_trees,
    "linear SVM": fit_predict_linear_svm,
}


def encode_matrices(X: pd.DataFrame, Y: pd.DataFrame) -> tuple[Any, Any]:
    """Return a feature and a class matrix. Strings are one-hot encoded, and a missing number is 0 with an indicator."""
    numbers = pd.get_dummies(X).astype(float)
    is_missing = numbers.isna()
    features = np.hstack([numbers.fillna(0), is_missing.loc[:, is_missing.any() & (is_missing.mean() < 0.9)]])
    return features, Y.apply(lambda column: column.factorize()[0]).to_numpy()


def evaluate_with_refitting(
    baseline: BatchBaseline, stream: BenchmarkStream, delay: int, lag: int
) -> tuple[float, float]:
    """Return the global accuracy and the microseconds per row, refitting whenever the labelled rows grow by 20%."""
    features, labels = (pd.DataFrame(list(side)) for side in zip(*stream.rows, strict=True))
    if lag:
        features = features.join(labels.shift(lag).astype(str).add_prefix("previous "))
    X, Y = encode_matrices(features.fillna(0) if stream.is_sparse else features, labels)
    predictions = np.full_like(Y, -2)
    start_time = time.perf_counter()
    labelled_count = _FIRST_FIT_ROW_COUNT
    while labelled_count + delay < len(Y):
        refit_interval = min(max(_FIRST_FIT_ROW_COUNT, labelled_count // 5), _MAX_REFIT_INTERVAL_ROWS)
        test_rows = slice(labelled_count + delay, labelled_count + delay + refit_interval)
        predictions[test_rows] = baseline(X[:labelled_count], Y[:labelled_count], X[test_rows])
        labelled_count += refit_interval
    is_correct = ((predictions == Y) | (Y < 0)).all(axis=1)
    return is_correct[WARM_UP_ROW_COUNT + delay :].mean(), 1e6 * (time.perf_counter() - start_time) / len(Y)


def _fit_predict_per_class(model: Any, X: Any, Y: Any, X_test: Any) -> Any:
    return np.column_stack([_fit_predict(model, X[y >= 0], y[y >= 0], X_test) for y in Y.T])


def _fit_predict_label_powerset(model: Any, X: Any, Y: Any, X_test: Any) -> Any:
    """Treat each class vector as one class, unless there are more than `_MAX_LABEL_VECTORS`."""
    vectors, vector_ids = np.unique(Y, axis=0, return_inverse=True)
    if len(vectors) > _MAX_LABEL_VECTORS:
        return _fit_predict_per_class(model, X, Y, X_test)
    return vectors[_fit_predict(model, X, vector_ids.ravel(), X_test)]


def _fit_predict(model: Any, X: Any, y: Any, X_test: Any) -> Any:
    if len(set(y)) < 2:
        return np.full(len(X_test), y.max(initial=0))
    return model.fit(X, y).predict(X_test)
