"""Batch learning compared with scikit-learn, by five-fold cross-validation with row i in fold i mod 5."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mbc_stream import MBC, learners

from . import batch_baselines

FOLD_COUNT = 5
DATASET_NAMES = ("emotions", "scene", "yeast", "thyroid", "adult")
SKLEARN_BASELINES = {
    "random forest": RandomForestClassifier(random_state=0),
    "logistic regression": make_pipeline(
        SimpleImputer(keep_empty_features=True),
        StandardScaler(),
        MultiOutputClassifier(LogisticRegression(max_iter=1000)),
    ),
}
Dataset = tuple[pd.DataFrame, pd.DataFrame]


def benchmark_learners(directory: Path) -> Iterator[dict[str, Any]]:
    """Score the default model, and each learner's network without the ensemble."""
    datasets = {name: load_dataset(directory, name) for name in DATASET_NAMES}
    models = {"MBC()": MBC()} | {
        name: MBC(learner_class(), discriminative=False) for name, learner_class in learners.NAMES.items()
    }
    for baseline in SKLEARN_BASELINES:
        yield {"learner": baseline} | {
            name: _score_sklearn_baseline(baseline, *data) for name, data in datasets.items()
        }
    for learner, model in models.items():
        model.fit(*(frame[:300] for frame in datasets["emotions"]))  # Warm-up
        yield {"learner": learner} | {name: _score_mbc(model, *data) for name, data in datasets.items()}


def benchmark_default_model(directory: Path) -> Iterator[dict[str, Any]]:
    MBC().fit(*load_dataset(directory, "emotions"))  # Warm-up
    for name in (*DATASET_NAMES, "belae", "frogs"):
        data = load_dataset(directory, name)
        baseline_scores = {
            baseline: _score_batch_baseline(batch_baselines.BATCH_BASELINES[baseline], *data)
            for baseline in ("LightGBM", "extra trees")
        }
        yield {"set": name, "MBC()": _score_mbc(MBC(), *data)} | baseline_scores


def load_dataset(directory: Path, name: str) -> Dataset:
    classes = json.loads((directory / "index.json").read_text())[name]["classes"]
    table = pd.read_csv(directory / f"{name}.csv.gz", keep_default_na=False, na_values=[""])
    return table.drop(columns=classes), table[classes]


def _score_mbc(model: MBC, X: pd.DataFrame, Y: pd.DataFrame) -> str:
    return _cross_validate(
        lambda is_train: model.fit(X[is_train], Y[is_train]).predict_many(X[~is_train])[Y.columns], Y
    )


def _score_sklearn_baseline(baseline: str, X: pd.DataFrame, Y: pd.DataFrame) -> str:
    """Cross-validate `baseline`. Its time excludes the encoding of strings."""
    X = pd.get_dummies(X).astype(float)
    Y = Y.apply(lambda column: column.factorize()[0])
    return _cross_validate(
        lambda is_train: clone(SKLEARN_BASELINES[baseline]).fit(X[is_train], Y[is_train]).predict(X[~is_train]), Y
    )


def _score_batch_baseline(baseline: batch_baselines.BatchBaseline, features: pd.DataFrame, labels: pd.DataFrame) -> str:
    X, Y = batch_baselines.encode_matrices(features, labels)
    return _cross_validate(lambda is_train: baseline(X[is_train], Y[is_train], X[~is_train]), pd.DataFrame(Y))


def _cross_validate(predict: Callable[[Any], Any], Y: pd.DataFrame) -> str:
    """Return the global accuracy, the mean accuracy and the seconds per fold, formatted as one cell."""
    fold_results = []
    for fold in range(FOLD_COUNT):
        is_train = np.arange(len(Y)) % FOLD_COUNT != fold
        start_time = time.perf_counter()
        is_correct = np.asarray(predict(is_train)) == Y[~is_train].to_numpy()
        fold_results.append((is_correct.all(axis=1).mean(), is_correct.mean(), time.perf_counter() - start_time))
    return "{:.3f} {:.3f} {:.2f}".format(*np.mean(fold_results, axis=0)).replace("0.", ".", 2)
