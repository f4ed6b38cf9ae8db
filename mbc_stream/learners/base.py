"""The interface between the model and a structure learner, and the base classes of the built-in learners."""

from __future__ import annotations

import abc
import dataclasses
import functools
import inspect
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform, get_type_hints

import numpy as np
from numpy.typing import NDArray
from river import base

from .. import metrics
from ..native import I64x2
from ..network import Structure
from ..network.count_tables import DEFAULT_SMOOTHING
from ..preprocessing.feature_extraction import Projection
from ..preprocessing.sample import Sample
from ..search.arcs import Arc, among, between
from ..search.budget import SearchBudget
from ..search.constraints import NamedArcs, check_constraints, resolve_arc_constraints
from ..search.graph import Graph
from ..search.parameters import MIN_SMOOTHING
from ..search.search_state import SearchState
from .option_validation import Bounds, check_options

__all__ = ["MIN_SMOOTHING", "Learner", "options", "to_river_params"]
LearnerT = TypeVar("LearnerT")
_WORK_PER_MILLISECOND = 1e6
_MAX_CLASS_CANDIDATES = 5  # the number of classes that a wrapper tries as parents of a class
_MAX_FEATURE_CANDIDATES = 3  # the number of features that a wrapper tries as parents of a feature
_COUNT_BOUNDS = (0, 1 << 20)
OPTION_BOUNDS: dict[str, Bounds] = {  # Any other numeric option must be from 1 to 2^20.
    "alpha": (1e-300, 0.25),
    "em_rounds": _COUNT_BOUNDS,
    "k": _COUNT_BOUNDS,
    "max_bridged": _COUNT_BOUNDS,
    "max_clique": (1, 20),
    "max_depth": _COUNT_BOUNDS,
    "max_given": _COUNT_BOUNDS,
    "max_parents": (1, 20),
    "max_table": (1, 1 << 24),
    "max_treewidth": (1, 19),
    "min_gain": (0, 1),
    "n_jobs": (-1024, 1024),
    "population": (4, 10_000),
    "prior_rows": (1e-6, 1e6),
    "restarts": _COUNT_BOUNDS,
    "seed": (0, 1 << 63),
    "share": (0.001, 1),
    "smoothing": (0, 1e6),
    "stream_budget": (0, 1e9),
    "threshold": (0, 10),
    "time_budget": (0, 1e9),
}


class Learner(base.Base, abc.ABC):
    """The base class of structure learners.

    A learner only chooses graphs. The model estimates their tables, monitors them for drift and predicts from them. A
    subclass must implement `learn`. A learner keeps no state between calls: its instance attributes are its options,
    which are saved with the model. The built-in learners accept the attributes below as options.

    Attributes
    ----------
    max_table
        The maximum number of cells in a node's table. A node is re-learned when new categories take it past this.
    max_clique_cells
        The maximum number of value combinations in a clique of classes. Exceeding it also triggers re-learning.
    max_clique
        The maximum number of classes in a clique.
    required, forbidden
        Lists of (parent, child) names. `resolve_constraints` converts them to variable ids.
    smoothing
        The Dirichlet pseudo-count per state that shrinks a table towards its node's marginal. 0 gives maximum
        likelihood.

    Examples
    --------
    >>> from mbc_stream import MBC, learners
    >>> class NoArcs(learners.Learner):
    ...     def learn(self, sample):
    ...         return learners.Structure.empty(len(sample.size))
    >>> len(MBC(NoArcs()).fit({"x": ["a", "b"]}, {"c": ["a", "b"]}).arcs)
    0
    """

    max_table: int = 16_384
    max_clique_cells: int = 1024
    max_clique: int = 20
    required: NamedArcs | None = None
    forbidden: NamedArcs | None = None
    smoothing: float = DEFAULT_SMOOTHING
    # True if any node may have any parents, so that `relearn` needs only the neighborhood of the marked nodes.
    supports_local_relearning: ClassVar[bool] = False
    supports_annotators: ClassVar[bool] = False  # whether it reads `sample.votes`

    @abc.abstractmethod
    def learn(self, sample: Sample) -> Structure:
        """Learn a structure from scratch.

        Parameters
        ----------
        sample
            The rows to learn from.

        Returns
        -------
        Structure
            One or more acyclic graphs, in which classes have only classes as parents.
        """

    def relearn(
        self, sample: Sample, structure: Structure, nodes: NDArray[np.bool_], classes: NDArray[np.bool_]
    ) -> Structure:
        """Update a structure after a drift.

        The default implementation calls `learn`, so that the result stays in the graph family of a learner that cannot
        work locally.

        Parameters
        ----------
        sample
            The recent rows. Each variable's current concept begins at `sample.start_row[variable_id]`.
        structure
            The current structure.
        nodes
            A mask by variable id of the nodes whose parents are to be learned again.
        classes
            A mask by variable id of the classes whose Markov blankets may gain members.

        Returns
        -------
        Structure
            The updated structure.
        """
        return self.learn(sample)

    def derive(self, sample: Sample) -> Projection | None:
        """Compute derived features, such as principal components.

        The model calls this before it learns the whole network. The next sample contains the derived features,
        discretized like any other feature.

        Parameters
        ----------
        sample
            The rows to compute the projection from.

        Returns
        -------
        Projection or None
            The projection that replaces the current one, or None to keep the current one.
        """
        return None

    def resolve_constraints(self, sample: Sample) -> tuple[list[Arc], list[Arc]]:
        """Return the required and the forbidden arcs as pairs of the variable ids of `sample`.

        In a stream, an arc is skipped until both of its variables have appeared.
        """
        return resolve_arc_constraints(sample, self.required or (), self.forbidden or ())

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the options by name, so that scikit-learn can search over parameters such as `learner__k`."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **changes: Any) -> Self:
        """Validate and apply the options in `changes`, and return the learner."""
        validated_learner = type(self)(**(self.get_params() | changes))
        vars(self).update(vars(validated_learner))
        return self

    def _get_params(self) -> dict[str, Any]:
        return to_river_params(super()._get_params())


