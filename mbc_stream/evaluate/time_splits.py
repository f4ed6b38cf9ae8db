"""Forward-chaining folds, which train on the past and test on the next block of rows."""

from __future__ import annotations

import datetime
import logging
from typing import Any

import numpy as np

from ..core.label_delay import read_timestamp_column, resolve_delay
from ..exceptions import InvalidRowError
from ..native import F64
from ..preprocessing.values import Name
from .cross_validation import Split, encode_labels

logger = logging.getLogger(__name__)


def split_by_time(
    X: Any,
    Y: Any,
    folds: int = 5,
    delay: int | datetime.timedelta = 0,
    *,
    time: Name | None = None,
    label_time: Name | None = None,
) -> list[Split]:
    """Split rows into folds that train only on the labels that had arrived when their test block began.

    The test blocks are those of scikit-learn's `TimeSeriesSplit`. A fold without training labels or without test labels
    is skipped, with a logged warning.

    Parameters
    ----------
    X, Y
        The features and the labels.
    folds
        The number of test blocks.
    delay
        The time between a row and its labels: a number of rows, or a duration.
    time
        The column by which the rows are sorted. A duration requires it, and so does `label_time`. None keeps the order
        of `X`.
    label_time
        In place of `delay`: the column with the time at which each row's labels arrived. A row that lacks it is in no
        fold. Remove this column from `X` before training, since it is unknown at prediction time.

    Returns
    -------
    list
        For each fold: the indices of the training rows, and those of the test rows, in time order.

    Examples
    --------
    >>> X, Y = {"topic": ["invoice", "crash"] * 3}, {"queue": ["billing", "support"] * 3}
    >>> [(train.tolist(), test.tolist()) for train, test in split_by_time(X, Y, folds=2, delay=1)]
    [([0], [2, 3]), ([0, 1, 2], [4, 5])]
    """
    from sklearn.model_selection import TimeSeriesSplit

    is_delay_in_rows = label_time is None and not isinstance(delay, datetime.timedelta)
    label_delay = resolve_delay(delay, None if is_delay_in_rows else time, label_time)
    is_labelled: Any = (encode_labels(Y) >= 0).any(axis=1)
    times = np.arange(len(is_labelled), dtype=np.float64) if time is None else _read_row_times(X, time)
    if not 2 <= folds < len(times):
        raise ValueError(f"folds must be at least 2 and less than the number of rows, {len(times):,}, not {folds}.")
    order = times.argsort(kind="stable")

    if isinstance(label_delay, int | np.integer):
        times = order.argsort().astype(float)  # Time is now measured in rows.
        arrival_times = times + label_delay + 1
    elif label_time is None:
        arrival_times = times + label_delay.duration.total_seconds()
    else:
        arrival_times = _read_label_times(X, label_time)

    splits = []
    for earlier_ranks, test_ranks in TimeSeriesSplit(folds).split(order):
        earlier_rows = order[earlier_ranks]
        block_rows = order[test_ranks]
        train_rows = earlier_rows[arrival_times[earlier_rows] <= times[block_rows[0]]]
        test_rows = block_rows[~np.isnan(arrival_times[block_rows])]
        if is_labelled[train_rows].any() and is_labelled[test_rows].any():
            splits.append((train_rows, test_rows))
    if not splits:
        cause = f"delay={delay}" if label_time is None else f"label_time={label_time!r}"
        raise ValueError(f"With {cause}, no fold has both training and test labels. Use more rows or earlier labels.")
    if skipped_count := folds - len(splits):
        logger.warning(f"Skipped {skipped_count} of {folds} folds, which have no training labels or no test labels.")
    return splits


def _read_row_times(X: Any, name: Name) -> F64:
    """Return the column `name` in seconds. A row without a valid time takes the previous time, or else the first."""
    times = read_timestamp_column(X, name, is_strict=False)
    has_time = ~np.isnan(times)
    if not has_time.any():
        raise InvalidRowError(f"No row has a time in the column {name!r}.")
    if missing_count := np.count_nonzero(~has_time):
        logger.warning(f"{missing_count:,} rows lack a valid time in {name!r}, and take that of the previous row.")
    previous_indices = np.maximum(has_time.cumsum() - 1, 0)
    return times[has_time][previous_indices]


def _read_label_times(X: Any, name: Name) -> F64:
    times = read_timestamp_column(X, name)
    if missing_count := np.count_nonzero(np.isnan(times)):
        logger.warning(f"{missing_count:,} rows lack {name!r}, so their labels were not scored or learned.")
    return times
