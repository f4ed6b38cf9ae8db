import pytest
from mbc_connectors import files


@pytest.fixture
def read_rows(tmp_path):
    def read(data, name="a.csv", classes=("queue",), **options):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return list(files.read(tmp_path / name, classes, **options))

    return read


@pytest.fixture
def small_batches(monkeypatch):
    """Limit each batch to a few lines."""
    read_batch = files.input_file.LineReader.read_batch
    monkeypatch.setattr(
        files.input_file.LineReader, "read_batch", lambda self, size=20: read_batch(self, min(size, 20))
    )
