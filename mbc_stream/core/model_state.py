"""`ModelState`, which connects the components of a model. Each component owns, saves and validates its own state."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..config import ModelOptions
from ..drift.adaptation import DriftAdapter
from ..drift.aggregation import DriftEventAggregator
from ..drift.class_adaptation import ClassAdapter
from ..drift.events import DriftEventLog
from ..drift.input_monitor import InputDriftSupervisor
from ..drift.page_hinkley import PageHinkleyDetector
from ..drift.river_detectors import RiverNodeDetectors
from ..drift.scheduler import FIRST_RELEARN_DELAY_ROWS
from ..drift.timeline import RowTimeline
from ..ensemble.stacking import StackedEnsemble
from ..inference.network_model import BayesianNetworkModel
from ..learners import Hiton
from ..learners.base import MIN_SMOOTHING
from ..native import Struct
from ..native.struct import get_address
from ..network.count_tables import NEVER
from ..preprocessing.input_pipeline import InputPipeline
from ..preprocessing.label_history import LabelHistory
from ..preprocessing.schema import Schema
from ..preprocessing.sliding_window import SlidingWindow
from ..preprocessing.training_data import SchemaDelta, TrainingData
from ..preprocessing.values import Row
from ..serialization.state_reader import StateReader
from .answer_history import AnswerHistory
from .input_watcher import InputWatcher
from .prediction import RowPrediction
from .prediction_log import PredictionLog
from .reorder_buffer import ReorderBuffer

_FIRST_REFERENCE_ROW = 500  # The validity tests of the input columns start after this many learned rows.


class ModelState(Struct):
    """Everything that a model has learned. The annotated fields are those that the row kernels access."""

    input_pipeline: InputPipeline
    network_model: BayesianNetworkModel
    prediction: RowPrediction
    prediction_log: PredictionLog
    answer_history: AnswerHistory
    detector: PageHinkleyDetector
    class_adapter: ClassAdapter
    input_supervisor: InputDriftSupervisor
    timeline: RowTimeline
    next_maintenance_row: int  # the row count at which the kernels request `run_maintenance`
    status: int  # of the last learned row, until its maintenance has run
    categories_address: int  # the address of the list `schema.categories`

    def __init__(self, options: ModelOptions, training_data: TrainingData) -> None:
        learner = options.learner or Hiton()
        is_adaptive = options.adaptation != "none"
        # See `update_guard.py`:
        self.needs_recovery = False  # True during each step, and so after an exception in one
        self.update_depth = 0  # the number of unfinished updates
        self.failure = "an exception"  # the last one that stopped an update
        self.training_data = training_data
        self.label_history = LabelHistory(options.lag)
        self.detector = PageHinkleyDetector(is_adaptive, options.threshold)
        uses_river_detector = is_adaptive and options.detector is not None
        self.river_detectors = RiverNodeDetectors(options.detector) if uses_river_detector else None
        self.network_model = BayesianNetworkModel(
            training_data, max(learner.smoothing, MIN_SMOOTHING), self.detector.reset_statistics
        )
        self.ensemble = StackedEnsemble(training_data, bool(options.discriminative), make_integer_seed(options.seed))
        self.prediction = RowPrediction(self.network_model, self.ensemble, options.is_hamming)
        self.prediction_log = PredictionLog()
        self.answer_history = AnswerHistory(training_data)
        self.reorder_buffer = ReorderBuffer(self.prediction_log, training_data.window)
        self.event_log = DriftEventLog()
        self.timeline = RowTimeline(training_data.window.capacity)
        self.aggregator = DriftEventAggregator(training_data, self.timeline, self.event_log)
        uses_built_in_tests = is_adaptive and not uses_river_detector
        first_reference_row = _FIRST_REFERENCE_ROW if uses_built_in_tests else NEVER
        self.input_supervisor = InputDriftSupervisor("labels", self.aggregator, options.threshold, first_reference_row)
        self.watcher: InputWatcher | None = None
        self.adaptation = DriftAdapter(
            options.adaptation, learner, self.network_model, self.ensemble, self.detector, self.input_supervisor
        )
        self.class_adapter = ClassAdapter(self.adaptation, uses_built_in_tests)
        # Shortcuts for the row loop:
        self.address = get_address(self)
        self.input_pipeline = training_data.input_pipeline
        self.categories_address = id(training_data.schema.categories)
        self._resize_class_buffers(SchemaDelta.from_schema(training_data.schema))
        self.schedule_maintenance()

    def set_options(self, options: ModelOptions) -> None:
        """Apply those of `options` that may change after rows have been learned."""
        self.detector.set_threshold(options.threshold)
        self.input_supervisor.input_monitor.threshold = options.threshold
        if self.watcher:
            self.watcher.input_supervisor.input_monitor.threshold = options.threshold
        self.prediction.is_hamming = options.is_hamming

    def start_watching(self, source: TrainingData | None = None) -> InputWatcher:
        """Create the input watcher. Its reference is the latest learned rows, or a sample of `source` after `fit`."""
        threshold = self.input_supervisor.input_monitor.threshold
        self.watcher = InputWatcher.from_training_data(
            source or self.training_data, threshold, self.aggregator, samples_whole_window=source is not None
        )
        return self.watcher

    def register_values(self, x: Row, y: Row) -> None:
        """Add the new variables and values of a normalized, validated row to every component."""
        delta = self.training_data.register_values(x, y)
        self.prediction.invalidate_cache()
        if delta.has_new_class_value:
            self._resize_class_buffers(delta)
        if self.adaptation.apply_schema_delta(delta):
            self.adaptation.enforce_size_limits()
        if delta.has_new_class or delta.needs_relearning:
            self.schedule_maintenance()

    def run_maintenance(self, is_alarm: bool) -> None:
        """Do the work that the last learned row has left for Python: handle an alarm, and run the due tasks."""
        detector = self.detector
        self.ensure_capacity()
        self.input_supervisor.report_alarms()
        if self.river_detectors:
            is_alarmed = self.river_detectors.update(detector, self.network_model.tables)
            if is_alarmed.any():
                latest_change_point = self.training_data.window.row_count - FIRST_RELEARN_DELAY_ROWS
                self.adaptation.handle_alarm(
                    is_alarmed, np.minimum(detector.change_point_estimate, latest_change_point)
                )
        elif is_alarm:
            self.adaptation.handle_alarm(detector.is_alarmed > 0, detector.change_point_estimate)
        self.class_adapter.apply_findings()
        self.adaptation.run_due_tasks()
        if self.input_supervisor.is_reference_due:
            self.input_supervisor.update_reference(accept_outages=True)
            self.input_supervisor.report_alarms()
        self.schedule_maintenance()

    def ensure_capacity(self) -> None:
        """Grow the arrays of every component for the next row, and refit the scorers that are due."""
        self.training_data.ensure_capacity()
        self.timeline.ensure_capacity()
        self.answer_history.ensure_capacity()
        self.ensemble.ensure_capacity()
        self.ensemble.update_scorers_if_due(self.adaptation.incremental_relearner.build_ensemble_sample)

    def schedule_maintenance(self) -> None:
        """Set the row at which the kernels next return to Python. Call this after changing any component.

        river's detectors run in Python, so they need maintenance after every row.
        """
        self.prediction.invalidate_cache()
        next_task_row = min(self.adaptation.next_task_row, self.aggregator.get_next_evaluation_row("labels"))
        self.next_maintenance_row = 0 if self.river_detectors else next_task_row

    def get_state(self) -> dict[str, Any]:
        return {
            "data": self.training_data.get_state(),
            "lag": self.label_history.get_state(),
            "network": self.network_model.get_state(),
            "layer": self.ensemble.get_state(),
            "prediction_log": self.prediction_log.get_state(),
            "answers": self.answer_history.get_state(),
            "reorder_buffer": self.reorder_buffer.get_state(),
            "monitor": self.detector.get_state(),
            "detectors": self.river_detectors.get_state() if self.river_detectors else {},
            "adaptation": self.adaptation.get_state(),
            "class_adaptation": self.class_adapter.get_state(),
            "events": self.event_log.get_state(),
            "episodes": self.aggregator.get_state(),
            "timeline": self.timeline.get_state(),
            "inputs": self.input_supervisor.get_state(),
            "watcher": self.watcher and self.watcher.get_state(),
        }

    @classmethod
    def from_state(cls, options: ModelOptions, reader: StateReader) -> ModelState:
        training_data = TrainingData.from_state(
            reader.read_section("data"), SlidingWindow(options.window), options.roles or {}
        )
        model_state = cls(options, training_data)
        model_state.label_history.set_state(reader.read_section("lag"))
        model_state.network_model.set_state(reader.read_section("network"))
        model_state.ensemble.set_state(reader.read_section("layer"), model_state.network_model.start_rows)
        model_state.prediction_log.set_state(reader.read_section("prediction_log"), training_data.window.row_count)
        model_state.answer_history.set_state(reader.read_section("answers"))
        model_state.reorder_buffer.set_state(reader.read_section("reorder_buffer"))
        model_state.detector.set_state(
            reader.read_section("monitor"), training_data.window.row_count, len(training_data.schema.names)
        )
        if model_state.river_detectors:
            model_state.river_detectors.set_state(reader.read_section("detectors"))
        model_state.adaptation.set_state(reader.read_section("adaptation"))
        model_state.class_adapter.set_state(reader.read_section("class_adaptation"))
        model_state.event_log.set_state(reader.read_section("events"))
        model_state.timeline.set_state(reader.read_section("timeline"))
        model_state.input_supervisor.set_state(reader.read_section("inputs"))
        if reader.read_value("watcher", dict | None):
            model_state.watcher = InputWatcher.from_state(
                reader.read_section("watcher"), options.threshold, model_state.aggregator
            )
        model_state.aggregator.set_state(reader.read_section("episodes"))
        if model_state.watcher:
            model_state.watcher.schedule_maintenance()
        model_state.schedule_maintenance()
        return model_state

    def _resize_class_buffers(self, delta: SchemaDelta) -> None:
        self.prediction.resize_buffers()
        self.class_adapter.add_class_values(delta.is_old_value)
        if delta.has_new_class:
            # Each prediction fills a copy of this dict.
            self.result_template: dict[Any, Any] = dict.fromkeys(self.training_data.schema.class_id_by_name)
            self.class_adapter.set_class_count(len(self.result_template))
            self.answer_history.ensure_capacity()
            self.prediction_log.set_class_count(len(self.result_template))


def create_training_data(options: ModelOptions, window: SlidingWindow) -> TrainingData:
    return TrainingData.empty(Schema(options.nominal or (), options.roles or {}), window)


def make_integer_seed(seed: Any) -> int:
    """Return `seed` as a non-negative int64. With `seed=None`, each call returns another one."""
    if isinstance(seed, int | np.integer):
        return int(seed) % 2**63
    return int(np.random.default_rng(seed).integers(2**63))
