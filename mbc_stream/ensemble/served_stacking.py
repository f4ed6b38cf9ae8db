"""A second set of stacking weights, trained on the scores as they were served, for labels that come late.

When a late label arrives, its row is scored again with everything learned since its prediction. The ordinary stacking
weights learn from those scores, and so trust recent rows that were not known when the answer was given. The served
weights learn from a sample of the scores that were recorded at prediction time, and are used for all answers.

A record cannot hold the factors of the network, whose structure changes. It holds their effect on each class instead:
the log marginal minus the weighted scores. Each class is then a softmax regression on the scores and on that effect.

The regressions are fitted by recursive Newton steps. With late labels the errors are strongly autocorrelated, and
gradient descent would fit the regime of one delay ago instead of the long-run optimum.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..inference.factors import Factors
from ..native import F64, I32, I64, F32x2, F64x2, I64x2, Mask, Struct, inline, kernel
from ..native.simd import exp_in_place
from ..preprocessing.schema import Schema
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader
from .adagrad import load_adagrad_weights
from .base import RowContext, append_new_columns, round_up_to_block
from .calibration import PlattCalibrator, train_calibrator
from .candidates import CANDIDATE_FEATURE_COUNT, MAX_CANDIDATES, CandidateMixture, train_exponents, weigh_candidates
from .label_buffer import EXCLUDED_RECENT_ROWS, hash_labels
from .long_memory import LongMemoryScorer
from .scorer_registry import INITIAL_WEIGHTS, SCORE_SLICES
from .stacking_weights import SCORE_COUNT, StackingWeights, average_over_scope

# A label is late if this many rows were learned after its prediction. The voters ignore the rows of a shorter delay
# anyway, and the ordinary weights then do better, since they follow the current regime.
MIN_LATE_ROWS = EXCLUDED_RECENT_ROWS
MAX_RECORD_BYTES = 8 << 20
_LATE_FRACTION_DECAY_RATE = 1 - 1 / 128
_ACTIVATION_FRACTION = 0.5
_DEACTIVATION_FRACTION = 0.05
_DELAY_DECAY_RATE = 0.9995
_INITIAL_WEIGHT = 0.5  # of the ordinary weights. The long-memory scorer gets the rest.
_PRIOR_PRECISION = 50.0
_HESSIAN_DECAY_RATE = 0.9999  # for each record
_MIXTURE_LEARNING_RATE = 0.05
_MIN_STEP_RECORDS = 16
_MAX_STEP_RECORDS = 128
_MIN_FACTOR_SCALE = 0.02  # A record divides by the scale.
_MAX_COEFFICIENT = 100.0
_MIN_PROBABILITY = 1e-30
_MAX_RECORDED_VALUE = 1e15

# The inputs of a regression are the scores, followed by the effect of the factors at a scale of 1.
_FACTOR_INPUT = SCORE_COUNT
_INPUT_COUNT = SCORE_COUNT + 1
# The rows of a record of class values, after the inputs:
_EXISTENCE_ROW = _INPUT_COUNT  # 0 for a value that did not exist yet
_VALUE_ROWS = _INPUT_COUNT + 1
# The rows of a record of candidates, after their features:
_TREE_PROBABILITY_ROW = CANDIDATE_FEATURE_COUNT
_CANDIDATE_ROWS = CANDIDATE_FEATURE_COUNT + 1


class ServedStacking(Struct, Stateful):
    """The served weights, and a ring buffer of records. It allocates nothing while labels are prompt."""

    is_active: int = field(key="is_active", high=1)
    late_fraction: float = field(key="late_fraction", low=0, high=1)  # of the recent labels
    max_delay: float = field(key="max_delay", low=0, high=2**60)  # in predictions, with a slow decay
    # The regressions:
    coefficients: F64x2 = field("classes", _INPUT_COUNT)
    factor_scales: F64 = field("classes")  # a copy of the last column of `coefficients`
    gradients: F64x2 = field("classes", _INPUT_COUNT)  # of the log-likelihood, since the last step
    hessians: F64x2 = field("classes", _INPUT_COUNT**2)  # of the log loss, without the prior. Lower triangles.
    record_count: int = field(key="records")  # of the records that were learned
    last_step_count: int = field(key="last_step")  # `record_count` at the last Newton step
    next_step_count: int
    mixture_exponents: F64x2
    calibrator: PlattCalibrator
    # The records:
    max_slot_count: int
    next_slot: int = field(key="next_slot", high=2**31)
    skipped_count: int = field(key="skipped")  # of the predictions since the last record
    arrivals: I64 = field("slots", fill=-1)  # the arrival index of the slot's prediction, or -1 if the slot is free
    value_columns: I64  # by class value
    value_records: F32x2 = field("value_rows", "columns")  # by slot * _VALUE_ROWS + row
    answer_hashes: I64 = field("slots")
    answer_probabilities: F64 = field("slots")  # before calibration
    candidate_counts: I32 = field("slots")
    candidate_hashes: I64x2 = field("slots", MAX_CANDIDATES)
    candidate_records: F32x2 = field("candidate_rows", MAX_CANDIDATES)  # by slot * _CANDIDATE_ROWS + row
    # For the record that is being learned:
    probabilities: F64 = field("values")
    mean_inputs: F64
    centered_inputs: F64

    @property
    def is_obsolete(self) -> bool:
        """Whether labels have become prompt again."""
        return bool(self.is_active) and self.late_fraction < _DEACTIVATION_FRACTION

    def run_maintenance(self, schema: Schema, weights: StackingWeights, mixture: CandidateMixture) -> None:
        """Start from `weights` and `mixture` if most labels are late. Then grow the ring buffer, and fit."""
        if not self.is_active:
            if self.late_fraction <= _ACTIVATION_FRACTION:
                return
            self._activate(schema, mixture)
            self._initialize_coefficients(slice(None), weights.compute_class_weights())
        if has_too_few_slots(self):
            self._ensure_slot_count(min(math.ceil(2 * self.max_delay), self.max_slot_count))
        if self.record_count >= self.next_step_count:
            self._take_newton_step()

    def add_class_values(self, schema: Schema, is_old_value: Mask) -> None:
        if not self.is_active:
            return
        old_class_count = len(self.coefficients)
        self.value_columns = append_new_columns(self.value_columns, is_old_value)
        column_count = round_up_to_block(len(self.value_columns))
        record_bytes = 4 * _VALUE_ROWS * column_count + (4 * _CANDIDATE_ROWS + 8) * MAX_CANDIDATES
        self.max_slot_count = max(1, MAX_RECORD_BYTES // record_bytes)
        if len(self.arrivals) > 2 * self.max_slot_count:
            self._truncate_slots()
        self.grow_fields(values=len(self.value_columns), columns=column_count, classes=len(schema.class_ids))
        self._initialize_coefficients(slice(old_class_count, None), INITIAL_WEIGHTS)

    def get_state(self) -> dict[str, Any]:
        if not self.is_active:
            return super().get_state()
        slots = np.flatnonzero(self.arrivals >= 0)
        is_candidate = np.arange(MAX_CANDIDATES) < self.candidate_counts[slots, None]
        value_records, candidate_records = self._get_records_by_slot()
        return super().get_state() | {
            "coefficients": self.coefficients,
            "gradients": self.gradients,
            "hessians": self.hessians,
            "exponents": self.mixture_exponents,
            "calibrator": self.calibrator.get_state(),
            "arrivals": self.arrivals,
            "answer_hashes": self.answer_hashes[slots],
            "answer_probabilities": self.answer_probabilities[slots],
            "values": value_records[slots][:, :, self.value_columns],
            "candidate_counts": self.candidate_counts[slots],
            "candidate_hashes": self.candidate_hashes[slots] * is_candidate,
            "candidates": np.where(is_candidate[:, None], candidate_records[slots], np.float32(0)),
        }

    def set_state(self, reader: StateReader, schema: Schema, mixture: CandidateMixture) -> None:
        self.load_fields(reader)
        if not self.is_active:
            return
        self._activate(schema, mixture)
        reader.require(self.last_step_count <= self.record_count, "has 'last_step' out of range")
        self._set_coefficients(reader.read_float_array("coefficients", self.coefficients.shape))
        self.gradients = reader.read_float_array("gradients", self.gradients.shape, -1e100, 1e100)
        self.hessians = reader.read_float_array("hessians", self.hessians.shape, -1e100, 1e100)
        load_adagrad_weights(self.mixture_exponents, reader, "exponents")
        self.calibrator.load_fields(reader.read_section("calibrator"))
        arrivals = reader.read_int_array("arrivals", [None], low=-1)
        reader.require(self.next_slot < len(arrivals) <= 2 * self.max_slot_count, "has a wrong number of slots")
        self._ensure_slot_count(len(arrivals))
        self.arrivals = arrivals

        slots = np.flatnonzero(arrivals >= 0)
        self.answer_hashes[slots] = reader.read_int_array("answer_hashes", [len(slots)], -(2**63), 2**63 - 1)
        self.answer_probabilities[slots] = reader.read_float_array("answer_probabilities", [len(slots)], 0, 1)
        bounds = (-_MAX_RECORDED_VALUE, _MAX_RECORDED_VALUE)
        value_records, candidate_records = self._get_records_by_slot()
        value_shape = [len(slots), _VALUE_ROWS, len(self.value_columns)]
        value_records[slots, :, : len(self.value_columns)] = reader.read_float_array("values", value_shape, *bounds)
        candidate_shape = [len(slots), _CANDIDATE_ROWS, MAX_CANDIDATES]
        candidate_records[slots] = reader.read_float_array("candidates", candidate_shape, *bounds)
        reader.require((candidate_records[:, _TREE_PROBABILITY_ROW] >= 0).all(), "has a negative probability")
        self.candidate_counts[slots] = reader.read_int_array("candidate_counts", [len(slots)], high=mixture.capacity)
        hash_shape = [len(slots), MAX_CANDIDATES]
        self.candidate_hashes[slots] = reader.read_int_array("candidate_hashes", hash_shape, -(2**63), 2**63 - 1)

    def _activate(self, schema: Schema, mixture: CandidateMixture) -> None:
        self.is_active = True
        self.mixture_exponents = mixture.exponents * [1, 0]
        self.calibrator = PlattCalibrator()
        self.mean_inputs = np.zeros(_INPUT_COUNT)
        self.centered_inputs = np.zeros(_INPUT_COUNT)
        self.add_class_values(schema, np.zeros(schema.class_cardinalities.sum(), bool))
        self._ensure_slot_count(1)
        self._schedule_step()

    def _initialize_coefficients(self, classes: slice, ordinary_weights: Any) -> None:
        """Hedge between `ordinary_weights` and the long-memory scorer, until records tell which is right."""
        coefficients = self.coefficients
        coefficients[classes, :SCORE_COUNT] = _INITIAL_WEIGHT * ordinary_weights
        coefficients[classes, _FACTOR_INPUT] = _INITIAL_WEIGHT
        coefficients[classes, SCORE_SLICES[LongMemoryScorer.name]] = (1 - _INITIAL_WEIGHT) / 2
        self._set_coefficients(coefficients)

    def _set_coefficients(self, coefficients: F64x2) -> None:
        self.coefficients = coefficients.clip(-_MAX_COEFFICIENT, _MAX_COEFFICIENT)
        self.factor_scales = self.coefficients[:, _FACTOR_INPUT].clip(min=_MIN_FACTOR_SCALE)
        self.coefficients[:, _FACTOR_INPUT] = self.factor_scales

    def _take_newton_step(self) -> None:
        lower_triangles = self.hessians.reshape(-1, _INPUT_COUNT, _INPUT_COUNT)
        hessians = lower_triangles + np.tril(lower_triangles, -1).mT + _PRIOR_PRECISION * np.eye(_INPUT_COUNT)
        steps = np.linalg.solve(hessians, self.gradients[:, :, None])
        self._set_coefficients(self.coefficients + steps[:, :, 0])
        self.gradients[:] = 0
        self.hessians *= _HESSIAN_DECAY_RATE ** (self.record_count - self.last_step_count)
        self.last_step_count = self.record_count
        self._schedule_step()

    def _schedule_step(self) -> None:
        """Space the steps further apart as the fit converges."""
        interval = min(max(self.last_step_count // 16, _MIN_STEP_RECORDS), _MAX_STEP_RECORDS)
        self.next_step_count = self.last_step_count + interval

    def _ensure_slot_count(self, slot_count: int) -> None:
        slot_count = max(slot_count, len(self.arrivals))
        self.grow_fields(
            slots=slot_count, value_rows=slot_count * _VALUE_ROWS, candidate_rows=slot_count * _CANDIDATE_ROWS
        )

    def _truncate_slots(self) -> None:
        """Drop the records past `max_slot_count`, which falls as the classes gain values."""
        slot_count = self.max_slot_count
        self.next_slot %= slot_count
        self.arrivals = self.arrivals[:slot_count].copy()
        self.answer_hashes = self.answer_hashes[:slot_count].copy()
        self.answer_probabilities = self.answer_probabilities[:slot_count].copy()
        self.candidate_counts = self.candidate_counts[:slot_count].copy()
        self.candidate_hashes = self.candidate_hashes[:slot_count].copy()
        self.value_records = self.value_records[: slot_count * _VALUE_ROWS].copy()
        self.candidate_records = self.candidate_records[: slot_count * _CANDIDATE_ROWS].copy()

    def _get_records_by_slot(self) -> tuple[Any, Any]:
        """Return views of the value records and of the candidate records, by slot, row and column."""
        value_records = self.value_records.reshape(len(self.arrivals), _VALUE_ROWS, -1)
        return value_records, self.candidate_records.reshape(len(self.arrivals), _CANDIDATE_ROWS, -1)


@inline
def observe_delay(served: ServedStacking, learned_row_count: int, prediction_count: int) -> bool:
    """Count a label that came after this many learned rows and predictions. Return whether maintenance is due."""
    is_late = learned_row_count >= MIN_LATE_ROWS
    served.late_fraction += (1 - _LATE_FRACTION_DECAY_RATE) * (is_late - served.late_fraction)
    served.max_delay = max(_DELAY_DECAY_RATE * served.max_delay, prediction_count * is_late)
    if not served.is_active:
        return served.late_fraction > _ACTIVATION_FRACTION
    return has_too_few_slots(served) or served.late_fraction < _DEACTIVATION_FRACTION


@inline
def has_too_few_slots(served: ServedStacking) -> bool:
    return len(served.arrivals) < min(1.25 * served.max_delay, served.max_slot_count)


@kernel
def scale_factors(served: ServedStacking, factors: Factors) -> None:
    for factor_index in range(len(factors.children)):
        factors.weights[factor_index] *= average_over_scope(factors, factor_index, served.factor_scales)


@kernel
def add_served_scores(
    served: ServedStacking, scores: F64x2, class_offsets: I64, ensemble_weights: F64, log_values: F64
) -> None:
    """Add the weighted `scores` to the log-potential of each class value."""
    for class_index in range(len(ensemble_weights)):
        for score_index in range(SCORE_COUNT):
            weight = ensemble_weights[class_index] * served.coefficients[class_index, score_index]
            for value_index in range(class_offsets[class_index], class_offsets[class_index + 1]):
                log_values[value_index] += weight * scores[score_index, value_index]


@inline
def claim_slot(served: ServedStacking, arrival: int) -> int:
    """Return the slot for the record of the prediction `arrival`, or -1 if it is not sampled.

    The sample is thin enough that a record lasts until its label comes.
    """
    served.skipped_count += 1
    if served.skipped_count * len(served.arrivals) < 1.1 * served.max_delay:
        return -1
    served.skipped_count = 0
    slot = served.next_slot
    served.next_slot = (slot + 1) % len(served.arrivals)
    served.arrivals[slot] = arrival
    return slot


@kernel
def record_values(
    served: ServedStacking, slot: int, context: RowContext, scores: F64x2, ensemble_weights: F64, beliefs: F64
) -> None:
    """Record the `scores` of the current row, and the effect of its factors on the marginals in `beliefs`."""
    record = served.value_records[slot * _VALUE_ROWS : (slot + 1) * _VALUE_ROWS]
    for class_index in range(len(ensemble_weights)):
        for value_index in range(context.class_offsets[class_index], context.class_offsets[class_index + 1]):
            column = served.value_columns[value_index]
            factor_effect = math.log(max(beliefs[value_index], _MIN_PROBABILITY))
            for score_index in range(SCORE_COUNT):
                score = ensemble_weights[class_index] * scores[score_index, value_index]
                record[score_index, column] = score
                factor_effect -= served.coefficients[class_index, score_index] * score
            record[_FACTOR_INPUT, column] = factor_effect / served.factor_scales[class_index]
            record[_EXISTENCE_ROW, column] = 1


@kernel
def record_candidates(served: ServedStacking, slot: int, mixture: CandidateMixture) -> None:
    records = served.candidate_records[slot * _CANDIDATE_ROWS : (slot + 1) * _CANDIDATE_ROWS]
    served.candidate_counts[slot] = mixture.candidates.candidate_count
    for index in range(mixture.candidates.candidate_count):
        served.candidate_hashes[slot, index] = mixture.candidates.label_hashes[index]
        records[_TREE_PROBABILITY_ROW, index] = mixture.distribution.tree_probabilities[index]
        for feature_index in range(CANDIDATE_FEATURE_COUNT):
            records[feature_index, index] = mixture.candidate_features[feature_index, index]


@inline
def record_answer(served: ServedStacking, slot: int, decision: I32, probability: float) -> None:
    served.answer_hashes[slot] = hash_labels(decision)
    served.answer_probabilities[slot] = probability


@inline
def train_on_answer(served: ServedStacking, slot: int, context: RowContext) -> None:
    label_hash = hash_labels(context.labels)
    if label_hash and context.row_weight:
        train_calibrator(served.calibrator, served.answer_probabilities[slot], label_hash == served.answer_hashes[slot])


@kernel
def accumulate_derivatives(served: ServedStacking, slot: int, context: RowContext) -> None:
    """Add the derivatives of the log-likelihood of `context.labels`, given the record in `slot`."""
    record = served.value_records[slot * _VALUE_ROWS : (slot + 1) * _VALUE_ROWS]
    served.record_count += 1
    for class_index in range(len(context.labels)):
        start = context.class_offsets[class_index]
        columns = served.value_columns[start : context.class_offsets[class_index + 1]]
        label = context.labels[class_index]
        if label >= 0 and record[_EXISTENCE_ROW, columns[label]]:
            probabilities = served.probabilities[: len(columns)]
            _compute_probabilities(served.coefficients[class_index], record, columns, probabilities)
            _add_class_derivatives(served, class_index, record, columns, label, context.row_weight)


@kernel
def train_on_candidates(served: ServedStacking, slot: int, context: RowContext, mixture: CandidateMixture) -> None:
    """Take an AdaGrad step on the mixture's exponents. The current row of `mixture` is overwritten."""
    records = served.candidate_records[slot * _CANDIDATE_ROWS : (slot + 1) * _CANDIDATE_ROWS]
    label_hash = hash_labels(context.labels)
    count = served.candidate_counts[slot]
    if not label_hash or not count:
        return
    label_index = -1
    for index in range(count):
        if served.candidate_hashes[slot, index] == label_hash:
            label_index = index
        mixture.distribution.tree_probabilities[index] = records[_TREE_PROBABILITY_ROW, index]
        for feature_index in range(CANDIDATE_FEATURE_COUNT):
            mixture.candidate_features[feature_index, index] = records[feature_index, index]
    weigh_candidates(mixture, served.mixture_exponents, count, 1.0)
    train_exponents(
        mixture, served.mixture_exponents, count, label_index, context.row_weight, 1.0, _MIXTURE_LEARNING_RATE
    )


