"""Files that grow, move and are rotated, while the daemon runs and while it does not."""

import contextlib
import json
import logging
import os
import shutil

import pytest
from mbc_connectors.daemon.config import Settings
from mbc_connectors.daemon.metrics import Metrics
from mbc_connectors.daemon.processor import PartitionProcessor
from mbc_connectors.daemon.state.directory_store import DirectoryStore
from mbc_connectors.daemon.transports.file import file_transport

from mbc_stream import MBC


def make_lines(start, stop):
    return "".join(json.dumps({"id": i, "x": {"a": i}}) + "\n" for i in range(start, stop))


def append_text(path, data):
    with path.open("a") as file:
        file.write(data)


class FileHarness:
    """A transport that is polled on demand. It checkpoints at the end of a `with` block, unless `should_crash`."""

    def __init__(self, path, state=None, should_crash=False, **settings):
        self.settings = Settings(file=str(path), state=str(state or path.parent / "state"), **settings)
        self.should_crash = should_crash
        self.results = []
        self.store = DirectoryStore(self.settings.state_directory)
        self.processor = PartitionProcessor(0, self.settings, MBC(), self.store)
        self.transport = file_transport.FileTransport(self.settings, self.processor, Metrics())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if not self.should_crash:
            self.processor.write_checkpoint()
        self.transport.close()
        self.store.close()

    def poll_ids(self):
        """Poll until the input is drained, and return the ids of the new results. A dead letter has None."""
        previous_count = len(self.results)
        for _ in range(30):
            for processor, records in self.transport.poll():
                self.results += [json.loads(result.body) for result in processor.process_batch(records)]
        return [result.get("id") for result in self.results[previous_count:]]

    @property
    def keys(self):
        return [result["key"] for result in self.results]


def read_new_ids(path, **settings):
    with FileHarness(path, **settings) as run:
        return run.poll_ids()


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(file_transport, "POLL_INTERVAL_SECONDS", 0)
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "in.jsonl").write_text(make_lines(0, 3))
    return tmp_path / "logs" / "in.jsonl"


def rotate_file(path, method):
    """Rotate `path` as logrotate does, and make each older file a minute older."""
    for number in range(5, 0, -1):
        with contextlib.suppress(FileNotFoundError):
            older = path.with_name(f"{path.name}.{number}").rename(path.with_name(f"{path.name}.{number + 1}"))
            os.utime(older, (0, older.stat().st_mtime - 60))
    (shutil.copy if method == "copytruncate" else shutil.move)(path, f"{path}.1")
    path.write_text("")


@pytest.mark.parametrize("method", ["rename", "copytruncate"])
@pytest.mark.parametrize("rotation_count", [1, 3])
@pytest.mark.parametrize("is_running", [True, False])
def test_each_line_is_read_once_and_in_order_across_rotations(path, method, rotation_count, is_running):
    def write_and_rotate():
        for start in range(3, 3 + 5 * rotation_count, 5):
            append_text(path, make_lines(start, start + 5))
            rotate_file(path, method)
        append_text(path, make_lines(3 + 5 * rotation_count, 40))  # longer than the old file

    if is_running:
        with FileHarness(path, follow=True) as run:
            run.poll_ids()
            write_and_rotate()
            assert run.poll_ids() == list(range(3, 40))
    else:
        read_new_ids(path)
        write_and_rotate()
        with FileHarness(path) as run:
            assert run.poll_ids() == list(range(3, 40))
    assert len(set(run.keys)) == len(run.keys)
    assert not run.processor.counts["file_missed"]
    append_text(path, make_lines(40, 41))
    assert read_new_ids(path, follow=True) == [40]


@pytest.mark.parametrize("method", ["rename", "copytruncate"])
def test_replay_across_a_rotation_gives_the_same_keys(path, method):
    read_new_ids(path)
    with FileHarness(path, follow=True, should_crash=True) as crashed:
        append_text(path, make_lines(3, 5))
        crashed.poll_ids()
        rotate_file(path, method)
        append_text(path, make_lines(5, 7))
        crashed.poll_ids()
    with FileHarness(path, follow=True) as run:
        run.poll_ids()
    assert run.keys == crashed.keys == ["in.jsonl/0/4", "in.jsonl/0/5", "in.jsonl#2/0/1", "in.jsonl#2/0/2"]


