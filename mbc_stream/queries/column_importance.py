"""The role of each column in the model, and its importance in recent predictions."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..config import Role
from ..core import serving
from ..core.model_state import ModelState
from ..preprocessing.schema import (
    IS_HASH_ONLY,
    IS_HIGH_CARDINALITY,
    IS_IGNORED,
    IS_SORT_KEY,
    IS_TEXT,
    IS_TIMESTAMP,
    MISSING_TEXT,
    NUMERIC_VALUE,
    UNKNOWN_CATEGORY,
    Schema,
)
from ..preprocessing.sliding_window import get_row
from ..preprocessing.tokenizer import MAX_TEXT_LENGTH
from ..preprocessing.training_data import TrainingData
from ..preprocessing.values import (
    CalendarFeature,
    DerivedFeature,
    GeneratedFeature,
    LagFeature,
    Name,
    WordFeature,
    make_unknown_name_error,
)
from .explanation import explain_prediction

_EXPLANATION_SAMPLE_SIZE = 600  # explanations, each of one class in one row, from which the importances are estimated
_MIN_IMPORTANCE = 1e-3  # An id-like column with a lower importance is reported as ignored.
_IGNORED_ROLE_NOTE = "It has the role 'ignored'."


class Column(NamedTuple):
    """How the model uses one column, as `MBC.columns` reports it.

    Attributes
    ----------
    role
        How the column is read: "number", "category", "text", "time" or "ignored".
    importance
        The column's fraction of the evidence in recent rows. The importances sum to 1, unless all are 0.
    note
        Why the column is ignored, or how else it is processed. It may be empty.
    """

    role: Role
    importance: float
    note: str


def describe_columns(model_state: ModelState) -> dict[Name, Column]:
    """Describe the input columns, the lagged classes, and the names in `roles` that no row has had."""
    schema = model_state.training_data.schema
    contributions = _compute_column_contributions(model_state)
    names = [
        name
        for name in schema.feature_id_by_name
        if isinstance(name, LagFeature) or not isinstance(name, GeneratedFeature)
    ]
    total = sum(contributions[name] for name in names) or 1.0
    roles = {
        name: _get_role_and_note(
            model_state.training_data, schema.feature_id_by_name[name], contributions[name] / total
        )
        for name in names
    }
    for name in names:
        if roles[name][0] == "ignored":
            contributions[name] = 0.0
    total = sum(contributions[name] for name in names) or 1.0
    columns = {name: Column(role, contributions[name] / total, note) for name, (role, note) in roles.items()}
    for name, role in schema.roles.items():
        if name not in columns:
            columns[name] = Column("ignored", 0.0, _describe_absent_column(schema, name, role))
    return columns


def _describe_absent_column(schema: Schema, name: Name, role: Role) -> str:
    if name not in schema.seen_role_columns:
        return str(make_unknown_name_error("column", name, schema.feature_id_by_name))
    return _IGNORED_ROLE_NOTE if role == "ignored" else "No recent row has it."


def _get_role_and_note(training_data: TrainingData, variable_id: int, importance: float) -> tuple[Role, str]:
    schema = training_data.schema
    if schema.has_flag(variable_id, IS_IGNORED):
        return "ignored", _IGNORED_ROLE_NOTE
    if schema.has_flag(variable_id, IS_SORT_KEY) and training_data.discretizer.is_ignored[variable_id]:
        return "ignored", "The rows were sorted by a class, and its times only rose or fell with them."
    if schema.has_flag(variable_id, IS_TIMESTAMP):
        return "time", "Its hour, weekday and month are used as features."
    if schema.has_flag(variable_id, IS_TEXT):
        recent_texts = training_data.input_pipeline.extractor.recent_texts[variable_id]
        if any(text and len(text) == MAX_TEXT_LENGTH for text in recent_texts):
            return "text", f"Only the first {MAX_TEXT_LENGTH:,} characters of a text are read."
        return "text", ""
    if schema.is_numeric[variable_id]:
        if training_data.discretizer.is_ignored[variable_id]:
            return "ignored", "Its numbers only rise or only fall, as those of a counter or a clock do."
        return "number", ""
    is_id_like = schema.has_flag(variable_id, IS_HASH_ONLY) or training_data.discretizer.is_ignored[variable_id]
    if is_id_like and importance < _MIN_IMPORTANCE:
        return "ignored", "Its values hardly ever come again, as with an id."
    if schema.has_flag(variable_id, IS_HIGH_CARDINALITY | IS_HASH_ONLY):
        return "category", "High-cardinality column: changes in its distribution do not trigger re-learning."
    return "category", ""


def _compute_column_contributions(model_state: ModelState) -> dict[Name, float]:
    """Return each column's mean absolute contribution to the explanations of recent rows, summed over the classes."""
    schema = model_state.training_data.schema
    contributions: dict[Name, float] = collections.defaultdict(float)
    if not model_state.result_template:
        return contributions
    sample_size = max(8, min(200, _EXPLANATION_SAMPLE_SIZE // len(model_state.result_template)))
    rows = list(_sample_recent_rows(model_state.training_data, sample_size))
    get_source_columns = functools.cache(functools.partial(_get_source_columns, model_state.training_data))
    for x in rows:
        prediction = serving.predict_one(model_state, x, {}, None)
        for explanation in explain_prediction(prediction, prediction.decision).values():
            by_column: dict[Name, float] = collections.defaultdict(float)
            for contributor, contribution in explanation.items():
                for name, fraction in get_source_columns(contributor):
                    by_column[name] += fraction * contribution
            for name, contribution in by_column.items():
                contributions[name] += abs(contribution) / len(rows)
    for variable_id, contribution in model_state.ensemble.iter_extra_importances():
        contributions[schema.names[variable_id]] += float(contribution)
    return contributions


def _get_source_columns(training_data: TrainingData, contributor: Name) -> list[tuple[Name, float]]:
    """Return the input columns that `contributor` is derived from, each with its fraction of the contribution."""
    if isinstance(contributor, WordFeature | CalendarFeature):
        return [(contributor.column, 1.0)]
    projection = training_data.input_pipeline.projection
    if isinstance(contributor, DerivedFeature) and contributor.index < len(projection.weights):
        loadings = abs(projection.weights[contributor.index]) / training_data.discretizer.scale[projection.sources]
        names = [training_data.schema.names[source] for source in projection.sources]
        return list(zip(names, (loadings / max(loadings.sum(), 1e-300)).tolist(), strict=True))
    return [(contributor, 1.0)]


def _sample_recent_rows(training_data: TrainingData, sample_size: int) -> Iterator[dict[Name, Any]]:
    """Yield the features of up to `sample_size` recent rows, as far as the window stores their values."""
    schema = training_data.schema
    window = training_data.window
    first_row = max(window.oldest_row, window.row_count - 5 * sample_size)
    sample_size = min(sample_size, window.row_count - first_row)
    row_indices = np.unique(np.linspace(first_row, window.row_count - 1, sample_size).astype(int))
    for row in row_indices.tolist():
        x = {}
        for variable_id, code, number in get_row(window, row).tolist():
            if (
                schema.class_index[variable_id] >= 0
                or code == MISSING_TEXT
                or schema.has_flag(variable_id, IS_TIMESTAMP)
            ):
                continue  # The window holds a time in UTC, and its local parts beside it.
            if code >= 0 or code == NUMERIC_VALUE:
                x[schema.names[variable_id]] = schema.categories[variable_id][code] if code >= 0 else number
            else:
                is_text = code == UNKNOWN_CATEGORY and schema.has_flag(variable_id, IS_TEXT)
                x[schema.names[variable_id]] = "" if is_text else None
        yield x
