"""Test-then-train on a stream of blocks: each row is predicted, and is learned when its labels arrive.

A `DelayPolicy` decides the order of these steps. With a delay in rows the order is regular, so the batch kernel
alternates between the two steps on its own. With a delay in time, a `LabelDelayQueue` gives the order.
"""

from __future__ import annotations

import bisect
import collections
import copy
import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..exceptions import InvalidRowError
from ..native import F64, I64, I32x2
from ..preprocessing.dataframes import Frame
from ..preprocessing.values import Name
from .batch import (
    LEARN_ONLY,
    PREDICT_ONLY,
    Batch,
    PredictionCallback,
    build_batch,
    build_watch_batch,
    check_schema_limits,
    run_batches,
)
from .label_delay import MAX_DELAY_ROWS, LabelDelayQueue, StreamClock, TimeDelay
from .model_state import ModelState
from .row_pipeline import release_rows
from .update_guard import run_update


class BlockResult(NamedTuple):
    """The results for the rows of one block. `evaluate.Outcome` describes them."""

    predictions: Any
    classes: list[Name]
    guesses: I32x2
    truths: I32x2
    log_likelihoods: F64
    probabilities: F64
    known_label_counts: I64
    learning_order: I64


class PrequentialLoop:
    """Runs test-then-train. Both public methods return the results of the blocks that are now fully learned."""

    def __init__(
        self,
        model_state: ModelState,
        delay: int | TimeDelay,
        on_alarm: Callable[[], object],
        records_probabilities: bool,
        watches_inputs: bool,
    ) -> None:
        self.model_state = model_state
        self.delay_policy: DelayPolicy
        if isinstance(delay, TimeDelay):
            self.delay_policy = TimeDelayPolicy(model_state, on_alarm, delay)
        else:
            self.delay_policy = RowDelayPolicy(model_state, on_alarm, delay)
        self.records_probabilities = records_probabilities
        self.watches_inputs = watches_inputs
        self.class_names = set(model_state.result_template)
        self.row_count = 0
        self.pending_batches: list[PendingBatch] = []

    def process_block(
        self, callback: PredictionCallback | None, X: Any, Y: Any, w: Any = None, previous: Any = None
    ) -> list[BlockResult]:
        """Predict the next block, and learn the rows whose labels arrive meanwhile."""
        if self.pending_batches and self.row_count - self.pending_batches[0].end_row > MAX_DELAY_ROWS:
            raise InvalidRowError(f"A label is more than {MAX_DELAY_ROWS:,} rows late, which is the limit.")
        block = self.delay_policy.read_block(self.row_count, X, Y, w, previous)
        self._allocate_results(block.batch, callback)
        if self.watches_inputs:
            block.batch.watch_batch = build_watch_batch(self.model_state, block.X)
        self.pending_batches.append(block)
        self.row_count = block.end_row
        self.delay_policy.run_due_steps(self.pending_batches)
        return self._pop_finished_blocks()

    def end_stream(self) -> list[BlockResult]:
        """Learn all the remaining rows."""
        self.delay_policy.end_stream()
        if self.pending_batches:
            self.delay_policy.run_due_steps(self.pending_batches)
        run_update(self.model_state, release_rows, self.model_state, self.model_state.prediction_log.arrival_count)
        return self._pop_finished_blocks()

    def _allocate_results(self, batch: Batch, callback: PredictionCallback | None) -> None:
        self.class_names |= batch.labels.all_names
        batch.decisions, batch.true_labels = np.full((2, batch.row_count, len(self.class_names)), -1, np.int32)
        batch.log_likelihoods = np.full(batch.row_count, np.nan)
        batch.probabilities = np.full(batch.row_count if self.records_probabilities else 0, np.nan)
        if callback:
            batch.set_callback(callback)

    def _pop_finished_blocks(self) -> list[BlockResult]:
        finished_blocks = list(itertools.takewhile(lambda block: block.is_learned, self.pending_batches))
        del self.pending_batches[: len(finished_blocks)]
        return [self._build_result(block) for block in finished_blocks]

    def _build_result(self, block: PendingBatch) -> BlockResult:
        schema = self.model_state.training_data.schema
        batch = block.batch
        classes = [schema.names[variable_id] for variable_id in schema.class_ids]
        return BlockResult(
            batch.decode_predictions(block.X, schema),
            classes,
            batch.decisions,
            batch.true_labels,
            batch.log_likelihoods,
            batch.probabilities,
            block.known_label_counts,
            block.learning_order,
        )


@dataclasses.dataclass
class PendingBatch:
    """A block whose results have not been returned yet."""

    X: Any  # without the label time column
    batch: Batch
    known_label_counts: I64  # as in `evaluate.Outcome`
    learning_order: I64
    learned_count: int = 0

    @property
    def end_row(self) -> int:
        """The index in the stream of the row after this block."""
        return self.batch.start_row + self.batch.row_count

    @property
    def is_learned(self) -> bool:
        return self.learned_count == self.batch.row_count


class DelayPolicy(Protocol):
    """Interleaves the prediction and the learning of rows."""

    def read_block(self, start_row: int, X: Any, Y: Any, w: Any, previous: Any) -> PendingBatch:
        """Validate and return the next block, which begins at `start_row` of the stream."""

    def run_due_steps(self, blocks: Sequence[PendingBatch]) -> None:
        """Predict the last of `blocks`, and learn the rows whose labels arrive meanwhile."""

    def end_stream(self) -> None:
        """Make all the remaining labels due."""


