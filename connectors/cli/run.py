"""The `run` command."""

import collections
import contextlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import mbc_stream

from ..column_summary import columns_to_json
from .prequential_runner import InterruptHandler, run_prequential
from .shared_options import (
    PROBABILITY_COLUMN,
    CostOptions,
    JsonFlag,
    KeepOption,
    LabelledInputOptions,
    NewModelOptions,
    ReportOption,
    WatchFlag,
    check_output_column_names,
    check_output_paths,
    expand_option_groups,
    parse_name_list,
)
from .summaries import (
    describe_classes,
    describe_cold_start,
    describe_columns,
    describe_coverage,
    describe_events,
    describe_scores,
    scores_to_json,
)
from .terminal import EXIT_INTERRUPTED, print_to_stderr
from .timing_options import TimingOptions

if TYPE_CHECKING:
    from mbc_stream.evaluate import Outcome

    from ..report import RunTrace


WriteBlock = Callable[[dict[Any, Any]], None]  # takes a block of columns


@expand_option_groups
def run(
    source: LabelledInputOptions,
    options: NewModelOptions,
    costs: CostOptions,
    timing: TimingOptions,
    predictions: Annotated[
        str | None, Option(help="Write the predictions to a .csv, .tsv, .jsonl or .parquet file.")
    ] = None,
    keep: KeepOption = "",
    probability: Annotated[
        bool, Option("--probability", "--proba", help="Add a column with the probability of each whole prediction.")
    ] = False,
    save: Annotated[str | None, Option(help="Save the model at the end, or on Ctrl-C.", metavar="MODEL")] = None,
    resume: Annotated[str | None, Option(help="Start from a saved model.", metavar="MODEL")] = None,
    watch: WatchFlag = True,
    report: ReportOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Predict each row of a file, then learn it. Print the scores, the important columns and the drift events.

    \b
    Examples:
      mbc-stream run tickets.csv --classes queue,priority --report drift.html
      mbc-stream run mail.csv --classes topic --roles body=text,zip=category
      mbc-stream run tickets.csv --classes queue --delay 2h --predictions out.csv --keep id --probability
      mbc-stream run today.parquet --resume model.mbc --save model.mbc
    """
    check_output_paths(inputs=[source.file, costs.costs], outputs=[predictions, report, save])
    check_output_paths(inputs=[resume], outputs=[predictions, report])  # --save may replace the resumed model.
    if resume and options != NewModelOptions():
        raise ValueError("A resumed model keeps its own options. Leave out --lag, --window, --roles and the like.")
    if predictions == "-":
        raise ValueError("--predictions requires a file, since the scores go to standard output.")
    if (keep or probability) and not predictions:
        raise ValueError("--keep and --probability add columns to the predictions. Give --predictions FILE.")
    resumed_model = mbc_stream.MBC.load(resume) if resume else None
    table = source.open_labelled_table(options.column_roles, like=resumed_model, keep=parse_name_list(keep))
    table.require(timing.required_columns)
    check_output_column_names(table.classes, parse_name_list(keep), probability)
    model = resumed_model or options.make_model(source)
    costs.apply_to_model(model, table.labels)
    mbc_stream.compile_kernels()  # Inside InterruptHandler, Ctrl-C would have to wait for the compiler.
    with InterruptHandler() as interrupt_handler, _open_optional_writer(predictions) as write:
        writer = _PredictionWriter(write, table.labels, probability)
        trace = run_prequential(
            model,
            map(writer.extract_kept_columns, interrupt_handler.iter_until_signal(table.blocks())),
            timing,
            get_progress=lambda row_count: table.source.progress,
            on_outcome=writer.write_outcome,
            watch=watch,
            print_events=not as_json,
        )
        if save and model.rows:
            model.save(save)
    costs.warn_about_unused_costs(model.classes)
    if report:
        from ..report import write_page

        write_page(report, {Path(str(table.source)).name: trace})
    if as_json:
        print(json.dumps(scores_to_json(trace) | columns_to_json(trace.columns)))
    else:
        _print_results(trace)
    if interrupt_handler.is_interrupted:
        message = f"Interrupted after {trace.row_count:,} rows."
        if save and model.rows:
            message += f" The model is in {save}."
        print_to_stderr(message)
        sys.exit(EXIT_INTERRUPTED)


def _print_results(trace: "RunTrace") -> None:
    sections = [describe_scores(trace)]
    if trace.has_scores:
        sections.append(describe_cold_start(trace))
        sections.append(describe_classes(trace))
    if trace.coverage.select_listed_points():
        sections.append(describe_coverage(trace))
    sections.append(describe_columns(trace.columns))
    sections.append(describe_events(trace.events, trace.drift_count))
    print("\n\n".join(sections))


def _open_optional_writer(path: str | None) -> contextlib.AbstractContextManager[WriteBlock | None]:
    from ..files.writers import open_writer

    return open_writer(path) if path else contextlib.nullcontext()


class _PredictionWriter:
    """Writes predictions with the columns of --keep, which it buffers until the block's outcome arrives."""

    def __init__(self, write: WriteBlock | None, classes: list[Any], has_probability: bool) -> None:
        self._write_block = write
        self._classes = classes
        self._has_probability = has_probability
        self._pending_kept_columns: collections.deque[dict[str, Any]] = collections.deque()

    def extract_kept_columns(self, block: tuple[Any, dict[Any, Any]]) -> tuple[Any, dict[Any, Any]]:
        """Return `block` without the kept columns, which a table yields among the labels."""
        X, kept_columns = block
        Y = {name: kept_columns.pop(name) for name in self._classes}
        self._pending_kept_columns.append(kept_columns)
        return X, Y

    def write_outcome(self, outcome: "Outcome") -> None:
        from ..files.blocks import select_columns

        kept_columns = self._pending_kept_columns.popleft()
        if self._write_block is None:
            return
        columns = kept_columns | select_columns(outcome.predictions, self._classes, len(outcome.truths))
        if self._has_probability:
            columns[PROBABILITY_COLUMN] = outcome.probabilities
        self._write_block(columns)
