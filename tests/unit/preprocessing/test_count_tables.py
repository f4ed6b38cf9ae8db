import collections
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbc_stream import MBC, datasets


@given(st.integers(0, 10**6), st.integers(10, 300))
def test_counts_equal_a_recount_of_the_window_from_each_start_row(seed, window):
    rng = random.Random(seed)
    stream = datasets.DriftingStream(classes=2, features=3, concepts=2, length=300, seed=seed)
    rows = [(x, y, rng.choice([0.5, 1, 3])) for x, y in stream]
    model = MBC(window=window)
    for x, y, weight in rows:
        model.learn_one(x, y, weight)

    network = model.network
    network_model = model._model_state.network_model
    tables = network_model.tables
    for family, child_id in enumerate(tables.child):
        child = model._model_state.training_data.schema.names[child_id]
        names = [*network.parents[child], child]
        start_row = max(len(rows) - window, network_model.start_rows[child_id])
        expected = collections.Counter()
        for x, y, weight in rows[start_row:]:
            expected[tuple((x | y)[name] for name in names)] += weight

        shape = [len(network.states[name]) for name in names]
        distributions = tables.counts[tables.offsets[family] : tables.offsets[family + 1]].reshape(-1, shape[-1] + 1)
        for cell, count in np.ndenumerate(distributions[1:, :-1].reshape(shape)):
            values = tuple(network.states[name][state] for name, state in zip(names, cell, strict=True))
            assert count == pytest.approx(expected[values])
