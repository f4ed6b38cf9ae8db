"""The cost of local and global adaptation, and the accuracy gained by recalling recurring concepts."""

from __future__ import annotations

from typing import Any

import numpy as np

from mbc_stream import MBC, datasets, evaluate
from mbc_stream.learners import Hiton

from ..markdown_table import TableRows
from .timing import measure_seconds

DRIFT_COUNT = 5
REPEAT_COUNT = 5


def benchmark_adaptation() -> TableRows:
    """Time alarm handling and re-learning with 20 classes and 200 features. Each drift changes 5% of the nodes."""
    X, Y = datasets.DriftingStream(classes=20, features=200, concepts=DRIFT_COUNT + 1, changed=0.05, seed=1).columns()
    for mode, relearn_method in (("local", "_relearn_drifted_nodes"), ("global", "_relearn_all_nodes")):
        total_seconds = []
        for _ in range(REPEAT_COUNT):
            model = MBC(adaptation=mode)
            call_seconds: list[float] = []
            _instrument_method(model, "handle_alarm", call_seconds)
            _instrument_method(model, relearn_method, call_seconds)
            model.learn_many(X, Y)
            total_seconds.append(sum(call_seconds))
        yield {"adaptation": mode, "events": model.drift_count, "ms per drift": 1e3 * min(total_seconds) / DRIFT_COUNT}


def benchmark_recurring_concepts() -> TableRows:
    """Compare a stream that alternates between two concepts with one whose 12 concepts are all new."""
    for concept_length in (500, 2000, 5000):
        yield {
            "rows per concept": concept_length,
            "recurring, without recall": _measure_accuracy(_HitonWithoutRecall(), "recurring", concept_length),
            "recurring, with recall": _measure_accuracy(Hiton(), "recurring", concept_length),
            "all new, without recall": _measure_accuracy(_HitonWithoutRecall(), "abrupt", concept_length),
            "all new, with recall": _measure_accuracy(Hiton(), "abrupt", concept_length),
        }


class _HitonWithoutRecall(Hiton):
    supports_local_relearning = False


def _instrument_method(model: MBC, name: str, call_seconds: list[float]) -> None:
    """Append to `call_seconds` the duration of each call of the adaptation method `name`, from the first drift on."""
    adaptation = model._model_state.adaptation
    method = getattr(adaptation, name)

    def call_timed(*arguments: Any) -> None:
        seconds = measure_seconds(method, *arguments)
        if model.drift_count:
            call_seconds.append(seconds)

    setattr(adaptation, name, call_timed)


def _measure_accuracy(learner: Hiton, drift: Any, concept_length: int) -> float:
    """Return the global accuracy, averaged over four seeds."""
    accuracies = []
    for seed in range(4):
        stream = datasets.DriftingStream(concepts=12, length=concept_length, changed=0.4, drift=drift, seed=seed)
        outcome = evaluate.test_then_train(MBC(learner), *stream.columns())
        accuracies.append((outcome.guesses == outcome.truths).all(axis=1).mean())
    return float(np.mean(accuracies))
