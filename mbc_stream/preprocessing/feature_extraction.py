"""Computes features from the input columns: calendar features, word features, tokens and linear projections."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..native import F64, I32, I64, U8, F64x2, I32x2, Struct, inline, kernel
from ..native.cpython import as_float, get_type, incref, list_get, list_set, string_length, substring
from ..native.simd import float_to_bits
from ..serialization.fields import Stateful, field
from ..serialization.state_reader import StateReader
from .row_parser import RowParser, has_value, set_value
from .schema import (
    HAS_TOKENS,
    IS_IGNORED,
    IS_SORT_KEY,
    IS_TEXT,
    IS_TIMESTAMP,
    MISSING_TEXT,
    MISSING_VALUE,
    NUMERIC_VALUE,
    UNKNOWN_CATEGORY,
    Schema,
)
from .timestamps import MONTHS, WEEKDAYS, get_month, get_weekday
from .tokenizer import (
    MAX_TEXT_LENGTH,
    TokenBuffer,
    add_ngram_tokens,
    add_token,
    add_word_tokens,
    hash_number,
    hash_string,
    tokenize_texts,
    update_hash,
)
from .values import SECONDS_PER_DAY, CalendarFeature, WordFeature

# The values that each calendar feature is registered with.
CALENDAR_COMPONENTS: dict[str, Sequence[Any]] = {"hour": (0.0,), "weekday": WEEKDAYS, "month": MONTHS}
FINGERPRINT_MASK = (1 << 24) - 1  # The window stores these bits of the hash of a category that has no code.
_MAX_VALUE_TOKEN_LENGTH = 40  # In characters. A longer text rarely repeats as a whole.
_TOKENS_PER_TIMESTAMP = 3
_HOUR, _WEEKDAY, _MONTH = range(3)


class FeatureExtractor(Struct):
    """Extracts calendar features, word features and tokens from the columns that the schema has flagged for them."""

    timestamp_columns: I32  # Variable ids, as are the other `*_columns`.
    calendar_feature_ids: I32x2  # By timestamp column and component: the variable id, or -1.
    calendar_codes: I32x2  # By timestamp column: the category codes of the weekdays, then of the months.
    token_columns: I32
    word_hashes: I64  # The sorted hashes of the word features.
    word_feature_ids: I32  # Parallel to `word_hashes`.
    word_columns: I32  # Parallel to `word_hashes`.
    text_columns: I32
    recent_texts_addresses: I64  # By text column: the address of its list of recent texts.
    text_capacity: int  # The length of each such list. Row r has the index `r % text_capacity`.
    emits_ngrams: int  # Whether texts also produce character n-grams.
    # Results for the last row:
    tokens: TokenBuffer
    token_digest: int  # A hash of the values that produced tokens.

    def __init__(self, text_capacity: int) -> None:
        self.text_capacity = text_capacity
        self.emits_ngrams = True
        self.tokens = TokenBuffer(0, has_texts=False)
        self.recent_texts: dict[int, list[str | None]] = {}
        self.flags_version = 0

    def sync_with_schema(self, schema: Schema) -> None:
        """Rebuild the lookup tables if the column flags or the generated features of `schema` have changed."""
        if self.flags_version == schema.flags_version:
            return
        self.flags_version = schema.flags_version
        self._index_calendar_features(schema)
        self._index_word_features(schema)
        self.token_columns = schema.find_flagged_features(HAS_TOKENS)
        self.text_columns = schema.find_flagged_features(IS_TEXT)
        text_ids = self.text_columns.tolist()
        self.recent_texts = {
            column_id: self.recent_texts.get(column_id) or [None] * self.text_capacity for column_id in text_ids
        }
        self.recent_texts_addresses = np.array([id(texts) for texts in self.recent_texts.values()], np.int64)
        capacity = (
            len(self.token_columns)
            + 3 * MAX_TEXT_LENGTH * len(text_ids)
            + _TOKENS_PER_TIMESTAMP * len(self.timestamp_columns)
        )
        if capacity != len(self.tokens.hashes):
            self.tokens = TokenBuffer(capacity, has_texts=bool(text_ids))

    def get_recent_texts(self, column_id: int, start_row: int, end_row: int) -> dict[int, str]:
        """Return the stored texts of `column_id` by row, from `start_row` up to `end_row`."""
        texts = self.recent_texts[column_id]
        stored_rows = range(max(start_row, end_row - self.text_capacity), end_row)
        return {row: text for row in stored_rows if (text := texts[row % self.text_capacity]) is not None}

    def get_state(self) -> dict[str, Any]:
        return {"texts": list(self.recent_texts.values())}

    def set_state(self, reader: StateReader) -> None:
        for texts, stored_texts in zip(self.recent_texts.values(), reader.read_value("texts", list), strict=True):
            are_texts = all(
                text is None or (type(text) is str and len(text) <= MAX_TEXT_LENGTH) for text in stored_texts
            )
            reader.require(are_texts and len(stored_texts) == len(texts), "has 'texts' of the wrong type or length")
            texts[:] = stored_texts

    def _index_calendar_features(self, schema: Schema) -> None:
        self.timestamp_columns = schema.find_flagged_features(IS_TIMESTAMP)
        column_count = len(self.timestamp_columns)
        self.calendar_feature_ids = np.full((column_count, len(CALENDAR_COMPONENTS)), -1)
        self.calendar_codes = np.full((column_count, len(WEEKDAYS) + len(MONTHS)), UNKNOWN_CATEGORY)
        for i, column_id in enumerate(self.timestamp_columns.tolist()):
            if not schema.has_flag(column_id, IS_SORT_KEY):
                names = [CalendarFeature(schema.names[column_id], component) for component in CALENDAR_COMPONENTS]
                self.calendar_feature_ids[i] = [schema.feature_id_by_name.get(name, -1) for name in names]
            weekday_codes = _get_category_codes(schema, self.calendar_feature_ids[i, _WEEKDAY], WEEKDAYS)
            month_codes = _get_category_codes(schema, self.calendar_feature_ids[i, _MONTH], MONTHS)
            self.calendar_codes[i] = weekday_codes + month_codes

    def _index_word_features(self, schema: Schema) -> None:
        id_by_hash: dict[int, int] = {}
        for column_id in schema.find_flagged_features(IS_TEXT).tolist():
            words = get_word_features(schema, column_id)
            tokens, word_indices = tokenize_texts(list(words), column_id)
            word_ids = np.array(list(words.values()), np.int32)[word_indices]
            id_by_hash |= dict(zip(tokens.hashes[: tokens.count].tolist(), word_ids.tolist(), strict=True))
        self.word_hashes = np.array(sorted(id_by_hash), np.int64)
        self.word_feature_ids = np.array([id_by_hash[token_hash] for token_hash in sorted(id_by_hash)], np.int32)
        names: list[Any] = [schema.names[variable_id] for variable_id in self.word_feature_ids]
        self.word_columns = np.array([schema.feature_id_by_name[name.column] for name in names], np.int32)


class Projection(Struct, Stateful):
    """A linear map from numeric features to derived features, as returned by `Learner.derive`.

    Derived feature `i` is `weights[i] @ (x[sources] - centre)`, where `x` holds the numbers of a row by variable id. A
    missing source is imputed with its centre. If all sources are missing, so are the derived features.

    Parameters
    ----------
    sources
        The variable ids of the input features, from `Sample.numeric`.
    centre
        The value that is subtracted from each source.
    weights
        A matrix with one row for each derived feature and one column for each source.

    Examples
    --------
    >>> from mbc_stream import learners
    >>> difference = learners.Projection(sources=[2, 3], centre=[0.0, 0.0], weights=[[1.0, -1.0]])
    >>> difference.weights.shape
    (1, 2)
    """

    sources: I32 = field(None, key="sources")
    centre: F64 = field(None, key="centre")
    weights: F64x2 = field(None, None, key="weights")
    # `TrainingData.set_projection` sets these:
    derived_ids: I32 = field(None, key="targets")  # The variable id of each derived feature.
    is_sparse: U8 = field(None, key="is_sparse", high=1)  # By source: whether an absent key means 0.

    def __init__(self, sources: Any, centre: Any, weights: Any) -> None:
        self.sources = sources
        self.centre = centre
        self.weights = weights
        if not len(self.sources) == len(self.centre) == self.weights.shape[1]:
            raise ValueError(
                "A projection needs one centre value and one column of weights for each source, got "
                f"len(sources)={len(self.sources)}, len(centre)={len(self.centre)}, weights.shape={self.weights.shape}."
            )

    @classmethod
    def empty(cls) -> Projection:
        """Return a projection without derived features."""
        return cls([], [], np.empty((0, 0)))

    @classmethod
    def from_state(cls, reader: StateReader, feature_ids: list[int]) -> Projection:
        """Load a projection from `reader`, and check that it refers only to `feature_ids`."""
        projection = cls.empty()
        projection.load_fields(reader)
        variable_ids = [*projection.sources, *projection.derived_ids]
        reader.require(np.isin(variable_ids, feature_ids).all(), "refers to a feature that the schema lacks")
        source_count = len(projection.sources)
        reader.require(
            len(projection.centre) == len(projection.is_sparse) == source_count
            and projection.weights.shape == (len(projection.derived_ids), source_count),
            "has arrays of inconsistent shapes",
        )
        return projection


def get_word_features(schema: Schema, column_id: int) -> dict[str, int]:
    """Return the variable ids of the active word features of `column_id`, by word."""
    return {
        name.word: variable_id
        for name, variable_id in schema.feature_id_by_name.items()
        if isinstance(name, WordFeature)
        and name.column == schema.names[column_id]
        and not schema.has_flag(variable_id, IS_IGNORED)
    }


@kernel
def extract_features(extractor: FeatureExtractor, parser: RowParser) -> bool:
    """Stage the features of the staged timestamps and strings, and compute their tokens.

    Return whether the tokenized values differ from those of the previous row.
    """
    extractor.tokens.count = 0
    digest = 0
    for i in range(len(extractor.timestamp_columns)):
        column_id = extractor.timestamp_columns[i]
        if has_value(parser, column_id) and parser.staged_entries[column_id]["code"] == NUMERIC_VALUE:
            _extract_calendar_features(extractor, parser, i)
    for i in range(len(extractor.token_columns)):
        column_id = extractor.token_columns[i]
        if has_value(parser, column_id) and _is_category(parser.staged_entries[column_id]["code"]):
            digest = update_hash(digest, _extract_tokens(extractor, parser, column_id))
        elif parser.schema.column_flags[column_id] & IS_TEXT:
            _mark_words_missing(extractor, parser, column_id)
    has_changed = digest != extractor.token_digest
    extractor.token_digest = digest
    return has_changed


@kernel
def store_recent_texts(extractor: FeatureExtractor, parser: RowParser, row: int) -> None:
    """Store the texts of the parser's row as those of `row`. Word features are later selected from them."""
    features = parser.row[: parser.feature_count]
    index = 0
    for i in range(len(extractor.text_columns)):
        column_id = extractor.text_columns[i]
        while index < len(features) and features[index]["variable"] < column_id:
            index += 1
        is_present = index < len(features) and features[index]["variable"] == column_id
        value = list_get(parser.raw_values_address, column_id)
        if is_present and _is_category(features[index]["code"]) and get_type(value) == parser.str_type:
            list_set(
                extractor.recent_texts_addresses[i], row % extractor.text_capacity, substring(value, 0, MAX_TEXT_LENGTH)
            )
        else:
            incref(parser.none_address)
            list_set(extractor.recent_texts_addresses[i], row % extractor.text_capacity, parser.none_address)


