"""The public `Network`, with names, arcs and tables, and the checks that it is a valid MBC within size limits."""

from __future__ import annotations

import functools
import graphlib
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..native import F64, I64
from ..preprocessing.dataframes import decode_categories
from ..preprocessing.values import Name, make_unknown_name_error
from .intervals import get_representative_values
from .plotting import NetworkPlot
from .structure import find_markov_blanket
from .triangulation import fits_clique_limits

_PROBABILITY_SUM_TOLERANCE = 0.02  # of a distribution's sum, since published tables are rounded
_MAX_ARCS_IN_MESSAGE = 20
_DOT_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n", "&": "&amp;"})


class Network:
    """A multi-dimensional Bayesian network classifier. One from `MBC.network` is a snapshot, and is not updated.

    Parameters
    ----------
    classes
        The names of the class nodes. The other nodes are `features`.
    states
        The states of each node. Those of a numeric feature describe its bins.
    parents
        The parents of each node that has any.
    tables
        The probabilities of each node, with one axis for each parent and a last axis for the node.
    strict
        Whether to require an MBC. False allows any Bayesian network, in which features may be parents of classes.

    Examples
    --------
    >>> network = Network(
    ...     classes=["queue"],
    ...     states={"queue": ["billing", "support"], "topic": ["invoice", "crash"]},
    ...     parents={"topic": ["queue"]},
    ...     tables={"queue": [0.5, 0.5], "topic": [[0.8, 0.2], [0.1, 0.9]]},
    ... )
    >>> network.arcs
    [('queue', 'topic')]
    >>> network.markov_blanket("queue")
    {'topic'}
    """

    def __init__(
        self,
        classes: Sequence[Name],
        states: Mapping[Name, Sequence[Any]],
        parents: Mapping[Name, Sequence[Name]],
        tables: Mapping[Name, Any],
        strict: bool = True,
    ) -> None:
        self.classes = tuple(classes)
        self.features = tuple(name for name in states if name not in self.classes)
        self.states = states
        self.parents = {name: tuple(parents.get(name, ())) for name in states}
        check_graph(self.classes, states, parents, is_mbc=strict)
        self.tables: dict[Name, F64] = {
            name: validate_table(name, states, self.parents[name], tables.get(name)) for name in states
        }

    @classmethod
    def from_arcs(
        cls,
        classes: Sequence[Name],
        states: Mapping[Name, Sequence[Any]],
        arcs: Iterable[tuple[Name, Name]],
        tables: Mapping[Name, Any],
    ) -> Network:
        """Create a network from a list of arcs.

        Parameters
        ----------
        classes, states
            The same as for the constructor.
        arcs
            The (parent, child) pairs.
        tables
            The probabilities of each node. The parent axes are in the order of the node's arcs.
        """
        parents: dict[Name, list[Name]] = {}
        for parent, child in arcs:
            parents.setdefault(child, []).append(parent)
        return cls(classes, states, parents, tables)

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes as built-in types and arrays, without the cached properties."""
        return {
            "classes": self.classes,
            "features": self.features,
            "parents": self.parents,
            "tables": self.tables,
            "states": {name: list(values) for name, values in self.states.items()},
        }

    def __repr__(self) -> str:
        return f"<Network of {len(self.classes)} classes, {len(self.features)} features and {len(self.arcs)} arcs>"

    @functools.cached_property
    def arcs(self) -> list[tuple[Name, Name]]:
        """The (parent, child) pairs."""
        return [(parent, child) for child, parents in self.parents.items() for parent in parents]

    @functools.cached_property
    def topological_order(self) -> list[Name]:
        """The nodes, each after its parents."""
        return list(graphlib.TopologicalSorter(self.parents).static_order())

    def sample(self, rows: int, seed: Any = None) -> tuple[dict[Name, Any], dict[Name, Any]]:
        """Draw independent rows from the network.

        Parameters
        ----------
        rows
            The number of rows.
        seed
            A seed or a generator, as for `numpy.random.default_rng`.

        Returns
        -------
        `X, Y`, each a dict of arrays. A state that is an interval is represented by a number in that interval.
        """
        return self.decode_states(self.sample_states(rows, seed))

    def decode_states(self, drawn: Mapping[Name, I64]) -> tuple[dict[Name, Any], dict[Name, Any]]:
        """Convert `drawn`, the result of `sample_states`, to `X, Y`."""
        values = {name: get_representative_values(self.states[name]) for name in self.features}
        X = {name: decode_categories(values[name], drawn[name]) for name in self.features}
        Y = {name: decode_categories(self.states[name], drawn[name]) for name in self.classes}
        return X, Y

    def sample_states(self, rows: int, seed: Any = None) -> dict[Name, I64]:
        """Draw `rows` rows by ancestral sampling, and return the state indices of each node."""
        rng = np.random.default_rng(seed)
        state_indices: dict[Name, I64] = {}
        for name in self.topological_order:
            configurations = tuple(state_indices[parent] for parent in self.parents[name])
            cumulative = self.tables[name].cumsum(axis=-1)[configurations]
            state_indices[name] = (cumulative[..., :-1] <= rng.random((rows, 1))).sum(axis=1)
        return state_indices

    def markov_blanket(self, name: Name) -> set[Name]:
        """Return the parents of the node `name`, its children, and their other parents.

        Given these, the node is independent of the rest of the network. A model also uses evidence outside its network,
        so its best predictor may be absent here: see `MBC.columns`.
        """
        if name not in self.states:
            raise KeyError(f"The network has no variable {name!r}.")
        return find_markov_blanket(self.arcs, name)

    @property
    def family(self) -> str:
        """The most specific types of the class subgraph and of the feature subgraph, such as "tree-DAG".

        The types are empty, tree, forest, polytree and DAG. Features without arcs are excluded.
        """
        features = self._get_connected_nodes().intersection(self.features)
        return f"{self._classify_subgraph(self.classes)}-{self._classify_subgraph(features)}"

    @property
    def pruned_graph(self) -> Any:
        """The moral graph without the features, as a networkx graph. It determines the cost of inference."""
        import networkx

        graph = networkx.empty_graph(self.classes)
        for child, parents in self.parents.items():
            classes = [name for name in (*parents, child) if name in graph]
            graph.add_edges_from(itertools.combinations(classes, 2))
        return graph

    @property
    def components(self) -> list[set[Name]]:
        """The groups of classes that are independent of each other given the features."""
        import networkx

        return list(networkx.connected_components(self.pruned_graph))

    @property
    def treewidth(self) -> int:
        """An upper bound on the treewidth of the pruned graph."""
        from networkx.algorithms.approximation import treewidth_min_degree, treewidth_min_fill_in

        graph = self.pruned_graph
        fill_in_width, _ = treewidth_min_fill_in(graph)
        degree_width, _ = treewidth_min_degree(graph)
        return max(0, int(min(fill_in_width, degree_width)))  # networkx gives -1 for a graph without nodes.

    def to_dot(self) -> str:
        """Return the graph in Graphviz's DOT language, with the classes as boxes."""
        node_ids = {name: node_id for node_id, name in enumerate(self.states)}
        lines = ["digraph {"]
        for name, node_id in node_ids.items():
            label = str(name).translate(_DOT_ESCAPES)
            shape = "box" if name in self.classes else "ellipse"
            lines.append(f'  {node_id} [label="{label}", shape={shape}];')
        for parent, child in self.arcs:
            lines.append(f"  {node_ids[parent]} -> {node_ids[child]};")
        lines.append("}\n")
        return "\n".join(lines)

    def to_svg(self, around: Name | None = None) -> str:
        """Return the graph as SVG, or only the Markov blanket of `around`. Features without arcs are omitted."""
        if around is None:
            visible_nodes = self._get_connected_nodes().union(self.classes)
        else:
            visible_nodes = self.markov_blanket(around) | {around}
        nodes = [name for name in self.states if name in visible_nodes]
        arcs = [arc for arc in self.arcs if visible_nodes.issuperset(arc)]
        return NetworkPlot(nodes, self.classes, arcs).to_svg(highlighted_nodes=[around])

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def _get_connected_nodes(self) -> set[Name]:
        return {name for arc in self.arcs for name in arc}

    def _classify_subgraph(self, nodes: Iterable[Name]) -> str:
        """Return the most specific type of the subgraph that `nodes` induce."""
        import networkx

        graph = networkx.empty_graph(nodes, networkx.DiGraph)
        graph.add_edges_from([(parent, child) for parent, child in self.arcs if parent in graph and child in graph])
        if not graph.edges:
            return "empty"
        if networkx.is_branching(graph):
            return "tree" if networkx.is_weakly_connected(graph) else "forest"
        return "polytree" if networkx.is_forest(graph) else "DAG"


