"""A decomposable network with normal densities."""

from __future__ import annotations

from typing import ClassVar

from ..search.search_state import SearchState
from .base import options
from .decomposable import Decomposable


@options
class GaussianDecomposable(Decomposable):
    """A variant of `Decomposable` that models numeric features by normal densities instead of bins.

    A feature has at most one feature as parent, and its mean is linear in that parent. Categorical features use tables.

    Examples
    --------
    >>> import numpy as np
    >>> from mbc_stream import MBC, learners
    >>> rng = np.random.default_rng(0)
    >>> label = rng.random(1000) < 0.5
    >>> X = {"x": rng.normal(2 * label, 1)}
    >>> model = MBC(learners.GaussianDecomposable(), discriminative=False).fit(X, {"c": label})

    The posterior changes smoothly with x, not in steps from bin to bin.

    >>> [round(model.predict_proba_one({"x": x})["c"][True], 2) for x in (0.8, 0.9, 1.0, 1.1)]
    [0.39, 0.43, 0.48, 0.52]

    References
    ----------
    Fernandez-Gonzalez, Bielza and Larrañaga (2015). Multidimensional classifiers for neuroanatomical data. ICML
    Workshop on Statistics, Machine Learning and Neuroscience.
    """

    is_gaussian: ClassVar[bool] = True

    def configure_search(self, search: SearchState) -> None:
        search.max_feature_parents = 1
