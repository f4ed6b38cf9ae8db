"""Scores on rows that a model has not learned, with stratified hold-out and k-fold splits.

Iterative stratification follows Sechidis, Tsoumakas and Vlahavas (2011), On the stratification of multi-label data.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np

from .. import metrics
from ..classifier import MBC
from ..metrics.accuracy import Components
from ..metrics.encoding import BatchEncoder, PredictionBatch, PredictionType, read_label_columns
from ..native import F64, I64, I32x2, compute_offsets
from ..preprocessing.dataframes import take_rows

Stratify = Literal["iterative", "vector", "none"]
Split = tuple[I64, I64]  # the indices of the training rows, and those of the test rows
Measures = Iterable[str] | Mapping[str, metrics.Measure]

DEFAULT_MEASURES = ("global_accuracy", "mean_accuracy")
_TIE_BREAK_WEIGHT = 1e-3  # The maximum weight of a row's other values, relative to the value that is being assigned.


def k_fold(Y: Any, folds: int = 5, stratify: Stratify = "iterative", seed: int | None = 0) -> list[Split]:
    """Split rows into stratified folds.

    Parameters
    ----------
    Y
        The labels, with a column for each class.
    folds
        The number of folds.
    stratify
        "vector" balances each class vector over the folds. "iterative" balances each value of each class, which suits
        many classes, where most vectors occur once. "none" only shuffles.
    seed
        Seeds the shuffle.

    Returns
    -------
    list
        For each fold: the indices of the training rows, and those of the test rows.

    Examples
    --------
    >>> [test.tolist() for _, test in k_fold({"c": ["a", "a", "b", "b"]}, folds=2)]
    [[0, 2], [1, 3]]
    """
    labels = encode_labels(Y)
    if not 2 <= folds <= len(labels):
        raise ValueError(f"folds must be from 2 to the number of rows, {len(labels):,}, not {folds}.")
    fold_indices = _assign_folds(labels, np.full(folds, 1 / folds), stratify, seed)
    return [(np.flatnonzero(fold_indices != fold), np.flatnonzero(fold_indices == fold)) for fold in range(folds)]


def hold_out(Y: Any, test_share: float = 0.25, stratify: Stratify = "iterative", seed: int | None = 0) -> Split:
    """Split rows into a stratified training set and test set.

    Parameters
    ----------
    Y, stratify, seed
        As for `k_fold`.
    test_share
        The fraction of the rows that are held out.

    Returns
    -------
    tuple
        The indices of the training rows, and those of the test rows.

    Examples
    --------
    >>> [len(rows) for rows in hold_out({"c": ["a", "b"] * 4})]
    [6, 2]
    """
    if not 0 < test_share < 1:
        raise ValueError(f"test_share must lie between 0 and 1, not {test_share}.")
    fold_indices = _assign_folds(encode_labels(Y), np.array([1 - test_share, test_share]), stratify, seed)
    return np.flatnonzero(fold_indices == 0), np.flatnonzero(fold_indices == 1)


def encode_labels(Y: Any) -> I32x2:
    row_count, columns = read_label_columns(Y)
    return BatchEncoder().encode_labels(list(columns), columns, row_count)


def _assign_folds(labels: I32x2, fractions: F64, stratify: Stratify, seed: int | None) -> I64:
    """Return the fold index of each row. `fractions` gives the fraction of the rows in each fold."""
    if stratify not in ("iterative", "vector", "none"):
        raise ValueError(f'stratify must be "iterative", "vector" or "none", not {stratify!r}.')
    row_count = len(labels)
    bounds = np.rint(row_count * np.append(0, fractions.cumsum())).astype(int)
    sizes = np.diff(bounds)
    order = np.random.default_rng(seed).permutation(row_count)
    if stratify == "vector":
        order = order[np.lexsort(labels[order].T)]

    fold_indices = np.empty(row_count, np.int64)
    if stratify == "iterative":
        fold_indices[order] = _stratify_iteratively(labels[order], fractions, sizes)
    else:
        fold_indices[order] = _interleave_folds(sizes)
    return fold_indices


def _interleave_folds(sizes: I64) -> I64:
    """Return a sequence of fold indices in which fold i occurs `sizes[i]` times, at even intervals."""
    sort_keys = np.concatenate([(np.arange(size) + 0.5) / max(size, 1) for size in sizes])
    fold_indices = np.repeat(np.arange(len(sizes)), sizes)
    return fold_indices[sort_keys.argsort(kind="stable")]


def _stratify_iteratively(labels: I32x2, fractions: F64, sizes: I64) -> I64:
    """Assign the rows of the value with the fewest unassigned rows, each to the fold with the largest deficit of it.

    This is repeated for every value of every class, and a missing label counts as a value. Ties go to the fold with the
    largest deficit of the row's other values. A full fold takes no more rows.
    """
    row_count, class_count = labels.shape
    value_offsets = compute_offsets(labels.max(axis=0, initial=-1) + 2)
    values = labels + 1 + value_offsets[:-1]  # by row and class, numbered across all classes
    unassigned_counts = np.bincount(
        values.ravel(), minlength=value_offsets[-1]
    )  # by value: its rows that have no fold yet
    deficits = np.outer(unassigned_counts, fractions)  # by value and fold: the rows that the fold still lacks
    tie_weights = _TIE_BREAK_WEIGHT / np.maximum(unassigned_counts, 1) / class_count  # by value
    capacities = sizes.tolist()  # by fold

    fold_indices = np.full(row_count, -1)
    unassigned_rows = np.arange(row_count)
    while len(unassigned_rows):
        rarest_value = int(np.where(unassigned_counts > 0, unassigned_counts, row_count + 1).argmin())
        class_index = value_offsets.searchsorted(rarest_value, "right") - 1
        has_rarest = values[unassigned_rows, class_index] == rarest_value
        selected_rows = unassigned_rows[has_rarest]
        unassigned_rows = unassigned_rows[~has_rarest]
        for row, row_values in zip(selected_rows.tolist(), values[selected_rows], strict=True):
            fold = (deficits[rarest_value] + tie_weights[row_values] @ deficits[row_values]).argmax()
            fold_indices[row] = fold
            deficits[row_values, fold] -= 1
            capacities[fold] -= 1
            if capacities[fold] <= 0:
                deficits[:, fold] = -np.inf
        unassigned_counts -= np.bincount(values[selected_rows].ravel(), minlength=value_offsets[-1])
    return fold_indices


def score(model: MBC, X: Any, Y: Any, measures: Measures = DEFAULT_MEASURES, w: Any = None) -> dict[str, float]:
    """Score a model on rows, without learning them.

    Parameters
    ----------
    model
        A trained model.
    X, Y, w
        The features, labels and optional weights of the rows.
    measures
        Names from `metrics.NAMES`, or a dict of measures.

    Returns
    -------
    dict
        The value of each measure, by name.

    Examples
    --------
    >>> X, Y = {"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50}
    >>> score(MBC().fit(X, Y), X, Y)
    {'global_accuracy': 1.0, 'mean_accuracy': 1.0}
    """
    methods = {"values": model.predict_many, "marginals": model.predict_proba_many, "posterior": model.posterior_many}

    @functools.cache  # Measures of the same prediction type share one round of predictions.
    def get_predictions(prediction_type: PredictionType) -> PredictionBatch:
        predictions = methods[prediction_type](X)
        return BatchEncoder().encode_frames(prediction_type, Y, predictions, w, model.classes)

    measure_by_name = _resolve_measures(measures, lambda: model.network.components)
    return {
        name: measure.score_batch(get_predictions(measure.prediction_type)) for name, measure in measure_by_name.items()
    }


def cross_validate(
    model: MBC,
    X: Any,
    Y: Any,
    measures: Measures = DEFAULT_MEASURES,
    folds: int | Iterable[Split] = 5,
    n_jobs: int | None = None,
    on_fold: Callable[[], object] = object,
) -> dict[str, list[float]]:
    """Fit and score a clone of the model on each fold.

    Parameters
    ----------
    model
        The model to clone. It must not have `lag`.
    X, Y, measures
        As for `score`.
    folds
        Pairs of training and test indices, or a number, which means `k_fold(Y, folds)`. For rows in time order, pass
        the result of `split_by_time`.
    n_jobs
        The number of joblib processes.
    on_fold
        Called after each fold.

    Returns
    -------
    dict
        A list with a value for each fold: of each measure, and of the "seconds" spent fitting and scoring.

    Examples
    --------
    >>> X, Y = {"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50}
    >>> cross_validate(MBC(), X, Y, folds=2)["global_accuracy"]
    [1.0, 1.0]
    """
    import joblib

    if model.lag:
        raise ValueError(f"Folds break the order of the rows, which lag={model.lag} needs. Use test_then_train.")
    if not isinstance(measures, Mapping):
        measures = list(_resolve_measures(measures, list))  # This rejects an unknown name before any fold is fitted.
    splits = k_fold(Y, folds) if isinstance(folds, int) else folds
    score_fold = joblib.delayed(_fit_and_score)
    tasks = (
        score_fold(
            model.clone(), take_rows(X, train), take_rows(Y, train), take_rows(X, test), take_rows(Y, test), measures
        )
        for train, test in splits
    )
    results: dict[str, list[float]] = {}
    for scores in joblib.Parallel(n_jobs, return_as="generator")(tasks):
        for name, value in scores.items():
            results.setdefault(name, []).append(value)
        on_fold()
    return results


def _fit_and_score(model: MBC, X: Any, Y: Any, X_test: Any, Y_test: Any, measures: Measures) -> dict[str, float]:
    start_time = time.perf_counter()
    model.fit(X, Y)
    scores = score(model, X_test, Y_test, measures)
    scores["seconds"] = time.perf_counter() - start_time
    return scores


def _resolve_measures(measures: Measures, get_components: Callable[[], Components]) -> Mapping[str, metrics.Measure]:
    if isinstance(measures, Mapping):
        return measures
    names = [measures] if isinstance(measures, str) else measures
    return {name: metrics.named(name, get_components) for name in names}
