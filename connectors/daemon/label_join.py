"""Joins rows with their labels, in either order of arrival, and passes them to the models.

A row is learned with its first label. A later label adds classes to that row, or corrects it.

A flat record with classes may be a labelled row, or a label with extra fields. The two have the same form, so they are
distinguished by comparing the record's fields with those of earlier rows.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Set
from typing import Any

import msgspec

from mbc_stream import InvalidRowError

from .accuracy_window import AccuracyWindow
from .config import Settings
from .join_buffer import JoinBuffer
from .model_cache import ModelCache
from .modes import DEFAULT_MODEL_KEY
from .outbox import Outbox
from .record_parser import RecordParser
from .records import MAX_FEATURE_COUNT, FlatMessage, Message, Record, replace_value
from .state.change_tracking import ChangeTrackingDict
from .state.checkpoint_format import (
    NO_ROW_NUMBER,
    NO_SCORE_INDEX,
    BufferedRow,
    EarlyLabel,
    EarlyLabels,
    JoinKey,
    ScoredPrediction,
    StoredPrediction,
)
from .state.checkpoints import CheckpointState

_MAX_CLASS_NAMES = 2000
_TIME_FIELD = "time"  # Both rows and labels may have it, so it does not identify a row.
_ID_NAME_PATTERN = re.compile(r"(?i:(?:^|[\W_])(?:id|uuid|guid))$|[a-z](?:Id|ID)$")  # ticket_id, ticketId
_LABEL_LOSS_REASONS = {
    "label_expired": "The label's row did not arrive within expiry, or was learned too long before.",
    "label_evicted": "The label was evicted by max_waiting or max_waiting_mb. Its row had not arrived, or was learned "
    "too long before.",
    "label_replaced": "Another label with the same id and classes replaced this one before its row arrived.",
}

_encode_msgpack = msgspec.msgpack.Encoder().encode
_decode_labels = msgspec.msgpack.Decoder().decode
_decode_prediction = msgspec.msgpack.Decoder(StoredPrediction).decode


class LabelJoin:
    """A row with an id moves down this list of buffers, and may skip some. A label joins the first row with its id.

    - `waiting_rows` have no label yet.
    - `_learned_rows` are in their model's window.
    - `_expired_rows` have expired, or have left the window without some class. They stay until they are evicted, so
      that a wrong timestamp loses none.
    - `_evicted_ids` are the ids of rows that never had a label, so that such a label is rejected at once.
    """

    def __init__(
        self, state: CheckpointState, settings: Settings, models: ModelCache, outbox: Outbox, parser: RecordParser
    ) -> None:
        self.waiting_rows: JoinBuffer[BufferedRow] = JoinBuffer(state.tables["rows"], settings)
        self.waiting_labels: JoinBuffer[EarlyLabels] = JoinBuffer(state.tables["labels"], settings)
        self.accuracy_window = AccuracyWindow(state)
        self.class_names = {*state.manifest.classes, *settings.classes}  # A row with fewer labels may get more.
        self.feature_names = set(state.manifest.features)  # Only flat records need them.
        self.row_count = state.manifest.row_count
        self.rows_since_label = state.manifest.rows_since_label
        self._learned_rows: JoinBuffer[BufferedRow] = JoinBuffer(state.tables["recent"], settings)
        self._expired_rows: JoinBuffer[BufferedRow] = JoinBuffer(state.tables["overdue"], settings)
        self._evicted_ids: ChangeTrackingDict[JoinKey, bool] = state.tables["gone"]
        self._settings = settings
        self._mode = settings.serving_mode
        self._models = models
        self._outbox = outbox
        self._decode_record = parser.decode
        self._non_feature_names = {_TIME_FIELD, settings.id_field}

    def is_flat_label(self, key: str, message: FlatMessage) -> bool:
        """Return whether a flat record with classes and other fields is a label, rather than a labelled row."""
        if message.id is not None:
            join_key = (key, str(message.id))
            row, _ = self._find_row(join_key)
            if row is None and join_key in self._evicted_ids.entries:
                return True
            if row is not None and (not row.label_count or _is_further_label(message, self._decode_record(row.value))):
                return True
        names = self._get_feature_names(key, message.x)
        if _has_known_feature(names, self.feature_names):
            return False
        model_names = self._get_feature_names(key, [str(name) for name in self._models.get(key).features])
        if not model_names and self._is_cold_start():
            return message.id is not None and not names
        return not _has_known_feature(names, self.feature_names | model_names)

    def add_row(self, key: str, message: Message, value: bytes, time: float, prediction: StoredPrediction) -> str:
        """Learn or buffer a row, and return the outcome. An invalid row raises `InvalidRowError` and is not stored."""
        self.row_count += 1
        self.rows_since_label += 1
        if message.id is not None:
            self._join_row((key, str(message.id)), message, value, time, prediction)
        elif message.y:
            self._learn_row(key, message, message.y, prediction, time)
        if self._settings.classes and len(self.feature_names) < MAX_FEATURE_COUNT:
            self.feature_names |= self._get_feature_names(key, message.x)
        return "learned" if message.y else "predicted"

    def add_label(self, key: str, message: Message, record: Record, time: float) -> str:
        """Join or buffer a label, and return the outcome. An `InvalidRowError` leaves the label's row unchanged."""
        if message.id is None or not message.y:
            raise InvalidRowError(self._describe_incomplete_label(message))
        join_key = (key, str(message.id))
        row, buffer = self._find_row(join_key)
        if row is None:
            if join_key in self._evicted_ids.entries:
                raise InvalidRowError("The label's row has expired, or was evicted. Raise expiry or max_waiting.")
            self._buffer_early_label(join_key, message, record, time)
            return "early"
        if row.label_count:
            return self._relabel_row(join_key, row, message.y, buffer)
        if abs(time - row.time) > self._settings.expiry:
            raise InvalidRowError(
                f"The label and its row are further apart than expiry={self._settings.expiry:g} seconds."
            )
        row_message = self._decode_record(row.value)
        prediction = _decode_prediction(row.prediction)
        row_number, score_index = self._learn_row(key, row_message, message.y, prediction, row.time)
        buffer.remove(join_key)  # Only after learning, so that a rejected label leaves its row waiting.
        self._register_classes(message.y)
        labels = _encode_msgpack(message.y)
        learned_row = BufferedRow(row.time, row.value, row.prediction, labels, len(message.y), row_number, score_index)
        self._buffer_learned_row(join_key, learned_row)
        return "joined"

    def expire_entries(self, watermark: float) -> None:
        """Expire the waiting rows and labels that are more than `expiry` seconds older than `watermark`."""
        if self.waiting_rows.entries:
            for join_key, row in self.waiting_rows.pop_expired(watermark):
                self._outbox.increment_counter("row_expired")
                self._buffer_expired_row(join_key, row)
        if self.waiting_labels.entries:
            for _, early_labels in self.waiting_labels.pop_expired(watermark):
                self._send_labels_to_dead_letter(early_labels.labels, "label_expired")

    def reset_row_numbers(self, key: str) -> None:
        """Detach the learned rows of `key` from its model, which has been replaced by one whose window lacks them."""
        for buffer in (self._learned_rows, self._expired_rows):
            for join_key, row in list(buffer.entries.items()):
                if join_key[0] == key:
                    buffer.add(join_key, msgspec.structs.replace(row, row_number=NO_ROW_NUMBER))

    def clear(self) -> None:
        buffers = (self.waiting_rows, self.waiting_labels, self._learned_rows, self._expired_rows, self._evicted_ids)
        for buffer in buffers:
            while buffer.entries:
                buffer.pop_oldest()

    def _find_row(self, join_key: JoinKey) -> tuple[BufferedRow | None, JoinBuffer[BufferedRow]]:
        """Return the row with `join_key` or None, and the last buffer that was searched."""
        for buffer in (self.waiting_rows, self._learned_rows, self._expired_rows):
            row = buffer.entries.get(join_key)
            if row is not None:
                break
        return row, buffer

    def _get_feature_names(self, key: str, fields: Iterable[str] | None) -> set[str]:
        """Return the names among `fields` that can distinguish a row from a label."""
        return set(fields or ()) - self._non_feature_names - self._models.get_ignored_columns(key)

    def _is_cold_start(self) -> bool:
        """Return whether no row shows which features a new model will get. They may differ from key to key."""
        return not self.feature_names or (self._mode.is_keyed and not self.waiting_rows.entries)

    def _describe_incomplete_label(self, message: Message) -> str:
        reason = f'A label needs an "{self._settings.id_field}", and a value in "y".'
        if isinstance(message, FlatMessage) and message.x and message.y:
            reason += " The record is not a row, since it has no feature that the model knows."
        if message.id is None:
            reason += " If its id has another name, set id_field."
        return reason

    # Learning

    def _learn_row(self, key: str, row: Message, y: Any, prediction: StoredPrediction, time: float) -> tuple[int, int]:
        """Learn `row` with its first labels `y`, and return its row number and its score index."""
        row_number = self._models.learn_row(key, row.x, y, prediction.previous, time)
        self.rows_since_label = 0
        return row_number, self._score_prediction(key, row, y, prediction, time, row_number)

    def _score_prediction(
        self, key: str, row: Message, y: Any, prediction: StoredPrediction, time: float, row_number: int
    ) -> int:
        """Add `prediction` to the accuracy window, without the classes that `row` gave. Return its score index."""
        predicted = prediction.y
        if row.given:
            predicted = row.drop_given(predicted)
            y = row.drop_given(y)
        if not y:
            return NO_SCORE_INDEX
        scored_prediction = ScoredPrediction(
            key, predicted, y, prediction.probability, time, row_number, prediction.row_arrival, self.row_count
        )
        return self.accuracy_window.append_prediction(scored_prediction)

    def _relabel_row(self, join_key: JoinKey, row: BufferedRow, y: Any, buffer: JoinBuffer[BufferedRow]) -> str:
        """Add the labels `y` to a learned row, or correct its labels. Return the outcome."""
        message = self._decode_record(row.value)
        old_labels = _decode_labels(row.labels) if row.labels else message.y or {}
        changed_labels = {name: label for name, label in y.items() if old_labels.get(name) != label}
        if not changed_labels:
            return "repeated"
        added_labels = {name: label for name, label in changed_labels.items() if name not in old_labels}
        is_correction = added_labels != changed_labels
        key, _ = join_key
        prediction = _decode_prediction(row.prediction) if row.prediction else StoredPrediction({}, None)
        if not self._models.relabel_row(key, row.row_number, changed_labels, message.x, prediction.previous):
            if is_correction:
                raise InvalidRowError("The label corrects a row that has left the model's window.")
            self._models.learn_row(key, message.x, added_labels, prediction.previous, row.time)
        labels = old_labels | changed_labels
        row = msgspec.structs.replace(row, labels=_encode_msgpack(labels), label_count=len(labels))
        if row.score_index in self.accuracy_window:
            self.accuracy_window.revise_labels(row.score_index, message.drop_given(labels))
        elif added_labels and prediction.y:  # Corrections alone would fill the window with wrong predictions.
            row.score_index = self._score_prediction(key, message, labels, prediction, row.time, row.row_number)
        buffer.add(join_key, row)
        self._register_classes(added_labels)
        self.rows_since_label = 0
        return "corrected" if is_correction else "joined"

    def _register_classes(self, y: Any) -> None:
        if len(self.class_names) < _MAX_CLASS_NAMES:
            self.class_names.update(y)

    # Buffering rows

    def _join_row(
        self, join_key: JoinKey, message: Message, value: bytes, time: float, prediction: StoredPrediction
    ) -> None:
        """Buffer a row that has an id, and learn it with its own labels or with those that arrived before it."""
        if message.y:
            row_number, score_index = self._learn_row(join_key[0], message, message.y, prediction, time)
            self._register_classes(message.y)
            needs_prediction = prediction.previous is not None or len(message.y) < len(self.class_names)
            encoded_prediction = _encode_msgpack(prediction) if needs_prediction else b""
            row = BufferedRow(time, value, encoded_prediction, b"", len(message.y), row_number, score_index)
            self._buffer_learned_row(join_key, row)
            self._evicted_ids.remove(join_key)
            if self.waiting_rows.entries and self.waiting_rows.remove(join_key):
                self._outbox.increment_counter("row_replaced")
        else:
            self._buffer_unlabelled_row(join_key, BufferedRow(time, value, _encode_msgpack(prediction)))
        if join_key in self.waiting_labels.entries:
            self._apply_early_labels(join_key)
        while not message.y and self.waiting_rows.is_over_capacity():
            self._outbox.increment_counter("row_evicted")
            self._record_eviction(*self.waiting_rows.pop_oldest())

    def _buffer_unlabelled_row(self, join_key: JoinKey, row: BufferedRow) -> None:
        """Buffer `row`, and drop any earlier row with the same `join_key`."""
        if self.waiting_rows.add(join_key, row):
            self._outbox.increment_counter("row_replaced")
        if self._learned_rows.remove(join_key) is not None:
            self._outbox.increment_counter("id_reused")
        self._expired_rows.remove(join_key)
        self._evicted_ids.remove(join_key)

    def _buffer_learned_row(self, join_key: JoinKey, row: BufferedRow) -> None:
        learned_rows = self._learned_rows
        if learned_rows.add(join_key, row):
            self._outbox.increment_counter("id_reused")
        if self._expired_rows.entries:
            self._expired_rows.remove(join_key)
        # Keyed models share this buffer, so no single window bounds it.
        max_count = self._settings.max_waiting if self._mode.is_keyed else self._models.get(DEFAULT_MODEL_KEY).window
        while len(learned_rows.entries) > max_count or learned_rows.is_over_capacity():
            oldest_key, oldest_row = learned_rows.pop_oldest()
            if oldest_row.label_count < len(self.class_names):
                self._buffer_expired_row(oldest_key, oldest_row)

    def _buffer_expired_row(self, join_key: JoinKey, row: BufferedRow) -> None:
        self._expired_rows.add(join_key, row)
        while self._expired_rows.is_over_capacity():
            self._record_eviction(*self._expired_rows.pop_oldest())

    def _record_eviction(self, join_key: JoinKey, row: BufferedRow) -> None:
        if row.label_count:
            return
        self._evicted_ids.put(join_key, True)
        if len(self._evicted_ids.entries) > self._settings.max_waiting:
            self._evicted_ids.pop_oldest()

    # Labels that arrive before their rows

    def _buffer_early_label(self, join_key: JoinKey, message: Message, record: Record, time: float) -> None:
        assert message.y is not None
        self._register_classes(message.y)
        labels = []
        for label in self.waiting_labels.entries.get(join_key, EarlyLabels([])).labels:
            if label.classes and message.y.keys() >= set(label.classes):
                self._send_labels_to_dead_letter([label], "label_replaced")
            else:
                labels.append(label)
        serializable_record = replace_value(record, record.value)
        labels.append(EarlyLabel(time, serializable_record, list(message.y)))
        self.waiting_labels.add(join_key, EarlyLabels(labels))
        while self.waiting_labels.is_over_capacity():
            _, evicted = self.waiting_labels.pop_oldest()
            self._send_labels_to_dead_letter(evicted.labels, "label_evicted")

    def _apply_early_labels(self, join_key: JoinKey) -> None:
        """Process the buffered labels of `join_key` as if they had arrived just after their row."""
        early_labels = self.waiting_labels.remove(join_key)
        assert early_labels is not None
        key, _ = join_key
        for label in early_labels.labels:
            try:
                self.add_label(key, self._decode_record(label.record.value), label.record, label.time)
            except InvalidRowError as error:
                self._outbox.send_to_dead_letter(label.record, "label_refused", str(error))

    def _send_labels_to_dead_letter(self, labels: list[EarlyLabel], cause: str) -> None:
        for label in labels:
            self._outbox.send_to_dead_letter(label.record, cause, _LABEL_LOSS_REASONS[cause])


def _has_known_feature(names: Set[str], known_names: Set[str]) -> bool:
    """Return whether `names` has one of `known_names`. A lone id, such as an undeclared `ticket_id`, does not count."""
    shared_names = names & known_names
    if len(shared_names) == 1 and len(known_names) > 1:
        return _ID_NAME_PATTERN.search(next(iter(shared_names))) is None
    return bool(shared_names)


def _is_further_label(message: FlatMessage, row: Message) -> bool:
    """Return whether `message` is a further label of the learned `row`, rather than a new row that reuses its id.

    It is if the row arrived without some of the message's classes, and at least half of the features that both have
    are equal. The other features may have been edited since.
    """
    assert message.x is not None and message.y is not None
    if message.y.keys() <= (row.y or {}).keys():
        return False
    features = row.x or {}
    shared_names = (features.keys() & message.x.keys()) - {_TIME_FIELD}
    equal_count = sum(features[name] == message.x[name] for name in shared_names)
    return 2 * equal_count >= len(shared_names)
