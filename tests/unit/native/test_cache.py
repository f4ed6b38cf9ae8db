import os
import tempfile
import time

import numba
import pytest

from mbc_stream.native import cache, entry_point


def double_value(value: int) -> int:
    return 2 * value


def call_new_entry_point():
    """Return whether a new dispatcher, like that of a new process, finds its code in the cache."""
    cache.find_writable_directory.cache_clear()
    dispatcher = entry_point(double_value)
    assert dispatcher(21) == 42
    return bool(dispatcher.stats.cache_hits)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "image"))
    monkeypatch.setattr(cache, "user_cache_dir", lambda *args, **kwargs: tmp_path / "user")
    yield tmp_path / "image"
    cache.find_writable_directory.cache_clear()


@pytest.fixture
def deny_writing(monkeypatch):
    """Return a function that makes all directories read-only, which `chmod` cannot do for root."""

    def raise_permission_error(**kwargs):
        raise PermissionError

    return lambda: monkeypatch.setattr(tempfile, "TemporaryFile", raise_permission_error)


def test_read_only_cache_is_used(deny_writing):
    assert not call_new_entry_point()
    deny_writing()
    assert call_new_entry_point()


def test_code_that_refers_to_a_removed_module_is_recompiled(monkeypatch):
    def raise_module_not_found(*args):
        raise ModuleNotFoundError

    assert not call_new_entry_point()
    monkeypatch.setattr(cache.caching.IndexDataCacheFile, "load", raise_module_not_found)
    assert not call_new_entry_point()


def test_moved_cache_is_used(cache_directory, monkeypatch):
    call_new_entry_point()
    moved_directory = cache_directory.rename(cache_directory.with_name("moved"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(moved_directory))
    assert call_new_entry_point()


def test_user_directory_is_used_if_the_preferred_one_cannot_be_created(cache_directory, tmp_path):
    cache_directory.touch()
    assert not call_new_entry_point()
    assert list((tmp_path / "user").glob("*.nbc"))
    assert call_new_entry_point()


def test_entry_point_works_without_any_writable_directory(deny_writing):
    deny_writing()
    assert not call_new_entry_point()
    assert not call_new_entry_point()


def test_only_old_files_of_other_fingerprints_are_removed(tmp_path):
    old_time = time.time() - 2 * cache.STALE_AFTER_SECONDS
    for name in ["other.nbi", "other.1.nbc", "other.pyc", "current.nbi"]:
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (old_time, old_time))
    (tmp_path / "recent.nbi").touch()
    cache.remove_stale_files(tmp_path, {"current"})
    assert {path.name for path in tmp_path.iterdir()} == {"other.pyc", "current.nbi", "recent.nbi"}
