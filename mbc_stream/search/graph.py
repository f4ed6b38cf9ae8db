"""The mutable graph that a learner builds, with scoring and hill climbing."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from ..inference.solver import Scope, find_components
from ..native import F64, I32, I64x2
from ..network import Structure
from ..preprocessing.sample import Sample, estimate_cell_cost
from .arcs import Arc, ParentsByChild, to_arc_array
from .budget import MIN_FEATURES, SearchBudget
from .constraints import apply_constraints
from .hill_climbing import (
    STEP_ACCEPT,
    STEP_REJECT,
    STEP_START,
    UNLIMITED_MOVES,
    add_candidate_arcs,
    get_last_parent,
    run_hill_climbing,
)
from .scores import MIN_GAIN, ScoreName, StructureScore, select_significant_arcs, sort_by_relevance
from .search_state import SearchState, SizeLimits, toggle_arc

_MAX_PASSES = 10  # over the candidate arcs, since a move that was illegal or rejected may succeed after other moves
_MOVES_PER_DEADLINE_CHECK = 64
_UNBOUNDED_MIN_GAIN = -1e8  # As `min_gain`, this allows every move that is within the limits.
# A search counts about this many times the cells of each pair of features, because of their other parents.
_TABLES_PER_FEATURE_PAIR = 16
_WORK_PER_VARIABLE = 1000  # the cost per variable of creating a graph or starting a climb
_WORK_PER_ARC = 5000  # the cost of adding one arc from Python


class SearchOptions(SizeLimits, Protocol):
    """The options that a search reads from its learner. `learners.GraphLearner` documents them."""

    max_parents: int
    max_features: int
    smoothing: float
    seed: int
    n_jobs: int | None

    def configure_search(self, search: SearchState) -> None: ...

    def resolve_constraints(self, sample: Sample) -> tuple[list[Arc], list[Arc]]: ...


class MoveValidator(Protocol):
    """The part of `Holdout` that `Graph.climb` uses to accept or reject a move."""

    def set_baseline(self, families: ParentsByChild) -> None: ...

    def accept_if_better(self, changes: ParentsByChild) -> bool: ...


class Graph:
    """A mutable graph that always is a legal MBC within its learner's limits.

    `GraphLearner.grow` receives one. It starts with the required arcs, and its initial score is BIC.

    Attributes
    ----------
    classes
        The ids of the classes that vary in the sample.
    features
        The ids of the features that vary, most relevant first, limited by `max_features` and by the work budget.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> class OneArc(learners.GraphLearner):
    ...     def grow(self, graph):
    ...         graph.add(graph.classes[0], graph.classes[1])
    >>> X, Y = datasets.random_network(classes=2, features=3, seed=1).sample(1000, seed=1)
    >>> sorted(MBC(OneArc()).fit(X, Y).arcs)
    [('c0', 'c1')]
    """

    def __init__(self, learner: SearchOptions, sample: Sample, budget: SearchBudget) -> None:
        self.learner = learner
        self.sample = sample
        self.budget = budget
        self.is_class = sample.position >= 0  # by variable

        usable = sample.usable
        relevant_features = sort_by_relevance(sample, sample.features)[: learner.max_features]
        self.classes: list[int] = usable[self.is_class[usable]].tolist()
        self.features: list[int] = _select_features_within_budget(sample, relevant_features, budget).tolist()

        variable_count = len(sample.size)
        parents = np.full((variable_count, learner.max_parents), -1, np.int32)
        is_learnable = np.ones(variable_count, np.uint8)
        max_candidates = len(self.classes) + len(self.features)
        self.search_state = SearchState(learner, StructureScore(sample, "bic"), parents, is_learnable, max_candidates)
        learner.configure_search(self.search_state)
        budget.record_work(_WORK_PER_VARIABLE * variable_count)

        required, forbidden = learner.resolve_constraints(sample)
        self.required = set(required)
        self.forbidden = set(forbidden)
        apply_constraints(self.search_state, required, forbidden)

    def create_empty(self, sample: Sample | None = None) -> Graph:
        """Return a new graph with only the required arcs, on `sample` or by default on this graph's sample."""
        return Graph(self.learner, sample or self.sample, self.budget)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the constructor arguments, so that a worker process gets a graph without the added arcs."""
        return Graph, (self.learner, self.sample, self.budget)

    @property
    def n_jobs(self) -> int | None:
        """The number of workers. It is 1 under a work budget, because processes cannot share the work counter."""
        return self.learner.n_jobs if self.budget.max_work == math.inf else 1

    # Reading the graph

    def get_parents(self, child: int) -> tuple[int, ...]:
        """Return the parents of `child`, sorted by id."""
        parent_count = self.search_state.parent_counts[child]
        return tuple(sorted(self.search_state.parents[child, :parent_count].tolist()))

    def get_class_parents(self, child: int) -> Scope:
        """Return the parents of `child` that are classes, sorted by id."""
        return tuple(parent for parent in self.get_parents(child) if self.is_class[parent])

    def get_families(self, children: Sequence[int]) -> ParentsByChild:
        """Return a dict from each of `children` to its parents."""
        return {child: self.get_parents(child) for child in children}

    @property
    def families(self) -> ParentsByChild:
        """The families of all classes, and of the features that have parents."""
        return self.get_families(np.flatnonzero(self.is_class | (self.search_state.parent_counts > 0)).tolist())

    @property
    def bridged_features(self) -> list[int]:
        """The features that have a class as parent."""
        features = np.array(self.features, np.int64)
        parents = self.search_state.parents[features]
        return features[(self.is_class[parents] & (parents >= 0)).any(axis=1)].tolist()

    @property
    def scopes(self) -> list[Scope]:
        """The classes in each family."""
        families = [(*parents, child) for child, parents in self.families.items()]
        return [tuple(member for member in family if self.is_class[member]) for family in families]

    @property
    def components(self) -> list[list[int]]:
        """The connected components of the pruned graph, each as a list of classes."""
        return find_components(self.sample.classes.tolist(), self.scopes)

    def to_structure(self, **extras: Any) -> Structure:
        """Return the graph as a `Structure`, with `extras` as its further fields."""
        width = max(1, self.search_state.parent_counts.max())
        return Structure(self.search_state.parents[None, :, :width].astype(np.int32), **extras)

    def iter_features_within_budget(self) -> Iterator[int]:
        """Yield `features` until the budget is exhausted. The work budget allows at least `MIN_FEATURES`."""
        return self.budget.iter_within_budget(self.features, "feature", MIN_FEATURES)

    # Changing the graph

    def add(self, parent: int, child: int) -> bool:
        """Add an arc, unless it is forbidden, closes a cycle or exceeds a limit.

        Parameters
        ----------
        parent, child
            Variable ids.

        Returns
        -------
        bool
            Whether the graph has the arc now.
        """
        if parent in self.get_parents(child):
            return True
        if parent == child or (parent, child) in self.forbidden:
            return False
        self.budget.record_work(_WORK_PER_ARC)
        return toggle_arc(self.search_state, int(parent), int(child))

    def add_arcs(self, arcs: Any) -> None:
        """Add `arcs` in order, skipping the illegal ones."""
        for parent, child in to_arc_array(arcs).tolist():
            self.add(parent, child)

    def add_k_dependence_arcs(self, arcs: I64x2, k: int) -> None:
        """Add `arcs` in order, giving no child more than `k` parents in its own subgraph (classes or features)."""
        is_class = self.is_class.tolist()
        subgraph_parent_counts = collections.Counter[int]()
        for parent, child in arcs.tolist():
            if is_class[parent] != is_class[child]:
                self.add(parent, child)
            elif subgraph_parent_counts[child] < k:
                self.add(parent, child)
                subgraph_parent_counts[child] = sum(
                    is_class[other] == is_class[child] for other in self.get_parents(child)
                )

    def remove(self, parent: int, child: int) -> None:
        """Remove an arc, unless it is required.

        Parameters
        ----------
        parent, child
            Variable ids.
        """
        if parent in self.get_parents(child) and (parent, child) not in self.required:
            toggle_arc(self.search_state, int(parent), int(child))

    def set_families(self, families: ParentsByChild) -> None:
        """Replace the parents of the children in `families`. The caller must ensure that the result is legal."""
        for child, parents in families.items():
            self.search_state.parents[child] = -1
            self.search_state.parents[child, : len(parents)] = parents
            self.search_state.parent_counts[child] = len(parents)
        self.search_state.is_pruned_graph_stale = True

    # Scores and tests

    def use_score(self, name: ScoreName, prior_rows: float = 1.0) -> None:
        """Replace the score that later climbs maximize.

        Parameters
        ----------
        name
            "bic", "bdeu", "k2", "jeffreys" or "likelihood".
        prior_rows
            The equivalent sample size of "bdeu".
        """
        self.search_state.score = StructureScore(self.sample, name, prior_rows)

    def compute_score(self, nodes: list[int]) -> float:
        """Return the sum of the scores of `nodes` with their current parents."""
        return float(self.search_state.score.score_parent_sets(nodes, self.search_state.parents[nodes]).sum())

    def compute_gains(self, candidates: Sequence[int], child: int) -> F64:
        """Return the gain of adding each of `candidates` as a parent of `child`: -inf if forbidden or present."""
        current_parents = self.get_parents(child)
        is_excluded = np.zeros_like(self.is_class)
        forbidden_parents = [parent for parent, other in self.forbidden if other == child]
        is_excluded[[child, *current_parents, *forbidden_parents]] = True
        is_allowed = ~is_excluded[list(candidates)]
        added_parents = np.where(is_allowed, candidates, -1)
        parent_sets = np.column_stack([np.tile(current_parents, (len(candidates), 1)), added_parents])
        gains = self.search_state.score.score_parent_sets(child, parent_sets) - self.compute_score([child])
        return np.where(is_allowed, gains, -np.inf)

    def select_strongest_arcs(self, arcs: I64x2, max_count: int, by_parent: bool = False, alpha: float = 0.05) -> I64x2:
        """Return those of `arcs` whose endpoints are dependent at significance level `alpha`, strongest first.

        At most `max_count` arcs are kept per child, or per parent if `by_parent` is true.
        """
        arcs = select_significant_arcs(self.sample, arcs, alpha)
        group_ids = arcs[:, 0] if by_parent else arcs[:, 1]
        order = np.argsort(group_ids, kind="stable")
        group_starts = group_ids[order].searchsorted(group_ids[order])
        ranks = np.arange(len(order)) - group_starts
        return arcs[np.sort(order[ranks < max_count])]

    # Hill climbing

    def climb(self, arcs: I64x2, holdout: MoveValidator | None = None, max_moves: int | None = None) -> int:
        """Add, remove and reverse arcs by hill climbing, until no move improves the graph.

        Parameters
        ----------
        arcs
            The candidate arcs, as `between`, `among` and `forward` return them.
        holdout
            By default, each move is the one with the highest score gain. With a `Holdout`, the score only orders the
            moves, and a move is accepted if it improves the holdout's measure. Once the work budget is exhausted, the
            score alone adds the remaining arcs.
        max_moves
            With a `holdout`, the maximum number of moves to accept.

        Returns
        -------
        int
            The number of accepted moves.
        """
        arcs = to_arc_array(arcs)
        if holdout is None:
            self._set_candidate_arcs(arcs, MIN_GAIN)
            return _repeat_passes(self._run_score_pass)

        move_limit = UNLIMITED_MOVES if max_moves is None else max_moves
        move_count = 0
        if self.budget.has_work_left:
            self._set_candidate_arcs(arcs, _UNBOUNDED_MIN_GAIN)
            holdout.set_baseline(self.families)
            move_count = _repeat_passes(functools.partial(self._run_holdout_pass, holdout, move_limit))
        if not self.budget.has_work_left and move_count < move_limit:
            move_count += self._add_arcs_by_score(arcs, move_limit - move_count)
        return move_count

    def _set_candidate_arcs(self, arcs: I64x2, min_gain: float) -> None:
        self.search_state.candidate_counts[:] = 0
        self.search_state.min_gain = min_gain
        add_candidate_arcs(self.search_state, arcs)
        self.budget.record_work(_WORK_PER_VARIABLE * len(self.is_class))

    def _add_arcs_by_score(self, arcs: I64x2, max_moves: int) -> int:
        """Add at most `max_moves` of `arcs` by score gain alone, and return the number of moves.

        Arcs from classes come first, because they would have no gain left after the arcs between features.
        """
        move_count = 0
        is_from_class = self.is_class[arcs[:, 0]]
        for arc_group in (arcs[is_from_class], arcs[~is_from_class]):
            if self.budget.has_time_left("%d moves accepted", move_count):
                self._set_candidate_arcs(self.search_state.select_absent_arcs(arc_group), MIN_GAIN)
                move_count += run_hill_climbing(self.search_state, STEP_START, max_moves - move_count)
        return move_count

    def _run_score_pass(self, move_count: int) -> int:
        """Apply moves until no candidate has a gain, and return `move_count` plus the number of new moves."""
        first_step = STEP_START
        while self.budget.has_time_left("%d moves accepted", move_count):
            new_move_count = run_hill_climbing(self.search_state, first_step, _MOVES_PER_DEADLINE_CHECK)
            move_count += new_move_count
            if new_move_count < _MOVES_PER_DEADLINE_CHECK:
                break
            first_step = STEP_ACCEPT
        return move_count

    def _run_holdout_pass(self, holdout: MoveValidator, max_moves: int, move_count: int) -> int:
        """Try moves until `holdout` has rejected all remaining ones, and return `move_count` plus those accepted."""
        first_step = STEP_START
        while self.budget.has_budget_left("%d moves accepted", move_count) and move_count < max_moves:
            if run_hill_climbing(self.search_state, first_step, 1) == 0:
                return move_count
            endpoints = [self.search_state.last_child, get_last_parent(self.search_state)]
            if holdout.accept_if_better(self.get_families(endpoints)):
                first_step = STEP_ACCEPT
                move_count += 1
            else:
                first_step = STEP_REJECT
        if first_step == STEP_REJECT:  # The climb stopped early, with a rejected move still in the graph.
            run_hill_climbing(self.search_state, STEP_REJECT, 0)
        return move_count


def _repeat_passes(run_pass: Callable[[int], int]) -> int:
    """Call `run_pass`, which updates a move count, until it makes no move, and return the final count."""
    move_count = 0
    for _ in range(_MAX_PASSES):
        previous_count = move_count
        move_count = run_pass(move_count)
        if move_count == previous_count:
            break
    return move_count


def _select_features_within_budget(sample: Sample, features: I32, budget: SearchBudget) -> I32:
    """Return the longest prefix of `features` whose pairs `budget` can score, but at least `MIN_FEATURES`."""
    pair_cell_counts = sample.observed_state_count[features].cumsum(dtype=float) ** 2 / 2
    is_affordable = _TABLES_PER_FEATURE_PAIR * pair_cell_counts * estimate_cell_cost(sample.rows) <= budget.max_work
    return features[: max(is_affordable.sum(), MIN_FEATURES)]
