"""Converts tables of pandas, polars, numpy or plain Python to a `Frame` that kernels read, and results back again."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..exceptions import InvalidRowError, InvalidRowTypeError
from ..native import I32, I64, U8, F64x2, Struct, inline, kernel
from ..native.cpython import list_get
from .row_hash import hash_numeric_item
from .row_parser import FEATURE_GROUP, RowParser, add_to_row_hash, get_name_hash, parse_dict, parse_object, set_number
from .schema import Schema
from .timestamp_parser import normalize_time_feature, normalize_time_features
from .values import PRIMITIVE_TYPES, Name, ValueConverter, normalize_label, normalize_row

NominalPredicate = Callable[[Name], bool]


class ColumnData(NamedTuple):
    """The columns of a table: a matrix of the numeric ones, and lists of Python values for the others."""

    numeric_names: Sequence[Name]
    numeric_matrix: F64x2  # By row and column.
    object_columns: Mapping[Name, list[Any]]
    categorical_names: Sequence[Name] = ()  # The columns with a categorical dtype.
    is_array: bool = False  # Whether the columns are identified only by their indices.


class StringColumn(list[Any]):
    """A column that is known to hold only strings and None."""


def extract_columns(data: Any, array_prefix: str | None, is_nominal: NominalPredicate) -> ColumnData:
    """Split the table `data` into columns. Those of an array are named by their index, after `array_prefix` if any."""
    try:
        if isinstance(data, Mapping):
            return _extract_mapping_columns(data, is_nominal)
        frame = to_narwhals(data)
        if frame is None:
            return _extract_array_columns(_to_2d_array(data), array_prefix, is_nominal)
        return _extract_dataframe_columns(frame, is_nominal)
    except InvalidRowError:
        raise
    except (TypeError, ValueError) as error:  # For example a scalar as a column, or a duplicate column name.
        raise InvalidRowError(f"The {type(data).__name__} cannot be read as a table: {error}") from error


def is_dict_sequence(data: Any) -> bool:
    """Return whether `data` is a non-empty list, tuple or series of mappings."""
    is_flat = isinstance(data, list | tuple) or getattr(data, "ndim", 0) == 1
    return is_flat and len(data) > 0 and all(isinstance(row, Mapping) for row in data)


def to_narwhals(data: Any) -> Any:
    """Return the frame or series `data` as a narwhals frame, or None if it is an array or a list."""
    if isinstance(data, np.ndarray | list | tuple):
        return None
    import narwhals

    frame = narwhals.from_native(data, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(frame, narwhals.Series):
        return frame.alias(frame.name or "y0").to_frame()
    if not isinstance(frame, narwhals.DataFrame):
        raise InvalidRowTypeError(
            f"Expected a pandas or polars frame, a numpy array, or a dict of columns, got a {type(data).__name__}."
        )
    return frame


class Frame(Struct):
    """Named columns of normalized values: first the columns of the numeric matrix, then the object columns.

    Rows that are given as dicts remain dicts, so that an absent key costs nothing and stays distinct from None.
    """

    row_count: int
    numeric_matrix: F64x2  # By row and column.
    column_names_address: int
    object_columns_address: int
    dict_rows_address: int  # 0 if the rows are not dicts.
    variable_ids: I32  # By column: its variable id, or -1 if it has none yet.
    is_unparsed: U8  # By column: whether its value in the last staged row needs a schema update.

    def __init__(self, table: ColumnData, convert: ValueConverter, dict_rows: Sequence[dict[Name, Any]] = ()) -> None:
        self.row_count = len(table.numeric_matrix)
        self.numeric_matrix = table.numeric_matrix
        self.column_names = [*table.numeric_names, *table.object_columns]
        self.object_columns = [
            _normalize_column(name, values, convert) for name, values in table.object_columns.items()
        ]
        self.dict_rows = _normalize_rows(dict_rows, convert)
        self.all_names: set[Name] = set(self.column_names).union(*self.dict_rows)
        self.categorical_names = table.categorical_names
        self.is_array = table.is_array
        self.column_names_address = id(self.column_names)
        self.object_columns_address = id(self.object_columns)
        self.dict_rows_address = id(self.dict_rows) if self.dict_rows else 0
        self.is_unparsed = np.zeros(len(self.column_names), np.uint8)

    @classmethod
    def from_lists(
        cls, row_count: int, columns: Mapping[Name, list[Any]], convert: ValueConverter = normalize_label
    ) -> Frame:
        return cls(ColumnData([], np.empty((row_count, 0)), columns), convert)

    @classmethod
    def from_features(cls, data: Any, schema: Schema) -> Frame:
        if is_dict_sequence(data):
            rows: Any = [normalize_time_features(row, schema.time_names) for row in data] if schema.time_names else data
            return cls(ColumnData([], np.empty((len(rows), 0)), {}), schema.normalize_feature, rows)
        table = extract_columns(data, None, {*schema.nominal_names, *schema.time_names}.__contains__)
        time_columns = {
            name: [normalize_time_feature(name, value) for value in values]
            for name, values in table.object_columns.items()
            if name in schema.time_names
        }
        return cls(table._replace(object_columns={**table.object_columns, **time_columns}), schema.normalize_feature)

    @classmethod
    def from_labels(cls, data: Any) -> Frame:
        if is_dict_sequence(data):
            names = dict.fromkeys(name for row in data for name in row)
            return cls.from_lists(len(data), {name: [row.get(name) for row in data] for name in names})
        return cls(extract_columns(data, "y", lambda _: True), normalize_label)

    @property
    def object_columns_by_name(self) -> dict[Name, list[Any]]:
        return dict(zip(self.column_names[self.numeric_matrix.shape[1] :], self.object_columns, strict=True))

    def bind_variables(self, id_by_name: Mapping[Name, int]) -> None:
        self.variable_ids = np.array([id_by_name.get(name, -1) for name in self.column_names])

    def get_unparsed_values(self, row: int) -> dict[Name, Any]:
        """Return the values of `row`, the last staged row, that may need a schema update.

        They are also normalized in the frame itself, because an int that is too large for a float would never parse.
        """
        numeric_column_count = self.numeric_matrix.shape[1]
        column_indices = np.flatnonzero(self.is_unparsed).tolist()
        values = normalize_row(self.get_row_values(row, column_indices))
        for index in column_indices:
            if index >= numeric_column_count:
                self.object_columns[index - numeric_column_count][row] = values[self.column_names[index]]
        if self.dict_rows:
            self.dict_rows[row] = normalize_row(self.dict_rows[row])
            values |= self.dict_rows[row]
        return values

    def get_row_values(self, row: int, column_indices: Iterable[int]) -> dict[Name, Any]:
        return {self.column_names[index]: self._get_value(row, index) for index in column_indices}

    def get_row(self, row: int) -> dict[Name, Any]:
        """Return all values of `row`."""
        return self.dict_rows[row] if self.dict_rows else self.get_row_values(row, range(len(self.column_names)))

    def _get_value(self, row: int, column_index: int) -> Any:
        numeric_column_count = self.numeric_matrix.shape[1]
        if column_index < numeric_column_count:
            return self.numeric_matrix[row, column_index].item()
        return self.object_columns[column_index - numeric_column_count][row]


@kernel
def parse_frame_row(parser: RowParser, frame: Frame, row: int, is_learning: bool) -> bool:
    """Stage `row` of `frame`. Return whether all values could be parsed, and mark the others in `is_unparsed`."""
    numbers = frame.numeric_matrix[row]
    is_unparsed = frame.is_unparsed
    is_parsed = True
    for column in range(len(numbers)):
        is_unparsed[column] = not set_number(parser, frame.variable_ids[column], numbers[column], True)
    for column in range(len(numbers), len(is_unparsed)):
        value = list_get(list_get(frame.object_columns_address, column - len(numbers)), row)
        is_unparsed[column] = not parse_object(parser, frame.variable_ids[column], value, True)
    for column in range(len(is_unparsed)):
        is_parsed &= is_unparsed[column] == 0
    if frame.dict_rows_address:
        is_parsed &= parse_dict(parser, list_get(frame.dict_rows_address, row), FEATURE_GROUP, is_learning)
    return is_parsed


@inline
def hash_frame_row(parser: RowParser, frame: Frame, row: int) -> None:
    """Add the columns of `row` to `parser.row_hash`."""
    numbers = frame.numeric_matrix[row]
    for column in range(len(frame.variable_ids)):
        variable_id = frame.variable_ids[column]
        name = list_get(frame.column_names_address, column)
        if column >= len(numbers):
            value = list_get(list_get(frame.object_columns_address, column - len(numbers)), row)
            add_to_row_hash(parser, variable_id, name, value)
            continue
        name_hash = get_name_hash(parser, variable_id, name)
        if name_hash:
            parser.row_hash += hash_numeric_item(name_hash, numbers[column])


def to_input_type(data: Any, row_count: int, columns: Mapping[Name, Any]) -> Any:
    """Return `columns` in the type of `data`: a frame of the same library and index, an array, a dict or a list."""
    if isinstance(data, Mapping):
        return dict(columns)
    if is_dict_sequence(data):
        lists = {name: column.tolist() for name, column in columns.items()}
        return [{name: column[row] for name, column in lists.items()} for row in range(row_count)]
    frame = to_narwhals(data)
    if frame is None:
        return stack_columns(list(columns.values()), row_count)
    library = frame.__native_namespace__()
    if frame.implementation.is_pandas_like():
        return library.DataFrame(dict(columns), index=frame.to_native().index)
    import narwhals

    named = {str(name): column.tolist() if column.dtype == object else column for name, column in columns.items()}
    return narwhals.from_dict(named, backend=library).to_native()


def stack_columns(columns: Sequence[Any], row_count: int) -> Any:
    """Return `columns` as a matrix, with dtype object if a common dtype would change their values' types."""
    is_uniform = len({column.dtype.kind for column in columns}) == 1
    return np.array(columns, None if is_uniform else object).reshape(len(columns), row_count).T


