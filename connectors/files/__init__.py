"""Reads CSV, TSV, JSON Lines, Parquet and ARFF as a stream of rows, and writes results.

`table` is the entry point. It opens an `InputFile` and selects the `*_reader` module for its format. `number_columns`,
`time_columns` and `label_normalizer` convert the text of the cells to values.
"""

from .table import Table, read

__all__ = ["Table", "read"]
