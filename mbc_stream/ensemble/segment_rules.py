"""Rules that send one segment of the rows to one class value. `drift/segment_search.py` finds them after a change.

A rule overrides what the other components have learned about its segment, so they keep what is true of the others.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..native import F64, I32, I64, U8, Entries, F64x2, inline, kernel
from ..preprocessing.schema import MAX_CATEGORIES, MISSING_TEXT
from ..preprocessing.sliding_window import find_entry_index
from ..preprocessing.training_data import SchemaDelta
from ..serialization.fields import field
from ..serialization.state_reader import StateReader
from .base import Attribution, BaseScorer, RowContext, get_row_features

MAX_RULES = 16
MAX_RULE_WEIGHT = 30.0  # in nats
_LEARNING_RATE = 0.3  # of the logarithm of a weight


class Segment(NamedTuple):
    """The rows whose entry for `variable_id` has `code`, and a number from `low` to `high`."""

    variable_id: int
    code: int
    low: float
    high: float


class SegmentRuleScorer(BaseScorer):
    """The score of a class value is the total weight of the matching rules that favour it."""

    name = "corrections"
    initial_weights = (1.0,)

    # By rule:
    variable_ids: I32 = field(None, key="variables", high="max_variable_id")
    codes: I32 = field(None, key="codes", low=MISSING_TEXT, high=MAX_CATEGORIES)
    lows: F64 = field(None, key="lows")
    highs: F64 = field(None, key="highs")
    class_indices: I64 = field(None, key="classes")
    target_codes: I64 = field(None, key="targets")
    weights: F64 = field(None, key="weights", low=0, high=MAX_RULE_WEIGHT)
    is_matched: U8 = field(None)  # by the current row

    @staticmethod
    @kernel
    def score(scorer: SegmentRuleScorer, context: RowContext, scores: F64x2) -> None:
        for value_index in range(scores.shape[1]):
            scores[0, value_index] = 0.0
        for rule in range(len(scorer.weights)):
            scorer.is_matched[rule] = _matches_rule(scorer, rule, context, get_row_features(context))
            scores[0, _get_target_value(scorer, rule, context)] += scorer.is_matched[rule] * scorer.weights[rule]

    @staticmethod
    @kernel
    def learn(scorer: SegmentRuleScorer, context: RowContext, is_relabel: bool) -> None:
        """Take an exponentiated gradient step, so that a few errors remove a wrong rule however large its weight."""
        for rule in range(len(scorer.weights)):
            if scorer.is_matched[rule]:
                error = max(-1.0, min(context.errors[_get_target_value(scorer, rule, context)], 1.0))
                scorer.weights[rule] = min(scorer.weights[rule] * math.exp(_LEARNING_RATE * error), MAX_RULE_WEIGHT)

    @staticmethod
    @inline
    def explain(scorer: SegmentRuleScorer, context: RowContext, attribution: Attribution, weights: F64) -> None:
        for rule in range(len(scorer.weights)):
            value_index = _get_target_value(scorer, rule, context)
            sign = int(value_index == attribution.target_value) - int(value_index == attribution.alternative_value)
            contribution = sign * weights[0] * scorer.is_matched[rule] * scorer.weights[rule]
            attribution.contributions[scorer.variable_ids[rule]] += contribution

    def add_rule(self, segment: Segment, class_index: int, target_code: int, weight: float) -> None:
        """Add a rule. Beyond `MAX_RULES`, the one with the lowest weight is removed."""
        self._retain_rules(np.sort(np.argsort(-self.weights, kind="stable")[: MAX_RULES - 1]))
        values = (*segment, class_index, target_code, min(weight, MAX_RULE_WEIGHT), False)
        for name, value in zip(self._declared_fields, values, strict=True):
            setattr(self, name, np.append(getattr(self, name), value))

    def apply_schema_delta(self, delta: SchemaDelta) -> None:
        if delta.reset and len(self.weights):
            self._retain_rules(np.flatnonzero(~np.isin(self.variable_ids, delta.reset)))

    def set_state(self, reader: StateReader) -> None:
        super().set_state(reader)
        self.is_matched = np.zeros(len(self.weights), np.uint8)
        lengths = {len(getattr(self, name)) for name in self._declared_fields}
        reader.require(len(lengths) == 1, "has arrays of inconsistent lengths")
        cardinalities = self.training_data.schema.class_cardinalities
        reader.require((self.class_indices < len(cardinalities)).all(), "has 'classes' out of range")
        reader.require((self.target_codes < cardinalities[self.class_indices]).all(), "has 'targets' out of range")

    def _retain_rules(self, rules: I64) -> None:
        for name in self._declared_fields:
            setattr(self, name, getattr(self, name)[rules])


@inline
def _get_target_value(scorer: SegmentRuleScorer, rule: int, context: RowContext) -> int:
    return context.class_offsets[scorer.class_indices[rule]] + scorer.target_codes[rule]


@inline
def _matches_rule(scorer: SegmentRuleScorer, rule: int, context: RowContext, features: Entries) -> bool:
    index = find_entry_index(features, context.training_data.schema.class_index, scorer.variable_ids[rule], 0)
    return index >= 0 and is_in_segment(features[index], scorer.codes[rule], scorer.lows[rule], scorer.highs[rule])


@inline
def is_in_segment(entry: Any, code: int, low: float, high: float) -> bool:
    return entry["code"] == code and low <= entry["number"] <= high