def _get_category_codes(schema: Schema, variable_id: int, values: Sequence[str]) -> list[int]:
    code_by_value = schema.category_codes[variable_id] if variable_id >= 0 else {}
    return [code_by_value.get(value, UNKNOWN_CATEGORY) for value in values]


@inline
def _is_category(code: int) -> bool:
    return code >= 0 or code == UNKNOWN_CATEGORY


@kernel
def _extract_calendar_features(extractor: FeatureExtractor, parser: RowParser, i: int) -> None:
    column_id = extractor.timestamp_columns[i]
    feature_ids = extractor.calendar_feature_ids[i]
    if min(feature_ids[_HOUR], feature_ids[_WEEKDAY], feature_ids[_MONTH]) < 0:
        return
    local_seconds = max(-1e15, min(parser.local_times[column_id], 1e15))
    day = math.floor(local_seconds / SECONDS_PER_DAY)
    hour = (local_seconds - day * SECONDS_PER_DAY) / 3600
    tokens = extractor.tokens
    set_value(parser, feature_ids[_HOUR], NUMERIC_VALUE, hour)
    add_token(tokens, hash_number(column_id, int(hour) << 2), column_id, 0, 0)
    if day == 0:  # A time of day has no date, so only its hour is used.
        set_value(parser, column_id, MISSING_VALUE, 0.0)
        return
    set_value(parser, feature_ids[_WEEKDAY], extractor.calendar_codes[i, get_weekday(day)], 0.0)
    set_value(parser, feature_ids[_MONTH], extractor.calendar_codes[i, len(WEEKDAYS) + get_month(day)], 0.0)
    add_token(tokens, hash_number(column_id, (24 * get_weekday(day) + int(hour)) << 2 | 1), column_id, 0, 0)
    add_token(tokens, hash_number(column_id, day << 2 | 2), column_id, 0, 0)


