"""`read` opens a file of any supported format as a `Table` of features and classes."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import lzma
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from .arff_reader import ArffReader
from .blocks import (
    Block,
    LocatedBlock,
    Row,
    concatenate_blocks,
    convert_rows,
    count_rows,
    iter_rows,
    replace_columns,
    select_columns,
    to_list,
)
from .delimited_reader import DelimitedReader
from .input_file import DECODE_ERROR_MESSAGE, InputFile
from .json_reader import JsonReader
from .label_normalizer import LabelNormalizer
from .options import LABEL_TYPE, NUMBER_OR_TIME_TYPE, ReadOptions, resolve_column_types, select_columns_by_type
from .parquet_reader import ParquetReader
from .time_columns import TimeConverter

if TYPE_CHECKING:
    from mbc_stream import MBC
    from mbc_stream.config import Role


class FormatReader(Protocol):
    """Reads one file format. The constructor reads the header, and iteration yields the blocks of rows."""

    options: ReadOptions
    names: list[str]  # Of all columns.
    classes: tuple[str, ...]  # The classes that the file declares.

    def __iter__(self) -> Iterator[LocatedBlock]: ...


_IDENTIFIER_PATTERN = re.compile(r"0\d+|-?\d{16,}")
_READERS: dict[str, Callable[[InputFile, ReadOptions], FormatReader]] = {
    "csv": DelimitedReader,
    "jsonl": JsonReader,
    "parquet": ParquetReader,
    "arff": ArffReader,
}


def read(
    path: str | os.PathLike[str],
    classes: Sequence[str] | None = None,
    *,
    nominal: Collection[str] = (),
    numeric: Collection[str] = (),
    drop: Collection[str] = (),
    keep: Sequence[str] = (),
    roles: Mapping[str, Role] | None = None,
    day_first: bool | None = None,
    format: str | None = None,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    sparse: bool = False,
    like: MBC | None = None,
) -> Table:
    """Open a file and validate its column names. Its rows can be read once.

    Parameters
    ----------
    path
        A path, or "-" for standard input.
    classes
        The class columns. None means those that the file declares with `-C`, in Mulan's XML or under "y".
    nominal, numeric, drop
        The columns to read as categories, to read as numbers, and to omit.
    keep
        Features to copy into `y`, such as an id. The copy is unconverted, unless `like` has the column as numbers. This
        does not affect `x`, from which the column may also be dropped.
    roles
        By column, "number", "category", "text", "time" or "ignored", as for `MBC`.
    day_first
        Whether 01/02/2024 is in February. None infers it from the other dates.
    format
        An extension such as "tsv" or "arff.gz", if `path` lacks it.
    encoding
        The text encoding. The default is UTF-8, with or without a byte-order mark.
    decimal
        The decimal separator, "." or ",". None infers it from the numbers.
    sparse
        Whether to omit the zeros of the rare features of a sparse ARFF file, which is much faster.
    like
        A model. Columns are read as the types that it has learned, and names and labels get its Python types.

    Returns
    -------
    Table
        An iterable of `(x, y)` pairs.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "tickets.csv")
    >>> _ = path.write_text("minutes,queue\\n2.5,billing\\n")
    >>> list(read(path, ["queue"]))
    [({'minutes': 2.5}, {'queue': 'billing'})]
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}.')
    if day_first not in (None, True, False):
        raise ValueError(f"day_first must be True, False or None, not {day_first!r}.")
    roles = roles or {}
    column_types = resolve_column_types(classes or (), nominal, numeric, roles, like)
    # The model's variables, each with its categories, or with None if it holds numbers or times.
    model_variables = dict.fromkeys(like.roles or ()) | like.features | like.classes if like else {}
    options = ReadOptions(
        expected_columns={*column_types, *drop, *keep},
        has_classes=classes is not None,
        text_columns=select_columns_by_type(column_types, LABEL_TYPE, "category", "text", "ignored"),
        numeric_columns=select_columns_by_type(column_types, "number"),
        time_columns=select_columns_by_type(column_types, "time"),
        numeric_or_time_columns=select_columns_by_type(column_types, NUMBER_OR_TIME_TYPE),
        ignored_columns=select_columns_by_type(column_types, "ignored"),
        dropped_columns=drop,
        kept_columns=keep,
        encoding=encoding,
        decimal=decimal,
        day_first=day_first,
        sparse=sparse,
    )
    source = InputFile(os.fspath(path), format)
    with _add_path_to_errors(source), contextlib.ExitStack() as close_on_error:
        close_on_error.enter_context(source.exit_stack)
        reader = _READERS[source.reader_type](source, options)
        if classes is None:
            classes = reader.classes
        _check_column_names(source, reader.names, required_names=[*classes, *nominal, *numeric, *drop, *keep, *roles])
        for name in drop:
            if name in classes:
                raise ValueError(f"{name!r} is a class, so it cannot be dropped.")
        categorical_columns = {*classes, *select_columns_by_type(column_types, LABEL_TYPE)} - set(numeric)
        table = Table(
            source, reader, classes, categorical_columns, select_columns_by_type(column_types, "text"), model_variables
        )
        close_on_error.pop_all()
    return table


