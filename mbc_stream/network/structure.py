"""`Structure`, the graphs that a learner returns, with its validation and serialization."""

from __future__ import annotations

import dataclasses
import functools
import graphlib
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..native import I32, I32x2, Mask, entry_point
from ..preprocessing.schema import Schema
from ..serialization.state_reader import StateReader
from .triangulation import MAX_CLIQUE_SIZE, fits_clique_limits

Node = TypeVar("Node", bound=Hashable)
_MAX_CLIQUE_CELLS = 1 << 24
_PICKLED_FIELDS = ("parents", "shares", "gates", "is_gaussian", "findings")


@dataclasses.dataclass(frozen=True)
class Structure:
    """One or several MBC graphs over variable ids.

    Each node of each graph gives a factor over classes. The model multiplies all factors, each raised to its graph's
    weight in `shares`. A class has only classes as parents.

    With `gates`, the graphs form a decision tree instead, whose root is the first graph. The gate of each further graph
    names an earlier graph, a feature and a state, and selects the rows of that earlier graph in which the feature has
    that state. A row is predicted by the deepest graph that it reaches.

    The methods take and return sets of variables as masks: arrays with a bool for each variable.
    """

    parents: NDArray[np.int32]  # by graph and variable: its parents, followed by -1 as padding
    shares: tuple[float, ...] = (1.0,)  # by graph: its weight
    gates: tuple[tuple[int, int, int], ...] = ()  # by graph after the first
    is_gaussian: bool = False  # A numeric feature then predicts by a normal density, linear in one numeric parent.
    findings: Mapping[str, Any] | None = None  # diagnostics from the learner, as built-in types
    # The model consumes the next two fields once, and does not save them.
    # By node: counts to add, over its sorted parents and itself.
    expected_counts: Mapping[int, NDArray[Any]] | None = None
    labels: NDArray[np.int32] | None = None  # by row and class: the labels that `fit` uses in place of annotator votes

    @classmethod
    def empty(cls, variables: int) -> Structure:
        """Return one graph without arcs over `variables` variables."""
        return cls(np.full((1, variables, 1), -1, np.int32))

    @property
    def primary_graph(self) -> Structure:
        """The first graph, which is the one that is displayed and monitored for drift."""
        return self if len(self.parents) == 1 else Structure(self.parents[:1])

    @functools.cached_property
    def parent_matrix(self) -> I32x2:
        """`parents` for kernels: the graphs are concatenated along the first axis."""
        return np.ascontiguousarray(self.parents, np.int32).reshape(-1, self.parents.shape[2])

    @functools.cached_property
    def arcs(self) -> set[tuple[int, int]]:
        """The (parent, child) pairs of all graphs."""
        is_arc = self.parents >= 0
        _, children, _ = is_arc.nonzero()
        return set(zip(self.parents[is_arc].tolist(), children.tolist(), strict=True))

    @functools.cached_property
    def has_arcs(self) -> Mask:
        """The variables that have a parent or a child in any graph."""
        all_nodes = ~np.zeros(self.parents.shape[1], bool)
        return self.get_family_mask(self.get_children_mask(all_nodes))

    def get_parents(self, node: int) -> list[int]:
        """Return the parents of `node` in the first graph, in ascending order."""
        return sorted(parent for parent in self.parents[0, node].tolist() if parent >= 0)

    def get_children_mask(self, nodes: Mask) -> Mask:
        """Return the children of `nodes`."""
        children = np.zeros(self.parents.shape[1], bool)
        _mark_children(self.parent_matrix, nodes, children)
        return children

    def get_family_mask(self, children: Mask) -> Mask:
        """Return `children` and their parents."""
        members = children.copy()
        _mark_parents(self.parent_matrix, self.parents.shape[1], children, members)
        return members

    def get_blanket_mask(self, nodes: Mask) -> Mask:
        """Return `nodes` and their Markov blankets."""
        return self.get_family_mask(nodes | self.get_children_mask(nodes))

    def get_ancestral_mask(self, nodes: Mask) -> Mask:
        """Return `nodes` and their ancestors."""
        while np.count_nonzero((expanded := self.get_family_mask(nodes)) != nodes):
            nodes = expanded
        return nodes

    def with_parents(self, node: int, parents: Sequence[int]) -> Structure:
        """Return a copy of the first graph in which `node` has `parents`."""
        extra_width = max(0, len(parents) - self.parents.shape[2])
        graph = np.pad(self.parents[:1], [(0, 0), (0, 0), (0, extra_width)], constant_values=-1)
        graph[0, node] = -1
        graph[0, node, : len(parents)] = parents
        return Structure(graph)

    def without_parents(self, nodes: Mask) -> Structure:
        """Return a copy without the arcs into `nodes`."""
        return dataclasses.replace(self, parents=np.where(nodes[:, None], -1, self.parents))

    def restrict_to(self, is_kept: Mask) -> Structure:
        """Return the graphs with only the arcs between the variables in `is_kept`. A longer mask adds variables."""
        graph_count, variable_count, width = self.parents.shape
        if variable_count == len(is_kept) and not np.count_nonzero(self.has_arcs & ~is_kept):
            return self
        is_arc_kept = is_kept[self.parents] & is_kept[:variable_count, None]
        parents = np.full((graph_count, len(is_kept), width), -1, np.int32)
        parents[:, :variable_count] = np.where(is_arc_kept, self.parents, -1)
        padding_last = np.sort(parents)[..., ::-1].copy()
        return dataclasses.replace(self, parents=padding_last)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PICKLED_FIELDS}


