import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mbc_stream import MBC
from mbc_stream.ensemble.knn import NEIGHBOR_COUNT, KNNScorer
from mbc_stream.ensemble.label_buffer import EXCLUDED_RECENT_ROWS
from mbc_stream.native.simd import LANE_COUNT
from tests.unit.ensemble.helpers import get_ensemble, get_scorer

ROW_COUNT = 500


def compute_similarities(index):
    """Return the Bray-Curtis similarity of the query to each slot, from dense vectors."""
    blocks = index.blocks.reshape(len(index.blocks), -1, LANE_COUNT)
    rows = blocks.transpose(0, 2, 1).reshape(len(index.l1_norms), -1).astype(int)
    nonzero = slice(index.query.nonzero_count)
    query = np.zeros(rows.shape[1], int)
    query[index.query.offsets[nonzero] // LANE_COUNT] = index.query.values[nonzero]
    return (np.minimum(rows, query).sum(axis=1) + 0.5) / (rows.sum(axis=1) + query.sum() + 1)


@given(st.integers(0, 10**6), st.integers(20, 400))
def test_neighbors_match_full_sort(seed, window):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROW_COUNT, 6))
    model = MBC(window=window)
    get_ensemble(model).scheduler.next_evaluation_row = 2 * ROW_COUNT
    model.learn_many(X, X[:, :2] > 0)
    model.predict_one(dict(enumerate(rng.normal(size=6))))

    index = get_scorer(model, KNNScorer).index
    similarities = compute_similarities(index)
    excluded_count = min(window // 10, EXCLUDED_RECENT_ROWS)
    eligible_slots = np.arange(ROW_COUNT - window, ROW_COUNT - excluded_count) % window
    expected = np.sort(similarities[eligible_slots])[::-1][:NEIGHBOR_COUNT]
    np.testing.assert_allclose(similarities[index.neighbor_slots[: index.neighbor_count]], expected, atol=1e-5)
