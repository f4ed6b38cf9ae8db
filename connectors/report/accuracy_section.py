"""The accuracy section of the report, "How good is it?"."""

from __future__ import annotations

from collections.abc import Iterator

from mbc_stream.network.plotting import escape_label

from ..formatting import format_count, format_score
from .charts import Axis, Curve, Tick, render_line_chart
from .confusion import ClassScores, ValueScores, describe_low_recall_values
from .markup import format_sentence, render_bar, render_collapsible, render_table
from .timeline import TimelineCharts
from .trace import PREDICTORS, RunScores, RunTrace

MAX_EXPANDED_ROWS = 60  # If the classes' tables have more rows than this, they start collapsed.
TOP_VALUE_COUNT = 10  # per class. The others are collapsed.
MAX_LISTED_VALUES = 500
_MAX_VALUE_LENGTH = 120  # characters
_PREDICTOR_LABELS = {"model": "Model", "majority": "Majority", "last_label": "Last label"}
_PREDICTOR_COLOURS = {"model": "#1559b7", "majority": "#6b737c", "last_label": "#a86a00"}
_MEASURE_LABELS = {"global_accuracy": "Global accuracy", "mean_accuracy": "Mean accuracy", "mean_cost": "Mean cost"}
_BASELINE_DESCRIPTIONS = {"majority": "the most frequent values", "last_label": "the last label"}


def render_summary(trace: RunTrace) -> Iterator[str]:
    yield from _render_stale_warning(trace)
    if not trace.has_scores:
        yield f"<p>{trace.no_scores_reason}</p>"
        return
    accuracies = {
        predictor: trace.scores_by_predictor[predictor].global_accuracy.mean or 0.0 for predictor in PREDICTORS
    }
    best_baseline = max(_BASELINE_DESCRIPTIONS, key=accuracies.__getitem__)
    class_scores = trace.compute_class_scores()
    predicate = "have every class right" if len(class_scores) > 1 else "are right"
    comparison = "gets" if accuracies[best_baseline] < accuracies["model"] else "<b>does as well or better</b>, with"
    yield f'<p><b class="headline">{accuracies["model"]:.1%}</b> of the rows {predicate}. '
    yield f"Guessing {_BASELINE_DESCRIPTIONS[best_baseline]} {comparison} {accuracies[best_baseline]:.1%}.</p>"
    yield from _render_cold_start_summary(trace)
    if "mean_cost" in trace.compute_scores("model"):
        costs = {predictor: trace.compute_scores(predictor)["mean_cost"] or 0.0 for predictor in PREDICTORS}
        cheapest_baseline = min(_BASELINE_DESCRIPTIONS, key=costs.__getitem__)
        yield f"<p>A row costs <b>{format_score(costs['model'])}</b> on average. "
        baseline_cost = format_score(costs[cheapest_baseline])
        yield f"Guessing {_BASELINE_DESCRIPTIONS[cheapest_baseline]} costs {baseline_cost}.</p>"
    names = [name for scores in class_scores for name in (scores.name, scores.lowest_recall_value.value)]
    yield from (
        f'<p class="warning">{format_sentence(sentence, names)}</p>'
        for sentence in describe_low_recall_values(class_scores, 2)
    )
    points = trace.coverage.select_listed_points()[1:]
    if points:
        point = min(points, key=lambda point: abs(point.answered - 0.5))
        yield f"<p>The {point.answered:.0%} of the rows with a probability of {point.probability:g} or more "
        yield f"are {point.global_accuracy:.1%} right.</p>"


def render_details(trace: RunTrace, timeline: TimelineCharts) -> Iterator[str]:
    yield from _render_stale_warning(trace)
    if not trace.has_scores:
        yield f"<p>{trace.no_scores_reason}</p>"
        return
    yield from _render_scores(trace)
    yield from _render_cold_start_details(trace)
    yield from _render_classes(trace)
    yield from _render_coverage(trace)
    yield from _render_time_series(trace, timeline)


def _render_stale_warning(trace: RunTrace) -> Iterator[str]:
    if trace.stale_scores_warning:
        consequence = "The scores below are from before that." if trace.has_scores else ""
        yield f'<p class="warning"><b>{trace.stale_scores_warning}</b> '
        yield f"The current accuracy is unknown. {consequence}</p>"


def _render_cold_start_summary(trace: RunTrace) -> Iterator[str]:
    if not trace.cold_start_row_count:
        return
    scores = trace.scores_after_cold_start
    yield f"<p>{format_count(trace.cold_start_row_count, 'row')} came before any label. "
    if scores.labelled_row_count:
        yield f"Of the later rows, <b>{scores['model'].global_accuracy.mean:.1%}</b> are right, and "
        yield f"{scores['majority'].global_accuracy.mean:.1%} with the most frequent values."
    yield "</p>"


def _render_cold_start_details(trace: RunTrace) -> Iterator[str]:
    scores = trace.scores_after_cold_start
    if not scores.labelled_row_count:
        return
    yield f"<h3>Without the {format_count(trace.cold_start_row_count, 'row')} before any label</h3>"
    yield _render_score_table(trace, scores)
    rows = [
        [escape_label(result.name, 60), *result.table_cells] for result in scores.compare_with_majority(trace.classes)
    ]
    table = render_table("figures", ["Class", "Rows", "Accuracy", "Majority"], rows)
    yield render_collapsible("Accuracy by class", table, len(rows) <= MAX_EXPANDED_ROWS)


