"""SVG rendering of an MBC: classes on the left, features on the right, and curved arcs within each column."""

from __future__ import annotations

import collections
import html
import re
import statistics
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..preprocessing.values import Name, WordFeature

NamedArc = tuple[Name, Name]
GREY = "#77808a"
GREEN = "#00875a"
RED = "#d1350f"
_STROKE_ATTRIBUTES = {GREY: "", GREEN: ' stroke-width="2.5"', RED: ' stroke-width="2.5" stroke-dasharray="6 3"'}
_FONT_FAMILY = "Arial, Liberation Sans, sans-serif"

_CLASS_COLUMN, _FEATURE_COLUMN = range(2)
_FILL_COLORS = ("#d6e6fb", "#f3f4f6")  # by column
_CORNER_RADII = (2, 10)  # by column
_HIGHLIGHT_COLOR = "#ffd978"

_MAX_LABEL_LENGTH = 28  # characters
_FIRST_WIDE_CODE_POINT = 0x2E80  # The East Asian scripts start here. Their characters have double width.
_BARYCENTER_ITERATIONS = 4
_MAX_UNGROUPED_WORDS = 3  # A column with more words is drawn as one `WordGroup`.

# In pixels:
_ROW_HEIGHT = 26
_NODE_HEIGHT = 20
_CHARACTER_WIDTH = 7.2
_LABEL_PADDING = 8
_ARROWHEAD_LENGTH = 7
_SIDE_MARGIN = 12
_TOP_MARGIN = 4

# Control characters other than whitespace, the paragraph separator (it ends a bidi isolate), and what XML forbids.
_INVALID_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2029\ud800-\udfff\ufffe\uffff]")
_ISOLATE_INITIATORS = ("LRI", "RLI", "FSI")  # bidi classes, as in Unicode Standard Annex 9
_REORDERING_CLASSES = {"R", "AL", "AN", "LRE", "RLE", "LRO", "RLO", "PDF", "PDI", *_ISOLATE_INITIATORS}


class NetworkPlot:
    """A layout of `nodes` with few crossings of `arcs`. Any subset of the arcs can be rendered in the same layout."""

    def __init__(self, nodes: Sequence[Name], classes: Collection[Name], arcs: Sequence[NamedArc]) -> None:
        self.arcs = arcs
        self.column_by_node = {name: _CLASS_COLUMN if name in classes else _FEATURE_COLUMN for name in nodes}
        columns = [
            [name for name in nodes if self.column_by_node[name] == column]
            for column in (_CLASS_COLUMN, _FEATURE_COLUMN)
        ]
        self.height = _ROW_HEIGHT * max(1, *map(len, columns)) + 2 * _TOP_MARGIN
        self.y_by_node = _minimize_crossings(columns, arcs, self.height)  # of its center
        self.column_widths = [_compute_node_width(names) for names in columns]  # by column

        classes_left = self._compute_margin(_CLASS_COLUMN)
        bridge_width = min(90 + self.height // 6, 400)  # In a tall drawing, a narrow bridge would have steep arcs.
        features_left = classes_left + self.column_widths[_CLASS_COLUMN] + bridge_width
        self.column_lefts = [classes_left, features_left]
        self.width = features_left + self.column_widths[_FEATURE_COLUMN] + self._compute_margin(_FEATURE_COLUMN)

    def to_svg(
        self,
        arc_colors: Mapping[NamedArc, str] = {},
        hidden_arcs: Collection[NamedArc] = (),
        highlighted_nodes: Collection[Name] = (),
    ) -> str:
        """Return the SVG. `arc_colors` maps some arcs to GREEN or RED, and those are drawn on top."""
        visible_arcs = sorted((arc for arc in self.arcs if arc not in hidden_arcs), key=lambda arc: arc in arc_colors)
        parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{self.width}" height="{self.height}" '
            f'viewBox="0 0 {self.width} {self.height}" font-family="{_FONT_FAMILY}" font-size="12">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *(self._render_arc(*arc, arc_colors.get(arc, GREY)) for arc in visible_arcs),
            *(self._render_node(name, name in highlighted_nodes) for name in self.y_by_node),
            "</svg>",
        ]
        return "".join(parts)

    def _compute_margin(self, column: int) -> int:
        """Return the margin on the outer side of `column`. A curve reaches 3/4 of the way to its control points."""
        offsets = [
            self._compute_curve_offset(parent, child)
            for parent, child in self.arcs
            if self.column_by_node[parent] == self.column_by_node[child] == column
        ]
        return round(0.75 * max(offsets, default=0)) + _SIDE_MARGIN

    def _compute_curve_offset(self, parent: Name, child: Name) -> int:
        """Return the x offset of the control points of an arc within a column. Longer arcs enclose shorter ones."""
        return round(10 + 3.5 * abs(self.y_by_node[parent] - self.y_by_node[child]) ** 0.5)

    def _get_border_x(self, column: int, direction: int) -> int:
        """Return the x of the right edge of `column` if `direction` is 1, or of its left edge if it is -1."""
        return self.column_lefts[column] + self.column_widths[column] if direction > 0 else self.column_lefts[column]

    def _render_arc(self, parent: Name, child: Name, color: str) -> str:
        column = self.column_by_node[child]
        outwards = -1 if column == _CLASS_COLUMN else 1
        start_y = self.y_by_node[parent]
        end_y = self.y_by_node[child]
        if self.column_by_node[parent] == column:
            side = outwards  # of the child, where the arc arrives
            start_x = self._get_border_x(column, side)
            control_x = start_x + side * (_ARROWHEAD_LENGTH + self._compute_curve_offset(parent, child))
            # An arc leaves just below a node's center and arrives just above, so that the two are distinguishable.
            start_y += 4
            end_y -= 4
        else:
            side = -outwards
            start_x = self._get_border_x(self.column_by_node[parent], -side)
            control_x = (start_x + self._get_border_x(column, side)) // 2
        end_x = self._get_border_x(column, side)
        base_x = end_x + side * _ARROWHEAD_LENGTH
        curve = f"M{start_x} {start_y}C{control_x} {start_y} {control_x} {end_y} {base_x} {end_y}"
        arrowhead = f"M{end_x} {end_y}l{side * _ARROWHEAD_LENGTH} -3.5v7z"
        return (
            f'<path d="{curve}" fill="none" stroke="{color}"{_STROKE_ATTRIBUTES[color]}/>'
            f'<path d="{arrowhead}" fill="{color}"/>'
        )

    def _render_node(self, name: Name, is_highlighted: bool) -> str:
        column = self.column_by_node[name]
        x = self.column_lefts[column]
        y = self.y_by_node[name]
        fill = _HIGHLIGHT_COLOR if is_highlighted else _FILL_COLORS[column]
        box = (
            f'<rect x="{x}" y="{y - _NODE_HEIGHT // 2}" height="{_NODE_HEIGHT}" width="{self.column_widths[column]}" '
            f'rx="{_CORNER_RADII[column]}" fill="{fill}" stroke="#59626c"/>'
        )
        label = f'<text x="{x + _LABEL_PADDING}" y="{y + 4}">{escape_label(name, _MAX_LABEL_LENGTH)}</text>'
        return f"<g><title>{escape_label(name)}</title>{box}{label}</g>"


