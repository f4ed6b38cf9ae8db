"""The time per row of calls that take whole frames, on 5 classes and 10 features."""

from __future__ import annotations

import gc

from mbc_stream import MBC, datasets, evaluate

from ..markdown_table import TableRows
from ..online_baselines import make_river_baselines, measure_pyagrum_microseconds
from ..streams import BenchmarkStream, run_prequential
from .timing import measure_seconds


def benchmark_batch_calls() -> TableRows:
    source = datasets.DriftingStream(seed=1)
    stream = BenchmarkStream("synthetic", list(source))
    X, Y = source.columns()
    gc.freeze()
    baselines = make_river_baselines(stream).values()
    river_microseconds = min(run_prequential(baseline, stream.rows[:3000]).row_microseconds for baseline in baselines)
    pyagrum_microseconds = measure_pyagrum_microseconds(source.networks[-1], [x for x, _ in stream.rows[-1000:]])
    for discriminative in (True, False):
        models = [MBC(discriminative=discriminative) for _ in range(3)]
        train_seconds = min(measure_seconds(evaluate.test_then_train, model, X, Y) for model in models)
        predict_seconds = min(measure_seconds(model.predict_many, X) for model in models)
        for call_name, seconds, baseline_name, baseline_microseconds in (
            ("test_then_train", train_seconds, "river", river_microseconds),
            ("predict_many", predict_seconds, "pyAgrum", pyagrum_microseconds),
        ):
            microseconds = 1e6 * seconds / len(source)
            yield {
                "discriminative": discriminative,
                "call": call_name,
                "µs": microseconds,
                "baseline": baseline_name,
                "baseline µs": baseline_microseconds,
                "speed-up": baseline_microseconds / microseconds,
            }
