"""Random queries, and brute-force operations on joint distributions."""

import random

from mbc_stream import datasets


def make_random_query(seed, class_count, feature_count, missing_rate):
    """Return a random network, a row of features for it, and labels for about half of its classes."""
    network = datasets.random_network(class_count, feature_count, class_values=2 + seed % 2, seed=seed)
    rng = random.Random(seed)
    x = {name: rng.choice(network.states[name]) for name in network.features if rng.random() >= missing_rate}
    labels = {name: rng.choice(network.states[name]) for name in network.classes if rng.random() < 0.5}
    return network, x, labels


def is_consistent(names, vector, labels):
    return labels.items() <= dict(zip(names, vector, strict=True)).items()


def compute_mass(names, joint, labels):
    """Return the probability of `labels` under `joint`, which is keyed by tuples of the values of `names`."""
    return sum(p for vector, p in joint.items() if is_consistent(names, vector, labels))


def condition_joint(names, joint, labels):
    total = compute_mass(names, joint, labels)
    return {vector: p / total for vector, p in joint.items() if is_consistent(names, vector, labels)}
