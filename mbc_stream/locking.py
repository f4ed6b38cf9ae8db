"""Locking that lets threads share a model, by serializing their calls."""

from __future__ import annotations

import _thread
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


class PicklableRLock(_thread.RLock):  # type: ignore[misc]
    """A re-entrant lock whose copies are new locks."""

    def __reduce__(self) -> tuple[Any, ...]:
        return PicklableRLock, ()


def synchronized(method: Method) -> Method:
    """Run a method while holding its object's `_lock`."""

    @functools.wraps(method)
    def call_with_lock(self: Any, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            return method(self, *args, **kwargs)

    return cast(Method, call_with_lock)
