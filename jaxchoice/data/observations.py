"""`Observations`: data with one row for each observation, for models written `y ~ x`."""

from collections.abc import Collection, Sequence
from typing import Any, Self, final

import numpy as np
import pandas as pd

from jaxchoice.arrays import Bools
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.description import describe_columns
from jaxchoice.data.options import collect_options, open_table
from jaxchoice.data.sample import Sample
from jaxchoice.data.sampling import finalize_dataset, reread_sample
from jaxchoice.errors import refuse_unknown_keywords


@final
class Observations(Dataset):
    """A table in which each row is one observation, with its sampling design.

    Parameters
    ----------
    table
        A pandas, polars or Arrow frame, or the path of a file.
    person
        The column of person ids, in a panel.
    order
        The time order of a person's tasks: numbers, dates or an ordered category.
    cluster
        The column that identifies independent units. By default, `person`.
    strata
        The column of strata, in a stratified sample.
    lonely
        The treatment of a stratum with one cluster: "refuse" (the default), "centre" or
        "certainty". It needs `strata`.
    weight
        An expression for sampling weights, which are rescaled to a mean of 1.
    frequency
        An expression for non-negative integers, each equal to repeating the task that often.
    where
        A condition that selects tasks, before they are validated.
    missing
        "refuse", or "drop" to remove and count the tasks with a missing value.
    categorical
        Columns to treat as categories, in which even `NA` is a label.
    encoding
        The encoding of a text, SPSS, SAS or R file. For text, it is detected by default.
    delimiter
        The character between the cells of a text file. It is detected by default.
    decimal
        The decimal mark of a text file or sheet, "." or ",". It is detected by default.
    sheet
        The name of a workbook's sheet, or of a data frame in an R file.
    column_names
        The column names of a file without a header.
    skip_rows
        The number of lines above the header, or a list of line numbers to skip, from 1.

    Raises
    ------
    ChoiceError
        If the file cannot be read, a column does not exist, a weight or frequency is invalid, or
        a value that these keywords use is missing.

    Examples
    --------
    >>> table = pd.DataFrame({"y": [1.0, 2.0, 4.0], "w": [1, 1, 2]})
    >>> jc.Observations(table, weight="w", where="y > 1")
    <Observations: 2 rows>
    """

    @refuse_unknown_keywords
    def __init__(
        self,
        table: Any,
        *,
        person: str | Sequence[str] | None = None,
        order: str | None = None,
        cluster: str | Sequence[str] | None = None,
        strata: str | None = None,
        lonely: str | None = None,
        weight: str | None = None,
        frequency: str | None = None,
        where: str | None = None,
        missing: str = "refuse",
        categorical: Sequence[str] | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        sheet: str | None = None,
        column_names: Sequence[str] | None = None,
        skip_rows: int | Sequence[int] | None = None,
    ) -> None:
        options = collect_options(locals())
        table = open_table(table, options)
        tasks = pd.RangeIndex(table.row_count)
        super().__init__(table=table, rows=None, tasks=tasks, sample=Sample(table.row_count))
        vars(self).update(vars(finalize_dataset(self, [], options)))

    def __repr__(self) -> str:
        """Return the number of rows."""
        return f"<Observations: {len(self):,} rows>"

    @property
    def cell_mask(self) -> Bools:
        """A (1, tasks) mask that is true everywhere."""
        return np.ones((1, len(self)), dtype=bool)

    @property
    def index(self) -> pd.Index:
        """The index of a pandas frame, so that `frame["y_hat"] = fit.predict(frame)` aligns."""
        if (frame_index := self.table.index) is None:
            return self.tasks
        return frame_index if self.rows is None else frame_index[self.rows]

    def describe(self, *columns: str) -> pd.DataFrame:
        """Summarize columns.

        Parameters
        ----------
        *columns
            The column names. By default, all.

        Returns
        -------
        pandas.DataFrame
            One row for each column: its numbers of `missing` and `distinct` values and, if it is
            numeric, its weighted `mean`, `min` and `max`.

        Examples
        --------
        >>> data = jc.Observations(pd.DataFrame({"y": [1.0, 4.0], "w": [1, 2]}), weight="w")
        >>> data.describe("y")["mean"].round(6).to_dict()
        {'y': 3.0}
        """
        return describe_columns(self, columns or self.columns)

    def update_sample(self, keywords: Collection[str]) -> Self:
        """Return a copy with these sample keywords, such as `weight`, evaluated again."""
        return reread_sample(self, keywords)
