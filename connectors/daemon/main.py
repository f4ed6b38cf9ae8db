"""Starts the daemon with the transport that the settings select."""

from __future__ import annotations

import gc
import logging
import signal

import mbc_stream

from .config import Settings
from .health import Health
from .metrics import Metrics
from .model_factory import make_initial_model
from .runner import LoopCallQueue, StopFlag, run_with_recovery
from .transports.file.file_transport import serve_file
from .transports.http.http_transport import serve_http
from .transports.http.server import run_http_server

logger = logging.getLogger(__name__)


def run_daemon(settings: Settings) -> None:
    """Run until the input ends, or until SIGTERM, SIGINT or SIGHUP. Call it in the main thread."""
    initial_model = make_initial_model(settings)
    metrics = Metrics(Health(settings.stall_timeout))
    stop = StopFlag()
    received_signals = _install_signal_handlers(stop)
    call_queue = LoopCallQueue()
    with run_http_server(settings, metrics, call_queue) as request_queue:
        mbc_stream.compile_kernels()
        metrics.health.record_progress()
        _tune_garbage_collector()
        if settings.brokers:
            from .transports.kafka.kafka_service import serve_topics  # Kafka's client is slow to import.

            run_with_recovery(lambda: serve_topics(settings, initial_model, metrics, stop, call_queue), metrics)
        elif settings.http:
            serve_http(settings, initial_model, metrics, stop, call_queue, request_queue)
        else:
            serve_file(settings, initial_model, metrics, stop, call_queue)
    if received_signals:
        logger.info("Stopped on %s.", received_signals[0].name)


def _install_signal_handlers(stop: StopFlag) -> list[signal.Signals]:
    """Set `stop` on a signal. Return the list that collects the signals, since a handler cannot safely log."""
    received_signals = []

    def handle_signal(signal_number: int, frame: object) -> None:
        received_signals.append(signal.Signals(signal_number))
        stop.set()

    signal_numbers = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup, the daemon must outlive its terminal.
        signal_numbers.append(signal.SIGHUP)
    for signal_number in signal_numbers:
        signal.signal(signal_number, handle_signal)
    return received_signals


def _tune_garbage_collector() -> None:
    gc.freeze()  # numba creates many long-lived objects, which each full collection would traverse.
    gc.set_threshold(50_000)  # Reference counting frees the records and their futures after each batch.
