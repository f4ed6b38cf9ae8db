"""Hill climbing on BIC, compared with pyAgrum and, if Rscript is installed, bnlearn.

The classes are the first five variables in a topological order. No feature may be the parent of a class, and no node
has more than four parents.
"""

from __future__ import annotations

import math
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyagrum

from mbc_stream import MBC, learners

from .hiton_speed import NETWORK_NAMES, run_bnlearn, sample_network

CLASS_COUNT = 5
MAX_PARENTS = 4
_HILL_CLIMBING_SCRIPT = f"""
classes <- commandArgs(TRUE)[-1]; banned <- expand.grid(from=setdiff(names(rows), classes), to=classes)
elapsed <- system.time(graph <- hc(rows, score="bic", blacklist=banned, maxp={MAX_PARENTS}))
"""
SearchResult = tuple[float, list[Any]]  # seconds and arcs


def benchmark_hill_climbing(directory: Path) -> Iterator[dict[str, Any]]:
    searches = {"HillClimb": _search_with_mbc, "pyAgrum": _search_with_pyagrum}
    if shutil.which("Rscript"):
        searches["bnlearn"] = _search_with_bnlearn
    for name in NETWORK_NAMES:
        with sample_network(directory, name) as (network, rows, csv_path):
            order = [network.variable(node).name() for node in network.topologicalOrder()]
            classes = [variable for variable in order if variable in rows][:CLASS_COUNT]
            table_row: dict[str, Any] = {"network": name}
            for library, search in searches.items():
                seconds, arcs = min(search(rows, csv_path, classes) for _ in range(3))
                table_row |= {f"{library} ms": 1e3 * seconds, f"{library} BIC": compute_bic(rows, arcs)}
            baseline_ms = min(table_row[f"{library} ms"] for library in searches if library != "HillClimb")
            yield table_row | {"speed-up": baseline_ms / table_row["HillClimb ms"]}


def compute_bic(rows: pd.DataFrame, arcs: list[Any]) -> float:
    def compute_log_likelihood(names: list[str]) -> float:
        counts = rows.value_counts(names).to_numpy() if names else np.array([len(rows)])
        return counts @ np.log(counts)

    total = 0.0
    state_counts = rows.nunique()
    for child in rows:
        parents = [parent for parent, head in arcs if head == child]
        total += compute_log_likelihood([*parents, child]) - compute_log_likelihood(parents)
        total -= math.log(len(rows)) / 2 * (state_counts[child] - 1) * state_counts[parents].prod()
    return total


def _search_with_mbc(rows: pd.DataFrame, _: Path, classes: list[str]) -> SearchResult:
    """Time the search from the stored rows, as for the baselines. This includes encoding and table counting."""
    model = MBC(learners.HillClimb(max_parents=MAX_PARENTS), discriminative=False, nominal=list(rows))
    model.fit(rows.drop(columns=classes), rows[classes])
    return model.vitals.relearning_seconds, model.arcs


def _search_with_pyagrum(rows: pd.DataFrame, csv_path: Path, classes: list[str]) -> SearchResult:
    learner = pyagrum.BNLearner(str(csv_path))
    learner.useGreedyHillClimbing().useScoreBIC().useNoPrior().setMaxIndegree(MAX_PARENTS)
    learner.setSliceOrder([classes, [name for name in rows if name not in classes]])
    start_time = time.perf_counter()
    graph = learner.learnDAG()
    return time.perf_counter() - start_time, [tuple(map(learner.nameFromId, arc)) for arc in graph.arcs()]


def _search_with_bnlearn(_: pd.DataFrame, csv_path: Path, classes: list[str]) -> SearchResult:
    return run_bnlearn(csv_path, _HILL_CLIMBING_SCRIPT, *classes)
