import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from mbc_stream.ensemble.calibration import PlattCalibrator, calibrate_probability, train_calibrator


def test_new_calibrator_is_the_identity():
    assert calibrate_probability(PlattCalibrator(), 0.3) == pytest.approx(0.3, abs=1e-5)


def test_recursive_steps_approach_the_batch_logistic_regression():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(0, 2, 3000)
    is_correct = rng.random(3000) < 1 / (1 + np.exp(1 - 0.4 * log_odds))
    calibrator = PlattCalibrator()
    for probability, outcome in zip(1 / (1 + np.exp(-log_odds)), is_correct.tolist(), strict=True):
        train_calibrator(calibrator, probability, outcome)
    expected = LogisticRegression().fit(log_odds[:, None], is_correct)
    assert calibrator.slope == pytest.approx(expected.coef_.item(), abs=0.03)
    assert calibrator.intercept == pytest.approx(expected.intercept_.item(), abs=0.05)


def test_misleading_probabilities_keep_their_order():
    calibrator = PlattCalibrator()
    for probability in [0.2, 0.8] * 200:
        train_calibrator(calibrator, probability, probability < 0.5)
    assert calibrate_probability(calibrator, 0.2) < calibrate_probability(calibrator, 0.8)
