"""Inference on any product of tables that Python code supplies, for many rows at once."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..native import F64, I32, I64, F64x2, I32x2, Struct, compute_offsets, entry_point, inline
from .array_ops import copy_into, fill_array
from .factors import Potentials, clamp_labels, compute_log_score, get_scope_cell
from .junction_tree import (
    JunctionTree,
    build_junction_tree,
    compute_log_probability,
    decode_map_labels,
    run_max_product,
    run_sum_product,
)

MAX_TABLE_CELLS = 1 << 20  # in a clique, or in a joint table
_SOLVER_CACHE_SIZE = 4096  # for the component solvers of one solver, and for its twin solvers
Scope = tuple[int, ...]


class InferenceResult(NamedTuple):
    """The result of `JunctionTreeSolver.solve`. `beliefs` and `log_partitions` need `compute_marginals`."""

    map_labels: I32x2  # by row and variable: the most probable vector
    map_log_scores: F64  # by row: its unnormalized log-probability
    beliefs: F64x2  # by row and cell: the marginals of the variables, then those of the scopes
    log_partitions: F64  # by row: the logarithm of the sum over all vectors


class JunctionTreeSolver:
    """Exact inference on a product of tables, one for each of `scopes`.

    `sizes` gives the number of values of each variable, in the order of a label vector.

    >>> solver = JunctionTreeSolver({7: 2, 9: 2}, [(7,), (7, 9)])
    >>> result = solver.solve(np.log([[0.4, 0.6, 0.9, 0.1, 0.5, 0.5]]))
    >>> result.map_labels[0].tolist(), result.beliefs[0, :4].round(2).tolist()
    ([0, 0], [0.4, 0.6, 0.66, 0.34])
    """

    def __init__(self, sizes: Mapping[int, int], scopes: Sequence[Scope]) -> None:
        self.sizes = sizes
        self.scopes = scopes
        self.variables = list(sizes)
        self.no_evidence = np.full((1, len(sizes)), -1, np.int32)  # `given_labels` with no label

        index_by_variable = {variable: index for index, variable in enumerate(sizes)}
        all_scopes = [*((variable,) for variable in sizes), *scopes]
        members = np.array([index_by_variable[variable] for scope in all_scopes for variable in scope], np.int32)
        member_offsets = compute_offsets([len(scope) for scope in all_scopes])
        self.potentials = Potentials(
            np.array(list(sizes.values())), members, member_offsets, extra_scope_count=0, max_extra_cells=0
        )
        cell_offsets = self.potentials.cell_offsets
        self.value_offsets = cell_offsets[: len(sizes) + 1]  # by variable: its first cell in the beliefs
        self.scope_offsets = cell_offsets[len(sizes) :] - self.value_offsets[-1]  # by scope, in the log-potentials
        self.cell_count = int(self.scope_offsets[-1])  # in one row of log-potentials

        self.junction_tree = JunctionTree()
        if not build_junction_tree(self.junction_tree, self.potentials, MAX_TABLE_CELLS):
            raise ValueError(f"The query couples too many variables: a clique would exceed {MAX_TABLE_CELLS:,} cells.")
        # The caches are per instance, so that they are freed with the solver.
        self.get_component_solver = functools.lru_cache(_SOLVER_CACHE_SIZE)(self._build_component_solver)
        self.get_twin_solver = functools.lru_cache(_SOLVER_CACHE_SIZE)(self._build_twin_solver)

    def solve(
        self, log_potentials: F64x2, given_labels: I32x2 | None = None, compute_marginals: bool = True
    ) -> InferenceResult:
        """Run inference for each row of `log_potentials`, which holds the concatenated log-tables of the scopes.

        A row of `given_labels` is a label vector. A single row of either argument is broadcast to the rows of the
        other. Without `compute_marginals`, only the MAP labels and their scores are computed.
        """
        log_potentials = np.ascontiguousarray(log_potentials, np.float64)
        given_labels = self.no_evidence if given_labels is None else np.ascontiguousarray(given_labels, np.int32)
        row_count = len(given_labels) if len(log_potentials) == 1 else len(log_potentials)
        result = InferenceResult(
            map_labels=np.empty((row_count, len(self.sizes)), np.int32),
            map_log_scores=np.empty(row_count),
            beliefs=np.empty((row_count if compute_marginals else 0, len(self.potentials.beliefs))),
            log_partitions=np.empty(row_count),
        )
        _solve_rows(self.junction_tree, self.potentials, log_potentials, given_labels, *result)
        return result

    def count_cells(self, variables: Iterable[int]) -> int:
        """Return the size of a table over `variables`."""
        return math.prod(self.sizes[variable] for variable in variables)

    @functools.cached_property
    def enumerator(self) -> GrayCodeEnumerator:
        return GrayCodeEnumerator(self.potentials)

    @functools.cached_property
    def components(self) -> list[list[int]]:
        return find_components(self.variables, self.scopes)

    def _build_component_solver(self, variables: Scope) -> tuple[JunctionTreeSolver, I64]:
        """Return a solver for the components that hold `variables`, and its columns of the log-potentials."""
        selected: set[int] = set()
        for component in self.components:
            if not set(component).isdisjoint(variables):
                selected.update(component)
        scope_indices = [i for i, scope in enumerate(self.scopes) if scope[0] in selected]
        columns = np.concatenate([np.arange(self.scope_offsets[i], self.scope_offsets[i + 1]) for i in scope_indices])
        if len(selected) == len(self.sizes):
            return self, columns
        sizes = {variable: self.sizes[variable] for variable in sorted(selected)}
        return JunctionTreeSolver(sizes, [self.scopes[i] for i in scope_indices]), columns

    def _build_twin_solver(self, shared: Scope) -> JunctionTreeSolver:
        """Return a solver for two copies of all tables, which have the `shared` variables in common.

        The second copy of any other variable `v` is `~v`, which is negative and so names no variable of the first.
        """
        twins = {variable: variable if variable in shared else ~variable for variable in self.sizes}
        twin_sizes = {twins[variable]: size for variable, size in self.sizes.items()}
        twin_scopes = [tuple(twins[variable] for variable in scope) for scope in self.scopes]
        return JunctionTreeSolver({**self.sizes, **twin_sizes}, [*self.scopes, *twin_scopes])


def find_components(variables: Collection[int], scopes: Iterable[Scope]) -> list[list[int]]:
    """Return the connected components of `variables`, where each of `scopes` connects its members."""
    groups = {variable: [variable] for variable in variables}  # The members of a group share one list.
    for scope in scopes:
        for variable in scope[1:]:
            group = groups[scope[0]]
            other = groups[variable]
            if other is not group:
                group.extend(other)
                groups.update(dict.fromkeys(other, group))
    return [sorted(group) for variable, group in groups.items() if group[0] == variable]


def get_scopes(potentials: Potentials) -> list[Scope]:
    members = potentials.members.tolist()
    offsets = potentials.member_offsets.tolist()
    return [tuple(members[offsets[scope] : offsets[scope + 1]]) for scope in range(potentials.scope_count)]


@inline
def load_potentials(potentials: Potentials, log_potentials: F64, given_labels: I32) -> None:
    """Copy one row's `log_potentials` into a solver's `potentials`, and clamp `given_labels`."""
    single_cell_count = potentials.cell_offsets[
        len(given_labels)
    ]  # The single variables' own scopes serve only for clamping.
    fill_array(potentials.log_values[:single_cell_count], 0.0)
    copy_into(potentials.log_values[single_cell_count:], log_potentials)
    clamp_labels(potentials, given_labels)


@entry_point
def _solve_rows(
    tree: JunctionTree,
    potentials: Potentials,
    log_potentials: F64x2,
    given_labels: I32x2,
    map_labels: I32x2,
    scores: F64,
    beliefs: F64x2,
    log_partitions: F64,
) -> None:
    for row in range(len(map_labels)):
        load_potentials(potentials, log_potentials[row % len(log_potentials)], given_labels[row % len(given_labels)])
        run_max_product(tree, potentials)
        decode_map_labels(tree, map_labels[row])
        scores[row] = compute_log_score(potentials, map_labels[row])
        if len(beliefs):
            run_sum_product(tree, potentials)
            log_partitions[row] = scores[row] - compute_log_probability(tree, map_labels[row])
            copy_into(beliefs[row], potentials.beliefs)


class GrayCodeEnumerator(Struct):
    """Scores every label vector, in the order of a reflected Gray code (Bielza, Li and Larrañaga, 2011).

    Each vector differs from the last by one step in one variable, so only the tables that hold that variable are read.
    A *link* joins a variable to one of those tables. The tables are those of a `JunctionTreeSolver`, so they exclude
    the first scopes of the potentials, which are the single variables.
    """

    potentials: Potentials
    link_offsets: I64  # by variable: its first link
    link_scopes: I64  # by link
    link_strides: I64  # by link: how far a step of the variable moves in the table
    current_cells: I64  # by scope: the current vector's index in the log-potentials

    def __init__(self, potentials: Potentials) -> None:
        variable_count = len(potentials.class_sizes)
        links = []
        for scope in range(variable_count, potentials.scope_count):
            members = potentials.members[potentials.member_offsets[scope] : potentials.member_offsets[scope + 1]]
            stride = 1
            for member in reversed(members.tolist()):
                links.append((member, scope, stride))
                stride *= int(potentials.class_sizes[member])
        linked_variables, self.link_scopes, self.link_strides = np.array(sorted(links), np.int64).reshape(-1, 3).T
        self.link_offsets = compute_offsets(np.bincount(linked_variables, minlength=variable_count))
        self.potentials = potentials
        self.current_cells = np.zeros(potentials.scope_count, np.int64)

    def compute_log_scores(self, log_potentials: F64, given_labels: I32) -> F64:
        """Return the log-score of each vector, with one axis per variable. A given variable's axis has length 1."""
        scores = np.empty(np.where(given_labels < 0, self.potentials.class_sizes, 1))
        first_labels = np.maximum(given_labels, 0, dtype=np.int32)
        fastest_first = np.flatnonzero(given_labels < 0)[::-1].copy()
        signed_strides = np.array(scores.strides, np.int64) // scores.itemsize
        _enumerate_log_scores(self, log_potentials, first_labels, fastest_first, signed_strides, scores.reshape(-1))
        return scores


