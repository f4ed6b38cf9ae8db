"""Parallel searches against sequential ones."""

import joblib
import pytest

from mbc_stream import learners
from tests.unit.learners.oracles import learn_network, sample_frames

X, Y = sample_frames(0, row_count=600)


def test_dask_cluster_gives_the_same_arcs_as_sequential_search():
    from dask.distributed import Client, get_task_stream

    genetic = ["pareto:population=6,generations=1", "genetic-pca:population=6,generations=1"]
    texts = ["order-search", *genetic, "decomposable", "cfs", "mbc-tree:max_depth=1"]
    client = Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
    with client, joblib.parallel_config("dask"):
        for text in texts:
            with get_task_stream() as tasks:
                distributed_network = learn_network(learners.named(text, n_jobs=2), X, Y)
            with joblib.parallel_config("sequential"):
                assert distributed_network.arcs == learn_network(learners.named(text), X, Y).arcs
            assert tasks.data


@pytest.mark.parametrize(
    ("text", "row_count"),
    [
        ("order-search:restarts=5", 3000),
        ("cfs", 3000),
        ("decomposable", 400),
        ("pareto:population=8,generations=2", 400),
    ],
)
def test_threads_give_the_same_arcs_as_sequential_search(text, row_count):
    X, Y = sample_frames(1, 5, 30, row_count)
    with joblib.parallel_config("threading"):
        assert (
            learn_network(learners.named(text, n_jobs=4), X, Y).arcs == learn_network(learners.named(text), X, Y).arcs
        )
