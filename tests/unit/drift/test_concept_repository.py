import io
import itertools
import random

import numpy as np

from mbc_stream import MBC
from mbc_stream.drift import concept_repository
from tests.helpers import compute_accuracy, run_prequential, serialize_model, train_model


def make_concept_rows(number, row_count, seed=0):
    """Return rows in which a word encodes the class. Each `number` selects a different encoding."""
    rng = random.Random(f"{number} {seed}")
    words = random.Random(number).sample("abcdefghijkl", 12)
    labels = rng.choices(range(12), k=row_count)
    return [({"word": words[label] if rng.random() < 0.9 else rng.choice(words)}, {"y": label}) for label in labels]


def make_concept_sequence(*numbers):
    return list(itertools.chain(*(make_concept_rows(number, 1500, seed) for seed, number in enumerate(numbers))))


def test_recurring_concept_is_learned_faster_than_a_new_one():
    def compute_early_likelihood(number):
        model = train_model(
            make_concept_sequence(0, 1) + make_concept_rows(number, 80, seed=9), discriminative=False, window=1000
        )
        return np.mean([model.probability_one(x, y) for x, y in make_concept_rows(number, 300, seed=10)])

    assert compute_early_likelihood(0) > 0.6 > 0.4 > compute_early_likelihood(2)


def test_false_match_is_dropped_when_the_concept_diverges():
    rows = make_concept_rows(2, 600)
    model = train_model(make_concept_sequence(0, 1) + make_concept_rows(0, 40, seed=9), discriminative=False)
    assert compute_accuracy(run_prequential(model, rows)[-300:], rows[-300:]) > 0.85


def test_snapshot_count_and_size_are_bounded():
    model = train_model(make_concept_sequence(*range(8)), discriminative=False)
    snapshots = model._model_state.adaptation.relearner.concept_repository.snapshots
    assert 0 < np.bincount([snapshot.node for snapshot in snapshots]).max() == concept_repository.MAX_SNAPSHOTS_PER_NODE
    assert max(snapshot.series.shape[1] for snapshot in snapshots) == concept_repository.MAX_SNAPSHOT_ROWS


def test_loaded_model_restores_the_same_concepts():
    model = train_model(make_concept_sequence(0, 1) + make_concept_rows(0, 30, seed=9))
    loaded = MBC.load(io.BytesIO(serialize_model(model)))
    rows = make_concept_sequence(0, 1)
    assert run_prequential(loaded, rows) == run_prequential(model, rows)
    assert serialize_model(loaded) == serialize_model(model)
