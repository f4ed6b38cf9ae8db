"""The default learner, which builds the network from the Markov blankets of the classes."""

from __future__ import annotations

import dataclasses
import math
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ..native import I32, I64, entry_point, inline
from ..network import Structure
from ..network.count_tables import DEFAULT_SMOOTHING
from ..preprocessing.sample import Sample
from ..search.constraints import NamedArcs, apply_constraints
from ..search.hill_climbing import (
    STEP_START,
    UNLIMITED_MOVES,
    add_candidate_arc,
    add_existing_arcs_as_candidates,
    run_hill_climbing,
)
from ..search.markov_blanket import (
    MarkovBlanketFinder,
    extend_bridge,
    find_most_dependent,
    get_neighbors,
    is_in_blanket,
)
from ..search.scores import StructureScore, sort_by_relevance
from ..search.search_state import SearchState
from .base import Learner, check_learner

MAX_CANDIDATES = 24  # candidate parents per node
# The maximum number of class configurations of a feature with several class parents. Each row evaluates all of them.
MAX_FACTOR_CELLS = 128
# The class count times the number of clique checks in a local re-learning. One check visits all classes.
LOCAL_CLIQUE_CHECK_BUDGET = 80_000
_MIN_CLIQUE_CHECKS = 16
MAX_BRIDGED_WITHOUT_ENSEMBLE = 300  # the default of `max_bridged` with `discriminative=False`