def find_markov_blanket(arcs: Collection[tuple[Node, Node]], node: Node) -> set[Node]:
    """Return the parents of `node`, its children, and their other parents."""
    children = {child for parent, child in arcs if parent == node}
    parents = {parent for parent, child in arcs if child == node or child in children}
    return (children | parents) - {node}


def check_structure(
    structure: Structure, class_indices: I32, state_counts: I32, class_ids: I32, max_cells: int
) -> None:
    """Raise ValueError unless each graph is an MBC over these variables, and its tables and cliques fit in memory.

    A structure from a file or from a user's learner must pass this before any table is built on it.
    """
    parents = structure.parents
    graph_count = len(structure.shares)
    has_shape = parents.ndim == 3 and parents.shape[:2] == (graph_count, len(state_counts)) and parents.size > 0
    _require(has_shape, "needs parents by graph, variable and parent")
    _require(all(0 <= weight <= 1e6 for weight in structure.shares), "has a weight in shares that is not from 0 to 1e6")
    is_arc = parents >= 0
    _require(parents.min() >= -1 and parents.max() < len(state_counts), "has a parent that is no variable")
    _require((is_arc[..., 1:] <= is_arc[..., :-1]).all(), "has a parent after the padding")
    _require(len(structure.gates) in (0, graph_count - 1), "needs a gate for each graph after the first")
    for graph, (parent_graph, feature, _) in enumerate(structure.gates, 1):
        _require(0 <= parent_graph < graph and 0 <= feature < len(state_counts), "has a gate out of range")
    cell_counts = np.where(is_arc, state_counts[parents], 1.0).prod(axis=2) * state_counts
    _require(cell_counts[is_arc[..., 0]].sum() <= max_cells, "has tables that are too large")
    scopes = [scope for graph in parents for scope in _validate_families(graph, class_indices.tolist())]
    fits = fits_clique_limits(state_counts[class_ids], scopes, MAX_CLIQUE_SIZE, _MAX_CLIQUE_CELLS)
    _require(fits, "has a clique with too many classes or cells")


def serialize_structure(structure: Structure) -> dict[str, Any]:
    return {
        "parents": structure.parents,
        "shares": np.array(structure.shares, float),
        "gates": np.array(structure.gates, np.int64).reshape(-1, 3),
        "is_gaussian": bool(structure.is_gaussian),
        "findings": dict(structure.findings or {}),
    }


def deserialize_structure(reader: StateReader, schema: Schema, state_counts: I32, max_cells: int) -> Structure:
    """Read and validate a structure whose tables have at most `max_cells` cells in total."""
    shares = reader.read_float_array("shares", [None])
    parents = reader.read_int_array("parents", [None, None, None], -1, schema.capacity)
    gates = reader.read_int_array("gates", [None, 3], high=schema.capacity + 1000)
    structure = Structure(
        parents.astype(np.int32),
        tuple(shares.tolist()),
        tuple((parent_graph, feature, state) for parent_graph, feature, state in gates.tolist()),
        reader.read_value("is_gaussian", bool),
        reader.read_value("findings", dict) or None,
    )
    check_structure(structure, schema.class_index, state_counts, schema.class_ids, max_cells)
    return structure


@entry_point
def _mark_children(parents: I32x2, nodes: Mask, children: Mask) -> None:
    for index in range(len(parents)):
        for i in range(parents.shape[1]):
            if parents[index, i] >= 0 and nodes[parents[index, i]]:
                children[index % len(children)] = True


@entry_point
def _mark_parents(parents: I32x2, variable_count: int, children: Mask, members: Mask) -> None:
    for index in range(len(parents)):
        for i in range(parents.shape[1]):
            if parents[index, i] >= 0 and children[index % variable_count]:
                members[parents[index, i]] = True


def _validate_families(parents: Any, class_indices: list[int]) -> list[list[int]]:
    """Check the families of one graph, and return the class indices in each."""
    families = {child: parents[child][parents[child] >= 0].tolist() for child in np.flatnonzero(parents[:, 0] >= 0)}
    try:
        graphlib.TopologicalSorter(families).prepare()
    except graphlib.CycleError:
        _require(False, "has a cycle")
    scopes = []
    for child, parent_ids in families.items():
        scope = [class_indices[member] for member in (*parent_ids, child) if class_indices[member] >= 0]
        _require(len(set(parent_ids)) == len(parent_ids), "has a duplicate arc")
        _require(class_indices[child] < 0 or len(scope) == len(parent_ids) + 1, "has an arc from a feature to a class")
        scopes.append(scope)
    return scopes


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(f"The structure {problem}.")
