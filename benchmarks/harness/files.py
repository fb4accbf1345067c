"""Frames as the files that tools read."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

_SCRATCH = TemporaryDirectory()


def write_frame(frame: Any, path: Path) -> Path:
    """By the path's ending. Several frames and fits by name become a directory of files."""
    if isinstance(frame, Mapping):
        path.mkdir()
        for name, each in frame.items():
            write_frame(
                each, path / f"{name}.{'csv' if isinstance(each, pd.DataFrame) else 'jaxchoice'}"
            )
    elif path.suffix == ".jaxchoice":
        frame.save(path)
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), path)
    else:
        frame.to_parquet(path, compression=None)
    return path


def get_scratch_path(ending: str) -> Path:
    """A file that lasts as long as this process."""
    return Path(_SCRATCH.name) / f"scratch.{ending}"
