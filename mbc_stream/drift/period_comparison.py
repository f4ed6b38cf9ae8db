"""Scores the difference between the frequencies of a predicate in two periods, for many predicates and conditions.

The score is the log-likelihood ratio of one frequency for each period against one for both. Sets of rows are bit sets.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..native import F64, I64, F64x2, I64x2, Mask, entry_point, inline
from ..native.simd import count_set_bits
from ..preprocessing.log_tables import get_xlogx_table

_WORD_BITS = 64
_ROUNDING_TOLERANCE = 1e-9  # In nats. Equal frequencies must score exactly 0.


class PredicateScores(NamedTuple):
    """The scores of predicates within subsets of the rows, and their counts. All arrays are indexed by subset."""

    scores: F64x2  # By predicate, as are the next two arrays.
    true_before: I64x2
    true_after: I64x2
    row_counts: I64x2  # By period.

    def compute_frequencies(self, subset: int) -> tuple[list[float], list[float]]:
        """Return the frequencies of the predicates in `subset`, before and after the change point."""
        rows_before, rows_after = self.row_counts[subset].tolist()
        before = self.true_before[subset] / max(rows_before, 1)
        after = self.true_after[subset] / max(rows_after, 1)
        return before.tolist(), after.tolist()


class PeriodComparison:
    """Compares the `baseline` rows with all later rows, up to `row_count`.

    In a bit set, the baseline occupies the first `baseline_word_count` words, and the later rows the others.
    """

    def __init__(self, baseline: slice, row_count: int) -> None:
        self.baseline = baseline
        self.row_count = row_count
        self.baseline_word_count = _count_words(baseline.stop - baseline.start)
        self.xlogx = get_xlogx_table(row_count)

    def build_period_masks(self) -> Mask:
        """Return two row masks: that of the baseline rows, and that of all later rows."""
        periods = np.zeros((2, self.row_count), bool)
        periods[0, self.baseline] = True
        periods[1, self.baseline.stop :] = True
        return periods

    def pack_masks(self, masks: list[Mask]) -> I64x2:
        """Return each of the row `masks` as a bit set."""
        stacked = np.array([mask[self.baseline.start :] for mask in masks])
        baseline_row_count = self.baseline.stop - self.baseline.start
        before = np.packbits(stacked[:, :baseline_row_count], axis=1)
        after = np.packbits(stacked[:, baseline_row_count:], axis=1)
        word_count = self.baseline_word_count + _count_words(self.row_count - self.baseline.stop)
        bits = np.zeros((len(masks), word_count), np.int64)
        bits.view(np.uint8)[:, : before.shape[1]] = before
        bits[:, self.baseline_word_count :].view(np.uint8)[:, : after.shape[1]] = after
        return bits

    def score_predicates(self, predicate_bits: I64x2, subset_bits: I64x2) -> PredicateScores:
        """Score each predicate within each subset of the rows."""
        shape = len(subset_bits), len(predicate_bits)
        result = PredicateScores(
            np.empty(shape),
            np.empty(shape, np.int64),
            np.empty(shape, np.int64),
            np.empty((len(subset_bits), 2), np.int64),
        )
        _score_predicates(predicate_bits, subset_bits, self.baseline_word_count, self.xlogx, *result)
        return result


def _count_words(row_count: int) -> int:
    return (row_count + _WORD_BITS - 1) // _WORD_BITS


@inline
def compute_log_likelihood_ratio(
    xlogx: F64, true_before: Any, rows_before: Any, true_after: Any, rows_after: Any
) -> Any:
    """Return the score for these counts, which are integers or arrays. `xlogx[n]` is n log n."""
    before = _compute_log_likelihood(xlogx, true_before, rows_before)
    after = _compute_log_likelihood(xlogx, true_after, rows_after)
    pooled = _compute_log_likelihood(xlogx, true_before + true_after, rows_before + rows_after)
    ratio = before + after - pooled
    return ratio * (ratio > _ROUNDING_TOLERANCE)


@inline
def _compute_log_likelihood(xlogx: F64, true_count: Any, row_count: Any) -> Any:
    return xlogx[true_count] + xlogx[row_count - true_count] - xlogx[row_count]


@inline
def _count_common_rows(bits: I64, other_bits: I64, start_word: int, end_word: int) -> int:
    count = 0
    for word in range(start_word, end_word):
        count += count_set_bits(bits[word] & other_bits[word])
    return count


@entry_point
def _score_predicates(
    predicate_bits: I64x2,
    subset_bits: I64x2,
    split_word: int,
    xlogx: F64,
    scores: F64x2,
    true_before: I64x2,
    true_after: I64x2,
    row_counts: I64x2,
) -> None:
    for subset in range(len(subset_bits)):
        row_bits = subset_bits[subset]
        row_counts[subset, 0] = _count_common_rows(row_bits, row_bits, 0, split_word)
        row_counts[subset, 1] = _count_common_rows(row_bits, row_bits, split_word, len(row_bits))
        for index in range(len(predicate_bits)):
            true_before[subset, index] = _count_common_rows(predicate_bits[index], row_bits, 0, split_word)
            true_after[subset, index] = _count_common_rows(predicate_bits[index], row_bits, split_word, len(row_bits))
            scores[subset, index] = compute_log_likelihood_ratio(
                xlogx,
                true_before[subset, index],
                row_counts[subset, 0],
                true_after[subset, index],
                row_counts[subset, 1],
            )
