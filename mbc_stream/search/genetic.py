"""Genetic search over bit vectors, implemented with pymoo."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from .graph import Graph
from .parallel import parallel_map_in_chunks

_WORK_PER_INDIVIDUAL = 1_000_000  # the Python overhead of breeding and evaluating one vector
_UNEVALUATED_PENALTY = 1e6  # added to the cost of a vector that is not evaluated because the budget is exhausted


def run_genetic_search(
    graph: Graph, compute_cost: Callable[[Any], Any], bit_count: int, population: int, generations: int
) -> tuple[Any, Any]:
    """Minimize `compute_cost` over vectors of `bit_count` bits, and return the Pareto set and its costs.

    The algorithm is NSGA-II if `compute_cost` returns several objectives, and a single-objective genetic algorithm
    otherwise. It runs for `generations` generations of `population` individuals. `graph` supplies the seed, the budget
    and `n_jobs`.
    """
    if not importlib.util.find_spec("pymoo"):
        raise ModuleNotFoundError(f"{graph.budget.learner_name} needs pymoo: pip install pymoo")
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.algorithms.soo.nonconvex.ga import GA
    from pymoo.core.problem import Problem
    from pymoo.operators.crossover.ux import UniformCrossover
    from pymoo.operators.mutation.bitflip import BitflipMutation

    def compute_cost_within_budget(vector: Any) -> Any:
        if graph.budget.has_work_left:
            graph.budget.record_work(_WORK_PER_INDIVIDUAL)
            return compute_cost(vector)
        if np.array_equal(vector, first_generation[-1]):
            return full_vector_cost
        return full_vector_cost + _UNEVALUATED_PENALTY

    class BitProblem(Problem):
        def _evaluate(self, vectors: Any, out: dict[str, Any], *_: Any, **__: Any) -> None:
            # The order is reversed so that the densest vectors are evaluated first.
            costs = parallel_map_in_chunks(compute_cost_within_budget, vectors[::-1], graph.n_jobs)
            out["F"] = np.array(costs)[::-1]

    # The first generation ranges from sparse vectors to the full vector, in which all bits are set.
    densities = np.linspace(0.3, 1, population)[:, None]
    first_generation = np.random.default_rng(graph.learner.seed).random((population, bit_count)) < densities
    full_vector_cost = compute_cost(first_generation[-1])
    objective_count = np.size(full_vector_cost)

    algorithm_type = NSGA2 if objective_count > 1 else GA
    algorithm = algorithm_type(
        population, sampling=first_generation, crossover=UniformCrossover(), mutation=BitflipMutation()
    )
    algorithm.setup(BitProblem(bit_count, objective_count, xl=0, xu=1, vtype=bool), seed=graph.learner.seed % 2**32)
    algorithm.next()
    for _ in graph.budget.iter_within_budget(range(generations), "generation"):
        offspring = algorithm.ask()
        if offspring is None:  # All vectors have been tried.
            break
        algorithm.evaluator.eval(algorithm.problem, offspring)
        algorithm.tell(offspring)
    return algorithm.opt.get("X").astype(bool), algorithm.opt.get("F")
