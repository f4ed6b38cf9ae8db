"""Encoding of labels and predictions as arrays of integer codes, from a stream's rows or from frames.

`BatchEncoder` accepts the three prediction types in the forms that the model's methods return, and builds a
`PredictionBatch`. The code lookups run in a kernel, because they dominate the cost of a measure on a stream.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ..inference.posterior import Posterior
from ..native import F64, I32, F64x2, I32x2, entry_point
from ..native.cpython import as_integer, dict_get, list_get
from ..preprocessing.dataframes import Frame
from ..preprocessing.values import Name, Row, normalize_label

PredictionType = Literal["values", "marginals", "posterior"]
ClassValues = Mapping[Name, Sequence[Any]]
_METHOD_PREFIXES = {"values": "predict", "marginals": "predict_proba", "posterior": "posterior"}
_NO_KEY = 0  # replaces the address of the class name if the items are values rather than dicts


class PredictionBatch(NamedTuple):
    """The encoded labels and predictions of some rows. Only the field of the required prediction type is filled."""

    classes: ClassValues  # each class's values so far, by code
    y_true: I32x2  # by row and class: the label's code, or -1
    weights: F64  # by row
    y_pred: I32x2 = np.empty((0, 0), np.int32)  # by row and class: the predicted code, or -1
    marginals: Sequence[F64x2] = ()  # by class, row and code. NaN where the model did not know the value.
    posteriors: Sequence[Posterior] = ()  # by row

    @property
    def is_labelled(self) -> Any:
        """A mask by row and class of the labels that are not missing."""
        return self.y_true >= 0

    def get_label_probabilities(self) -> F64x2:
        """Return the marginal probability of each label, by row and class, or NaN where the label is missing."""
        probabilities = np.full(self.y_true.shape, np.nan)
        for class_index, marginals in enumerate(self.marginals):
            row_indices = np.flatnonzero(self.y_true[:, class_index] >= 0)
            codes = self.y_true[row_indices, class_index]
            probabilities[row_indices, class_index] = np.nan_to_num(marginals[row_indices, codes])
        return probabilities

    def iter_labels(self) -> Iterator[dict[Name, Any]]:
        """Yield each row's labels as a dict, without the missing ones."""
        for codes in self.y_true.tolist():
            pairs = zip(self.classes.items(), codes, strict=True)
            yield {name: values[code] for (name, values), code in pairs if code >= 0}


class ValueEncoder(dict[Any, int]):
    """Maps each value of one class to its code. A new value gets the next code, and a missing value has -1."""

    def __init__(self, name: Name) -> None:
        self.class_name = name
        self.seen_values: list[Any] = []  # the values, by code
        self[None] = -1

    def __missing__(self, value: Any) -> int:
        value = normalize_label(self.class_name, value)
        if value not in self:
            self[value] = len(self.seen_values)
            self.seen_values.append(value)
        return self[value]

    def encode_values(self, values: list[Any]) -> I32:
        return self._encode_items(values, _NO_KEY)

    def encode_rows(self, rows: list[Row]) -> I32:
        """Return the code of this class's value in each of `rows`."""
        return self._encode_items(rows, id(self.class_name))

    def _encode_items(self, items: list[Any], key: int) -> I32:
        codes = np.empty(len(items), np.int32)
        index = _look_up_codes(id(self), id(items), key, codes, 0)
        while index < len(items):
            value = items[index] if key == _NO_KEY else items[index].get(self.class_name)
            codes[index] = self[value]
            index = _look_up_codes(id(self), id(items), key, codes, index + 1)
        return codes


