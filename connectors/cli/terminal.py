"""Terminal output and exit codes. Errors, warnings and progress go to standard error, results to standard output."""

from __future__ import annotations

import contextlib
import csv
import functools
import logging
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TextIO

# 128 plus the signal number, as in a shell.
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141

# These are printed in one line. Any other error is a bug, and keeps its traceback.
_USER_ERRORS = (OSError, ValueError, TypeError, EOFError, MemoryError, ModuleNotFoundError, csv.Error)
_MAX_CELL_WIDTH = 44

ProgressCallback = Callable[[float | None, str], None]  # takes the completed fraction or None, and a description


def map_errors_to_exit_codes(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded_command(**arguments: Any) -> None:
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        try:
            with (
                _forward_log("mbc_connectors.files", print_warning),
                _forward_log("mbc_stream.core.label_delay", print_warning),
                _forward_log("mbc_stream.evaluate", print_warning),
            ):
                command(**arguments)
            sys.stdout.flush()
        except KeyboardInterrupt:
            sys.exit(EXIT_INTERRUPTED)
        except BrokenPipeError:
            # The reader, such as `head`, has exited. Python flushes again at exit, and that must not fail too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(EXIT_BROKEN_PIPE)
        except _USER_ERRORS as error:
            message = str(error) or type(error).__name__
            sys.exit(f"mbc-stream: {replace_control_characters(message)}")

    return guarded_command


def replace_control_characters(text: object) -> str:
    """Replace unprintable characters with spaces, so that user data cannot send escape sequences to the terminal."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def format_paragraph(text: object, stream: TextIO) -> str:
    """Indent `text`. It is wrapped only if `stream` is a terminal, so that `grep` finds it on one line."""
    if not stream.isatty():
        return f"  {replace_control_characters(text)}"
    width = shutil.get_terminal_size().columns
    return textwrap.fill(
        replace_control_characters(text), width, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
    )


def format_list(names: Iterable[object]) -> str:
    return ", ".join(map(replace_control_characters, names))


def format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the indented lines of a table whose first column is left-aligned, and the others right-aligned."""
    cells = [[_truncate_cell(replace_control_characters(cell)) for cell in row] for row in rows]
    first_width, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join(["", name.ljust(first_width), *map(str.rjust, numbers, widths)]).rstrip() for name, *numbers in cells
    ]


def _truncate_cell(text: str) -> str:
    return text if len(text) <= _MAX_CELL_WIDTH else f"{text[: _MAX_CELL_WIDTH - 3]}..."


def print_to_stderr(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_warning(text: str) -> None:
    print_to_stderr(f"mbc-stream: {replace_control_characters(text)}")


@contextlib.contextmanager
def open_progress_bar() -> Iterator[ProgressCallback]:
    """Yield a callback that updates a transient progress bar, which is shown only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda fraction, description: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (BarColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)

        def show_progress(fraction: float | None, description: str) -> None:
            bar.update(task, total=None if fraction is None else 1, completed=fraction, description=description)

        yield show_progress


def forward_learner_log(show: Callable[[str], object]) -> contextlib.AbstractContextManager[None]:
    """Forward the progress messages of the structure learners to `show`."""
    return _forward_log("mbc_stream.learners", show)


@contextlib.contextmanager
def _forward_log(logger_name: str, show: Callable[[str], object]) -> Iterator[None]:
    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            show(record.getMessage())

    handler = Handler()
    logger = logging.getLogger(logger_name)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