class WordGroup(NamedTuple):
    """One node that stands for several words of a column."""

    column: Name
    words: tuple[str, ...]

    def __str__(self) -> str:
        return f"{len(self.words):,} words in {self.column}"


def group_word_nodes(nodes: Sequence[Name], arcs: Iterable[NamedArc]) -> tuple[list[Name], list[NamedArc]]:
    """Return `nodes` and the `arcs` among them, with a column's words merged into one node if there are many."""
    words_by_column = collections.defaultdict(list)
    for node in nodes:
        if isinstance(node, WordFeature):
            words_by_column[node.column].append(node.word)
    groups = {
        column: WordGroup(column, tuple(words))
        for column, words in words_by_column.items()
        if len(words) > _MAX_UNGROUPED_WORDS
    }
    plot_nodes = {node: groups.get(node.column, node) if isinstance(node, WordFeature) else node for node in nodes}
    plot_arcs = dict.fromkeys(
        (plot_nodes[parent], plot_nodes[child]) for parent, child in arcs if plot_nodes.keys() >= {parent, child}
    )
    distinct_nodes = list(dict.fromkeys(plot_nodes.values()))
    return distinct_nodes, [(parent, child) for parent, child in plot_arcs if parent != child]


def escape_label(name: object, max_length: int = 500) -> str:
    """Format `name` for HTML or SVG: truncated to `max_length` characters, escaped and bidi-isolated."""
    return escape_markup(isolate_bidi(truncate_middle(str(name), max_length)))


def truncate_middle(text: str, max_length: int) -> str:
    """Replace the middle of `text` with an ellipsis if it has more than `max_length` characters."""
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"


def escape_markup(text: str) -> str:
    """Escape `text` for HTML or SVG. Only the characters that markup cannot hold become U+FFFD."""
    return html.escape(_INVALID_CHARACTER.sub("\ufffd", text))


def isolate_bidi(text: str) -> str:
    """Wrap `text` in a bidi isolate if it could reorder its surroundings. Unlike <bdi>, this also works in SVG."""
    bidi_classes = [unicodedata.bidirectional(character) for character in text]
    if _REORDERING_CLASSES.isdisjoint(bidi_classes):
        return text
    # The isolate controls within `text` may be unbalanced, so each gets a counterpart.
    opening_count = 1 + bidi_classes.count("PDI")
    closing_count = 1 + sum(map(bidi_classes.count, _ISOLATE_INITIATORS))
    return "\N{FIRST STRONG ISOLATE}" * opening_count + text + "\N{POP DIRECTIONAL ISOLATE}" * closing_count


def _compute_node_width(names: Iterable[Name]) -> int:
    """Return a node width that fits the longest label among `names`."""
    lengths = [sum(2 if ord(character) >= _FIRST_WIDE_CODE_POINT else 1 for character in str(name)) for name in names]
    return round(2 * _LABEL_PADDING + _CHARACTER_WIDTH * min(max(lengths, default=0), _MAX_LABEL_LENGTH))


def _minimize_crossings(columns: list[list[Name]], arcs: Iterable[NamedArc], height: int) -> dict[Name, int]:
    """Return the y of each node, by the barycenter method: sort each column by the mean y of its nodes' neighbours."""
    # A node counts as its own neighbour, with half the weight, so that one without arcs stays where it is.
    neighbours: dict[Name, list[Name]] = {name: [name] for column in columns for name in column}
    for parent, child in arcs:
        neighbours[parent] += [child, child]
        neighbours[child] += [parent, parent]

    y = _space_evenly(columns[_CLASS_COLUMN], height) | _space_evenly(columns[_FEATURE_COLUMN], height)
    for _ in range(_BARYCENTER_ITERATIONS):
        for column in reversed(columns):
            barycenters = {name: statistics.fmean([y[other] for other in neighbours[name]]) for name in column}
            y.update(_space_evenly(sorted(column, key=barycenters.__getitem__), height))
    return y


def _space_evenly(column: list[Name], height: int) -> dict[Name, int]:
    """Return the y of each node of `column`, evenly spaced over `height`."""
    usable_height = height - 2 * _TOP_MARGIN
    return {name: round(_TOP_MARGIN + usable_height * (i + 0.5) / len(column)) for i, name in enumerate(column)}
