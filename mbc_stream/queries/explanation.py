"""Additive explanations: the log-odds of a prediction, split among features, classes and scorers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.prediction import RowPrediction
from ..ensemble.base import Attribution
from ..ensemble.scorer_registry import SCORER_TYPES
from ..ensemble.stacking import explain_ensemble_scores
from ..ensemble.stacking_weights import SCORE_COUNT
from ..inference.factors import Factors, Potentials, compute_log_score, get_scope_cell
from ..inference.mixture import MixtureDistribution, compute_log_mass
from ..native import F64, I32, I64, entry_point, inline
from ..native.cpython import decref, dict_set, list_get, new_float
from ..preprocessing.tokenizer import normalize_word
from ..preprocessing.training_data import TrainingData
from ..preprocessing.values import Name, WordFeature

CANDIDATE_SET_KEY = "(similar rows)"  # shared by the candidate label vectors and the scorer of this name
MISSING_FEATURES_KEY = "(around missing features)"
# The contributors are the variables, then these aggregates, then the words of the row.
_AGGREGATE_KEYS = list(
    dict.fromkeys([CANDIDATE_SET_KEY, MISSING_FEATURES_KEY, *(f"({scorer_type.name})" for scorer_type in SCORER_TYPES)])
)
_CANDIDATE_SET_INDEX = _AGGREGATE_KEYS.index(CANDIDATE_SET_KEY)
_MISSING_FEATURES_INDEX = _AGGREGATE_KEYS.index(MISSING_FEATURES_KEY)
_SCORER_INDICES = np.array([_AGGREGATE_KEYS.index(f"({scorer_type.name})") for scorer_type in SCORER_TYPES])


class Explanation(dict[Name, float]):
    """The contribution of each piece of evidence to `score`, in nats, the strongest first.

    A class as a key stands for its own table, so the entry of the explained class is its prior.

    Attributes
    ----------
    value
        The predicted value of the class.
    rival
        The most probable other value.
    score
        The log-odds of `value` against `rival`, with the other classes as predicted.
    """

    value: Any
    rival: Any
    score: float


def explain_prediction(prediction: RowPrediction, decision: I32) -> dict[Name, Explanation]:
    """Explain the value in `decision` of each class. `prediction` must have been computed with all query outputs."""
    training_data = prediction.network_model.training_data
    schema = training_data.schema
    names = [*schema.names, *_AGGREGATE_KEYS]  # by contributor
    attribution = Attribution()
    attribution.scorer_contributors = len(schema.names) + _SCORER_INDICES
    if prediction.ensemble.is_enabled and training_data.input_pipeline.extractor.tokens.count:
        attribution.token_contributors = _map_tokens_to_contributors(training_data, names)
    attribution.score_weights = np.empty(SCORE_COUNT)
    attribution.feature_scratch = np.zeros(len(schema.names))
    contributions = np.empty(len(names))
    attribution.contributions = contributions
    labels = decision.copy()

    explanations = {}
    for name, variable_id in schema.class_id_by_name.items():
        code, rival, score = _explain_class(prediction, labels, variable_id, attribution)
        contributors = (contributions != 0).nonzero()[0]
        strongest_first = contributors[(-abs(contributions[contributors])).argsort(kind="stable")]
        explanation = Explanation()
        _write_contributions(id(explanation), id(names), strongest_first, contributions)
        explanation.value = schema.categories[variable_id][code]
        explanation.rival = schema.categories[variable_id][rival]
        explanation.score = score
        explanations[name] = explanation
    return explanations


def _map_tokens_to_contributors(training_data: TrainingData, names: list[Name]) -> I64:
    """Return the contributor of each token: the word that contains it. Append the row's words to `names`."""
    input_pipeline = training_data.input_pipeline
    tokens = input_pipeline.extractor.tokens
    span_arrays = (tokens.variable_ids, tokens.start_offsets, tokens.end_offsets)
    spans = list(zip(*(array[: tokens.count].tolist() for array in span_arrays), strict=True))
    contributor_by_word: dict[tuple[int, str], int] = {}
    contributor_by_span = {}
    for span in dict.fromkeys(spans):
        variable_id, start, stop = span
        if not stop:  # The token is the whole value.
            contributor_by_span[span] = variable_id
            continue
        text = normalize_word(input_pipeline.parser.raw_values[variable_id][start:stop])
        if (variable_id, text) not in contributor_by_word:
            word = WordFeature(names[variable_id], text)
            contributor_by_word[variable_id, text] = training_data.schema.feature_id_by_name.get(word, len(names))
            names.append(word)
        contributor_by_span[span] = contributor_by_word[variable_id, text]
    return np.array([contributor_by_span[span] for span in spans])