def take_rows(data: Any, rows: I64) -> Any:
    """Return the given `rows` of `data`, which may be any table that a `Frame` accepts."""
    if isinstance(data, Mapping):
        return {name: take_rows(column, rows) for name, column in data.items()}
    if isinstance(data, list | tuple):
        return [data[row] for row in rows]
    return data.iloc[rows] if hasattr(data, "iloc") else data[rows]


def is_dataframe(data: Any) -> bool:
    import narwhals.dependencies

    return narwhals.dependencies.is_into_dataframe(data)


def decode_categories(values: Sequence[Any], codes: I64) -> Any:
    """Return `values[codes]` as an array that preserves the types of `values`. A negative code gives None."""
    if codes.min(initial=0) < 0:
        values = [*values, None]
        codes = np.maximum(codes, -1)
    return to_column_array(values)[codes]


def to_column_array(values: Sequence[Any]) -> Any:
    """Return `values` as an array that preserves their types."""
    is_uniform = len(set(map(type, values))) == 1
    return np.array(values, None if is_uniform else object)


def _extract_mapping_columns(columns: Mapping[Name, Any], is_nominal: NominalPredicate) -> ColumnData:
    lengths = {len(column) for column in columns.values()} or {0}
    if len(lengths) > 1:
        raise InvalidRowError(f"The columns differ in length, from {min(lengths):,} to {max(lengths):,} rows.")
    numeric = {name: column for name, column in columns.items() if _is_numeric_array(column) and not is_nominal(name)}
    matrix = np.array(list(numeric.values()), float).reshape(len(numeric), *lengths).T
    object_columns = {name: _to_list(column) for name, column in columns.items() if name not in numeric}
    categorical = [name for name, column in columns.items() if str(getattr(column, "dtype", "")) == "category"]
    return ColumnData(list(numeric), matrix, object_columns, categorical)


