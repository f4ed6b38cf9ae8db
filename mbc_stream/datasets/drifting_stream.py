"""A stream that is sampled from a sequence of MBCs, which change at known rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from ..config import require_choice, require_range
from ..native import I64
from ..network import Network
from ..preprocessing.values import Name
from .base import CHUNK_ROWS, Columns, SyntheticStream, check_minimum
from .networks import random_network, resample_nodes


class DriftingStream(SyntheticStream):
    """A stream of rows `(x, y)` that are sampled from a sequence of MBCs. Every iteration yields the same rows.

    Parameters
    ----------
    network
        The network of the first concept. None means `random_network(classes, features)`.
    classes, features
        The number of classes and of features, if `network` is None.
    concepts
        The number of consecutive concepts.
    length
        The number of rows per concept.
    changed
        The fraction of the nodes that each drift resamples.
    change
        "structure" resamples the parents and the tables of those nodes, and "parameters" only the tables.
    drift
        "abrupt" switches concepts at once. "gradual" mixes two concepts over the first `width` rows of the later one.
        "recurring" switches at once, alternating between the first two concepts.
    width
        The number of rows in a gradual drift.
    seed
        The random seed.

    Attributes
    ----------
    networks
        The true network of each concept.
    change_points
        The first row of each later concept, and the variables that changed there.

    Examples
    --------
    >>> stream = DriftingStream(concepts=3, length=1000, seed=1)
    >>> len(stream), list(stream.change_points)
    (3000, [1000, 2000])
    """

    def __init__(
        self,
        network: Network | None = None,
        *,
        classes: int = 5,
        features: int = 10,
        concepts: int = 5,
        length: int = 5000,
        changed: float = 0.2,
        change: Literal["structure", "parameters"] = "structure",
        drift: Literal["abrupt", "gradual", "recurring"] = "abrupt",
        width: int = 1000,
        seed: int = 0,
    ) -> None:
        check_minimum("concepts", concepts, 1)
        check_minimum("length", length, 1)
        check_minimum("width", width, 1)
        require_range(float, 0, 1).check("changed", changed)
        require_choice(["structure", "parameters"]).check("change", change)
        require_choice(["abrupt", "gradual", "recurring"]).check("drift", drift)
        self.length = length
        self.seed = seed
        self.width = min(width, length) if drift == "gradual" else 1

        rng = np.random.default_rng([seed, 0])  # The rows have a generator of their own.
        if network is None:
            network = random_network(classes, features, seed=rng)
        self.networks = [network]
        self.change_points: dict[int, set[Name]] = {}
        names = list(network.states)
        changed_count = round(changed * len(names))
        for concept in range(1, concepts):
            if drift == "recurring" and concept > 1:  # The nodes that changed last time change back.
                self.networks.append(self.networks[-2])
            else:
                nodes = [names[i] for i in rng.permutation(len(names))[:changed_count]]
                self.networks.append(resample_nodes(self.networks[-1], nodes, rng, with_parents=change == "structure"))
            if nodes:
                self.change_points[concept * length] = set(nodes)

    def __len__(self) -> int:
        return len(self.networks) * self.length

    def __iter__(self) -> Iterator[tuple[dict[Name, Any], dict[Name, Any]]]:
        for X, Y in self.iter_chunks():
            columns = [column.tolist() for column in (*X.values(), *Y.values())]
            for row in zip(*columns, strict=True):
                x = dict(zip(X, row[: len(X)], strict=True))
                y = dict(zip(Y, row[len(X) :], strict=True))
                yield x, y

    def iter_chunks(self) -> Iterator[tuple[Columns, Columns]]:
        """Yield the stream in the form of `columns`, a few thousand rows at a time."""
        rng = np.random.default_rng([self.seed, 1])
        for concept, network in enumerate(self.networks):
            for start in range(0, self.length, CHUNK_ROWS):
                row_count = min(CHUNK_ROWS, self.length - start)
                yield network.decode_states(self._sample_states(concept, start, row_count, rng))

    def _sample_states(self, concept: int, start: int, row_count: int, rng: np.random.Generator) -> dict[Name, I64]:
        """Sample the states of `row_count` rows of `concept`, beginning at its row `start`."""
        new_states = self.networks[concept].sample_states(row_count, rng)
        if concept == 0 or start + 1 >= self.width:
            return new_states
        # In a gradual drift, the concept's nth row comes from the concept itself with probability n / width.
        old_states = self.networks[concept - 1].sample_states(row_count, rng)
        is_old = rng.random(row_count) * self.width > start + np.arange(1, row_count + 1)
        return {name: np.where(is_old, old_states[name], new_states[name]) for name in new_states}
