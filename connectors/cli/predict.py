"""The `predict` command."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import mbc_stream

from ..column_summary import get_source_column
from ..event_summary import NewEventView, sort_by_harm
from .prequential_runner import MAX_PRINTED_EVENTS, EventPrinter
from .shared_options import (
    PROBABILITY_COLUMN,
    CostOptions,
    InputOptions,
    KeepOption,
    ModelFileArgument,
    WatchFlag,
    check_output_column_names,
    check_output_paths,
    expand_option_groups,
    parse_name_list,
)
from .terminal import (
    format_list,
    format_paragraph,
    open_progress_bar,
    print_to_stderr,
    print_warning,
    replace_control_characters,
)

if TYPE_CHECKING:
    from mbc_stream import MBC

    from ..files import Table

_MIN_NOTABLE_IMPORTANCE = 0.01
_MAX_SUMMARY_EVENTS = 5


@expand_option_groups
def predict(
    model_file: ModelFileArgument,
    source: InputOptions,
    costs: CostOptions,
    output: Annotated[str, Option(help="A .csv, .tsv, .jsonl or .parquet file, or - to print CSV.")] = "-",
    keep: KeepOption = "",
    probability: Annotated[
        bool, Option("--probability", help="Add a column with the probability of each whole prediction.")
    ] = False,
    proba: Annotated[bool, Option("--proba", help="Add a column class=value with each value's probability.")] = False,
    watch: WatchFlag = True,
    as_json: Annotated[bool, Option("--json", help="Write JSON Lines.")] = False,
) -> None:
    """Predict the classes of each row of a file with a saved model, and report changes in its inputs.

    If the file has labels, the scores go to standard error.

    \b
    Example:
      mbc-stream predict model.mbc new.csv --keep id --probability --output predictions.csv
    """
    from ..files.blocks import count_rows, pop_columns, select_columns
    from ..files.writers import open_writer
    from .file_scores import FileScores

    check_output_paths(inputs=[model_file, source.file, costs.costs], outputs=[output])
    model = mbc_stream.MBC.load(model_file)
    costs.apply_to_model(model, model.classes)
    costs.warn_about_unused_costs(model.classes)
    kept_names = parse_name_list(keep)
    check_output_column_names(model.classes, kept_names, probability)
    typed_names = {*map(str, model.features), *parse_name_list(source.nominal), *parse_name_list(source.numeric)}
    untyped_names = set(kept_names) - typed_names  # These are copied as text.
    table = source.open_table(classes=[], like=model, keep=kept_names, roles=dict.fromkeys(untyped_names, "category"))
    _check_features(model, table)
    row_count = 0
    scores = FileScores()
    events = NewEventView(model, first_row=0)
    heading = f"mbc-stream: The inputs in {replace_control_characters(table.source)} have changed:"
    event_printer = EventPrinter(events, heading)
    with open_writer(output, "jsonl" if as_json else None) as write, open_progress_bar() as show_progress:
        for block, kept_columns in table.blocks():
            block_row_count = count_rows(block)
            labels = pop_columns(block, list(model.classes))
            X = block or [{}] * block_row_count  # A dict without columns has no row count.
            predictions, probabilities = model.forecast_many(X)
            predicted_columns = select_columns(predictions, list(model.classes), block_row_count)
            scores.update(labels, predicted_columns)
            columns = kept_columns | predicted_columns
            if probability:
                columns[PROBABILITY_COLUMN] = probabilities
            if proba:
                columns |= _build_probability_columns(model, X)
            write(columns)
            if watch:
                model.watch_many(X)
                event_printer.print_new_events()
            row_count += block_row_count
            show_progress(table.source.progress, f"{row_count:,} rows")
    if events.event_count > MAX_PRINTED_EVENTS:
        print_warning(f"The inputs raised {events.event_count:,} events. The largest are:")
        for event in sort_by_harm(events.retained_events)[:_MAX_SUMMARY_EVENTS]:
            print_to_stderr(format_paragraph(event, sys.stderr))
    if scores.labelled_row_count:
        print_to_stderr(scores.format_summary(model.loss))


def _check_features(model: "MBC", table: "Table") -> None:
    """Reject a `table` that has none of the model's features, and warn if it lacks important ones."""
    if model.features and set(map(str, model.features)).isdisjoint(table.names):
        example = next(iter(model.features))
        raise ValueError(f"{table.source} has none of the model's features, such as {example!r}.")
    present = set(table.names)
    missing = [name for name in model.features if str(name) not in present]
    important_names = _select_important_columns(model, missing) if missing else []
    if important_names:
        print_warning(
            f"{table.source} lacks {len(important_names)} of the model's features: {format_list(important_names[:8])}"
        )


def _select_important_columns(model: "MBC", names: list[Any]) -> list[Any]:
    """Return those of `names` that have arcs or a notable importance, by descending importance."""
    connected_names = {get_source_column(node) for arc in model.arcs for node in arc}
    importances = {name: column.importance for name, column in model.columns.items()}
    important_names = [
        name for name in names if name in connected_names or importances[name] >= _MIN_NOTABLE_IMPORTANCE
    ]
    return sorted(important_names, key=lambda name: -importances[name])


def _build_probability_columns(model: "MBC", X: Any) -> dict[str, Any]:
    from ..files.blocks import count_rows, select_columns

    columns = {}
    for name, probabilities in model.predict_proba_many(X).items():
        for value, column in select_columns(probabilities, model.classes[name], count_rows(X)).items():
            columns[f"{name}={value}"] = column
    return columns
