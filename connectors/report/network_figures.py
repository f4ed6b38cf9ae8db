"""The network figures of the report: the Markov blanket of a class, and the arc changes of an event."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from mbc_stream.network.plotting import GREEN, RED, NetworkPlot, escape_label, group_word_nodes

from ..column_summary import get_source_column
from .markup import format_name_list, render_collapsible
from .trace import ArcSet

if TYPE_CHECKING:
    from mbc_stream import Column, Drift, Network

MAX_DRAWN_NODES = 24  # More would not be legible in one figure.
MAX_LISTED_NODES = 200


def render_markov_blanket(network: Network, name: Any, columns: Mapping[Any, Column], is_open: bool) -> str:
    """Render the blanket of the class `name`. Its neighbours come first, then features by column importance."""
    arcs = network.arcs
    neighbours = {node for arc in arcs if name in arc for node in arc}

    def get_sort_key(node: Any) -> tuple[bool, bool, float, str]:
        column = columns.get(get_source_column(node))
        return node not in neighbours, node not in network.classes, -column.importance if column else 0, str(node)

    blanket = sorted(network.markov_blanket(name), key=get_sort_key)
    family = {name, *(child for parent, child in arcs if parent == name)}
    nodes, blanket_arcs = group_word_nodes([name, *blanket], [arc for arc in arcs if arc[1] in family])
    plot = _build_plot(nodes, network.classes, blanket_arcs)
    body = _render_figures(plot, {"": plot.to_svg(highlighted_nodes=[name])})
    body += _render_omitted_note(nodes)
    if len(blanket) >= min(len(nodes), MAX_DRAWN_NODES):
        body += f'<p class="hint">One by one: {format_name_list(blanket, MAX_LISTED_NODES)}.</p>'
    return render_collapsible(
        f"<b>{escape_label(name, 60)}</b>: {format_name_list(nodes[1:], 6) or 'none'}", body, is_open
    )


def render_network_diff(event: Drift, arcs_before: ArcSet, classes: Collection[Any]) -> str:
    """Render the network before and after `event`, with the same node positions."""
    added = event.arcs_added
    removed = event.arcs_removed
    arcs = sorted(arcs_before.union(added, removed), key=str)
    nodes = _rank_nodes(event, classes, arcs)
    plot = _build_plot(nodes, classes, arcs)
    before = plot.to_svg(dict.fromkeys(removed, RED), hidden_arcs=added, highlighted_nodes=event.variables)
    after = plot.to_svg(dict.fromkeys(added, GREEN), hidden_arcs=removed, highlighted_nodes=event.variables)
    return (
        f'<p class="hint">Boxes are classes, and yellow nodes alarmed. {_describe_arcs("Removed", removed)}'
        f"{_describe_arcs('Added', added)}</p>"
        f"{_render_figures(plot, {'Before': before, 'After': after})}{_render_omitted_note(nodes)}"
    )


def _rank_nodes(event: Drift, classes: Collection[Any], arcs: list[tuple[Any, Any]]) -> list[Any]:
    """Return all nodes by priority: the cause, ends of changed arcs, alarmed nodes, their neighbours, the rest."""
    changed = _deduplicate_names(
        itertools.chain(event.variables[:1], *event.arcs_added, *event.arcs_removed, event.variables)
    )
    changed_set = set(changed)
    adjacent_arcs = [arc for arc in arcs if not changed_set.isdisjoint(arc)]
    return _deduplicate_names(itertools.chain(changed, *adjacent_arcs, classes, *arcs))


def _describe_arcs(verb: str, arcs: list[tuple[Any, Any]]) -> str:
    if not arcs:
        return ""
    return f'<b class="{verb.lower()}">{verb}</b>: {format_name_list(arcs, 20, _format_arc)}. '


def _format_arc(arc: tuple[Any, Any]) -> str:
    """Isolate each name separately, or an arrow between right-to-left names would point at the parent."""
    parent, child = arc
    return f"{escape_label(parent, 80)} → {escape_label(child, 80)}"


def _build_plot(nodes: list[Any], classes: Collection[Any], arcs: Iterable[tuple[Any, Any]]) -> NetworkPlot:
    drawn_nodes = nodes[:MAX_DRAWN_NODES]
    drawn_set = set(drawn_nodes)
    return NetworkPlot(drawn_nodes, classes, [arc for arc in arcs if drawn_set.issuperset(arc)])


def _render_figures(plot: NetworkPlot, svgs: Mapping[str, str]) -> str:
    """Render `svgs`, which are keyed by caption, side by side if the viewport is wide enough."""
    figures = [f"<figure><figcaption>{caption}</figcaption>{svg}</figure>" for caption, svg in svgs.items()]
    return f'<div class="pictures" style="--width: {plot.width}px">{"".join(figures)}</div>'


def _render_omitted_note(nodes: list[Any]) -> str:
    if len(nodes) <= MAX_DRAWN_NODES:
        return ""
    return f'<p class="hint">Not drawn: {len(nodes) - MAX_DRAWN_NODES:,} more.</p>'


def _deduplicate_names(names: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(names))
