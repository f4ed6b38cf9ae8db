"""Converts the columns of a row to variables. Dicts, frames and stored rows all pass through this module.

Each input column is a variable of the same name. A timestamp adds `CalendarFeature`s, a text adds `WordFeature`s, and
both add tokens. The labels of an earlier row become `LagFeature`s, and a learner's projection adds `DerivedFeature`s.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..native import Entries, Struct, inline, kernel
from .dataframes import Frame, hash_frame_row, parse_frame_row
from .feature_extraction import FeatureExtractor, Projection, extract_features
from .row_parser import (
    FEATURE_GROUP,
    LABEL_GROUP,
    LAG_GROUP,
    RowParser,
    build_row,
    has_value,
    parse_dict,
    set_number,
    set_value,
)
from .schema import NUMERIC_VALUE
from .values import LagFeature, Name, Row


class InputPipeline(Struct):
    """The three stages that produce the features of a row: parsing, feature extraction and projection."""

    parser: RowParser
    extractor: FeatureExtractor
    projection: Projection

    def __init__(self, parser: RowParser, extractor: FeatureExtractor, projection: Projection) -> None:
        self.parser = parser
        self.extractor = extractor
        self.projection = projection


def merge_lag_features(x: Row, lagged: Row) -> dict[Name, Any]:
    """Return the values of `x` and of the `lagged` labels by variable name, for `Schema.register_values`."""
    return {**x, **{LagFeature(name): value for name, value in lagged.items()}}


@inline
def parse_features(pipeline: InputPipeline, x_address: int, lagged_address: int, is_learning: bool) -> bool:
    """Start the parser's row from the dicts at `x_address` and `lagged_address`. The latter may be that of None.

    Return whether every value could be parsed.
    """
    pipeline.parser.row_hash = 0
    is_parsed = parse_dict(pipeline.parser, x_address, FEATURE_GROUP, is_learning)
    if lagged_address != pipeline.parser.none_address:
        is_parsed &= parse_dict(pipeline.parser, lagged_address, LAG_GROUP, is_learning)
    _add_generated_features(pipeline)
    return is_parsed


@kernel
def parse_frame_features(pipeline: InputPipeline, features: Frame, lagged: Frame, row: int, is_learning: bool) -> bool:
    """Start the parser's row from `row` of the frames `features` and `lagged`, as `parse_features` does for dicts."""
    pipeline.parser.row_hash = 0
    hash_frame_row(pipeline.parser, features, row)
    is_parsed = parse_frame_row(pipeline.parser, features, row, is_learning)
    if lagged.row_count:
        is_parsed &= parse_frame_row(pipeline.parser, lagged, row, is_learning)
    _add_generated_features(pipeline)
    return is_parsed


@inline
def parse_labels(pipeline: InputPipeline, y_address: int) -> bool:
    """Append the labels in the dict at `y_address` to the parser's row. Return whether all could be parsed."""
    is_parsed = parse_dict(pipeline.parser, y_address, LABEL_GROUP, True)
    build_row(pipeline.parser, pipeline.parser.feature_count)
    return is_parsed


@inline
def parse_frame_labels(pipeline: InputPipeline, labels: Frame, row: int) -> bool:
    is_parsed = parse_frame_row(pipeline.parser, labels, row, True)
    build_row(pipeline.parser, pipeline.parser.feature_count)
    return is_parsed


@kernel
def load_stored_features(pipeline: InputPipeline, row: Entries) -> None:
    """Start the parser's row from a `row` of a window, and recompute its derived features."""
    _set_stored_values(pipeline.parser, row, False)
    _project_and_build_row(pipeline)


@kernel
def load_stored_labels(pipeline: InputPipeline, row: Entries) -> None:
    _set_stored_values(pipeline.parser, row, True)
    build_row(pipeline.parser, pipeline.parser.feature_count)


@kernel
def _set_stored_values(parser: RowParser, row: Entries, selects_classes: bool) -> None:
    for i in range(len(row)):
        if (parser.schema.class_index[row[i]["variable"]] >= 0) == selects_classes:
            set_value(parser, row[i]["variable"], row[i]["code"], row[i]["number"])


@inline
def _add_generated_features(pipeline: InputPipeline) -> None:
    """Stage the features that are computed from the staged values, and build the row."""
    pipeline.parser.has_changed_features |= extract_features(pipeline.extractor, pipeline.parser)
    _project_and_build_row(pipeline)


@kernel
def _project_and_build_row(pipeline: InputPipeline) -> None:
    parser = pipeline.parser
    for derived_index in range(len(pipeline.projection.derived_ids)):
        set_number(
            parser,
            pipeline.projection.derived_ids[derived_index],
            _compute_derived_feature(pipeline, derived_index),
            False,
        )
    has_changed = build_row(parser, 0)
    parser.has_changed_features |= has_changed or parser.entry_count != parser.feature_count
    parser.feature_count = parser.entry_count


@kernel
def _compute_derived_feature(pipeline: InputPipeline, derived_index: int) -> float:
    projection = pipeline.projection
    total = 0.0
    observed_count = 0
    for i in range(len(projection.sources)):
        source_id = projection.sources[i]
        if has_value(pipeline.parser, source_id):
            has_number = pipeline.parser.staged_entries[source_id]["code"] == NUMERIC_VALUE
            number = pipeline.parser.staged_entries[source_id]["number"]
        else:
            has_number = projection.is_sparse[i] != 0
            number = 0.0
        if has_number:
            total += projection.weights[derived_index, i] * (number - projection.centre[i])
            observed_count += 1
    return total if observed_count else np.nan
