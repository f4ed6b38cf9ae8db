"""Renders the report of a model that is being served, from its recent labelled predictions."""

from __future__ import annotations

import bisect
import datetime
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mbc_stream.evaluate import Outcome
from mbc_stream.metrics.encoding import BatchEncoder

from ..formatting import format_count
from .html_page import render_page
from .trace import RunTrace, revert_arc_changes

if TYPE_CHECKING:
    from mbc_stream import MBC, Drift


class LabelledPrediction(NamedTuple):
    """A prediction and its labels. Either may omit classes."""

    row: int  # as for `MBC.relabel`
    y_true: Mapping[Any, Any]
    y_pred: Mapping[Any, Any]
    probability: float | None = None  # of the whole class vector
    time: float | None = None  # in seconds since 1970


class RecentLabels(NamedTuple):
    """The recent label history of a served model."""

    predictions: Sequence[LabelledPrediction]  # in any order
    no_predictions_reason: str  # a sentence, shown if `predictions` is empty although the model has learned rows
    stale_row_count: int = 0  # rows since the last label if labels have stopped, else 0
    provisional_row_count: int = 0  # labelled rows that are newer than `predictions`, and may still be revised


def render_live_report(title: str, model: MBC, recent_labels: RecentLabels) -> bytes:
    """Render the report of the served `model`, without modifying it."""
    return render_page({title: _LiveTrace(model, recent_labels)})


class _LiveTrace(RunTrace):
    network_note = "The grey arcs are reconstructed from the current network, so some may be newer than this event."

    def __init__(self, model: MBC, recent_labels: RecentLabels) -> None:
        super().__init__(model, _describe_method(recent_labels))
        predictions = [each._replace(row=model.get_stream_row(each.row)) for each in recent_labels.predictions]
        predictions.sort(key=lambda prediction: prediction.row)
        self._rows = [prediction.row for prediction in predictions]
        self.start_row = self._rows[0] if self._rows else 0
        if model.rows:
            self.no_scores_reason = recent_labels.no_predictions_reason
        if model.rows and recent_labels.stale_row_count:
            self.stale_scores_warning = (
                f"Labels have stopped: none arrived during the last {recent_labels.stale_row_count:,} rows."
            )
        self._add_predictions(predictions)
        self._reconstruct_earlier_arcs()

    @property
    def end_row(self) -> int:
        return self._rows[-1] + 1 if self._rows else 0

    @property
    def total_row_count(self) -> int:
        return self.model.rows

    @property
    def drift_count(self) -> int:
        return self.model.drift_count

    @property
    def events(self) -> list[Drift]:
        """All retained events of the model, with the same row numbers as in its other outputs."""
        return list(self.model.drifts)

    @property
    def classes(self) -> Mapping[Any, list[Any]]:
        return {name: list(values) for name, values in self._encoded_batch.classes.items()}

    def get_row_offset(self, row: float) -> float:
        """Return the number of traced rows before `row`. Only labelled rows are traced, so their numbers have gaps."""
        return bisect.bisect_left(self._rows, row)

    def _update_cold_start(self, outcomes: Mapping[str, Outcome]) -> None:
        """Record nothing, since the recent predictions do not start at the model's first row."""

    def _reconstruct_earlier_arcs(self) -> None:
        """Revert the events from newest to oldest, because the model stores no earlier networks."""
        arcs = frozenset(self.model.arcs)
        for event in reversed(self.events):
            if event.arcs_added or event.arcs_removed:
                arcs = revert_arc_changes(arcs, event)
                self.arcs_before_event[event.number] = arcs

    def _add_predictions(self, predictions: Sequence[LabelledPrediction]) -> None:
        y_true = [prediction.y_true for prediction in predictions]
        y_pred = [prediction.y_pred for prediction in predictions]
        self._encoded_batch = BatchEncoder().encode_rows("values", y_true, y_pred, weights=np.ones(len(predictions)))
        row_indexes = np.arange(len(predictions))
        outcome = Outcome(
            y_pred,
            list(self._encoded_batch.classes),
            self._encoded_batch.y_pred,
            self._encoded_batch.y_true,
            log_likelihoods=np.full(len(predictions), np.nan),
            probabilities=np.array([prediction.probability for prediction in predictions], float),
            known=row_indexes,
            learning_order=row_indexes,
        )
        # Events take their dates from a time column if there is one, and the records' times may be on another clock.
        has_time_column = any(column.role == "time" for column in self.columns.values())
        self.update(
            outcome, None if has_time_column else np.array([prediction.time for prediction in predictions], float)
        )


def _describe_method(recent_labels: RecentLabels) -> str:
    now = datetime.datetime.now(datetime.UTC)
    sentences = ["Only learned rows are scored.", f"Generated on {now:%Y-%m-%d at %H:%M:%S} UTC."]
    scored_rows = format_count(len(recent_labels.predictions), "labelled row")
    if recent_labels.provisional_row_count:
        sentences.append(f"The scores cover the {scored_rows} before the last {recent_labels.provisional_row_count:,},")
        sentences.append("whose labels are probably still to be corrected or completed.")
    elif recent_labels.predictions:
        sentences.append(f"The scores cover the last {scored_rows}.")
    if recent_labels.predictions:
        sentences.append("Each baseline knew all labels before a row.")
    return " ".join(sentences)