@dataclasses.dataclass(repr=False, eq=False)
class Hiton(Learner):
    """MB-MBC: finds each class's Markov blanket with HITON, and builds the network from the blankets.

    Independence tests find each class's parents, children and spouses. A short greedy search then orients the arcs
    between them and prunes those that lower the score. After a drift, only the nodes that drifted are learned again.

    Parameters
    ----------
    alpha
        The significance level of the G2 tests.
    max_given
        The maximum size of a test's conditioning set.
    max_neighbours
        The maximum number of parents and children that HITON keeps for a class. A feature keeps half as many.
    max_features
        If more features than this are learned at once, a feature's neighbors are searched only among the classes and
        this many of the most relevant features. That keeps the time from growing quadratically with the features.
    max_parents
        The maximum number of parents of a node.
    max_table
        The maximum number of cells in a node's table.
    max_clique
        The maximum number of classes in a clique of the junction tree.
    max_clique_cells
        The maximum number of value combinations in such a clique.
    max_bridged
        Up to this many of the most relevant features get arcs from classes, even outside the blankets that the tests
        find. The default is 300 with `discriminative=False`. Otherwise it is 0, because each arc slows down every row
        and the ensemble reads all features anyway.
    required, forbidden, smoothing
        See `Learner`.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> X, Y = datasets.random_network(classes=3, features=6, seed=1).sample(1000, seed=1)
    >>> network = MBC(learners.Hiton()).fit(X, Y).network
    >>> sorted(network.markov_blanket("c0"))
    ['c1', 'c2', 'x0', 'x1', 'x2', 'x3']

    References
    ----------
    Borchani, Bielza, Martínez-Martín and Larrañaga (2012). Markov blanket-based approach for learning multi-dimensional
    Bayesian network classifiers. Journal of Biomedical Informatics 45(6).
    """

    alpha: float = 0.01
    max_given: int = 2
    max_neighbours: int = 12
    max_features: int = 32
    max_parents: int = 4
    max_table: int = 16_384
    max_clique: int = 5
    max_clique_cells: int = 1024
    _: dataclasses.KW_ONLY
    max_bridged: int | None = None
    required: NamedArcs | None = None
    forbidden: NamedArcs | None = None
    smoothing: float = DEFAULT_SMOOTHING
    supports_local_relearning: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_learner(self)

    def learn(self, sample: Sample) -> Structure:
        empty = Structure.empty(len(sample.size))
        return self.relearn(sample, empty, sample.size > 0, sample.position >= 0)

    def relearn(
        self, sample: Sample, structure: Structure, nodes: NDArray[np.bool_], classes: NDArray[np.bool_]
    ) -> Structure:
        has_all_classes = nodes[sample.classes].all()
        max_bridged = self._resolve_max_bridged(sample)
        if has_all_classes and max_bridged:  # Existing feature parents would displace a feature's weaker class parents.
            structure = structure.without_parents(nodes & (sample.position < 0))
        search = self._create_search_state(sample, structure, nodes)
        if not has_all_classes and not sample.is_full_dataset:
            search.remaining_clique_checks = max(LOCAL_CLIQUE_CHECK_BUDGET // len(sample.classes), _MIN_CLIQUE_CHECKS)
        add_existing_arcs_as_candidates(search)

        # When all classes are learned, their blankets hold every arc that matters for predictions.
        is_target = sample.position >= 0 if has_all_classes else nodes | classes
        neighbor_pool = self._select_neighbor_pool(sample, nodes)
        finder = MarkovBlanketFinder(sample, self.alpha, self.max_given, self.max_neighbours, neighbor_pool)
        _add_blanket_candidates(search, finder, np.flatnonzero(is_target))

        # Arcs from classes come first, because they would have no gain left after the stronger arcs between features.
        search.allows_feature_parents = False
        run_hill_climbing(search, STEP_START, UNLIMITED_MOVES)
        search.allows_feature_parents = True
        run_hill_climbing(search, STEP_START, UNLIMITED_MOVES)
        if max_bridged:
            extend_bridge(search, max_bridged, self.alpha)
        return Structure(search.parents[None].astype(np.int32))

    def _resolve_max_bridged(self, sample: Sample) -> int:
        if self.max_bridged is not None:
            return self.max_bridged
        return 0 if sample.has_ensemble else MAX_BRIDGED_WITHOUT_ENSEMBLE

    def _create_search_state(self, sample: Sample, structure: Structure, nodes: NDArray[np.bool_]) -> SearchState:
        """Return a search that starts from the first graph of `structure` and may change the parents of `nodes`."""
        width = structure.parents.shape[2]
        parents = np.full((len(nodes), max(self.max_parents, width)), -1, np.int32)
        parents[:, :width] = structure.parents[0]

        # The penalty is the code length of the parent's id. Without it, some of many variables would gain by chance.
        score = StructureScore(sample, "jeffreys", arc_penalty=math.log(1 + len(sample.usable)))
        search = SearchState(self, score, parents, nodes.view(np.uint8), MAX_CANDIDATES)
        search.max_factor_cells = MAX_FACTOR_CELLS
        if self.required or self.forbidden:
            apply_constraints(search, *self.resolve_constraints(sample))
        return search

    def _select_neighbor_pool(self, sample: Sample, nodes: NDArray[np.bool_]) -> I32:
        """Return the variables that may be neighbors of a feature when `nodes` are learned."""
        features = sample.features
        is_in_pool = sample.observed_state_count > 1
        if np.count_nonzero(nodes[features]) > self.max_features:
            is_in_pool[sort_by_relevance(sample, features)[self.max_features :]] = False
        return is_in_pool.nonzero()[0]


@entry_point
def _add_blanket_candidates(search: SearchState, finder: MarkovBlanketFinder, targets: I64) -> None:
    """Add candidate arcs between each of `targets` and its neighbors, and between those and its spouses."""
    for i in range(len(targets)):
        target = targets[i]
        is_learnable = search.is_learnable[target]
        # A class with fixed parents can only gain children, which the score checks more cheaply than the tests.
        neighbors = get_neighbors(finder, target) if is_learnable else find_most_dependent(finder, target)
        for j in range(len(neighbors)):
            neighbor = neighbors[j]
            _add_candidate_edge(search, neighbor, target)
            if is_learnable and search.is_learnable[neighbor]:
                second_neighbors = get_neighbors(finder, neighbor)
                for k in range(len(second_neighbors)):
                    if is_in_blanket(finder, target, neighbor, second_neighbors[k]):
                        _add_candidate_edge(search, second_neighbors[k], neighbor)


@inline
def _add_candidate_edge(search: SearchState, first: int, second: int) -> None:
    add_candidate_arc(search, first, second)
    add_candidate_arc(search, second, first)
