"""Operations on blocks. A block is consecutive rows of a table, as a dict of columns or a list of row dicts."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

Block = Any
Row = dict[Any, Any]
ColumnConverter = Callable[[str, Sequence[Any]], Sequence[Any]]  # (column name, values) -> converted values
CellLocator = Callable[[str, int, str], str]  # (column name, row index in the block, cell text) -> such as "line 7"


class LocatedBlock(NamedTuple):
    """A block, with a function that finds the location of a cell in the file, for error messages."""

    block: Block
    locate_cell: CellLocator
    kept_columns: dict[str, Any]  # The unconverted values of `ReadOptions.kept_columns`.


def attach_line_numbers(rows: list[Row], line_numbers: Sequence[int], kept_names: Sequence[str]) -> LocatedBlock:
    """Return `rows` as a block that locates cells by `line_numbers`, with a copy of the columns in `kept_names`."""
    kept_columns = {name: [row.get(name) for row in rows] for name in kept_names}
    return LocatedBlock(rows, lambda name, row_index, text: f"line {line_numbers[row_index]:,}", kept_columns)


def count_rows(block: Block) -> int:
    """Return the number of rows in `block`, which is 0 for a dict without columns."""
    if isinstance(block, list):
        return len(block)
    return len(next(iter(block.values()), ()))


def iter_rows(block: Block, row_count: int) -> Iterator[Row]:
    """Yield the rows of `block`, with None for a column's NaN. A dict without columns yields `row_count` empty rows."""
    if isinstance(block, list):
        yield from block
    elif not block:
        yield from ({} for _ in range(row_count))
    else:
        for values in zip(*map(to_list, block.values()), strict=True):
            yield {name: value if value == value else None for name, value in zip(block, values, strict=True)}


def select_columns(block: Block, names: Sequence[Any], row_count: int) -> dict[Any, Any]:
    """Return the columns `names` of `block`. A column that is absent consists of `row_count` Nones."""
    if isinstance(block, Mapping):
        return {name: block.get(name, [None] * row_count) for name in names}
    columns: dict[Any, Any] = {}
    for name in names:
        values = [row.get(name) for row in block]
        has_only_floats = set(map(type, values)) == {float}
        columns[name] = np.array(values) if has_only_floats else values
    return columns


def pop_columns(block: Block, names: Sequence[Any]) -> dict[Any, Any]:
    """Remove the columns `names` from `block`, and return them as `select_columns` does."""
    columns = select_columns(block, names, count_rows(block))
    for values_by_name in block if isinstance(block, list) else [block]:
        for name in names:
            values_by_name.pop(name, None)
    return columns


def to_list(column: Any) -> Any:
    """Convert `column` to a list of Python values if it is an array, and otherwise return it unchanged."""
    return column.tolist() if isinstance(column, np.ndarray) else column


def concatenate_blocks(blocks: Sequence[Block]) -> Block:
    first_block = blocks[0]
    if isinstance(first_block, list):
        return list(itertools.chain.from_iterable(blocks))
    if all(isinstance(column, np.ndarray) for column in first_block.values()):
        return {name: np.concatenate([block[name] for block in blocks]) for name in first_block}
    return {name: [value for block in blocks for value in block[name]] for name in first_block}


def replace_columns(block: Block, columns: Mapping[str, Sequence[Any]]) -> None:
    """Overwrite the values of `columns` in `block`. A name that is absent from a row or from `block` is not added."""
    for name, values in columns.items():
        if isinstance(block, list):
            for row, value in zip(block, values, strict=True):
                if name in row:
                    row[name] = value
        elif name in block:
            block[name] = np.fromiter(values, object)


def convert_rows(rows: list[dict[str, Any]], names: Set[str], convert: ColumnConverter) -> None:
    """Apply `convert` in place to each column in `names`. A name that is absent from a row is not added."""
    if not names:
        return
    rows_by_name = collections.defaultdict(list)
    for row in rows:
        for name in row.keys() & names:
            rows_by_name[name].append(row)
    for name in sorted(rows_by_name):
        values = convert(name, [row[name] for row in rows_by_name[name]])
        for row, value in zip(rows_by_name[name], values, strict=True):
            row[name] = value
