"""Parsing and validation of learner options."""

import types
from typing import Literal

import numpy as np
import pytest

from mbc_stream import learners
from mbc_stream.learners.option_validation import check_options


@pytest.mark.parametrize(
    ("text", "message_pattern"),
    [
        ("tree", "learner"),
        ("filter:depth=2", "option of filter"),
        ("filter:score=aic", "score must be one of"),
        ("order-search:restarts=-1", "restarts must be an integer"),
        ("polytrees:alpha=2", "alpha must be a number"),
        ("wrapper:measure=global_brier", "measure must be"),
        ("branch-and-bound:feature_forest=2", "True or False"),
    ],
)
def test_invalid_name_or_option_is_rejected(text, message_pattern):
    with pytest.raises(ValueError, match=message_pattern):
        learners.named(text)


@pytest.mark.parametrize(
    ("annotation", "valid_value", "invalid_value"),
    [
        (int, np.int64(9), 2.0),
        (int, 0, None),
        (int | None, None, 10),
        (float, 3, float("nan")),
        (bool, False, 0),
        (Literal["a", "b"] | None, None, "c"),
    ],
)
def test_option_is_checked_against_its_annotation(annotation, valid_value, invalid_value):
    annotations = {"option": annotation, "other": dict[str, int]}
    bounds = {"option": (0, 9)}
    check_options(types.SimpleNamespace(option=valid_value, other={}), annotations, bounds)
    with pytest.raises(ValueError, match=f"option must be .*, not {invalid_value!r}"):
        check_options(types.SimpleNamespace(option=invalid_value, other={}), annotations, bounds)


def test_options_are_parsed_from_the_name():
    learner = learners.named("Order_Search: max-treewidth=2, time_budget=1.5")
    assert (type(learner), learner.max_treewidth, learner.time_budget) == (learners.OrderSearch, 2, 1.5)
