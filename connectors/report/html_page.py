"""Renders the report as one HTML page without scripts or external resources. All names from the data are escaped."""

from __future__ import annotations

import heapq
import importlib.resources
import urllib.parse
from collections.abc import Collection, Iterator, Mapping

from mbc_stream.atomic import write_atomically
from mbc_stream.network.plotting import escape_label

from ..formatting import format_count
from . import accuracy_section, drift_section, importance_section
from .timeline import TimelineCharts
from .trace import RunTrace

MAX_LISTED_KEYS = 1000


def render_page(traces: Mapping[str, RunTrace]) -> bytes:
    """Render a page with one part for each title and trace in `traces`."""
    lines = [_render_head(", ".join(traces))]
    for index, (title, trace) in enumerate(traces.items()):
        lines += _render_run(title, trace, anchor=f"run{index}")
    lines.append("</html>")
    return "\n".join(lines).encode()


def write_page(path: str, traces: Mapping[str, RunTrace]) -> None:
    with write_atomically(path) as file:
        file.write(render_page(traces))


def render_key_index(title: str, keys: Collection[str]) -> bytes:
    """Render a page that links to the live report of each key, as `?key=NAME` on the same path."""
    lines = [
        _render_head(title),
        f"<h1>{escape_label(title)}</h1>",
        f"<p>{format_count(len(keys), 'key')} with a model.</p>",
    ]
    if len(keys) > MAX_LISTED_KEYS:
        lines.append(
            f"<p>The first {MAX_LISTED_KEYS:,} are listed. For another, add <code>?key=NAME</code> to the URL.</p>"
        )
    lines.append("<ul>")
    for key in heapq.nsmallest(MAX_LISTED_KEYS, keys):
        query = urllib.parse.urlencode({"key": key})
        lines.append(f'<li><a href="?{query}">{escape_label(key) or "<i>(empty)</i>"}</a></li>')
    lines.append("</ul></html>")
    return "\n".join(lines).encode()


def _render_head(title: str) -> str:
    style = importlib.resources.files(__package__).joinpath("style.css").read_text()
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>{escape_label(title)}</title><style>{style}</style>"
    )


def _render_run(title: str, trace: RunTrace, anchor: str) -> Iterator[str]:
    """Render the summaries of the three sections, followed by their details."""
    timeline = TimelineCharts(trace, anchor)
    sections = {
        "How good is it?": (accuracy_section.render_summary(trace), accuracy_section.render_details(trace, timeline)),
        "What does it rely on?": (importance_section.render_summary(trace), importance_section.render_details(trace)),
        "What changed?": (
            drift_section.render_summary(trace, anchor),
            drift_section.render_details(trace, timeline, anchor),
        ),
    }
    model = trace.model
    sizes = [
        format_count(trace.total_row_count, "row"),
        format_count(len(model.classes), "class"),
        format_count(len(model.features), "feature"),
    ]
    yield f"<h1>{escape_label(title)}</h1><p>{', '.join(sizes)}. {escape_label(trace.method_description)}</p>"
    yield '<div class="summary">'
    for index, (question, (summary, _)) in enumerate(sections.items()):
        yield f'<section><h2><a href="#{anchor}-part{index}">{question}</a></h2>{"".join(summary)}</section>'
    yield "</div>"
    for index, (question, (_, details)) in enumerate(sections.items()):
        yield f'<h2 id="{anchor}-part{index}">{question}</h2>'
        yield "".join(details)
