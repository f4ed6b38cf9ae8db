import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mbc_stream.native import F64, entry_point
from mbc_stream.native.simd import exp_in_place, log_in_place


@entry_point
def compute_exp(values: F64) -> None:
    exp_in_place(values)


@entry_point
def compute_log(values: F64) -> None:
    log_in_place(values)


@given(st.lists(st.floats(-700, 700), min_size=1, max_size=50))
def test_exp_matches_numpy(values):
    result = np.array(values)
    compute_exp(result)
    np.testing.assert_allclose(result, np.exp(values), rtol=1e-12)


@given(st.lists(st.floats(1e-300, 1e300), min_size=1, max_size=50))
def test_log_matches_numpy(values):
    result = np.array(values)
    compute_log(result)
    np.testing.assert_allclose(result, np.log(values), rtol=1e-13, atol=1e-13)
