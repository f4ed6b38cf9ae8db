"""Performance measures for predictions of several classes, on streams and on frames.

Missing labels are not scored.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from ..preprocessing.values import make_unknown_name_error
from .accuracy import ComponentAccuracy, Components, GlobalAccuracy, HammingLoss, MeanAccuracy
from .auc import MacroAUC, MicroAUC
from .base import Measure
from .confusion import Accuracy, FBeta, Precision, Recall
from .multilabel import (
    AveragePrecision,
    Coverage,
    ExampleAccuracy,
    ExampleFBeta,
    ExamplePrecision,
    ExampleRecall,
    IsError,
    MarginLoss,
    OneError,
    RankingError,
    RankingLoss,
)
from .probabilistic import (
    CalibratedBrier,
    ComponentBrier,
    ComponentRank,
    GlobalBrier,
    GlobalLogLoss,
    GlobalRank,
    LogLoss,
    MeanBrier,
    MeanRank,
)

__all__ = [
    "NAMES",
    "Accuracy",
    "AveragePrecision",
    "CalibratedBrier",
    "ComponentAccuracy",
    "ComponentBrier",
    "ComponentRank",
    "Coverage",
    "ExampleAccuracy",
    "ExampleFBeta",
    "ExamplePrecision",
    "ExampleRecall",
    "FBeta",
    "GlobalAccuracy",
    "GlobalBrier",
    "GlobalLogLoss",
    "GlobalRank",
    "HammingLoss",
    "IsError",
    "LogLoss",
    "MacroAUC",
    "MarginLoss",
    "MeanAccuracy",
    "MeanBrier",
    "MeanRank",
    "Measure",
    "MicroAUC",
    "OneError",
    "Precision",
    "RankingError",
    "RankingLoss",
    "Recall",
    "named",
]

NAMES: dict[str, Callable[..., Measure]] = {
    "global_accuracy": GlobalAccuracy,
    "mean_accuracy": MeanAccuracy,
    "component_accuracy": ComponentAccuracy,
    "hamming_loss": HammingLoss,
    "macro_accuracy": functools.partial(Accuracy, "macro"),
    "macro_precision": functools.partial(Precision, "macro"),
    "macro_recall": functools.partial(Recall, "macro"),
    "macro_f1": functools.partial(FBeta, "macro"),
    "micro_accuracy": functools.partial(Accuracy, "micro"),
    "micro_precision": functools.partial(Precision, "micro"),
    "micro_recall": functools.partial(Recall, "micro"),
    "micro_f1": functools.partial(FBeta, "micro"),
    "macro_auc": MacroAUC,
    "micro_auc": MicroAUC,
    "global_brier": GlobalBrier,
    "mean_brier": MeanBrier,
    "component_brier": ComponentBrier,
    "calibrated_brier": CalibratedBrier,
    "global_rank": GlobalRank,
    "mean_rank": MeanRank,
    "component_rank": ComponentRank,
    "log_loss": LogLoss,
    "global_log_loss": GlobalLogLoss,
    "example_accuracy": ExampleAccuracy,
    "example_precision": ExamplePrecision,
    "example_recall": ExampleRecall,
    "example_f1": ExampleFBeta,
    "one_error": OneError,
    "coverage": Coverage,
    "ranking_loss": RankingLoss,
    "is_error": IsError,
    "average_precision": AveragePrecision,
    "margin_loss": MarginLoss,
    "ranking_error": RankingError,
}


def named(name: str, components: Callable[[], Components] = list) -> Measure:
    """Create a measure from its name, with default options.

    Parameters
    ----------
    name
        A key of `NAMES`.
    components
        A function that returns the groups of classes. It is called only for "component_accuracy".

    Returns
    -------
    Measure
        The new measure.

    Examples
    --------
    >>> named("hamming_loss")({"a": [1, 2]}, {"a": [1, 1]})
    0.5
    """
    if name not in NAMES:
        raise make_unknown_name_error("measure", name, NAMES)
    if name == "component_accuracy":
        return ComponentAccuracy(components())
    return NAMES[name]()
