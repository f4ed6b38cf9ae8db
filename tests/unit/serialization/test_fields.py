import numpy as np
import pytest

from mbc_stream.native import F64, I32, U8, F64x2, Struct
from mbc_stream.serialization.fields import Stateful, field
from mbc_stream.serialization.state_reader import StateReader


class Example(Struct, Stateful):
    weights: F64 = field("variables", fill=1, key="w", low=0)
    cuts: F64x2 = field("variables", 3, fill=np.nan, key="cuts", allows_nan=True)
    counts: U8 = field("classes", key="counts")
    slots: I32 = field(None, key="slots", low=-1, high="slot_limit")
    scratch: F64 = field("variables")
    rate: float = field(fill=0.5, key="rate", low=0, high=1)
    row: int = field(fill=7, key="row")


def make_example():
    example = Example()
    example.grow_fields(variables=2, classes=1)
    return example


def load_example(**replacements):
    example = make_example()
    example.load_fields(StateReader(make_example().get_state() | replacements, "example"), slot_limit=4)
    return example


def test_scalars_start_at_their_fill_value():
    assert (Example().rate, Example().row) == (0.5, 7)


def test_growth_keeps_old_values_and_other_dimensions():
    example = make_example()
    example.weights[:] = [5, 6]
    example.grow_fields(variables=3)
    assert example.weights.tolist() == [5, 6, 1]
    assert (example.cuts.shape, example.scratch.shape, example.counts.shape) == ((3, 3), (3,), (1,))


def test_reset_restores_the_fill_value_along_one_dimension():
    example = make_example()
    example.weights[:] = 5
    example.counts[:] = 5
    example.reset_fields("variables", [0])
    assert example.weights.tolist() == [1, 5]
    assert example.counts.tolist() == [5]


def test_state_holds_only_the_fields_with_a_key():
    assert list(make_example().get_state()) == ["w", "cuts", "counts", "slots", "rate", "row"]


def test_valid_state_is_loaded():
    example = load_example(w=np.array([2.0, 3.0]), slots=np.array([-1, 4, 0]), rate=0.25)
    assert (example.weights.tolist(), example.slots.tolist(), example.rate) == ([2, 3], [-1, 4, 0], 0.25)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("w", np.ones(3)),
        ("w", np.array([1.0, -1.0])),
        ("w", np.array([1.0, np.nan])),
        ("w", np.array([1, 2])),
        ("counts", np.array([256])),
        ("slots", np.array([5])),
        ("rate", 1.5),
        ("row", -1),
        ("row", "7"),
    ],
)
def test_invalid_value_is_rejected_by_key(key, value):
    with pytest.raises(ValueError, match=f"'{key}'"):
        load_example(**{key: value})


def test_expanding_inserts_the_fill_value_along_the_last_axis():
    class Table(Struct, Stateful):
        totals: F64 = field("values", fill=9)
        counts: F64x2 = field(2, "values")

    table = Table()
    table.totals = [1, 2]
    table.counts = [[1, 2], [3, 4]]
    table.expand_fields("values", np.array([True, False, True, False]))
    assert table.totals.tolist() == [1, 9, 2, 9]
    assert table.counts.tolist() == [[1, 0, 2, 0], [3, 0, 4, 0]]
