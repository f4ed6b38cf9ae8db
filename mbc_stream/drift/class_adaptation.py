"""Adapts the whole model when its errors on a class rise, whether or not a node of the network alarms.

When one value is missed more often, two simple explanations are tested: a permutation of the values, and a rule for one
segment of the rows. Either corrects the ensemble at once, and keeps all else that it knows. When the served accuracy
falls without such an explanation, the scorers lose the confidence that no longer holds, and get back the step sizes of
a new model.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..ensemble.base import RowContext
from ..ensemble.segment_rules import SegmentRuleScorer
from ..ensemble.stacking import read_labels
from ..native import F64, I64, Mask, Struct, inline, kernel
from ..preprocessing.row_parser import get_label_entries
from ..preprocessing.training_data import TrainingData
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader
from .adaptation import DriftAdapter
from .page_hinkley import PageHinkleyDetector, compute_autocorrelation_factor
from .prediction_history import HISTORY_ROWS, PredictionHistory, record_marginals
from .rate_tests import ErrorRateTests, record_error
from .segment_search import SegmentSearch, search_segments
from .value_permutation import find_cycle

_ACCURACY_THRESHOLD = 25.0  # in nats, for a class whose rows are independent
_MIN_ERROR_RATE = 0.05  # A class that stays about this accurate raises no alarm, however much better it was.
_MIN_OVERCONFIDENCE = 0.4  # Weights shrink only if the top value's probability exceeds its accuracy by this much.
_SEARCH_THRESHOLD = 4.0  # in nats, of the rise in one value's misses
_SEARCH_BACKOFF_FACTOR = 1.2  # the growth of that statistic between two searches
_MAX_CYCLE_LENGTH = 16
_RULE_LOG_ODDS = 4.0  # that a new rule gives its value on the row on which the model was most wrong


class ClassAdapter(Struct, Stateful):
    """Kernels run the tests and the searches. They leave what they find for `apply_findings`."""

    is_enabled: int
    training_data: TrainingData
    context: RowContext
    detector: PageHinkleyDetector
    history: PredictionHistory
    search: SegmentSearch
    accuracy_tests: ErrorRateTests  # by class: of its served errors
    served_counts: I64 = field("classes", key="served_counts")  # the trials of `accuracy_tests`
    miss_tests: ErrorRateTests  # by class value: of the rows that have this label, but another top value
    search_thresholds: F64 = field("values", key="search_thresholds", low=0, high=1e100)  # for `miss_tests`
    corrected_rows: I64 = field("classes", key="corrected_rows", high="row_count")  # when it was last corrected
    # The findings for the last row:
    has_accuracy_alarm: int
    changed_class: int = field(fill=-1)  # the index of a class for which an explanation was found
    change_point: int
    cycle: I64 = field(_MAX_CYCLE_LENGTH)
    cycle_length: int  # 0 if the explanation is the segment in `search`

    def __init__(self, network_adapter: DriftAdapter, is_enabled: bool) -> None:
        self.network_adapter = network_adapter
        self.ensemble = network_adapter.ensemble
        self.is_enabled = is_enabled and self.ensemble.is_enabled
        self.training_data = network_adapter.training_data
        self.context = self.ensemble.context
        self.detector = network_adapter.detector
        self.history = PredictionHistory()
        self.search = SegmentSearch(self.training_data, self.history)
        self.accuracy_tests = ErrorRateTests(_MIN_ERROR_RATE)
        self.miss_tests = ErrorRateTests(min_rate=0)

    def add_class_values(self, is_old_value: Mask) -> None:
        self.miss_tests.expand_fields("tests", is_old_value)
        self.expand_fields("values", is_old_value)

    def set_class_count(self, class_count: int) -> None:
        self.accuracy_tests.grow_fields(tests=class_count)
        self.history.grow_fields(classes=class_count)
        self.grow_fields(classes=class_count)

    def apply_findings(self) -> None:
        if self.changed_class >= 0:
            self._correct_class(self.changed_class)
            self.changed_class = -1
        if self.has_accuracy_alarm:
            for class_index in range(len(self.served_counts)):
                if _exceeds_accuracy_threshold(self, class_index):
                    self._handle_accuracy_alarm(class_index)
            self.has_accuracy_alarm = False

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {
            "history": self.history.get_state(),
            "miss_tests": self.miss_tests.get_state(),
            "accuracy_tests": self.accuracy_tests.get_state(),
        }

    def set_state(self, reader: StateReader) -> None:
        row_count = self.training_data.window.row_count
        max_codes = self.training_data.schema.class_cardinalities[:, None] - 1
        self.load_fields(reader, row_count=row_count)
        self.history.load_fields(reader.read_section("history"), max_codes=max_codes)
        self.miss_tests.load_fields(reader.read_section("miss_tests"), row_count=row_count)
        self.accuracy_tests.load_fields(reader.read_section("accuracy_tests"), row_count=row_count)

    def _correct_class(self, class_index: int) -> None:
        self.network_adapter.report_accuracy_drop(class_index, self.change_point)
        if self.cycle_length:
            self.ensemble.rotate_values(class_index, self.cycle[: self.cycle_length])
            self.network_adapter.reset_class_families(class_index, self.change_point)
        else:
            self._add_rule(class_index)
        self.corrected_rows[class_index] = self.training_data.window.row_count
        self.miss_tests.statistics[self.ensemble.get_value_slice(class_index)] = 0
        self.accuracy_tests.statistics[class_index] = 0

    def _add_rule(self, class_index: int) -> None:
        slots = self._get_slots(self.change_point)
        labels = self.history.labels[class_index, slots]
        target_code = labels.item(-1)
        min_probability = self.history.label_probabilities[class_index, slots[labels == target_code]].min()
        weight = _RULE_LOG_ODDS - math.log(min(min_probability, 1) + 1e-30)
        self.ensemble.get_scorer(SegmentRuleScorer).add_rule(self.search.segment, class_index, target_code, weight)

    def _handle_accuracy_alarm(self, class_index: int) -> None:
        change_point = self.accuracy_tests.change_points.item(class_index)
        self.ensemble.restart_class(class_index, self._compute_weight_scale(class_index, change_point))
        self.network_adapter.report_accuracy_drop(class_index, change_point)
        self.accuracy_tests.reset_baseline(class_index)

    def _compute_weight_scale(self, class_index: int, change_point: int) -> float:
        """Return how much of what the scorers know about a class still holds since `change_point`, from 0 to 1.

        That is the model's lead over guessing, relative to the lead that it expects. So a model that knows that it is
        uncertain, as during the outage of a column, keeps its weights.
        """
        history = self.history
        slots = self._get_slots(change_point)
        slots = slots[history.labels[class_index, slots] >= 0]
        top_codes = history.top_codes[class_index, slots]
        accuracy = np.mean(top_codes == history.labels[class_index, slots])
        confidence = history.top_probabilities[class_index, slots].mean()
        if confidence - accuracy < _MIN_OVERCONFIDENCE:
            return 1.0
        chance_accuracy = min(self.context.priors[self.context.class_offsets[class_index] + top_codes].mean(), accuracy)
        return float((accuracy - chance_accuracy) / (confidence - chance_accuracy))

    def _get_slots(self, start_row: int) -> I64:
        """Return the slots of the history that hold the rows from `start_row` on."""
        row_count = self.training_data.window.row_count
        return np.arange(max(start_row, row_count - HISTORY_ROWS), row_count) % HISTORY_ROWS


@inline
def is_monitoring(adapter: ClassAdapter) -> bool:
    return adapter.is_enabled != 0 and len(adapter.served_counts) > 0


@inline
def update_accuracy_tests(adapter: ClassAdapter, decision: Any) -> None:
    """Compare the labels of the parsed row with the `decision` that was served for it."""
    training_data = adapter.training_data
    labels = get_label_entries(training_data.input_pipeline.parser)
    for i in range(len(labels)):
        class_index = training_data.schema.class_index[labels[i]["variable"]]
        if labels[i]["code"] < 0 or decision[class_index] < 0:
            continue
        adapter.served_counts[class_index] += 1
        if labels[i]["code"] != decision[class_index]:
            trial = adapter.served_counts[class_index]
            record_error(adapter.accuracy_tests, class_index, trial, training_data.window.row_count)
            adapter.has_accuracy_alarm |= _exceeds_accuracy_threshold(adapter, class_index)


@inline
def record_prediction(adapter: ClassAdapter, marginals: F64) -> None:
    """Store the `marginals` that the current model predicts for the parsed row, before it is learned."""
    read_labels(adapter.context)
    record_marginals(adapter.history, adapter.context, marginals, adapter.training_data.window.row_count)


@kernel
def update_miss_tests(adapter: ClassAdapter) -> bool:
    """Test the values that were missed in the newest row of the window. Return whether there are findings to apply."""
    row = adapter.training_data.window.row_count - 1
    for class_index in range(len(adapter.corrected_rows)):
        label = adapter.history.labels[class_index, row % HISTORY_ROWS]
        if label < 0 or label == adapter.history.top_codes[class_index, row % HISTORY_ROWS]:
            continue
        value_index = adapter.context.class_offsets[class_index] + label
        statistic = record_error(adapter.miss_tests, value_index, row, row)
        if adapter.has_accuracy_alarm:  # An explanation would spare the weights.
            _search_explanations(adapter, class_index, adapter.accuracy_tests.change_points[class_index])
        elif statistic <= _SEARCH_THRESHOLD:
            adapter.search_thresholds[value_index] = 0
        elif statistic > adapter.search_thresholds[value_index]:
            adapter.search_thresholds[value_index] = _SEARCH_BACKOFF_FACTOR * statistic
            _search_explanations(adapter, class_index, adapter.miss_tests.change_points[value_index])
    return adapter.has_accuracy_alarm != 0 or adapter.changed_class >= 0


@inline
def _exceeds_accuracy_threshold(adapter: ClassAdapter, class_index: int) -> bool:
    factor = compute_autocorrelation_factor(adapter.detector, adapter.training_data.schema.class_ids[class_index])
    return adapter.accuracy_tests.statistics[class_index] > _ACCURACY_THRESHOLD * factor


@kernel
def _search_explanations(adapter: ClassAdapter, class_index: int, change_point: int) -> None:
    if adapter.changed_class >= 0:
        return
    window = adapter.training_data.window
    oldest_row = max(window.row_count - HISTORY_ROWS, window.oldest_row)
    start_row = max(max(change_point, adapter.corrected_rows[class_index]), oldest_row)
    adapter.cycle_length = find_cycle(adapter.history, class_index, start_row, window.row_count, adapter.cycle)
    if adapter.cycle_length or search_segments(adapter.search, class_index, start_row, adapter.detector.is_exempt):
        adapter.changed_class = class_index
        adapter.change_point = start_row
