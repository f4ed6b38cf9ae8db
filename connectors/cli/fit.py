"""The `fit` command."""

import json
from typing import Annotated, Any

from typer import Option

from .shared_options import (
    CostOptions,
    InputOptions,
    JsonFlag,
    LabelledInputOptions,
    NewModelOptions,
    check_output_paths,
    expand_option_groups,
)
from .summaries import describe_columns, describe_model_size, model_to_json
from .terminal import forward_learner_log, open_progress_bar


@expand_option_groups
def fit(
    source: LabelledInputOptions,
    options: NewModelOptions,
    costs: CostOptions,
    save: Annotated[str, Option(help="Where to save the model.", metavar="MODEL")],
    annotator: Annotated[
        list[str] | None,
        Option(help="For the learner crowd: another annotator's labels for these rows.", metavar="FILE"),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Learn a model from all rows of a file at once, and save it. The rows must fit in memory.

    \b
    Examples:
      mbc-stream fit tickets.csv --classes queue,priority --save model.mbc
      mbc-stream fit yeast.arff --learner order-search:time_budget=60 --save model.mbc
    """
    annotator_files = annotator or []
    check_output_paths(inputs=[source.file, costs.costs, *annotator_files], outputs=[save])
    table = source.open_labelled_table(options.column_roles)
    model = options.make_model(source)
    costs.apply_to_model(model, table.labels)
    if annotator_files and not (model.learner and model.learner.supports_annotators):
        raise ValueError("--annotator requires --learner crowd.")
    annotator_labels = [_read_labels(file, table.classes, source.encoding) for file in annotator_files]
    with open_progress_bar() as show_progress, forward_learner_log(lambda text: show_progress(None, text)):
        X, Y = table.whole(on_block=lambda: show_progress(table.source.progress, "Reading"))
        show_progress(None, "Learning")
        model.fit(X, [Y, *annotator_labels] if annotator_labels else Y)
    if not model.classes:
        raise ValueError(f"No row of {table.source} has a label.")
    costs.warn_about_unused_costs(model.classes)
    model.save(save)
    if as_json:
        print(json.dumps(model_to_json(model)))
    else:
        print(describe_model_size(model))
        print(describe_columns(model.columns))


def _read_labels(file: str, classes: list[str], encoding: str) -> Any:
    _, Y = InputOptions(file, encoding=encoding).open_table(classes).whole()
    return Y
