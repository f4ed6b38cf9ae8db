"""Assigns integer ids to variables and integer codes to their categories, and holds the flags of each column."""

from __future__ import annotations

import datetime
import heapq
from collections.abc import Collection, Container, Iterable, Mapping
from typing import Any

import numpy as np

from ..config import Role
from ..exceptions import InvalidRowError
from ..native import I32, I64, U8, Entries, Mask, Struct, entry_point, kernel
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader
from .timestamp_parser import normalize_time_feature
from .timestamps import parse_iso_timestamp
from .values import (
    EPOCH_ORDINAL,
    SECONDS_PER_DAY,
    CalendarFeature,
    LagFeature,
    Name,
    Row,
    WordFeature,
    get_name_sort_key,
    normalize_label,
    normalize_row,
    normalize_value,
    parse_number,
)

MAX_CLASSES = 2_000
MAX_CLASS_VALUES = 1_000
MAX_CATEGORIES = 255  # Per feature. Further categories are marginalized out until rare ones are evicted.
MIN_TOKENIZED_CARDINALITY = 24  # A column with this many categories also produces tokens.
MIN_HIGH_CARDINALITY = 100  # With this many categories, the rare ones would raise false drift alarms.
# The cardinalities at which `infer_column_type` can give a new result.
TYPE_INFERENCE_CARDINALITIES = (MIN_TOKENIZED_CARDINALITY, MIN_HIGH_CARDINALITY, MAX_CATEGORIES)
MAX_KEYS_PER_ROW = 100_000
MAX_FEATURES = 2_000_000  # At any one time.

# An entry is one value of a row. Its `code` is the index of a category, or one of these constants:
NUMERIC_VALUE = -1  # The value is the entry's `number`.
MISSING_VALUE = -2  # None or NaN.
UNKNOWN_CATEGORY = -3  # A category without a code. The entry's `number` is a fingerprint of it.
MISSING_TEXT = -4  # A word feature in a row that lacks the text.


# The bits of `Schema.column_flags`:
IS_IGNORED = 1  # Its values are not parsed.
IS_TIMESTAMP = 2
HAS_TOKENS = 4  # Its values are also hashed, for the scorers that have no limit on categories.
IS_TEXT = 8
IS_HIGH_CARDINALITY = 16  # It has too many categories to be monitored for drift.
IS_HASH_ONLY = 32  # Its values rarely repeat, so it stores no categories.
# Its timestamps are measured in days since the year 1, not in seconds since 1970. A migration sets this flag where the
# stored numbers may be dates. They may equally be plain integers, so they cannot be converted.
USES_ORDINAL_DAYS = 64
IS_SORT_KEY = 128  # In `fit`, its timestamps were sorted with a class. It has no calendar until the next update.
_ALL_FLAGS = 255
_COLUMN_FLAGS_BY_ROLE = {"ignored": IS_IGNORED, "time": IS_TIMESTAMP, "text": HAS_TOKENS | IS_TEXT}


