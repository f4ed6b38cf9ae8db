"""Prequential evaluation for `run` and `demo`, with a progress bar, printed drift events and clean interruption."""

from __future__ import annotations

import collections
import contextlib
import itertools
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import mbc_stream

from ..event_summary import NewEventView
from .summaries import describe_accuracy
from .terminal import format_paragraph, open_progress_bar, print_to_stderr
from .timing_options import TimingOptions

if TYPE_CHECKING:
    from mbc_stream import MBC
    from mbc_stream.evaluate import Outcome

    from ..report import RunTrace

MAX_PRINTED_EVENTS = 10


def run_prequential(
    model: MBC,
    blocks: Iterable[Any],
    timing: TimingOptions,
    *,
    get_progress: Callable[[int], float | None],
    on_outcome: Callable[[Outcome], None] | None = None,
    watch: bool = True,
    print_events: bool = True,
) -> RunTrace:
    """Predict and then learn `blocks`. `get_progress` maps a row count to the completed fraction, or to None."""
    from ..report import RunTrace

    blocks = iter(blocks)
    first_blocks = list(itertools.islice(blocks, 1))
    for X, _ in first_blocks:
        timing.detect_time_column(X)
    trace = RunTrace(model, timing.description)
    if not first_blocks:
        return trace
    event_printer = EventPrinter(trace.new_events, "Changes, as they are found:")
    timestamps: collections.deque[Any] = collections.deque()  # of the blocks whose outcomes are pending

    def iter_blocks() -> Iterator[Any]:
        for X, Y in itertools.chain(first_blocks, blocks):
            timestamps.append(timing.extract_timestamps(X))
            yield X, Y

    outcomes = mbc_stream.evaluate.follow(
        model, iter_blocks(), on_alarm=trace.on_alarm, probabilities=True, watch=watch, **timing.follow_arguments
    )
    with open_progress_bar() as show_progress:
        for outcome in outcomes:
            trace.update(outcome, timestamps.popleft())
            trace.on_alarm()
            if print_events:
                event_printer.print_new_events()
            description = f"{trace.row_count:,} rows, {describe_accuracy(trace, 'model')}"
            show_progress(get_progress(trace.row_count), description)
            if on_outcome is not None:
                on_outcome(outcome)
    return trace


class EventPrinter:
    """Prints new drift events to standard error, up to `MAX_PRINTED_EVENTS`."""

    def __init__(self, events: NewEventView, heading: str) -> None:
        self._events = events
        self._heading = heading
        self._printed_count = 0

    def print_new_events(self) -> None:
        count = self._events.event_count
        if self._printed_count > MAX_PRINTED_EVENTS or count == self._printed_count:
            return
        if not self._printed_count:
            print_to_stderr(self._heading)
        new_events = self._events.retained_events[self._printed_count - count :]
        for event in new_events[: MAX_PRINTED_EVENTS - self._printed_count]:
            print_to_stderr(format_paragraph(event, sys.stderr))
        if count > MAX_PRINTED_EVENTS:
            print_to_stderr("  Later events are only counted.")
        self._printed_count = count


class InterruptHandler:
    """Turns SIGINT and SIGTERM into the end of the input, so that no block is left half learned.

    A signal interrupts only reading, which could block on a pipe indefinitely.
    """

    def __init__(self) -> None:
        self.is_interrupted = False
        self._is_reading = False
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> InterruptHandler:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            self._previous_handlers[signal_number] = signal.signal(signal_number, self._on_signal)
        return self

    def __exit__(self, *error: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    def iter_until_signal(self, blocks: Iterable[Any]) -> Iterator[Any]:
        with contextlib.suppress(KeyboardInterrupt):
            self._is_reading = True
            for block in blocks:
                self._is_reading = False
                yield block
                self._is_reading = True
                if self.is_interrupted:
                    break
        self._is_reading = False

    def _on_signal(self, *_: object) -> None:
        self.is_interrupted = True
        if self._is_reading:
            self._is_reading = False
            raise KeyboardInterrupt
