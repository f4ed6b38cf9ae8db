"""Incremental cross-validation of graphs, which the wrapper learners use to accept or reject moves."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import metrics
from ..inference.gaussian import get_continuous_mask
from ..inference.solver import JunctionTreeSolver, Scope, find_components
from ..metrics.encoding import PredictionBatch
from ..native import I64, F64x2, I16x2, I32x2
from ..preprocessing.sample import Sample
from .arcs import ParentsByChild
from .graph import Graph
from .parameters import FamilyEstimator, compute_gaussian_log_factors, standardize_feature

MAX_TEST_ROWS = 1500  # summed over all folds
_MIN_IMPROVEMENT = 1e-9
_CACHE_SIZE = 256
_WORK_PER_TRIAL = 500_000  # the Python overhead of one evaluation
_WORK_PER_CELL = 16  # the cost of one clique cell in one test row, or of counting one row


class Fold(NamedTuple):
    """The row indices of one train-test split."""

    train: I64
    test: I64


class HoldoutPotential(NamedTuple):
    """The product of the factors that have the same scope."""

    factor_count: int
    log_values: F64x2  # by test row and configuration of the classes


class HoldoutResult(NamedTuple):
    """One graph's predictions for the test rows of all folds."""

    families: ParentsByChild
    potentials: dict[Scope, HoldoutPotential]
    predictions: I32x2  # by row and class
    marginals: list[F64x2]  # by class, if the measure needs them
    score: float  # negated if the measure is a loss, so that higher is always better


