"""Access to the ensemble of a model, and a brute-force oracle for its junction tree."""

import itertools

import numpy as np

from mbc_stream.ensemble.scorer_registry import SCORER_TYPES


def get_ensemble(model):
    return model._model_state.ensemble


def get_scorer(model, scorer_type):
    """Return the active scorer of `scorer_type`, or None if it is disabled."""
    return next((scorer for scorer in get_ensemble(model).scorers if type(scorer) is scorer_type), None)


def disable_scorer(model, scorer_type):
    """Disable the scorer of `scorer_type` in the untrained `model` permanently, and return `model`."""
    ensemble = get_ensemble(model)
    ensemble.scheduler.retry_rows[SCORER_TYPES.index(scorer_type)] = 10**12
    ensemble.scheduler._select_evaluated_scorers()
    ensemble._set_active_scorers([scorer for scorer in ensemble.scorers if type(scorer) is not scorer_type])
    return model


def enumerate_tree_distribution(model):
    """Return all label vectors, and their probabilities under the potentials of the last prediction."""
    potentials = model._model_state.network_model.factors.potentials
    vectors = np.array(list(itertools.product(*map(range, potentials.class_sizes))))
    log_scores = np.zeros(len(vectors))
    for scope in range(potentials.scope_count):
        members = potentials.members[potentials.member_offsets[scope] : potentials.member_offsets[scope + 1]]
        cells = np.ravel_multi_index(vectors[:, members].T, potentials.class_sizes[members])
        log_scores += potentials.log_values[potentials.cell_offsets[scope] + cells]
    return vectors, np.exp(log_scores) / np.exp(log_scores).sum()


def enumerate_mixture_distribution(model):
    """Return all label vectors, and their probabilities in the mixture of the tree and the candidates."""
    vectors, tree_probabilities = enumerate_tree_distribution(model)
    distribution = get_ensemble(model).mixture.distribution
    candidates = distribution.candidates[: distribution.candidate_count]
    weights = distribution.candidate_weights[: distribution.candidate_count]
    candidate_probabilities = (vectors[:, None] == candidates).all(axis=2) @ weights
    return vectors, (1 - weights.sum()) * tree_probabilities + candidate_probabilities
