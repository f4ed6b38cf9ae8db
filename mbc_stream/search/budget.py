"""The time budget and the work budget of a search, and its progress log.

Work is counted rather than timed, so a search that exhausts its work budget gives the same result on any machine. One
unit of work takes about a nanosecond.
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from ..preprocessing.sample import Sample

logger = logging.getLogger("mbc_stream.learners")  # the name that users configure
Item = TypeVar("Item")
_LOG_INTERVAL_SECONDS = 0.5
MIN_FEATURES = 32  # This many features are processed even if the work budget is exhausted.
_WORK_PER_STEP = 30_000  # the Python overhead of one search step


class SearchBudget:
    """Tracks the time and the work that one search has left.

    The deadline is in wall-clock time, so that it also holds in joblib's worker processes.
    """

    def __init__(
        self, learner_name: str, sample: Sample, time_budget: float | None, max_work: float = math.inf
    ) -> None:
        self.learner_name = learner_name
        self.work_counter = sample.work_counter
        self.max_work = max_work
        self.work_limit = int(self.work_counter[0]) + max_work
        self.deadline = math.inf if time_budget is None else time.time() + time_budget
        self.last_log_time = -math.inf

    @property
    def has_work_left(self) -> bool:
        return bool(self.work_counter[0] < self.work_limit)

    def record_work(self, work: int) -> None:
        """Add `work` units to the counter. The counting kernels of `Sample` record their own work."""
        self.work_counter[0] += work

    def log_progress(self, message: str, *arguments: object) -> None:
        """Log `message % arguments`, at most once per `_LOG_INTERVAL_SECONDS`."""
        now = time.time()
        if now > self.last_log_time + _LOG_INTERVAL_SECONDS:
            self.last_log_time = now
            logger.info(f"%s: {message}", self.learner_name, *arguments)

    def has_time_left(self, message: str, *arguments: object) -> bool:
        """Log `message`, and return whether the deadline is still ahead. Essential steps check only this."""
        self.log_progress(message, *arguments)
        self.record_work(_WORK_PER_STEP)
        return time.time() < self.deadline

    def has_budget_left(self, message: str, *arguments: object) -> bool:
        """Log `message`, and return whether both time and work remain. Optional refinement steps check this."""
        return self.has_time_left(message, *arguments) and self.has_work_left

    def iter_within_budget(self, items: Sequence[Item], item_name: str, min_count: int = 0) -> Iterator[Item]:
        """Yield `items` until the budget is exhausted. The work budget does not apply to the first `min_count`.

        Progress is logged as "feature 3 of 20", where "feature" is `item_name`.
        """
        for item_number, item in enumerate(items, 1):
            if not self.has_time_left("%s %d of %d", item_name, item_number, len(items)):
                return
            if item_number > min_count and not self.has_work_left:
                return
            yield item
