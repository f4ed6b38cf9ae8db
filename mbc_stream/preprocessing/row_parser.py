"""Converts the values of a user's dict to entries, in compiled code.

Values are first staged by variable, in any order. `build_row` then arranges them in order of variable id.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..native import F64, I32, I64, Entries, Struct, inline, kernel, require
from ..native.cpython import (
    as_float,
    as_integer,
    clear_error,
    decref,
    dict_get,
    dict_next,
    dict_set,
    dict_size,
    get_current_error,
    get_type,
    incref,
    list_append,
    list_get,
    list_set,
    new_integer,
    parse_float,
)
from ..native.simd import count_trailing_zeros
from ..serialization.fields import Stateful, field
from .row_hash import hash_item, hash_numeric_item, hash_raw_string, read_number
from .schema import (
    HAS_TOKENS,
    IS_HASH_ONLY,
    IS_IGNORED,
    IS_TIMESTAMP,
    MAX_CATEGORIES,
    MAX_KEYS_PER_ROW,
    MISSING_VALUE,
    NUMERIC_VALUE,
    UNKNOWN_CATEGORY,
    USES_ORDINAL_DAYS,
    Schema,
    get_category_capacity,
)
from .timestamps import parse_local_timestamp, to_utc
from .values import EPOCH_ORDINAL, MAX_MAGNITUDE, SECONDS_PER_DAY, Row

# A row consists of up to three dicts, each with its own namespace:
FEATURE_GROUP = 0
LAG_GROUP = 1  # The labels of an earlier row.
LABEL_GROUP = 2
_GROUP_COUNT = 3
_NUMBER_TYPES = (int, bool, np.float64, np.int64, np.float32, np.int32, np.bool_, np.uint8, np.int8, np.int16)


class RowParser(Struct, Stateful):
    """Parses the values that the schema can already encode, and leaves the others in `unparsed_values` for Python."""

    schema: Schema
    row: Entries = field("variables")  # The features in order of variable id, then the classes in that order.
    entry_count: int
    feature_count: int
    has_changed_features: int  # Whether the features have differed from the previous row's since this was last cleared.
    has_reserved_categories: int  # Whether the row may have work for `register_reserved_categories`.
    staged_entries: Entries = field("variables")
    staged_bitset: I64  # One bit for each variable: whether it has a staged value.
    next_variable_cache: I32  # By group, then by variable: the variable whose key came first, or next, last time.
    local_times: F64 = field("variables")  # The last staged timestamp, in seconds of its own time zone.
    utc_offsets: F64 = field("variables")  # Its UTC offset in seconds, or NaN if it has none.
    row_hash: int  # Of the given features of the row: see `row_hash.py`.
    name_hashes: I64 = field("variables")  # Or 0 until it is needed.
    # Addresses of Python objects:
    ignored_names_address: int
    raw_values_address: int
    names_address: int
    categories_address: int
    category_codes_address: int
    id_by_name_addresses: I64  # By group.
    unparsed_addresses: I64  # By group.
    none_address: int
    dict_type: int
    str_type: int
    float_type: int
    number_types: I64

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.unparsed_values: list[dict[Any, Any]] = [{} for _ in range(_GROUP_COUNT)]
        self.raw_values: list[Any] = []  # By variable: the last staged value, if it produces tokens.
        self.ignored_names = {name: True for name, role in schema.roles.items() if role == "ignored"}
        self.ignored_names_address = id(self.ignored_names)
        self.raw_values_address = id(self.raw_values)
        self.names_address = id(schema.names)
        self.categories_address = id(schema.categories)
        self.category_codes_address = id(schema.category_codes)
        self.id_by_name_addresses = np.array(
            [id(schema.feature_id_by_name), id(schema.lag_feature_id_by_class), id(schema.class_id_by_name)]
        )
        self.unparsed_addresses = np.array([id(values) for values in self.unparsed_values])
        self.none_address = id(None)
        self.dict_type = id(dict)
        self.str_type = id(str)
        self.float_type = id(float)
        self.number_types = np.array([id(value_type) for value_type in _NUMBER_TYPES])
        self.ensure_capacity(schema.capacity)

    def ensure_capacity(self, capacity: int) -> None:
        self.grow_fields(variables=capacity)
        self.raw_values += [None] * (capacity - len(self.raw_values))
        self.staged_bitset = np.zeros(capacity // 64 + 1, np.int64)
        self.next_variable_cache = np.full(_GROUP_COUNT + capacity, -1)

    def pop_unparsed_values(self) -> list[dict[Any, Any]]:
        """Return, by group, the values that could not be parsed since the last call."""
        popped = [values.copy() for values in self.unparsed_values]
        for values in self.unparsed_values:
            values.clear()
        return popped


def select_unread_values(row: Row, unread: Row) -> dict[Any, Any]:
    """Return the items of `row` whose keys are in `unread`, which may also have keys of an interrupted earlier row."""
    return {name: row[name] for name in unread if name in row}


@inline
def get_feature_entries(parser: RowParser) -> Entries:
    return parser.row[: parser.feature_count]


@inline
def get_label_entries(parser: RowParser) -> Entries:
    return parser.row[parser.feature_count : parser.entry_count]


@inline
def get_parsed_entries(parser: RowParser) -> Entries:
    return parser.row[: parser.entry_count]


@kernel
def parse_dict(parser: RowParser, dict_address: int, group: int, is_learning: bool) -> bool:
    """Stage the values of the dict at `dict_address`. Return whether all could be parsed.

    Unless `is_learning`, new keys and new categories are skipped.
    """
    if get_type(dict_address) != parser.dict_type or (dict_size(dict_address) > MAX_KEYS_PER_ROW and is_learning):
        return False
    cursor = 0
    variable_id = -1 - group
    is_parsed = True
    for _ in range(dict_size(dict_address)):
        cursor, key, value = dict_next(dict_address, cursor)
        if not key:
            break
        # Hashing an object can run Python code, during which the dict may lose its items.
        incref(key)
        incref(value)
        variable_id = _find_variable_id(parser, group, key, variable_id)
        if group == FEATURE_GROUP:
            add_to_row_hash(parser, variable_id, key, value)
        if not parse_object(parser, variable_id, value, is_learning):
            is_parsed = False
            if is_learning:
                dict_set(parser.unparsed_addresses[group], key, value)
        decref(key)
        decref(value)
    return is_parsed


@inline
def add_to_row_hash(parser: RowParser, variable_id: int, key_address: int, value_address: int) -> None:
    """Add a feature to `row_hash`, unless it is ignored or its value is neither a string nor a number."""
    name_hash = get_name_hash(parser, variable_id, key_address)
    value_type = get_type(value_address)
    if not name_hash:
        return
    if value_type == parser.str_type:
        parser.row_hash += hash_item(name_hash, hash_raw_string(value_address))
    elif value_type == parser.float_type or _is_number_type(parser, value_type):
        parser.row_hash += hash_numeric_item(name_hash, read_number(value_address))


@inline
def get_name_hash(parser: RowParser, variable_id: int, key_address: int) -> int:
    """Return the hash of a feature's name, or 0 if the feature is ignored."""
    if variable_id >= 0 and parser.name_hashes[variable_id]:
        return parser.name_hashes[variable_id]
    return _compute_name_hash(parser, variable_id, key_address)