def check_graph(
    classes: Collection[Name], nodes: Collection[Name], parents: Mapping[Name, Sequence[Name]], is_mbc: bool
) -> None:
    """Raise ValueError for an unknown name, a duplicate arc, a cycle or, if `is_mbc`, a feature parent of a class."""
    for name in itertools.chain(classes, parents, *parents.values()):
        if name not in nodes:
            raise make_unknown_name_error("variable", name, nodes)
    for name, parent_names in parents.items():
        if len(set(parent_names)) < len(parent_names):
            raise ValueError(f"{name!r} has a duplicate parent in {list(parent_names)}. List each arc once.")
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise ValueError(f"These arcs form a cycle: {format_arcs(itertools.pairwise(cycle))}.") from None
    if is_mbc:
        check_class_parents(classes, [(parent, name) for name in classes for parent in parents.get(name, ())])


def check_class_parents(classes: Collection[Name], arcs: Iterable[tuple[Name, Name]]) -> None:
    invalid_arcs = [(parent, child) for parent, child in arcs if child in classes and parent not in classes]
    if invalid_arcs:
        raise ValueError(
            f"An MBC allows no arc from a feature to a class. Remove or reverse: {format_arcs(invalid_arcs)}."
        )


def check_size_limits(network: Network, max_table: int, max_clique: int, max_clique_cells: int) -> None:
    """Raise ValueError, with the offending arcs, if `network` exceeds a learner's size limits."""
    for name, table in network.tables.items():
        if table.size > max_table and network.parents[name]:
            arcs = format_arcs((parent, name) for parent in network.parents[name])
            raise ValueError(
                f"These arcs need a table of {table.size:,} cells, more than max_table={max_table}: {arcs}. "
                "Remove some, or raise the learner's max_table."
            )
    invalid_arcs = _find_arcs_exceeding_clique_limits(network, max_clique, max_clique_cells)
    if invalid_arcs:
        raise ValueError(
            f"These arcs need a clique of more than {max_clique} classes or {max_clique_cells:,} cells: "
            f"{format_arcs(invalid_arcs)}. Remove them, or raise the learner's max_clique and max_clique_cells."
        )


