"""HITON on every node of known networks, compared with bnlearn's si.hiton.pc if Rscript is installed."""

from __future__ import annotations

import contextlib
import gzip
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyagrum

from mbc_stream import MBC
from mbc_stream.native import entry_point
from mbc_stream.search.markov_blanket import MarkovBlanketFinder, find_neighbors

_BNLEARN_SCRIPT = """
suppressMessages(library(bnlearn)); rows <- read.csv(commandArgs(TRUE)[1], colClasses="factor", check.names=FALSE)
{search}
cat(elapsed[["elapsed"]], "\\n"); write.table(arcs(graph), quote=FALSE, row.names=FALSE, col.names=FALSE)
"""
NETWORK_NAMES = ("alarm", "hepar2", "andes")
ALPHA = 0.01  # the model's default


@entry_point
def compiled_find_neighbours(blankets: MarkovBlanketFinder, target: int) -> int:
    return find_neighbors(blankets, target)


@contextlib.contextmanager
def sample_network(directory: Path, name: str) -> Iterator[tuple[Any, pd.DataFrame, Path]]:
    """Yield the network `name` and 10,000 sampled rows, as a frame and a CSV path, without constant variables."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        bif_path = Path(temporary_directory, "network.bif")
        csv_path = Path(temporary_directory, "rows.csv")
        bif_path.write_bytes(gzip.decompress((directory / f"{name}.bif.gz").read_bytes()))
        network = pyagrum.loadBN(str(bif_path))
        pyagrum.initRandom(1)
        pyagrum.generateSample(network, 10_000, str(csv_path), with_labels=False, random_order=False)
        rows = pd.read_csv(csv_path)
        rows = rows.loc[:, rows.nunique() > 1]
        rows.to_csv(csv_path, index=False)
        yield network, rows, csv_path


def run_bnlearn(csv_path: Path, search: str, *arguments: str) -> tuple[float, list[Any]]:
    """Return the seconds and the arcs of `search`: R code that reads `rows` and sets `elapsed` and `graph`."""
    command = ["Rscript", "-e", _BNLEARN_SCRIPT.format(search=search), csv_path, *arguments]
    seconds_line, *arcs = subprocess.check_output(command, text=True).splitlines()
    return float(seconds_line), [arc.split() for arc in arcs]


def benchmark_hiton(directory: Path) -> Iterator[dict[str, Any]]:
    for name in NETWORK_NAMES:
        with sample_network(directory, name) as (network, rows, csv_path):
            true_edges = {frozenset(network.variable(node).name() for node in arc) for arc in network.arcs()}
            seconds, edges = min((_search_with_mbc(rows) for _ in range(3)), key=lambda result: result[0])
            table_row = {"network": name, "ms": 1e3 * seconds, "F1": _compute_f1(edges, true_edges)}
            for alpha in (ALPHA, 0.05) if shutil.which("Rscript") else ():
                seconds, arcs = run_bnlearn(
                    csv_path, f"elapsed <- system.time(graph <- si.hiton.pc(rows, alpha={alpha}))"
                )
                table_row[f"bnlearn ms, alpha {alpha}"] = 1e3 * seconds
                table_row[f"bnlearn F1, alpha {alpha}"] = _compute_f1(set(map(frozenset, arcs)), true_edges)
            yield table_row


def _search_with_mbc(rows: pd.DataFrame) -> tuple[float, set[frozenset[Any]]]:
    """Time the search from the stored rows, which includes building the bit sets."""
    model_state = MBC(window=len(rows), discriminative=False).fit(rows[[]], rows)._model_state
    names = model_state.training_data.schema.names
    start_time = time.perf_counter()
    sample = model_state.training_data.build_sample(model_state.network_model.start_rows)
    blankets = MarkovBlanketFinder(
        sample, ALPHA, max_conditioning_size=3, max_neighbors=20, neighbor_pool=sample.usable
    )
    neighbors = {
        node: blankets.neighbors[node, : compiled_find_neighbours(blankets, node)] for node in sample.usable.tolist()
    }
    edges = {frozenset((names[node], names[other])) for node, others in neighbors.items() for other in others}
    return time.perf_counter() - start_time, edges


def _compute_f1(found_edges: set[Any], true_edges: set[Any]) -> float:
    return 2 * len(found_edges & true_edges) / (len(found_edges) + len(true_edges))
