"""Finished batches on disk, from which an interrupted study resumes.

There is no lock file, because a killed process would leave it behind. Each file is written
atomically and has its study's digest in its name, so concurrent runs at worst repeat some batches.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from jaxchoice.errors import ChoiceError, warn
from jaxchoice.execution.jobs import Records
from jaxchoice.execution.probes import Probe
from jaxchoice.execution.provenance import Provenance
from jaxchoice.report.writing import FilePath, open_atomic, to_path

FORMAT_VERSION = "0.1.0"
"""The release in which the recording of replications last changed."""
DIGEST_LENGTH = 16


class Checkpoint:
    """A directory that holds one study's manifest, probes and finished batches."""

    def __init__(self, directory: FilePath, provenance: Provenance) -> None:
        """Create or open the directory, and refuse one that holds a different study."""
        self.directory = to_path(directory)
        # Upgrading a library changes only rounding, so versions are not part of the identity.
        self.identity = {name: x for name, x in provenance.items() if name != "versions"}
        self.identity["version of jaxchoice"] = FORMAT_VERSION
        manifest = json.dumps(self.identity, indent=1).encode()
        self.digest = hashlib.sha256(manifest).hexdigest()[:DIGEST_LENGTH]
        self.has_warned = False
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            self._write_manifest(self._adopt_manifest() or manifest)
        except OSError as error:
            raise ChoiceError(
                f"Cannot create a checkpoint in {str(directory)!r}: {error.strerror}. "
                "Set `checkpoint` to a writable directory."
            ) from None

    def _adopt_manifest(self) -> bytes | None:
        """Adopt the digest of an existing manifest that differs at most in a Custom's function.

        Functions are compared by value (`read_probes`), and not by their description.
        """
        expected = json.dumps(_mask_functions(self.identity))
        for path in _list_manifests(self.directory):
            with suppress(OSError, ValueError):
                manifest = path.read_bytes()
                if json.dumps(_mask_functions(json.loads(manifest))) == expected:
                    self.digest = path.stem.removeprefix("study-")
                    return manifest
        return None

    def _write_manifest(self, manifest: bytes) -> None:
        """Write or repair this study's manifest, unless the directory holds another study."""
        path = self.directory / f"study-{self.digest}.json"
        is_new = not path.exists()
        if is_new:
            self._require_only_manifest(path)
        elif path.read_bytes() == manifest:
            return
        with open_atomic(path) as file:
            file.write(manifest)
        if is_new:
            try:  # Another study may have written its manifest concurrently.
                self._require_only_manifest(path)
            except ChoiceError:
                path.unlink(missing_ok=True)
                raise

    def _require_only_manifest(self, path: Path) -> None:
        """Raise if the directory has a manifest other than `path`."""
        for other_path in _list_manifests(self.directory):
            if other_path != path:
                self.raise_mismatch(self._describe_differences(other_path))

    def raise_mismatch(self, difference: str) -> NoReturn:
        """Raise the error for a checkpoint that was written with a different `difference`."""
        raise ChoiceError(
            f"The checkpoint in {str(self.directory)!r} was made with a different {difference}. "
            "Repeat the earlier call, or set `checkpoint` to a new directory."
        )

    def _describe_differences(self, other_path: Path) -> str:
        """Name the settings in which the manifest at `other_path` differs from this study."""
        changes: dict[str, str] = {}
        with suppress(OSError, ValueError, TypeError):
            stored = dict(_mask_functions(json.loads(other_path.read_bytes())))
            for name, value in _mask_functions(self.identity).items():
                stored_value = stored.get(name)
                if json.dumps(value) != json.dumps(stored_value):
                    changes[name] = "data set" if name == "data" else name
                    if isinstance(value, int | float | str) and len(str(value)) < 40:
                        changes[name] += f" ({stored_value!r} then, {value!r} now)"
        if "study" in changes:
            return changes["study"]
        if changes.keys() & {"model", "models", "sizes"}:  # These also change the data's digest.
            changes.pop("data", None)
        return " and ".join(changes.values()) or "study"

    def iterate_batches(self, replication_count: int) -> Iterator[tuple[int, Records]]:
        """Yield the first index and the records of each intact batch below `replication_count`."""
        for path in sorted(self.directory.glob(f"{self.digest}-*.npz")):
            match = re.fullmatch(r"\w+-(\d+)-(\d+)", path.stem)
            if match and (start := int(match[1])) < replication_count:
                records = _read_arrays(path)
                if records and all(len(x) == int(match[2]) - start for x in records.values()):
                    row_count = replication_count - start
                    yield start, {name: values[:row_count] for name, values in records.items()}

    def read_probes(self) -> list[Probe] | None:
        """Return the stored probes, or None if their file is corrupt or absent (as up to 0.2.0)."""
        arrays = _read_arrays(self.directory / f"probes-{self.digest}.npz")
        if arrays is None:
            return None
        return [
            {name: arrays[f"{name}_{index}"] for name in ("points", "values")}
            for index in range(len(arrays) // 2)
        ]

    def write_probes(self, probes: Sequence[Probe]) -> None:
        """Store the probes of the study's user-defined models."""
        arrays = {
            f"{name}_{index}": values
            for index, probe in enumerate(probes)
            for name, values in probe.items()
        }
        self._write_arrays(f"probes-{self.digest}.npz", arrays)

    def write_batch(self, batch: range, records: Records) -> None:
        """Store the records of one finished batch."""
        self._write_arrays(f"{self.digest}-{batch.start:09}-{batch.stop:09}.npz", records)

    def _write_arrays(self, file_name: str, arrays: Records) -> None:
        """Write an archive. A failure only warns, because the results are still in memory."""
        try:
            with open_atomic(self.directory / file_name) as file:
                np.savez(file, **arrays)  # type: ignore[arg-type]
        except ChoiceError as error:
            if not self.has_warned:
                self.has_warned = True
                reason = getattr(error.__context__, "strerror", None)
                warn(
                    f"Cannot write to the checkpoint in {str(self.directory)!r}: {reason}. The "
                    "study continues, but a rerun will repeat the batches that were not written."
                )


def is_setting_absent(directory: FilePath, name: str) -> bool:
    """Return whether `directory` holds a study whose manifest lacks the setting `name`."""
    for path in _list_manifests(to_path(directory)):
        with suppress(OSError, ValueError, TypeError):
            return name not in json.loads(path.read_bytes())
    return False


def _list_manifests(directory: Path) -> list[Path]:
    """Return the path of every study's manifest in `directory`."""
    return sorted(directory.glob(f"study-{'?' * DIGEST_LENGTH}.json"))


def _mask_functions(description: Any) -> Any:
    """Return the JSON `description` with None for the `function` of each Custom model."""
    if isinstance(description, list):
        return [_mask_functions(item) for item in description]
    if not isinstance(description, dict):
        return description
    masked = {name: _mask_functions(item) for name, item in description.items()}
    return masked | {"function": None} if masked.get("type") == "Custom" else masked


def _read_arrays(path: Path) -> Records | None:
    """Return the archive's arrays, or None if it is absent or fails its checksums."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return dict(archive)
    except Exception:  # Corruption raises many exception types, and all mean "recompute".
        return None