@kernel
def _compute_name_hash(parser: RowParser, variable_id: int, key_address: int) -> int:
    if dict_get(parser.ignored_names_address, key_address):
        return 0
    name = list_get(parser.names_address, variable_id) if variable_id >= 0 else key_address
    name_hash = 1
    if get_type(name) == parser.str_type:
        name_hash |= hash_raw_string(name)
    elif _is_number_type(parser, get_type(name)):
        name_hash |= hash_numeric_item(1, read_number(name))
    if variable_id >= 0:
        parser.name_hashes[variable_id] = name_hash
    return name_hash


@inline
def _find_variable_id(parser: RowParser, group: int, key_address: int, previous_id: int) -> int:
    """Return the variable id of a key, or -1. Rows usually repeat their key order, so a cache saves most lookups."""
    cached_id = parser.next_variable_cache[_GROUP_COUNT + previous_id]
    is_same_key = (
        cached_id >= 0
        and key_address != parser.none_address
        and list_get(parser.names_address, cached_id) == key_address
    )
    if is_same_key and group == (LABEL_GROUP if parser.schema.class_index[cached_id] >= 0 else FEATURE_GROUP):
        return cached_id
    id_address = dict_get(parser.id_by_name_addresses[group], key_address)
    parser.next_variable_cache[_GROUP_COUNT + previous_id] = as_integer(id_address) if id_address else -1
    return parser.next_variable_cache[_GROUP_COUNT + previous_id]


