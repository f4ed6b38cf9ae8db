"""The command `state`, on the checkpoints of a file, of HTTP and of Kafka."""

import contextlib
import datetime
import json
import re
from pathlib import Path

import pytest
from kafka import OffsetAndMetadata, TopicPartition
from mbc_connectors.daemon.state.directory_store import DirectoryStore

from mbc_stream import MBC, datasets
from simulations.kafka.daemon import wait_until
from tests.compatibility.checkpoint_helpers import extract_checkpoints
from tests.daemon_helpers import (
    InProcessDaemon,
    call_endpoint,
    get_outcomes,
    post_records,
    run_file_daemon,
)
from tests.helpers import serialize_model, train_model

ROWS = list(datasets.DriftingStream(concepts=2, length=200, seed=1))
RECORDS = [{"id": i, "x": x, "y": y} for i, (x, y) in enumerate(ROWS)]
AN_HOUR_AGO = int(datetime.datetime.now().timestamp()) - 3600


@pytest.fixture
def serve_records(tmp_path, monkeypatch):
    """Return a function that appends records to in.jsonl, processes the file and returns the predictions."""

    def serve_records(records=(), **settings):
        with (tmp_path / "in.jsonl").open("a") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)
        results = run_file_daemon(tmp_path / "out.jsonl", file="in.jsonl", **settings)
        return [result for result in results if result["kind"] == "prediction"]

    monkeypatch.chdir(tmp_path)
    return serve_records


def export_model(command, *flags):
    assert command("state", "export", "exported.mbc", *flags).startswith("Saved")
    return MBC.load("exported.mbc")


def get_partitions(command, *flags):
    return json.loads(command("state", "show", "--json", *flags))["partitions"]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def get_forecasts(model):
    return [model.forecast_one(x) for x, _ in ROWS[::20]]


def test_show_and_export_report_the_checkpoint_without_modifying_it(serve_records, command, tmp_path):
    serve_records([*RECORDS[:100], {"id": "waits", "x": ROWS[0][0]}])
    before = read_files(tmp_path / "mbc-state")
    (partition,) = get_partitions(command)
    assert (partition["waiting_rows"], partition["offsets"][0]["offset"]) == (1, 102)
    assert partition["models"] == [{"key": None, "rows": 100, "classes": list(ROWS[0][1]), "drifts": 0}]
    assert "model: 100 rows" in command("state", "show")
    assert get_forecasts(export_model(command)) == get_forecasts(train_model(ROWS[:100]))
    assert read_files(tmp_path / "mbc-state") == before


def test_imported_model_keeps_the_offsets_and_the_waiting_rows(serve_records, command):
    serve_records([*RECORDS[:100], {"id": "waits", "x": ROWS[0][0]}])
    train_model(ROWS[200:250]).save("new.mbc")
    assert "50 rows, in place of one with 100" in command("state", "import", "new.mbc")
    (prediction,) = serve_records([{"x": ROWS[1][0]}, {"id": "waits", "y": ROWS[0][1]}])
    assert prediction["probability"] == train_model(ROWS[200:250]).forecast_one(ROWS[1][0]).probability
    assert get_forecasts(export_model(command)) == get_forecasts(train_model([*ROWS[200:250], ROWS[0]]))


def test_rollback_and_replay_reproduce_the_predictions_and_the_model(serve_records, command):
    serve_records(RECORDS[:100])
    assert "resumes at 101" in command("state", "export", "monday.mbc")
    first = serve_records(RECORDS[100:])
    expected = serialize_model(export_model(command))
    command("state", "import", "monday.mbc")
    assert "would move from 401 to 101" in command("state", "offsets", "--to", 101, "--file", "in.jsonl", "--dry-run")
    assert "moved from 401 to 101" in command("state", "offsets", "--to", 101, "--file", "in.jsonl")
    assert serve_records() == first
    assert serialize_model(export_model(command)) == expected


