"""The area under the ROC curve (AUC), for several classes with several values (Benjumeda et al., 2018).

A tie counts half. The exact AUC needs all scores, so on a stream the memory grows with the number of rows.
"""

from __future__ import annotations

import abc
import math
from typing import Any, NamedTuple

import numpy as np

from ..native import F64, F64x2, grow_array
from .base import WEIGHT_EPSILON, Measure
from .confusion import UNSEEN_CODE, get_scored_codes
from .encoding import PredictionBatch


class _BinaryProblem(NamedTuple):
    """A one-vs-rest problem for one value of one class, over the rows that have a label for that class."""

    is_positive: Any
    scores: F64  # the value's probabilities
    weights: F64

    @property
    def positive_weight(self) -> float:
        return self.weights @ self.is_positive

    @property
    def negative_weight(self) -> float:
        return self.weights @ ~self.is_positive


class _BaseAUC(Measure):
    """The base class of AUC measures, which stores all batches and merges them on demand."""

    prediction_type = "marginals"

    def __init__(self, positive: Any = None) -> None:
        super().__init__()
        self.positive = positive
        self._batches: list[PredictionBatch] = []
        self._row_count = 0
        self._reverted_row_count = 0  # the stored rows with a negative weight, each of which cancels another

    @abc.abstractmethod
    def _compute_auc(self, batch: PredictionBatch, problems: dict[int, list[_BinaryProblem]]) -> float:
        """Return the AUC of `batch`. `problems` maps a class index to one problem per scored value of the class."""

    def _add_batch(self, batch: PredictionBatch) -> None:
        self._batches.append(batch)
        self._row_count += len(batch.weights)
        self._reverted_row_count += int((batch.weights < 0).sum())
        # Merge once two thirds of the rows cancel out, which bounds the memory of a rolling window.
        if 3 * self._reverted_row_count > self._row_count:
            self._merge_batches()

    def _compute_value(self) -> float:
        if not self._batches:
            return math.nan
        self._merge_batches()
        (batch,) = self._batches
        problems = self._build_binary_problems(batch)
        return self._compute_auc(batch, problems) if problems else math.nan

    def _merge_batches(self) -> None:
        merged = _concatenate_batches(self._batches)
        if self._reverted_row_count:
            merged = _drop_reverted_rows(merged)
        self._batches = [merged]
        self._row_count = len(merged.weights)
        self._reverted_row_count = 0

    def _build_binary_problems(self, batch: PredictionBatch) -> dict[int, list[_BinaryProblem]]:
        problems: dict[int, list[_BinaryProblem]] = {}
        for class_index, (name, values) in enumerate(batch.classes.items()):
            is_labelled = batch.y_true[:, class_index] >= 0
            if not is_labelled.any():
                continue
            y_true = batch.y_true[is_labelled, class_index]
            marginals = batch.marginals[class_index][is_labelled]
            weights = batch.weights[is_labelled]
            problems[class_index] = []
            for code in get_scored_codes(name, values, self.positive):
                has_scores = code != UNSEEN_CODE and code < marginals.shape[1]
                scores = marginals[:, code] if has_scores else np.zeros(len(y_true))
                problems[class_index].append(_BinaryProblem(y_true == code, scores, weights))
        return problems


class MacroAUC(_BaseAUC):
    """The mean over the classes of their one-vs-rest AUCs, in which each value is weighted by its frequency.

    A binary class is scored on its positive value only. A class whose labels are all equal is skipped.

    Parameters
    ----------
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.

    Examples
    --------
    >>> probabilities = {"a": {1: [0.9, 0.4, 0.6], 0: [0.1, 0.6, 0.4]}}
    >>> MacroAUC()({"a": [1, 1, 0]}, probabilities)
    0.5
    """

    def _compute_auc(self, batch: PredictionBatch, problems: dict[int, list[_BinaryProblem]]) -> float:
        from sklearn.metrics import roc_auc_score

        class_areas = []
        for class_problems in problems.values():
            defined_problems = [
                problem for problem in class_problems if problem.is_positive.any() and not problem.is_positive.all()
            ]
            if defined_problems:
                areas = [
                    roc_auc_score(problem.is_positive, problem.scores, sample_weight=problem.weights)
                    for problem in defined_problems
                ]
                class_areas.append(np.average(areas, weights=[problem.positive_weight for problem in defined_problems]))
        return float(np.mean(class_areas)) if class_areas else math.nan


