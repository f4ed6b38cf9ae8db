"""Random MBCs, and random changes to them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..native import F64
from ..network import Network
from ..preprocessing.values import Name
from .base import check_minimum

_DIRICHLET_CONCENTRATION = 0.5  # of the distribution that tables are sampled from. Below 1, it favors skewed tables.
_UNIFORM_WEIGHT = 0.02  # Each distribution is mixed with the uniform one, so that no state is nearly impossible.
_CLASS_WINDOW_SIZE = 5  # A feature chooses its class parents among this many consecutive classes.


def random_network(
    classes: int = 5, features: int = 10, class_values: int = 3, feature_values: int = 2, seed: Any = None
) -> Network:
    """Generate a random MBC with classes c0, c1, ... and features x0, x1, ..., whose states are "v0", "v1", ...

    A class has up to two classes as parents. A feature has one or two classes and up to one feature.

    Parameters
    ----------
    classes, features
        The number of classes and of features.
    class_values, feature_values
        The number of states of each class and of each feature.
    seed
        Anything that `numpy.random.default_rng` accepts.

    Returns
    -------
    Network
        The network, with random tables.

    Examples
    --------
    >>> random_network(classes=2, features=3, seed=0).features
    ('x0', 'x1', 'x2')
    """
    check_minimum("classes", classes, 1)
    check_minimum("features", features, 0)
    check_minimum("class_values", class_values, 2)
    check_minimum("feature_values", feature_values, 2)
    class_sizes = {f"c{i}": class_values for i in range(classes)}
    sizes = class_sizes | {f"x{i}": feature_values for i in range(features)}
    states: dict[Name, Any] = {name: [f"v{i}" for i in range(size)] for name, size in sizes.items()}
    uniform_tables: dict[Name, Any] = {name: np.full(size, 1 / size) for name, size in sizes.items()}
    empty_network = Network(list(class_sizes), states, {}, uniform_tables)
    return resample_nodes(empty_network, states, np.random.default_rng(seed), with_parents=True)


def resample_nodes(network: Network, nodes: Iterable[Name], rng: np.random.Generator, with_parents: bool) -> Network:
    """Return a copy of `network` in which `nodes` have new random tables, and new parents if `with_parents` is true.

    A new parent precedes its child in the topological order, or is a class of a feature in an MBC, so it closes no
    cycle.
    """
    classes = [name for name in network.topological_order if name in network.classes]
    features = [name for name in network.topological_order if name not in network.classes]
    is_mbc = all(parent in network.classes for name in classes for parent in network.parents[name])

    def sample_parents(name: Name) -> tuple[Name, ...]:
        if not is_mbc:
            return _sample_subset(_get_predecessors(name, network.topological_order), 1, 2, rng)
        if name in classes:
            return _sample_subset(_get_predecessors(name, classes), 0, 2, rng)
        class_parents = _sample_subset(_sample_class_window(classes, rng), 1, 2, rng)
        feature_parents = _sample_subset(_get_predecessors(name, features), 0, 1, rng)
        return class_parents + feature_parents

    parents = dict(network.parents)
    tables = dict(network.tables)
    for name in nodes:
        if with_parents:
            parents[name] = sample_parents(name)
        parent_sizes = [len(network.states[parent]) for parent in parents[name]]
        tables[name] = _sample_table(parent_sizes, len(network.states[name]), rng)
    return Network(network.classes, network.states, parents, tables, strict=is_mbc)


def _sample_table(parent_sizes: list[int], state_count: int, rng: np.random.Generator) -> F64:
    table = rng.dirichlet(np.full(state_count, _DIRICHLET_CONCENTRATION), parent_sizes)
    return (1 - _UNIFORM_WEIGHT) * table + _UNIFORM_WEIGHT / state_count


def _get_predecessors(name: Name, names: Sequence[Name]) -> Sequence[Name]:
    return names[: names.index(name)]


def _sample_class_window(classes: Sequence[Name], rng: np.random.Generator) -> Sequence[Name]:
    """Return a random run of consecutive `classes`. Joining arbitrary pairs would make a large network intractable."""
    start = int(rng.integers(max(1, len(classes) - _CLASS_WINDOW_SIZE + 1)))
    return classes[start : start + _CLASS_WINDOW_SIZE]


def _sample_subset(names: Sequence[Name], min_count: int, max_count: int, rng: np.random.Generator) -> tuple[Name, ...]:
    """Return between `min_count` and `max_count` random `names`, or all of them if there are fewer."""
    shuffled = rng.permutation(len(names))
    count = rng.integers(min_count, max_count + 1)
    return tuple(names[i] for i in shuffled[:count])
