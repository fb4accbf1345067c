"""The directory of the disk cache: its location, privacy, size limit and integrity."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxchoice.backend import disk_cache
from jaxchoice.backend.disk_cache import DiskCache, open_disk_cache

posix_only = pytest.mark.skipif(os.name != "posix", reason="file owners and modes")


@posix_only
def test_default_directory_is_private_and_under_xdg_cache_home(tmp_path, monkeypatch):
    monkeypatch.delenv("JAXCHOICE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert open_disk_cache().directory == tmp_path / "jaxchoice"
    assert (tmp_path / "jaxchoice").stat().st_mode & 0o777 == 0o700


def test_environment_variable_moves_or_disables_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCHOICE_CACHE_DIR", str(tmp_path / "a" / "b"))
    assert open_disk_cache().directory == tmp_path / "a" / "b"
    monkeypatch.setenv("JAXCHOICE_CACHE_DIR", "")
    assert open_disk_cache() is None


@posix_only
@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_what_others_can_write_to_is_not_read(tmp_path, monkeypatch, mode):
    monkeypatch.setenv("JAXCHOICE_CACHE_DIR", str(tmp_path))
    cache = open_disk_cache()
    cache.write_entry("key", b"code")
    next(tmp_path.iterdir()).chmod(mode)
    assert cache.read_entry("key") is None
    tmp_path.chmod(mode)
    assert open_disk_cache() is None


@posix_only
def test_what_another_user_owns_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCHOICE_CACHE_DIR", str(tmp_path))
    cache = open_disk_cache()
    cache.write_entry("key", b"code")
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    assert cache.read_entry("key") is None
    assert open_disk_cache() is None


def test_unwritable_location_is_not_an_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("JAXCHOICE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert open_disk_cache() is None
    cache = DiskCache(tmp_path / "deleted")
    cache.write_entry("key", b"code")
    assert cache.read_entry("key") is None


def test_failed_write_leaves_the_old_entry_and_no_temporary_file(tmp_path, monkeypatch):
    def raise_read_only(*_):
        raise OSError("Read-only file system")

    cache = DiskCache(tmp_path)
    cache.write_entry("key", b"old")
    monkeypatch.setattr(os, "replace", raise_read_only)
    monkeypatch.setattr(os, "utime", raise_read_only)
    cache.write_entry("key", b"new")
    assert cache.read_entry("key") == b"old"
    assert len(list(tmp_path.iterdir())) == 1


def test_damaged_or_renamed_entry_is_a_miss(tmp_path):
    cache = DiskCache(tmp_path)
    cache.write_entry("key", b"code")
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    for damaged in (b"", content[:-1], content + b"\0", content[:-1] + b"E"):
        path.write_bytes(damaged)
        assert cache.read_entry("key") is None
    path.with_stem("other").write_bytes(content)
    assert cache.read_entry("other") is None


def test_least_recently_used_entries_are_evicted_and_other_files_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_CACHE_BYTES", 3500)
    (tmp_path / "data.csv").write_bytes(bytes(5000))
    cache = DiskCache(tmp_path)
    for timestamp, key in enumerate("abc"):
        cache.write_entry(key, bytes(1000))
        os.utime(next(tmp_path.glob(f"{key}.*")), (timestamp, timestamp))
    cache.read_entry("a")
    cache.write_entry("d", bytes(1000))
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["a", "c", "d", "data"]


def test_concurrent_writers_and_eviction_never_give_a_partial_entry(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_CACHE_BYTES", 250_000)

    def write_and_read(index):
        cache = DiskCache(tmp_path)
        cache.write_entry(str(index % 4), bytes([index % 4]) * 100_000)
        return cache.read_entry("0")

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, range(100))) - {None} == {bytes(100_000)}