@entry_point
def _write_contributions(dict_address: int, names_address: int, contributors: I64, contributions: F64) -> None:
    """Set `dict[names[contributor]] = contributions[contributor]` for each of `contributors`."""
    for i in range(len(contributors)):
        contribution = new_float(contributions[contributors[i]])
        dict_set(dict_address, list_get(names_address, contributors[i]), contribution)
        decref(contribution)


@entry_point
def _explain_class(
    prediction: RowPrediction, labels: I32, variable_id: int, attribution: Attribution
) -> tuple[int, int, float]:
    """Fill `attribution.contributions`. Return the codes of the class's value and of its rival, and their log-odds."""
    factors = prediction.network_model.factors
    potentials = factors.potentials
    mixture = prediction.ensemble.mixture.distribution
    class_index = factors.class_indices[variable_id]
    code = labels[class_index]
    score = compute_log_score(potentials, labels)
    log_probability = compute_log_mass(mixture, labels, score)
    rival, rival_log_probability, rival_score = _find_best_rival(
        mixture, potentials, labels, class_index, log_probability, score
    )

    contributions = attribution.contributions
    aggregates = contributions[len(attribution.feature_scratch) :]
    for contributor in range(len(contributions)):
        contributions[contributor] = 0.0
    if mixture.tree_weight < 1:
        aggregates[_CANDIDATE_SET_INDEX] = (log_probability - rival_log_probability) - (score - rival_score)
    for scope in range(potentials.fixed_scope_count, potentials.scope_count):
        cell, rival_cell = _find_contrasted_cells(potentials, scope, labels, class_index, rival)
        aggregates[_MISSING_FEATURES_INDEX] += potentials.log_values[cell] - potentials.log_values[rival_cell]
    _explain_factors(factors, labels, class_index, rival, contributions)
    attribution.class_variable_id = variable_id
    attribution.target_value = potentials.cell_offsets[class_index] + code
    attribution.alternative_value = potentials.cell_offsets[class_index] + rival
    explain_ensemble_scores(prediction.ensemble, class_index, attribution)
    return code, rival, log_probability - rival_log_probability


@inline
def _find_best_rival(
    mixture: MixtureDistribution,
    potentials: Potentials,
    labels: I32,
    class_index: int,
    log_probability: float,
    score: float,
) -> tuple[int, float, float]:
    """Return the rival's code, and the log-probability and score of `labels` with it. A sole value is its own rival."""
    code = labels[class_index]
    rival = code
    rival_log_probability = log_probability
    rival_score = score
    for other in range(potentials.class_sizes[class_index]):
        if other != code:
            labels[class_index] = other
            other_score = compute_log_score(potentials, labels)
            other_log_probability = compute_log_mass(mixture, labels, other_score)
            if rival == code or other_log_probability > rival_log_probability:
                rival = other
                rival_log_probability = other_log_probability
                rival_score = other_score
    labels[class_index] = code
    return rival, rival_log_probability, rival_score


@inline
def _explain_factors(factors: Factors, labels: I32, class_index: int, rival: int, contributions: F64) -> None:
    """Add each factor's part of the log-odds to the contribution of its child."""
    for factor in range(len(factors.children)):
        scope = factors.scope_indices[factor]
        cell, rival_cell = _find_contrasted_cells(factors.potentials, scope, labels, class_index, rival)
        if cell != rival_cell:
            shift = factors.cell_offsets[factor] - factors.potential_offsets[factor]
            difference = factors.values[cell + shift] - factors.values[rival_cell + shift]
            contributions[factors.children[factor]] += factors.weights[factor] * difference


@inline
def _find_contrasted_cells(
    potentials: Potentials, scope: int, labels: I32, class_index: int, rival: int
) -> tuple[int, int]:
    """Return the cell of `scope` that agrees with `labels`, and the one that does with `rival` substituted."""
    code = labels[class_index]
    cell = get_scope_cell(potentials, scope, labels)
    labels[class_index] = rival
    rival_cell = get_scope_cell(potentials, scope, labels)
    labels[class_index] = code
    return cell, rival_cell
