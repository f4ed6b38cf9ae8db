"""A run's scores and events, and one HTML page that shows them."""

from .html_page import render_key_index, render_page, write_page
from .live_report import LabelledPrediction, RecentLabels, render_live_report
from .trace import RunTrace

__all__ = [
    "LabelledPrediction",
    "RecentLabels",
    "RunTrace",
    "render_key_index",
    "render_live_report",
    "render_page",
    "write_page",
]
