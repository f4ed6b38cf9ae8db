"""The limits of a full bridge."""

import pytest

from mbc_stream import learners
from tests.unit.learners.oracles import learn_network, sample_frames

X, Y = sample_frames(0, row_count=600)


def test_full_bridge_accepts_14_classes_and_rejects_30():
    X, Y = sample_frames(0, 30, 3, 200, class_values=2)
    assert len(learn_network(learners.NaiveBayes(), X, Y.iloc[:, :14]).arcs) == 14 * 3
    with pytest.raises(ValueError, match="30 classes"):
        learn_network(learners.NaiveBayes(), X, Y)


@pytest.mark.parametrize("option", ["max_clique", "max_parents", "max_clique_cells", "max_table"])
def test_full_bridge_error_names_the_exceeded_limit(option):
    with pytest.raises(ValueError, match=rf"exceeds? {option}=3\."):
        learn_network(learners.NaiveBayes(**{option: 3}), X, Y)
