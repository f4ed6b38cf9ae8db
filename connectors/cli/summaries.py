"""Formats models, drift events and scores for the commands, as text and as JSON."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..column_summary import columns_to_json, format_importance, list_top_columns
from ..event_summary import describe_harm, sort_by_harm
from ..formatting import format_count, format_score
from .terminal import format_paragraph, format_table, replace_control_characters

if TYPE_CHECKING:
    from mbc_stream import MBC, Column, Drift, Network

    from ..report import RunTrace
    from ..report.confusion import ClassAccuracy, ClassScores
    from ..report.trace import RunScores

_MAX_LISTED_COLUMNS = 15  # for used and for ignored columns, separately
_MAX_LISTED_EVENTS = 5
_MAX_LISTED_CLASSES = 15
_MAX_LISTED_VALUES = 6  # of each class
_MAX_NAME_WIDTH = 30  # A longer name shifts only its own line.


def describe_model_size(model: MBC) -> str:
    return (
        f"{model.rows:,} rows, {len(model.classes):,} classes, {len(model.features):,} features, "
        f"{len(model.arcs):,} arcs, {model.drift_count:,} drifts"
    )


def describe_columns(columns: Mapping[Any, Column], max_count: int = _MAX_LISTED_COLUMNS) -> str:
    if not columns:
        return "Columns: none"
    listing = list_top_columns(columns, max_count)
    width = min(max(len(str(name)) for name in listing.listed_columns), _MAX_NAME_WIDTH)
    lines = ["Columns, with their roles and their shares of the evidence:"]
    for name, column in listing.listed_columns.items():
        line = f"  {name!s:{width}}  {column.role:8} {format_importance(column):>6}  {column.note}"
        lines.append(replace_control_characters(line).rstrip())
    if listing.omission_note:
        lines.append(f"  {listing.omission_note}")
    return "\n".join(lines)


def describe_events(events: Sequence[Drift], total_count: int, max_count: int = _MAX_LISTED_EVENTS) -> str:
    """Describe the most harmful `events`. `total_count` includes those that the model has discarded."""
    if not events:
        return "No change was noticed."
    listed_events = sort_by_harm(events)[:max_count]
    counts = f" {len(listed_events)} of {total_count:,} events," if total_count > len(listed_events) else ""
    lines = [f"What changed,{counts} the most harmful first:"]
    lines += [format_paragraph(f"{describe_harm(event)}. {event}", sys.stdout) for event in listed_events]
    return "\n".join(lines)


def list_markov_blanket(network: Network, name: Any) -> list[str]:
    return sorted(map(str, network.markov_blanket(name)))


def model_to_json(model: MBC) -> dict[str, Any]:
    network = model.network
    return {
        "rows": model.rows,
        "classes": {str(name): values for name, values in model.classes.items()},
        "features": [str(name) for name in model.features],
        **columns_to_json(model.columns),
        "arcs": [[str(parent), str(child)] for parent, child in network.arcs],
        "markov_blankets": {str(name): list_markov_blanket(network, name) for name in network.classes},
        "treewidth": network.treewidth,
        "drifts": [drift.to_json() for drift in model.drifts],
        "findings": _stringify_names(model.findings),
    }


def _stringify_names(value: Any) -> Any:
    """Convert variable names to strings. Anything but a container, a bool or a float counts as a name."""
    if isinstance(value, dict):
        return {str(key): _stringify_names(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_stringify_names(item) for item in value]
    if isinstance(value, bool | float):
        return value
    return str(value)


def format_scores(scores: Mapping[str, float | None]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {format_score(score)}" for name, score in scores.items())


def describe_accuracy(trace: RunTrace, predictor: str) -> str:
    return format_scores(trace.compute_scores(predictor)) if trace.has_scores else "none labelled"


def describe_scores(trace: RunTrace) -> str:
    from ..report.confusion import describe_low_recall_values

    lines = [f"{trace.row_count:,} rows, {describe_accuracy(trace, 'model')}, drifts {trace.drift_count:,}"]
    if trace.has_scores:
        lines.append(f"  majority:   {describe_accuracy(trace, 'majority')}")
        lines.append(f"  last label: {describe_accuracy(trace, 'last_label')}")
        lines += [
            f"  {replace_control_characters(sentence)}"
            for sentence in describe_low_recall_values(trace.compute_class_scores(), 3)
        ]
    return "\n".join(lines)


def describe_cold_start(trace: RunTrace) -> str:
    """Count the rows that came before any label, and give the scores of the other rows."""
    scores = trace.scores_after_cold_start
    heading = f"{format_count(trace.cold_start_row_count, 'row')} came before any label."
    if not scores.labelled_row_count:
        return f"{heading} No later row has a label."
    lines = [f"{heading} The later rows:"]
    for predictor in scores:
        label = f"{predictor.replace('_', ' ')}:"
        lines.append(f"  {label:11} {format_scores(trace.compute_scores(predictor, scores))}")
    lines += format_class_accuracies(scores.compare_with_majority(trace.classes))
    return "\n".join(lines)


def format_class_accuracies(results: Sequence[ClassAccuracy]) -> list[str]:
    """Return the lines of a table of the classes with the smallest gain over the majority baseline."""
    weakest = sorted(results, key=lambda result: result.accuracy - result.majority_accuracy)[:_MAX_LISTED_CLASSES]
    rows = [["", "rows", "accuracy", "majority"]]
    rows += [[str(result.name), *result.table_cells] for result in results if result in weakest]
    lines = format_table(rows)
    if omitted_count := len(results) - len(weakest):
        lines.append(f"  Not listed: {format_count(omitted_count, 'class')} with a larger gain over the majority.")
    return lines


def describe_classes(trace: RunTrace) -> str:
    """Tabulate the classes with the lowest recall, each with its most frequent values and its weakest one."""
    results = trace.compute_class_scores()
    accuracies = {result.name: result for result in trace.scores_by_predictor.compare_with_majority(trace.classes)}
    weakest = sorted(results, key=lambda result: result.lowest_recall_value.recall_upper_bound)[:_MAX_LISTED_CLASSES]
    rows = [["", "rows", "accuracy", "majority", "precision", "recall"]]
    for result in (result for result in results if result in weakest):
        rows.append([str(result.name), *accuracies[result.name].table_cells, "", ""])
        values = result.select_top_values(_MAX_LISTED_VALUES)
        rows += [
            [
                f"  {scores.value}",
                f"{scores.support:,}",
                "",
                "",
                format_score(scores.precision),
                format_score(scores.recall),
            ]
            for scores in values
        ]
        if len(result.values) > len(values):
            rows.append([f"  and {format_count(len(result.values) - len(values), 'more value')}", "", "", "", "", ""])
    lines = ["Each class and its values:", *format_table(rows)]
    if len(results) > len(weakest):
        lines.append(f"  Not listed: {format_count(len(results) - len(weakest), 'class')} with better recall.")
    return "\n".join(lines)


def describe_coverage(trace: RunTrace) -> str:
    rows = [["probability at least", "rows answered", "global accuracy", "mean accuracy"]]
    rows += [point.table_cells for point in trace.coverage.select_listed_points()]
    return "\n".join(["If a person decides the doubtful rows:", *format_table(rows)])


def scores_to_json(trace: RunTrace) -> dict[str, Any]:
    return {
        "rows": trace.row_count,
        **_run_scores_to_json(trace, trace.scores_by_predictor),
        "rows_before_first_label": trace.cold_start_row_count,
        "after_first_label": {
            "rows": trace.row_count - trace.cold_start_row_count,
            **_run_scores_to_json(trace, trace.scores_after_cold_start),
        },
        "drifts": trace.drift_count,
        "coverage": [point._asdict() for point in trace.coverage.compute_points()],
        "events": [event.to_json() for event in sort_by_harm(trace.events)],
    }


def _run_scores_to_json(trace: RunTrace, scores: RunScores) -> dict[str, Any]:
    model_results = scores["model"].confusion.compute_class_scores(trace.classes)
    majority_results = scores["majority"].confusion.compute_class_scores(trace.classes)
    return {
        **trace.compute_scores("model", scores),
        "baselines": {baseline: trace.compute_scores(baseline, scores) for baseline in ("majority", "last_label")},
        "classes": {
            str(result.name): _class_result_to_json(result, majority_result)
            for result, majority_result in zip(model_results, majority_results, strict=True)
        },
    }


def _class_result_to_json(result: ClassScores, majority_result: ClassScores) -> dict[str, Any]:
    values = [
        {
            "value": scores.value if isinstance(scores.value, int | float) else str(scores.value),
            "rows": scores.support,
            "predicted": scores.predicted_count,
            "precision": scores.precision,
            "recall": scores.recall,
        }
        for scores in result.values
    ]
    return {
        "rows": result.support,
        "accuracy": result.accuracy,
        "majority_accuracy": majority_result.accuracy,
        "values": values,
    }
