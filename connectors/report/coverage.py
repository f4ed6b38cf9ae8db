"""The accuracy-coverage curve of a model that abstains below a probability threshold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mbc_stream.native import F64

from ..formatting import format_score

# Round numbers, which are closer together near both ends.
_LOW_THRESHOLDS = [0, 1e-6, 1e-5, 1e-4, *np.arange(1, 20) / 1000]
_HIGH_THRESHOLDS = [*np.arange(985, 1000) / 1000, 0.9995, 0.9998, 0.9999, 0.99999]
PROBABILITY_THRESHOLDS = np.array([*_LOW_THRESHOLDS, *np.arange(2, 99) / 100, *_HIGH_THRESHOLDS])
_LISTED_COVERAGES = (1, 0.9, 0.75, 0.5, 0.25, 0.1)
_MIN_COVERED_ROWS = 20  # The accuracy of fewer rows is mostly noise.
_MIN_COVERAGE = 0.02


class CoveragePoint(NamedTuple):
    """The accuracy on the rows whose prediction has at least `probability`. The fields are JSON keys."""

    probability: float
    answered: float  # their fraction of the labelled rows
    global_accuracy: float
    mean_accuracy: float

    @property
    def table_cells(self) -> list[str]:
        """The fields, formatted as a table row."""
        return [
            f"{self.probability:g}",
            f"{self.answered:.1%}",
            format_score(self.global_accuracy),
            format_score(self.mean_accuracy),
        ]


class CoverageCurve:
    def __init__(self) -> None:
        # For each interval between thresholds: the row count, and the sums of global and of mean accuracy.
        self._sums = np.zeros((3, len(PROBABILITY_THRESHOLDS)))

    def update(self, probabilities: F64, row_accuracies: F64) -> None:
        """Add rows. An unlabelled row has accuracy NaN, and a missing probability counts as 0."""
        is_labelled = ~np.isnan(row_accuracies)
        accuracies = row_accuracies[is_labelled]
        bins = np.searchsorted(PROBABILITY_THRESHOLDS, np.nan_to_num(probabilities[is_labelled]), side="right") - 1
        for sums, weights in zip(self._sums, (None, np.floor(accuracies), accuracies), strict=True):
            sums += np.bincount(bins, weights, len(PROBABILITY_THRESHOLDS))

    def compute_points(self) -> list[CoveragePoint]:
        """Return the points by increasing threshold, or none if no threshold both excludes and keeps enough rows."""
        row_counts, global_sums, mean_sums = self._sums[:, ::-1].cumsum(axis=1)[:, ::-1].tolist()
        total_row_count = row_counts[0]
        min_row_count = max(_MIN_COVERED_ROWS, _MIN_COVERAGE * total_row_count)
        points = []
        for index, threshold in enumerate(PROBABILITY_THRESHOLDS.tolist()):
            row_count = row_counts[index]
            is_distinct = index == 0 or (self._sums[0, index] and row_count < total_row_count)
            if is_distinct and row_count >= min_row_count:
                coverage = row_count / total_row_count
                global_accuracy = global_sums[index] / row_count
                mean_accuracy = mean_sums[index] / row_count
                points.append(CoveragePoint(threshold, coverage, global_accuracy, mean_accuracy))
        return points if len(points) > 1 else []

    def select_listed_points(self) -> list[CoveragePoint]:
        """Return the points that are nearest to `_LISTED_COVERAGES`."""
        points = self.compute_points()
        if not points:
            return []
        return sorted({_find_nearest_point(points, coverage) for coverage in _LISTED_COVERAGES})


def _find_nearest_point(points: list[CoveragePoint], coverage: float) -> CoveragePoint:
    return min(points, key=lambda point: abs(point.answered - coverage))