@inline
def parse_object(parser: RowParser, variable_id: int, value_address: int, is_learning: bool) -> bool:
    """Stage the object at `value_address`, and return whether it could be parsed. `variable_id` is -1 for a new key."""
    if variable_id >= 0 and parser.schema.column_flags[variable_id] & IS_IGNORED:
        return True
    value_type = get_type(value_address)
    if value_type == parser.str_type:
        return _parse_string(parser, variable_id, value_address, is_learning)
    number = np.nan
    if value_type == parser.float_type or _is_number_type(parser, value_type):
        number = as_float(value_address)
        if number == -1 and get_current_error():
            clear_error()
            return False
    elif value_address != parser.none_address:
        if variable_id < 0:
            return not is_learning
        return parser.schema.class_index[variable_id] >= 0 and _set_category(parser, variable_id, value_address, True)
    if number == number and variable_id >= 0 and parser.schema.is_nominal[variable_id]:
        return _set_category(parser, variable_id, value_address, is_learning)
    return set_number(parser, variable_id, number, is_learning)


@kernel
def _parse_string(parser: RowParser, variable_id: int, value_address: int, is_learning: bool) -> bool:
    if variable_id < 0:
        return not is_learning
    if parser.schema.is_numeric[variable_id]:
        local_seconds, utc_offset = parse_local_timestamp(value_address)
        if local_seconds == local_seconds:
            return _set_timestamp(parser, variable_id, local_seconds, utc_offset) or not is_learning
        float_address = parse_float(value_address)
        if float_address:
            number = as_float(float_address)
            decref(float_address)
            return set_number(parser, variable_id, number, is_learning)
        clear_error()
    return _set_category(parser, variable_id, value_address, is_learning)


@inline
def _set_timestamp(parser: RowParser, variable_id: int, local_seconds: float, utc_offset: float) -> bool:
    """Stage a timestamp. Return whether the column is already flagged as a timestamp column."""
    flags = parser.schema.column_flags[variable_id]
    seconds = to_utc(local_seconds, utc_offset)
    set_value(
        parser,
        variable_id,
        NUMERIC_VALUE,
        seconds / SECONDS_PER_DAY + EPOCH_ORDINAL if flags & USES_ORDINAL_DAYS else seconds,
    )
    parser.local_times[variable_id] = local_seconds
    parser.utc_offsets[variable_id] = utc_offset
    return flags & IS_TIMESTAMP != 0


@kernel
def _set_category(parser: RowParser, variable_id: int, value_address: int, is_learning: bool) -> bool:
    flags = parser.schema.column_flags[variable_id]
    if flags & HAS_TOKENS:
        incref(value_address)
        list_set(parser.raw_values_address, variable_id, value_address)
    if flags & IS_HASH_ONLY:
        set_value(parser, variable_id, UNKNOWN_CATEGORY, 0.0)
        return True
    code_address = dict_get(list_get(parser.category_codes_address, variable_id), value_address)
    if code_address:
        set_value(parser, variable_id, as_integer(code_address), 0.0)
        return True
    set_value(parser, variable_id, UNKNOWN_CATEGORY, 0.0)
    if _has_reserved_code(parser, variable_id):
        parser.has_reserved_categories = True
        return True
    is_full = parser.schema.category_count[variable_id] == MAX_CATEGORIES and parser.schema.class_index[variable_id] < 0
    return is_full or not is_learning


