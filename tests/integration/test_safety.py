"""No input corrupts memory, and threads may share a model."""

import collections
import concurrent.futures
import gc
import io
import pickle
import sys

import numpy as np
import pytest

from mbc_stream import MBC, datasets, evaluate, learners
from mbc_stream.native import Struct, entry_point, kernel
from mbc_stream.native.cpython import list_get
from mbc_stream.native.simd import BITSET_BLOCK_WORDS, LANE_COUNT, count_common_bits, mask_greater_equal
from mbc_stream.preprocessing import schema, sliding_window
from tests.helpers import make_ticket_rows, run_prequential, serialize_model, to_columns, train_model


@kernel
def get_element(values, index):
    return values[index]


@entry_point
def access_memory(access_type, index, values, sets, items):
    if access_type == 0:
        return values[index]
    if access_type == 1:
        return get_element(values, index)
    if access_type == 2:
        return mask_greater_equal(values, index, values[0])
    if access_type == 3:
        return count_common_bits(sets, 0, 0, index, 0)
    return list_get(items, index)


@pytest.mark.parametrize(
    ("access_type", "last_valid_index"), [(0, LANE_COUNT - 1), (1, LANE_COUNT - 1), (2, 0), (3, 1), (4, 0)]
)
def test_out_of_bounds_access_raises_index_error(access_type, last_valid_index):
    items = ["only"]
    arguments = np.zeros(LANE_COUNT, np.int32), np.zeros((2, BITSET_BLOCK_WORDS), np.int64), id(items)
    access_memory(access_type, last_valid_index, *arguments)
    for index in (last_valid_index + 1, -1000):
        with pytest.raises(IndexError):
            access_memory(access_type, index, *arguments)


@pytest.mark.parametrize("learner", [None, learners.Filter(), learners.HillClimb()], ids=repr)
def test_high_cardinality_class_is_predicted_from_high_cardinality_feature(learner):
    articles = np.random.default_rng(1).integers(0, 240, 6000)
    model = MBC(learner).fit({"article": articles.astype(str)}, {"aisle": articles % 120})
    assert [model.predict_one({"article": str(article)})["aisle"] for article in (7, 130)] == [7, 10]


def test_key_that_clears_its_row_during_hashing_does_not_crash():
    row = {}

    class RowClearingKey:
        def __hash__(self):
            row.clear()
            return 1

    model = train_model(make_ticket_rows(100))
    row[RowClearingKey()] = 1.5
    row.update(minutes=float(len(row)), topic="crash")
    assert model.predict_one(row) == model.predict_one({})


def test_concurrent_threads_get_single_thread_results():
    rows = list(datasets.DriftingStream(concepts=3, length=700, seed=2))
    shared_model = MBC(window=300)
    X = to_columns(rows[:20])[0]

    def run_queries(model):
        return [(model.forecast_one(x), model.most_probable(x, 2)) for x, _ in rows[:60]]

    def predict_and_serialize():
        for _ in range(10):
            shared_model.predict_many(X)
            assert (
                MBC.load(io.BytesIO(serialize_model(shared_model))).rows
                <= pickle.loads(pickle.dumps(shared_model)).rows
            )

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            jobs = [
                pool.submit(run_prequential, shared_model, rows),
                pool.submit(predict_and_serialize),
                pool.submit(run_queries, shared_model),
            ]
            predictions, *_ = [job.result() for job in jobs]
            query_results = list(pool.map(run_queries, [shared_model] * 4))
    finally:
        sys.setswitchinterval(interval)
    single_thread_model = MBC(window=300)
    assert predictions == run_prequential(single_thread_model, rows)
    assert query_results == [run_queries(single_thread_model)] * 4


def test_no_reference_leaks():
    name, topic, queue, amount = "".join("name"), "".join("topic"), "".join("queue"), "".join("12.5")
    model = MBC(window=50)

    def run_workload(row_count):
        for i in range(row_count):
            x = {name: topic, "amount": amount if i % 2 else 3.5, "odd": np.float16(i % 3), "none": None}
            model.learn_one(x, {"class": queue, "flag": i % 2 == 0})
            model.forecast_one(x | {"amount": "unreadable"})
            with pytest.raises(TypeError):
                model.learn_one(x | {"list": [topic]}, {"class": queue})
        evaluate.test_then_train(model, {name: [topic] * row_count}, {"class": [queue] * row_count})
        gc.collect()
        return [sys.getrefcount(value) for value in (name, topic, queue, amount)], sys.getallocatedblocks()

    run_workload(500)
    references, blocks = run_workload(500)
    later_references, later_blocks = run_workload(1500)
    assert later_references == references
    assert later_blocks - blocks < 700


@pytest.mark.parametrize("options", [{}, {"lag": 1}, {"adaptation": "global"}, {"loss": "hamming"}])
def test_deleted_model_is_freed_without_garbage_collector(options):
    """A daemon with many keys relies on this, to stay within its memory."""
    rows = list(datasets.Tickets(concepts=2, length=600))

    def use_and_drop():
        model = MBC(**options)
        for x, y in rows:
            model.watch_one(x)
            model.forecast_one(x)
            model.learn_one(x, y)
        model.explain_one(x)
        assert model.columns
        model.save(file := io.BytesIO())
        MBC.load(io.BytesIO(file.getvalue())).predict_one(x)

    def count_live_structs():
        return collections.Counter(type(instance) for instance in gc.get_objects() if Struct in type(instance).__mro__)

    gc.collect()
    gc.disable()
    try:
        before = count_live_structs()
        use_and_drop()
        assert count_live_structs() == before
    finally:
        gc.enable()


@pytest.mark.parametrize("uses_fit", [False, True])
def test_wide_rows_are_evicted_early_with_warning(uses_fit, monkeypatch, caplog):
    monkeypatch.setattr(sliding_window, "MAX_ENTRIES", 2000)
    monkeypatch.setattr(sliding_window, "MAX_ENTRIES_PER_ROW", 1)
    X = np.random.default_rng(0).normal(size=(1500, 19))
    rows = [(dict(enumerate(x)), {"y0": x[0] > 0}) for x in X.tolist()]
    model = MBC(window=400)
    (model.fit if uses_fit else model.learn_many)(X[:300], X[:300, 0] > 0)
    loaded_model = MBC.load(io.BytesIO(serialize_model(model)))
    predictions = run_prequential(model, rows[300:])
    assert "holds 100 of them, not 400" in caplog.text
    assert predictions == run_prequential(loaded_model, rows[300:])
    assert np.mean([prediction == y for prediction, (_, y) in zip(predictions, rows[300:], strict=True)]) > 0.9


def test_too_many_distinct_keys_are_rejected(monkeypatch):
    monkeypatch.setattr(schema, "MAX_FEATURES", 10)
    model = train_model(({f"key{i}": 1}, {"c": 1}) for i in range(10))
    with pytest.raises(ValueError, match="smaller window"):
        model.learn_one({"one more": 1}, {"c": 1})
    model.learn_one({"key3": 1}, {"c": 2})
    assert model.rows == 11
