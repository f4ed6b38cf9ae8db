"""Drives whole models through random histories. `--hypothesis-profile long` searches further."""

import dataclasses
import datetime
import functools
import io
import random
import uuid

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from river import drift

from mbc_stream import MBC, InvalidRowError, evaluate, learners
from mbc_stream.preprocessing.schema import MAX_CLASS_VALUES, MAX_CLASSES, MAX_KEYS_PER_ROW
from tests.helpers import run_prequential, serialize_model, to_columns

ODD_VALUES = [None, float("nan"), float("inf"), -1e308, 0, True, "", "n/a", "1.5", 10**400, np.float16(2)]
ODD_VALUES += [datetime.date(2020, 2, 2), uuid.UUID(int=7), "09:30", "数据 \ud800😀", "a b " * 2000]
QUICK_OPTIONS = {"generations": 1, "population": 4, "restarts": 0, "em_rounds": 1, "max_features": 6, "max_depth": 1}

MODEL_OPTIONS = {
    "window": [10, 64, 65, 5000],
    "lag": [0, 0, 2],
    "discriminative": [False, True],
    "adaptation": ["local", "global", "none"],
    "loss": ["zero_one", "hamming"],
    "detector": [None, None, None, drift.PageHinkley()],
    "roles": [None, None, {"f3": "text"}, {"f3": "time"}, {"f3": "category"}, {"f3": "ignored"}],
    "threshold": [2, 14],
}
CONCEPT_PARAMETERS = {
    "seed": range(1000),
    "row_count": [1, 5, 60, 300, 700],
    "class_count": [0, 1, 3, 25],
    "value_count": [1, 2, 3, 130, MAX_CLASS_VALUES],
    "feature_count": [0, 2, 8, 70],
    "category_count": [1, 4, 254, 255, 256, 2000],
    "missing_rate": [0, 0, 0.05, 0.6],
}
# Small enough for the slow learners, and large enough that each of them runs.
LEARNER_CONCEPT_PARAMETERS = CONCEPT_PARAMETERS | {
    "row_count": [60, 120],
    "class_count": [1, 2],
    "value_count": [1, 2, 3, 30],
    "feature_count": [2, 8],
}
OVERSIZED_BATCHES = {
    "keys": ([dict.fromkeys(range(MAX_KEYS_PER_ROW + 1), 1)], [{"c0": 0}]),
    "classes": ([{}], [dict.fromkeys(range(MAX_CLASSES + 1), 0)]),
    "values": to_columns([({"f0": 1}, {"c0": i}) for i in range(MAX_CLASS_VALUES + 1)]),
}


@dataclasses.dataclass
class Concept:
    """Generates rows of one shape, in which the features depend on the first class."""

    seed: int
    row_count: int
    class_count: int
    value_count: int
    feature_count: int
    category_count: int
    missing_rate: float

    def generate_rows(self):
        rng = np.random.default_rng(self.seed)
        shift = rng.integers(0, 3)
        return [self.generate_row(rng, shift, i) for i in range(self.row_count)]

    def generate_row(self, rng, shift, row_index):
        label = int(rng.integers(self.value_count))
        y = {
            f"c{i + shift % 2}": (label + i * int(rng.integers(2))) % self.value_count for i in range(self.class_count)
        }
        generators = [
            lambda: rng.normal(label * shift),
            lambda: f"v{(label + rng.integers(3) * self.value_count + shift) % self.category_count}",
            lambda: float(rng.random() < 0.2),
            lambda: ODD_VALUES[rng.integers(len(ODD_VALUES))],
            lambda: str(rng.normal(label)),
            lambda: row_index,
            lambda: " ".join(f"w{word}" for word in rng.integers(0, 40, rng.integers(9)) + label % 5),
            lambda: datetime.datetime(2020, 1, 1) + datetime.timedelta(hours=5 * row_index + label),
        ]
        x = {f"f{i + shift}": generators[i % len(generators)]() for i in range(self.feature_count)}
        x[f"word{rng.integers(300)}"] = 1
        return tuple({k: v for k, v in side.items() if rng.random() >= self.missing_rate} for side in (x, y))


def sample_each(choices):
    return {name: st.sampled_from(values) for name, values in choices.items()}


def choose_each(choices, rng):
    return {name: rng.choice(values) for name, values in choices.items()}


CONCEPTS = st.builds(Concept, **sample_each(CONCEPT_PARAMETERS))