def test_renamed_file_is_read_until_its_replacement_is_written(path):
    with FileHarness(path, follow=True) as run:
        run.poll_ids()
        old = path.rename(path.with_name("elsewhere"))
        append_text(old, make_lines(3, 4))
        assert run.poll_ids() == [3]
        path.touch()
        assert run.poll_ids() == []
        append_text(old, make_lines(4, 5).rstrip())
        append_text(path, make_lines(5, 6))
        assert run.poll_ids() == [4, 5]


def test_file_missing_at_restart_is_awaited(path):
    read_new_ids(path)
    append_text(path, make_lines(3, 4))
    path.rename(f"{path}.1")
    with FileHarness(path, follow=True) as run:
        assert run.poll_ids() == []
        path.write_text(make_lines(4, 5))
        assert run.poll_ids() == [3, 4]


def test_lost_lines_are_reported(path, caplog):
    with FileHarness(path, follow=True) as run:
        run.poll_ids()
        path.write_text(make_lines(10, 20))
        assert run.poll_ids() == list(range(10, 20))
    assert run.processor.counts["file_missed"] == 1
    assert "Any later lines are lost" in caplog.text


def test_file_replaced_by_a_longer_copy_is_resumed(path):
    with FileHarness(path, follow=True) as run:
        run.poll_ids()
        path.with_name("new").write_text(make_lines(0, 5))
        path.with_name("new").replace(path)
        assert run.poll_ids() == [3, 4]


def test_incomplete_line_is_deferred_and_complete_line_needs_no_line_break(path, caplog):
    line = make_lines(3, 4).rstrip()
    append_text(path, line[:9])
    assert read_new_ids(path) == [0, 1, 2]
    assert "Line 4 is incomplete" in caplog.text
    append_text(path, line[9:])
    assert read_new_ids(path) == [3]
    assert read_new_ids(path) == []
    with FileHarness(path, follow=True) as run:
        assert run.poll_ids() == []
        append_text(path, "\r\n" + make_lines(4, 5))
        assert run.poll_ids() == [4]
    assert run.keys == ["in.jsonl/0/5"]
    assert read_new_ids(path) == []


@pytest.mark.parametrize("moved_part", ["both", "file", "state"])
def test_offset_survives_a_move(path, tmp_path, moved_part):
    read_new_ids(path)
    state = path.parent / "state"
    if moved_part == "both":
        path = path.parent.rename(tmp_path / "moved") / path.name
        state = path.parent / "state"
    elif moved_part == "file":
        path = path.rename(tmp_path / "renamed.jsonl")
    else:
        state = state.rename(tmp_path / "moved")
    append_text(path, make_lines(3, 4))
    with FileHarness(path, state) as run:
        assert run.poll_ids() == [3]
    assert run.keys == ["in.jsonl/0/4"]


def test_other_file_with_the_same_name_is_a_new_source(path, tmp_path):
    read_new_ids(path)
    other = tmp_path / path.name
    other.write_text(make_lines(10, 14))
    with FileHarness(other, path.parent / "state") as run:
        assert run.poll_ids() == [10, 11, 12, 13]
    assert run.keys[0] == "in.jsonl#2/0/1"
    assert read_new_ids(path) == []


@pytest.mark.parametrize(("line", "expected_ids"), [(1, [0, 1, 2, 3]), (3, [2, 3]), (None, [3])])
def test_seek_to_line_sets_the_next_line(path, line, expected_ids):
    with FileHarness(path) as run:
        run.poll_ids()
        assert file_transport.seek_to_line(run.processor, run.settings, line) == (("in.jsonl", 0), line or 4)
        with pytest.raises(ValueError, match="has no line 9"):
            file_transport.seek_to_line(run.processor, run.settings, 9)
    append_text(path, make_lines(3, 4))
    assert read_new_ids(path) == expected_ids


def test_restart_on_a_pipe_logs_the_line_to_resend_from(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    for start in (0, 3):
        read_descriptor, write_descriptor = os.pipe()
        os.write(write_descriptor, make_lines(start, start + 3).rstrip().encode())
        with FileHarness(tmp_path / "/dev/fd" / str(read_descriptor), tmp_path / "state") as run:
            list(map(run.processor.process_batch, [records for _, records in run.transport.poll()]))
            os.close(write_descriptor)
            assert run.poll_ids() == [start + 2]
        os.close(read_descriptor)
    assert run.keys == ["stdin/0/6"]
    assert "Resend the input from line 4." in caplog.text
