"""The posterior distribution of one row's classes, and the queries that it answers."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..exceptions import InvalidRowError
from ..native import F64, I32, I64, I32x2, entry_point
from ..preprocessing.values import Name, Row
from .label_encoder import LabelEncoder, get_consistency_mask, get_evidence_slices
from .mixture import MixtureDistribution, compute_log_mass, compute_mixture_marginals, restrict_mixture
from .solver import MAX_TABLE_CELLS, InferenceResult, JunctionTreeSolver, Scope
from .top_k import find_top_k

MAX_TOP_K = 10_000  # the largest `k` of `most_probable`
_VECTORS_PER_PASS = 64  # Scoring this many vectors in Gray-code order is taken to cost one pass of the tree.
_PASSES_PER_BATCH = 256  # passes in one call of the solver, which keeps the beliefs of each


@dataclasses.dataclass(repr=False, eq=False)
class Posterior:
    """The exact distribution of one row's classes, as `MBC.posterior_one` and `MBC.posterior_many` return it.

    It is a mixture of the junction tree's distribution and of the ensemble's candidate label vectors. It does not
    change when the model learns more rows.

    Examples
    --------
    >>> from mbc_stream import MBC, Network
    >>> network = Network.from_arcs(
    ...     classes=["queue", "urgent"],
    ...     states={"queue": ["billing", "support"], "urgent": [False, True]},
    ...     arcs=[("queue", "urgent")],
    ...     tables={"queue": [0.5, 0.5], "urgent": [[0.9, 0.1], [0.4, 0.6]]},
    ... )
    >>> posterior = MBC(network=network).posterior_one({})
    >>> round(posterior.probability({"urgent": True}), 2)
    0.35
    >>> round(posterior.given({"queue": "support"}).marginals["urgent"][True], 2)
    0.6
    >>> posterior.table(["queue", "urgent"]).round(2).tolist()
    [[0.45, 0.05], [0.2, 0.3]]
    """

    label_encoder: LabelEncoder
    solver: JunctionTreeSolver
    log_potentials: F64  # the row's tables, for the solver
    mixture: MixtureDistribution
    unseen_labels: dict[Name, Any]  # the given values that the model has never seen, which carry no evidence

    @functools.cached_property
    def _tree_distribution(self) -> JunctionTreeDistribution:
        return JunctionTreeDistribution(self.solver, self.log_potentials, self.mixture.given_labels)

    @property
    def classes(self) -> dict[Name, list[Any]]:
        """The values of each class, in the order of the axes of `table`."""
        return self.label_encoder.values

    @property
    def components(self) -> list[set[Name]]:
        """The groups of classes that are independent of each other in the network, given the row's features."""
        names = {class_index: name for name, class_index in self.label_encoder.class_indices.items()}
        return [{names[class_index] for class_index in component} for component in self.solver.components]

    @property
    def marginals(self) -> dict[Name, dict[Any, float]]:
        """The probability of each value of each class."""
        probabilities = self.flat_marginals.tolist()
        value_offsets = self.solver.value_offsets.tolist()
        marginals = {}
        for name, class_index in self.label_encoder.class_indices.items():
            class_probabilities = probabilities[value_offsets[class_index] : value_offsets[class_index + 1]]
            marginals[name] = dict(zip(self.classes[name], class_probabilities, strict=True))
        for name, value in self.unseen_labels.items():
            marginals[name] = make_point_mass(value, self.classes[name])
        return marginals

    @functools.cached_property
    def flat_marginals(self) -> F64:
        """The marginals, concatenated by class index. A class that is given an unseen value has only zeros."""
        value_offsets = self.solver.value_offsets
        probabilities = np.empty(value_offsets[-1])
        _compute_marginals_entry(self.mixture, value_offsets, self._tree_distribution.result.beliefs[0], probabilities)
        for class_index in self.label_encoder.get_class_indices(self.unseen_labels):
            probabilities[value_offsets[class_index] : value_offsets[class_index + 1]] = 0
        return probabilities

    def copy(self) -> Posterior:
        """Return a copy that shares no mutable array with the model."""
        return Posterior(
            self.label_encoder, self.solver, self.log_potentials.copy(), self.mixture.copy(), dict(self.unseen_labels)
        )

    def given(self, y: Row) -> Posterior:
        """Condition the distribution on known labels.

        Parameters
        ----------
        y
            The known value of some classes. It must not contradict a label that is already given.

        Returns
        -------
        A new posterior.
        """
        given_labels, unseen_labels = self.label_encoder.encode_given(y)
        if self._contradicts_given(given_labels):
            raise InvalidRowError(f"y={dict(y)} contradicts the labels that are already given.")
        mixture = self.mixture.copy()
        log_partition = self._tree_distribution.compute_log_partitions(given_labels[None])[0]
        _restrict_mixture_entry(mixture, given_labels, log_partition)
        return dataclasses.replace(self, mixture=mixture, unseen_labels=self.unseen_labels | unseen_labels)

    def probability(self, y: Row) -> float:
        """Return the probability of some labels.

        Parameters
        ----------
        y
            A value for all classes, or for some. The others are marginalized.

        Returns
        -------
        The probability, which is 0 for an unseen value that was not given.
        """
        return math.exp(self.log_probability(y))

    def log_probability(self, y: Row) -> float:
        """Return the logarithm of `probability(y)`, which does not underflow with many classes."""
        labels, unseen_labels = self.label_encoder.encode(y)
        if not unseen_labels.items() <= self.unseen_labels.items():  # An unseen value is possible only if it was given.
            return -math.inf
        for class_index in self.label_encoder.get_class_indices(self.unseen_labels):
            if labels[class_index] >= 0:  # A given unseen value rules out all known values of its class.
                return -math.inf
        if self._contradicts_given(labels):
            return -math.inf
        log_partition = self._tree_distribution.compute_log_partitions(labels[None])[0]
        return _compute_log_mass_entry(self.mixture, labels, log_partition)

    def most_probable(self, k: int = 1) -> list[tuple[dict[Name, Any], float]]:
        """Return the most probable label vectors.

        Parameters
        ----------
        k
            The number of vectors, from 1 to 10,000.

        Returns
        -------
        Pairs of labels and their probability, the most probable first. There are fewer than `k` if no more exist.
        """
        if not (isinstance(k, int | np.integer) and 1 <= k <= MAX_TOP_K):
            raise ValueError(f"k must be an integer from 1 to {MAX_TOP_K:,}, got {k!r}.")
        label_vectors, log_probabilities = find_top_k(self.solver, self.log_potentials, self.mixture, k)
        ranked = zip(label_vectors.tolist(), log_probabilities.tolist(), strict=True)
        return [
            (self.label_encoder.decode(codes) | self.unseen_labels, math.exp(log_probability))
            for codes, log_probability in ranked
        ]

    def table(self, classes: Sequence[Name] | None = None) -> F64:
        """Return the joint distribution of some classes.

        Parameters
        ----------
        classes
            The names of the classes, or None for all. Their table may have at most 2^20 cells.

        Returns
        -------
        An array with one axis for each class, whose values are in the order of the property `classes`.
        """
        class_indices = self.label_encoder.get_class_indices(self.classes if classes is None else classes)
        if not class_indices or len(set(class_indices)) < len(class_indices):
            raise ValueError(f"classes must name at least one class, and none twice, got {classes!r}.")
        cell_count = self.solver.count_cells(class_indices)
        if cell_count > MAX_TABLE_CELLS:
            raise ValueError(
                f"The table of {len(class_indices):,} classes would have 10^{math.log10(cell_count):.0f} cells, but "
                f"the limit is {MAX_TABLE_CELLS:,}. Pass classes by component, or one at a time."
            )
        count = self.mixture.candidate_count
        table = self.mixture.tree_weight * self._tree_distribution.compute_joint_table(class_indices)
        candidate_cells = tuple(self.mixture.candidates[:count].T[list(class_indices)])
        np.add.at(table, candidate_cells, self.mixture.candidate_weights[:count])
        return table

    def compute_sum_of_squares(self, classes: Sequence[Name]) -> float:
        """Return the sum of the squared entries of `table(classes)`, without building the table.

        With t for the tree's part of an entry and v for the candidates' part, (t + v)² is t² + v (t + (t + v)). The
        second term is 0 except at the candidates.
        """
        class_indices = self.label_encoder.get_class_indices(classes)
        mixture = self.mixture
        tree_squares = mixture.tree_weight**2 * self._tree_distribution.compute_sum_of_squares(class_indices)
        candidates = np.flatnonzero(mixture.candidate_weights[: mixture.candidate_count])
        weights = mixture.candidate_weights[candidates]
        label_vectors = np.full_like(mixture.candidates[candidates], -1)
        label_vectors[:, class_indices] = mixture.candidates[candidates][:, class_indices]
        log_partitions = self._tree_distribution.compute_log_partitions(label_vectors)
        tree_masses = mixture.tree_weight * np.exp(log_partitions - mixture.log_partition)
        entries = tree_masses + get_consistency_mask(label_vectors[:, None], label_vectors) @ weights
        return float(tree_squares + weights @ (tree_masses + entries))

    def _contradicts_given(self, labels: I32) -> bool:
        pairs = zip(labels.tolist(), self.mixture.given_labels.tolist(), strict=True)
        return any(code >= 0 and given_code >= 0 and code != given_code for code, given_code in pairs)