@dataclass_transform(kw_only_default=True)
def options(cls: type[LearnerT]) -> type[LearnerT]:
    """Turn the annotated attributes of the learner class `cls` into keyword options, after the inherited ones.

    Examples
    --------
    >>> from mbc_stream import learners
    >>> @learners.options
    ... class Shallow(learners.Filter):
    ...     depth: int = 1
    >>> Shallow(depth=2, max_parents=3).depth
    2
    """
    return dataclasses.dataclass(cls, kw_only=True, repr=False, eq=False)


@options
class GraphLearner(Learner):
    """The base class of learners that build one `Graph`. A subclass must implement `grow`.

    Its options are the attributes of `Learner` and the following.

    Parameters
    ----------
    max_parents
        The maximum number of parents of a node.
    max_features
        The maximum number of features that get arcs. The features most relevant to the classes are chosen.
    seed
        The seed of all random choices, such as the rows that a wrapper holds out.
    time_budget
        The time in seconds after which a search returns its best graph so far. The result then depends on the machine.
    stream_budget
        The work budget of one re-learning in a stream, in units of about a millisecond, or None for no limit, as in
        `fit`. Work is counted rather than timed, so results are reproducible. Under this budget fewer features may get
        arcs, restarts and generations end early, and a wrapper adds its last arcs by the score alone.
    n_jobs
        The number of joblib workers, for learners with independent tasks. A search with a work budget uses one.

    Examples
    --------
    >>> from mbc_stream import MBC, learners
    >>> class BridgeOnly(learners.GraphLearner):
    ...     def grow(self, graph):
    ...         graph.climb(learners.between(graph.classes, graph.features))
    >>> labels = ["a", "b"] * 100
    >>> sorted(MBC(BridgeOnly()).fit({"x": labels}, {"c": labels}).arcs)
    [('c', 'x')]
    """

    max_parents: int = 4
    max_table: int = 16_384
    max_clique: int = 6
    max_clique_cells: int = 1024
    max_features: int = 500
    required: NamedArcs | None = None
    forbidden: NamedArcs | None = None
    smoothing: float = DEFAULT_SMOOTHING
    seed: int = 0
    time_budget: float | None = None
    stream_budget: float | None = 300.0
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        check_learner(self)

    def learn(self, sample: Sample) -> Structure:
        max_work = math.inf
        if self.stream_budget is not None and not sample.is_full_dataset:
            max_work = _WORK_PER_MILLISECOND * self.stream_budget
        graph = Graph(self, sample, SearchBudget(type(self).__name__, sample, self.time_budget, max_work))
        graph.budget.log_progress("%d classes, %d features", len(graph.classes), len(graph.features))
        if not graph.classes:  # No class varies yet, so there is nothing to predict.
            return graph.to_structure()
        return self.grow(graph) or graph.to_structure()

    @abc.abstractmethod
    def grow(self, graph: Graph) -> Structure | None:
        """Add arcs to a graph.

        Parameters
        ----------
        graph
            The graph to modify. It starts with the required arcs.

        Returns
        -------
        Structure or None
            None to use `graph` as it is, or a structure that holds more, such as several graphs or findings.
        """

    def configure_search(self, search: SearchState) -> None:
        """Tighten the limits of `search`. This is called for each new graph, before any arc is added."""


