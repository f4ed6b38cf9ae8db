"""The `evaluate` command."""

import itertools
import json
import math
import statistics
from typing import Annotated, Any

from typer import Option

import mbc_stream

from .shared_options import (
    CostOptions,
    JsonFlag,
    LabelledInputOptions,
    NewModelOptions,
    expand_option_groups,
    parse_name_list,
)
from .split_options import SplitChoice, SplitOptions, describe_split
from .terminal import open_progress_bar, print_warning, replace_control_characters
from .timing_options import TimingOptions

FoldScores = dict[str, dict[str, list[float]]]  # by learner, measure and fold. NaN means that the measure is undefined.


@expand_option_groups
def evaluate(
    source: LabelledInputOptions,
    options: NewModelOptions,
    costs: CostOptions,
    splitting: SplitOptions,
    timing: TimingOptions,
    measures: Annotated[str, Option(help="Such as mean_brier or macro_auc.", metavar="A,B")] = (
        "global_accuracy,mean_accuracy"
    ),
    jobs: Annotated[int, Option(help="The number of folds that run in parallel.", min=1)] = 1,
    as_json: JsonFlag = False,
) -> None:
    """Cross-validate one or several learners on a file, and compare them. The rows must fit in memory.

    A file whose dates are in order is split by time, and any other into shuffled folds.

    \b
    Examples:
      mbc-stream evaluate tickets.csv --classes queue,priority --measures mean_brier,macro_auc
      mbc-stream evaluate tickets.csv --classes queue --delay 2h --time opened
      mbc-stream evaluate yeast.arff --learner hiton --learner tree-tree --jobs 2
    """
    from ..files.blocks import pop_columns

    splitting.check_conflicts(timing)
    table = source.open_labelled_table(options.column_roles)
    table.require(timing.required_columns)
    models = options.make_models(source)
    for model in models.values():
        costs.apply_to_model(model, table.labels)
    measure_names = parse_name_list(measures)
    for name in measure_names:
        mbc_stream.metrics.named(name)  # Rejects an unknown name before any work is done.
    mbc_stream.compile_kernels()  # Otherwise the first fold's seconds would include it, in each job.
    scores: FoldScores = {}
    with open_progress_bar() as show_progress:
        X, Y = table.whole(on_block=lambda: show_progress(table.source.progress, "Reading"))
        costs.warn_about_unused_costs(Y)
        choice = splitting.choose_split(X, timing)
        print_warning(describe_split(choice, timing))
        splits = splitting.make_splits(X, Y, choice.split_type, timing, options.seed)
        if timing.label_time:
            pop_columns(X, [timing.label_time])
        fold_counter = itertools.count(1)

        def advance_progress() -> None:
            show_progress(next(fold_counter) / (len(splits) * len(models)), "Learning")

        for learner, model in models.items():
            scores[learner] = mbc_stream.evaluate.cross_validate(
                model, X, Y, measure_names, splits, jobs, advance_progress
            )
    print(json.dumps(_fold_scores_to_json(scores, choice)) if as_json else _format_score_table(scores))


def _fold_scores_to_json(scores: FoldScores, choice: SplitChoice) -> dict[str, Any]:
    # Callers iterate over the learners and the measures, so the split is a key of neither level.
    split = {"split": choice.split_type, "split_reason": choice.reason}
    return {
        learner: {measure: _summarize_folds(folds) | split for measure, folds in scores_by_measure.items()}
        for learner, scores_by_measure in scores.items()
    }


def _summarize_folds(folds: list[float]) -> dict[str, Any]:
    defined = _drop_nan_scores(folds)
    return {
        "mean": statistics.fmean(defined) if defined else None,
        "folds": [None if math.isnan(score) else score for score in folds],
    }


def _format_score_table(scores: FoldScores) -> str:
    measures = next(iter(scores.values())).keys()
    rows = [["learner", *measures]]
    for learner, scores_by_measure in scores.items():
        rows.append([replace_control_characters(learner), *map(_format_mean_and_deviation, scores_by_measure.values())])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(lines)


def _format_mean_and_deviation(folds: list[float]) -> str:
    defined = _drop_nan_scores(folds)
    if not defined:
        return "none"
    return f"{statistics.fmean(defined):.3f} +- {statistics.pstdev(defined):.3f}"


def _drop_nan_scores(folds: list[float]) -> list[float]:
    return [score for score in folds if not math.isnan(score)]
