import io

import numpy as np
import pytest
from scipy.special import log_softmax

from mbc_stream import MBC, evaluate
from mbc_stream.ensemble import served_stacking
from mbc_stream.ensemble.long_memory import LongMemoryScorer
from tests.helpers import serialize_model, to_columns

DELAY = 350  # about half a cycle of a sensor


def make_sensor_rows(row_count):
    """Each sensor has a slowly changing fault level, so its recent labels predict well, and its old ones do not."""
    rng = np.random.default_rng(0)
    phases = rng.random(30)
    rows = []
    for index in range(row_count):
        sensor = index % 30
        phases[sensor] += rng.exponential(0.04)
        is_faulty = bool(phases[sensor] % 1 > 0.6)
        x = {
            "time": f"2026-01-{1 + index // 300:02}T00:00:00",
            "sensor": f"s{sensor}",
            "reading": rng.normal(is_faulty),
        }
        rows.append((x, {"fault": is_faulty}))
    return rows


ROWS = make_sensor_rows(6000)


def run_delayed(model, start, stop, delay=DELAY):
    forecasts = []
    for index in range(start, stop):
        forecasts.append(model.forecast_one(ROWS[index][0]))
        if index >= delay:
            model.learn_one(*ROWS[index - delay])
    return forecasts


def get_served(model):
    return model._model_state.ensemble.served


def test_served_weights_lower_the_log_loss_and_calibrate(monkeypatch):
    def measure(forecasts):
        scored = list(zip(forecasts, ROWS, strict=True))[2000:]
        log_loss = -np.mean([np.log(each.marginals["fault"][y["fault"]]) for each, (_, y) in scored])
        return log_loss, np.mean([each.probability - (each.y == y) for each, (_, y) in scored])

    log_loss, overconfidence = measure(run_delayed(MBC(), 0, len(ROWS)))
    monkeypatch.setattr(served_stacking.ServedStacking, "run_maintenance", lambda *args: None)
    log_loss_without, _ = measure(run_delayed(MBC(), 0, len(ROWS)))
    assert log_loss < log_loss_without - 0.015
    assert abs(overconfidence) < 0.03


def test_events_and_timeline_hold_the_served_accuracy():
    model = MBC()
    forecasts = run_delayed(model, 0, 3000)
    expected = [each.y == y for each, (_, y) in zip(forecasts[1000:2400], ROWS[1000:2400], strict=True)]
    assert model._model_state.timeline.row_accuracies[1000:2400].tolist() == expected


def test_saved_model_resumes_exactly():
    model = MBC()
    run_delayed(model, 0, 2000)
    loaded = MBC.load(io.BytesIO(serialize_model(model)))
    assert run_delayed(loaded, 2000, 3000) == run_delayed(model, 2000, 3000)
    assert serialize_model(loaded) == serialize_model(model)


def test_frames_give_the_predictions_of_the_row_loop():
    outcome = evaluate.test_then_train(MBC(), *to_columns(ROWS[:2500]), delay=DELAY)
    expected = [each.y.get("fault") for each in run_delayed(MBC(), 0, 2500)]
    assert list(outcome.predictions["fault"]) == expected


def test_explanation_uses_the_served_weights():
    model = MBC(window=500)
    run_delayed(model, 0, 2500)
    get_served(model).mixture_exponents[-1, 0] = -100  # The candidates are not part of an explanation.
    for x, _ in ROWS[2500:2510]:
        explanation = model.explain_one(x)["fault"]
        marginals = model.forecast_one(x, log=False).marginals["fault"]
        expected = np.log(marginals[explanation.value] / marginals[explanation.rival])
        assert explanation.score == pytest.approx(expected, abs=1e-4)


def test_gradient_matches_finite_differences():
    model = MBC()
    run_delayed(model, 0, 2000)
    served = get_served(model)
    served._take_newton_step()
    arrival = 2000 - DELAY
    (slot,) = np.flatnonzero(served.arrivals == arrival)
    value_records, _ = served._get_records_by_slot()
    inputs = value_records[slot, :-1][:, served.value_columns].astype(float)
    label = model.classes["fault"].index(ROWS[arrival][1]["fault"])
    coefficients = served.coefficients[0].copy()
    steps = 1e-6 * np.eye(len(coefficients))
    differences = log_softmax((coefficients + steps) @ inputs, axis=1) - log_softmax(
        (coefficients - steps) @ inputs, axis=1
    )
    model.learn_one(*ROWS[arrival])
    np.testing.assert_allclose(served.gradients[0], differences[:, label] / 2e-6, atol=1e-6)


def test_records_are_sampled_within_the_memory_bound(monkeypatch):
    monkeypatch.setattr(served_stacking, "MAX_RECORD_BYTES", 400_000)
    model = MBC()
    run_delayed(model, 0, 3000)
    served = get_served(model)
    assert len(served.arrivals) < DELAY / 4
    assert served.record_count > 200


def test_served_weights_and_long_memory_are_dropped_when_labels_become_prompt():
    def has_long_memory(model):
        return any(isinstance(scorer, LongMemoryScorer) for scorer in model._model_state.ensemble.scorers)

    model = MBC()
    run_delayed(model, 0, 1500)
    assert get_served(model).is_active and has_long_memory(model)
    run_delayed(model, 1500, 2200, delay=0)
    assert not get_served(model).is_active and not has_long_memory(model)


@pytest.mark.parametrize(("delay", "is_active"), [(50, False), (80, True)])
def test_served_weights_are_used_only_for_long_delays(delay, is_active):
    model = MBC()
    run_delayed(model, 0, 600, delay)
    assert get_served(model).is_active == is_active
