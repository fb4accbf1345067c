"""A size-limited directory of checksummed files that only the user can write to.

Entries hold machine code, so a file that another user could have written is never read. The cache
is an optimization: every failure to read is a miss, and every failure to write is ignored.
"""

import hashlib
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_dir

DIRECTORY_VARIABLE = "JAXCHOICE_CACHE_DIR"
MAX_CACHE_BYTES = 512 * 2**20
ENTRY_SUFFIX = ".jaxchoice-program"
"""Only files with this suffix are deleted, since the user may name a directory that has others."""
CHECKSUM_BYTES = 32


@dataclass(frozen=True)
class DiskCache:
    """Byte strings by key. Any number of threads and processes may share `directory`."""

    directory: Path

    def read_entry(self, key: str) -> bytes | None:
        """Return the entry of `key`; None if it is missing, damaged or writable by another user."""
        path = self.directory / f"{key}{ENTRY_SUFFIX}"
        try:
            with path.open("rb") as file:
                content = file.read() if _is_private(os.fstat(file.fileno())) else b""
        except OSError:
            return None
        payload = content[CHECKSUM_BYTES:]
        if content[:CHECKSUM_BYTES] != _compute_checksum(key, payload):
            return None
        with suppress(OSError):
            os.utime(path)  # Eviction is by modification time.
        return payload

    def write_entry(self, key: str, payload: bytes) -> None:
        """Replace the entry of `key` atomically, and evict the least recently used entries."""
        with suppress(OSError):
            descriptor, name = tempfile.mkstemp(ENTRY_SUFFIX, dir=self.directory)
            try:
                with open(descriptor, "wb") as file:
                    file.write(_compute_checksum(key, payload) + payload)
                os.replace(name, self.directory / f"{key}{ENTRY_SUFFIX}")
            finally:
                Path(name).unlink(missing_ok=True)
            self._evict_entries()

    def _evict_entries(self) -> None:
        """Keep the most recently used entries that fit in `MAX_CACHE_BYTES`."""
        entries = []
        for path in self.directory.glob(f"*{ENTRY_SUFFIX}"):
            with suppress(OSError):  # Another process may have evicted it.
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total_bytes = 0
        for _, size, path in sorted(entries, reverse=True):
            total_bytes += size
            if total_bytes > MAX_CACHE_BYTES:
                path.unlink(missing_ok=True)


def open_disk_cache() -> DiskCache | None:
    """Return the user's cache; None if it is turned off, cannot be created or is not private."""
    setting = os.environ.get(DIRECTORY_VARIABLE)
    if setting == "":
        return None
    try:
        directory = Path(setting or user_cache_dir("jaxchoice", appauthor=False)).expanduser()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return DiskCache(directory) if _is_private(directory.stat()) else None
    except (OSError, RuntimeError):  # The latter if the user has no home directory.
        return None


def _is_private(status: os.stat_result) -> bool:
    """Whether only the user can write to a file. Windows has no owner or mode to check."""
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _compute_checksum(key: str, payload: bytes) -> bytes:
    """Return the SHA-256 of an entry. It covers `key`, so a renamed file is not valid."""
    return hashlib.sha256(key.encode() + payload).digest()
