"""Validation of required and forbidden arcs."""

import pytest

from mbc_stream import MBC, learners
from tests.unit.learners.oracles import sample_frames

X, Y = sample_frames(0, row_count=600)


@pytest.mark.parametrize(
    ("options", "message_pattern"),
    [
        ({"required": [("x0", "c0")]}, "x0"),
        ({"required": [("c0", "c1"), ("c1", "c0")]}, "cycle"),
        ({"required": [("c0", "c1")], "forbidden": [("c0", "c1")]}, "both required and forbidden"),
        ({"forbidden": [("c0", "x9")]}, "x9"),
        ({"required": ("c0", "c1")}, "pairs"),
    ],
)
def test_invalid_arc_constraints_are_rejected(options, message_pattern):
    with pytest.raises(ValueError, match=message_pattern):
        MBC(learners.Filter(**options)).fit(X, Y)
