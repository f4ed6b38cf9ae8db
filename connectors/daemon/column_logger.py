"""Logs the role of each column when a model is first used, and again when a role changes."""

from __future__ import annotations

import dataclasses
import logging
import math
import time
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from mbc_stream import Column

from ..column_summary import format_importance, is_unseen_column, list_top_columns
from .config import Settings
from .processor import PartitionProcessor

logger = logging.getLogger(__name__)

MIN_ROWS = 200  # The inferred roles are unstable with fewer rows.
INSPECTION_INTERVAL_SECONDS = 60  # for each processor
_BACKOFF_FACTOR = 100  # The pause after an inspection, relative to its duration. This bounds the overhead at 1%.
_MAX_LISTED_COLUMNS = 20


@dataclasses.dataclass
class _Inspection:
    """The last inspection of a processor."""

    time: float = -math.inf
    model: tuple[str, int] | None = None  # its key and row count
    roles: dict[Any, str] | None = None


class ColumnLogger:
    """`MBC.columns` is slow, so only the cached model with the most rows is inspected for each processor."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._inspections: weakref.WeakKeyDictionary[PartitionProcessor, _Inspection] = weakref.WeakKeyDictionary()
        self._next_inspection_at = -math.inf

    def inspect_if_due(self, processors: Iterable[PartitionProcessor]) -> None:
        """Inspect at most one of `processors`: the one whose last inspection is oldest."""
        started_at = time.monotonic()
        if started_at < self._next_inspection_at:
            return
        for processor in sorted(processors, key=lambda processor: self._get_last_inspection(processor).time):
            is_due = started_at >= self._get_last_inspection(processor).time + INSPECTION_INTERVAL_SECONDS
            if is_due and self.inspect_columns(processor, MIN_ROWS):
                self._next_inspection_at = started_at + _BACKOFF_FACTOR * (time.monotonic() - started_at)
                return

    def inspect_columns(self, processor: PartitionProcessor, min_rows: int) -> bool:
        """Log any changed roles. Return False if no model has `min_rows` rows, or if it has not learned since."""
        models = processor.models.in_memory
        if not models:
            return False
        key = max(models, key=lambda key: models[key].rows)
        model = models[key]
        last_inspection = self._get_last_inspection(processor)
        if model.rows < min_rows or last_inspection.model == (key, model.rows):
            return False
        columns = model.columns
        roles: dict[Any, str] = {name: column.role for name, column in columns.items()}
        subject = f"partition {processor.partition}"
        if self._settings.serving_mode.is_keyed:
            subject += f", key {key!r}"
        if roles != last_inspection.roles:
            _log_columns(f"{subject}, after {model.rows:,} rows", columns)
            for sentence in processor.models.costs.describe_unused_costs(model):
                logger.warning("The setting costs, in %s: %s", subject, sentence)
        self._inspections[processor] = _Inspection(time.monotonic(), (key, model.rows), roles)
        return True

    def _get_last_inspection(self, processor: PartitionProcessor) -> _Inspection:
        return self._inspections.get(processor, _Inspection())


def _log_columns(subject: str, columns: Mapping[Any, Column]) -> None:
    """Log `columns`. Names are quoted, so that a record cannot inject a line break."""
    seen_columns = {name: column for name, column in columns.items() if not is_unseen_column(column)}
    listing = list_top_columns(seen_columns, _MAX_LISTED_COLUMNS)
    entries = []
    for name, column in listing.listed_columns.items():
        detail = column.note if column.role == "ignored" else format_importance(column)
        entries.append(f"{str(name)!r} {column.role} ({detail})")
    logger.info("Columns of %s: %s", subject, f"{', '.join(entries) or 'none'}. {listing.omission_note}".rstrip())
    for column in filter(is_unseen_column, columns.values()):
        note = "".join(character if character.isprintable() else " " for character in column.note)
        logger.warning("The setting roles, in %s: %s", subject, note)