def _extract_array_columns(array: Any, prefix: str | None, is_nominal: NominalPredicate) -> ColumnData:
    names = [i if prefix is None else f"{prefix}{i}" for i in range(array.shape[1])]
    numeric_indices = [i for i, name in enumerate(names) if _is_numeric_array(array) and not is_nominal(name)]
    matrix = array if len(numeric_indices) == len(names) else array[:, numeric_indices]
    object_columns: dict[Name, Any] = {
        names[i]: _to_list(array[:, i]) for i in sorted(set(range(len(names))) - set(numeric_indices))
    }
    return ColumnData([names[i] for i in numeric_indices], matrix, object_columns, is_array=len(array) > 0)


def _extract_dataframe_columns(frame: Any, is_nominal: NominalPredicate) -> ColumnData:
    import narwhals

    names = frame.columns
    indices_by_dtype = collections.defaultdict(list)
    for i, (name, dtype) in enumerate(frame.schema.items()):
        if (dtype.is_numeric() or dtype.is_boolean()) and not is_nominal(name):
            indices_by_dtype[dtype].append(i)
    numeric_names: dict[Name, None] = {}
    blocks = [np.empty((len(frame), 0))]
    for indices in indices_by_dtype.values():
        block = frame[:, indices].to_numpy()
        if _is_numeric_array(block):  # Columns with a library's own missing values have dtype object.
            numeric_names |= dict.fromkeys(names[i] for i in indices)
            blocks.append(block)
    object_columns = {name: _series_to_list(frame.get_column(name)) for name in names if name not in numeric_names}
    categorical_dtypes = (narwhals.Categorical, narwhals.Enum)
    categorical = [name for name, dtype in frame.schema.items() if isinstance(dtype, categorical_dtypes)]
    return ColumnData(list(numeric_names), np.hstack(blocks), object_columns, categorical)


