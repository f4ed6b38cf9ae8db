"""Runs the example scorer of CONTRIBUTING.md on the row context of a trained model."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from mbc_stream.serialization.state_reader import StateReader
from tests.helpers import make_ticket_rows, train_model
from tests.unit.ensemble.helpers import get_ensemble


@pytest.fixture
def ensemble():
    return get_ensemble(train_model(make_ticket_rows(20)))


@pytest.fixture
def scorer(ensemble, tmp_path):
    guide = (Path(__file__).parents[3] / "CONTRIBUTING.md").read_text("utf-8")
    source = re.search(r"## Adding a base scorer.*?```python\n(.*?)```", guide, re.DOTALL)[1]
    path = tmp_path / "last_label.py"
    path.write_text(source)
    scorer_type = runpy.run_path(str(path))["LastLabelScorer"]
    return ensemble._create_fitted_scorer(scorer_type, sample=None)


def test_example_scorer_favours_last_label(ensemble, scorer):
    context = ensemble.context
    scores = np.full((1, len(context.priors)), np.nan)
    scorer.learn(scorer, context, False)
    scorer.score(scorer, context, scores)
    assert np.flatnonzero(scores[0]).tolist() == (context.class_offsets[:-1] + context.labels).tolist()


def test_declared_field_is_saved_and_loaded(scorer):
    assert scorer.get_state()["last_codes"].tolist() == [-1, -1]
    scorer.set_state(StateReader({"last_codes": np.array([1, 0])}, scorer.name))
    assert scorer.last_codes.tolist() == [1, 0]


def test_code_beyond_class_cardinality_is_rejected(scorer):
    with pytest.raises(ValueError, match="last_codes"):
        scorer.set_state(StateReader({"last_codes": np.array([2, 0])}, scorer.name))
