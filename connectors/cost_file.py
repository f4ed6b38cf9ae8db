"""Reads cost matrices from a JSON or TOML file, for the commands and the daemon.

A file's keys are strings, but class values may be numbers or booleans, which a new model has not seen yet. So a key
matches every equivalent value: "true" for True and "TRUE" too, and "1" for the number 1.
"""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

CostMatrix = dict[Any, dict[Any, float]]  # `matrix[true][predicted]`

MAX_FILE_BYTES = 10_000_000
_FORMAT_EXAMPLE = '{"CLASS": {"TRUE VALUE": {"PREDICTED VALUE": COST}}}'
_NUMBER_PATTERN = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d{1,17})?")


class CostFile:
    """The cost matrices of a file, with string keys. An invalid file raises a ValueError that names its path."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            self.matrices = _validate_matrices(_read_document(Path(path)))
        except OSError as error:
            raise ValueError(f"Cannot read the costs in {path}: {error.strerror}.") from None
        except (ValueError, RecursionError) as error:
            raise ValueError(f"Cannot read the costs in {path}: {error}") from None

    def build_loss(self, classes: Collection[Any] = ()) -> dict[Any, CostMatrix]:
        """Return the value for `MBC(loss=...)`. If `classes` is given, a matrix for another class is rejected."""
        from mbc_stream.preprocessing.values import make_unknown_name_error

        class_by_string = {str(name): name for name in classes}
        for name in self.matrices:
            if class_by_string and name not in class_by_string:
                raise ValueError(f"{self.path}: {make_unknown_name_error('class', name, class_by_string)}")
        return {class_by_string.get(name, name): _expand_matrix_keys(matrix) for name, matrix in self.matrices.items()}

    def describe_unused_costs(self, classes: Mapping[Any, Collection[Any]]) -> list[str]:
        """Return a warning for each matrix that names values which are not in `classes`."""
        values_by_class = {str(name): set(values) for name, values in classes.items()}
        warnings = []
        for name, matrix in self.matrices.items():
            values = values_by_class.get(name, set())
            keys = sorted(set(matrix).union(*matrix.values()))
            unseen = [repr(key) for key in keys if values.isdisjoint(_list_equivalent_values(key))]
            if unseen:
                listed = " or ".join(unseen[:8])
                warnings.append(f"{self.path}: {name!r} has never been {listed}, so those costs have no effect.")
        return warnings


def _read_document(path: Path) -> Any:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"It has more than {MAX_FILE_BYTES:,} bytes.")
    text = data.decode(json.detect_encoding(data))
    if path.suffix.lower() == ".toml":
        return tomllib.loads(text)
    try:
        return json.loads(text, object_pairs_hook=_reject_duplicate_keys)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{error}. Write JSON like {_FORMAT_EXAMPLE}, or TOML in a file that ends with .toml."
        ) from None


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"{key!r} occurs twice in one object.")
        table[key] = value
    return table


def _validate_matrices(document: Any) -> dict[str, CostMatrix]:
    for name, matrix in _get_table_items(document, "The file"):
        for true_value, row in _get_table_items(matrix, f"The class {name!r}"):
            for predicted, cost in _get_table_items(row, f"The true value {true_value!r} of {name!r}"):
                if type(cost) not in (int, float) or not 0 <= cost < 1e300:
                    raise ValueError(
                        f"Predicting {predicted!r} where {name!r} is {true_value!r} costs {cost!r:.40}. "
                        "Give a finite number that is not negative."
                    )
    return document


def _get_table_items(table: Any, subject: str) -> Any:
    if not isinstance(table, dict) or not table:
        raise ValueError(f"{subject} has {table!r:.40} in place of costs. Write them like {_FORMAT_EXAMPLE}.")
    return table.items()


def _expand_matrix_keys(matrix: CostMatrix) -> CostMatrix:
    return _expand_keys({true_value: _expand_keys(row) for true_value, row in matrix.items()})


def _expand_keys(table: dict[str, Any]) -> dict[Any, Any]:
    """Add the equivalent values of each key. A literal key takes precedence over an equivalent of another key."""
    equivalents = {other: value for key, value in table.items() for other in _list_equivalent_values(key)}
    return equivalents | table


def _list_equivalent_values(key: str) -> list[Any]:
    word = key.lower()
    if word in ("true", "false"):
        return [key, word == "true", word, word.title(), word.upper()]
    if not _NUMBER_PATTERN.fullmatch(key):
        return [key]
    integer_part, _, fraction = key.partition(".")
    if fraction.strip("0"):
        return [key, float(key)]
    return [key, int(integer_part), integer_part]  # The file readers give "1" for "1.0".