class MicroAUC(_BaseAUC):
    """The AUC of the pooled scores of all classes, with one value of each class as positive.

    A binary class always uses its positive value. The other classes use their labels in each row in turn, and the AUCs
    are averaged over the rows.

    Parameters
    ----------
    positive
        The value that counts as positive, or a dict of such values by class. By default, True, 1 and "yes" do.

    Examples
    --------
    >>> probabilities = {"a": {1: [0.9, 0.4, 0.6], 0: [0.1, 0.6, 0.4]}}
    >>> MicroAUC()({"a": [1, 1, 0]}, probabilities)
    0.5
    """

    def _compute_auc(self, batch: PredictionBatch, problems: dict[int, list[_BinaryProblem]]) -> float:
        all_problems = [problem for class_problems in problems.values() for problem in class_problems]
        combinations, combination_weights = _list_problem_combinations(batch, problems)
        concordant_weights = _count_concordant_pairs(all_problems)
        # For each combination: the weight of all (positive, negative) pairs, and of those that are ranked correctly.
        positives = np.array([problem.positive_weight for problem in all_problems])[combinations].sum(axis=1)
        negatives = np.array([problem.negative_weight for problem in all_problems])[combinations].sum(axis=1)
        pair_weights = positives * negatives
        concordant_totals = np.zeros(len(combinations))
        for problem_indices in combinations.T:
            concordant_totals += concordant_weights[problem_indices[:, None], combinations].sum(axis=1)

        has_pairs = pair_weights > 0
        if not has_pairs.any():
            return math.nan
        areas = concordant_totals[has_pairs] / pair_weights[has_pairs]
        return float(np.average(areas, weights=combination_weights[has_pairs]))


def _concatenate_batches(batches: list[PredictionBatch]) -> PredictionBatch:
    """Concatenate `batches` with the classes and values of the last, padding with missing labels and zero scores."""
    last_batch = batches[-1]
    y_true = np.vstack(
        [grow_array(batch.y_true, len(batch.y_true), len(last_batch.classes), fill=-1) for batch in batches]
    )
    weights = np.concatenate([batch.weights for batch in batches])
    marginals = []
    for class_index, last_marginals in enumerate(last_batch.marginals):
        parts = [_pad_marginals(batch, class_index, last_marginals.shape[1]) for batch in batches]
        marginals.append(np.nan_to_num(np.vstack(parts)))
    return last_batch._replace(y_true=y_true, weights=weights, marginals=marginals)


def _pad_marginals(batch: PredictionBatch, class_index: int, value_count: int) -> F64x2:
    row_count = len(batch.y_true)
    if class_index >= len(batch.marginals):
        return np.zeros((row_count, value_count))
    return grow_array(batch.marginals[class_index], row_count, value_count)


def _drop_reverted_rows(batch: PredictionBatch) -> PredictionBatch:
    """Merge the rows of `batch` that have equal labels and scores, and drop those whose weights sum to 0."""
    is_labelled = batch.is_labelled
    scores = [marginals * is_labelled[:, [class_index]] for class_index, marginals in enumerate(batch.marginals)]
    keys = np.column_stack([batch.y_true, *scores])
    _, first_indices, key_indices = np.unique(keys, return_index=True, return_inverse=True, axis=0)
    weights = np.bincount(key_indices, batch.weights).astype(float)
    is_kept = weights > WEIGHT_EPSILON
    row_indices = first_indices[is_kept]
    return batch._replace(
        y_true=batch.y_true[row_indices],
        weights=weights[is_kept],
        marginals=[marginals[row_indices] for marginals in batch.marginals],
    )


def _list_problem_combinations(batch: PredictionBatch, problems: dict[int, list[_BinaryProblem]]) -> tuple[Any, F64]:
    """Return the distinct combinations of one problem per class that the labels select, and each one's total weight.

    The problems are indexed consecutively over all classes. A row selects nothing if it lacks the label of a class that
    has several problems.
    """
    problem_counts = np.array([len(class_problems) for class_problems in problems.values()])
    codes = np.where(problem_counts > 1, batch.y_true[:, list(problems)], 0)
    is_complete = (codes >= 0).all(axis=1)
    distinct, combination_indices = np.unique(codes[is_complete], return_inverse=True, axis=0)
    problem_offsets = problem_counts.cumsum() - problem_counts
    return problem_offsets + distinct, np.bincount(combination_indices, batch.weights[is_complete]).astype(float)


def _count_concordant_pairs(problems: list[_BinaryProblem]) -> F64x2:
    """Return the matrix whose (i, j) is the weight of the pairs in which a positive of i outscores a negative of j."""
    # The positives of all problems. Sorting them speeds up the binary searches.
    scores = np.concatenate([problem.scores[problem.is_positive] for problem in problems])
    order = scores.argsort()
    scores = scores[order]
    weights = np.concatenate([problem.weights[problem.is_positive] for problem in problems])[order]
    problem_indices = np.repeat(np.arange(len(problems)), [problem.is_positive.sum() for problem in problems])[order]

    concordant_weights = np.empty((len(problems), len(problems)))
    for column, problem in enumerate(problems):
        concordant_weights[:, column] = np.bincount(
            problem_indices, weights * _count_negatives_below(problem, scores), len(problems)
        )
    return concordant_weights


def _count_negatives_below(problem: _BinaryProblem, scores: F64) -> F64:
    """Return, for each of `scores`, the weight of the negatives of `problem` with a lower score. Ties count half."""
    order = problem.scores.argsort()
    sorted_scores = problem.scores[order]
    negative_weights = (problem.weights * ~problem.is_positive)[order]
    cumulative = np.append(0, negative_weights.cumsum())
    below = cumulative[sorted_scores.searchsorted(scores, "left")]
    not_above = cumulative[sorted_scores.searchsorted(scores, "right")]
    return (below + not_above) / 2
