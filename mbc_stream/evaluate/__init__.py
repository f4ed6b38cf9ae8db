"""Evaluation of a model: test-then-train on a stream, cross-validation, and baselines."""

from .baselines import Baselines
from .cross_validation import cross_validate, hold_out, k_fold, score
from .prequential import Outcome, follow, progressive_val_score, test_then_train
from .time_splits import split_by_time

__all__ = [
    "Baselines",
    "Outcome",
    "cross_validate",
    "follow",
    "hold_out",
    "k_fold",
    "progressive_val_score",
    "score",
    "split_by_time",
    "test_then_train",
]
