"""Required and forbidden arcs: their validation, their resolution to variable ids, and their effect on a search."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..network.bayesian_network import check_class_parents, check_graph, format_arcs
from ..preprocessing.sample import Sample
from ..preprocessing.values import Name, make_unknown_name_error
from .arcs import Arc
from .search_state import SearchState, make_arc_key, toggle_arc

NamedArcs = Collection[Sequence[Name]]  # (parent, child) pairs


def check_constraints(required: Any, forbidden: Any) -> None:
    """Raise a ValueError if `required` or `forbidden` is malformed, if they overlap, or if `required` has a cycle."""
    required = _validate_arc_pairs("required", required)
    forbidden = _validate_arc_pairs("forbidden", forbidden)
    conflicting_arcs = set(required) & set(forbidden)
    if conflicting_arcs:
        raise ValueError(
            f"These arcs are both required and forbidden: {format_arcs(conflicting_arcs)}. Remove each from one list."
        )
    parents: dict[Any, list[Any]] = {name: [] for arc in required for name in arc}
    for parent, child in required:
        parents[child].append(parent)
    check_graph((), parents, parents, is_mbc=False)


def resolve_arc_constraints(sample: Sample, required: NamedArcs, forbidden: NamedArcs) -> tuple[list[Arc], list[Arc]]:
    """Return the `required` and the `forbidden` arcs as pairs of variable ids.

    In a stream, an arc is skipped until both of its variables have appeared. In `fit`, an unknown name is an error.
    """
    id_by_name = {name: variable_id for variable_id, name in enumerate(sample.names) if name is not None}
    node_id_by_name = {name: variable_id for name, variable_id in id_by_name.items() if sample.size[variable_id]}
    if sample.is_full_dataset:
        for name in itertools.chain(*required, *forbidden):
            if name not in id_by_name:
                raise make_unknown_name_error("variable", name, id_by_name)
        for name in itertools.chain(*required):
            if name not in node_id_by_name:
                raise ValueError(
                    f"{name!r} is in a required arc, but is no node of the network because it is empty, an id or a "
                    "monotonic column. Remove the arc from required."
                )

    def select_network_arcs(arcs: NamedArcs) -> list[tuple[Name, Name]]:
        return [(parent, child) for parent, child in arcs if parent in node_id_by_name and child in node_id_by_name]

    def resolve_arcs(arcs: NamedArcs) -> list[Arc]:
        return [(node_id_by_name[parent], node_id_by_name[child]) for parent, child in select_network_arcs(arcs)]

    check_class_parents({sample.names[variable_id] for variable_id in sample.classes}, select_network_arcs(required))
    return resolve_arcs(required), resolve_arcs(forbidden)


def apply_constraints(search: SearchState, required: list[Arc], forbidden: list[Arc]) -> None:
    """Remove the `forbidden` arcs from `search`, add the `required` arcs, and exclude both from later moves."""
    search.fixed_arc_keys = np.sort([make_arc_key(parent, child) for parent, child in required + forbidden])
    for parent, child in forbidden:
        if parent in search.parents[child]:
            toggle_arc(search, parent, child)
    if not _add_arcs(search, required):
        return

    # The existing arcs may be what blocks a required arc, so retry from the empty graph.
    search.parents[:] = -1
    search.parent_counts[:] = 0
    search.is_pruned_graph_stale = True
    rejected_arcs = _add_arcs(search, required)
    if rejected_arcs:
        names = search.score.sample.names
        arc_names = format_arcs((names[parent], names[child]) for parent, child in rejected_arcs)
        raise ValueError(
            f"These required arcs make a node or a clique exceed the learner's limits: {arc_names}. "
            "Require fewer arcs, or raise limits such as max_parents, max_table, max_clique and max_clique_cells."
        )


def _add_arcs(search: SearchState, arcs: list[Arc]) -> list[Arc]:
    """Add `arcs` to `search`, and return those that are illegal."""
    rejected_arcs = []
    for parent, child in arcs:
        if parent not in search.parents[child] and not toggle_arc(search, parent, child):
            rejected_arcs.append((parent, child))
    return rejected_arcs


def _validate_arc_pairs(option_name: str, arcs: Any) -> list[tuple[Name, Name]]:
    if arcs is None:
        return []
    is_list = isinstance(arcs, list | tuple | set | frozenset)
    if not is_list or not all(isinstance(arc, tuple | list) and len(arc) == 2 for arc in arcs):
        raise ValueError(f"{option_name} must be a list of (parent, child) pairs, not {arcs!r}.")
    return list(dict.fromkeys((parent, child) for parent, child in arcs))
