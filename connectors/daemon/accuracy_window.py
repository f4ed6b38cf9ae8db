"""The served predictions and the labels from which the gauges and the live report compute the accuracy."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from typing import Any

import msgspec

from .state.change_tracking import ChangeTrackingDict
from .state.checkpoint_format import ScoredPrediction
from .state.checkpoints import CheckpointState

ACCURACY_WINDOW_ROWS = 1000
MAX_RETAINED_ROWS = 10_000  # Older rows than those of the window serve late revisions, and the report of one key.
LABEL_BATCH_ROWS = 100  # The labels that arrive during this many rows are one batch.
_MIN_PENDING_REVISIONS = 10  # Fewer change the accuracy by less than 0.01, and their absence may be chance.


class AccuracyWindow:
    """One entry for each of the last `MAX_RETAINED_ROWS` labelled rows, by a consecutive score index.

    Entries are ordered by the batch of their first label, and within it by row. In the order of the labels alone, the
    window would hold only the last value of a batch that is sorted by class. In the order of the rows alone, it would
    hold mostly the values whose labels come soonest.
    """

    def __init__(self, state: CheckpointState) -> None:
        self._table: ChangeTrackingDict[int, ScoredPrediction] = state.tables["scores"]
        self._manifest = state.manifest
        self._heap = self._build_heap()

    def __contains__(self, score_index: int) -> bool:
        return score_index in self._table.entries

    def append_prediction(self, prediction: ScoredPrediction) -> int:
        """Add `prediction`, drop the oldest entry if there are too many, and return the new score index."""
        score_index = self._manifest.next_score_index
        self._manifest.next_score_index += 1
        self._table.put(score_index, prediction)
        heapq.heappush(self._heap, _get_sort_key(score_index, prediction))
        if len(self._heap) > MAX_RETAINED_ROWS:
            self._table.remove(heapq.heappop(self._heap)[-1])
        return score_index

    def revise_labels(self, score_index: int, y: dict[Any, Any]) -> None:
        self._table.put(score_index, msgspec.structs.replace(self._table.entries[score_index], y=y, is_revised=True))

    def remove_model_entries(self, model_key: str) -> None:
        for score_index, prediction in list(self._table.entries.items()):
            if prediction.model_key == model_key:
                self._table.remove(score_index)
        self._heap = self._build_heap()

    def select_predictions(self, model_key: str | None = None) -> tuple[list[ScoredPrediction], int]:
        """Return the window of `model_key` or of all models, oldest first, and the number of newer, provisional rows.

        Any thread may call this: `sorted` copies the heap atomically.
        """
        entries = [self._table.entries.get(sort_key[-1]) for sort_key in sorted(self._heap)]
        predictions = [entry for entry in entries if entry is not None and model_key in (None, entry.model_key)]
        end = _find_window_end(predictions)
        return predictions[:end][-ACCURACY_WINDOW_ROWS:], len(predictions) - end

    def _build_heap(self) -> list[tuple[int, int, int]]:
        return sorted(_get_sort_key(score_index, prediction) for score_index, prediction in self._table.entries.items())


def compute_row_accuracy(prediction: ScoredPrediction) -> float:
    """Return the fraction of the row's labels that were predicted."""
    return len(prediction.y.items() & prediction.predicted.items()) / len(prediction.y)


def _get_sort_key(score_index: int, prediction: ScoredPrediction) -> tuple[int, int, int]:
    return prediction.label_arrival // LABEL_BATCH_ROWS, prediction.row_arrival, score_index


def _find_window_end(predictions: Sequence[ScoredPrediction]) -> int:
    """Return the number of `predictions` that precede those whose labels are probably still provisional.

    Those are the rows after the last revised one, if the revision rate before it predicts enough revisions among them.
    They must also score higher than the earlier rows, so that a one-off revision of old rows hides no accuracy drop.
    """
    count = len(predictions)
    last_revised_index = next((index for index in reversed(range(count)) if predictions[index].is_revised), 0)
    end = max(last_revised_index + 1, ACCURACY_WINDOW_ROWS)
    if end >= count:
        return count
    revised_window = predictions[end - ACCURACY_WINDOW_ROWS : end]
    revision_rate = sum(prediction.is_revised for prediction in revised_window) / ACCURACY_WINDOW_ROWS
    if revision_rate * min(count - end, ACCURACY_WINDOW_ROWS) < _MIN_PENDING_REVISIONS:
        return count
    newest_window = predictions[-ACCURACY_WINDOW_ROWS:]
    return end if _count_correct_rows(revised_window) < _count_correct_rows(newest_window) else count


def _count_correct_rows(predictions: Sequence[ScoredPrediction]) -> int:
    return sum(compute_row_accuracy(prediction) == 1 for prediction in predictions)
