"""The interface of a base scorer, the data that it receives, and helpers for arrays indexed by class value.

The values of all classes are concatenated in the order of the classes. A *value index* is an index into that sequence:
`class_offsets[class_index] + code`.
"""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from ..native import F32, F64, I32, I64, Entries, F64x2, Mask, Struct, expand_array, inline, require, unchecked
from ..preprocessing.row_parser import get_feature_entries, get_parsed_entries
from ..preprocessing.sample import Sample
from ..preprocessing.training_data import SchemaDelta, TrainingData
from ..serialization.fields import Stateful
from ..serialization.state_reader import StateReader
from .candidates import CandidateSet

_SIMD_BLOCK_SIZE = 16  # Weight matrices have a multiple of this many columns, so that loops vectorize fully.


class RowContext(Struct):
    """The data that the scorers share while they process one row."""

    training_data: TrainingData
    class_offsets: I64  # by class: the index of its first value. The last element is the total number of values.
    priors: F64  # by class value: its relative frequency in the recent rows
    candidates: CandidateSet  # where a scorer may vote for complete label vectors
    # Valid during training only:
    labels: I32  # by class: the code of its label, or -1
    errors: F64  # by class value: (one-hot label - predicted probability) * row weight
    row_weight: float
    needs_resize: int  # A scorer sets this to have its `ensure_capacity` called before the next row.


class Attribution(Struct):
    """The decomposition of the log-odds between two values of one class.

    A *contributor* is a key of the explanation: a variable, a word or a scorer. The contributor index of a variable is
    its variable id.
    """

    class_variable_id: int
    target_value: int  # a value index
    alternative_value: int  # a value index
    contributions: F64  # by contributor: what it adds to the log-odds, in nats
    scorer_contributors: I64  # by scorer: the contributor that represents the whole scorer
    token_contributors: I64  # by token of the row: the contributor of its word or its column
    score_weights: F64  # by score
    feature_scratch: F64  # by variable. A scorer must leave it all zero.
    # Set for the scorer whose `explain` is called:
    scorer_contributor: int
    log_odds: float  # the scorer's total contribution


class BaseScorer(Struct, Stateful):
    """Base class of the scorers. Each gives every class value one or more scores, whose weights the ensemble learns.

    A score involves one class, so it never enlarges a clique of the junction tree. `score`, `learn` and `explain` are
    kernels, which cannot allocate.

    A scorer declares its state with `field`, from which growth, saving and validation are derived. The dimensions
    "variables", "classes" and "values" (by value index, as the last axis) follow the schema, as do the bounds
    "max_variable_id" and "max_label_codes" (by class).
    """

    name = ""  # the key in explanations and in model files
    initial_weights: ClassVar[tuple[float, ...]] = (0.0,)  # by score
    is_expensive = False  # If true, it is disabled while its gain is low. A new instance then starts from `refit`.
    redundancy = 0.0  # This fraction of the best other expensive scorer's gain is deducted from its own.
    requires_late_labels = False  # If true, the scorer exists only while most labels are late.
    voter_index = -1  # its row in `CandidateSet.votes`, or -1 if it does not vote

    def __init__(self, training_data: TrainingData) -> None:
        self.training_data = training_data

    @staticmethod
    @inline
    def score(scorer: Any, context: RowContext, scores: F64x2) -> None:
        """Fill `scores[score_index, value_index]` for the row's features, without affecting any later prediction."""

    @staticmethod
    @inline
    def learn(scorer: Any, context: RowContext, is_relabel: bool) -> None:
        """Update `scorer` with the labels of the row that was scored last.

        If `is_relabel` is true, the row was learned before, and `context.labels` holds only new or corrected labels.
        """

    @staticmethod
    @inline
    def explain(scorer: Any, context: RowContext, attribution: Attribution, weights: F64) -> None:
        """Distribute `attribution.log_odds` among the contributors. `weights` are those of this scorer's scores."""
        attribution.contributions[attribution.scorer_contributor] += attribution.log_odds

    def set_seed(self, seed: int) -> None:
        """Restart the random number generator from `seed`, if the scorer has one."""

    def apply_schema_delta(self, delta: SchemaDelta) -> None:
        """Grow the declared fields to the schema, and reset their elements for the variables in `delta.reset`.

        This is also called once after construction.
        """
        schema = self.training_data.schema
        if delta.is_resized or delta.has_new_class:
            self.grow_fields(variables=schema.capacity, classes=len(schema.class_ids))
        if delta.has_new_class_value:
            self.expand_fields("values", delta.is_old_value)
        if delta.reset:
            self.reset_fields("variables", delta.reset)

    def ensure_capacity(self) -> None:
        """Grow the buffers that fill up with rows. A call at any time must not affect any later prediction."""

    def relabel_row(self, row: int) -> None:
        """Reload the labels of `row`, which have changed in the window."""

    def permute_values(self, sources: I64) -> None:
        """Give each class value what has been learned about the value with the index in `sources`."""

    def restart_values(self, value_indices: slice, weight_scale: float) -> None:
        """Multiply the weights of one class's values by `weight_scale`, and learn them as fast as a new model does."""

    def refit(self, sample: Sample) -> None:
        """Learn from `sample` in one batch. This is called whenever the whole structure is re-learned."""

    def get_extra_importances(self) -> F64:
        """Return, by variable, the mean absolute score due to values that the window does not store."""
        return np.zeros(0)

    def set_state(self, reader: StateReader) -> None:
        """Load the result of `get_state` from `reader`. `apply_schema_delta` has already allocated the arrays."""
        schema = self.training_data.schema
        self.load_fields(reader, max_variable_id=len(schema.names) - 1, max_label_codes=schema.class_cardinalities - 1)


@inline
def get_row_features(context: RowContext) -> Entries:
    """Return the feature entries of the current row, sorted by variable id.

    Each entry has a "variable", a "code" and a "number". The code is that of a category, or one of the special codes in
    `preprocessing/schema.py`. The number is valid only if the code is `NUMERIC_VALUE`.
    """
    return get_feature_entries(context.training_data.input_pipeline.parser)


@inline
def get_row_entries(context: RowContext) -> Entries:
    """Return the feature entries of the current row, followed during training by its label entries."""
    return get_parsed_entries(context.training_data.input_pipeline.parser)


def append_new_columns(value_columns: I64, is_old_value: Mask) -> I64:
    """Return `value_columns` with the next unused columns assigned to the new values, so that no weight moves."""
    columns = expand_array(value_columns, is_old_value)
    columns[~is_old_value] = np.arange(len(value_columns), len(columns))
    return columns


def round_up_to_block(column_count: int) -> int:
    return math.ceil(column_count / _SIMD_BLOCK_SIZE) * _SIMD_BLOCK_SIZE


@unchecked
def add_scaled(target: F32, values: F32, factor: Any) -> None:
    require(len(target) <= len(values))  # the bounds check for the whole loop
    for column in range(len(target)):
        target[column] += values[column] * factor
