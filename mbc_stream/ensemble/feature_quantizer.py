"""Quantizes a row to a vector of bytes, each scaled by the relevance of its feature to the classes.

A number that is missing from a stored row is imputed with the mean. A feature that is often missing also has an
indicator dimension for that.
"""

from __future__ import annotations

import numpy as np

from ..native import F64, I32, I64, U8, Entries, Struct, inline, kernel
from ..native.simd import LANE_COUNT
from ..preprocessing.discretizer import MISSING_STATE
from ..preprocessing.independence import compute_relevance
from ..preprocessing.sample import Sample
from ..preprocessing.schema import MAX_CLASS_VALUES, MISSING_TEXT, MISSING_VALUE, NUMERIC_VALUE
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader

MAX_DIMENSIONS = 2048
_MAX_L1_NORM = 65_535  # the sum of a row's bytes
_MIN_FEATURE_WEIGHT = 0.1  # relative to the most relevant feature
_CATEGORY_WEIGHT_FRACTION = 0.3  # the fraction of its feature's weight that a category gets. A number gets 0 to 1.


class FeatureQuantizer(Struct, Stateful):
    """The parameters of the quantization, by variable. They are constant between calls of `fit`.

    A feature has one dimension for its number, one for each category, and possibly a missing-value indicator.
    """

    feature_weights: F64 = field("variables", key="weight", low=0, high=255)  # the largest byte, or 0 if unused
    category_count: I32 = field("variables", key="categories", high=MAX_CLASS_VALUES)
    center: F64 = field("variables", key="centre")
    scale: F64 = field("variables", key="scale", low=0)
    is_sparse: U8 = field("variables", key="is_sparse", high=1)
    has_numbers: U8 = field("variables", key="has_numbers", high=1)
    has_missing_indicator: U8 = field("variables", key="has_gaps", high=1)

    @property
    def dimension_counts(self) -> I64:
        return (1 + self.category_count + self.has_missing_indicator) * (self.feature_weights > 0)

    def fit(self, sample: Sample) -> None:
        discretizer = sample.discretizer
        self.category_count = discretizer.state_count - discretizer.first_category_state
        self.center = discretizer.center.copy()
        self.scale = discretizer.scale.copy()
        self.is_sparse[:] = discretizer.zero_state != MISSING_STATE
        self.has_numbers[:] = discretizer.bin_count > 0
        self.has_missing_indicator[:] = (
            (discretizer.missing_value_state != MISSING_STATE)
            & (discretizer.missing_value_state != discretizer.zero_state)
            & (discretizer.bin_count > 0)
        )

        relevance = compute_relevance(sample)
        weights = np.maximum((relevance / max(relevance.max(), 1e-9)) ** 0.75, _MIN_FEATURE_WEIGHT)
        weights[(sample.observed_state_count < 2) | (sample.position >= 0)] = 0
        order = np.argsort(-weights, kind="stable")
        cumulative_dimensions = (1 + self.category_count + self.has_missing_indicator)[order].cumsum()
        weights[order[cumulative_dimensions > MAX_DIMENSIONS]] = 0
        dense_weight = weights[self.is_sparse == 0].sum()
        self.feature_weights = weights * min(255, _MAX_L1_NORM / max(dense_weight, 1))

    def set_state(self, reader: StateReader) -> None:
        self.load_fields(reader)
        reader.require(self.dimension_counts.sum() <= MAX_DIMENSIONS, "has too many dimensions")


class QuantizedRow(Struct):
    """The sparse vector of the row that was quantized last.

    A dimension is identified by its byte offset in a block of `LANE_COUNT` stored rows.
    """

    quantizer: FeatureQuantizer
    variable_offsets: I64  # by variable
    expected_features: I64  # the numeric features for which an absent key means a missing value, and not 0
    is_expected: U8  # by variable
    is_present: U8  # by variable: a scratch buffer
    # The nonzero dimensions:
    nonzero_count: int
    offsets: I64
    values: U8
    l1_norm: int
    # The dimensions of the numbers that the row lacks:
    missing_count: int
    missing_offsets: I64
    imputed_values: U8  # the bytes that they get when the row is stored

    def __init__(self, quantizer: FeatureQuantizer) -> None:
        self.quantizer = quantizer
        dimension_counts = quantizer.dimension_counts
        self.variable_offsets = LANE_COUNT * (dimension_counts.cumsum() - dimension_counts)
        is_numeric = (quantizer.feature_weights > 0) & (quantizer.has_numbers > 0)
        self.is_expected = is_numeric & ((quantizer.is_sparse == 0) | (quantizer.has_missing_indicator > 0))
        self.expected_features = np.flatnonzero(self.is_expected)
        self.is_present = np.zeros(len(dimension_counts), np.uint8)
        self.offsets = np.empty(dimension_counts.sum(), np.int64)
        self.values = np.empty(dimension_counts.sum(), np.uint8)
        self.missing_offsets = np.empty_like(self.offsets)
        self.imputed_values = np.empty_like(self.values)


