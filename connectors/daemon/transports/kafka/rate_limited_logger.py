"""Periodic warnings about a persistent condition."""

from __future__ import annotations

import logging
import time

logger = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 30


class RateLimitedLogger:
    """Logs at most one warning per `LOG_INTERVAL_SECONDS`, and drops the others."""

    def __init__(self, *, log_immediately: bool = True) -> None:
        self._next_log_time = time.monotonic() + (0 if log_immediately else LOG_INTERVAL_SECONDS)

    def warn(self, message: str, *arguments: object) -> None:
        now = time.monotonic()
        if now >= self._next_log_time:
            logger.warning(message, *arguments)
            self._next_log_time = now + LOG_INTERVAL_SECONDS
