"""Bayes decisions under a loss that is a sum over groups of classes (Bielza, Li and Larrañaga, 2011).

The expected loss of each group is minimized independently.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..native import F64, I32, I64, Struct, compute_offsets, entry_point, inline
from ..preprocessing.values import Name
from .array_ops import copy_into
from .factors import Potentials, compute_log_score
from .label_encoder import LabelEncoder
from .mixture import MixtureDistribution, compute_log_mass
from .posterior import Posterior

CostMatrix = Mapping[Any, Mapping[Any, float]]  # `matrix[true][predicted]`
CostMatrices = Mapping[Any, Any]  # by class, or by tuple of classes


def normalize_cost_matrices(loss: CostMatrices) -> dict[Any, CostMatrix]:
    """Return `loss` with each matrix as a dict of dicts. A nested list is indexed by the values 0, 1, ..."""
    return {key: _normalize_cost_matrix(key, matrix) for key, matrix in loss.items()}


def _normalize_cost_matrix(key: Any, matrix: Any) -> CostMatrix:
    if hasattr(matrix, "columns"):  # The items of a data frame are its columns.
        matrix = matrix.T
    normalized = {}
    try:
        for actual, row in _iter_items(matrix):
            normalized[actual] = {predicted: float(cost) for predicted, cost in _iter_items(row)}
    except (TypeError, ValueError):
        raise ValueError(f"loss[{key!r}] must be like {{true: {{predicted: cost}}}}, got {matrix!r:.100}.") from None
    for row in normalized.values():
        for cost in row.values():
            if not 0 <= cost < math.inf:
                raise ValueError(f"The costs in loss[{key!r}] must be finite and not negative, got {cost}.")
    return normalized


def _iter_items(table: Any) -> Iterable[tuple[Any, Any]]:
    return table.items() if hasattr(table, "items") else enumerate(table)


class _ClassGroup(NamedTuple):
    """Classes that are decided together."""

    class_indices: list[int]
    shape: list[int]  # of their joint table
    cells: slice  # of that table, among the tables of all groups


class CostModel(Struct):
    """The cost matrices, laid out for the current classes and values.

    An error that no matrix lists costs 1, and a correct prediction 0. A class in no group is a group of its own.

    The tables of the groups are concatenated: first the marginal of each class, then the joint table of each larger
    group. Under the default costs, the risk of a cell is 1 minus its probability, so only the excess of each listed
    cost over the default is stored.
    """

    # By group:
    start_cells: I64
    end_cells: I64  # exclusive
    member_offsets: I64  # its first index in `members`
    members: I32  # the class indices of all groups
    # By listed cost:
    true_cells: I64
    predicted_cells: I64
    excess_costs: F64
    # For the last row:
    probabilities: F64  # by cell
    risks: F64  # by cell: the expected cost of predicting it, minus 1
    decision: I32  # by class

    def __init__(self, matrices: CostMatrices, label_encoder: LabelEncoder, is_strict: bool) -> None:
        """Lay out `matrices`. Unless `is_strict`, a matrix may name classes or values that have not been seen yet."""
        self.label_encoder = label_encoder
        self.is_strict = is_strict
        self._groups: dict[tuple[Name, ...], _ClassGroup] = {}
        self._cell_count = 0
        for name in sorted(label_encoder.values, key=label_encoder.class_indices.__getitem__):
            self._add_group((name,))

        entries = []
        grouped_names: set[Name] = set()
        for key, matrix in matrices.items():
            names = (key,) if self._is_single_class(key) else key
            if not is_strict and not label_encoder.values.keys() >= set(names):
                continue
            if len(set(label_encoder.get_class_indices(names))) < len(names) or not grouped_names.isdisjoint(names):
                raise ValueError(f"loss names a class of {key!r} twice. Put each class in at most one key.")
            grouped_names.update(names)
            if len(names) > 1:
                self._add_group(names)
            entries += self._build_cost_entries(key, names, matrix)
        self.true_cells, self.predicted_cells, self.excess_costs = np.array(entries).reshape(-1, 3).T

        groups = self._groups.values()
        self.joint_groups = {names: group.cells for names, group in self._groups.items() if len(names) > 1}
        self.start_cells = np.array([group.cells.start for group in groups])
        self.end_cells = np.array([group.cells.stop for group in groups])
        self.member_offsets = compute_offsets([len(group.class_indices) for group in groups])
        self.members = np.array([class_index for group in groups for class_index in group.class_indices])
        self.probabilities = np.zeros(self._cell_count)
        self.risks = np.zeros(self._cell_count)
        self.decision = np.zeros(len(label_encoder.values), np.int32)

    def load_joint_tables(self, posterior: Posterior) -> None:
        """Copy the tables of `joint_groups` from `posterior`. Call this before `minimize_expected_cost`."""
        for names, cells in self.joint_groups.items():
            self.probabilities[cells] = posterior.table(names).ravel()

    def _is_single_class(self, key: Any) -> bool:
        """Return whether `key` names one class rather than a group. A class name may itself be a tuple."""
        return key in self.label_encoder.values or not isinstance(key, tuple)

    def _add_group(self, names: tuple[Name, ...]) -> None:
        """Append the table of the group `names`, whose members are then no longer decided separately."""
        for name in names:
            self._groups.pop((name,), None)
        shape = [len(self.label_encoder.values[name]) for name in names]
        start = self._cell_count
        self._cell_count += math.prod(shape)
        class_indices = list(self.label_encoder.get_class_indices(names))
        self._groups[names] = _ClassGroup(class_indices, shape, slice(start, self._cell_count))

    def _build_cost_entries(
        self, key: Any, names: tuple[Name, ...], matrix: CostMatrix
    ) -> list[tuple[int, int, float]]:
        """Return (true cell, predicted cell, excess cost) for each entry of `matrix` whose values have been seen."""
        is_one_class = self._is_single_class(key)
        listed_values = set(matrix).union(*matrix.values())
        cells = {value: self._find_cell(names, (value,) if is_one_class else value) for value in listed_values}
        if self.is_strict and cells and max(cells.values()) < 0:
            values = str({name: self.label_encoder.values[name] for name in names})[:200]
            raise ValueError(f"loss[{key!r}] names none of its values. Index the matrix by {values}.")
        entries = []
        for actual, row in matrix.items():
            for predicted, cost in row.items():
                if cells[actual] >= 0 and cells[predicted] >= 0:
                    default_cost = 0 if actual == predicted else 1
                    entries.append((cells[actual], cells[predicted], cost - default_cost))
        return entries

    def _find_cell(self, names: tuple[Name, ...], values: Any) -> int:
        """Return the cell of `values` in the table of the group `names`, or -1 if a value has not been seen."""
        if not isinstance(values, tuple) or len(values) != len(names):
            raise ValueError(f"loss[{names!r}] must be indexed by tuples of {len(names)} values, got {values!r}.")
        codes = [self.label_encoder.codes[name].get(value, -1) for name, value in zip(names, values, strict=True)]
        if min(codes) < 0:
            return -1
        group = self._groups[names]
        return group.cells.start + int(np.ravel_multi_index(codes, group.shape))


@entry_point
def minimize_expected_cost(
    costs: CostModel, mixture: MixtureDistribution, potentials: Potentials, marginals: F64
) -> float:
    """Set `costs.decision` to the cheapest labels that agree with the given ones, and return their probability."""
    copy_into(costs.probabilities, marginals)
    for cell in range(len(costs.risks)):
        costs.risks[cell] = -costs.probabilities[cell]
    for i in range(len(costs.excess_costs)):
        costs.risks[costs.predicted_cells[i]] += costs.excess_costs[i] * costs.probabilities[costs.true_cells[i]]
    class_sizes = potentials.class_sizes
    given_labels = mixture.given_labels
    for group in range(len(costs.start_cells)):
        best_cell = 0
        min_risk = np.inf
        for cell in range(costs.start_cells[group], costs.end_cells[group]):
            if costs.risks[cell] < min_risk and _assign_group_labels(costs, group, cell, class_sizes, given_labels):
                best_cell = cell
                min_risk = costs.risks[cell]
        _assign_group_labels(costs, group, best_cell, class_sizes, given_labels)
    log_score = compute_log_score(potentials, costs.decision)
    return math.exp(compute_log_mass(mixture, costs.decision, log_score))


@inline
def _assign_group_labels(costs: CostModel, group: int, cell: int, class_sizes: I32, given_labels: I32) -> bool:
    """Write the labels of `cell` to `costs.decision`, and return whether they agree with `given_labels`."""
    offset = cell - costs.start_cells[group]
    is_allowed = True
    for i in range(costs.member_offsets[group + 1] - 1, costs.member_offsets[group] - 1, -1):
        class_index = costs.members[i]
        costs.decision[class_index] = offset % class_sizes[class_index]
        offset //= class_sizes[class_index]
        is_allowed &= given_labels[class_index] < 0 or given_labels[class_index] == costs.decision[class_index]
    return is_allowed
