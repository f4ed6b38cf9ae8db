"""The maximum branching against networkx."""

import networkx as nx
import numpy as np
import pytest

from mbc_stream.search.spanning_trees import find_maximum_branching


@pytest.mark.parametrize("seed", range(30))
def test_maximum_branching_has_the_same_weight_as_networkx(seed):
    rng = np.random.default_rng(seed)
    weights = rng.integers(-5, 20, (2 + seed // 2,) * 2).astype(float)
    weights = weights + weights.T * (seed % 2)
    np.fill_diagonal(weights, 0)
    arcs = find_maximum_branching(np.where(weights > 0, weights, -np.inf))
    expected = nx.maximum_branching(nx.DiGraph(weights.clip(0)))
    assert not arcs or nx.is_branching(nx.DiGraph(arcs))
    assert sum(weights[arc] for arc in arcs) == expected.size("weight")
