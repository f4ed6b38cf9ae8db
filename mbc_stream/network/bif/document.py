"""The contents of a BIF or XMLBIF file, and the checks that both parsers share."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from ...native import F64

MAX_TOTAL_CELLS = 2**24  # in all tables together. One "default" line can fill a table of any size.
MAX_PARENTS = 60  # numpy allows 64 axes
LEGEND_KEY = "mbc-stream"


@dataclasses.dataclass
class BIFDocument:
    """A network whose names and states are all *labels*: the strings that appear in a file."""

    states: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    parents: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    tables: dict[str, F64] = dataclasses.field(default_factory=dict)
    classes: list[str] = dataclasses.field(default_factory=list)
    legend_json: str | None = None  # a `Legend` as JSON
    cell_count: int = 0  # that `add_table` has allocated

    def add_variable(self, name: str, states: list[str]) -> None:
        if name in self.states:
            raise ValueError(f"The variable {name!r} is declared twice.")
        if not states or len(set(states)) < len(states):
            raise ValueError(f"{name!r} needs at least one state, and none twice, but has {states[:20]}.")
        self.states[name] = states

    def add_table(self, child: str, parents: list[str]) -> F64:
        """Allocate the table of `child` and return it, filled with NaN, for the parser to fill."""
        for name in (*parents, child):
            if name not in self.states:
                raise ValueError(f"The table of {child!r} names {name!r}, which is not a declared variable.")
        if child in self.tables:
            raise ValueError(f"{child!r} has two tables.")
        if len(parents) > MAX_PARENTS:
            raise ValueError(f"{child!r} has {len(parents):,} parents. The limit is {MAX_PARENTS}.")
        shape = [len(self.states[name]) for name in (*parents, child)]
        self.cell_count += math.prod(shape)
        if self.cell_count > MAX_TOTAL_CELLS:
            raise ValueError(f"With that of {child!r}, the tables have more than {MAX_TOTAL_CELLS:,} cells, the limit.")
        self.parents[child] = parents
        self.tables[child] = np.full(shape, np.nan)
        return self.tables[child]

    def check_complete(self) -> None:
        for name in self.states:
            if name not in self.tables:
                raise ValueError(f"{name!r} has no table.")
            is_missing = np.isnan(self.tables[name]).ravel()
            if is_missing.any():
                cell = np.unravel_index(is_missing.argmax(), self.tables[name].shape)
                parent_states = [
                    self.states[parent][state] for parent, state in zip(self.parents[name], cell, strict=False)
                ]
                raise ValueError(
                    f"The table of {name!r} lacks the probabilities for the parents' states {parent_states}."
                )


def parse_probabilities(name: str, words: Sequence[str]) -> F64:
    probabilities = np.empty(len(words))
    for index, word in enumerate(words):
        try:
            probability = float(word)
        except ValueError:
            probability = math.nan
        if not 0 <= probability < 2:  # Rounding may exceed 1. `Network` checks the sums.
            raise ValueError(f"The table of {name!r} has {word[:50]!r} in place of a probability.")
        probabilities[index] = probability
    return probabilities
