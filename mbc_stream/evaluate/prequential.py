"""Prequential (test-then-train) evaluation, on frames or on a stream of dicts, with optionally delayed labels."""

from __future__ import annotations

import collections
import dataclasses
import datetime
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from ..classifier import MBC
from ..core.label_delay import LabelDelayQueue, StreamClock, TimeDelay, resolve_delay
from ..metrics import GlobalAccuracy, MeanAccuracy
from ..metrics.encoding import PredictionBatch
from ..native import F64, I64, I32x2
from ..preprocessing.values import Name, Row

if TYPE_CHECKING:
    from river.compose import Pipeline


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Each row's prediction, made before the row was learned. Missing labels are not scored."""

    predictions: Any  # like X, with a column for each class; None where the class was not known yet
    classes: list[Name]  # those of the columns of `guesses` and `truths`. Any further column is empty.
    guesses: I32x2  # by row and class: the predicted value's index in `model.classes`, or -1
    truths: I32x2  # likewise, of the label. A missing one is negative.
    log_likelihoods: F64  # by row: the mean over the network's nodes. NaN with `adaptation="none"`.
    probabilities: F64  # by row: of its whole predicted vector, or NaN. Empty unless they were requested.
    known: I64  # by row: how many rows of the stream had been learned when it was predicted
    learning_order: I64  # by row: how many had been learned when it was learned itself

    @property
    def prediction_batch(self) -> PredictionBatch:
        """The encoded labels and predictions, in the form that the measures score."""
        return PredictionBatch({}, self.truths, np.ones(len(self.truths)), self.guesses)

    @property
    def global_accuracy(self) -> float:
        """The fraction of the labelled rows in which every label was predicted."""
        return GlobalAccuracy().score_batch(self.prediction_batch)

    @property
    def mean_accuracy(self) -> float:
        """The fraction of a row's labels that were predicted, averaged over the labelled rows."""
        return MeanAccuracy().score_batch(self.prediction_batch)


def test_then_train(
    model: MBC,
    X: Any,
    Y: Any,
    w: Any = None,
    previous: Any = None,
    delay: int | datetime.timedelta = 0,
    *,
    time: Name | None = None,
    label_time: Name | None = None,
    probabilities: bool = False,
    watch: bool = False,
) -> Outcome:
    """Predict each row, and learn it when its labels arrive, as a loop of `predict_one` and `learn_one` would.

    Parameters
    ----------
    model
        The model, which is trained in place.
    X, Y, w, previous
        The rows, as `MBC.learn_many` takes them.
    delay, time, label_time, probabilities, watch
        As for `follow`.

    Returns
    -------
    Outcome
        The predictions and their accuracy.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, evaluate
    >>> X, Y = datasets.DriftingStream(seed=1).columns()
    >>> evaluate.test_then_train(MBC(), X, Y).mean_accuracy > 0.6
    True
    """
    blocks = [(X, Y, w, previous)]
    (outcome,) = follow(
        model, blocks, delay, time=time, label_time=label_time, probabilities=probabilities, watch=watch
    )
    return outcome


test_then_train.__test__ = False  # type: ignore[attr-defined]  # Otherwise pytest would collect it wherever it is imported.


def follow(
    model: MBC,
    blocks: Iterable[tuple[Any, ...]],
    delay: int | datetime.timedelta = 0,
    on_alarm: Callable[[], object] = object,
    *,
    time: Name | None = None,
    label_time: Name | None = None,
    probabilities: bool = False,
    watch: bool = False,
) -> Iterator[Outcome]:
    """Run test-then-train on a stream of blocks.

    With `lag`, a row is learned with the lagged labels that its prediction saw. The labels that are still pending at
    the end of the stream are learned then.

    Parameters
    ----------
    model
        The model, which is trained in place.
    blocks
        Tuples `(X, Y)` or `(X, Y, w, previous)`, as `MBC.learn_many` takes them.
    delay
        The time between predicting a row and learning it: a number of rows, or a duration.
    on_alarm
        Called after each learned row that raises a drift event.
    time
        The column with the time of each row. A duration requires it, and so does `label_time`.
    label_time
        In place of `delay`: the column with the time at which each row's labels arrived. The model never sees it.
    probabilities
        Whether to fill `Outcome.probabilities`, which takes a little longer.
    watch
        Whether the model also watches each row before predicting it, as with `watch_one`.

    Returns
    -------
    iterator
        The `Outcome` of each block, as soon as all its rows have been learned.

    Examples
    --------
    >>> block = {"topic": ["invoice", "crash"] * 50}, {"queue": ["billing", "support"] * 50}
    >>> first, second = follow(MBC(), [block, block], delay=10)
    >>> second.global_accuracy
    1.0
    """
    label_delay = resolve_delay(delay, time, label_time)
    for result in model.predict_and_learn(blocks, label_delay, on_alarm, probabilities, watch):
        yield Outcome(*result)


