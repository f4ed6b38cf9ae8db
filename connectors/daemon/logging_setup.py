"""Configures the daemon's log, which goes to standard error."""

from __future__ import annotations

import logging
import math

LOG_INTERVAL_SECONDS = 10


def configure_logging() -> None:
    """Log the daemon at INFO. The Kafka client stays at WARNING, since its lower levels include record contents."""
    handler = logging.StreamHandler()
    handler.addFilter(_KafkaRepeatFilter())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    logging.getLogger(__package__).setLevel(logging.INFO)


class _KafkaRepeatFilter(logging.Filter):
    """Rate-limits each warning of the Kafka client, which repeats them rapidly while no broker is reachable."""

    def __init__(self) -> None:
        super().__init__()
        self._logged_at: dict[tuple[str, int], float] = {}  # by file and line number

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("kafka"):
            return True
        call_site = (record.pathname, record.lineno)
        if record.created < self._logged_at.get(call_site, -math.inf) + LOG_INTERVAL_SECONDS:
            return False
        self._logged_at[call_site] = record.created
        return True
