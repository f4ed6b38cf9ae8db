"""Formats counts and scores for the terminal and the report."""

from __future__ import annotations


def format_count(count: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def format_score(score: float | None) -> str:
    return "-" if score is None else f"{score:.3f}"