def test_commands_in_the_manual_succeed(serve_records, command, tmp_path):
    serve_records(RECORDS)
    (tmp_path / "serve.toml").write_text('file = "in.jsonl"')
    train_model(ROWS[:50]).save("candidate.mbc")
    manual = (Path(__file__).parents[3] / "docs/operating.md").read_text()
    lines = re.findall(r"mbc-stream (state [^`\n]+)", manual)
    assert len(lines) >= 8
    for line in lines:
        assert not command(*line.split()).startswith("mbc-stream:"), line
    assert len(serve_records()) == 100


def test_rewind_learns_late_labels_again_and_reports_dropped_records(serve_records, command):
    serve_records(RECORDS[:100])
    command("state", "export", "monday.mbc")
    rows = [{"id": record["id"], "x": record["x"]} for record in RECORDS[100:200]]
    labels = [{"id": record["id"], "y": record["y"]} for record in RECORDS[100:190]]
    first = serve_records(labels[:5] + rows + labels[5:])
    expected = serialize_model(export_model(command))
    command("state", "import", "monday.mbc")
    assert "dropped 10 waiting records" in command("state", "offsets", "--to", 101, "--file", "in.jsonl")
    assert serve_records() == first
    assert serialize_model(export_model(command)) == expected
    assert get_partitions(command)[0]["waiting_rows"] == 10


def test_daemon_resumed_from_a_backup_gives_the_same_predictions(serve_records, command, tmp_path):
    serve_records([*RECORDS[:100], {"id": "waits", "x": ROWS[0][0]}])
    assert command("state", "backup", "backups/monday").startswith("Copied")
    assert read_files(tmp_path / "backups/monday") == read_files(tmp_path / "mbc-state")
    assert [path.name for path in (tmp_path / "backups").iterdir()] == ["monday"]
    first = serve_records([{"id": "waits", "y": ROWS[0][1]}, *RECORDS[100:]])
    assert serve_records(state="backups/monday") == first


@pytest.mark.parametrize(("mode", "key_flags"), [("partition", []), ("key", ["--key", "north"])])
def test_format_1_state_is_read_and_backed_up_unchanged(command, tmp_path, mode, key_flags):
    extract_checkpoints(1, tmp_path)
    directory = tmp_path / f"folder-{mode}"
    before = read_files(directory)
    (partition,) = get_partitions(command, "--state", directory)
    assert partition["waiting_rows"] == 3 * len(partition["models"])
    assert export_model(command, "--state", directory, *key_flags).rows == partition["models"][0]["rows"] > 0
    command("state", "backup", "before-upgrade", "--state", directory)
    assert before.items() <= read_files(tmp_path / "before-upgrade").items()
    assert read_files(directory) == before


def test_import_keeps_the_http_idempotency_records_and_backup_omits_them(command, tmp_path):
    def send(records, directory="mbc-state"):
        with (
            (tmp_path / "out.jsonl").open("w") as output,
            contextlib.redirect_stdout(output),
            InProcessDaemon(tmp_path / directory).run() as address,
        ):
            return post_records(address, records)

    send(RECORDS[:100])
    command("state", "backup", "monday")
    first = send(RECORDS[100:200])
    train_model(ROWS[:50]).save("new.mbc")
    command("state", "import", "new.mbc")
    assert get_outcomes(send(RECORDS[199:201])) == ["repeated", "learned"]
    assert export_model(command).rows == 51
    assert send(RECORDS[100:200], "monday") == first


def test_import_warns_of_missing_classes(serve_records, command):
    serve_records(RECORDS[:10], window=300)
    train_model([(ROWS[0][0], {"c0": "v0"})]).save("new.mbc")
    command("state", "import", "new.mbc")
    assert "does not predict c1, c2" in command.stderr


