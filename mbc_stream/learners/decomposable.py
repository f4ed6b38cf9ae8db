"""A wrapper for class-bridge decomposable networks, whose components share no children."""

from __future__ import annotations

import functools
import itertools
from typing import ClassVar

import numpy as np

from ..native import I64, I64x2
from ..network import Structure
from ..search.arcs import Arc, to_arc_array
from ..search.graph import Graph
from ..search.holdout import Holdout
from ..search.parallel import parallel_map
from .base import WrapperLearner, options

_NO_COMPONENT = -1


@options
class Decomposable(WrapperLearner):
    """A class-bridge decomposable network, whose components predict independently. A wrapper builds it in three phases.

    1. Each class gets a selective naive Bayes, evaluated on that class alone. A feature that several classes select
       is assigned to the class that it depends on most.
    2. Arcs between features are added.
    3. Two components are merged by an arc between their classes, for as long as that improves the measure. After each
       merge, the other arcs of the new component are searched again.

    Parameters
    ----------
    min_components
        Merging stops when this many components are left.

    Examples
    --------
    >>> from mbc_stream import MBC, datasets, learners
    >>> X, Y = datasets.random_network(classes=4, features=8, seed=1).sample(1000, seed=1)
    >>> network = MBC(learners.Decomposable(min_components=3)).fit(X, Y).network
    >>> sorted(sorted(component) for component in network.components)
    [['c0', 'c1'], ['c2'], ['c3']]

    References
    ----------
    Borchani, Bielza and Larrañaga (2010). Learning CB-decomposable multi-dimensional Bayesian network classifiers. 5th
    European Workshop on Probabilistic Graphical Models.
    """

    is_gaussian: ClassVar[bool] = False
    min_components: int = 2

    def grow(self, graph: Graph) -> Structure:
        selections = parallel_map(functools.partial(self._select_features, graph), graph.classes, graph.n_jobs)
        selected = to_arc_array(list(itertools.chain.from_iterable(selections)))
        graph.add_arcs(graph.select_strongest_arcs(selected, 1))

        holdout = Holdout(graph, self.measure, is_gaussian=self.is_gaussian)
        graph.climb(self.select_feature_arcs(graph, graph.bridged_features), holdout)

        self._merge_components(graph, holdout)
        return graph.to_structure(is_gaussian=self.is_gaussian)

    def _select_features(self, graph: Graph, class_id: int) -> list[Arc]:
        """Return the arcs of the selective naive Bayes of `class_id`."""
        if not graph.budget.has_time_left("features of %r", graph.sample.names[class_id]):
            return []
        class_graph = graph.create_empty()
        required_by_others = [
            feature for feature in class_graph.bridged_features if class_id not in class_graph.get_parents(feature)
        ]
        arcs = self.select_bridge_arcs(class_graph, [class_id])
        arcs = arcs[~np.isin(arcs[:, 1], required_by_others)]
        class_graph.climb(arcs, Holdout(class_graph, self.measure, classes=[class_id], is_gaussian=self.is_gaussian))
        return [
            (class_id, feature)
            for feature in class_graph.bridged_features
            if class_id in class_graph.get_parents(feature)
        ]

    def _merge_components(self, graph: Graph, holdout: Holdout) -> None:
        bridge = self.select_bridge_arcs(graph)
        class_arcs = self.select_class_arcs(graph)
        while len(graph.components) > self.min_components:
            previous_components = graph.components
            component_ids = _label_components(graph)
            joins_components = component_ids[class_arcs[:, 0]] != component_ids[class_arcs[:, 1]]
            if graph.climb(class_arcs[joins_components], holdout, max_moves=1) == 0:
                return
            for classes in graph.components:
                if classes not in previous_components and graph.budget.has_work_left:
                    self._search_component(graph, holdout, classes, bridge)

    def _search_component(self, graph: Graph, holdout: Holdout, classes: list[int], bridge: I64x2) -> None:
        """Search the `bridge` arcs and the feature arcs of the component `classes`, without joining it to others."""
        is_from_inside = np.isin(bridge[:, 0], classes)
        is_available = np.isin(_label_components(graph)[bridge[:, 1]], (_NO_COMPONENT, classes[0]))
        graph.climb(bridge[is_from_inside & is_available], holdout)
        features = [feature for feature in graph.bridged_features if graph.get_class_parents(feature)[0] in classes]
        graph.climb(self.select_feature_arcs(graph, features), holdout)


def _label_components(graph: Graph) -> I64:
    """Return each variable's component id, which is its component's first class, or _NO_COMPONENT if it has none."""
    component_ids = np.full(len(graph.sample.size), _NO_COMPONENT)
    for classes in graph.components:
        component_ids[classes] = classes[0]
    for feature in graph.bridged_features:
        component_ids[feature] = component_ids[graph.get_class_parents(feature)[0]]
    return component_ids
