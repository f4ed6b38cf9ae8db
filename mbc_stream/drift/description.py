"""Describes a drift by the predicates whose frequency differs most before and after the change point.

A predicate is scored by the log-likelihood ratio of one frequency for each period against one for both. Conditions on
other variables, or on the words of a text column, are added greedily while they raise the score by more than a penalty.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..native import Mask
from ..preprocessing.schema import IS_TEXT, MISSING_VALUE, Schema
from ..preprocessing.sliding_window import extract_series
from ..preprocessing.tokenizer import normalize_word, tokenize_texts
from ..preprocessing.training_data import TrainingData
from ..preprocessing.values import GeneratedFeature, Name, WordFeature
from .alarm_group import SIGNIFICANT_LOG_RATIO, AlarmGroup
from .events import MISSING_MARKER, UNSEEN_MARKER, Change
from .period_comparison import PeriodComparison, compute_log_likelihood_ratio
from .predicates import Predicates, build_predicates, depends_on_history, find_run_starts

CONDITION_PENALTY = 4.0  # In nats.
_MAX_CONDITIONS = 2
_MIN_PROBABILITY = 0.001
_MIN_DELAY_LOG_RATIO = 6.0  # The evidence, in nats, that moves a change point to a later row.
_TIE_FRACTION = 0.97  # A predicate with this fraction of the top score ties with it.
_NEGATIVE_PREDICATE_WEIGHT = 0.8  # Readers prefer a value that is true or more frequent to one that is false or rarer.
_MAX_ALARMED_VARIABLES = 6  # In one description, as are the next three limits.
_MAX_RELATED_VARIABLES = 4
_MAX_TEXT_COLUMNS = 3
_MAX_NEW_COLUMNS = 2
_MAX_REPORTED_WORDS = 2  # For each text column.
_MIN_ALARMED_CHILDREN = 3  # With this many alarmed children, their parent is the cause.
_NEW_COLUMN_LOOKBACK_ROWS = 100  # A new column must be absent from this many rows before the change point.


class ScoredChange(NamedTuple):
    """A change, with its score and the rows from which it was computed."""

    log_likelihood_ratio: float  # Minus the penalty for the conditions.
    change: Change
    predicate_mask: Mask  # By row: whether the predicate holds.
    condition_mask: Mask  # By row: whether the conditions hold.
    split_index: int  # The index of the change point in the masks.
    is_class_change: bool

    def estimate_onset_delay(self) -> int:
        """Return how many rows after the change point the frequency has changed, or 0 if not significantly later."""
        offsets = np.flatnonzero(self.condition_mask[self.split_index :])
        if not len(offsets):
            return 0
        is_true = self.predicate_mask[self.split_index :][offsets]
        # Of the rows from each offset to the end:
        true_counts = np.cumsum(is_true[::-1])[::-1]
        row_counts = np.arange(len(offsets), 0, -1)
        baseline = min(max(self.change.before, _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
        scores = np.zeros(len(offsets))
        for counts, probability in ((true_counts, baseline), (row_counts - true_counts, 1 - baseline)):
            scores += counts * np.log(np.maximum(counts, 1) / (row_counts * probability))
        return int(offsets[scores.argmax()]) if scores.max() > scores[0] + _MIN_DELAY_LOG_RATIO else 0

    def has_earlier_onset(self, row_count: int) -> bool:
        """Return whether the frequency in the `row_count` rows before the change point is nearer to the new one."""
        onset_index = self.split_index - row_count
        if onset_index <= 0:
            return False
        before_onset = self.select_outcomes(slice(onset_index))
        after_onset = self.select_outcomes(slice(onset_index, self.split_index))
        if not len(before_onset) or not len(after_onset):
            return False
        frequency = after_onset.mean()
        return bool(abs(frequency - self.change.after) < abs(frequency - before_onset.mean()))

    def select_outcomes(self, rows: slice) -> Mask:
        """Return whether the predicate holds, for each of `rows` that meets the conditions."""
        return self.predicate_mask[rows][self.condition_mask[rows]]


class DriftDescription(NamedTuple):
    changes: list[Change]
    top_change: ScoredChange | None  # The first of `changes`, with its score.
    cause: Name


def describe_alarm_group(
    training_data: TrainingData, group: AlarmGroup, start_row: int, end_row: int
) -> DriftDescription:
    """Return the changes and the most likely cause of `group`, based on the rows from `start_row` to `end_row`."""
    schema = training_data.schema
    alarmed_names, related_names = _select_variable_names(schema, group)
    variable_ids = _resolve_variable_ids(schema, alarmed_names + related_names)
    # A related input is only a condition.
    condition_names = [name for name in related_names if name not in schema.class_id_by_name]
    split_index = group.change_point - start_row
    baseline = slice(min(max(0, group.baseline_start_row - start_row), split_index), split_index)
    comparison = PeriodComparison(baseline, end_row - start_row)
    window = training_data.window
    window_series = extract_series(window, schema, variable_ids, window.oldest_row, end_row)
    candidates = []
    for variable_id, series in zip(variable_ids, window_series, strict=True):
        is_target = schema.names[variable_id] not in condition_names
        predicates = build_predicates(training_data, variable_id, series, start_row, group.change_point, is_target)
        predicates.pack_masks(comparison)
        candidates.append(predicates)
    text_ids = schema.find_flagged_features(IS_TEXT).tolist()
    if group.is_word_spike:
        for text_id in sorted(set(variable_ids) & set(text_ids)):
            candidates = WordOccurrences(training_data, text_id, start_row, comparison).find_rising_words() + candidates
    texts = []
    # Tokenizing is slow, so only the classes of a reported group are conditioned on words.
    if group.event_number and any(predicates.is_class for predicates in candidates):
        texts = [
            WordOccurrences(training_data, text_id, start_row, comparison) for text_id in text_ids[:_MAX_TEXT_COLUMNS]
        ]

    changes_by_target = []
    marginal_scores: dict[Name, float] = {}
    for target in candidates:
        if target.name in condition_names:
            continue
        scored_changes = _describe_variable(target, _select_conditions(group, target, candidates), texts, comparison)
        if scored_changes:
            changes_by_target.append(scored_changes)
        if scored_changes and target.name in alarmed_names:
            marginal = find_top_changes(target, [], comparison) if scored_changes[0].change.given else scored_changes
            marginal_scores[target.name] = marginal[0].log_likelihood_ratio if marginal else 0.0

    cause = _find_root_cause(group, marginal_scores)
    ranked_changes = _rank_changes(changes_by_target, cause)
    changes = [scored.change for scored in ranked_changes]
    if changes and changes[0].value is MISSING_MARKER and changes[0].after > changes[0].before:
        changes[1:1] = _find_new_columns(training_data, group.change_point, end_row)
    return DriftDescription(changes, ranked_changes[0] if ranked_changes else None, cause)


def find_top_changes(
    target: Predicates, conditions: Sequence[Predicates], comparison: PeriodComparison
) -> list[ScoredChange]:
    """Return the top-scoring change of `target` and, for a class, the top-scoring change in the opposite direction.

    The changes are conditioned on some of `conditions`.
    """
    if not target.values:
        return []
    condition_mask = target.is_known
    row_bits = target.known_bits
    given: dict[Any, Any] = {}
    marginal_scores = comparison.score_predicates(target.bits, row_bits[None])
    scores = marginal_scores.scores[0].tolist()
    before, after = marginal_scores.compute_frequencies(0)
    for _ in range(_MAX_CONDITIONS):
        unused = [predicates for predicates in conditions if predicates.name not in given]
        if not any(predicates.condition_indices for predicates in unused):
            break
        subset_bits = np.concatenate([predicates.condition_bits for predicates in unused]) & row_bits
        subset_scores = comparison.score_predicates(target.bits, subset_bits)
        top_scores = subset_scores.scores.max(axis=1).tolist()
        best_index = _find_first_near_max(top_scores)
        if top_scores[best_index] <= max(scores) + CONDITION_PENALTY * (1 + len(given)):
            break
        candidates = [(predicates, index) for predicates in unused for index in predicates.condition_indices]
        predicates, index = candidates[best_index]
        given[predicates.name] = predicates.values[index]
        condition_mask = condition_mask & predicates.masks[index]
        row_bits = subset_bits[best_index]
        scores = subset_scores.scores[best_index].tolist()
        before, after = subset_scores.compute_frequencies(best_index)

    split_index = comparison.baseline.stop
    scored_changes = []
    for index in _select_predicates(target, scores, is_rising=list(map(operator.gt, after, before))):
        value = target.values[index]
        example = target.unseen_example if value is UNSEEN_MARKER else None
        change = Change(target.name, value, given, before[index], after[index], example)
        score = scores[index] - CONDITION_PENALTY * len(given)
        scored_changes.append(
            ScoredChange(score, change, target.masks[index], condition_mask, split_index, target.is_class)
        )
    return scored_changes


class WordOccurrences:
    """The words of the text column `column_id`, in the rows of `comparison`, which begin at `start_row`."""

    def __init__(
        self, training_data: TrainingData, column_id: int, start_row: int, comparison: PeriodComparison
    ) -> None:
        self.comparison = comparison
        end_row = start_row + comparison.row_count
        extractor = training_data.input_pipeline.extractor
        text_by_row = extractor.get_recent_texts(column_id, start_row, training_data.window.row_count)
        self.column_name = training_data.schema.names[column_id]
        self.texts = [text for row, text in text_by_row.items() if row < end_row]
        self.text_rows = np.array(list(text_by_row)[: len(self.texts)], np.int64) - start_row
        self.has_text = np.zeros(comparison.row_count, bool)
        self.has_text[self.text_rows] = True
        self.tokens, self.text_indices = tokenize_texts(self.texts, column_id)
        # The row replaces the low bits of a word's hash, so that one sort groups the rows by word.
        row_bit_count = comparison.row_count.bit_length()
        self.token_keys = self.tokens.hashes[: self.tokens.count] >> row_bit_count
        pairs = np.sort(self.token_keys << row_bit_count | self.text_rows.take(self.text_indices))
        pairs = pairs[find_run_starts(pairs)]
        self.row_indices = pairs & ((1 << row_bit_count) - 1)  # The rows that contain each word, concatenated.
        self.word_offsets = find_run_starts(pairs >> row_bit_count)
        self.word_keys = pairs[self.word_offsets] >> row_bit_count

    def find_rising_words(self) -> list[Predicates]:
        """Return predicates for the words whose frequency has risen most after the baseline rows."""
        periods = self.comparison.build_period_masks() & self.has_text
        before, after = (self._count_word_rows(period) / max(1, np.count_nonzero(period)) for period in periods)
        divergences = after * np.log((after + 0.01) / (before + 0.01)) - (after - before)
        return self._build_top_word_predicates(divergences * (after > before))

    def find_condition_words(self, predicate_mask: Mask, is_known: Mask) -> list[Predicates]:
        """Return predicates for the words in whose rows the frequency of `predicate_mask` has changed most."""
        before, after = self.comparison.build_period_masks() & self.has_text & is_known
        row_masks = (before & predicate_mask, before, after & predicate_mask, after)
        scores = compute_log_likelihood_ratio(self.comparison.xlogx, *map(self._count_word_rows, row_masks))
        return self._build_top_word_predicates(scores)

    def _count_word_rows(self, row_mask: Mask) -> np.ndarray:
        """Return, by word, the number of the rows in `row_mask` that contain it."""
        return np.add.reduceat(row_mask.take(self.row_indices), self.word_offsets, dtype=np.intp)

    def _build_top_word_predicates(self, scores: Any) -> list[Predicates]:
        top_word_ids = np.argsort(-scores, kind="stable")[:_MAX_REPORTED_WORDS]
        return [self._build_word_predicates(word_id) for word_id in top_word_ids]

    def _build_word_predicates(self, word_id: int) -> Predicates:
        (occurrences,) = (self.token_keys == self.word_keys[word_id]).nonzero()
        occurrence = occurrences[0]
        text = self.texts[self.text_indices[occurrence]]
        word = normalize_word(text[self.tokens.start_offsets[occurrence] : self.tokens.end_offsets[occurrence]])
        has_word = np.zeros_like(self.has_text)
        has_word[self.text_rows[self.text_indices[occurrences]]] = True
        predicates = Predicates(WordFeature(self.column_name, word), is_class=False, is_known=self.has_text)
        predicates.add_predicate(True, has_word)
        predicates.pack_masks(self.comparison)
        return predicates


def _select_variable_names(schema: Schema, group: AlarmGroup) -> tuple[list[Name], list[Name]]:
    """Return the alarmed variables of `group` to describe, classes first, and its most often related variables."""
    alarmed_names = sorted(group.alarmed_names, key=lambda name: name not in schema.class_id_by_name)
    alarmed_names = alarmed_names[:_MAX_ALARMED_VARIABLES]
    relation_counts = collections.Counter(group.related_names)
    related_names = [name for name, _ in relation_counts.most_common() if name not in alarmed_names]
    return alarmed_names, related_names[:_MAX_RELATED_VARIABLES]


def _resolve_variable_ids(schema: Schema, names: list[Name]) -> list[int]:
    """Return the ids of those of `names` that are still in `schema`."""
    variable_ids = (schema.class_id_by_name.get(name, schema.feature_id_by_name.get(name)) for name in names)
    return [variable_id for variable_id in variable_ids if variable_id is not None]


def _select_conditions(group: AlarmGroup, target: Predicates, candidates: list[Predicates]) -> list[Predicates]:
    """Return the allowed conditions of `target`: any for a class, whatever the arcs, but only inputs for an input."""
    others = [predicates for predicates in candidates if predicates is not target]
    if target.is_class:
        return others
    if group.is_outage:
        return []
    return [predicates for predicates in others if not predicates.is_class and predicates.name in group.related_names]


def _describe_variable(
    target: Predicates, conditions: list[Predicates], texts: list[WordOccurrences], comparison: PeriodComparison
) -> list[ScoredChange]:
    """Return the top changes of `target`. A class may also be conditioned on the words of `texts`."""
    scored_changes = find_top_changes(target, conditions, comparison)
    if not (scored_changes and target.is_class and texts):
        return scored_changes
    word_conditions = []
    for text in texts:
        word_conditions += text.find_condition_words(scored_changes[0].predicate_mask, target.is_known)
    return find_top_changes(target, conditions + word_conditions, comparison)


def _find_root_cause(group: AlarmGroup, marginal_scores: dict[Name, float]) -> Name:
    """Return the variable with the largest marginal change, else a parent of most alarmed ones, else the first."""
    if max(marginal_scores.values(), default=0) >= SIGNIFICANT_LOG_RATIO:
        return max(marginal_scores, key=marginal_scores.__getitem__)
    if group.related_names and not group.is_input_alarm:
        parent, child_count = collections.Counter(group.related_names).most_common(1)[0]
        if child_count >= max(_MIN_ALARMED_CHILDREN, 0.75 * len(group.alarmed_names)):
            return parent
    return group.alarmed_names[0]


def _rank_changes(changes_by_target: list[list[ScoredChange]], cause: Name) -> list[ScoredChange]:
    """Return each variable's top change by descending score, and then the opposite changes.

    The score of `cause` counts double. Every variable but the first must have a significant change.
    """

    def compute_priority(changes: list[ScoredChange]) -> float:
        return changes[0].log_likelihood_ratio * (2 if changes[0].change.variable == cause else 1)

    ranked = sorted(changes_by_target, key=compute_priority, reverse=True)
    ranked[1:] = [changes for changes in ranked[1:] if changes[0].log_likelihood_ratio >= SIGNIFICANT_LOG_RATIO]
    return [changes[0] for changes in ranked] + [change for changes in ranked for change in changes[1:]]


def _find_new_columns(training_data: TrainingData, change_point: int, end_row: int) -> list[Change]:
    """Return a change for each column that has appeared at `change_point`, as a renamed column does."""
    window = training_data.window
    schema = training_data.schema

    def count_values_from(row: int) -> np.ndarray:
        entries = window.get_entries_from(row)
        return np.bincount(entries["variable"][entries["code"] != MISSING_VALUE], minlength=schema.capacity)

    counts_after = count_values_from(change_point)
    counts_before = count_values_from(max(window.oldest_row, change_point - _NEW_COLUMN_LOOKBACK_ROWS)) - counts_after
    frequencies = (counts_after - count_values_from(end_row)) / (end_row - change_point)
    is_new = (counts_before <= 2) & (frequencies > 0.5) & (schema.class_index < 0)
    column_ids = [
        column_id
        for column_id in np.flatnonzero(is_new).tolist()
        if not isinstance(schema.names[column_id], GeneratedFeature)
    ]
    return [
        Change(schema.names[column_id], MISSING_MARKER, {}, before=1.0, after=1 - frequencies.item(column_id))
        for column_id in column_ids[:_MAX_NEW_COLUMNS]
    ]


def _select_predicates(target: Predicates, scores: list[float], is_rising: list[bool]) -> list[int]:
    """Return the index of the top predicate of `target` and, for a class, of the top one in the opposite direction."""
    weighted_scores = []
    for value, score, rises in zip(target.values, scores, is_rising, strict=True):
        is_positive = value if type(value) is bool else rises
        negative_weight = 0 if depends_on_history(value) else _NEGATIVE_PREDICATE_WEIGHT
        weighted_scores.append(score if is_positive else negative_weight * score)
    top_index = _find_first_near_max(weighted_scores)
    if weighted_scores[top_index] <= 0:
        return []
    opposite_scores = [score * (rises != is_rising[top_index]) for score, rises in zip(scores, is_rising, strict=True)]
    if target.is_class and max(opposite_scores) > 0:
        return [top_index, _find_first_near_max(opposite_scores)]
    return [top_index]


def _find_first_near_max(scores: list[float]) -> int:
    min_score = _TIE_FRACTION * max(scores)
    return next(index for index, score in enumerate(scores) if score >= min_score)