MeasuresT = TypeVar("MeasuresT")
_PREDICT_METHODS = {"values": "predict_one", "marginals": "predict_proba_one", "posterior": "posterior_one"}


class _PendingRow(NamedTuple):
    """A row that has been predicted, and is yet to be scored and learned."""

    x: Row
    y: Row
    predictions: dict[str, Any]  # by the prediction type of the measures
    learn_kwargs: dict[str, Any]  # for `learn_one`


def progressive_val_score(
    rows: Iterable[tuple[Row, Row]],
    model: MBC | Pipeline,
    measures: MeasuresT,
    delay: int | datetime.timedelta = 0,
    *,
    time: Name | None = None,
    label_time: Name | None = None,
) -> MeasuresT:
    """Run river's progressive validation, giving each measure the values, marginals or posterior that it needs.

    A row is scored and learned when its labels arrive. A row that the model could not predict yet is not scored.

    Parameters
    ----------
    rows
        Pairs `(x, y)` of dicts.
    model
        An `MBC`, or a river pipeline that ends in one.
    measures
        One measure, or a list. river's multi-output metrics and its `Rolling` work too.
    delay, time, label_time
        As for `follow`.

    Returns
    -------
    measure or list
        `measures`, updated.

    Examples
    --------
    >>> rows = [({"topic": "invoice"}, {"queue": "billing"}), ({"topic": "crash"}, {"queue": "support"})] * 100
    >>> progressive_val_score(rows, MBC(), GlobalAccuracy()).get() > 0.8
    True
    """
    label_delay = resolve_delay(delay, time, label_time)
    measure_list: Any = measures if isinstance(measures, list | tuple | collections.UserList) else [measures]
    updates = [(getattr(measure, "prediction_type", "values"), measure.update) for measure in measure_list]
    pipelines, classifier = _unwrap_pipelines(model)
    methods = {
        prediction_type: getattr(classifier, _PREDICT_METHODS[prediction_type]) for prediction_type, _ in updates
    }
    has_lag = bool(getattr(classifier, "lag", 0))
    learn_one: Any = model.learn_one
    queue: LabelDelayQueue[_PendingRow] = LabelDelayQueue()

    def predict_row(x: Row, y: Row) -> _PendingRow:
        learn_kwargs = {"previous": classifier.previous} if has_lag else {}
        if label_delay or pipelines:  # The stream may reuse its dicts, and must not see a step's changes.
            x = dict(x)
            y = dict(y)
        features = x
        for pipeline in pipelines:
            features = pipeline.transform_one(dict(features))  # A copy, since a step may change the row in place.
        return _PendingRow(
            x, y, {prediction_type: method(features) for prediction_type, method in methods.items()}, learn_kwargs
        )

    def learn_arrived_rows(time: float) -> None:
        for row in queue.pop_arrived(time):
            for prediction_type, update in updates:
                if row.predictions[prediction_type] and row.y:
                    update(row.y, row.predictions[prediction_type])
            learn_one(row.x, row.y, **row.learn_kwargs)

    if isinstance(label_delay, TimeDelay):
        clock = StreamClock(label_delay)
        for x, y in rows:
            (features,), (row_time,), (arrival_time,) = clock.extract_times([x])
            learn_arrived_rows(row_time)
            will_arrive = clock.record_arrival(row_time, arrival_time, y)
            queue.push(predict_row(features, y if will_arrive else {}), arrival_time)
        clock.end_stream()
    else:
        for index, (x, y) in enumerate(rows):
            queue.push(predict_row(x, y), index + label_delay)
            learn_arrived_rows(index)
    learn_arrived_rows(math.inf)
    return measures


def _unwrap_pipelines(model: Any) -> tuple[list[Pipeline], Any]:
    """Return the pipelines around the classifier, outermost first, and the classifier.

    The `transform_one` of each pipeline applies all its steps but the last.
    """
    from river.compose import Pipeline  # It is slow to import, and loading the compiled code imports this module.

    pipelines = []
    while isinstance(model, Pipeline):
        pipelines.append(model)
        model = model[-1]
    return pipelines, model
