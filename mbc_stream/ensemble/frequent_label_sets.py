"""Votes for the most frequent label vectors. If few vectors ever occur, this keeps the prediction among them.

They are counted by the Space-Saving algorithm (Metwally, Agrawal and El Abbadi, 2005), with exponential decay.
"""

from __future__ import annotations

from ..native import F64, I64, F64x2, I16x2, entry_point, kernel
from ..preprocessing.training_data import SchemaDelta
from ..serialization.fields import field
from ..serialization.state_reader import StateReader
from .base import BaseScorer, RowContext
from .candidates import FREQUENT_LABEL_SETS_VOTER, add_vote
from .label_buffer import hash_labels

MAX_TRACKED_LABEL_SETS = 48
_DECAY_RATE = 0.999
_MIN_GUARANTEED_COUNT = 2.0


class FrequentLabelSets(BaseScorer):
    """A scorer that only votes for candidates, and has no scores."""

    name = "common vectors"
    initial_weights = ()
    is_expensive = True
    voter_index = FREQUENT_LABEL_SETS_VOTER

    label_vectors: I16x2 = field("slots", "classes", fill=-1, key="vectors", low=-1, high="max_label_codes")
    label_hashes: I64 = field("slots")  # 0 in an empty slot
    counts: F64 = field("slots", key="counts", low=0, high=1e100)
    # The part of each count that was inherited from the evicted vector:
    count_errors: F64 = field("slots", key="inherited", low=0, high=1e100)

    @staticmethod
    @kernel
    def score(scorer: FrequentLabelSets, context: RowContext, scores: F64x2) -> None:
        for slot in range(len(scorer.counts)):
            guaranteed_count = scorer.counts[slot] - scorer.count_errors[slot]
            if guaranteed_count >= _MIN_GUARANTEED_COUNT:
                labels = scorer.label_vectors[slot]
                label_hash = scorer.label_hashes[slot]
                add_vote(context.candidates, FREQUENT_LABEL_SETS_VOTER, labels, label_hash, guaranteed_count)

    @staticmethod
    @kernel
    def learn(scorer: FrequentLabelSets, context: RowContext, is_relabel: bool) -> None:
        label_hash = hash_labels(context.labels)
        if label_hash == 0:
            return
        label_slot = -1
        rarest_slot = 0
        for slot in range(len(scorer.counts)):
            scorer.counts[slot] *= _DECAY_RATE
            scorer.count_errors[slot] *= _DECAY_RATE
            label_slot = slot if scorer.label_hashes[slot] == label_hash else label_slot
            rarest_slot = slot if scorer.counts[slot] < scorer.counts[rarest_slot] else rarest_slot
        if label_slot < 0:
            label_slot = rarest_slot
            scorer.label_hashes[label_slot] = label_hash
            scorer.count_errors[label_slot] = scorer.counts[label_slot]
            for class_index in range(len(context.labels)):
                scorer.label_vectors[label_slot, class_index] = context.labels[class_index]
        scorer.counts[label_slot] += context.row_weight

    def apply_schema_delta(self, delta: SchemaDelta) -> None:
        if delta.has_new_class:  # The counted vectors are incomplete now.
            self.grow_fields(slots=MAX_TRACKED_LABEL_SETS, classes=len(self.training_data.schema.class_ids))
            self.reset_fields("slots", slice(None))

    def set_state(self, reader: StateReader) -> None:
        super().set_state(reader)
        if self.counts.any():
            _recompute_label_hashes(self)


@entry_point
def _recompute_label_hashes(scorer: FrequentLabelSets) -> None:
    for slot in range(len(scorer.label_hashes)):
        scorer.label_hashes[slot] = hash_labels(scorer.label_vectors[slot])