class BatchEncoder(dict[Name, ValueEncoder]):
    """Maps each class that has had a label to its `ValueEncoder`, so that codes are stable from batch to batch."""

    def __missing__(self, name: Name) -> ValueEncoder:
        return self.setdefault(name, ValueEncoder(name))

    def encode_rows(
        self, prediction_type: PredictionType, label_rows: list[Row], predictions: Any, weights: Any
    ) -> PredictionBatch:
        """Encode `label_rows`, `predictions` and `weights`, which have one item per row.

        Known classes keep their indices, and new classes are appended.
        """
        names = list(self)
        if not self.keys() >= set().union(*label_rows):  # This check is faster than ordering the names.
            names = list(dict.fromkeys(itertools.chain(self, *label_rows)))
        if prediction_type == "marginals":
            predictions = {name: collect_marginal_columns(name, predictions) for name in names}
        return self._build_batch(prediction_type, names, label_rows, predictions, weights)

    def encode_frames(
        self, prediction_type: PredictionType, Y: Any, predictions: Any, weights: Any, classes: ClassValues | None
    ) -> PredictionBatch:
        """Encode the label table `Y` and the result `predictions` of a `_many` method.

        `weights` defaults to 1 per row. `classes` names the columns of arrays of probabilities.
        """
        row_count, labels = read_label_columns(Y)
        parsed = read_predictions(prediction_type, predictions, classes)
        if parsed.columns_by_class and parsed.row_counts != {row_count}:
            other_count = max(parsed.row_counts - {row_count})
            raise ValueError(
                f"Y has {row_count:,} rows of labels, but {other_count:,} rows of predictions were given. "
                "Pass one prediction per row."
            )
        if parsed.columns_by_class and row_count and parsed.columns_by_class.keys().isdisjoint(labels):
            labels = _match_columns_by_index(labels, parsed, are_labels_named=not is_unnamed_array(Y))
        if weights is None:
            weights = np.ones(row_count)
        if np.size(weights) != row_count:
            raise ValueError(f"Y has {row_count:,} rows, but w has {np.size(weights):,} weights. Pass one per row.")
        if prediction_type != "posterior":
            predictions = parsed.columns_by_class
        return self._build_batch(prediction_type, list(labels), labels, predictions, weights)

    def encode_labels(self, names: list[Name], table: Any, row_count: int) -> I32x2:
        """Return the codes of the classes `names` by row and class. `table` is a list of dicts or a dict of lists."""
        if isinstance(table, list):
            columns = [self[name].encode_rows(table) for name in names]
        else:
            columns = [self[name].encode_values(table.get(name) or [None] * row_count) for name in names]
        return np.array(columns, np.int32).reshape(len(names), row_count).T

    def _build_batch(
        self, prediction_type: PredictionType, names: list[Name], labels: Any, predictions: Any, weights: Any
    ) -> PredictionBatch:
        weights = np.asarray(weights, float).ravel()
        row_count = len(weights)
        # These lists grow as the calls below encode new values.
        classes = {name: self[name].seen_values for name in names}
        y_true = self.encode_labels(names, labels, row_count)
        if prediction_type == "values":
            return PredictionBatch(classes, y_true, weights, y_pred=self.encode_labels(names, predictions, row_count))
        if prediction_type == "marginals":
            marginals = [self._encode_marginals(name, row_count, predictions.get(name, {})) for name in names]
            return PredictionBatch(classes, y_true, weights, marginals=marginals)
        return PredictionBatch(classes, y_true, weights, posteriors=predictions)

    def _encode_marginals(self, name: Name, row_count: int, columns: Mapping[Any, Any]) -> F64x2:
        """Return the probabilities of class `name` by row and code, from `columns`, which has one column per value."""
        encoder = self[name]
        value_by_text = {str(value): value for value in encoder.seen_values}  # polars names its columns with strings.
        column_codes = []
        for header in columns:
            value = header if header in encoder else value_by_text.get(header, header)
            column_codes.append(encoder[value])
        marginals = np.full((row_count, len(encoder.seen_values)), np.nan)
        marginals[:, column_codes] = np.array(list(columns.values()), float).reshape(len(columns), row_count).T
        return marginals


@entry_point
def _look_up_codes(encoder: int, items: int, key: int, codes: I32, start: int) -> int:
    """Fill `codes` from `start` until a value is not in `encoder`, and return its index, or `len(codes)` at the end.

    `encoder`, `items` and `key` are the addresses of a `ValueEncoder`, of a list, and of the key to look up in each
    item.
    """
    for i in range(start, len(codes)):
        value = list_get(items, i)
        if key != _NO_KEY:
            value = dict_get(value, key)
        if not value:  # The row lacks the class.
            codes[i] = -1
            continue
        code = dict_get(encoder, value)
        if not code:
            return i
        codes[i] = as_integer(code)
    return len(codes)