class Table:
    """An open file that `read` returns. Iteration yields `(x, y)` dicts, as in river. A missing value is None."""

    def __init__(
        self,
        source: InputFile,
        reader: FormatReader,
        classes: Sequence[str],
        categorical_columns: Collection[str],
        text_columns: Collection[str],
        model_variables: Mapping[Any, Any],
    ) -> None:
        self.source = source
        self.names = list(reader.names)
        self.classes = list(classes)
        self._reader = reader
        self._is_kept_column_numeric: dict[str, bool] = {}
        self._text_columns = set(text_columns) - set(classes)
        # A file's names are strings, but those of a model from Python need not be.
        self._model_names = {str(name): name for name in model_variables if not isinstance(name, str)}
        self.labels = [self._model_names.get(name, name) for name in self.classes]  # The keys of `y`.

        known_values = {str(name): values or () for name, values in model_variables.items()}
        has_other_delimiter = isinstance(reader, DelimitedReader) and reader.delimiter != ","
        has_decimal_comma = reader.options.decimal == "," or has_other_delimiter
        self._label_normalizers = {
            name: LabelNormalizer(
                name, known_values.get(name, ()), source.warnings, has_decimal_comma=has_decimal_comma
            )
            for name in sorted(categorical_columns)
        }

    def __iter__(self) -> Iterator[tuple[Row, Row]]:
        for X, Y in self.blocks():
            row_count = max(count_rows(X), count_rows(Y))  # Either may have no columns.
            yield from zip(iter_rows(X, row_count), iter_rows(Y, row_count), strict=True)

    def blocks(self) -> Iterator[tuple[Block, Block]]:
        """Yield `(X, Y)` for a few thousand rows at a time, for the `_many` methods of a model."""
        with _add_path_to_errors(self.source), self.source.exit_stack:
            for located_block, time_columns in self._make_time_converter():
                block = located_block.block
                kept_columns = {name: self._get_kept_column(name, located_block) for name in located_block.kept_columns}
                replace_columns(block, time_columns)
                replace_columns(block, self._convert_text_columns(block))
                X, Y = self._split_rows(block) if isinstance(block, list) else self._split_columns(block)
                yield X, Y | kept_columns

    def require(self, names: Collection[str]) -> None:
        """Raise ValueError if a name in `names` is not a feature column."""
        _check_column_names(self.source, self.names, names)
        for name in names:
            if name in self.classes or name in self._reader.options.dropped_columns:
                raise ValueError(f"{name!r} is a required feature column, so it cannot be a class or be dropped.")

    def whole(self, on_block: Callable[[], object] | None = None) -> tuple[Block, Block]:
        """Read all rows into memory.

        Parameters
        ----------
        on_block
            A function that is called after each block, for example to report progress.

        Returns
        -------
        tuple
            `(X, Y)`, as `MBC.fit` takes them.
        """
        feature_blocks = []
        label_blocks = []
        for X, Y in self.blocks():
            feature_blocks.append(X)
            label_blocks.append(Y)
            if on_block is not None:
                on_block()
        if not feature_blocks:
            raise ValueError(f"{self.source} has no rows.")
        return concatenate_blocks(feature_blocks), concatenate_blocks(label_blocks)

    def _make_time_converter(self) -> TimeConverter:
        options = self._reader.options
        excluded_columns = {*self.classes, *options.text_columns, *options.numeric_columns, *options.dropped_columns}
        if isinstance(self._reader, ArffReader):
            excluded_columns |= self._reader.categorical_columns - {
                *options.time_columns,
                *options.numeric_or_time_columns,
            }
        reread_columns = self._reread_columns if self.source.size_bytes else None
        return TimeConverter(self.source, options, iter(self._reader), excluded_columns, reread_columns)

    def _reread_columns(self, names: Collection[str]) -> Iterator[Block]:
        """Yield the columns `names` as text, from the start of the file. The others are not converted."""
        other_columns = set(self.names) - set(names)
        options = dataclasses.replace(
            self._reader.options, time_columns=names, dropped_columns=other_columns, kept_columns=()
        )
        source = InputFile(self.source.path, self.source.format, is_quiet=True)
        with source.exit_stack:
            for located_block in _READERS[source.reader_type](source, options):
                yield located_block.block

    def _get_kept_column(self, name: str, located_block: LocatedBlock) -> Any:
        """Return the raw values of `name`, or numbers if it is declared numeric and its first block has no ids."""
        options = self._reader.options
        raw_values = located_block.kept_columns[name]
        if name not in self._is_kept_column_numeric:
            is_numeric = name in options.possibly_numeric_columns and name not in options.dropped_columns
            self._is_kept_column_numeric[name] = is_numeric and not any(map(_is_identifier, raw_values))
        if not self._is_kept_column_numeric[name]:
            return raw_values
        if isinstance(located_block.block, list):
            return [row.get(name) for row in located_block.block]
        return located_block.block[name]

    def _convert_text_columns(self, block: Block) -> dict[str, list[Any]]:
        """Return the text columns as strings, since a typed format may store a text of digits as a number."""
        if isinstance(self._reader, DelimitedReader):
            return {}
        columns = select_columns(block, sorted(self._text_columns), count_rows(block))
        return {name: list(map(_format_number_as_text, to_list(column))) for name, column in columns.items()}

    def _split_columns(self, columns: dict[str, Any]) -> tuple[Block, Block]:
        for name in self._label_normalizers:
            if name in columns:
                columns[name] = np.fromiter(self._normalize_labels(name, columns[name]), object)
        labels = {name: columns.pop(name) for name in self.classes}
        return self._map_to_model_names(columns), self._map_to_model_names(labels)

    def _split_rows(self, rows: list[Row]) -> tuple[Block, Block]:
        for name in self._reader.options.dropped_columns:
            for row in rows:
                row.pop(name, None)
        labels = {name: [row.pop(name, None) for row in rows] for name in self.classes}
        for name in labels:
            if name in self._label_normalizers:
                labels[name] = list(self._normalize_labels(name, labels[name]))
        convert_rows(rows, self._label_normalizers.keys() - labels.keys(), self._normalize_labels)
        if self._model_names:
            rows = [self._map_to_model_names(row) for row in rows]
        return rows, self._map_to_model_names(labels)

    def _normalize_labels(self, name: str, values: Sequence[Any]) -> Sequence[Any]:
        return self._label_normalizers[name].normalize_values(values)

    def _map_to_model_names(self, values_by_name: dict[str, Any]) -> Row:
        return {self._model_names.get(name, name): value for name, value in values_by_name.items()}