@inline
def _compute_probabilities(coefficients: F64, record: F32x2, columns: I64, probabilities: F64) -> None:
    """Fill `probabilities` with the softmax regression of one class, whose values are in `columns`."""
    max_logit = -math.inf
    for i in range(len(columns)):
        logit = 0.0
        for input_index in range(_INPUT_COUNT):
            logit += coefficients[input_index] * record[input_index, columns[i]]
        probabilities[i] = logit if record[_EXISTENCE_ROW, columns[i]] else -1e300
        max_logit = max(max_logit, probabilities[i])
    for i in range(len(columns)):
        probabilities[i] -= max_logit
    exp_in_place(probabilities)
    total = 0.0
    for i in range(len(columns)):
        total += probabilities[i]
    for i in range(len(columns)):
        probabilities[i] /= total


@inline
def _add_class_derivatives(
    served: ServedStacking, class_index: int, record: F32x2, columns: I64, label: int, row_weight: float
) -> None:
    """Add to the gradient and the Hessian of one class, given `served.probabilities`.

    The Hessian weighs each value by the mean of its probability and its indicator. A confident error then has a large
    curvature too, which keeps the Newton step small.
    """
    for input_index in range(_INPUT_COUNT):
        mean = 0.0
        for i in range(len(columns)):
            mean += served.probabilities[i] * record[input_index, columns[i]]
        served.mean_inputs[input_index] = mean
        served.gradients[class_index, input_index] += row_weight * (record[input_index, columns[label]] - mean)
    hessian = served.hessians[class_index]
    centered = served.centered_inputs
    for i in range(len(columns)):
        weight = 0.5 * (served.probabilities[i] + (i == label))
        if weight < 1e-4:
            continue
        for row in range(_INPUT_COUNT):
            centered[row] = record[row, columns[i]] - served.mean_inputs[row]
            for column in range(row + 1):
                hessian[row * _INPUT_COUNT + column] += row_weight * weight * centered[row] * centered[column]
