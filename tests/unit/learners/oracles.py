"""Brute-force oracles for structure learning, and random data to run them on."""

import itertools
import math

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import gammaln, xlogy

from mbc_stream import MBC, datasets


def sample_frames(seed, classes=4, features=4, row_count=1500, **options):
    network = datasets.random_network(classes, features, seed=seed, **options)
    return tuple(map(pd.DataFrame, network.sample(row_count, seed)))


def learn_network(learner, X, Y):
    return MBC(learner, discriminative=False).fit(X, Y).network


def compute_score(table, child, parents, score_name, prior_rows=5.0):
    """Return the gain of `parents` over no parents, computed from the definition of the score."""
    absolute_score = _compute_absolute_score(table, child, parents, score_name, prior_rows)
    return absolute_score - _compute_absolute_score(table, child, (), score_name, prior_rows)


def _compute_absolute_score(table, child, parents, score_name, prior_rows):
    codes = [pd.factorize(table[name])[0] for name in (*parents, child)]
    counts = np.zeros([column.max() + 1 for column in codes])
    np.add.at(counts, tuple(codes), 1)
    counts = counts.reshape(-1, counts.shape[-1])
    configuration_count, state_count = counts.shape
    totals = counts.sum(axis=1)

    log_likelihood = xlogy(counts, counts).sum() - xlogy(totals, totals).sum()
    if score_name == "likelihood":
        return log_likelihood
    if score_name == "bic":
        return log_likelihood - math.log(len(table)) / 2 * configuration_count * (state_count - 1)
    prior = {"jeffreys": 0.5, "k2": 1, "bdeu": prior_rows / counts.size}[score_name]
    by_cell = gammaln(counts + prior) - gammaln(prior)
    by_configuration = gammaln(state_count * prior) - gammaln(totals + state_count * prior)
    return by_cell.sum() + by_configuration.sum()


def list_subsets(names, max_size):
    return [subset for size in range(max_size + 1) for subset in itertools.combinations(names, size)]


def iter_forests(nodes):
    """Yield every acyclic set of arcs that gives each of `nodes` at most one parent."""
    for parents in itertools.product([None, *nodes], repeat=len(nodes)):
        arcs = [(parent, child) for parent, child in zip(parents, nodes, strict=True) if parent is not None]
        if nx.is_directed_acyclic_graph(nx.DiGraph(arcs)):
            yield arcs


def get_subgraph_arcs(network, nodes):
    return [(parent, child) for parent, child in network.arcs if parent in nodes and child in nodes]
