"""The `serve` command."""

import os
from typing import Any

from mbc_stream.garbage_collection import raise_gc_threshold

from ..daemon.cli_flags import add_setting_flags
from ..daemon.logging_setup import configure_logging


@add_setting_flags
def serve(config: str | None, **flags: Any) -> None:
    """Predict and learn from JSON records, on Kafka, over HTTP or from a file, and keep checkpoints.

    Each flag is also a key of the TOML file, and an environment variable such as MBC_SERVE_LABELS_TOPIC.

    \b
    Examples:
      mbc-stream serve --file events.jsonl
      mbc-stream serve --http
      mbc-stream serve --brokers localhost:9092 --topic events
    """
    from ..daemon.config import read_settings

    settings = read_settings(flags, os.environ, config)
    configure_logging()

    with raise_gc_threshold():
        from ..daemon.main import run_daemon

    run_daemon(settings)
