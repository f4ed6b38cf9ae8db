"""A multi-objective genetic search."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..native import F64, I64x2
from ..network import Structure
from ..search.genetic import run_genetic_search
from ..search.graph import Graph
from ..search.holdout import Holdout
from .base import WrapperLearner, options


@options
class Pareto(WrapperLearner):
    """NSGA-II over the arcs, with each class's accuracy as an objective. It requires pymoo.

    An individual has one bit per candidate arc. Its graph adds the selected arcs strongest first, and skips illegal
    ones. The model is the member of the Pareto set with the best `measure`. `model.findings["pareto"]` lists all
    members. Pass a member's "arcs" as `required` to use it instead.

    Parameters
    ----------
    k
        The maximum number of parents of a node within its own subgraph.
    population
        The number of individuals per generation.
    generations
        The number of generations.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> X, Y = datasets.random_network(classes=2, features=3, seed=1).sample(1000, seed=1)
    >>> model = MBC(learners.Pareto(population=8, generations=2)).fit(X, Y)
    >>> sorted(model.findings["pareto"][0])
    ['accuracies', 'arcs']
    >>> sorted(model.arcs) in [sorted(member["arcs"]) for member in model.findings["pareto"]]
    True

    References
    ----------
    Rodríguez and Lozano (2008). Multi-objective learning of multi-dimensional Bayesian classifiers. 8th International
    Conference on Hybrid Intelligent Systems.
    """

    k: int = 2
    population: int = 30
    generations: int = 20

    def grow(self, graph: Graph) -> Structure | None:
        arcs = self.select_candidate_arcs(graph)
        holdout = Holdout(graph, self.measure)
        if len(arcs) == 0 or len(holdout.prediction_batch.y_true) == 0:
            return None
        cost = functools.partial(self._compute_error_rates, holdout, arcs)
        individuals, error_rates = run_genetic_search(graph, cost, len(arcs), self.population, self.generations)

        members = [self._decode_individual(graph, arcs, bits) for bits in individuals]
        pareto = [_describe_member(member, rates) for member, rates in zip(members, error_rates, strict=True)]
        best = max(members, key=lambda member: holdout.evaluate_changes(member.families).score)
        return best.to_structure(findings={"pareto": pareto})

    def _decode_individual(self, graph: Graph, arcs: I64x2, bits: Any) -> Graph:
        member = graph.create_empty()
        member.add_k_dependence_arcs(arcs[bits], self.k)
        return member

    def _compute_error_rates(self, holdout: Holdout, arcs: I64x2, bits: Any) -> F64:
        """Return each class's holdout error rate for the graph of the `arcs` that `bits` selects."""
        member = self._decode_individual(holdout.graph, arcs, bits)
        y_pred = holdout.evaluate_changes(member.families).predictions
        y_true = holdout.prediction_batch.y_true
        is_labelled = y_true >= 0
        error_counts = (is_labelled & (y_pred != y_true)).sum(axis=0)
        return error_counts / np.maximum(is_labelled.sum(axis=0), 1)


def _describe_member(member: Graph, error_rates: F64) -> dict[str, Any]:
    names = member.sample.names
    classes = [names[variable_id] for variable_id in member.sample.classes]
    return {
        "arcs": [(names[parent], names[child]) for parent, child in sorted(member.to_structure().arcs)],
        "accuracies": dict(zip(classes, (1 - error_rates).tolist(), strict=True)),
    }
