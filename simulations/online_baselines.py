"""Baselines from river and pyAgrum."""

from __future__ import annotations

import timeit
from typing import Any

from river import compose, forest, linear_model, multioutput, neighbors, preprocessing, tree

from mbc_stream import Network

from .streams import BenchmarkStream


class LastLabelClassifier:
    def __init__(self) -> None:
        self.last_labels: dict[Any, Any] = {}

    def learn_one(self, x: Any, y: Any) -> None:
        self.last_labels = y

    def predict_one(self, x: Any) -> Any:
        return self.last_labels


class LabelPowersetClassifier:
    """Treats each class vector as one class."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.vector_ids: dict[frozenset[Any], int] = {}
        self.label_vectors: dict[int, Any] = {}

    def learn_one(self, x: Any, y: Any) -> None:
        vector_id = self.vector_ids.setdefault(frozenset(y.items()), len(self.vector_ids))
        self.label_vectors[vector_id] = y
        self.model.learn_one(x, vector_id)

    def predict_one(self, x: Any) -> Any:
        return self.label_vectors.get(self.model.predict_one(x))


def make_river_baselines(stream: BenchmarkStream) -> dict[str, Any]:
    """Return untrained instances of river's fastest multi-target configurations."""
    string_columns = sorted({name for x, _ in stream.rows for name, value in x.items() if isinstance(value, str)})
    is_binary = all(isinstance(value, bool) for _, y in stream.rows for value in y.values())

    def add_preprocessing(model: Any) -> Any:
        if string_columns:
            numbers = compose.SelectType(float, bool) | preprocessing.StandardScaler()
            return numbers + (compose.SelectType(str) | preprocessing.OneHotEncoder(drop_zeros=True)) | model
        return model if stream.is_sparse else preprocessing.StandardScaler() | model

    linear = linear_model.LogisticRegression() if is_binary else linear_model.SoftmaxRegression()
    nearest = neighbors.KNNClassifier(5, neighbors.LazySearch(window_size=1000))
    return {
        "linear": add_preprocessing(multioutput.PerOutputClassifier(linear)),
        "trees": multioutput.PerOutputClassifier(
            tree.HoeffdingAdaptiveTreeClassifier(nominal_attributes=string_columns, seed=1)
        ),
        "forest": LabelPowersetClassifier(forest.ARFClassifier(nominal_attributes=string_columns, seed=1)),
        "neighbours": LabelPowersetClassifier(add_preprocessing(nearest)),
    }


def measure_pyagrum_microseconds(network: Network, rows: list[dict[Any, Any]]) -> float:
    """Return the mean time that pyAgrum takes for the most probable explanation of one of `rows`."""
    import pyagrum

    bayes_net = to_pyagrum(network)  # The inference object holds no reference that would keep it alive.
    inference = pyagrum.LazyPropagation(bayes_net)

    def explain_rows() -> None:
        for x in rows:
            inference.setEvidence(x)
            inference.mpe()

    return 1e6 * min(timeit.repeat(explain_rows, number=1, repeat=3)) / len(rows)


def to_pyagrum(network: Network) -> Any:
    import pyagrum

    bayes_net = pyagrum.BayesNet()
    for name, states in network.states.items():
        bayes_net.add(pyagrum.LabelizedVariable(name, "", list(states)))
    for name, parents in network.parents.items():
        for parent in reversed(parents):
            bayes_net.addArc(parent, name)
        bayes_net.cpt(name).fillWith(network.tables[name].ravel().tolist())
    return bayes_net
