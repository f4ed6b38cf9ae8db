"""The inner loops of inference, which run over small arrays for every row.

A bounds check on each access would make them 50% slower, so each loop checks its range once, before it starts. An index
that a loop reads from an array is still checked at each step.
"""

from __future__ import annotations

from ..native import F64, U32, inline, require, unchecked


@inline
def fill_array(values: F64, value: float) -> None:
    for i in range(len(values)):
        values[i] = value


@inline
def argmax(values: F64) -> int:
    """Return the index of the largest of `values`. Ties go to the lowest index."""
    best_index = 0
    for i in range(1, len(values)):
        if values[i] > values[best_index]:
            best_index = i
    return best_index


@inline
def invert_in_place(values: F64) -> None:
    """Replace each of `values` by its reciprocal."""
    for i in range(len(values)):
        values[i] = 1 / values[i]


@unchecked
def copy_into(target: F64, source: F64) -> None:
    """Copy all of `source` to the start of `target`."""
    require(len(source) <= len(target))  # This covers the loop.
    for i in range(len(source)):
        target[i] = source[i]


# A clique's table has one block for each value of its class. The next four kernels combine each block, elementwise,
# with an array of the block's length.


@unchecked
def max_across_blocks(maxima: F64, table: F64) -> None:
    require(len(maxima) > 0)  # With the condition of the `while`, this covers the loops.
    start = 0
    while start + len(maxima) <= len(table):
        for i in range(len(maxima)):
            # Unlike `max`, this form is vectorised.
            maxima[i] = table[start + i] if table[start + i] > maxima[i] else maxima[i]
        start += len(maxima)


@unchecked
def sum_across_blocks(sums: F64, table: F64) -> None:
    require(len(sums) > 0)  # With the condition of the `while`, this covers the loops.
    start = 0
    while start + len(sums) <= len(table):
        for i in range(len(sums)):
            sums[i] += table[start + i]
        start += len(sums)


@unchecked
def subtract_from_blocks(table: F64, terms: F64) -> None:
    require(len(terms) > 0)  # With the condition of the `while`, this covers the loops.
    start = 0
    while start + len(terms) <= len(table):
        for i in range(len(terms)):
            table[start + i] -= terms[i]
        start += len(terms)


@unchecked
def scale_blocks(products: F64, table: F64, scales: F64) -> None:
    # With the condition of the `while`, this covers the loops.
    require(len(scales) > 0 and len(table) <= len(products))
    start = 0
    while start + len(scales) <= len(table):
        for i in range(len(scales)):
            products[start + i] = table[start + i] * scales[i]
        start += len(scales)


@unchecked
def fill_blocks(table: F64, values: F64, width: int) -> None:
    """Fill block `i` of `table`, which has `width` cells, with `values[i]`."""
    require(width >= 0 and len(values) * width <= len(table))  # This covers the loops.
    for block in range(len(values)):
        value = values[block]
        for i in range(block * width, (block + 1) * width):
            table[i] = value


@unchecked
def sum_within_blocks(sums: F64, table: F64, width: int) -> None:
    """Set `sums[i]` to the sum of block `i` of `table`, which has `width` cells."""
    require(width >= 0 and len(sums) * width <= len(table))  # This covers the loops.
    for block in range(len(sums)):
        total = 0.0
        for i in range(block * width, (block + 1) * width):
            total += table[i]
        sums[block] = total


@unchecked
def add_indexed(totals: F64, total_cells: U32, terms: F64, term_cells: U32, start: int, stop: int) -> None:
    """Compute `totals[total_cells[i]] += terms[term_cells[i]]` for `i` in `range(start, stop)`."""
    require(start >= 0 and stop <= min(len(total_cells), len(term_cells)))  # This covers `i`.
    for i in range(start, stop):
        total_cell = total_cells[i]
        term_cell = term_cells[i]
        require(total_cell < len(totals) and term_cell < len(terms))
        totals[total_cell] += terms[term_cell]


@unchecked
def multiply_indexed(
    products: F64, product_cells: U32, terms: F64, term_cells: U32, scale: float, start: int, stop: int
) -> None:
    """Compute `products[product_cells[i]] *= terms[term_cells[i]] * scale` for `i` in `range(start, stop)`."""
    require(start >= 0 and stop <= min(len(product_cells), len(term_cells)))  # This covers `i`.
    for i in range(start, stop):
        product_cell = product_cells[i]
        term_cell = term_cells[i]
        require(product_cell < len(products) and term_cell < len(terms))
        products[product_cell] *= terms[term_cell] * scale


@unchecked
def add_scaled(totals: F64, total_offset: int, values: F64, start: int, stop: int, weight: float) -> None:
    """Add `weight * values[start:stop]` to `totals[total_offset:]`."""
    require(min(start, total_offset) >= 0 and stop <= len(values) and total_offset + stop - start <= len(totals))
    for i in range(stop - start):  # The check above covers the loop.
        totals[total_offset + i] += weight * values[start + i]


@unchecked
def dot_product(others: F64, other_offset: int, values: F64, start: int, stop: int) -> float:
    """Return the dot product of `values[start:stop]` and `others[other_offset:]`."""
    require(min(start, other_offset) >= 0 and stop <= len(values) and other_offset + stop - start <= len(others))
    total = 0.0
    for i in range(stop - start):  # The check above covers the loop.
        total += others[other_offset + i] * values[start + i]
    return total
