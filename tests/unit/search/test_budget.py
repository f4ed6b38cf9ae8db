"""The work budget of a search."""

import pytest

from mbc_stream import MBC, datasets, learners
from tests.helpers import build_sample


def learn_with_work_budget(name, **options):
    """Return the arcs that the learner `name` finds in 200 rows of a stream, and the work that it counts."""
    X, Y = datasets.random_network(6, 30, seed=1).sample(200, seed=1)
    sample, _ = build_sample(X, Y)
    return learners.named(name, **options).learn(sample).arcs, sample.work_counter[0]


@pytest.mark.parametrize("name", ["wrapper", "hybrid", "decomposable", "mbc-tree", "pareto", "order-search"])
def test_stream_budget_limits_work_and_result_is_independent_of_n_jobs(name):
    arcs, work = learn_with_work_budget(name, stream_budget=5)
    assert arcs
    assert work < learn_with_work_budget(name, stream_budget=60)[1] * 0.6
    assert learn_with_work_budget(name, stream_budget=5, n_jobs=2) == (arcs, work)


def test_fit_ignores_stream_budget():
    X, Y = datasets.random_network(3, 6, seed=1).sample(400, seed=1)
    assert len({frozenset(MBC(learners.Wrapper(stream_budget=work)).fit(X, Y).arcs) for work in (0, None)}) == 1