@inline
def _has_reserved_code(parser: RowParser, variable_id: int) -> bool:
    """Return whether the staged value of `variable_id`, an unknown category, can get a code without Python.

    The network leaves the new categories of a column with tokens to the next re-learning, so no table changes.
    """
    category_count = parser.schema.category_count[variable_id]
    return (
        parser.schema.column_flags[variable_id] & (HAS_TOKENS | IS_HASH_ONLY) == HAS_TOKENS
        and category_count + 1 < get_category_capacity(category_count)
        and get_type(list_get(parser.raw_values_address, variable_id)) == parser.str_type
    )


@kernel
def register_reserved_categories(parser: RowParser) -> None:
    """Add the new categories that the parser has accepted to the schema. Call this once the whole row is valid."""
    if not parser.has_reserved_categories:
        return
    parser.has_reserved_categories = False
    for i in range(parser.feature_count):
        variable_id = parser.row[i]["variable"]
        if parser.row[i]["code"] == UNKNOWN_CATEGORY and _has_reserved_code(parser, variable_id):
            code = _append_category(parser, variable_id, list_get(parser.raw_values_address, variable_id))
            for entry in (parser.row[i], parser.staged_entries[variable_id]):
                entry["code"] = code
                entry["number"] = 0.0
            parser.has_changed_features = True


@inline
def _append_category(parser: RowParser, variable_id: int, value_address: int) -> int:
    """Give the string at `value_address` the next code of `variable_id`, and return that code."""
    code = parser.schema.category_count[variable_id]
    code_address = new_integer(code)  # CPython preallocates the integers up to MAX_CATEGORIES, so this cannot fail.
    result = dict_set(list_get(parser.category_codes_address, variable_id), value_address, code_address)
    decref(code_address)
    require(result == 0)
    list_append(list_get(parser.categories_address, variable_id), value_address)
    parser.schema.category_count[variable_id] = code + 1
    return code


@inline
def set_number(parser: RowParser, variable_id: int, number: float, is_learning: bool) -> bool:
    is_missing = number != number
    if variable_id < 0:
        return is_missing or not is_learning
    flags = parser.schema.column_flags[variable_id]
    if flags & IS_IGNORED:
        return True
    if is_missing:
        set_value(parser, variable_id, MISSING_VALUE, 0.0)
        return True
    set_value(parser, variable_id, NUMERIC_VALUE, max(min(number, MAX_MAGNITUDE), -MAX_MAGNITUDE))
    if flags & IS_TIMESTAMP:
        parser.local_times[variable_id] = (
            (number - EPOCH_ORDINAL) * SECONDS_PER_DAY if flags & USES_ORDINAL_DAYS else number
        )
    return True


@inline
def set_value(parser: RowParser, variable_id: int, code: int, number: float) -> None:
    entry = parser.staged_entries[variable_id]
    entry["code"] = code
    entry["number"] = number
    parser.staged_bitset[variable_id >> 6] |= 1 << (variable_id & 63)


@inline
def has_value(parser: RowParser, variable_id: int) -> bool:
    return parser.staged_bitset[variable_id >> 6] >> (variable_id & 63) & 1 != 0


@kernel
def build_row(parser: RowParser, start: int) -> bool:
    """Move the staged values to `parser.row`, from index `start` on. Return whether any overwritten entry differed."""
    entry_count = start
    has_changed = False
    for word_index in range(len(parser.staged_bitset)):
        bits = parser.staged_bitset[word_index]
        parser.staged_bitset[word_index] = 0
        while bits:
            variable_id = 64 * word_index + count_trailing_zeros(bits)
            staged = parser.staged_entries[variable_id]
            entry = parser.row[entry_count]
            has_changed |= (
                (entry["variable"] != variable_id)
                | (entry["code"] != staged["code"])
                | (entry["number"] != staged["number"])
            )
            entry["variable"] = variable_id
            entry["code"] = staged["code"]
            entry["number"] = staged["number"]
            entry_count += 1
            bits &= bits - 1
    parser.entry_count = entry_count
    return has_changed


@inline
def _is_number_type(parser: RowParser, value_type: int) -> bool:
    for i in range(len(parser.number_types)):  # noqa: SIM110, numba has no generators here
        if parser.number_types[i] == value_type:
            return True
    return False
