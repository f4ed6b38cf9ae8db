"""The state behind the liveness and readiness probes.

The daemon is alive while it makes progress, or has no pending records. A loop that only polls, or that repeatedly fails
and restarts, is not alive. It is ready while its input is connected, and it is either processing or has polled
recently.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

READINESS_TIMEOUT_SECONDS = 5
_MAX_TOLERATED_FAILURES = 2  # After more consecutive failures, uncommitted progress no longer counts as liveness.


class Health:
    """Only the loop's thread calls the methods. Any thread may read the properties."""

    def __init__(self, stall_timeout: float) -> None:
        self.failure_count = 0  # since the last commit
        self._stall_timeout = stall_timeout
        self._has_input = False
        self._is_working = False
        now = time.monotonic()
        self._alive_at = now
        self._progressed_at = now
        self._active_at = now

    @property
    def is_alive(self) -> bool:
        return time.monotonic() - self._alive_at < self._stall_timeout

    @property
    def is_ready(self) -> bool:
        return self._has_input and self.idle_seconds < READINESS_TIMEOUT_SECONDS and self.is_alive

    @property
    def is_stalled(self) -> bool:
        """Whether `stall_timeout` has elapsed since the last progress or connection."""
        return time.monotonic() - self._progressed_at >= self._stall_timeout

    @property
    def idle_seconds(self) -> float:
        """The time since the loop last processed records or polled its input."""
        return 0 if self._is_working else time.monotonic() - self._active_at

    @contextlib.contextmanager
    def track_work(self) -> Iterator[None]:
        """Keep the daemon ready during a computation, however long it takes."""
        self._is_working = True
        try:
            yield
        finally:
            self._active_at = time.monotonic()
            self._is_working = False

    def record_ready(self) -> None:
        """Record a successful poll of the input. This alone does not count as liveness."""
        self._has_input = True
        self._active_at = time.monotonic()

    def record_progress(self) -> None:
        """Record that a step is complete, or that no record is pending. A failure may still undo the step."""
        now = time.monotonic()
        self._progressed_at = now
        self._active_at = now
        if self.failure_count <= _MAX_TOLERATED_FAILURES:
            self._alive_at = now

    def record_commit(self) -> None:
        """Reset the failure count after a commit. Only a transport that calls `record_failure` needs this."""
        self.failure_count = 0
        self.record_progress()

    def mark_unready(self) -> None:
        """Fail the readiness probe until the next `record_ready`."""
        self._has_input = False

    def record_failure(self) -> None:
        """Record that the transport has lost its input, and restarts from the checkpoints."""
        self.failure_count += 1
        self._has_input = False

    def record_connection(self) -> None:
        """Record that the transport has connected. The outage and the backoff before it do not count as a stall."""
        self._progressed_at = time.monotonic()
