"""Incremental cross-validation against models that are fitted from scratch."""

import numpy as np
import pandas as pd
import pytest

from mbc_stream import MBC, evaluate, learners
from mbc_stream.search.budget import SearchBudget
from mbc_stream.search.graph import Graph
from mbc_stream.search.holdout import Holdout
from tests.helpers import build_sample
from tests.unit.learners.oracles import sample_frames

X, Y = sample_frames(0, row_count=600)
SAMPLE, NAMES = build_sample(X.to_dict("list"), Y.to_dict("list"))


@pytest.mark.parametrize("measure", ["global_accuracy", "mean_accuracy", "mean_brier"])
def test_holdout_score_equals_cross_validation_on_the_same_folds(measure):
    arcs = [("c0", "c1"), ("c0", "x0"), ("c2", "x0"), ("c3", "x1"), ("x0", "x1"), ("c1", "x2")]
    learner = learners.Filter(required=arcs, time_budget=0)
    graph = Graph(learner, SAMPLE, SearchBudget("", SAMPLE, None))
    holdout = Holdout(graph, measure)
    holdout.set_baseline(graph.create_empty().families | {NAMES.index("x0"): (NAMES.index("c3"),)})
    result = holdout.evaluate_changes(graph.families, holdout.best_result)  # an incremental update
    actual = holdout.measure.score_batch(
        holdout.prediction_batch._replace(y_pred=result.predictions, marginals=result.marginals)
    )
    rows = pd.DataFrame(SAMPLE.states.T, columns=NAMES).astype(str)
    model = MBC(learner, discriminative=False)
    expected = evaluate.cross_validate(model, rows[list(X)], rows[list(Y)], [measure], holdout.folds)[measure]
    assert actual == pytest.approx(np.mean(expected), abs=1e-5)
