import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbc_stream import MBC, evaluate
from tests.helpers import make_ticket_rows, to_columns


@given(st.integers(5, 80), st.integers(2, 5), st.sampled_from(["iterative", "vector", "none"]))
def test_folds_are_even_and_test_each_row_once(row_count, folds, stratify):
    Y = np.random.default_rng(row_count).choice(["a", "b", "c", None], (row_count, 3))
    splits = evaluate.k_fold(Y, folds, stratify)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(row_count))
    assert all(sorted([*train, *test]) == list(range(row_count)) for train, test in splits)
    assert np.ptp([len(test) for _, test in splits]) <= 1
    assert len(evaluate.hold_out(Y, 0.2, stratify)[1]) == round(0.2 * row_count)


def test_vector_stratification_balances_each_vector():
    Y = np.random.default_rng(0).choice(3, (500, 2), p=[0.8, 0.15, 0.05])
    counts = [np.bincount(Y[test] @ [3, 1], minlength=9) for _, test in evaluate.k_fold(Y, 5, "vector")]
    assert np.ptp(counts, axis=0).max() <= 1


def test_iterative_folds_balance_values_where_vectors_are_unique():
    Y = np.random.default_rng(0).choice(4, (600, 30), p=[0.6, 0.3, 0.08, 0.02])

    def compute_imbalance(stratify):
        counts = [[(Y[test] == value).sum(axis=0) for value in range(4)] for _, test in evaluate.k_fold(Y, 5, stratify)]
        return np.std(counts, axis=0).mean(axis=1)

    assert (compute_imbalance("iterative") < [0.8, 0.8, 0.4, 0.4] * compute_imbalance("vector")).all()


@pytest.mark.parametrize("table_type", [dict, pd.DataFrame, pl.DataFrame, lambda table: pd.DataFrame(table).to_numpy()])
def test_cross_validation_equals_a_loop_over_the_folds(table_type):
    rows = make_ticket_rows(120)
    X, Y = to_columns(rows)
    scores = evaluate.cross_validate(
        MBC(discriminative=False), table_type(X), table_type(Y), ["global_accuracy", "macro_auc"], 3
    )
    for (train, test), accuracy in zip(evaluate.k_fold(Y, 3), scores["global_accuracy"], strict=True):
        model = MBC(discriminative=False).fit(*to_columns([rows[i] for i in train]))
        assert accuracy == pytest.approx(np.mean([model.predict_one(rows[i][0]) == rows[i][1] for i in test]))
    assert min(scores["macro_auc"]) > 0.9