def _render_score_table(trace: RunTrace, scores: RunScores) -> str:
    headers = ["", *(_MEASURE_LABELS[measure] for measure in trace.compute_scores("model", scores))]
    rows = [
        [_PREDICTOR_LABELS[predictor], *map(format_score, trace.compute_scores(predictor, scores).values())]
        for predictor in PREDICTORS
    ]
    return render_table("figures", headers, rows)


def _render_scores(trace: RunTrace) -> Iterator[str]:
    yield _render_score_table(trace, trace.scores_by_predictor)
    yield '<p class="hint">Global accuracy is the share of the rows with every class right, and mean accuracy the '
    yield "share of the classes that are right. The baselines guess each class's most frequent value so far, and its "
    yield "last one.</p>"


def _render_classes(trace: RunTrace) -> Iterator[str]:
    class_scores = trace.compute_class_scores()
    is_open = sum(len(scores.select_top_values(TOP_VALUE_COUNT)) for scores in class_scores) <= MAX_EXPANDED_ROWS
    yield '<h3>Each class</h3><p class="hint">Precision is the share of a value\'s predictions that were right. '
    yield "Recall is the share of its rows that were found.</p>"
    for scores, baseline in zip(class_scores, trace.compute_class_scores("majority"), strict=True):
        heading = f"<b>{escape_label(scores.name, 60)}</b>: accuracy {format_score(scores.accuracy)} "
        heading += f"<i>(majority {format_score(baseline.accuracy)}). "
        lowest_recall_label = escape_label(scores.lowest_recall_value.value, _MAX_VALUE_LENGTH)
        heading += (
            f"Weakest value: {lowest_recall_label}, with recall {format_score(scores.lowest_recall_value.recall)}</i>"
        )
        yield render_collapsible(heading, _render_values(scores), is_open)


def _render_values(scores: ClassScores) -> str:
    top_values = scores.select_top_values(TOP_VALUE_COUNT)
    other_values = [value for value in scores.values[: MAX_LISTED_VALUES + 1] if value not in top_values]
    if not other_values:
        return _render_value_table(top_values)
    remaining_count = len(scores.values) - len(top_values)
    note = (
        f"<p>{format_count(remaining_count - len(other_values), 'rarer value')} not listed.</p>"
        if remaining_count > len(other_values)
        else ""
    )
    return _render_value_table(top_values) + render_collapsible(
        format_count(remaining_count, "more value"), _render_value_table(other_values) + note
    )


def _render_value_table(values: list[ValueScores]) -> str:
    rows = [
        [
            escape_label(value.value, _MAX_VALUE_LENGTH),
            f"{value.support:,}",
            format_score(value.precision) + render_bar(value.precision or 0),
            format_score(value.recall) + render_bar(value.recall or 0),
            "" if value.most_confused_value is None else escape_label(value.most_confused_value, _MAX_VALUE_LENGTH),
        ]
        for value in values
    ]
    return render_table("values", ["Value", "Rows", "Precision", "Recall", "Most often taken for"], rows)


def _render_coverage(trace: RunTrace) -> Iterator[str]:
    points = trace.coverage.compute_points()
    if not points:
        return
    yield '<h3>If a person decides the doubtful rows</h3><p class="hint">The model answers only the rows whose whole '
    yield "prediction has at least some probability.</p>"
    curves = [
        Curve(
            "Global accuracy",
            _PREDICTOR_COLOURS["model"],
            [(point.answered, point.global_accuracy) for point in points],
        )
    ]
    if len(trace.classes) > 1:
        curves.append(Curve("Mean accuracy", "#00875a", [(point.answered, point.mean_accuracy) for point in points]))
    axis = Axis("share of the rows answered", [Tick(step / 4, [f"{step / 4:.0%}"]) for step in range(5)])
    rows = [point.table_cells for point in trace.coverage.select_listed_points()]
    yield f'<div class="pair">{render_line_chart(curves, axis)}'
    yield render_table("figures", ["Probability at least", "Rows answered", "Global accuracy", "Mean accuracy"], rows)
    yield "</div>"


def _render_time_series(trace: RunTrace, timeline: TimelineCharts) -> Iterator[str]:
    yield f'<h3>Over time</h3><p class="hint">Means over about {format_count(timeline.window_size, "row")}. '
    yield "Red lines mark the events.</p>"
    for measure in ("global_accuracy", "mean_accuracy")[: len(trace.classes)]:  # With one class they are the same.
        curves = [
            timeline.build_curve(_PREDICTOR_LABELS[predictor], _PREDICTOR_COLOURS[predictor], getattr(scores, measure))
            for predictor, scores in trace.scores_by_predictor.items()
        ]
        yield f"<h4>{_MEASURE_LABELS[measure]}</h4>{timeline.render_chart(curves)}"
    curve = timeline.build_curve(_PREDICTOR_LABELS["model"], _PREDICTOR_COLOURS["model"], trace.log_likelihood)
    if curve.points:
        yield f"<h4>A node's average log-likelihood</h4>{timeline.render_chart([curve])}"
