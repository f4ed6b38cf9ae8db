"""Writes results to standard output as JSON Lines."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from ..records import Result


def print_results(results: Iterable[Result]) -> None:
    sys.stdout.buffer.write(b"".join([result.body + b"\n" for result in results]))
    sys.stdout.buffer.flush()


def sync_stdout() -> None:
    """Sync standard output to disk if it is a regular file."""
    descriptor = sys.stdout.fileno()
    if Path(f"/dev/fd/{descriptor}").is_file():
        os.fsync(descriptor)