class Schema(Struct, Stateful):
    """The variables seen so far, both classes and features, and their categories.

    Every array that is indexed by variable id, here and in the other components, has the length `capacity`.
    """

    class_ids: I32 = field(None, key="classes")  # The variable id of each class, by class index.
    class_index: I32 = field("variables", fill=-1)  # -1 for a feature.
    is_nominal: U8 = field("variables", key="is_nominal", high=1)  # Numbers are read as categories.
    is_numeric: U8 = field("variables", key="is_numeric", high=1)  # Numeric strings are read as numbers.
    column_flags: U8 = field("variables", key="traits")
    category_count: I32 = field("variables")

    def __init__(self, nominal_names: Iterable[Name], roles: Mapping[Name, Role]) -> None:
        self.roles = dict(roles)  # As given by the user.
        self.time_names = [name for name, role in roles.items() if role == "time"]
        self.seen_role_columns: list[Name] = []  # The keys of `roles` that have occurred in a row.
        self.nominal_names = list(nominal_names)
        self.names: list[Name] = []  # By variable, or None for a free id.
        self.categories: list[list[Any]] = []  # By variable and code.
        self.category_codes: list[dict[Any, int]] = []  # By variable and value.
        self.feature_id_by_name: dict[Name, int] = {}
        self.class_id_by_name: dict[Name, int] = {}  # In the order in which the user first gave them.
        self.lag_feature_id_by_class: dict[Name, int] = {}  # By class name.
        self.free_ids: list[int] = []  # A heap of the ids of evicted features.
        self.version = 0  # Incremented when a variable is added or removed.
        self.array_column_count = 0  # The width of the arrays that were learned, if any.
        self.flags_version = 0  # Incremented when a column flag or the set of generated features changes.
        self.declare_nominal(name for name, role in roles.items() if role == "category")

    @property
    def capacity(self) -> int:
        return len(self.class_index)

    @property
    def class_cardinalities(self) -> I32:
        """The number of values of each class, by class index."""
        return self.category_count.take(self.class_ids)

    def get_names(self, variable_ids: Iterable[int]) -> list[Name]:
        return [self.names[variable_id] for variable_id in variable_ids]

    def has_flag(self, variable_id: int, flags: int) -> bool:
        """Return whether `variable_id` has any of the bits in `flags`."""
        return self.column_flags.item(variable_id) & flags != 0

    def find_flagged_features(self, flags: int) -> I32:
        return np.flatnonzero(self.column_flags & flags)

    def find_features_by_role(self, role: Role) -> list[int]:
        """Return the ids of the features to which the user has given `role`."""
        return [
            self.feature_id_by_name[name]
            for name, column_role in self.roles.items()
            if column_role == role and name in self.feature_id_by_name
        ]

    def add_flags(self, variable_id: int, flags: int) -> None:
        self._set_flags(variable_id, self.column_flags.item(variable_id) | flags)

    def remove_flags(self, variable_id: int, flags: int) -> None:
        self._set_flags(variable_id, self.column_flags.item(variable_id) & ~flags)

    def normalize_feature(self, name: Name, value: Any) -> str | float | None:
        """Return `normalize_value(name, value)`, adjusted for the role of the column `name`."""
        if self.roles.get(name) == "ignored":
            return ""  # A placeholder, since `value` may be of any type.
        if name in self.time_names:
            value = normalize_time_feature(name, value)
        normalized: Any = normalize_value(name, value)
        if name not in self.nominal_names or not isinstance(normalize_label(name, value), datetime.date):
            return normalized
        seconds: Any = parse_iso_timestamp(normalized)  # A date and its midnight are one category.
        variable_id = self.feature_id_by_name.get(name)
        if variable_id is not None and self.has_flag(variable_id, USES_ORDINAL_DAYS):
            return seconds / SECONDS_PER_DAY + EPOCH_ORDINAL
        return seconds

    def normalize_features(self, x: Row, include: Container[Name] | None = None) -> dict[Name, Any]:
        """Return a normalized copy of `x`, restricted to the keys in `include` if that is given."""
        convert = self.normalize_feature if self.roles or self.nominal_names else normalize_value
        return normalize_row(x, convert, include)

    def declare_nominal(self, names: Iterable[Name]) -> None:
        """Read the numbers of the features `names` as categories, unless they are already registered."""
        self.nominal_names += [
            name for name in names if name not in self.feature_id_by_name and name not in self.nominal_names
        ]

    def validate_row(self, x: Collection[Name], labels: Mapping[Name, Iterable[Any]]) -> None:
        """Raise InvalidRowError if rows with the feature names `x` and these `labels` cannot be learned.

        `labels` maps each class name to its distinct normalized values.
        """
        if len(x) > MAX_KEYS_PER_ROW:
            raise InvalidRowError(f"The row has {len(x):,} features. The limit is {MAX_KEYS_PER_ROW:,}.")
        may_exceed_limit = len(self.feature_id_by_name) + len(x) > MAX_FEATURES
        if may_exceed_limit and len(self.feature_id_by_name.keys() | x) > MAX_FEATURES:
            raise InvalidRowError(
                f"The window's rows have over {MAX_FEATURES:,} distinct keys. Choose a smaller window."
            )
        conflicts = [name for name in x if name in self.class_id_by_name]
        conflicts += [name for name in labels if name in x or name in self.feature_id_by_name]
        if conflicts:
            raise InvalidRowError(
                f"{conflicts[0]!r} is given both as a feature and as a class. Leave it out of x, or rename one."
            )
        if labels and len(self.class_ids) + sum(name not in self.class_id_by_name for name in labels) > MAX_CLASSES:
            raise InvalidRowError(
                f"There are more than {MAX_CLASSES:,} class variables. Split them over several models."
            )
        for name, values in labels.items():
            known_values = self.category_codes[self.class_id_by_name[name]] if name in self.class_id_by_name else {}
            new_count = sum(value is not None and value == value and value not in known_values for value in values)
            if len(known_values) + new_count > MAX_CLASS_VALUES:
                raise InvalidRowError(
                    f"Class {name!r} has more than {MAX_CLASS_VALUES:,} values. "
                    "Group its values, or cut it into ranges if it is a measurement."
                )

    def register_values(self, x: Row, y: Row) -> tuple[list[int], list[int]]:
        """Register the new variables and categories of the normalized, validated row `x`, `y`.

        Return the ids of the new variables, and the ids of the variables with a new category.
        """
        added = []
        extended = []
        for row, id_by_name in ((y, self.class_id_by_name), (x, self.feature_id_by_name)):
            if not row.keys() <= id_by_name.keys():
                added += self._add_variables(row, id_by_name)
            for name, value in row.items():
                if value is not None and self._register_value(id_by_name[name], value):
                    extended.append(id_by_name[name])
        return added, sorted(extended)

    def convert_to_numeric(self, variable_id: int) -> None:
        self.is_numeric[variable_id] = True
        self.remove_flags(variable_id, HAS_TOKENS | IS_TEXT | IS_HIGH_CARDINALITY)
        self._set_categories(variable_id, [])

    def convert_to_hash_only(self, variable_id: int) -> None:
        self.add_flags(variable_id, IS_HASH_ONLY)
        self._set_categories(variable_id, [])

    def count_occurrences(self, entries: Entries) -> I64:
        """Return the number of `entries` of each variable."""
        occurrences = np.zeros(len(self.names), np.int64)
        _count_occurrences(entries, occurrences)
        return occurrences

    def evict_unused_features(self, entries: Entries, occurrences: I64, pinned: Mask) -> tuple[list[int], list[int]]:
        """Remove the features that have no `occurrences`, and evict rare categories. `pinned` features are skipped.

        A feature with MAX_CATEGORIES keeps the more frequent half, and its `entries` get the new codes. Return the ids
        of the removed features, and the ids of the features with new codes.
        """
        removed = []
        renumbered = []
        for variable_id in list(self.feature_id_by_name.values()):
            if pinned[variable_id]:
                continue
            if not occurrences[variable_id]:
                self._remove_feature(variable_id)
                removed.append(variable_id)
            elif self.category_count[variable_id] == MAX_CATEGORIES:
                self._evict_rare_categories(variable_id, entries)
                renumbered.append(variable_id)
        return removed, renumbered

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {
            "names": self.names,
            "categories": self.categories,
            "class_order": list(self.class_id_by_name.values()),
            "feature_order": list(self.feature_id_by_name.values()),
            "nominal_names": self.nominal_names,
            "array_width": self.array_column_count,
            "named_columns": self.seen_role_columns,
        }

    @classmethod
    def from_state(cls, reader: StateReader, roles: Mapping[Name, Role]) -> Schema:
        schema = cls(reader.read_value("nominal_names", list), roles)
        schema.array_column_count = reader.read_int("array_width")
        schema.seen_role_columns = list(reader.read_value("named_columns", list))
        schema.names = list(reader.read_value("names", list))
        schema.grow_fields(variables=len(reader.read_value("is_nominal", np.ndarray)))
        schema.load_fields(reader)
        schema._load_variables(reader)
        schema._load_categories(reader)
        schema.is_nominal[schema.free_ids] = False
        schema.is_numeric[schema.free_ids] = False
        is_feature = np.isin(np.arange(schema.capacity), list(schema.feature_id_by_name.values()))
        reader.require(not schema.column_flags[~is_feature].any(), "has 'traits' out of range")
        reader.require(
            not (schema.column_flags & (IS_TEXT | HAS_TOKENS) == IS_TEXT).any(), "has a text column without tokens"
        )
        schema.flags_version = 1
        return schema

    def _load_variables(self, reader: StateReader) -> None:
        class_ids = reader.read_value("class_order", list)
        feature_ids = reader.read_value("feature_order", list)
        variable_ids = set(range(len(self.names)))
        are_valid_ids = all(
            type(variable_id) is int and variable_id in variable_ids for variable_id in class_ids + feature_ids
        )
        reader.require(are_valid_ids and len(self.names) <= self.capacity, "has variables out of range")
        self.class_id_by_name = {self.names[variable_id]: variable_id for variable_id in class_ids}
        self.feature_id_by_name = {self.names[variable_id]: variable_id for variable_id in feature_ids}
        reader.require(
            len(self.feature_id_by_name | self.class_id_by_name) == len(class_ids + feature_ids), "has a duplicate name"
        )
        self.lag_feature_id_by_class = {
            name.class_name: variable_id
            for name, variable_id in self.feature_id_by_name.items()
            if isinstance(name, LagFeature)
        }
        self.free_ids = sorted(variable_ids.difference(class_ids, feature_ids))
        reader.require(
            sorted(self.class_ids) == sorted(class_ids) and self.is_nominal[class_ids].all(),
            "has inconsistent 'classes'",
        )
        self.class_index[self.class_ids] = np.arange(len(class_ids))

    def _load_categories(self, reader: StateReader) -> None:
        self.categories = [[] for _ in self.names]
        self.category_codes = [{} for _ in self.names]
        for variable_id, values in zip(range(len(self.names)), reader.read_value("categories", list), strict=True):
            self._set_categories(variable_id, [normalize_label(self.names[variable_id], value) for value in values])
            min_count, max_count = (1, MAX_CLASS_VALUES) if self.class_index[variable_id] >= 0 else (0, MAX_CATEGORIES)
            reader.require(
                min_count <= len(self.category_codes[variable_id]) == len(values) <= max_count,
                "has too few, too many or duplicate categories",
            )
            are_strings = all(type(value) is str for value in values)
            reader.require(
                are_strings or (self.is_nominal[variable_id] and None not in values), "has categories of the wrong type"
            )

    def _add_variables(self, row: Row, id_by_name: dict[Name, int]) -> list[int]:
        """Add the names in `row` that have a value and are not in `id_by_name`. Return their ids."""
        new_names = [name for name, value in row.items() if name not in id_by_name and value is not None]
        # The dict preserves the user's key order, but the ids do not depend on it.
        id_by_name.update(dict.fromkeys(new_names, -1))
        new_names.sort(key=get_name_sort_key)
        for name in new_names:
            id_by_name[name] = self._add_variable(name, row[name], is_class=id_by_name is self.class_id_by_name)
        return [id_by_name[name] for name in new_names]

    def _add_variable(self, name: Name, first_value: Any, is_class: bool) -> int:
        variable_id = heapq.heappop(self.free_ids) if self.free_ids else len(self.names)
        if variable_id == len(self.names):
            self.names.append(None)
            self.category_codes.append({})
            self.categories.append([])
        if variable_id == len(self.class_index):
            growth_factor = 4 if 32 <= variable_id < 2048 else 2  # Every component must then grow too, which is slow.
            self.grow_fields(variables=max(16, growth_factor * variable_id))
        self.names[variable_id] = name
        if is_class:
            self.is_nominal[variable_id] = True
            self.class_index[variable_id] = len(self.class_ids)
            self.class_ids = np.append(self.class_ids, variable_id)
        else:
            self._initialize_feature(variable_id, name, first_value)
        self.version += 1
        return variable_id

    def _initialize_feature(self, variable_id: int, name: Name, first_value: Any) -> None:
        name_type = type(name)
        role = self.roles.get(name)
        if name_type is LagFeature or name in self.nominal_names:
            self.is_nominal[variable_id] = True
        elif role:
            self.is_numeric[variable_id] = role in ("number", "time")
        else:
            self.is_numeric[variable_id] = type(first_value) is not str or parse_iso_timestamp(first_value) is not None
        if role:
            self.add_flags(variable_id, _COLUMN_FLAGS_BY_ROLE.get(role, 0))
            if name not in self.seen_role_columns:
                self.seen_role_columns.append(name)
        if isinstance(name, LagFeature):
            self.lag_feature_id_by_class[name.class_name] = variable_id
        elif name_type is WordFeature or name_type is CalendarFeature:
            self.flags_version += 1

    def _remove_feature(self, variable_id: int) -> None:
        name = self.names[variable_id]
        del self.feature_id_by_name[name]
        if isinstance(name, LagFeature):
            del self.lag_feature_id_by_class[name.class_name]
        self.flags_version += isinstance(name, WordFeature | CalendarFeature)
        self.remove_flags(variable_id, _ALL_FLAGS)
        self.is_nominal[variable_id] = False
        self.is_numeric[variable_id] = False
        self.names[variable_id] = None
        self._set_categories(variable_id, [])
        heapq.heappush(self.free_ids, variable_id)
        self.version += 1

    def _set_flags(self, variable_id: int, flags: int) -> None:
        if flags != self.column_flags.item(variable_id):
            self.column_flags[variable_id] = flags
            self.flags_version += 1

    def _register_value(self, variable_id: int, value: Any) -> bool:
        """Register `value` for `variable_id`. Return whether it is a new category."""
        if type(value) is not str:
            if not self.is_nominal.item(variable_id):
                return False
        elif self.is_numeric.item(variable_id):
            if parse_iso_timestamp(value) is not None:
                self.add_flags(variable_id, IS_TIMESTAMP)
                return False
            if parse_number(value) is not None:
                return False
        codes = self.category_codes[variable_id]
        is_full = len(codes) == MAX_CATEGORIES and self.class_index.item(variable_id) < 0
        if value in codes or is_full or self.has_flag(variable_id, IS_IGNORED | IS_HASH_ONLY):
            return False
        self._add_category(variable_id, value)
        return True

    def _add_category(self, variable_id: int, value: Any) -> None:
        codes = self.category_codes[variable_id]
        codes[value] = len(codes)
        self.categories[variable_id].append(value)
        self.category_count[variable_id] = len(codes)
        if len(codes) == 1 and type(value) is bool:  # As in river, a boolean has both values from the start.
            self._add_category(variable_id, not value)

    def _set_categories(self, variable_id: int, values: list[Any]) -> None:
        self.categories[variable_id] = values
        self.category_codes[variable_id] = {value: code for code, value in enumerate(values)}
        self.category_count[variable_id] = len(values)

    def _evict_rare_categories(self, variable_id: int, entries: Entries) -> None:
        indices = find_category_entries(entries, variable_id)
        codes = entries["code"][indices]
        counts = np.bincount(codes, minlength=MAX_CATEGORIES)
        kept_codes = np.flatnonzero(counts > max(1, np.median(counts)))
        new_codes = np.full(MAX_CATEGORIES, UNKNOWN_CATEGORY)
        new_codes[kept_codes] = np.arange(len(kept_codes))
        entries["code"][indices] = new_codes[codes]
        # The old code of an evicted category serves as its fingerprint.
        entries["number"][indices] = np.where(new_codes[codes] == UNKNOWN_CATEGORY, codes, 0)
        self._set_categories(variable_id, [self.categories[variable_id][code] for code in kept_codes])


@kernel
def get_category_capacity(category_count: int) -> int:
    """Return the number of categories that a component must reserve for a feature that has `category_count`.

    Below that number, `register_reserved_categories` may add categories without a `SchemaDelta`.
    """
    if category_count < MIN_TOKENIZED_CARDINALITY:
        return category_count
    return MIN_HIGH_CARDINALITY if category_count < MIN_HIGH_CARDINALITY else MAX_CATEGORIES


def find_category_entries(entries: Entries, variable_id: int) -> Any:
    """Return the indices of the `entries` of `variable_id` that have a category code."""
    return np.flatnonzero((entries["variable"] == variable_id) & (entries["code"] >= 0))


@entry_point
def _count_occurrences(entries: Entries, occurrences: I64) -> None:
    """Add the entries to `occurrences`. This is faster than `np.bincount`, which would copy the strided field first."""
    for i in range(len(entries)):
        occurrences[entries[i]["variable"]] += 1
