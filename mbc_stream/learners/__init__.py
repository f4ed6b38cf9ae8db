"""Structure learners for MBCs, one algorithm per module. Each works in `fit` and re-learns in a stream.

The package also exports the base classes and helpers for writing a learner. The algorithms that the learners share are
in `mbc_stream.search`.
"""

from ..network import Structure
from ..preprocessing.feature_extraction import Projection
from ..preprocessing.sample import Sample
from ..search.arcs import among, between, forward
from ..search.graph import Graph
from ..search.holdout import Holdout
from .base import GraphLearner, Learner, options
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
from .registry import NAMES, named
from .superparents import Superparents
from .tree_tree import TreeTree
from .wrapper import Wrapper

__all__ = [
    "CFS",
    "NAMES",
    "BranchAndBound",
    "Crowd",
    "Decomposable",
    "DependenceCoefficients",
    "Filter",
    "FilterThenWrapper",
    "ForestEmpty",
    "GaussianDecomposable",
    "GeneticPCA",
    "Graph",
    "GraphLearner",
    "HillClimb",
    "Hiton",
    "Holdout",
    "Hybrid",
    "KDependence",
    "KolmogorovSmirnov",
    "Learner",
    "MBCTree",
    "NaiveBayes",
    "OrderSearch",
    "PValues",
    "Pareto",
    "Polytrees",
    "Projection",
    "Sample",
    "Structure",
    "Superparents",
    "TreeTree",
    "Wrapper",
    "among",
    "between",
    "forward",
    "named",
    "options",
]
