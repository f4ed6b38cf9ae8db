"""Conditional linear Gaussian densities in place of the tables of numeric features.

For each configuration of its class parents, a feature is linear in its numeric parent, if it has one. The count tables
are still kept: they serve drift detection, and rows in which a number is missing. The moments are computed from the
window, and are not saved.
"""

from __future__ import annotations

import math

import numpy as np

from ..native import F64, I32, I64, Entries, F64x2, Struct, compute_offsets, entry_point, inline, kernel
from ..preprocessing.discretizer import MISSING_STATE, Discretizer
from ..preprocessing.schema import NUMERIC_VALUE
from ..preprocessing.sliding_window import SlidingWindow, get_row, get_row_weight
from .array_ops import fill_array
from .factors import Factors

# The moments are weighted sums of these terms, where x is the feature and z its numeric parent, or 0 without one.
_SUM_WEIGHT, _SUM_X, _SUM_XX, _SUM_Z, _SUM_ZZ, _SUM_XZ = range(6)
MOMENT_COUNT = 6
_OVERALL_INDEX = 0  # the index of a node's moments over all its rows
MAX_Z_SCORE = 8.0  # Numbers are clipped to this many standard deviations.
# Values are rounded to multiples of 1 / _QUANTIZATION_SCALE, so that subtracting a row leaves no rounding error.
_QUANTIZATION_SCALE = 1024.0
_PRIOR_ROWS = 4.0  # the weight with which a configuration's moments are shrunk towards the overall ones
_MIN_VARIANCE = 1e-3
_WEIGHT_EPSILON = 1e-9  # the rounding error that subtracting weighted rows may leave


class GaussianFactors(Struct):
    """The moments of each *node*, a factor that has a density: first over all its rows, then for each of its cells."""

    factors: Factors
    discretizer: Discretizer
    start_rows: I64  # by variable: the first row that counts for it
    factor_indices: I64  # by node
    numeric_parents: I32  # by node: its numeric parent, or -1
    moment_offsets: I64  # by node: its first index in `moments`
    moments: F64x2
    row_values: F64  # by variable, for the current row: a standardized number, a class's code, or NaN

    def set_factors(self, factors: Factors, discretizer: Discretizer, start_rows: I64, is_enabled: bool) -> None:
        """If `is_enabled`, create a node for each numeric feature whose only feature parent, if any, is numeric."""
        if not is_enabled and not len(self.factor_indices):
            return
        tables = factors.tables
        is_numeric = get_continuous_mask(discretizer) & is_enabled
        feature_parent_counts = tables.feature_parent_count[factors.families]
        first_parents = np.where(feature_parent_counts > 0, tables.parents[factors.families, 0], -1)
        has_supported_parents = (feature_parent_counts == 0) | (
            (feature_parent_counts == 1) & is_numeric[first_parents]
        )

        self.factors = factors
        self.discretizer = discretizer
        self.start_rows = start_rows
        self.factor_indices = np.flatnonzero(is_numeric[factors.children] & has_supported_parents)
        self.numeric_parents = first_parents[self.factor_indices]
        self.moment_offsets = compute_offsets(1 + np.diff(factors.cell_offsets)[self.factor_indices])
        self.moments = np.zeros((self.moment_offsets[-1], MOMENT_COUNT))
        self.row_values = np.empty(len(start_rows))

    def recompute_moments(self, window: SlidingWindow) -> None:
        """Recompute the moments from the rows of `window`."""
        if len(self.factor_indices):
            self.moments[:] = 0
            _add_window_moments(self, window)


def get_continuous_mask(discretizer: Discretizer) -> np.typing.NDArray[np.bool_]:
    """Return, by variable, whether it is numeric and not zero-inflated."""
    return (discretizer.bin_count > 0) & (discretizer.zero_state == MISSING_STATE)


@entry_point
def _add_window_moments(gaussians: GaussianFactors, window: SlidingWindow) -> None:
    for row_index in range(window.oldest_row, window.row_count):
        add_row_moments(gaussians, get_row(window, row_index), row_index, get_row_weight(window, row_index))


@kernel
def _load_row_values(gaussians: GaussianFactors, row: Entries) -> None:
    values = gaussians.row_values
    discretizer = gaussians.discretizer
    fill_array(values, np.nan)
    for i in range(len(row)):
        variable_id = row[i]["variable"]
        code = row[i]["code"]
        if code == NUMERIC_VALUE:
            z_score = (row[i]["number"] - discretizer.center[variable_id]) * discretizer.scale[variable_id]
            clipped = max(-MAX_Z_SCORE, min(MAX_Z_SCORE, z_score))
            values[variable_id] = int(clipped * _QUANTIZATION_SCALE) / _QUANTIZATION_SCALE
        elif code >= 0 and gaussians.factors.class_indices[variable_id] >= 0:
            values[variable_id] = code


