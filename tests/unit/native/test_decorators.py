import numpy as np
import pytest

from mbc_stream.native import F64, I32, F64x2, entry_point, kernel


@kernel
def get_element(values: F64, index: int) -> float:
    return values[index]


@entry_point
def read_element(values: F64, index: int) -> float:
    return get_element(values, index)


def test_compiled_kernel_returns_the_same_as_its_python_function():
    values = np.array([1.0, 2.0])
    assert read_element(values, 1) == get_element(values, 1) == 2.0


@pytest.mark.parametrize("index", [2, -1])
def test_index_out_of_bounds_raises(index):
    with pytest.raises(IndexError):
        read_element(np.array([1.0, 2.0]), index)


@kernel
def assign_cell(table: F64x2, indices: I32) -> None:
    table[indices[0], indices[1]] = table[indices[2], indices[3]]


@entry_point
def copy_cell(table: F64x2, indices: I32) -> None:
    assign_cell(table, indices)


def test_two_dimensional_access_equals_that_of_numpy():
    table = np.arange(6.0).reshape(2, 3)
    copy_cell(table, np.array([0, 2, 1, 1], np.int32))
    assert table.tolist() == [[0, 1, 4], [3, 4, 5]]


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("index", [3, -1])
def test_each_axis_of_a_load_and_of_a_store_is_checked(axis, index):
    indices = np.zeros(4, np.int32)
    indices[axis] = index
    with pytest.raises(IndexError):
        copy_cell(np.zeros((3, 3)), indices)
