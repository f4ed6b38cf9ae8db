"""Renders SVG as PNG."""

from __future__ import annotations

import importlib.resources

import resvg_py


def svg_to_png(svg: str, zoom: float) -> bytes:
    """Render `svg` with the system's fonts, or with a packaged font if the system has none."""
    font = importlib.resources.files("font_source_sans_pro") / "files" / "SourceSansPro-Regular.ttf"
    with importlib.resources.as_file(font) as path:
        return resvg_py.svg_to_bytes(svg, zoom=zoom, font_files=[str(path)], sans_serif_family="Source Sans Pro")