class ModelPair(RuleBasedStateMachine):
    """A model that is saved and loaded along the way stays equal to one that is not. No valid call may raise."""

    @initialize(**sample_each(MODEL_OPTIONS))
    def create_models(self, **options):
        self.models = [MBC(**options), MBC(**options)]
        self.x = {}

    def assert_equal_results(self, call):
        reloaded_result, uninterrupted_result = map(call, self.models)
        assert reloaded_result == uninterrupted_result

    @rule(concept=CONCEPTS)
    def learn_rows(self, concept):
        rows = concept.generate_rows()
        self.x = rows[-1][0]
        self.assert_equal_results(lambda model: run_prequential(model, rows))

    @rule(concept=CONCEPTS)
    def watch_rows(self, concept):
        rows = concept.generate_rows()
        self.assert_equal_results(lambda model: [model.watch_one(x) for x, _ in rows])
        self.assert_equal_results(lambda model: list(map(str, model.drifts)))

    @rule(concept=CONCEPTS, delay=st.sampled_from([0, 7]))
    def learn_frame(self, concept, delay):
        X, Y = (pd.DataFrame(list(side), dtype=object) for side in zip(*concept.generate_rows(), strict=True))
        self.assert_equal_results(lambda model: evaluate.test_then_train(model, X, Y, delay=delay).guesses.tolist())

    @rule(concept=CONCEPTS)
    def fit(self, concept):
        X, Y = map(list, zip(*concept.generate_rows(), strict=True))
        self.x = X[0]
        if self.models[0].roles and not any("f3" in x for x in X):
            with pytest.raises(ValueError, match="f3"):
                self.models[0].fit(X, Y)
        else:
            self.assert_equal_results(lambda model: model.fit(X, Y).arcs)

    @rule(concept=CONCEPTS)
    def run_queries(self, concept):
        self.assert_equal_results(lambda model: {name: column.role for name, column in model.columns.items()})
        for x, _ in concept.generate_rows()[:3]:
            self.assert_equal_results(lambda model, x=x: model.most_probable(x, 2))
            self.assert_equal_results(lambda model, x=x: model.explain_one(x))
            self.assert_equal_results(lambda model, x=x: model.log_likelihood_one(x, {}))

    @rule(limit=st.sampled_from(list(OVERSIZED_BATCHES)))
    def exceed_limit(self, limit):
        with pytest.raises(InvalidRowError):
            self.models[0].learn_many(*OVERSIZED_BATCHES[limit])

    @rule()
    def save_and_load(self):
        self.models[0] = MBC.load(io.BytesIO(serialize_model(self.models[0])))

    @invariant()
    def check_distributions(self):
        self.assert_equal_results(lambda model: model.predict_proba_one(self.x))
        for distribution in self.models[0].predict_proba_one(self.x).values():
            assert min(distribution.values()) >= 0
            assert sum(distribution.values()) == pytest.approx(1)


def test_random_history_gives_valid_distributions_and_survives_saving():
    example_count = settings().max_examples // 8
    run_state_machine_as_test(ModelPair, settings=settings(max_examples=example_count, stateful_step_count=8))


@pytest.mark.parametrize("name", learners.NAMES)
def test_learner_gives_valid_distributions_and_survives_saving_after_every_operation(name):
    learner_class = learners.NAMES[name]
    options = {option: value for option, value in QUICK_OPTIONS.items() if option in learner_class().get_params()}
    for history_index in range(settings().max_examples // 40):
        rng = random.Random(f"{name} {history_index}")
        pair = ModelPair()
        pair.create_models(learner=learner_class(**options), **choose_each(MODEL_OPTIONS | {"window": [64, 5000]}, rng))
        learn_frame = functools.partial(pair.learn_frame, delay=rng.choice([0, 7]))
        operations = rng.sample([pair.learn_rows, learn_frame, pair.fit, pair.watch_rows], 4)
        for operation in [*operations, pair.run_queries]:
            operation(Concept(**choose_each(LEARNER_CONCEPT_PARAMETERS, rng)))
            pair.save_and_load()
            pair.check_distributions()
        assert pair.models[0].rows >= 60


def test_maximum_feature_and_class_counts_are_accepted():
    rng = np.random.default_rng(0)
    wide = MBC()
    wide.learn_many(rng.normal(size=(5, MAX_KEYS_PER_ROW)), [0, 1, 0, 1, 1])
    assert wide.predict_one({})["y0"] in (0, 1)
    many = MBC().fit(rng.normal(size=(8, 2)), np.ones((8, MAX_CLASSES), int))
    assert list(many.predict_one({0: 0.0}).values()) == [1] * MAX_CLASSES
