"""The column importance section of the report, "What does it rely on?"."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from mbc_stream.network.plotting import escape_label

from ..column_summary import format_importance, list_top_columns
from ..formatting import format_count
from .markup import format_name_list, render_bar, render_table
from .network_figures import render_markov_blanket
from .trace import RunTrace

if TYPE_CHECKING:
    from mbc_stream import Column

SUMMARY_COLUMN_COUNT = 6
MAX_LISTED_COLUMNS = 25  # applies separately to used and to ignored columns
MAX_EXPANDED_BLANKETS = 4  # With more classes than this, their blankets start collapsed.


def render_summary(trace: RunTrace) -> Iterator[str]:
    listed_columns = list_top_columns(trace.columns, SUMMARY_COLUMN_COUNT).listed_columns
    top_columns = {name: column for name, column in listed_columns.items() if column.importance > 0}
    if not top_columns:
        yield "<p>No column yet.</p>"
        return
    bars = _render_importance_bars(top_columns)
    rows = [[escape_label(name, 40), format_importance(column), bars[name]] for name, column in top_columns.items()]
    yield render_table("shares", ["Share of the evidence", "", ""], rows)
    other_importances = [
        column.importance for name, column in trace.columns.items() if name not in top_columns and column.importance
    ]
    if other_importances:
        yield f"<p>And {format_count(len(other_importances), 'more column')}, with {sum(other_importances):.1%}.</p>"
    ignored_names = [name for name, column in trace.columns.items() if column.role == "ignored"]
    if ignored_names:
        yield f"<p>Ignored: {format_name_list(ignored_names, 4)}.</p>"


def render_details(trace: RunTrace) -> Iterator[str]:
    yield from _render_columns(trace)
    network = trace.model.network
    if not network.classes:
        return
    yield '<h3>Markov blankets</h3><p class="hint">Each class\'s parents, children and their other parents in the '
    yield "network, as it is now. The model weighs other evidence too: the table above shows what counts most.</p>"
    for name in network.classes:
        yield render_markov_blanket(network, name, trace.columns, is_open=len(network.classes) <= MAX_EXPANDED_BLANKETS)


def _render_columns(trace: RunTrace) -> Iterator[str]:
    listing = list_top_columns(trace.columns, MAX_LISTED_COLUMNS)
    if not listing.listed_columns:
        yield "<p>No column yet.</p>"
        return
    yield '<p class="hint">How each column is read, and its share of the evidence in the last rows. '
    yield "<code>--roles</code> overrides a guess.</p>"
    bars = _render_importance_bars(listing.listed_columns)
    rows = [
        [escape_label(name, 60), column.role, format_importance(column), bars[name], escape_label(column.note)]
        for name, column in listing.listed_columns.items()
    ]
    yield render_table("columns", ["Column", "Role", "Share", "", ""], rows)
    if listing.omission_note:
        yield f"<p>{listing.omission_note}</p>"


def _render_importance_bars(columns: Mapping[Any, Column]) -> dict[Any, str]:
    """Render a bar for each column, scaled to the maximum so that small importances stay visible."""
    max_importance = max(column.importance for column in columns.values()) or 1
    return {name: render_bar(column.importance / max_importance) for name, column in columns.items()}
