"""Platt scaling (Platt, 1999) of the probability that a served answer is entirely right.

The served weights calibrate each class by itself. With late labels, the errors of the classes coincide in ways that the
model cannot foresee, so the probability of a whole label vector needs a correction of its own.
"""

from __future__ import annotations

import math

from ..native import Struct, inline, kernel
from ..serialization.fields import Stateful, field

_PRIOR_PRECISION = 3.0
_HESSIAN_DECAY_RATE = 0.9999
_MIN_SLOPE = 0.1  # keeps the order of the answers by their probability
_MAX_COEFFICIENT = 100.0
_MIN_PROBABILITY = 1e-6


class PlattCalibrator(Struct, Stateful):
    """A logistic regression on the model's log-odds, fitted by recursive Newton steps."""

    slope: float = field(fill=1.0, key="slope", low=_MIN_SLOPE, high=_MAX_COEFFICIENT)
    intercept: float = field(key="intercept", low=-_MAX_COEFFICIENT, high=_MAX_COEFFICIENT)
    # The Hessian of the log loss, without the prior:
    slope_curvature: float = field(key="slope_curvature", low=0, high=1e100)
    mixed_curvature: float = field(key="mixed_curvature", low=-1e100, high=1e100)
    intercept_curvature: float = field(key="intercept_curvature", low=0, high=1e100)


@kernel
def calibrate_probability(calibrator: PlattCalibrator, probability: float) -> float:
    return 1 / (1 + math.exp(min(-calibrator.slope * _compute_log_odds(probability) - calibrator.intercept, 700.0)))


@kernel
def train_calibrator(calibrator: PlattCalibrator, probability: float, is_correct: bool) -> None:
    """Take a Newton step on one answer, to which the model gave `probability`."""
    log_odds = _compute_log_odds(probability)
    calibrated = calibrate_probability(calibrator, probability)
    error = is_correct - calibrated
    curvature = (calibrated * (1 - calibrated) + error**2) / 2  # The error keeps the step small after a surprise.
    calibrator.slope_curvature = _HESSIAN_DECAY_RATE * calibrator.slope_curvature + curvature * log_odds**2
    calibrator.mixed_curvature = _HESSIAN_DECAY_RATE * calibrator.mixed_curvature + curvature * log_odds
    calibrator.intercept_curvature = _HESSIAN_DECAY_RATE * calibrator.intercept_curvature + curvature

    slope_precision = calibrator.slope_curvature + _PRIOR_PRECISION
    intercept_precision = calibrator.intercept_curvature + _PRIOR_PRECISION
    determinant = max(slope_precision * intercept_precision - calibrator.mixed_curvature**2, 1.0)
    slope_step = error * (intercept_precision * log_odds - calibrator.mixed_curvature) / determinant
    intercept_step = error * (slope_precision - calibrator.mixed_curvature * log_odds) / determinant
    calibrator.slope = max(_MIN_SLOPE, min(calibrator.slope + slope_step, _MAX_COEFFICIENT))
    calibrator.intercept = max(-_MAX_COEFFICIENT, min(calibrator.intercept + intercept_step, _MAX_COEFFICIENT))


@inline
def _compute_log_odds(probability: float) -> float:
    return math.log((probability + _MIN_PROBABILITY) / (1 - probability + _MIN_PROBABILITY))
