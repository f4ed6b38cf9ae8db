"""Expectation maximization (EM) for rows whose labels are missing or uncertain.

The E step computes each row's posterior over its labels with a junction tree. The M step re-estimates the tables from
the observed and the expected counts (Dempster, Laird and Rubin, 1977).
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..inference.solver import InferenceResult, JunctionTreeSolver
from ..native import F64, I64, F64x2, I32x2
from .graph import Graph
from .parameters import FamilyEstimator

_BATCH_ROWS = 2048  # rows per call of the solver, which bounds the memory
_MAX_ITERATIONS = 30
_TOLERANCE = 1e-3  # EM has converged when no count changes by this much per unlabelled row.


class EMEstimator:
    """Estimates the tables of one graph from the counts of labelled rows and the expected counts of other rows."""

    def __init__(self, graph: Graph) -> None:
        sample = graph.sample
        classes = sample.classes.tolist()
        self.sample = sample
        self.smoothing = graph.learner.smoothing
        self.budget = graph.budget

        # A family without classes does not affect the posterior.
        families = {child: FamilyEstimator(sample, child, parents) for child, parents in graph.families.items()}
        self.families = {child: family for child, family in families.items() if family.scope}

        # Each class's own scope comes first, so that the solver's first columns are those of the classes' values.
        scopes: list[tuple[int, ...]] = [(variable_id,) for variable_id in classes]
        scopes += [family.scope for family in self.families.values()]
        scopes = list(dict.fromkeys(scopes))
        self.solver = JunctionTreeSolver(
            {variable_id: int(sample.size[variable_id]) for variable_id in classes}, scopes
        )
        offsets = self.solver.scope_offsets
        slice_by_scope = {scope: slice(offsets[i], offsets[i + 1]) for i, scope in enumerate(scopes)}
        self.column_slices = {child: slice_by_scope[family.scope] for child, family in self.families.items()}

        self.observed_counts = {child: family.compute_counts(sample.states) for child, family in self.families.items()}
        self.expected_counts = self._make_zero_counts()

    def run_until_convergence(self, row_indices: I64) -> None:
        """Run EM on the missing labels of the rows `row_indices`."""
        for _ in self.budget.iter_within_budget(range(_MAX_ITERATIONS), "EM iteration"):
            if self._run_iteration(row_indices) < _TOLERANCE * len(row_indices):
                break

    def sample_labels(self, row_indices: I64, rng: np.random.Generator) -> I32x2:
        """Return the labels of all rows, drawing those missing in `row_indices` from the posterior, class by class."""
        labels = self._get_labels(np.arange(self.sample.rows))
        offsets = self.solver.value_offsets
        for batch_indices, log_potentials in self._iter_batches(row_indices):
            for class_index in np.flatnonzero((labels[batch_indices] < 0).any(axis=0)):
                beliefs = self.solver.solve(log_potentials, labels[batch_indices]).beliefs
                cumulative = beliefs[:, offsets[class_index] : offsets[class_index + 1]].cumsum(axis=1)
                draws = rng.random((len(batch_indices), 1))
                labels[batch_indices, class_index] = (cumulative[:, :-1] <= draws).sum(axis=1)
        return labels

    def compute_posterior(self, log_evidence: F64x2) -> InferenceResult:
        """Return each row's marginals and MAP labels, given its features and `log_evidence`, by row and class value."""
        value_count = log_evidence.shape[1]
        results = []
        for batch_indices, log_potentials in self._iter_batches(np.arange(self.sample.rows)):
            log_potentials[:, :value_count] += log_evidence[batch_indices]
            result = self.solver.solve(log_potentials)
            results.append(result._replace(beliefs=result.beliefs[:, :value_count].copy()))
        return InferenceResult(*(np.concatenate(field) for field in zip(*results, strict=True)))

    def _run_iteration(self, row_indices: I64) -> float:
        """Recompute the expected counts of `row_indices` under the current tables, and return the largest change."""
        expected = self._make_zero_counts()
        for batch_indices, log_potentials in self._iter_batches(row_indices):
            states = self.sample.states[:, batch_indices]
            result = self.solver.solve(log_potentials, self._get_labels(batch_indices))
            scope_beliefs = result.beliefs[:, self.solver.value_offsets[-1] :]
            for child, family in self.families.items():
                expected[child] += family.compute_expected_counts(scope_beliefs[:, self.column_slices[child]], states)
        max_change = max(float(abs(expected[child] - self.expected_counts[child]).max()) for child in expected)
        self.expected_counts = expected
        return max_change

    def _make_zero_counts(self) -> dict[int, F64]:
        return {child: np.zeros_like(counts) for child, counts in self.observed_counts.items()}

    def _get_labels(self, row_indices: I64) -> I32x2:
        """Return the label codes of `row_indices` by row and class, with -1 for a missing label."""
        return self.sample.states[self.sample.classes][:, row_indices].T.astype(np.int32)

    def _iter_batches(self, row_indices: I64) -> Iterator[tuple[I64, F64x2]]:
        """Yield `row_indices` in batches, each with its log potentials in the solver's layout."""
        for start in range(0, len(row_indices), _BATCH_ROWS):
            batch_indices = row_indices[start : start + _BATCH_ROWS]
            states = self.sample.states[:, batch_indices]
            log_potentials = np.zeros((len(batch_indices), self.solver.scope_offsets[-1]))
            for child, family in self.families.items():
                counts = self.observed_counts[child] + self.expected_counts[child]
                log_potentials[:, self.column_slices[child]] += family.compute_log_factors(
                    counts, states, self.smoothing
                )
            yield batch_indices, log_potentials
