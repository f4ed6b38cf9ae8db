"""The learners of docs/writing-a-learner.md, as a user who copied them into a module would have them."""

import doctest
import io
import sys
import types
from pathlib import Path

import pytest

from mbc_stream import MBC
from tests.helpers import make_ticket_rows, run_prequential, serialize_model, to_columns

DOC_PATH = Path(__file__).parents[3] / "docs/writing-a-learner.md"


@pytest.fixture(params=["FirstClass", "ScoreThenMeasure", "WithDifference"])
def learner(request, monkeypatch):
    module = types.ModuleType("my_learners")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for example in doctest.DocTestParser().get_examples(DOC_PATH.read_text("utf-8")):
        if example.source.startswith(("import ", "from ", "class ", "@")):
            exec(example.source, vars(module))
    return getattr(module, request.param)()


@pytest.mark.parametrize("is_fitted", [False, True])
def test_custom_learner_adapts_to_drift_and_continues_after_loading(learner, is_fitted):
    model = MBC(learner, discriminative=False)
    if is_fitted:
        model.fit(*to_columns(make_ticket_rows(600)))
    else:
        run_prequential(model, make_ticket_rows(600))
    loaded = MBC.load(io.BytesIO(serialize_model(model)))

    drifted_rows = [(x, y | {"queue": "billing" if x["flag"] else "support"}) for x, y in make_ticket_rows(900, seed=1)]
    predictions = run_prequential(model, drifted_rows)
    assert model.drifts
    assert [prediction["queue"] for prediction in predictions[-100:]] == [y["queue"] for _, y in drifted_rows[-100:]]
    assert run_prequential(loaded, drifted_rows) == predictions
    assert type(loaded.learner) is type(learner)
    assert vars(loaded.learner) == vars(learner)