@kernel
def quantize_row(query: QuantizedRow, entries: Entries) -> None:
    """Fill `query` from the `entries` of a row."""
    quantizer = query.quantizer
    query.missing_count = 0
    nonzero_count = 0
    l1_norm = 0
    present_count = 0
    for i in range(len(entries)):
        variable_id = entries[i]["variable"]
        code = entries[i]["code"]
        if quantizer.feature_weights[variable_id] == 0:
            continue
        if NUMERIC_VALUE <= code < quantizer.category_count[variable_id]:
            fraction = _CATEGORY_WEIGHT_FRACTION
            if code == NUMERIC_VALUE:
                fraction = _scale_to_unit_interval(quantizer, variable_id, entries[i]["number"])
            byte_value = min(int(fraction * quantizer.feature_weights[variable_id] + 0.5), _MAX_L1_NORM - l1_norm)
            query.offsets[nonzero_count] = query.variable_offsets[variable_id] + LANE_COUNT * (code + 1)
            query.values[nonzero_count] = byte_value
            nonzero_count += byte_value > 0
            l1_norm += byte_value
            present_count += query.is_expected[variable_id]
        elif (
            (code == MISSING_VALUE or code == MISSING_TEXT)  # noqa: SIM109
            and quantizer.is_sparse[variable_id]
            and not query.is_expected[variable_id]
        ):
            _exclude_dimension(query, variable_id, 0)
    query.nonzero_count = nonzero_count
    query.l1_norm = l1_norm
    if present_count < len(query.expected_features):
        _quantize_missing_values(query, entries)


@inline
def _scale_to_unit_interval(quantizer: FeatureQuantizer, variable_id: int, number: float) -> float:
    """Map `number` to [0, 1]: linearly for a sparse feature, and by a sigmoid of its z-score for a dense one."""
    if quantizer.is_sparse[variable_id]:
        return min(0.5 * abs(number) * quantizer.scale[variable_id], 1.0)
    z_score = max(-1e9, min(1e9, (number - quantizer.center[variable_id]) * quantizer.scale[variable_id]))
    return 0.5 + 0.5 * z_score / (abs(z_score) + 2.5)


@kernel
def _quantize_missing_values(query: QuantizedRow, entries: Entries) -> None:
    quantizer = query.quantizer
    for i in range(len(entries)):
        variable_id = entries[i]["variable"]
        if query.is_expected[variable_id]:
            code = entries[i]["code"]
            query.is_present[variable_id] = NUMERIC_VALUE <= code < quantizer.category_count[variable_id]
    for i in range(len(query.expected_features)):
        variable_id = query.expected_features[i]
        if query.is_present[variable_id]:
            query.is_present[variable_id] = False
            continue
        mean = 0.0 if quantizer.is_sparse[variable_id] else 0.5
        _exclude_dimension(query, variable_id, int(mean * quantizer.feature_weights[variable_id]))
        if quantizer.has_missing_indicator[variable_id]:
            indicator_value = int(_CATEGORY_WEIGHT_FRACTION * quantizer.feature_weights[variable_id] + 0.5)
            byte_value = min(indicator_value, _MAX_L1_NORM - query.l1_norm)
            indicator_dimension = 1 + quantizer.category_count[variable_id]
            query.offsets[query.nonzero_count] = query.variable_offsets[variable_id] + LANE_COUNT * indicator_dimension
            query.values[query.nonzero_count] = byte_value
            query.nonzero_count += 1
            query.l1_norm += byte_value


@inline
def _exclude_dimension(query: QuantizedRow, variable_id: int, imputed_value: int) -> None:
    query.missing_offsets[query.missing_count] = query.variable_offsets[variable_id]
    query.imputed_values[query.missing_count] = imputed_value
    query.missing_count += 1
