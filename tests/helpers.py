"""Streams and brute-force oracles that several tests share."""

import io
import itertools
import math
import os
import random

import numpy as np
import pytest

from mbc_stream import MBC
from mbc_stream.serialization.archive import save_state


def train_model(rows, **options):
    model = MBC(**options)
    for x, y in rows:
        model.learn_one(x, y)
    return model


def run_prequential(model, rows):
    """Predict and then learn each row, and return the predictions."""
    predictions = []
    for x, y in rows:
        predictions.append(model.predict_one(x))
        model.learn_one(x, y)
    return predictions


def compute_accuracy(predictions, rows):
    return np.mean([prediction == y for prediction, (_, y) in zip(predictions, rows, strict=True)])


def serialize_model(model):
    file = io.BytesIO()
    model.save(file)
    return file.getvalue()


def serialize_learned_state(model):
    """Serialize `model` without its events, times and stream rows, which depend on whether a daemon has fed it."""
    state = model.__getstate__()
    sections = {name: state["model"][name] for name in ("data", "lag", "network", "layer", "monitor")}
    del sections["data"]["window"]["stream_shifts"]
    file = io.BytesIO()
    save_state({"options": state["options"], "model": sections}, file)
    return file.getvalue()


def make_ticket_rows(count, seed=0):
    """Return rows in which the topic determines the queue, the minutes the urgency, and the rest is noise."""
    rng = random.Random(seed)
    rows = []
    for _ in range(count):
        topic = rng.choice(["invoice", "crash", "login"])
        minutes = rng.uniform(1, 100)
        x = {"topic": topic, "minutes": minutes, "noise": rng.gauss(0, 1), "flag": rng.random() < 0.5}
        rows.append((x, {"queue": "billing" if topic == "invoice" else "support", "urgent": minutes > 60}))
    return rows


def to_columns(rows):
    return tuple({name: [row[side].get(name) for row in rows] for name in rows[0][side]} for side in (0, 1))


def build_sample(X, Y):
    """Return the sample that a learner would get for these columns, and the variable names."""
    row_count = len(next(iter(Y.values())))
    model_state = MBC(window=max(row_count, 10), discriminative=False).fit(X, Y)._model_state
    return model_state.training_data.build_sample(
        model_state.network_model.start_rows
    ), model_state.training_data.schema.names


def enumerate_posterior(network, x):
    """Return the probability of each class vector given `x`, by enumerating the joint distribution."""
    names = list(network.states)
    totals = {}
    choices = [
        [network.states[name].index(x[name])] if x.get(name) is not None else range(len(network.states[name]))
        for name in names
    ]
    for combination in itertools.product(*choices):
        state = dict(zip(names, combination, strict=True))
        vector = tuple(network.states[name][state[name]] for name in network.classes)
        terms = (
            network.tables[name][(*(state[parent] for parent in network.parents[name]), state[name])] for name in names
        )
        totals[vector] = totals.get(vector, 0) + math.prod(terms)
    return {vector: total / sum(totals.values()) for vector, total in totals.items()}


def require_tools(missing):
    """Skip the test if any programs are `missing`, or fail it if they are required, as in CI."""
    if missing:
        (pytest.fail if os.environ.get("MBC_REQUIRE_TOOLS") else pytest.skip)(f"Needs {' and '.join(missing)}.")
