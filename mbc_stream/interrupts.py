"""Defers Python signal handlers, so that Ctrl-C cannot stop an update halfway."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # The wrappers in `signal` spend microseconds on enum conversions.
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

# A signal that is repeated this long after the first is handled at once, so that a hanging learner can be stopped.
FORCE_TIMEOUT_SECONDS = 5.0
_SIGNAL_NUMBERS = (_signal.SIGTERM, _signal.SIGINT)


def call_uninterrupted(function: Callable[..., object], *args: Any) -> None:
    """Call `function(*args)`, and only then the handlers of any SIGINT or SIGTERM that arrived meanwhile."""
    if threading.current_thread() is not threading.main_thread():  # Python runs handlers in the main thread only.
        function(*args)
        return
    remaining_call = (function, *args)
    for signal_number in _SIGNAL_NUMBERS:
        if callable(_signal.getsignal(signal_number)):
            remaining_call = (_call_with_deferred_handler, signal_number, *remaining_call)
    remaining_call[0](*remaining_call[1:])


def _call_with_deferred_handler(signal_number: int, function: Callable[..., object], *args: Any) -> None:
    handler = _signal.getsignal(signal_number)
    arrival_times: list[float] = []

    def record_signal(_: int, frame: FrameType | None) -> None:
        arrival_times.append(time.monotonic())
        if arrival_times[-1] - arrival_times[0] >= FORCE_TIMEOUT_SECONDS:
            arrival_times.clear()
            handler(signal_number, frame)

    try:
        _signal.signal(signal_number, record_signal)
        function(*args)
    finally:
        _signal.signal(signal_number, handler)
        if arrival_times:
            handler(signal_number, None)