@kernel
def _extract_tokens(extractor: FeatureExtractor, parser: RowParser, column_id: int) -> int:
    """Add the tokens and stage the word features of the value of `column_id`. Return the hash of the whole value."""
    tokens = extractor.tokens
    value = list_get(parser.raw_values_address, column_id)
    is_string = get_type(value) == parser.str_type
    is_text = is_string and parser.schema.column_flags[column_id] & IS_TEXT != 0
    token_hash = (
        hash_string(column_id, value) if is_string else hash_number(column_id, float_to_bits(as_float(value) + 0.0))
    )
    if parser.staged_entries[column_id]["code"] == UNKNOWN_CATEGORY:
        parser.staged_entries[column_id]["number"] = token_hash >> 32 & FINGERPRINT_MASK
    if not is_text or string_length(value) <= _MAX_VALUE_TOKEN_LENGTH:
        add_token(tokens, token_hash, column_id, 0, 0)
    if is_text:
        first_word = tokens.count
        add_word_tokens(tokens, column_id, value)
        for word in range(first_word, tokens.count):
            variable_id = _find_word_feature(extractor, tokens.hashes[word])
            if variable_id >= 0:
                set_value(parser, variable_id, NUMERIC_VALUE, 1.0)
        if extractor.emits_ngrams:
            add_ngram_tokens(tokens, column_id, first_word)
    return token_hash


@kernel
def _mark_words_missing(extractor: FeatureExtractor, parser: RowParser, column_id: int) -> None:
    """Stage the word features of a missing text as MISSING_TEXT, so that they are marginalized out instead of zero."""
    for i in range(len(extractor.word_feature_ids)):
        if extractor.word_columns[i] == column_id and not has_value(parser, extractor.word_feature_ids[i]):
            set_value(parser, extractor.word_feature_ids[i], MISSING_TEXT, 0.0)


@inline
def _find_word_feature(extractor: FeatureExtractor, token_hash: int) -> int:
    hashes = extractor.word_hashes
    low = 0
    high = len(hashes)
    while low < high:
        middle = (low + high) >> 1
        is_below = hashes[middle] < token_hash
        low = middle + 1 if is_below else low
        high = high if is_below else middle
    return extractor.word_feature_ids[low] if low < len(hashes) and hashes[low] == token_hash else -1