class RowDelayPolicy:
    """Each row is learned `delay` rows after its prediction."""

    def __init__(self, model_state: ModelState, on_alarm: Callable[[], object], delay: int) -> None:
        self.model_state = model_state
        self.on_alarm = on_alarm
        self.delay = delay
        # A row is learned with the lagged labels that its prediction saw.
        self.label_history = model_state.label_history.copy_with_delay(delay)

    def read_block(self, start_row: int, X: Any, Y: Any, w: Any, previous: Any) -> PendingBatch:
        batch = build_batch(self.model_state.training_data.schema, self.label_history, X, Y, w, previous)
        batch.start_row = start_row
        self.label_history.append_frame(batch.labels)
        rows = np.arange(start_row, start_row + batch.row_count)
        return PendingBatch(X, batch, known_label_counts=np.maximum(rows - self.delay, 0), learning_order=rows)

    def run_due_steps(self, blocks: Sequence[PendingBatch]) -> None:
        prediction_batch = blocks[-1].batch
        for block in blocks:
            if block.is_learned:
                continue
            training_batch = block.batch
            if (
                training_batch is not prediction_batch and not training_batch.learned_count
            ):  # The model has changed since the block was checked.
                check_schema_limits(self.model_state.training_data.schema, training_batch)
            run_batches(self.model_state, prediction_batch, training_batch, self.delay, self.on_alarm)
            block.learned_count = training_batch.learned_count
            if not block.is_learned:
                return

    def end_stream(self) -> None:
        self.delay = LEARN_ONLY


class _LearningStep(NamedTuple):
    """Learn the row with index `row` in the stream, once `predicted_count` rows have been predicted."""

    predicted_count: int
    row: int


class TimeDelayPolicy:
    """Each row is learned when the stream's clock reaches the time of its labels, which need not be in row order.

    The times alone determine the order, so the steps of a whole block are scheduled as it is read.
    """

    def __init__(self, model_state: ModelState, on_alarm: Callable[[], object], delay: TimeDelay) -> None:
        self.model_state = model_state
        self.on_alarm = on_alarm
        self.clock = StreamClock(delay)
        self.label_queue: LabelDelayQueue[tuple[int, dict[Any, Any]]] = LabelDelayQueue()  # row indices and labels
        self.label_history = copy.deepcopy(model_state.label_history)  # as it will be after the scheduled steps
        self.scheduled_steps: collections.deque[_LearningStep] = collections.deque()
        self.completed_step_count = 0

    def read_block(self, start_row: int, X: Any, Y: Any, w: Any, previous: Any) -> PendingBatch:
        X, times, label_times = self.clock.extract_times(X)
        labels = Frame.from_labels(Y)
        if labels.row_count != len(times):
            raise InvalidRowError(f"X has {len(times):,} rows, but Y has {labels.row_count:,}.")
        known_label_counts = []
        lagged_labels = []
        arriving_labels = []
        for row, (time, label_time) in enumerate(zip(times.tolist(), label_times.tolist(), strict=True)):
            self._schedule_steps(time)
            known_label_counts.append(self.completed_step_count + len(self.scheduled_steps))
            lagged_labels.append(self.label_history.get_lagged_row(None) or {})
            y = labels.get_row_values(row, range(len(labels.column_names)))
            if not self.clock.record_arrival(time, label_time, y):
                y = dict.fromkeys(y)
            arriving_labels.append(y)
            self.label_queue.push((start_row + row, y), label_time)
        if previous is None and self.label_history.labels:
            previous = lagged_labels
        batch = build_batch(self.model_state.training_data.schema, self.label_history, X, arriving_labels, w, previous)
        batch.start_row = start_row
        return PendingBatch(
            X, batch, np.array(known_label_counts, np.int64), learning_order=np.empty(batch.row_count, np.int64)
        )

    def run_due_steps(self, blocks: Sequence[PendingBatch]) -> None:
        while self.scheduled_steps:
            step = self.scheduled_steps.popleft()
            self._predict_until(blocks[-1].batch, step.predicted_count)
            block_index = bisect.bisect(blocks, step.row, key=lambda block: block.end_row)
            self._learn_row(blocks[block_index], step.row)
        self._predict_until(blocks[-1].batch, blocks[-1].end_row)

    def end_stream(self) -> None:
        self.clock.end_stream()
        self._schedule_steps(math.inf)

    def _schedule_steps(self, time: float) -> None:
        for row, y in self.label_queue.pop_arrived(time):
            self.scheduled_steps.append(_LearningStep(self.label_queue.pushed_count, row))
            self.label_history.labels.append(y)

    def _predict_until(self, batch: Batch, row: int) -> None:
        if batch.start_row + batch.predicted_count < row:
            batch.stop_index = row - batch.start_row
            run_batches(self.model_state, batch, batch, PREDICT_ONLY)

    def _learn_row(self, block: PendingBatch, row: int) -> None:
        batch = block.batch
        index = row - batch.start_row
        if not block.learned_count:  # The model may have changed since the block was checked.
            check_schema_limits(self.model_state.training_data.schema, batch)
        batch.learned_count = index
        batch.stop_index = index + 1
        run_batches(self.model_state, batch, batch, LEARN_ONLY, self.on_alarm)
        block.learning_order[index] = self.completed_step_count
        block.learned_count += 1
        self.completed_step_count += 1