def test_file_offset_resets_to_earliest_and_latest(serve_records, command, tmp_path):
    serve_records(RECORDS[:10])
    with (tmp_path / "in.jsonl").open("a") as file:
        file.write("bad\n" * 5)
    assert "from 11 to 16, which skips" in command("state", "offsets", "--to", "latest", "--file", "in.jsonl")
    assert [each["id"] for each in serve_records(RECORDS[10:12])] == [10, 11]
    command("state", "offsets", "--to", "earliest", "--file", "in.jsonl")
    assert len(serve_records()) == 12


def test_import_in_key_mode_replaces_one_model(serve_records, command):
    serve_records([record | {"key": f"k{record['id'] % 25}"} for record in RECORDS[:100]], mode="key")
    assert "and 5 more models" in command("state", "show")
    assert "--key is required" in command("state", "export", "a.mbc")
    assert "no such model" in command("state", "export", "a.mbc", "--key", "other")
    train_model(ROWS[:50]).save("new.mbc")
    command("state", "import", "new.mbc", "--key", "k1")
    assert [export_model(command, "--key", key).rows for key in ("k1", "k2")] == [50, 4]


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("show --state typo", "no checkpoint in typo"),
        ("show --partition 1", "partitions [0], not 1"),
        ("import in.jsonl", "model"),
        ("import missing.mbc", "missing.mbc"),
        ("export in.jsonl --file in.jsonl", "named twice"),
        ("export a.mbc --key a", "invalid in other modes"),
        ("backup mbc-state", "already exists"),
        ("offsets --to 1", "--file"),
        ("offsets --to 99 --file in.jsonl", "line"),
        ("offsets --to 0 --file in.jsonl", "line"),
        ("offsets --to group --file in.jsonl", "In a file"),
        ("offsets --to yesterday", "ISO 8601"),
        ("offsets --to 2026-01-01T10:00", "zone"),
    ],
)
def test_invalid_arguments_are_reported_and_change_nothing(serve_records, command, tmp_path, arguments, expected_text):
    serve_records(RECORDS[:10])
    before = sorted(tmp_path.rglob("*"))
    message = command("state", *arguments.split())
    assert message.startswith("mbc-stream:") and expected_text in message
    assert sorted(tmp_path.rglob("*")) == before


def test_state_of_a_running_daemon_is_read_only(serve_records, command, tmp_path):
    serve_records(RECORDS[:10])
    with contextlib.closing(DirectoryStore(tmp_path / "mbc-state")):
        assert export_model(command).rows == 10
        assert "Stop it first" in command("state", "import", "exported.mbc")
        assert "Stop it first" in command("state", "offsets", "--to", 1, "--file", "in.jsonl")


@pytest.mark.parametrize("should_back_up", [False, True])
def test_checkpoint_replaced_during_a_read_is_retried(serve_records, command, monkeypatch, should_back_up):
    serve_records(RECORDS[:10])
    read = DirectoryStore.read

    def read_too_late(store, name):
        if name.startswith("model"):
            monkeypatch.setattr(DirectoryStore, "read", read)
            serve_records(RECORDS[10:20])
            serve_records(RECORDS[20:30])
        return read(store, name)

    monkeypatch.setattr(DirectoryStore, "read", read_too_late)
    if should_back_up:
        command("state", "backup", "copy")
    assert export_model(command, "--state", "copy" if should_back_up else "mbc-state").rows == 30


def produce_records(broker, topic, records, partition):
    """Write `records`. Each timestamp is `AN_HOUR_AGO` plus the record's id in seconds."""
    values = [(json.dumps(record).encode(), 1000 * (AN_HOUR_AGO + record["id"])) for record in records]
    broker.write_records(
        topic, [{"value": value, "partition": partition, "timestamp_ms": time} for value, time in values]
    )


