"""The `demo` command."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import mbc_stream

from .prequential_runner import run_prequential
from .shared_options import ReportOption, check_output_paths
from .summaries import describe_columns, describe_events, describe_scores
from .timing_options import TimingOptions

if TYPE_CHECKING:
    from ..report import RunTrace

_YEAST_TITLE = "Yeast (Elisseeff and Weston, 2001)"
_TICKETS_TITLE = "Made-up support tickets"
_BLOCK_ROW_COUNT = 100


def demo(report: ReportOption = None) -> None:
    """Learn a real stream and made-up tickets, and show the scores, the drifts and the columns.

    \b
    Example:
      mbc-stream demo --report demo.html
    """
    from ..report import write_page

    check_output_paths(inputs=[], outputs=[report])
    mbc_stream.compile_kernels()  # Its warning then precedes the results.
    yeast_trace = _run_yeast_demo()
    tickets_trace = _run_tickets_demo()
    if report:
        write_page(report, {_TICKETS_TITLE: tickets_trace, _YEAST_TITLE: yeast_trace})


def _run_yeast_demo() -> "RunTrace":
    import river.datasets

    X, Y = zip(*river.datasets.Yeast(), strict=True)
    print(f"{_YEAST_TITLE}: {len(Y[0])} functions of a gene from {len(X[0])} measurements.", flush=True)
    starts = range(0, len(X), _BLOCK_ROW_COUNT)
    blocks = ((X[start : start + _BLOCK_ROW_COUNT], Y[start : start + _BLOCK_ROW_COUNT]) for start in starts)
    trace = _train_and_print_scores(blocks, len(X))
    print(textwrap.indent(describe_columns(trace.columns, max_count=3), "  "))
    return trace


def _run_tickets_demo() -> "RunTrace":
    stream = mbc_stream.datasets.Tickets()
    x, y = next(iter(stream))
    print(f"\n{_TICKETS_TITLE}, as raw records. The first:\n  {x}\n  {y}")
    print("The changes that were planted:")
    for row, description in stream.changes.items():
        print(f"  row {row:,}: {description}")
    print("What the model finds:", flush=True)
    trace = _train_and_print_scores(stream.iter_chunks(), len(stream))
    print(describe_columns(trace.columns))
    print(describe_events(trace.events, trace.drift_count, max_count=8))
    return trace


def _train_and_print_scores(blocks: Iterable[Any], row_count: int) -> "RunTrace":
    trace = run_prequential(
        mbc_stream.MBC(), blocks, TimingOptions(), get_progress=lambda count: count / row_count, print_events=False
    )
    print(textwrap.indent(describe_scores(trace), "  "))
    return trace
