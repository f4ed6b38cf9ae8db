"""`mbc-stream run` on a 1 GB CSV file, compared with reading the file and passing frames to the model."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from mbc_connectors.files.writers import open_writer

from mbc_stream import MBC, datasets, evaluate

FILE_SIZE_BYTES = 10**9
CLASS_NAMES = ["c0", "c1", "c2", "c3", "c4"]
# A process inherits its parent's peak memory, so the command is started from a small parent.
_PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def benchmark_large_file() -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "large.csv")
        _write_csv(path)
        command = [sys.executable, "-m", "mbc_connectors", "run", path, "--classes", ",".join(CLASS_NAMES), "--json"]
        start_time = time.perf_counter()
        kilobytes = int(subprocess.check_output([sys.executable, "-c", _PEAK_MEMORY_SCRIPT, *command]).split()[-1])
        run_end_time = time.perf_counter()
        frame = pl.read_csv(path)
        model = MBC()
        read_end_time = time.perf_counter()
        for chunk in frame.iter_slices(100_000):
            evaluate.test_then_train(model, chunk.drop(CLASS_NAMES), chunk.select(CLASS_NAMES))
        train_end_time = time.perf_counter()
    yield {
        "rows": len(frame),
        "run, s": run_end_time - start_time,
        "peak MB": kilobytes * 1024 // 10**6,
        "Polars read, s": read_end_time - run_end_time,
        "test_then_train, s": train_end_time - read_end_time,
        "ratio": (run_end_time - start_time) / (train_end_time - run_end_time),
    }


def _write_csv(path: Path) -> None:
    """Write rows with 10 string features and 40 numeric features of six decimals."""
    rng = np.random.default_rng(0)
    concept_length = FILE_SIZE_BYTES // 50 // 435  # A row takes about 435 bytes.
    stream = datasets.DriftingStream(features=50, concepts=50, length=concept_length)
    with open_writer(str(path)) as write:
        for X, Y in stream.iter_chunks():
            noisy = {name: (X[name] == "v1") + rng.normal(0, 0.5, len(X[name])) for name in list(X)[10:]}
            write(X | {name: column.round(6) for name, column in noisy.items()} | Y)