def _to_2d_array(data: Any) -> Any:
    array: Any = data if isinstance(data, np.ndarray) else np.array(data, object)
    if array.ndim not in (1, 2):
        raise InvalidRowError(f"An array of rows must have one or two dimensions, got ndim={array.ndim}.")
    if np.ma.is_masked(array):
        array = np.where(array.mask, None, array.data)
    return np.asarray(array[:, None] if array.ndim == 1 else array)


def _is_numeric_array(column: Any) -> bool:
    return type(column) is np.ndarray and column.dtype.kind in "fiub"


def _to_list(column: Any) -> list[Any]:
    if not isinstance(column, np.ndarray) or column.dtype.kind in "mM":
        return list(column)
    if column.dtype.kind == "U":
        return _intern_strings(np.ascontiguousarray(column))
    return column.tolist()


def _series_to_list(series: Any) -> list[Any]:
    import narwhals

    is_text = series.dtype == narwhals.String and str(series.to_native().dtype) != "object"
    return _intern_strings(series.to_arrow()) if is_text else series.to_list()


def _intern_strings(strings: Any) -> StringColumn:
    """Return `strings` with one object for each distinct value. One object per cell would cost more than learning."""
    import pyarrow

    encoded = pyarrow.table([strings], ["text"])[0].combine_chunks().dictionary_encode(null_encoding="encode")
    distinct = np.array(encoded.dictionary.to_pylist(), object)
    return StringColumn(distinct[encoded.indices.to_numpy()].tolist())


def _normalize_rows(rows: Any, convert: ValueConverter) -> list[dict[Name, Any]]:
    values = itertools.chain.from_iterable(map(dict.values, rows))
    if set(map(type, rows)) == {dict} and set(map(type, values)) <= PRIMITIVE_TYPES:
        return list(rows)
    return [normalize_row(row, convert) for row in rows]


def _normalize_column(name: Name, values: list[Any], convert: ValueConverter) -> list[Any]:
    if isinstance(values, StringColumn) or set(map(type, values)) <= PRIMITIVE_TYPES:
        return values  # The frame already owns this list, so it needs no copy.
    return [convert(name, value) for value in values]
