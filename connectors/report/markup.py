"""HTML fragments. Arguments are markup unless stated otherwise, so callers escape data with `escape_label`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mbc_stream.network.plotting import escape_label, escape_markup, isolate_bidi, truncate_middle


def format_sentence(sentence: str, names: Iterable[Any], max_length: int = 500) -> str:
    """Escape a plain `sentence`, and bidi-isolate each of `names` in it, so that it still reads from left to right."""
    longest_first = sorted({str(name) for name in names}, key=len, reverse=True)
    pattern = "|".join(re.escape(name) for name in longest_first if name)
    isolated = re.sub(pattern, lambda match: isolate_bidi(match[0]), truncate_middle(sentence, max_length))
    return escape_markup(isolated)


def render_table(css_class: str, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head = "".join(f"<th>{header}" for header in headers)
    body = "".join("<tr>" + "".join(f"<td>{cell}" for cell in row) for row in rows)
    return f'<table class="{css_class}"><tr>{head}{body}</table>'


def render_collapsible(summary: str, body: str, is_open: bool = False) -> str:
    tag = "<details open>" if is_open else "<details>"
    return f"{tag}<summary>{summary}</summary>{body}</details>"


def render_bar(fraction: float, css_class: str = "") -> str:
    return f'<span class="track {css_class}"><span style="width: {fraction:.1%}"></span></span>'


def _format_name(name: Any) -> str:
    return escape_label(name, 80)


def format_name_list(names: Sequence[Any], max_count: int, format_item: Callable[[Any], str] = _format_name) -> str:
    """Join up to `max_count` unescaped `names`. `format_item` converts each one to markup."""
    text = ", ".join(map(format_item, names[:max_count]))
    if len(names) > max_count:
        text += f" and {len(names) - max_count:,} more"
    return text
