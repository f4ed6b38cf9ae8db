"""Corrects the class prior, which the network and the other scorers together may count more or less than once."""

from __future__ import annotations

from ..native import F64, F64x2, inline, kernel
from ..native.simd import log_in_place
from .base import Attribution, BaseScorer, RowContext


class PriorCorrection(BaseScorer):
    """The score of a class value is its negative log prior."""

    name = "rarity"
    initial_weights = (0.0,)

    @staticmethod
    @kernel
    def score(scorer: PriorCorrection, context: RowContext, scores: F64x2) -> None:
        for value_index in range(len(context.priors)):
            scores[0, value_index] = 1 / context.priors[value_index]
        log_in_place(scores[0])

    @staticmethod
    @inline
    def explain(scorer: PriorCorrection, context: RowContext, attribution: Attribution, weights: F64) -> None:
        """Attribute the log-odds to the prior of the class."""
        attribution.contributions[attribution.class_variable_id] += attribution.log_odds
