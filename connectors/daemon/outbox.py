"""Collects a processor's results and counters, and logs the data that it drops."""

from __future__ import annotations

import collections
import logging
import math
import time
from typing import Any

from .logging_setup import LOG_INTERVAL_SECONDS
from .records import MAX_RECORD_BYTES, Record, Result, build_dead_letter, encode_json

logger = logging.getLogger(__name__)

OUTCOMES = ("predicted", "learned", "joined", "corrected", "early", "ignored", "refused", "repeated", "tombstone")
# The causes for which data is dropped or duplicated, each with its log message.
LOSS_DESCRIPTIONS = {
    "row_expired": "Rows that got no label within expiry",
    "row_evicted": "Rows that stopped waiting for a label, because of max_waiting or max_waiting_mb",
    "row_replaced": "Rows that stopped waiting for a label, because another arrived with the same id",
    "id_reused": "Rows that were treated as new, although a recent row with the same id had been learned",
    "label_expired": "Labels that became dead letters, because their rows did not arrive within expiry",
    "label_evicted": "Labels that became dead letters, because of max_waiting or max_waiting_mb",
    "label_replaced": "Labels that became dead letters, because others replaced them before their rows arrived",
    "label_refused": "Labels that became dead letters when their rows arrived",
    "result_too_large": "Results that became dead letters, because they were too large",
    "file_missed": "Files whose last lines may have been missed",
    "record_deleted": "Records that were deleted from their topic before they were processed",
    "headers_dropped": "Results that went without their input's headers",
    "input_repeated": "Inputs that began like an earlier one, and were learned again",
}
_LOG_DESCRIPTIONS = LOSS_DESCRIPTIONS | {
    "refused": "Records that were rejected, for the reasons in their dead letters",
    "repeated": "Labels that were skipped, because their rows had them already",
}


class Outbox:
    def __init__(self, partition: int) -> None:
        self.results: list[Result] = []  # of the current batch
        # The keys are outcomes, loss causes and "drifts". `Metrics` reads and clears the counts.
        self.counts: collections.Counter[str] = collections.Counter()
        self._partition = partition
        self._unlogged_counts: collections.Counter[str] = collections.Counter()
        self._logged_at: dict[str, float] = {}

    def emit_result(self, kind: str, key: str, body: Any, record: Record) -> None:
        """Append a result for `record`, or a dead letter if the encoded `body` is too large."""
        data = encode_json(body)
        if len(data) <= MAX_RECORD_BYTES:
            self.results.append(Result(kind, key, data, record))
        else:
            reason = f"Its {kind.removesuffix('s')} has more than {MAX_RECORD_BYTES:,} bytes."
            self.send_to_dead_letter(record, "result_too_large", reason)

    def send_to_dead_letter(self, record: Record, cause: str, reason: str) -> None:
        self.increment_counter(cause)
        self.results.append(build_dead_letter(record, reason))

    def increment_counter(self, name: str, amount: int = 1) -> None:
        self.counts[name] += amount
        if name in _LOG_DESCRIPTIONS:
            self._unlogged_counts[name] += amount

    def log_losses(self, interval: float = LOG_INTERVAL_SECONDS) -> None:
        """Log each cause at most once in `interval` seconds. No line includes record contents."""
        now = time.monotonic()
        for name in list(self._unlogged_counts):
            if now >= self._logged_at.get(name, -math.inf) + interval:
                count = self._unlogged_counts.pop(name)
                logger.warning("%s: %d in partition %d.", _LOG_DESCRIPTIONS[name], count, self._partition)
                self._logged_at[name] = now
