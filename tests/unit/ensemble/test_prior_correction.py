import numpy as np

from mbc_stream import MBC
from mbc_stream.ensemble.prior_correction import PriorCorrection
from tests.unit.ensemble.helpers import disable_scorer


def compute_prequential_log_loss(model, rows):
    losses = []
    for x, y in rows:
        probability = model.predict_proba_one(x).get("state", {}).get(y["state"], 0)
        losses.append(-np.log(max(probability, 1e-6)))
        model.learn_one(x, y)
    return np.mean(losses)


def test_prior_correction_lowers_log_loss_when_past_frequencies_mislead():
    rng = np.random.default_rng(0)
    states = rng.integers(20, size=50).repeat(30).tolist()  # In long runs, the current value is often a rare one.
    rows = [({"group": state % 4}, {"state": state}) for state in states]
    log_loss = compute_prequential_log_loss(MBC(), rows)
    ablated_log_loss = compute_prequential_log_loss(disable_scorer(MBC(), PriorCorrection), rows)
    assert log_loss < ablated_log_loss - 0.03
