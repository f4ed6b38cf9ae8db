"""Processes the records of one partition: predicts each row, joins it with its labels, and learns it.

A processor's state depends only on its records and their order, never on the wall clock. A replay after a crash
therefore gives the same models and the same results.
"""

from __future__ import annotations

import collections
import time
from collections.abc import Callable, Iterable
from typing import Any

from mbc_stream import MBC, Drift, InvalidRowError

from .accuracy_window import ACCURACY_WINDOW_ROWS
from .config import Settings
from .label_join import LabelJoin
from .logging_setup import LOG_INTERVAL_SECONDS
from .model_cache import ModelCache
from .outbox import Outbox
from .record_parser import RecordParser, truncate_at_columns
from .records import (
    FlatMessage,
    Message,
    PredictionResult,
    Record,
    Result,
    TopicPartitionKey,
    build_dead_letter,
    format_result_key,
    replace_value,
    stringify_bool_keys,
)
from .state.checkpoint_format import StoredPrediction
from .state.checkpoints import BlobStore, CheckpointState
from .watermark import Watermark


class ProcessingError(RuntimeError):
    """A record failed for a reason other than invalid input. The processor must be discarded."""

    def __init__(self, record: Record, cause: Exception) -> None:
        self.record_key = format_result_key(record)
        super().__init__(f"Internal error ({type(cause).__name__}) while processing record {self.record_key}.")