def _find_arcs_exceeding_clique_limits(network: Network, max_classes: int, max_cells: int) -> list[tuple[Name, Name]]:
    """Return the arcs from classes into each node whose family exceeds the limits together with the earlier ones."""
    class_indices = {name: index for index, name in enumerate(network.classes)}
    class_sizes = np.array([len(network.states[name]) for name in class_indices])
    max_cells = max(max_cells, int(class_sizes.max()))  # A class alone is always allowed.
    scopes = {
        name: [class_indices[member] for member in (*parents, name) if member in class_indices]
        for name, parents in network.parents.items()
    }
    if fits_clique_limits(class_sizes, scopes.values(), max_classes, max_cells):
        return []

    accepted_scopes: list[list[int]] = []
    invalid_arcs = []
    for name, scope in scopes.items():
        if len(scope) < 2 or fits_clique_limits(class_sizes, [*accepted_scopes, scope], max_classes, max_cells):
            accepted_scopes.append(scope)
        else:
            invalid_arcs += [(parent, name) for parent in network.parents[name] if parent in class_indices]
    return invalid_arcs


def validate_table(
    name: Name, states: Mapping[Name, Sequence[Any]], parents: Sequence[Name], probabilities: Any
) -> F64:
    """Return `probabilities` as the table of the node `name`, with each distribution normalized to sum to 1."""
    if len(states[name]) == 0 or len(set(states[name])) < len(states[name]):
        raise ValueError(f"{name!r} needs at least one state, and none twice, got {list(states[name])[:20]}.")
    table = np.asarray(probabilities, float)
    shape = tuple(len(states[member]) for member in (*parents, name))
    if table.shape != shape:
        raise ValueError(
            f"{name!r} needs a table of shape {shape}, for its parents {list(parents)} and itself, got {table.shape}."
        )
    sums = table.sum(axis=-1, keepdims=True)
    errors = abs(sums - 1)
    if not ((table >= 0).all() and (errors <= _PROBABILITY_SUM_TOLERANCE).all()):
        raise ValueError(f"The table of {name!r} must hold probabilities that sum to 1 along its last axis.")
    if (errors < 1e-12).all():  # Dividing would change the last bits of a table that is already right.
        return table
    return table / sums


def format_arcs(arcs: Iterable[tuple[Name, Name]]) -> str:
    """Format `arcs` for an error message, truncated to `_MAX_ARCS_IN_MESSAGE`."""
    texts = [f"{parent} -> {child}" for parent, child in arcs]
    text = ", ".join(texts[:_MAX_ARCS_IN_MESSAGE])
    if len(texts) > _MAX_ARCS_IN_MESSAGE:
        return f"{text} and {len(texts) - _MAX_ARCS_IN_MESSAGE} more"
    return text
