"""The registry of learners by name, which the command line uses."""

from __future__ import annotations

import inspect
import json
from typing import Any

from ..preprocessing.values import make_unknown_name_error
from .base import Learner
from .branch_and_bound import BranchAndBound
from .cfs import CFS
from .crowd import Crowd
from .decomposable import Decomposable
from .dependence_coefficients import DependenceCoefficients
from .filter import Filter
from .filter_then_wrapper import FilterThenWrapper
from .forest_empty import ForestEmpty
from .gaussian_decomposable import GaussianDecomposable
from .genetic_pca import GeneticPCA
from .hill_climb import HillClimb
from .hiton import Hiton
from .hybrid import Hybrid
from .k_dependence import KDependence
from .kolmogorov_smirnov import KolmogorovSmirnov
from .mbc_tree import MBCTree
from .naive_bayes import NaiveBayes
from .order_search import OrderSearch
from .p_values import PValues
from .pareto import Pareto
from .polytrees import Polytrees
from .superparents import Superparents
from .tree_tree import TreeTree
from .wrapper import Wrapper

NAMES: dict[str, type[Learner]] = {
    "hiton": Hiton,
    "naive-bayes": NaiveBayes,
    "k-dependence": KDependence,
    "tree-tree": TreeTree,
    "polytrees": Polytrees,
    "filter-then-wrapper": FilterThenWrapper,
    "filter": Filter,
    "wrapper": Wrapper,
    "hybrid": Hybrid,
    "hill-climb": HillClimb,
    "pareto": Pareto,
    "crowd": Crowd,
    "superparents": Superparents,
    "mbc-tree": MBCTree,
    "p-values": PValues,
    "dependence-coefficients": DependenceCoefficients,
    "genetic-pca": GeneticPCA,
    "cfs": CFS,
    "kolmogorov-smirnov": KolmogorovSmirnov,
    "forest-empty": ForestEmpty,
    "decomposable": Decomposable,
    "gaussian-decomposable": GaussianDecomposable,
    "branch-and-bound": BranchAndBound,
    "order-search": OrderSearch,
}


def named(text: str, **options: Any) -> Learner:
    """Create a learner from its name and options.

    Parameters
    ----------
    text
        A key of `NAMES`, optionally followed by a colon and comma-separated `option=value` pairs.
    **options
        Further options. An option in `text` overrides the same one here.

    Returns
    -------
    Learner
        The new learner.

    Examples
    --------
    >>> learner = named("order-search:max_treewidth=2,restarts=0")
    >>> type(learner).__name__, learner.max_treewidth, learner.restarts
    ('OrderSearch', 2, 0)
    """
    name, _, options_text = text.partition(":")
    name = name.strip().lower().replace("_", "-")
    if name not in NAMES:
        raise make_unknown_name_error("learner", name, NAMES)
    options |= _parse_options(options_text)
    parameters = inspect.signature(NAMES[name]).parameters
    for option in options:
        if option not in parameters:
            raise make_unknown_name_error(f"option of {name} named", option, parameters)
    return NAMES[name](**options)


def _parse_options(text: str) -> dict[str, Any]:
    options = {}
    for assignment in text.split(","):
        if assignment.strip():
            option, _, value = assignment.partition("=")
            options[option.strip().replace("-", "_")] = _parse_value(value)
    return options


def _parse_value(text: str) -> Any:
    """Parse `text` as a number, true, false or null, or else return it as a string."""
    try:
        return json.loads(text.lower())
    except ValueError:
        return text.strip()