@options
class SingleCliqueLearner(GraphLearner):
    """The base class of learners whose default limits allow all classes in one clique.

    The time to predict a row is then proportional to the number of label vectors.
    """

    max_parents: int = 20
    max_table: int = 1 << 19
    max_clique: int = 16
    max_clique_cells: int = 1 << 15


@options
class WrapperLearner(GraphLearner):
    """The base class of wrappers, which accept a move if it improves a measure on held-out rows.

    Each move takes a four-fold cross-validation on up to 1,500 rows. That is slow, so only the arcs with the most
    dependent endpoints are candidates.

    Parameters
    ----------
    measure
        A name in `metrics.NAMES` whose measure is computed from predicted values or marginals.
    max_candidates
        The number of features that are tried as children of each class.
    """

    measure: str = "global_accuracy"
    max_candidates: int = 20

    def select_bridge_arcs(self, graph: Graph, classes: Sequence[int] | None = None) -> I64x2:
        """Return the candidate arcs from `classes`, by default all of them, to the features."""
        arcs = between(classes or graph.classes, graph.features)
        return graph.select_strongest_arcs(arcs, self.max_candidates, by_parent=True)

    def select_class_arcs(self, graph: Graph) -> I64x2:
        return graph.select_strongest_arcs(among(graph.classes), _MAX_CLASS_CANDIDATES)

    def select_feature_arcs(self, graph: Graph, children: Sequence[int]) -> I64x2:
        return graph.select_strongest_arcs(between(graph.features, children), _MAX_FEATURE_CANDIDATES)

    def select_candidate_arcs(self, graph: Graph) -> I64x2:
        """Return the candidate arcs of the bridge, the class subgraph and the feature subgraph.

        A feature gets candidate feature parents only if it has a candidate class parent.
        """
        bridge = self.select_bridge_arcs(graph)
        children = np.unique(bridge[:, 1]).tolist()
        return np.vstack([bridge, self.select_class_arcs(graph), self.select_feature_arcs(graph, children)])


def check_learner(learner: Learner) -> None:
    """Raise a ValueError that names the first invalid option of `learner`."""
    # The options that a user's subclass adds are not checked, because OPTION_BOUNDS does not cover them.
    built_in_class = next(cls for cls in type(learner).__mro__ if cls.__module__.startswith("mbc_stream."))
    check_options(learner, _get_annotations(built_in_class), OPTION_BOUNDS)
    if getattr(learner, "n_jobs", None) == 0:
        raise ValueError("n_jobs must not be 0. Pass 1 for one process, or -1 for one process per core.")
    if hasattr(learner, "measure") and metrics.named(learner.measure).prediction_type == "posterior":
        raise ValueError(
            f"measure must be computed from predicted values or marginals, not {learner.measure!r}, which needs the "
            "joint posterior. Choose a measure such as 'global_accuracy' or 'log_loss'."
        )
    check_constraints(learner.required, learner.forbidden)


@functools.cache
def _get_annotations(cls: type) -> dict[str, Any]:
    return get_type_hints(cls)


def to_river_params(params: dict[str, Any]) -> dict[str, Any]:
    """Convert `params` to the form that river's `clone` expects."""
    return {name: _to_river_param(value) for name, value in params.items()}


def _to_river_param(value: Any) -> Any:
    if isinstance(value, base.Base):
        return type(value), value._get_params()
    if type(value) is tuple and not value:  # river looks at a tuple's first item, and fails if there is none.
        return []
    return value
