"""Records the scores and events of a prequential run, in bounded memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

import mbc_stream

from ..event_summary import NewEventView
from .binned_series import BinnedSeries
from .confusion import ClassAccuracy, ClassScores
from .coverage import CoverageCurve
from .scores import PredictorScores

if TYPE_CHECKING:
    from mbc_stream import MBC, Column, Drift
    from mbc_stream.evaluate import Outcome
    from mbc_stream.native import F64

MAX_TRACED_EVENTS = 1000  # as many as the model keeps
PREDICTORS = ("model", "majority", "last_label")
ArcSet = frozenset[tuple[Any, Any]]


def revert_arc_changes(arcs: ArcSet, event: Drift) -> ArcSet:
    """Return `arcs` without the additions and removals of `event`."""
    return arcs.difference(event.arcs_added).union(event.arcs_removed)


class RunScores(dict[str, PredictorScores]):
    """Maps the model and each baseline to its scores on the same rows."""

    def __init__(self) -> None:
        super().__init__({predictor: PredictorScores() for predictor in PREDICTORS})

    @property
    def labelled_row_count(self) -> int:
        return self["model"].confusion.labelled_row_count

    def compare_with_majority(self, classes: Mapping[Any, list[Any]]) -> list[ClassAccuracy]:
        model_scores = self["model"].confusion.compute_class_scores(classes)
        majority_scores = self["majority"].confusion.compute_class_scores(classes)
        return [
            ClassAccuracy(scores.name, scores.support, scores.accuracy, baseline.accuracy)
            for scores, baseline in zip(model_scores, majority_scores, strict=True)
        ]


class RunTrace:
    """The scores of a model and of two baselines, and the model's events, from the model's current row on."""

    # Sentences for the page, which differ for a served model:
    no_scores_reason = "No row has had a label."
    stale_scores_warning = ""
    network_note = ""

    def __init__(self, model: MBC, method: str = "Each row was predicted, then learned at once.") -> None:
        self.model = model
        self.method_description = method
        self.start_row = model.rows
        self.new_events = NewEventView(model, self.start_row)
        self.scores_by_predictor = RunScores()
        self.cold_start_row_count = 0  # rows that were predicted before any label of the run had arrived
        self.scores_after_cold_start = RunScores()
        self.coverage = CoverageCurve()
        self.log_likelihood = BinnedSeries()
        self.times = BinnedSeries()  # in seconds since 1970
        self.arcs_before_event: dict[int, ArcSet] = {}  # by the number of an event
        self._baselines = mbc_stream.evaluate.Baselines()
        self._cached_columns: dict[Any, Column] = {}
        self._cached_columns_row_count: int | None = None

    @property
    def row_count(self) -> int:
        return self.log_likelihood.row_count

    @property
    def end_row(self) -> int:
        """The number of the row after the last traced one."""
        return self.start_row + self.row_count

    @property
    def total_row_count(self) -> int:
        """The row count in the page's heading."""
        return self.row_count

    @property
    def has_scores(self) -> bool:
        return self.scores_by_predictor.labelled_row_count > 0

    @property
    def drift_count(self) -> int:
        return self.new_events.event_count

    @property
    def events(self) -> list[Drift]:
        """The events that the model still retains, oldest first."""
        return self.new_events.retained_events

    @property
    def classes(self) -> Mapping[Any, list[Any]]:
        """The values of each class, indexed by the codes in an `Outcome`."""
        return self.model.classes

    @property
    def columns(self) -> dict[Any, Column]:
        """The model's columns. They are expensive to compute, so they are cached until it learns another row."""
        if self._cached_columns_row_count != self.model.rows:
            self._cached_columns = self.model.columns
            self._cached_columns_row_count = self.model.rows
        return self._cached_columns

    def get_row_offset(self, row: float) -> float:
        """Return the number of traced rows before `row`, which is from `start_row` to `end_row`."""
        return row - self.start_row

    def update(self, outcome: Outcome, times: F64 | None = None) -> None:
        self.log_likelihood.extend(outcome.log_likelihoods)
        self.times.extend(np.full(len(outcome.truths), np.nan) if times is None else times)
        row_accuracies = self.scores_by_predictor["model"].update(outcome.classes, outcome.prediction_batch)
        if len(outcome.probabilities):
            self.coverage.update(outcome.probabilities, row_accuracies)
        baseline_outcomes = self._baselines.predict_batch(outcome)
        for predictor, baseline_outcome in baseline_outcomes.items():
            self.scores_by_predictor[predictor].update(outcome.classes, baseline_outcome.prediction_batch)
        self._update_cold_start({"model": outcome} | baseline_outcomes)

    def on_alarm(self) -> None:
        """Record the arcs before each new event. Call it at each alarm, and after each block for input events."""
        last_recorded_number = next(reversed(self.arcs_before_event), self.model.drift_count - self.drift_count)
        for event in self.model.drifts:
            if event.number > last_recorded_number:
                self._record_arcs_before(event)

    def compute_scores(self, predictor: str, run_scores: RunScores | None = None) -> dict[str, float | None]:
        """Return the measures of `predictor` in `run_scores`, which by default cover all rows."""
        return (run_scores or self.scores_by_predictor)[predictor].compute_scores(self.classes, self.model.loss)

    def compute_class_scores(self, predictor: str = "model") -> list[ClassScores]:
        return self.scores_by_predictor[predictor].confusion.compute_class_scores(self.classes)

    def _update_cold_start(self, outcomes: Mapping[str, Outcome]) -> None:
        """Count the rows that precede the first label, and score the others. `outcomes` are by predictor."""
        # `Outcome.known` also counts unlabelled rows, whereas the baseline predicts only once it has a label.
        is_cold_start = (outcomes["majority"].guesses < 0).all(axis=1)
        self.cold_start_row_count += int(is_cold_start.sum())
        labels = np.where(np.expand_dims(is_cold_start, 1), -1, outcomes["model"].truths)
        for predictor, outcome in outcomes.items():
            self.scores_after_cold_start[predictor].update(
                outcome.classes, outcome.prediction_batch._replace(y_true=labels)
            )

    def _record_arcs_before(self, event: Drift) -> None:
        # The model may have re-learned already, so undo that.
        arcs = revert_arc_changes(frozenset(self.model.arcs), event)
        previous_arcs = next(reversed(self.arcs_before_event.values()), arcs)
        self.arcs_before_event[event.number] = (
            previous_arcs if previous_arcs == arcs else arcs
        )  # Equal sets share their memory.
        if len(self.arcs_before_event) > MAX_TRACED_EVENTS:
            del self.arcs_before_event[next(iter(self.arcs_before_event))]
