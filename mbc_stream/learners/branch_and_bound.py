"""Branch-and-bound search for the optimal bridge within a bound on the treewidth."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from ..inference.solver import Scope
from ..network import Structure
from ..network.triangulation import fits_clique_limits
from ..search.arcs import Arc, get_scope_edges
from ..search.bridges import find_class_parent_sets
from ..search.graph import Graph
from ..search.search_state import SearchState
from ..search.spanning_trees import add_spanning_tree
from .base import GraphLearner, options


class _ParentChoice(NamedTuple):
    """A set of additional class parents for one feature."""

    score: float
    classes: Scope
    edges: frozenset[Arc]  # that the feature's family then needs in the pruned graph


class _SearchNode(NamedTuple):
    """A node of the search tree, which fixes the class parents of the first features."""

    score: float
    parent_sets: tuple[Scope, ...]  # by feature
    edges: frozenset[Arc]  # of the pruned graph
    has_new_edges: bool  # If not, the pruned graph is known to fit the limits.


@options
class BranchAndBound(GraphLearner):
    """The optimal forest of classes by BDeu, followed by the optimal bridge within a bound on the treewidth.

    Parameters
    ----------
    max_treewidth
        The maximum treewidth of the pruned graph, which joins the classes that share a family.
    max_nodes
        The number of search tree nodes after which the search returns its best bridge so far.
        `model.findings["is_optimal"]` reports whether the search completed.
    feature_forest
        Whether to add a forest over the features afterwards.
    prior_rows
        The equivalent sample size of BDeu.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> X, Y = datasets.random_network(classes=4, features=8, seed=1).sample(1000, seed=1)
    >>> model = MBC(learners.BranchAndBound(max_treewidth=1)).fit(X, Y)
    >>> model.network.treewidth, model.findings
    (1, {'is_optimal': True})

    References
    ----------
    Pastink and van der Gaag (2015). Multi-classifiers of small treewidth. 13th European Conference on Symbolic and
    Quantitative Approaches to Reasoning with Uncertainty.
    """

    max_treewidth: int = 3
    max_clique: int = 20
    max_clique_cells: int = 4096
    max_nodes: int = 50_000
    feature_forest: bool = True
    prior_rows: float = 5.0

    def configure_search(self, search: SearchState) -> None:
        search.limit_treewidth(self.max_treewidth)

    def grow(self, graph: Graph) -> Structure:
        graph.use_score("bdeu", self.prior_rows)
        add_spanning_tree(graph, graph.classes, is_forest=True)

        choices = [self._list_choices(graph, feature) for feature in graph.iter_features_within_budget()]
        parent_sets, is_exhausted = self._find_best_bridge(graph, choices)
        for feature, classes in zip(graph.features, parent_sets, strict=False):  # The budget may skip features.
            graph.set_families({feature: graph.get_parents(feature) + classes})

        if self.feature_forest:
            add_spanning_tree(graph, graph.bridged_features, is_forest=True)
        return graph.to_structure(findings={"is_optimal": is_exhausted and len(choices) == len(graph.features)})

    def _list_choices(self, graph: Graph, feature: int) -> list[_ParentChoice]:
        """Return the undominated sets of class parents for `feature`, best first."""
        class_parents = graph.get_class_parents(feature)
        parent_sets = find_class_parent_sets(graph, feature, self.max_treewidth + 1)
        return [
            _ParentChoice(score, classes, frozenset(get_scope_edges([class_parents + classes])))
            for score, classes in parent_sets
        ]

    def _find_best_bridge(self, graph: Graph, choices: list[list[_ParentChoice]]) -> tuple[tuple[Scope, ...], bool]:
        """Pick one of `choices` per feature by depth-first search. Also return whether the search was exhaustive."""
        # By depth: the maximum score that the remaining features can add, if each gets its best choice.
        best_scores = [feature_choices[0].score for feature_choices in choices]
        upper_bounds = list(itertools.accumulate(reversed(best_scores), initial=0.0))[::-1]
        is_tractable = functools.cache(functools.partial(_is_tractable, graph))

        best_parent_sets: tuple[Scope, ...] = ()
        best_score = -math.inf
        visited_count = 0
        stack = [_SearchNode(0.0, (), frozenset(get_scope_edges(graph.scopes)), has_new_edges=False)]
        while stack:
            if best_parent_sets and visited_count >= self.max_nodes:
                break
            if best_parent_sets and not graph.budget.has_budget_left("%d nodes", visited_count):
                break
            node = stack.pop()
            visited_count += 1
            depth = len(node.parent_sets)
            if node.score + upper_bounds[depth] <= best_score:
                continue
            if node.has_new_edges and not is_tractable(node.edges):
                continue
            if depth == len(choices):
                best_parent_sets = node.parent_sets
                best_score = node.score
            else:
                stack.extend(reversed(_expand_node(node, choices[depth])))
        return best_parent_sets, not stack


def _expand_node(node: _SearchNode, choices: list[_ParentChoice]) -> list[_SearchNode]:
    """Return the children of `node`, best first, up to the first of `choices` that needs no new edge."""
    children = []
    for choice in choices:
        has_new_edges = not choice.edges <= node.edges
        parent_sets = (*node.parent_sets, choice.classes)
        children.append(_SearchNode(node.score + choice.score, parent_sets, node.edges | choice.edges, has_new_edges))
        if not has_new_edges:  # This choice dominates all worse ones.
            break
    return children


def _is_tractable(graph: Graph, edges: Iterable[Arc]) -> bool:
    """Return whether a pruned graph with `edges` fits the clique limits of `graph`."""
    sample = graph.sample
    class_index_pairs = [sample.position[list(edge)].tolist() for edge in edges]
    return fits_clique_limits(
        sample.size[sample.classes],
        class_index_pairs,
        graph.search_state.max_clique,
        graph.search_state.max_clique_cells,
    )
