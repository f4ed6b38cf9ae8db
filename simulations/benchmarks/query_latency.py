"""The latency of single-row queries, and the overhead of measures, on 5 classes and 10 features."""

from __future__ import annotations

import gc
import time
import timeit
from collections.abc import Iterator
from typing import Any

import river.metrics

from mbc_stream import MBC, datasets, metrics

from .. import online_baselines


def benchmark_queries() -> Iterator[dict[str, Any]]:
    stream = datasets.DriftingStream(concepts=1, seed=1)
    network = stream.networks[0]
    rows = list(stream)[:1000]
    costs = {"c0": {"v0": {"v1": 5}}}
    pyagrum_microseconds = online_baselines.measure_pyagrum_microseconds(network, [x for x, _ in rows])
    model_factories = {
        "true network, µs": lambda **options: MBC(network=network, discriminative=False, **options),
        "learned network with the ensemble, µs": lambda **options: MBC(**options).fit(*stream.columns()),
    }
    calls = {
        "predict_one": lambda model, x, y: model.predict_one(x),
        "predict_one, with costs": lambda model, x, y: model.predict_one(x),
        "predict_one, one class given": lambda model, x, y: model.predict_one(x, given={"c0": y["c0"]}),
        "most_probable, k=3": lambda model, x, y: model.most_probable(x, 3),
        "probability_one": MBC.probability_one,
        "log_likelihood_one": MBC.log_likelihood_one,
        "explain_one": lambda model, x, y: model.explain_one(x),
    }
    for name, call in calls.items():
        table_row: dict[str, Any] = {"call": name}
        for header, create in model_factories.items():
            model = create(loss=costs) if "costs" in name else create()
            seconds = timeit.repeat(lambda c=call, m=model: [c(m, x, y) for x, y in rows], number=1, repeat=5)
            table_row[header] = 1e6 * min(seconds) / len(rows)
        yield table_row
    yield {"call": "pyAgrum's MPE"} | dict(zip(model_factories, (pyagrum_microseconds, float("nan")), strict=True))


def benchmark_metrics() -> Iterator[dict[str, Any]]:
    rows = list(datasets.DriftingStream(seed=1))
    gc.freeze()
    choices = {
        "none": list,
        "global and mean accuracy": lambda: [metrics.GlobalAccuracy(), metrics.MeanAccuracy()],
        "river's ExactMatch and MacroAverage(Accuracy)": lambda: [
            river.metrics.multioutput.ExactMatch(),
            river.metrics.multioutput.MacroAverage(river.metrics.Accuracy()),
        ],
    }
    runs = [[_measure_row_microseconds(rows, create()) for create in choices.values()] for _ in range(7)]
    min_microseconds = [min(samples) for samples in zip(*runs, strict=True)]
    for name, microseconds in zip(choices, min_microseconds, strict=True):
        yield {
            "measures": name,
            "µs per row": microseconds,
            "overhead": f"{microseconds / min_microseconds[0] - 1:.0%}",
        }


def _measure_row_microseconds(rows: list[Any], measures: list[Any]) -> float:
    model = MBC()
    start_time = time.perf_counter()
    for x, y in rows:
        if prediction := model.predict_one(x):
            for measure in measures:
                measure.update(y, prediction)
        model.learn_one(x, y)
    for measure in measures:
        measure.get()
    return 1e6 * (time.perf_counter() - start_time) / len(rows)
