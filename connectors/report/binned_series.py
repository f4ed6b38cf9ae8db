"""A time series with one value per row, in bounded memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

BIN_COUNT = 512


class BinnedSeries:
    """One value per row, stored as sums over bins of rows. When all bins are full, adjacent pairs are merged."""

    def __init__(self) -> None:
        self.row_count = 0
        self._bin_width = 1
        self._sums = np.zeros(BIN_COUNT)
        self._counts = np.zeros(BIN_COUNT)
        self._first_value = math.nan  # excluding NaN
        self._last_value = math.nan

    def extend(self, values: Any) -> None:
        """Append `values`. A NaN counts as a row, but is excluded from every mean."""
        while self.row_count + len(values) > BIN_COUNT * self._bin_width:
            self._sums = _merge_bin_pairs(self._sums)
            self._counts = _merge_bin_pairs(self._counts)
            self._bin_width *= 2
        bins = (self.row_count + np.arange(len(values))) // self._bin_width
        is_known = ~np.isnan(values)
        self._sums += np.bincount(bins[is_known], weights=values[is_known], minlength=BIN_COUNT)
        self._counts += np.bincount(bins[is_known], minlength=BIN_COUNT)
        self.row_count += len(values)
        if is_known.any():
            known = values[is_known]
            self._first_value = known[0] if math.isnan(self._first_value) else self._first_value
            self._last_value = known[-1]

    @property
    def mean(self) -> float | None:
        if not self._counts.any():
            return None
        return float(self._sums.sum() / self._counts.sum())

    def interpolate_value(self, row: float) -> float:
        """Interpolate between the bin means at `row`. The result is exact at both ends.

        The series must contain at least one value other than NaN.
        """
        bins = np.flatnonzero(self._counts)
        centres = (bins * self._bin_width + np.minimum((bins + 1) * self._bin_width, self.row_count)) / 2
        means = self._sums[bins] / self._counts[bins]
        return float(np.interp(row, [0, *centres, self.row_count], [self._first_value, *means, self._last_value]))

    def compute_moving_average(self, window_size: int) -> list[tuple[int, float]]:
        """Return the last row of each bin, with the mean over about `window_size` preceding rows."""
        window = np.ones(max(1, min(window_size // self._bin_width, BIN_COUNT)))
        sums = np.convolve(self._sums, window).tolist()
        counts = np.convolve(self._counts, window).tolist()
        points = []
        for index in range(math.ceil(self.row_count / self._bin_width)):
            if counts[index]:
                last_row = min((index + 1) * self._bin_width, self.row_count)
                points.append((last_row, sums[index] / counts[index]))
        return points


def _merge_bin_pairs(bins: Any) -> Any:
    return np.pad(bins[::2] + bins[1::2], (0, BIN_COUNT // 2))