def _is_identifier(value: Any) -> bool:
    """Return whether `value` would lose leading zeros or digits as a float."""
    return _IDENTIFIER_PATTERN.fullmatch(str(value)) is not None


def _format_number_as_text(value: Any) -> Any:
    if type(value) not in (int, float):
        return value
    return str(value).removesuffix(".0") if value == value else None


@contextlib.contextmanager
def _add_path_to_errors(source: InputFile) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise ValueError(f"{source}: {DECODE_ERROR_MESSAGE}") from None
    except (OSError, EOFError, LookupError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        raise ValueError(f"{source}: {error}") from None


def _check_column_names(source: InputFile, names: Sequence[str], required_names: Iterable[str]) -> None:
    counts = Counter(names)
    for name, count in counts.items():
        if count > 1:
            raise ValueError(f"{source} has {count} columns named {name!r}.")
    for name in required_names:
        if name not in counts:
            raise ValueError(f"{source} has no column {name!r}. {_suggest_column_names(name, names)}")


def _suggest_column_names(unknown_name: str, names: Sequence[str]) -> str:
    """Return a hint about `unknown_name`. Unlike `make_unknown_name_error`, ignore case: headers are often capitals."""
    by_folded_name = {name.casefold(): name for name in names}
    matches = difflib.get_close_matches(unknown_name.casefold(), by_folded_name)
    if not matches:
        return f"Its columns are {str(names)[:120]}."
    return f"Did you mean {' or '.join(repr(by_folded_name[match]) for match in matches)}?"