class JunctionTreeDistribution:
    """The normalized product of the tables in `log_potentials`, conditioned on `given_labels`."""

    def __init__(self, solver: JunctionTreeSolver, log_potentials: F64, given_labels: I32) -> None:
        self.solver = solver
        self.log_potentials = log_potentials
        self.given_labels = given_labels

    @functools.cached_property
    def result(self) -> InferenceResult:
        """The solver's result for this one row."""
        return self.solver.solve(self.log_potentials[None], self.given_labels[None])

    def compute_log_partitions(self, label_vectors: I32x2) -> F64:
        """Return the log-partition function given each of `label_vectors`, which must agree with the given labels."""
        evidence = np.maximum(label_vectors, self.given_labels)
        return self.solver.solve(self.log_potentials[None], evidence).log_partitions

    def compute_joint_table(self, class_indices: Scope) -> F64:
        """Return the joint distribution of `class_indices`, with one axis for each."""
        component = self._select_components(class_indices)
        axes = [component.solver.variables.index(class_index) for class_index in class_indices]
        shape = [self.solver.sizes[class_index] for class_index in class_indices]
        max_enumerated_cells = min(_VECTORS_PER_PASS * math.prod(shape), MAX_TABLE_CELLS)
        if component.solver.count_cells(component.solver.variables) <= max_enumerated_cells:
            weights = component._compute_table_by_enumeration(axes)
        else:
            weights = component._compute_table_by_clamping(axes)
        table = np.zeros(shape)
        table[get_evidence_slices(component.given_labels[axes])] = weights / weights.sum()
        return table

    def _compute_table_by_enumeration(self, axes: list[int]) -> F64:
        """Return the unnormalized distribution of the variables `axes`. A given variable's axis has length 1."""
        scores = self.solver.enumerator.compute_log_scores(self.log_potentials, self.given_labels)
        weights = np.moveaxis(np.exp(scores - scores.max()), axes, range(len(axes)))
        return weights.reshape(*weights.shape[: len(axes)], -1).sum(axis=-1)

    def _compute_table_by_clamping(self, axes: list[int]) -> F64:
        """Return the same as `_compute_table_by_enumeration`, with one pass of the tree for each cell."""
        shape = np.where(self.given_labels < 0, self.solver.potentials.class_sizes, 1)[axes].tolist()
        cells = np.indices(shape).reshape(len(axes), -1).T
        label_vectors = np.tile(self.given_labels, (len(cells), 1))
        label_vectors[:, axes] = np.maximum(self.given_labels[axes], cells)
        batches = np.split(label_vectors, range(_PASSES_PER_BATCH, len(label_vectors), _PASSES_PER_BATCH))
        log_partitions = np.concatenate([self.compute_log_partitions(batch) for batch in batches])
        return np.exp(log_partitions - log_partitions.max()).reshape(shape)

    def compute_sum_of_squares(self, class_indices: Scope) -> float:
        """Return the probability that two independent draws agree on `class_indices`."""
        component = self._select_components(class_indices)
        twin_solver = component.solver.get_twin_solver(class_indices)
        originals = [variable if variable >= 0 else ~variable for variable in twin_solver.variables]
        pair_distribution = JunctionTreeDistribution(
            twin_solver, np.tile(component.log_potentials, 2), self.given_labels[originals]
        )
        return math.exp(pair_distribution.result.log_partitions[0] - 2 * component.result.log_partitions[0])

    def _select_components(self, class_indices: Scope) -> JunctionTreeDistribution:
        """Return the distribution of the components that hold `class_indices`. The others are independent of it."""
        solver, columns = self.solver.get_component_solver(class_indices)
        return JunctionTreeDistribution(solver, self.log_potentials[columns], self.given_labels[solver.variables])


def make_point_mass(value: Any, known_values: Iterable[Any]) -> dict[Any, float]:
    """Return the marginal of a class that is given the unseen `value`."""
    return dict.fromkeys(known_values, 0.0) | {value: 1.0}


@entry_point
def _compute_marginals_entry(mixture: MixtureDistribution, value_offsets: I64, beliefs: F64, marginals: F64) -> None:
    compute_mixture_marginals(mixture, value_offsets, beliefs, marginals)


@entry_point
def _restrict_mixture_entry(mixture: MixtureDistribution, given_labels: I32, log_partition: float) -> None:
    restrict_mixture(mixture, given_labels, log_partition)


@entry_point
def _compute_log_mass_entry(mixture: MixtureDistribution, partial_labels: I32, log_partition: float) -> float:
    return compute_log_mass(mixture, partial_labels, log_partition)