@entry_point
def _enumerate_log_scores(
    enumerator: GrayCodeEnumerator,
    log_potentials: F64,
    labels: I32,
    free_variables: I64,
    signed_strides: I64,
    scores: F64,
) -> None:
    """Fill `scores` for all values of `free_variables`. The sign of each of `signed_strides` is its direction."""
    potentials = enumerator.potentials
    variable_count = len(labels)
    total = 0.0
    for scope in range(variable_count, potentials.scope_count):
        enumerator.current_cells[scope] = (
            get_scope_cell(potentials, scope, labels) - potentials.cell_offsets[variable_count]
        )
        total += log_potentials[enumerator.current_cells[scope]]
    index = 0
    scores[index] = total

    for _ in range(len(scores) - 1):
        # The first variable that is not at the end of its range takes a step. Those before it reverse direction.
        for i in range(len(free_variables)):
            variable = free_variables[i]
            step = 1 if signed_strides[variable] > 0 else -1
            if not 0 <= labels[variable] + step < potentials.class_sizes[variable]:
                signed_strides[variable] = -signed_strides[variable]
                continue
            labels[variable] += step
            index += signed_strides[variable]
            for link in range(enumerator.link_offsets[variable], enumerator.link_offsets[variable + 1]):
                old_cell = enumerator.current_cells[enumerator.link_scopes[link]]
                new_cell = old_cell + step * enumerator.link_strides[link]
                enumerator.current_cells[enumerator.link_scopes[link]] = new_cell
                total += log_potentials[new_cell] - log_potentials[old_cell]
            break
        scores[index] = total
