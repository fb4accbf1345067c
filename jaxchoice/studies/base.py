"""The base class of every study's result."""

from abc import abstractmethod

import pandas as pd

from jaxchoice.execution.provenance import Provenance
from jaxchoice.report.writing import FilePath, open_atomic, require_suffix
from jaxchoice.results.result import Result


class Study(Result):
    """A result that records the inputs from which it was computed."""

    provenance: Provenance

    @abstractmethod
    def tidy(self) -> pd.DataFrame:
        """Return every replication's results as a long table, with one variable per column."""

    @property
    def _sampling_notes(self) -> list[str]:
        """The summary's note about sampled choice sets, if the data has them."""
        note = (
            "The choice sets are samples of the alternatives, so hit rates are far higher than "
            "they would be on the full sets."
        )
        return [note] if self.provenance.get("sampled_sets") else []

    def to_parquet(self, path: FilePath) -> None:
        """Write `tidy()` to a Parquet file.

        Parameters
        ----------
        path : str or Path
            The output file. `pd.read_parquet(path).attrs` returns the provenance.
        """
        require_suffix(path, "Parquet")
        frame = self.tidy()
        frame.attrs = dict(self.provenance)
        with open_atomic(path) as file:
            frame.to_parquet(file, index=False)


def stack_parameters(frame: pd.DataFrame, name: str = "estimate") -> pd.Series:
    """Convert a frame with one column per parameter to a series with a `parameter` level."""
    return frame.rename_axis(columns="parameter").stack().rename(name)


def shorten_error_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Rename each `error_x` column to `error`, for display next to its measure."""
    return frame.rename(columns=lambda name: "error" if name.startswith("error_") else name)