@inline
def _get_parent_value(gaussians: GaussianFactors, node: int) -> float:
    parent = gaussians.numeric_parents[node]
    return gaussians.row_values[parent] if parent >= 0 else 0.0


@kernel
def add_row_moments(gaussians: GaussianFactors, row: Entries, row_index: int, weight: float) -> None:
    """Add `row` to each node whose members it has. A negative `weight` subtracts the row."""
    _load_row_values(gaussians, row)
    tables = gaussians.factors.tables
    values = gaussians.row_values
    for node in range(len(gaussians.factor_indices)):
        family = gaussians.factors.families[gaussians.factor_indices[node]]
        child = tables.child[family]
        x = values[child]
        z = _get_parent_value(gaussians, node)
        cell = 0.0  # a float, so that a missing label makes it NaN
        for i in range(tables.feature_parent_count[family], tables.parent_count[family]):
            parent = tables.parents[family, i]
            cell = cell * tables.state_counts[parent] + values[parent]
        if not math.isnan(x + z + cell) and row_index >= gaussians.start_rows[child]:
            accumulate_moments(gaussians.moments[gaussians.moment_offsets[node] :], int(cell), x, z, weight)


@inline
def accumulate_moments(moments: F64x2, cell: int, x: float, z: float, weight: float) -> None:
    """Add the point (`x`, `z`) to one node's overall `moments`, and to those of `cell`."""
    for index in (_OVERALL_INDEX, cell + 1):
        moments[index, _SUM_WEIGHT] += weight
        moments[index, _SUM_X] += weight * x
        moments[index, _SUM_XX] += weight * x * x
        moments[index, _SUM_Z] += weight * z
        moments[index, _SUM_ZZ] += weight * z * z
        moments[index, _SUM_XZ] += weight * x * z


@kernel
def apply_gaussian_factors(gaussians: GaussianFactors, features: Entries) -> None:
    """Overwrite the log-values of each factor whose numbers are present in `features`."""
    _load_row_values(gaussians, features)
    factors = gaussians.factors
    for node in range(len(gaussians.factor_indices)):
        factor = gaussians.factor_indices[node]
        x = gaussians.row_values[factors.children[factor]]
        z = _get_parent_value(gaussians, node)
        if not math.isnan(x + z):
            log_densities = factors.values[factors.cell_offsets[factor] : factors.cell_offsets[factor + 1]]
            compute_log_densities(gaussians.moments[gaussians.moment_offsets[node] :], x, z, log_densities)


@kernel
def compute_log_densities(moments: F64x2, x: float, z: float, log_densities: F64) -> None:
    """Write each cell's log-density of `x` given `z`, up to a constant. An empty cell uses the overall moments."""
    overall_density = _compute_log_density(moments, _OVERALL_INDEX, x, z)
    for cell in range(len(log_densities)):
        has_rows = moments[cell + 1, _SUM_WEIGHT] > _WEIGHT_EPSILON
        log_densities[cell] = _compute_log_density(moments, cell + 1, x, z) if has_rows else overall_density


@inline
def _compute_log_density(moments: F64x2, index: int, x: float, z: float) -> float:
    """Return the log-density of `x` under the least-squares regression on `z` that `moments[index]` gives."""
    overall = moments[_OVERALL_INDEX]
    sums = moments[index]
    prior_weight = _PRIOR_ROWS / max(overall[_SUM_WEIGHT], _WEIGHT_EPSILON)
    scale = 1 / (sums[_SUM_WEIGHT] + _PRIOR_ROWS)
    mean_x = (sums[_SUM_X] + prior_weight * overall[_SUM_X]) * scale
    mean_z = (sums[_SUM_Z] + prior_weight * overall[_SUM_Z]) * scale
    variance_x = (sums[_SUM_XX] + prior_weight * overall[_SUM_XX]) * scale - mean_x * mean_x
    variance_z = (sums[_SUM_ZZ] + prior_weight * overall[_SUM_ZZ]) * scale - mean_z * mean_z
    covariance = (sums[_SUM_XZ] + prior_weight * overall[_SUM_XZ]) * scale - mean_x * mean_z

    slope = covariance / (max(variance_z, 0.0) + _MIN_VARIANCE)
    residual = x - mean_x - slope * (z - mean_z)
    residual_variance = max(variance_x - slope * covariance, 0.0) + _MIN_VARIANCE
    return -0.5 * (math.log(residual_variance) + residual**2 / residual_variance)