class PartitionProcessor:
    """The models and the buffered records of one partition, or of all partitions for a learner.

    The constructor restores the latest checkpoint in `store`. Nothing is written until there are new records.
    """

    def __init__(self, partition: int, settings: Settings, initial_model: MBC, store: BlobStore) -> None:
        self.partition = partition
        self.parser = RecordParser(settings, initial_model)
        self.outbox = Outbox(partition)
        self._settings = settings
        self._mode = settings.serving_mode

        # Checkpointed state
        self._state = CheckpointState(store, settings.mode)
        self.offsets = self._state.manifest.offsets
        self.source_fingerprints = self._state.manifest.fingerprints
        self.models = ModelCache(initial_model, self._state, settings)
        self._watermark = Watermark(self._state.manifest.times, settings.expiry)
        self._label_join = LabelJoin(self._state, settings, self.models, self.outbox, self.parser)

        # Records before these offsets are replayed without results, since the transport has committed those already.
        self.committed_offsets: dict[TopicPartitionKey, int] = {}
        self.saved_at = time.monotonic()  # when the checkpoint last covered every processed record
        self._saved_offsets = dict(self.offsets)

        # By record offset: a read-only query to run after the row is predicted and before it is learned
        self.prediction_callbacks: dict[int, Callable[[], None]] = {}

        # Read by the transports and the metrics
        self.outcomes: list[str] = []  # of each record of the last batch
        self.counts = self.outbox.counts
        self.waiting_rows = self._label_join.waiting_rows
        self.waiting_labels = self._label_join.waiting_labels
        self.accuracy_window = self._label_join.accuracy_window
        self.recent_predictions: collections.deque[Any] = collections.deque(maxlen=ACCURACY_WINDOW_ROWS)

    @property
    def next_checkpoint_number(self) -> int:
        """The number of the next checkpoint. Numbers start at 1."""
        return self._state.next_number

    @property
    def rows_since_label(self) -> int:
        return self._label_join.rows_since_label

    def process_batch(self, records: Iterable[Record]) -> list[Result]:
        """Process the records. Bad input becomes a dead letter, and an internal error raises `ProcessingError`."""
        results: list[Result] = []
        self.outbox.results = results
        self.outcomes = []
        for record in records:
            previous_result_count = len(results)
            try:
                self.outcomes.append(self._process_record(record))
            except InvalidRowError as error:
                self.outcomes.append("refused")
                results.append(build_dead_letter(self.redact_record(record), str(error)))
            except OSError:  # The store has failed.
                raise
            except Exception as error:
                raise ProcessingError(record, error) from error
            source = (record.topic, record.partition)
            self.offsets[source] = record.offset + 1
            if record.offset < self.committed_offsets.get(source, 0):
                del results[previous_result_count:]
        for outcome in set(self.outcomes):
            self.outbox.increment_counter(outcome, self.outcomes.count(outcome))
        self.outbox.log_losses()
        self.models.evict_over_capacity()  # The models have grown.
        return results

    def redact_record(self, record: Record) -> Record:
        """Return `record` without the values of ignored columns, for storage. Its outcome on a replay is unchanged."""
        all_ignored_columns = self.models.get_all_ignored_columns()
        if not all_ignored_columns or not record.value:
            return record
        try:
            message = self.parser.parse(record.value)
            key = self._mode.get_model_key(message, record.key)
        except InvalidRowError:
            return replace_value(record, truncate_at_columns(record.value, all_ignored_columns))
        return replace_value(record, self.parser.redact_message(message, self.models.get_ignored_columns(key)))

    def replace_model(self, key: str, model: MBC) -> None:
        """Use `model` for `key`. Waiting rows still get their labels, but learned rows can no longer be corrected."""
        self.models.put(key, model)
        self._label_join.reset_row_numbers(key)
        self.accuracy_window.remove_model_entries(key)

    def clear_join_buffers(self) -> None:
        """Drop the buffered rows and labels, before a replay delivers them again."""
        self._label_join.clear()
        self._watermark.reset()

    def write_checkpoint_if_due(self, interval: float) -> None:
        """Write a checkpoint if a processed record has been unsaved for `interval` seconds."""
        if self.offsets == self._saved_offsets:
            self.saved_at = time.monotonic()
        elif time.monotonic() - self.saved_at >= interval:
            self.write_checkpoint()
        self.outbox.log_losses(interval=min(interval, LOG_INTERVAL_SECONDS))

    def write_checkpoint(self) -> None:
        """Write a checkpoint. The results so far must be committed, or a crash would lose them."""
        self.models.save_all()
        self._state.manifest.classes = sorted(self._label_join.class_names)
        self._state.manifest.features = sorted(self._label_join.feature_names)
        self._state.manifest.row_count = self._label_join.row_count
        self._state.manifest.rows_since_label = self.rows_since_label
        self._state.write_checkpoint()
        self._saved_offsets = dict(self.offsets)
        self.saved_at = time.monotonic()

    def _process_record(self, record: Record) -> str:
        """Process `record` and return its outcome. After an `InvalidRowError`, the record is not learned."""
        if record.value is None:
            return "tombstone"
        message = self.parser.parse(record.value)
        key = self._mode.get_model_key(message, record.key)
        ignored_columns = self.models.get_ignored_columns(key)
        if ignored_columns:
            record = replace_value(record, self.parser.redact_message(message, ignored_columns))
        event_time = self._watermark.get_event_time(record, message)
        self._label_join.expire_entries(self._watermark.advance(event_time))
        is_new_key = key not in self.models.keys
        try:
            if self._is_row(key, message, record):
                return self._process_row(key, message, record, event_time)
            if not self._mode.learns:
                return "ignored"
            return self._label_join.add_label(key, message, record, event_time)
        except InvalidRowError:
            if is_new_key:
                self.models.discard_new_model(key)
            raise
        finally:  # A row whose label is rejected has still been watched and predicted.
            for event, is_update in self.models.pop_drift_events(key):
                self._emit_drift(event, is_update, key, record)

    def _is_row(self, key: str, message: Message, record: Record) -> bool:
        if message.x is None or record.topic == self._settings.labels_topic:
            return False
        if not isinstance(message, FlatMessage) or message.y is None:
            return True
        if self._label_join.is_flat_label(key, message):
            return False
        if message.nested_fields:
            raise InvalidRowError(
                f"{message.nested_fields[0]!r} is an array or an object, but features are not nested. Flatten it."
            )
        return True

    def _process_row(self, key: str, message: Message, record: Record, event_time: float) -> str:
        if self._settings.watch:
            self.models.watch_row(key, message.x, event_time)
        may_be_learned = self._mode.learns and (message.id is not None or message.y is not None)
        predicted, probability, marginals = self.models.predict_row(key, message.x, message.given, may_be_learned)
        if record.offset in self.prediction_callbacks:
            self.prediction_callbacks.pop(record.offset)()
        outcome = "predicted"
        if self._mode.learns:
            model = self.models.get(key)
            previous = model.previous if model.lag else None
            prediction = StoredPrediction(predicted, previous, probability, self._label_join.row_count)
            outcome = self._label_join.add_row(key, message, record.value or b"", event_time, prediction)
        self.recent_predictions.append(message.drop_given(predicted))
        if self._mode.emits_predictions:
            result_key = format_result_key(record)
            body = PredictionResult(result_key, message.id, predicted, probability, stringify_bool_keys(marginals))
            if self._mode.is_keyed:
                body.model = key
            self.outbox.emit_result("predictions", result_key, body, record)
        return outcome

    def _emit_drift(self, event: Drift, is_update: bool, key: str, record: Record) -> None:
        """Emit `event`. It is emitted at its alarm, and again with `is_update` whenever it changes."""
        if not is_update:
            self.outbox.increment_counter("drifts")
        event_key = f"{format_result_key(record)}/drift/{event.row}"
        if any(result.key == event_key for result in self.outbox.results):
            event_key += f"/{event.number}"  # Two events have the same row.
        body = {"kind": "drift", "key": event_key, "is_update": is_update} | event.to_json()
        if self._mode.is_keyed:
            body["model"] = key
        self.outbox.emit_result("drifts", event_key, body, record)
