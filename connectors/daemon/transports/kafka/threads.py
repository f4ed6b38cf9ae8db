"""Threads for the kafka-python calls that have no timeout or that should run concurrently."""

from __future__ import annotations

import concurrent.futures
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future

from kafka.errors import KafkaTimeoutError

Job = Callable[[], object]


def start_thread(job: Job) -> Future[object]:
    """Run `job` in a daemon thread. A thread pool would wait for a blocked job when the process exits."""
    future: Future[object] = Future()

    def run_job() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_job, daemon=True).start()
    return future


def run_with_timeout(job: Job, timeout: float) -> None:
    try:
        start_thread(job).result(timeout)
    except TimeoutError:
        raise KafkaTimeoutError(f"The brokers did not respond within {timeout:.0f} s.") from None


def run_concurrently(jobs: Iterable[Job]) -> None:
    """Run each of `jobs` in its own thread, wait for all, and then raise the first error, if any."""
    futures = [start_thread(job) for job in jobs]
    concurrent.futures.wait(futures)
    for future in futures:
        future.result()
