"""Sets of 0/1 columns that code the levels of one variable."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxchoice.analysis.columns import is_dummy
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.io.columns import Labels

NO_LEVEL = "(none)"


def read_dummy_set(data: Dataset, names: Sequence[str]) -> Labels:
    """Return the name of the column that is 1 in each cell, or `NO_LEVEL` where all are 0."""
    if not names or not all(isinstance(x, str) for x in names) or len({*names}) < len(names):
        raise ChoiceError(f"A set of 0/1 columns must list distinct names, not {names!r:.200}.")
    data.load_columns(names)
    columns = np.array(np.broadcast_arrays(*map(data.get_numbers, names)), dtype=float)
    if invalid := [name for name, x in zip(names, columns, strict=True) if not is_dummy(data, x)]:
        raise ChoiceError(f"{format_list(invalid)} is not 0 or 1, so it codes no level.")
    totals = columns.sum(axis=0)
    is_valid = data.find_valid_cells(totals)
    if overlap_count := np.count_nonzero(is_valid & (totals > 1)):
        raise ChoiceError(
            f"Several of {format_list(names)} are 1 in {overlap_count:,} rows, so they are not the "
            "levels of one variable. Name them separately."
        )
    codes = np.where(totals == 1, np.nan_to_num(columns).argmax(axis=0) + 1, 0)
    return Labels(np.where(is_valid, codes, -1), pd.Index([NO_LEVEL, *names]), declared=True)
