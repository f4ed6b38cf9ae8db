"""Wall-clock timing of a single call."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any


def measure_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time
