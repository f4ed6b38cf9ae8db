"""HITON against a d-separation oracle."""

import networkx as nx
import numpy as np
import pyagrum
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbc_stream import datasets
from mbc_stream.network.structure import find_markov_blanket
from mbc_stream.preprocessing.sample import Sample
from mbc_stream.search import markov_blanket


@given(st.integers(0, 10**6))
def test_hiton_with_an_oracle_returns_the_true_blankets(seed):
    network = datasets.random_network(4, 6, seed=seed)
    names = list(np.random.default_rng(seed).permutation(list(network.states)))
    graph = nx.DiGraph((names.index(a), names.index(b)) for a, b in network.arcs)
    graph.add_nodes_from(range(10))
    sample = Sample.__new__(Sample)
    sample.size = np.full(10, 2)
    sample.observed_state_count = sample.size
    sample.usable = np.arange(10)
    sample.position = np.array([0 if name in network.classes else -1 for name in names])

    dag = pyagrum.DAG()  # Its d-separation is much quicker than networkx's.
    dag.addNodes(10)
    for parent, child in graph.edges:
        dag.addArc(parent, child)

    def compute_oracle_dependence(_, x, y, conditioning_set):
        return -np.inf if dag.dSeparation(int(x), int(y), set(conditioning_set.tolist())) else 10.0

    def is_d_separated(sample, x, y, conditioning_set, critical_value):
        return compute_oracle_dependence(sample, x, y, conditioning_set) <= critical_value

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(markov_blanket, "compute_dependence", compute_oracle_dependence)
        patch.setattr(markov_blanket, "is_independent", is_d_separated)
        finder = markov_blanket.MarkovBlanketFinder(
            sample, alpha=0.01, max_conditioning_size=10, max_neighbors=20, neighbor_pool=sample.usable
        )
        for target in range(10):
            neighbors = set(markov_blanket.get_neighbors(finder, target).tolist())
            pairs = [
                (child, other) for child in neighbors for other in markov_blanket.get_neighbors(finder, child).tolist()
            ]
            spouses = {other for child, other in pairs if markov_blanket.is_in_blanket(finder, target, child, other)}
            assert neighbors == set(nx.all_neighbors(graph, target))
            assert neighbors | spouses == find_markov_blanket(graph.edges, target)
