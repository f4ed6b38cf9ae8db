"""The daemon as a process that reads a file or standard input."""

import contextlib
import json
import random
import re
import subprocess
import time
from pathlib import Path

import pytest
from mbc_connectors.daemon.config import Settings
from mbc_connectors.daemon.metrics import Metrics
from mbc_connectors.daemon.runner import StopFlag
from mbc_connectors.daemon.state.directory_store import DirectoryStore
from mbc_connectors.daemon.transports.file.file_transport import serve_file
from prometheus_client.parser import text_string_to_metric_families

from mbc_stream import MBC, datasets
from simulations.kafka.daemon import wait_until
from tests.helpers import serialize_learned_state, train_model

ROWS = list(datasets.DriftingStream(concepts=3, length=1500, seed=1))
LINES = [json.dumps({"id": i, "x": x, "y": y}).encode() + b"\n" for i, (x, y) in enumerate(ROWS)]
DEPLOY_DIRECTORY = Path(__file__).parents[3] / "deploy"


def load_latest_model(directory):
    return MBC.load(max(directory.glob("model-*.mbc"), key=lambda path: int(path.stem.rpartition("-")[2])))


def read_results(daemon):
    """Return the complete results. A killed process may leave a partial line."""
    return [json.loads(line) for line in daemon.output_path.read_bytes().split(b"\n")[:-1]]


def serve_in_process(directory):
    """Process in.jsonl to its end."""
    settings = Settings(file=str(directory / "in.jsonl"), state=str(directory / "mbc-state"))
    serve_file(settings, MBC(), Metrics(), StopFlag())


def test_growing_file_is_learned_exactly_once_despite_kills(start_daemon, tmp_path):
    rng = random.Random(0)
    daemons = []
    with (tmp_path / "in.jsonl").open("wb", buffering=0) as file:
        data = b"".join(LINES)
        for chunk_index in range(40):
            if chunk_index % 8 == 0:
                for daemon in daemons:
                    daemon.close()
                daemons.append(
                    start_daemon(file="in.jsonl", follow=True, commit_interval=0.01, checkpoint_interval=0.05)
                )
                daemons[-1].wait_until_ready()
            file.write(data[chunk_index * len(data) // 40 : (chunk_index + 1) * len(data) // 40])
            time.sleep(rng.uniform(0, 0.1))
    daemons[-1].close()
    daemons.append(start_daemon(file="in.jsonl"))
    assert daemons[-1].wait_for_exit() == 0
    assert serialize_learned_state(load_latest_model(tmp_path / "mbc-state")) == serialize_learned_state(
        train_model(ROWS)
    )
    predictions = {
        json.dumps(result) for daemon in daemons for result in read_results(daemon) if result["kind"] == "prediction"
    }
    assert len(predictions) == len(ROWS)


def test_windows_file_is_read_and_changed_file_is_rejected(tmp_path, capfd):
    lines = [b"\xef\xbb\xbf" + LINES[0], b"\n", b"9" * 3_000_000 + b"\n", *LINES[1:10]]
    (tmp_path / "in.jsonl").write_bytes(b"".join(lines).replace(b"\n", b"\r\n").rstrip())
    serve_in_process(tmp_path)
    assert [json.loads(line).get("offset") for line in capfd.readouterr().out.splitlines()] == [None, 3] + [None] * 9
    assert serialize_learned_state(load_latest_model(tmp_path / "mbc-state")) == serialize_learned_state(
        train_model(ROWS[:10])
    )
    for other in (LINES[100:200], LINES[:1]):
        (tmp_path / "in.jsonl").write_bytes(b"".join(other))
        with pytest.raises(ValueError, match="no longer starts with the 12 lines"):
            serve_in_process(tmp_path)


def test_second_daemon_on_the_same_directory_exits_with_an_error(start_daemon, tmp_path):
    with contextlib.closing(DirectoryStore(tmp_path / "mbc-state")):
        second_daemon = start_daemon(stdin=subprocess.DEVNULL)
        assert second_daemon.wait_for_exit() == 1
    assert "Another process" in second_daemon.log_path.read_text()


def test_sigterm_checkpoints_and_the_next_run_resumes(start_daemon, tmp_path):
    train_model(ROWS[:50]).save(tmp_path / "first.mbc")
    (tmp_path / "mbc-state").mkdir()
    (tmp_path / "mbc-state" / "model-notes.txt").write_text("mine")
    for first_row in (50, 100):
        daemon = start_daemon(stdin=subprocess.PIPE, model="first.mbc")
        daemon.process.stdin.write(b"".join(LINES[first_row : first_row + 50]))
        daemon.process.stdin.flush()
        wait_until(lambda daemon=daemon: len(read_results(daemon)) == 50)
        with pytest.raises(BlockingIOError, match="Another process"):
            serve_in_process(tmp_path)
        assert daemon.stop() == 0
    assert read_results(daemon)[0]["key"] == "stdin/0/51"
    assert serialize_learned_state(load_latest_model(tmp_path / "mbc-state")) == serialize_learned_state(
        train_model(ROWS[:150])
    )
    assert (tmp_path / "mbc-state" / "model-notes.txt").exists()


def test_metrics_match_the_model_and_cover_the_alerts_and_the_dashboard(start_daemon, tmp_path):
    (tmp_path / "in.jsonl").write_bytes(b"".join([*LINES, b"oops\n"]))
    daemon = start_daemon(file="in.jsonl", follow=True, commit_interval=0.05)
    wait_until(lambda: daemon.get_metric("mbc_records_total", outcome="refused"))
    model = train_model(ROWS)
    # The gauges follow at the next commit.
    wait_until(lambda: daemon.get_metric("mbc_log_likelihood") == pytest.approx(model.vitals.log_likelihood))
    predictions = [result["y"] for result in read_results(daemon) if result["kind"] == "prediction"]
    correct_count = sum(prediction == y for prediction, (_, y) in zip(predictions[-1000:], ROWS[-1000:], strict=True))
    assert daemon.get_metric("mbc_records_total", outcome="learned") == len(ROWS)
    assert daemon.get_metric("mbc_global_accuracy") == correct_count / 1000 < daemon.get_metric("mbc_mean_accuracy")
    assert daemon.get_metric("mbc_drifts_total") == model.drift_count > 0
    assert daemon.get_metric("mbc_model_arcs") == len(model.network.arcs)
    assert daemon.get_metric("mbc_log_likelihood") == pytest.approx(model.vitals.log_likelihood)
    assert 0 < daemon.get_metric("mbc_relearning_seconds_total") < daemon.get_metric("mbc_busy_seconds_total")
    assert [daemon.get(path)[0] for path in ("/healthz", "/readyz", "/other")] == [200, 200, 404]

    families = text_string_to_metric_families(daemon.get("/metrics")[1])
    exposed = {metric.name for family in families for metric in family.samples or [family]}
    for name in ("alerts.yml", "dashboard.json"):
        assert set() < set(re.findall(r"mbc_\w+", (DEPLOY_DIRECTORY / name).read_text())) <= exposed