@pytest.mark.slow
@pytest.mark.parametrize("directory", ["", "checkpoints"])
def test_kafka_rollback_and_replay_reproduce_the_models(start_member, broker, topic, command, directory):
    flags = ["--brokers", broker.address, "--topic", topic, "--state", directory]

    def get_offsets(field="offset"):
        return [each["offsets"][0][field] for each in get_partitions(command, *flags)]

    broker.create_topic(topic, 2)
    for partition in (0, 1):
        produce_records(broker, topic, RECORDS[partition:200:2], partition)
    daemon = start_member(state=directory, session_timeout=20).wait_until_ready()  # A rebalance is a reconnection.
    wait_until(lambda: get_offsets() == [100, 100], interval=0.3)
    assert "Give --partition" in command("state", "export", "monday.mbc", *flags)
    command("state", "export", "monday.mbc", "--partition", 1, *flags)
    assert get_forecasts(MBC.load("monday.mbc")) == get_forecasts(train_model(ROWS[1:200:2], window=300))
    command("state", "backup", "backup", *flags)
    assert "Stop them first" in command("state", "import", "monday.mbc", *flags)
    assert "Stop them first" in command("state", "offsets", "--to", "earliest", *flags)
    produce_records(broker, topic, RECORDS[201::2], 1)
    wait_until(lambda: daemon.get_metric("mbc_records_total") == 300)
    assert daemon.get_metric("mbc_reconnections_total") == 0
    assert daemon.stop() == 0
    expected = [serialize_model(export_model(command, "--partition", partition, *flags)) for partition in (0, 1)]

    command("state", "import", "monday.mbc", "--partition", 1, *flags)
    assert "--partition and --source" in command("state", "offsets", "--to", 100, *flags)
    assert "0 to 200, not 201" in command("state", "offsets", "--to", 201, "--partition", 1, *flags)
    monday = datetime.datetime.fromtimestamp(AN_HOUR_AGO + 200, datetime.UTC).isoformat()
    assert "/1: moved from 200 to 100" in command("state", "offsets", "--to", monday, *flags)
    assert get_offsets() == get_offsets("group_offset") == [100, 100]
    daemon = start_member(state=directory)
    wait_until(lambda: daemon.get_metric("mbc_records_total") == 100)
    assert daemon.stop() == 0
    assert [
        serialize_model(export_model(command, "--partition", partition, *flags)) for partition in (0, 1)
    ] == expected
    results = [message.value for message in broker.read_records(f"{topic}.predictions") if message.partition == 1]
    assert results[100:200] == results[200:]

    for target, offset in (("checkpoint", 200), ("group", 7)):
        with broker.open_admin() as admin:
            admin.alter_group_offsets(f"mbc-stream.{topic}", {TopicPartition(topic, 1): OffsetAndMetadata(7, "", -1)})
        command("state", "offsets", "--to", target, *flags)
        assert get_offsets() == get_offsets("group_offset") == [100, offset]

    flags[-1] = "backup"
    command("state", "offsets", "--to", "checkpoint", *flags)
    assert get_offsets() == get_offsets("group_offset") == [100, 100]


@pytest.mark.slow
def test_model_imported_into_a_learner_reaches_a_running_replica(start_member, broker, topic, command):
    broker.create_topic(topic)
    produce_records(broker, topic, RECORDS[:100], 0)
    learner = start_member(mode="learner")
    replica = start_member(mode="replica")
    wait_until(lambda: learner.get_metric("mbc_records_total") == 100)
    assert learner.stop() == 0
    for model in (train_model(ROWS[:100], window=300), train_model(ROWS[200:])):
        if model.rows == 200:
            model.save("new.mbc")
            command("state", "import", "new.mbc", "--brokers", broker.address, "--topic", topic, "--mode", "learner")
        probability = model.forecast_one(ROWS[0][0]).probability
        wait_until(
            lambda p=probability: (
                call_endpoint(replica.wait_until_ready().address, "/records", RECORDS[0])[1].get("probability") == p
            )
        )
    assert call_endpoint(replica.address, "/columns")[1]["rows"] == 200
    assert call_endpoint(replica.address, "/records?learn=true", RECORDS[0])[0] == 400
