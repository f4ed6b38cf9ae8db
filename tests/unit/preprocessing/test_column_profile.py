import numpy as np
import pytest

from mbc_stream.preprocessing.column_profile import is_id_column, is_monotonic_sequence


@pytest.mark.parametrize(
    ("value_count", "distinct_count", "expected"),
    [(100, 100, True), (100, 81, True), (100, 80, False), (16, 16, False)],
)
def test_id_column_needs_many_values_that_are_mostly_distinct(value_count, distinct_count, expected):
    assert is_id_column(value_count, distinct_count) == expected


def test_monotonic_sequence_may_have_either_direction_ties_and_nan():
    increasing = np.arange(100.0)
    with_nan = np.where(increasing % 7 == 0, np.nan, increasing)
    assert is_monotonic_sequence(np.array([increasing, -increasing, increasing // 10, with_nan])).all()


def test_constant_periodic_and_random_sequences_are_not_monotonic():
    sequences = np.array([np.zeros(100), np.arange(100) % 10, np.random.default_rng(0).random(100)])
    assert not is_monotonic_sequence(sequences).any()


def test_margin_excludes_a_short_monotonic_sequence():
    assert is_monotonic_sequence(np.arange(20))
    assert not is_monotonic_sequence(np.arange(20), margin=8)
