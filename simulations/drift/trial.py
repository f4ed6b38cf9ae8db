"""One learner on one stream, scored against the true labels and the true network."""

from __future__ import annotations

import dataclasses
import random
import time
from typing import Any, NamedTuple

import numpy as np
import pyagrum

from mbc_stream import MBC, Network, datasets

from ..online_baselines import to_pyagrum
from ..streams import LabelledRows

NETWORK_CHECKS_PER_CONCEPT = 10


class ExperimentScale(NamedTuple):
    seed_count: int
    concept_count: int
    concept_length: int
    network: Network | None

    def make_streams(self, **options: Any) -> list[datasets.DriftingStream]:
        sizes = {"concepts": self.concept_count, "length": self.concept_length, "width": self.concept_length // 2}
        return [datasets.DriftingStream(self.network, seed=seed, **sizes | options) for seed in range(self.seed_count)]


@dataclasses.dataclass(frozen=True)
class LabelCorruption:
    """The noise, omissions and delay that are applied to the labels before training."""

    noise_fraction: float = 0  # The fraction of labels that are resampled uniformly.
    missing_fraction: float = 0
    delay_rows: int = 0

    def corrupt_rows(self, rows: LabelledRows, network: Network, seed: int) -> LabelledRows:
        rng = random.Random(seed)

        def corrupt_labels(y: dict[Any, Any]) -> dict[Any, Any]:
            kept_names = (name for name in y if rng.random() >= self.missing_fraction)
            return {
                name: rng.choice(network.states[name]) if rng.random() < self.noise_fraction else y[name]
                for name in kept_names
            }

        return [(x, corrupt_labels(y)) for x, y in rows]


class TrialResult(NamedTuple):
    row_accuracies: np.ndarray  # For each row, the fraction of its classes that were predicted correctly.
    row_microseconds: float  # CPU time.
    kl_divergence: float  # From the true network to the learned one, averaged over the checks.
    structural_hamming_distance: float  # Also averaged over the checks.


def run_trial(
    model: Any, stream: datasets.DriftingStream, corruption: LabelCorruption, should_check_network: bool
) -> TrialResult:
    rows = list(stream)
    training_rows = corruption.corrupt_rows(rows, stream.networks[0], stream.seed)
    step = stream.length // NETWORK_CHECKS_PER_CONCEPT
    predictions = []
    network_errors = []
    elapsed_seconds = 0.0
    for start in range(0, len(rows), step):
        start_time = time.process_time()
        for i in range(start, min(start + step, len(rows))):
            predictions.append(model.predict_one(rows[i][0]) or {})
            if i >= corruption.delay_rows and training_rows[i - corruption.delay_rows][1]:
                model.learn_one(*training_rows[i - corruption.delay_rows])
        elapsed_seconds += time.process_time() - start_time
        if should_check_network and isinstance(model, MBC):
            true_network = stream.networks[start // stream.length]
            learned_network = model.network
            divergence = estimate_kl_divergence(true_network, learned_network)
            distance = compute_structural_hamming_distance(true_network, learned_network)
            network_errors.append((divergence, distance))
    row_accuracies = np.array(
        [len(prediction.items() & y.items()) / len(y) for prediction, (_, y) in zip(predictions, rows, strict=True)]
    )
    return TrialResult(
        row_accuracies,
        1e6 * elapsed_seconds / len(rows),
        *(np.mean(network_errors, axis=0) if network_errors else (np.nan, np.nan)),
    )


def estimate_kl_divergence(true_network: Network, learned_network: Network, sample_size: int = 20_000) -> float:
    """Estimate the divergence in nats by sampling `true_network`, omitting rows with a state that was not learned."""
    sampled_states = true_network.sample_states(sample_size, 0)
    state_indices = {
        name: {state: i for i, state in enumerate(learned_network.states.get(name, ()))} for name in sampled_states
    }
    renumbered = {
        name: np.array([state_indices[name].get(s, -1) for s in true_network.states[name]])[sampled_states[name]]
        for name in sampled_states
    }
    is_known = np.all([renumbered[name] >= 0 for name in learned_network.states], axis=0)
    true_scores = _compute_log_likelihoods(true_network, sampled_states)
    learned_scores = _compute_log_likelihoods(learned_network, renumbered)
    return float((true_scores - learned_scores)[is_known].mean())


def compute_structural_hamming_distance(true_network: Network, learned_network: Network) -> int:
    """Return the distance between the equivalence classes, in which an unidentifiable arc has no direction."""
    true_graph = _build_essential_graph(true_network)
    learned_graph = _build_essential_graph(learned_network)
    return sum(true_graph.get(pair) != learned_graph.get(pair) for pair in true_graph.keys() | learned_graph.keys())


def _build_essential_graph(network: Network) -> dict[frozenset[Any], tuple[Any, ...]]:
    """Map each adjacent pair of variables to its arc, or to () if the edge is undirected."""
    names = list(network.states)
    bayes_net = to_pyagrum(network)
    graph = pyagrum.EssentialGraph(bayes_net)
    arcs = [(names[a], names[b]) for a, b in graph.arcs()]
    return {frozenset((names[a], names[b])): () for a, b in graph.edges()} | {frozenset(arc): arc for arc in arcs}


def _compute_log_likelihoods(network: Network, states: dict[Any, np.ndarray]) -> np.ndarray:
    families = ((name, (*network.parents[name], name)) for name in network.states)
    return sum(np.log(network.tables[name][tuple(states[member] for member in family)]) for name, family in families)
