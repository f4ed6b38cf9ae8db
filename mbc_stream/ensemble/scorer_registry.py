"""The list of the base scorers, and the kernels that call each of them in turn."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..native import F64, I64, F64x2, compute_offsets, inline, kernel
from ..native.struct import make_pointer_cast
from .base import Attribution, BaseScorer, RowContext
from .forest import ForestScorer
from .frequent_label_sets import FrequentLabelSets
from .hashed_linear import HashedLinearScorer
from .knn import KNNScorer
from .lag_scorer import LagScorer
from .linear import LinearScorer
from .long_memory import LongMemoryScorer
from .outlier_scorer import OutlierScorer
from .prior_correction import PriorCorrection
from .segment_rules import SegmentRuleScorer

SCORER_TYPES: list[type[BaseScorer]] = [
    KNNScorer,
    PriorCorrection,
    LinearScorer,
    LagScorer,
    HashedLinearScorer,
    OutlierScorer,
    FrequentLabelSets,
    ForestScorer,
    LongMemoryScorer,
    SegmentRuleScorer,
]

# By scorer: the index of its first score.
SCORE_OFFSETS = compute_offsets([len(cls.initial_weights) for cls in SCORER_TYPES]).tolist()
SCORE_SLICES = {cls.name: slice(SCORE_OFFSETS[i], SCORE_OFFSETS[i + 1]) for i, cls in enumerate(SCORER_TYPES)}
INITIAL_WEIGHTS = np.concatenate([cls.initial_weights for cls in SCORER_TYPES])  # by score

DISABLED_ADDRESS = -1  # replaces the address of a disabled scorer

# The first argument of each holds the addresses of the scorers.
ScoreKernel = Callable[[I64, RowContext, F64x2], None]
LearnKernel = Callable[[I64, RowContext, bool], None]
ExplainKernel = Callable[[I64, RowContext, F64x2, Attribution], None]


def _build_dispatch_kernels(scorer_count: int) -> tuple[ScoreKernel, LearnKernel, ExplainKernel]:
    """Return kernels that call the first `scorer_count` scorers.

    They are built recursively, because compiled code cannot loop over objects of different types.
    """
    if scorer_count == 0:
        return _score_noop, _learn_noop, _explain_noop
    last_index = scorer_count - 1
    score_others, learn_others, explain_others = _build_dispatch_kernels(last_index)
    scorer_type = SCORER_TYPES[last_index]
    dereference_scorer = make_pointer_cast(scorer_type)
    score_last = scorer_type.score
    learn_last = scorer_type.learn
    explain_last = scorer_type.explain
    start = SCORE_OFFSETS[last_index]
    stop = SCORE_OFFSETS[scorer_count]

    @inline
    def score(addresses: I64, context: RowContext, scores: F64x2) -> None:
        score_others(addresses, context, scores)
        if addresses[last_index] != DISABLED_ADDRESS:
            score_last(dereference_scorer(addresses[last_index]), context, scores[start:stop])

    @inline
    def learn(addresses: I64, context: RowContext, is_relabel: bool) -> None:
        learn_others(addresses, context, is_relabel)
        if addresses[last_index] != DISABLED_ADDRESS:
            learn_last(dereference_scorer(addresses[last_index]), context, is_relabel)

    @inline
    def explain(addresses: I64, context: RowContext, scores: F64x2, attribution: Attribution) -> None:
        explain_others(addresses, context, scores, attribution)
        if addresses[last_index] != DISABLED_ADDRESS:
            weights = _prepare_attribution(attribution, last_index, scores, start, stop)
            explain_last(dereference_scorer(addresses[last_index]), context, attribution, weights)

    return score, learn, explain


@kernel
def _prepare_attribution(attribution: Attribution, scorer_index: int, scores: F64x2, start: int, stop: int) -> F64:
    """Set the per-scorer fields of `attribution` from `scores[start:stop]`, and return the weights of those scores."""
    attribution.scorer_contributor = attribution.scorer_contributors[scorer_index]
    attribution.log_odds = 0.0
    for score_index in range(start, stop):
        margin = scores[score_index, attribution.target_value] - scores[score_index, attribution.alternative_value]
        attribution.log_odds += attribution.score_weights[score_index] * margin
    return attribution.score_weights[start:stop]


@inline
def _score_noop(addresses: I64, context: RowContext, scores: F64x2) -> None:
    pass


@inline
def _learn_noop(addresses: I64, context: RowContext, is_relabel: bool) -> None:
    pass


@inline
def _explain_noop(addresses: I64, context: RowContext, scores: F64x2, attribution: Attribution) -> None:
    pass


run_scorers, train_scorers, explain_scorers = _build_dispatch_kernels(len(SCORER_TYPES))