class ParsedPredictions(NamedTuple):
    """The result of a `_many` method, split into columns."""

    columns_by_class: dict[Name, Any]  # a column of values, or a column of probabilities for each value
    row_counts: set[int]  # the distinct row counts of the tables. Valid input has only one.
    has_class_names: bool  # False if the classes have only the default names y0, y1, ...


def read_predictions(
    prediction_type: PredictionType, predictions: Any, classes: ClassValues | None
) -> ParsedPredictions:
    """Split `predictions` into columns. Of posteriors, only the class values are read.

    `classes` names the columns of arrays of probabilities.
    """
    if prediction_type == "values":
        row_count, columns = read_label_columns(predictions)
        return ParsedPredictions(columns, {row_count}, has_class_names=not is_unnamed_array(predictions))
    if prediction_type == "marginals":
        return _read_marginals(predictions, classes)
    if not all(isinstance(posterior, Posterior) for posterior in predictions):
        raise make_prediction_type_error(prediction_type)
    newest_classes = predictions[-1].classes if len(predictions) else {}
    return ParsedPredictions(newest_classes, {len(predictions)}, has_class_names=True)


def _read_marginals(tables: Any, classes: ClassValues | None) -> ParsedPredictions:
    if not isinstance(tables, Mapping):
        raise make_prediction_type_error("marginals")
    columns_by_class = {}
    row_counts = set()
    for name, table in tables.items():
        row_count, columns_by_class[name] = _read_probability_columns(name, table, classes)
        row_counts.add(row_count)
    default_names = {f"y{i}" for i in range(len(columns_by_class))}
    return ParsedPredictions(columns_by_class, row_counts, has_class_names=set(columns_by_class) != default_names)


def _read_probability_columns(name: Name, table: Any, classes: ClassValues | None) -> tuple[int, dict[Any, Any]]:
    if not is_unnamed_array(table):
        return read_label_columns(table)
    if np.ndim(table) != 2:
        raise make_prediction_type_error("marginals")
    if classes is None:
        raise ValueError("An array of probabilities does not name its values. Pass classes=model.classes.")
    return len(table), dict(zip(classes[name], np.transpose(table), strict=True))


def collect_marginal_columns(name: Name, rows: list[Any]) -> dict[Any, list[Any]]:
    """Return the probabilities of each value of class `name` in `rows`, with None where a row lacks the value.

    Each of `rows` is a result of `predict_proba_one`.
    """
    marginals = [row.get(name) or {} for row in rows]
    if not all(isinstance(marginal, dict) for marginal in marginals):
        raise make_prediction_type_error("marginals")
    values = dict.fromkeys(itertools.chain(*marginals))
    return {value: [marginal.get(value) for marginal in marginals] for value in values}


def read_label_columns(table: Any) -> tuple[int, dict[Name, Any]]:
    """Return the row count of `table`, which may be of any supported type, and its columns as lists of labels."""
    frame = Frame.from_labels(table)
    return frame.row_count, frame.object_columns_by_name


def is_unnamed_array(table: Any) -> bool:
    """Return whether `table` is an array or a list without column names. A list of dicts has names."""
    if not isinstance(table, np.ndarray | list):
        return False
    return len(table) == 0 or not isinstance(table[0], Mapping)


def make_prediction_type_error(prediction_type: PredictionType) -> TypeError:
    prefix = _METHOD_PREFIXES[prediction_type]
    return TypeError(
        f"This measure has prediction_type={prediction_type!r}. Pass the results of {prefix}_one or {prefix}_many."
    )


def _match_columns_by_index(
    labels: dict[Name, Any], predictions: ParsedPredictions, are_labels_named: bool
) -> dict[Name, Any]:
    """Rename the columns of `labels` after those of `predictions`, in order. One of the two must be unnamed."""
    names = list(predictions.columns_by_class)
    if (are_labels_named and predictions.has_class_names) or len(names) != len(labels):
        raise ValueError(
            f"The labels are for the classes {str(list(labels))[:99]}, but the predictions for {str(names)[:99]}. "
            "Use the same class names in both."
        )
    return dict(zip(names, labels.values(), strict=True))
