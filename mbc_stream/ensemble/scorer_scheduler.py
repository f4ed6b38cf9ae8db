"""Disables an expensive scorer while its gain is low, and retries it with exponential backoff.

The gain of a scorer is the expected increase in log loss without it: the Kullback-Leibler divergence between each
class's prediction with and without its scores. A voter is also credited with the gain from its candidates.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from ..native import F64, I64, F64x2, Struct, inline, kernel
from ..network.count_tables import NEVER
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader
from .candidates import VOTER_COUNT
from .scorer_registry import SCORE_OFFSETS, SCORER_TYPES
from .stacking_weights import StackingWeights, get_score_weight

EVALUATION_INTERVAL_ROWS = 256
_INITIAL_BACKOFF_ROWS = 4096  # Each consecutive backoff is twice as long as the previous one.
_MAX_BACKOFF_ROWS = 32_768
_MIN_RELATIVE_GAIN = 0.025  # relative to the Gini impurity of the predictions
_MAX_EXPONENT = 100.0
_SAMPLING_INTERVAL_ROWS = 4  # The log-loss gains are measured on one row in this many.


class ScorerScheduler(Struct, Stateful):
    """The gain and the backoff state of each scorer, in the order of `SCORER_TYPES`."""

    row_count: int = field(key="rows", high=2**60)  # of rows learned
    next_evaluation_row: int = field(fill=EVALUATION_INTERVAL_ROWS, key="next_audit")
    score_offsets: I64
    evaluated_scorers: I64  # the indices of the scorers that are both expensive and active
    # Sums since the last evaluation:
    log_loss_gains: F64 = field(len(SCORER_TYPES))  # by scorer
    candidate_gains: F64 = field(VOTER_COUNT + 1, key="shortlist_gains")  # by voter, then of all candidates
    gini_impurity_sum: float = field(key="uncertainty", low=-1e100, high=1e100)

    def __init__(self) -> None:
        self.grow_fields()
        self.score_offsets = np.array(SCORE_OFFSETS)
        self.backoff_rows = [0] * len(SCORER_TYPES)  # the last backoff, or 0 if the gain has been sufficient since
        self.retry_rows = [NEVER] * len(SCORER_TYPES)  # the row at which a disabled scorer is re-enabled
        self._select_evaluated_scorers()

    @property
    def is_active(self) -> list[bool]:
        return [row == NEVER for row in self.retry_rows]

    def update_active_scorers(self, are_labels_late: bool) -> None:
        """Decide which scorers are active until the next evaluation, and reset the sums.

        With late labels, the gains are not those of the served answers, so they cannot show which scorer is redundant.
        """
        compute_gain = self._compute_total_gain if are_labels_late else self._compute_net_gain
        for i in reversed(self.evaluated_scorers.tolist()):  # The last ones are the most expensive.
            if compute_gain(i) > _MIN_RELATIVE_GAIN * self.gini_impurity_sum:
                self.backoff_rows[i] = 0
            else:
                self.backoff_rows[i] = min(max(2 * self.backoff_rows[i], _INITIAL_BACKOFF_ROWS), _MAX_BACKOFF_ROWS)
                self.retry_rows[i] = self.row_count + self.backoff_rows[i]
        self.retry_rows = [NEVER if row <= self.row_count else row for row in self.retry_rows]
        self.next_evaluation_row = self.row_count + EVALUATION_INTERVAL_ROWS
        self.log_loss_gains[:] = 0
        self.candidate_gains[:] = 0
        self.gini_impurity_sum = 0.0
        self._select_evaluated_scorers()

    def get_state(self) -> dict[str, Any]:
        scorer_states = {
            cls.name: {
                "earnings": self.log_loss_gains.item(i),
                "rest": self.backoff_rows[i],
                "return": self.retry_rows[i],
            }
            for i, cls in enumerate(SCORER_TYPES)
            if cls.is_expensive
        }
        return super().get_state() | {"by_source": scorer_states}

    def set_state(self, reader: StateReader) -> None:
        self.load_fields(reader)
        scorer_states = reader.read_section("by_source")
        for i, cls in enumerate(SCORER_TYPES):
            if cls.name in scorer_states:
                scorer_state = scorer_states.read_section(cls.name)
                self.log_loss_gains[i] = scorer_state.read_float("earnings", -1e100, 1e100)
                self.backoff_rows[i] = scorer_state.read_int("rest")
                self.retry_rows[i] = scorer_state.read_int("return")
        self._select_evaluated_scorers()

    def _select_evaluated_scorers(self) -> None:
        is_expensive = [cls.is_expensive for cls in SCORER_TYPES]
        self.evaluated_scorers = np.flatnonzero(np.logical_and(is_expensive, self.is_active))

    def _compute_net_gain(self, scorer_index: int) -> float:
        """Return what a scorer adds to the other expensive ones, whose weights would grow to replace some of it."""
        other_indices = [
            i for i in self.evaluated_scorers.tolist() if i != scorer_index and self.retry_rows[i] == NEVER
        ]
        other_gain = max(map(self._compute_total_gain, other_indices), default=0.0)
        return self._compute_total_gain(scorer_index) - SCORER_TYPES[scorer_index].redundancy * other_gain

    def _compute_total_gain(self, scorer_index: int) -> float:
        """Return the gain of a scorer. The only active voter is credited with the gain of the whole candidate set."""
        voter_index = SCORER_TYPES[scorer_index].voter_index
        if voter_index < 0:
            return self.log_loss_gains.item(scorer_index)
        active_voter_count = sum(cls.voter_index >= 0 for cls in itertools.compress(SCORER_TYPES, self.is_active))
        candidate_gain = self.candidate_gains[VOTER_COUNT if active_voter_count == 1 else voter_index]
        return self.log_loss_gains[scorer_index] + max(0.0, candidate_gain) / _SAMPLING_INTERVAL_ROWS


@kernel
def accumulate_gains(
    scheduler: ScorerScheduler, weights: StackingWeights, scores: F64x2, class_offsets: I64, beliefs: F64
) -> None:
    """Count a learned row and, if it is sampled, add its gains. `beliefs` start with the predicted marginals."""
    scheduler.row_count += 1
    if scheduler.row_count % _SAMPLING_INTERVAL_ROWS:
        return
    for class_index in range(len(class_offsets) - 1):
        for value_index in range(class_offsets[class_index], class_offsets[class_index + 1]):
            scheduler.gini_impurity_sum += beliefs[value_index] * (1 - beliefs[value_index])
        for i in range(len(scheduler.evaluated_scorers)):
            scorer_index = scheduler.evaluated_scorers[i]
            scheduler.log_loss_gains[scorer_index] += _compute_ablation_divergence(
                scheduler, weights, scores, class_offsets, beliefs, scorer_index, class_index
            )


@inline
def _compute_ablation_divergence(
    scheduler: ScorerScheduler,
    weights: StackingWeights,
    scores: F64x2,
    class_offsets: I64,
    beliefs: F64,
    scorer_index: int,
    class_index: int,
) -> float:
    """Return the Kullback-Leibler divergence between the marginal of a class with and without one scorer."""
    mean_score = 0.0
    ablated_normalizer = 0.0
    for value_index in range(class_offsets[class_index], class_offsets[class_index + 1]):
        weighted_score = 0.0
        for score_index in range(scheduler.score_offsets[scorer_index], scheduler.score_offsets[scorer_index + 1]):
            weighted_score += get_score_weight(weights, class_index, score_index) * scores[score_index, value_index]
        mean_score += beliefs[value_index] * weighted_score
        ablated_normalizer += beliefs[value_index] * math.exp(min(-weighted_score, _MAX_EXPONENT))
    return mean_score + math.log(max(ablated_normalizer, 1e-300))
