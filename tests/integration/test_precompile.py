import json
import os
import shutil
import subprocess
import sys

import pytest

from mbc_stream import compile_kernels
from mbc_stream.native import precompile
from mbc_stream.native.cache import PACKAGE_DIRECTORY, get_cache_directories
from mbc_stream.native.decorators import ENTRY_POINTS
from mbc_stream.native.fingerprint import compute_fingerprint

# These compile quickly. The first row needs only the first, and a worker process compiles the last.
UNCACHED_MODULES = ("mbc_stream.network.count_tables", "mbc_stream.core.relabel", "mbc_stream.evaluate.baselines")

# Prints the names of the functions that numba compiles for the first row, and for all that follows.
SCRIPT = """
import json
from numba.core import event
from mbc_stream import MBC, compile_kernels, evaluate, learners
from tests.helpers import make_ticket_rows, to_columns

def get_names(recorder):
    return [event_record.data["dispatcher"].__name__ for _, event_record in recorder.buffer if event_record.is_start]

rows = make_ticket_rows(300)
X, Y = to_columns(rows)
with event.install_recorder("numba:compile") as first:
    model = MBC()
    model.learn_one(*rows[0])
with event.install_recorder("numba:compile") as later:
    evaluate.test_then_train(model, X, Y)
    model.explain_one(rows[0][0])
    MBC(learners.Hiton()).fit(X, Y).predict_proba_many(X)
    compile_kernels()
print(json.dumps({"first": get_names(first), "later": get_names(later)}))
"""


def run_script(cache):
    """Return what a new process compiles, and what it logs."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "XDG_CACHE_HOME": str(cache)}
    result = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), result.stderr.splitlines()


def copy_partial_cache(cache):
    """Copy the compiled code to `cache`, without the entry points of `UNCACHED_MODULES`."""
    compile_kernels()
    assert set(UNCACHED_MODULES) <= {entry.__module__ for entry in ENTRY_POINTS}
    names = set()
    for entry in ENTRY_POINTS:
        if entry.__module__ not in UNCACHED_MODULES:
            signature = precompile.get_signature(entry)
            names.add(compute_fingerprint(entry.py_func, signature))
            names.add(entry._cache.read_record(signature).library_name)
    (cache / "mbc-stream").mkdir()
    for directory in get_cache_directories():
        for path in directory.glob("*.nb[ic]"):
            if path.name.partition(".")[0] in names:
                shutil.copy(path, cache / "mbc-stream")


@pytest.mark.slow
def test_first_use_compiles_everything_that_is_missing_and_logs_once(tmp_path):
    copy_partial_cache(tmp_path)
    compiled, log = run_script(tmp_path)
    assert len(log) == 1
    assert log[0].startswith("Compiling mbc-stream")
    assert compiled["first"]
    assert compiled["later"] == []

    compiled, log = run_script(tmp_path)
    assert compiled == {"first": [], "later": []}
    assert log == []


def test_compile_kernels_loads_each_entry_point_for_its_annotated_types():
    compile_kernels()
    assert len(ENTRY_POINTS) == sum(
        path.read_text("utf-8").count("@entry_point\n") for path in PACKAGE_DIRECTORY.rglob("*.py")
    )
    for entry in ENTRY_POINTS:
        assert precompile.get_signature(entry) in entry.signatures
