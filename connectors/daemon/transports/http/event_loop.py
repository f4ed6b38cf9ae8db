"""The event loop of the server, which two threads run alternately.

Passing a request between threads takes longer than a prediction, so the processing loop runs the server itself while it
waits for records. During slow work a background thread runs it, so that probes and rejections are still served.
"""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


class SharedEventLoop:
    """An asyncio event loop. Handlers may call `wake` and `create_future`; only the owning thread calls the rest."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self.create_future = self._loop.create_future
        self._executor = ThreadPoolExecutor(1, "http")
        self._background_future: Future[None] | None = None
        self._is_running_in_foreground = False
        self._is_wakeup_pending = False

    def run_in_background(self) -> None:
        if self._background_future is None:
            self._background_future = self._executor.submit(self._loop.run_forever)

    def pause(self) -> None:
        """Stop the background thread. No handler runs afterwards, so the caller may access their state."""
        if self._background_future is not None:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._background_future.result()
            self._background_future = None

    def run_until_woken(self, timeout_seconds: float) -> None:
        """Run in this thread until `wake` or `timeout_seconds`, and for at least one iteration."""
        self.pause()
        timer = self._loop.call_later(0 if self._is_wakeup_pending else timeout_seconds, self._loop.stop)
        self._is_running_in_foreground = True
        self._loop.run_forever()
        self._is_running_in_foreground = False
        timer.cancel()
        self._is_wakeup_pending = False

    def wake(self) -> None:
        self._is_wakeup_pending = True
        if self._is_running_in_foreground:
            self._loop.stop()

    def run_until_complete(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self.pause()
        self._runner.run(coroutine)

    def close(self) -> None:
        self.pause()
        self._executor.shutdown()
        self._runner.close()