class Holdout:
    """Incremental cross-validation of a graph, for use with `Graph.climb`.

    After a change to the graph, only the affected factors and connected components are computed again.

    Parameters
    ----------
    graph
        The graph that supplies the sample, the seed and the smoothing.
    measure
        The name of a measure of predicted values or of marginals.
    folds
        The train-test splits. The default is four folds with at most 1,500 test rows in total.
    classes
        The ids of the classes to evaluate. The default is all classes.
    is_gaussian
        Whether numeric features use normal densities instead of tables.

    Examples
    --------
    >>> from mbc_stream import MBC, learners
    >>> class BridgeWrapper(learners.GraphLearner):
    ...     def grow(self, graph):
    ...         arcs = learners.between(graph.classes, graph.features)
    ...         graph.climb(arcs, learners.Holdout(graph, "mean_accuracy"))
    >>> labels = ["a", "b"] * 100
    >>> sorted(MBC(BridgeWrapper()).fit({"x": labels}, {"c": labels}).arcs)
    [('c', 'x')]
    """

    def __init__(
        self,
        graph: Graph,
        measure: str,
        folds: Sequence[Fold] | None = None,
        classes: Sequence[int] | None = None,
        is_gaussian: bool = False,
    ) -> None:
        self._init_arguments = (graph, measure, folds, classes, is_gaussian)
        sample = graph.sample
        self.graph = graph
        self.sample = sample
        self.measure = metrics.named(measure)
        self.folds = folds or make_folds(sample, graph.learner.seed)
        self._has_density = get_continuous_mask(sample.discretizer) & is_gaussian  # by variable

        labels = np.hstack([sample.states[sample.classes][:, fold.test] for fold in self.folds]).T
        is_measured = np.isin(sample.classes, classes or sample.classes)
        y_true = np.where(is_measured, labels, -1)
        class_values = {
            sample.names[variable_id]: sample.categories[variable_id] for variable_id in sample.classes.tolist()
        }
        self.prediction_batch = PredictionBatch(class_values, y_true, np.ones(len(y_true)))

        self._get_factor = functools.lru_cache(_CACHE_SIZE)(self._compute_factor)
        self._get_solver = functools.lru_cache(_CACHE_SIZE)(self._build_solver)
        self._get_standardized_values = functools.cache(functools.partial(standardize_feature, sample))

        no_marginals = [np.empty((0, 0))] * len(class_values)
        self._empty_result = HoldoutResult({}, {}, np.zeros(y_true.shape, np.int32), no_marginals, -np.inf)
        self.best_result = self._empty_result

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the constructor arguments, so that a worker process starts with empty caches."""
        return Holdout, self._init_arguments

    @functools.cached_property
    def _fold_states(self) -> list[tuple[I16x2, I16x2]]:
        """The state matrices of each fold's training rows and test rows."""
        states = self.sample.states
        self.graph.budget.record_work(2 * states.size * len(self.folds))
        return [(states.take(fold.train, axis=1), states.take(fold.test, axis=1)) for fold in self.folds]

    def set_baseline(self, families: ParentsByChild) -> None:
        """Evaluate the complete graph `families`, and make it the best result so far."""
        self.best_result = self.evaluate_changes(families)

    def accept_if_better(self, changes: ParentsByChild) -> bool:
        """Apply `changes` to the best graph so far if they improve the measure, and return whether they do."""
        result = self.evaluate_changes(changes, self.best_result)
        if result.score > self.best_result.score + _MIN_IMPROVEMENT:
            self.best_result = result
            return True
        return False

    def evaluate_changes(self, changes: ParentsByChild, baseline: HoldoutResult | None = None) -> HoldoutResult:
        """Evaluate the graph of `baseline`, by default the empty one, with the families in `changes` replaced."""
        if baseline is None:
            baseline = self._empty_result
        potentials = dict(baseline.potentials)
        affected_classes: set[int] = set()
        for child, parents in changes.items():
            old_parents = baseline.families.get(child)
            if parents == old_parents:
                continue
            if old_parents is not None:
                affected_classes.update(self._multiply_factor(potentials, child, old_parents, power=-1))
            affected_classes.update(self._multiply_factor(potentials, child, parents, power=1))

        families = baseline.families | changes
        if not affected_classes or len(baseline.predictions) == 0:
            return baseline._replace(families=families)
        predictions, marginals = self._predict_components(potentials, affected_classes, baseline)
        return HoldoutResult(families, potentials, predictions, marginals, self._compute_score(predictions, marginals))

    def _multiply_factor(
        self, potentials: dict[Scope, HoldoutPotential], child: int, parents: Scope, power: int
    ) -> Scope:
        """Multiply the factor of `child` and `parents` into `potentials`, and return its scope.

        A `power` of -1 divides the factor out instead.
        """
        scope, log_factors = self._get_factor(child, parents)
        if not scope:
            return scope
        factor_count, log_values = potentials.pop(scope, (0, 0))
        if factor_count + power > 0:
            potentials[scope] = HoldoutPotential(factor_count + power, log_values + power * log_factors)
        return scope

    def _predict_components(
        self, potentials: dict[Scope, HoldoutPotential], affected_classes: set[int], baseline: HoldoutResult
    ) -> tuple[I32x2, list[F64x2]]:
        """Return the predictions and the marginals, solving only the components that hold `affected_classes`."""
        components = find_components(self.sample.classes.tolist(), potentials)
        classes = sorted(
            member for component in components if not affected_classes.isdisjoint(component) for member in component
        )
        scopes = tuple(sorted(scope for scope in potentials if scope[0] in classes))
        solver = self._get_solver(tuple(classes), scopes)
        compute_marginals = self.measure.prediction_type == "marginals"
        log_potentials = np.hstack([potentials[scope].log_values for scope in scopes])
        result = solver.solve(log_potentials, compute_marginals=compute_marginals)
        cell_count = int(solver.junction_tree.clique_offsets[-1])
        self.graph.budget.record_work(_WORK_PER_TRIAL + _WORK_PER_CELL * len(baseline.predictions) * cell_count)

        class_indices = self.sample.position[classes]
        predictions = baseline.predictions.copy()
        predictions[:, class_indices] = result.map_labels
        marginals = list(baseline.marginals)
        if compute_marginals:
            for i, class_index in enumerate(class_indices):
                marginals[class_index] = result.beliefs[:, solver.value_offsets[i] : solver.value_offsets[i + 1]]
        return predictions, marginals

    def _compute_score(self, predictions: I32x2, marginals: list[F64x2]) -> float:
        """Return the measure of `predictions` and `marginals`, negated if it is a loss.

        Mean accuracy breaks ties, because with many classes one arc rarely makes a whole label vector correct.
        """
        batch = self.prediction_batch._replace(y_pred=predictions, marginals=marginals)
        sign = 1 if self.measure.bigger_is_better else -1
        tie_breaker = metrics.MeanAccuracy().score_rows(batch).mean() / (1 + len(predictions))  # less than one row
        return sign * self.measure.score_batch(batch) + tie_breaker

    def _compute_factor(self, child: int, parents: Scope) -> tuple[Scope, Any]:
        """Return the scope of the family of `child` and `parents`, and its log factors by test row.

        A family without classes does not affect any prediction, so it has no factors.
        """
        family = FamilyEstimator(self.sample, child, parents)
        if not family.scope:
            return (), None
        self.graph.budget.record_work(len(self.folds) * (_WORK_PER_TRIAL // 4 + _WORK_PER_CELL * self.sample.rows))
        if 0 < len(family.features) <= 2 and self._has_density[family.features].all():
            return family.scope, np.vstack(self._compute_log_densities(family))
        log_factors = [
            family.compute_log_factors(family.compute_counts(train), test, self.graph.learner.smoothing)
            for train, test in self._fold_states
        ]
        return family.scope, np.vstack(log_factors)

    def _compute_log_densities(self, family: FamilyEstimator) -> list[F64x2]:
        """Return each fold's log densities for `family`, a numeric feature with at most one numeric parent."""
        *numeric_parents, child = family.features
        values = self._get_standardized_values(child)
        if numeric_parents:
            parent_values = self._get_standardized_values(numeric_parents[0])
        else:
            parent_values = np.zeros(self.sample.rows)
        configurations = family.encode_configurations(family.scope, self.sample.states)
        configuration_count = family.count_configurations(family.scope)
        return [
            compute_gaussian_log_factors(
                values, parent_values, configurations, configuration_count, fold.train, fold.test
            )
            for fold in self.folds
        ]

    def _build_solver(self, classes: Scope, scopes: tuple[Scope, ...]) -> JunctionTreeSolver:
        return JunctionTreeSolver({variable_id: int(self.sample.size[variable_id]) for variable_id in classes}, scopes)


def make_folds(sample: Sample, seed: int, row_indices: I64 | None = None, fold_count: int = 4) -> list[Fold]:
    """Split `row_indices`, by default all rows of `sample`, into `fold_count` folds that hold out labelled rows.

    A large sample gets fewer folds, so that at most `MAX_TEST_ROWS` rows are held out in total.
    """
    if row_indices is None:
        row_indices = np.arange(sample.rows)
    row_indices = np.random.default_rng(seed).permutation(row_indices)
    has_label = (sample.states[sample.classes][:, row_indices] >= 0).any(axis=0)
    labelled_rows = row_indices[has_label]
    fold_size = max(1, math.ceil(len(labelled_rows) / fold_count))
    held_out = labelled_rows[:MAX_TEST_ROWS]
    test_sets = np.split(held_out, range(fold_size, len(held_out), fold_size))
    return [Fold(np.setdiff1d(row_indices, test), np.sort(test)) for test in test_sets]
