"""The structure scores against their definitions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbc_stream.search.scores import StructureScore
from tests.helpers import build_sample
from tests.unit.learners.oracles import compute_score, sample_frames

X, Y = sample_frames(0, row_count=600)
SAMPLE, NAMES = build_sample(X.to_dict("list"), Y.to_dict("list"))
TABLE = X.join(Y)


@given(
    st.permutations(list(TABLE)), st.integers(0, 4), st.sampled_from(["jeffreys", "k2", "bdeu", "bic", "likelihood"])
)
def test_score_equals_its_definition(order, parent_count, score_name):
    child, *parents = order[: parent_count + 1]
    actual = StructureScore(SAMPLE, score_name, 5.0).score_parent_sets(
        NAMES.index(child), [[*map(NAMES.index, parents), -1]]
    )
    assert actual[0] == pytest.approx(compute_score(TABLE, child, parents, score_name), abs=1e-6)
