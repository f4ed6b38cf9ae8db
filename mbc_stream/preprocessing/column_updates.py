"""Periodically updates how columns are read, from the rows in the window.

It decides which columns keep their categories, and selects the words of each text column that are most informative
about the classes. Those words become features of the network.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from ..native import F64, I32, I64, I32x2, Mask
from .column_profile import is_monotonic_sequence, should_toggle_hash_only
from .feature_extraction import CALENDAR_COMPONENTS, get_word_features
from .independence import compute_z_score
from .log_tables import get_xlogx_table
from .schema import (
    HAS_TOKENS,
    IS_HASH_ONLY,
    IS_IGNORED,
    IS_SORT_KEY,
    IS_TIMESTAMP,
    MIN_TOKENIZED_CARDINALITY,
    MISSING_VALUE,
    NUMERIC_VALUE,
    UNKNOWN_CATEGORY,
    find_category_entries,
)
from .sliding_window import WindowColumns, extract_series
from .tokenizer import normalize_word, tokenize_texts
from .training_data import SchemaDelta, TrainingData
from .values import CalendarFeature, WordFeature

_MAX_CANDIDATE_WORDS = 2000  # Only the most frequent words are ranked.
_MAX_DOCUMENT_FREQUENCY = 0.8  # A more frequent word is indistinguishable from a column with a few missing values.
_MIN_Z_SCORE = 4.0  # Rarely reached by chance, even among all candidates.


def update_columns(
    training_data: TrainingData, pinned: Mask, max_word_count: int, max_character_count: int
) -> SchemaDelta:
    """Update the column types, and select up to `max_word_count` word features for each text column.

    The words are ranked on about `max_character_count` characters of each column. The `pinned` variables keep their
    categories and, if they are word features, stay.
    """
    delta = update_column_types(training_data, pinned)
    schema = training_data.schema
    window = training_data.window
    extractor = training_data.input_pipeline.extractor
    text_ids = extractor.text_columns.tolist()
    if text_ids:
        codes = extract_series(window, schema, schema.class_ids, window.oldest_row, window.row_count)["code"]
    for column_id in text_ids:
        text_by_row = extractor.get_recent_texts(column_id, window.oldest_row, window.row_count)
        if not text_by_row:
            continue
        labels = np.maximum(codes.T[np.array(list(text_by_row)) - window.oldest_row], -1)
        texts = list(text_by_row.values())

        current = get_word_features(schema, column_id)
        selected = select_informative_words(texts, labels, column_id, current, max_word_count, max_character_count)
        dropped_ids = [word_id for word, word_id in current.items() if word not in selected and not pinned[word_id]]
        new_features = [WordFeature(schema.names[column_id], word) for word in selected if word not in current]
        _disable_word_features(training_data, dropped_ids, delta)
        _add_word_features(training_data, new_features, delta)
    training_data.sync_generated_features(delta)
    return delta


def update_column_types(training_data: TrainingData, pinned: Mask) -> SchemaDelta:
    """Clear the sort keys, and infer the types of the columns with many categories, except the `pinned` ones."""
    schema = training_data.schema
    window = training_data.window
    delta = SchemaDelta()
    for variable_id in schema.find_flagged_features(IS_SORT_KEY).tolist():
        schema.remove_flags(variable_id, IS_SORT_KEY)
        names = [CalendarFeature(schema.names[variable_id], component) for component in CALENDAR_COMPONENTS]
        delta.without_history += [
            schema.feature_id_by_name[name] for name in names if name in schema.feature_id_by_name
        ]

    has_many_categories = (schema.category_count >= MIN_TOKENIZED_CARDINALITY) & (schema.class_index < 0)
    for variable_id in np.flatnonzero(has_many_categories & ~pinned & (schema.column_flags & HAS_TOKENS == 0)).tolist():
        training_data.update_column_type(variable_id, delta)
    training_data.sync_generated_features(delta)
    token_ids = schema.find_flagged_features(HAS_TOKENS).tolist()
    all_series = extract_series(window, schema, token_ids, window.oldest_row, window.row_count)
    for variable_id, series in zip(token_ids, all_series, strict=True):
        if not pinned[variable_id] and should_toggle_hash_only(schema, variable_id, series):
            _toggle_hash_only(training_data, variable_id, delta)
    training_data.sync_generated_features(delta)
    return delta


def mark_sort_keys(training_data: TrainingData) -> bool:
    """Flag the monotonic timestamp columns of a file that is sorted by a class, since they leak that class.

    Return whether any column is flagged.
    """
    schema = training_data.schema
    timestamp_ids = [
        variable_id
        for variable_id in schema.find_flagged_features(IS_TIMESTAMP).tolist()
        if schema.names[variable_id] not in schema.roles
    ]
    if not timestamp_ids:
        return False
    columns = WindowColumns(training_data.window, training_data.window.oldest_row, schema.capacity)
    if not any(_is_grouped_by_value(codes[codes >= 0]) for codes in columns.get_label_matrix(schema.class_ids).T):
        return False
    for variable_id in timestamp_ids:
        column = columns.get_entries(variable_id)
        if is_monotonic_sequence(column["number"][column["code"] == NUMERIC_VALUE]):
            schema.add_flags(variable_id, IS_SORT_KEY)
    training_data.sync_generated_features(SchemaDelta())
    return len(schema.find_flagged_features(IS_SORT_KEY)) > 0


def _is_grouped_by_value(codes: I32) -> bool:
    distinct_count = len(np.unique(codes))
    return 1 < distinct_count < len(codes) / 4 and int(np.count_nonzero(np.diff(codes))) < distinct_count


def _toggle_hash_only(training_data: TrainingData, variable_id: int, delta: SchemaDelta) -> None:
    schema = training_data.schema
    if schema.has_flag(variable_id, IS_HASH_ONLY):
        schema.remove_flags(variable_id, IS_HASH_ONLY)
        delta.without_history.append(variable_id)
    else:
        entries = training_data.window.live_entries
        indices = find_category_entries(entries, variable_id)
        entries["number"][indices] = entries["code"][indices]  # The old code serves as the fingerprint.
        entries["code"][indices] = UNKNOWN_CATEGORY
        schema.convert_to_hash_only(variable_id)
    training_data.discretizer.reset_variables([variable_id])
    training_data.discretizer.is_ignored[variable_id] = schema.has_flag(variable_id, IS_HASH_ONLY)
    delta.reset.append(variable_id)


def _disable_word_features(training_data: TrainingData, variable_ids: list[int], delta: SchemaDelta) -> None:
    """Stop reading the word features `variable_ids`. `TrainingData.evict_unused_features` removes them later."""
    if not variable_ids:
        return
    entries = training_data.window.live_entries
    entries["code"][np.isin(entries["variable"], variable_ids)] = MISSING_VALUE
    for variable_id in variable_ids:
        training_data.schema.add_flags(variable_id, IS_IGNORED)
    training_data.discretizer.reset_variables(variable_ids)
    delta.reset += variable_ids


def _add_word_features(training_data: TrainingData, words: list[WordFeature], delta: SchemaDelta) -> None:
    added, _ = training_data.schema.register_values(dict.fromkeys(words, 1.0), {})
    delta.added += added
    for word in words:
        training_data.schema.remove_flags(training_data.schema.feature_id_by_name[word], IS_IGNORED)
        delta.without_history.append(training_data.schema.feature_id_by_name[word])


def select_informative_words(
    texts: Sequence[str],
    labels: I32x2,
    variable_id: int,
    current_words: Collection[str],
    max_word_count: int,
    max_character_count: int,
) -> list[str]:
    """Return up to `max_word_count` words, ranked on a sample of about `max_character_count` characters of `texts`.

    `labels` holds a code for each text and class, or -1. A word in `current_words` is kept while it ranks within twice
    `max_word_count`, because its replacement would start without any rows.
    """
    stride = math.ceil(sum(map(len, texts)) / max_character_count) or 1
    ranked = _rank_words(list(texts[::stride]), labels[::stride], variable_id, 2 * max_word_count)
    kept = [word for word in ranked if word in current_words]
    return (kept + [word for word in ranked if word not in current_words])[:max_word_count]


def _rank_words(texts: list[str], labels: I32x2, variable_id: int, max_word_count: int) -> list[str]:
    """Return up to `max_word_count` words that depend significantly on the classes, most relevant first."""
    tokens, text_indices = tokenize_texts(texts, variable_id)
    hashes, word_ids = np.unique(tokens.hashes[: tokens.count], return_inverse=True)
    token_indices = np.empty(len(hashes), np.int64)  # By word: any one of its tokens. The first needs a slower sort.
    token_indices[word_ids] = np.arange(tokens.count)
    pairs = np.sort(word_ids * len(texts) + text_indices)
    # A word counts once in each text.
    word_ids, containing_texts = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], len(texts))
    frequencies = np.bincount(word_ids, minlength=len(hashes))
    frequencies[(frequencies < 3) | (frequencies > _MAX_DOCUMENT_FREQUENCY * len(texts))] = 0
    candidates = np.argsort(-frequencies, kind="stable")[: min(_MAX_CANDIDATE_WORDS, np.count_nonzero(frequencies))]
    candidate_indices = np.full(len(hashes), -1)
    candidate_indices[candidates] = np.arange(len(candidates))
    is_candidate = candidate_indices[word_ids] >= 0
    word_indices = candidate_indices[word_ids[is_candidate]]
    containing_texts = containing_texts[is_candidate]

    relevance = np.zeros(len(candidates))
    for codes in labels.T:
        relevance += _compute_excess_g2(word_indices, codes[containing_texts], codes, len(candidates))
    ranking = np.argsort(-relevance, kind="stable")[: min(max_word_count, np.count_nonzero(relevance))]
    return [
        normalize_word(texts[text_indices[i]][tokens.start_offsets[i] : tokens.end_offsets[i]])
        for i in token_indices[candidates[ranking]].tolist()
    ]


def _compute_excess_g2(word_indices: I64, word_codes: I64, codes: I64, word_count: int) -> F64:
    """Return the G2 statistic of each word with one class minus its degrees of freedom, or 0 if it is not significant.

    `word_indices` and `word_codes` give the word and the label of each occurrence. `codes` has the label of every text.
    """
    label_counts = np.bincount(codes[codes >= 0], minlength=1)
    degrees_of_freedom = np.count_nonzero(label_counts) - 1
    if degrees_of_freedom < 1:
        return np.zeros(word_count)
    cells = (word_indices * len(label_counts) + word_codes)[word_codes >= 0]
    counts_with_word = np.bincount(cells, minlength=word_count * len(label_counts)).reshape(
        word_count, len(label_counts)
    )
    text_count = label_counts.sum()
    frequencies = counts_with_word.sum(axis=1)
    xlogx = get_xlogx_table(int(text_count))
    joint = (xlogx[counts_with_word] + xlogx[label_counts - counts_with_word]).sum(axis=1)
    statistic = np.maximum(
        2
        * (
            joint - xlogx[frequencies] - xlogx[text_count - frequencies] - xlogx[label_counts].sum() + xlogx[text_count]
        ),
        0,
    )
    return np.where(compute_z_score(statistic, degrees_of_freedom) > _MIN_Z_SCORE, statistic - degrees_of_freedom, 0.0)
