"""A frame or file as named columns, each converted on first use and then cached."""

import copy
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from jaxchoice.data.expression import list_columns, parse_expression
from jaxchoice.errors import ChoiceError, suggest_nearest
from jaxchoice.io.columns import Values, declare_category
from jaxchoice.io.file_options import FileOptions, reject_unused_options
from jaxchoice.io.series import VALUE_CODES, convert_series
from jaxchoice.io.sources import Source, wrap_frame


class ColumnNames(list[str]):
    """Column names, in which `in` also finds a file's header in another letter case."""

    def __init__(self, names: Iterable[str], header: Mapping[str, str]) -> None:
        super().__init__(names)
        self.header = header
        """The file's column names by their case-folded form, where that is unique."""

    def resolve_name(self, name: str) -> str:
        """Return the stored spelling of `name`, or `name` if no column matches it."""
        return name if super().__contains__(name) else self.header.get(name.casefold(), name)

    def __contains__(self, name: object) -> bool:
        """Return whether `name` resolves to a column."""
        return isinstance(name, str) and super().__contains__(self.resolve_name(name))

    def select_names(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that match a column, in column order."""
        name_by_column = {self.resolve_name(name): name for name in sorted(names)}
        return [name_by_column[name] for name in self if name in name_by_column]


class Table:
    """A snapshot of the user's table: later changes to a frame or a file do not affect it."""

    def __init__(
        self, source: Source, *, ignore_case: bool = False, file_name: str | None = None
    ) -> None:
        names = source.names
        counts = Counter(map(str.casefold, set(names)) if ignore_case else ())
        header = {name.casefold(): name for name in names if counts[name.casefold()] == 1}
        self.names = ColumnNames(names, header)
        self.row_count = len(source)
        self.describe_row = source.describe_row
        self.index: pd.Index | None = getattr(source, "index", None)
        """The index of a pandas frame, or None for any other source."""
        self.file_name = file_name
        self._source = source
        self._columns: dict[str, Values] = {}
        if not self.row_count:
            raise ChoiceError("The table has no rows.")

    def load_columns(self, names: Iterable[str]) -> None:
        """Read the columns that are not cached yet, in one scan."""
        stored_names = dict.fromkeys(self.names.resolve_name(str(name)) for name in names)
        unread = [name for name in stored_names if name not in self._columns]
        for name in unread:
            if name not in self.names:
                raise ChoiceError(
                    f"There is no column {name!r}. {suggest_nearest(name, self.names)}"
                )
            if self.names.count(name) > 1:
                raise ChoiceError(f"Several columns are named {name!r}. Rename all but one.")
        if unread:
            columns = self._source.read_columns([self.names.index(name) for name in unread])
            self._columns |= {x: convert_series(x, s) for x, s in zip(unread, columns, strict=True)}

    def prefetch_columns(self, *texts: object) -> None:
        """Read in one scan the columns of these expressions, or of lists and dicts of them."""
        self.load_columns(name for name in self._find_column_names(texts) if name in self.names)

    def _find_column_names(self, text: object) -> Iterable[str]:
        """Yield the names in an expression, or in nested lists and dicts of expressions."""
        if isinstance(text, Mapping | list | tuple):
            for part in text.values() if isinstance(text, Mapping) else text:
                yield from self._find_column_names(part)
        elif isinstance(text, str):
            with suppress(ChoiceError):  # The caller that evaluates `text` reports the error.
                yield from [text] if text in self.names else list_columns(parse_expression(text))

    def get_column(self, name: str) -> Values:
        """Return a column with one value for each row."""
        self.load_columns([name])
        return self._columns[self.names.resolve_name(name)]

    def declare_categories(self, names: Sequence[str]) -> "Table":
        """Return a table in which these columns are categories, where even NA is a label."""
        if not names:
            return self
        declared = {self.names.resolve_name(x): declare_category(self.get_column(x)) for x in names}
        table = copy.copy(self)
        table._columns = self._columns | declared
        return table

    def to_frame(self) -> pd.DataFrame:
        """Return all columns as a pandas frame, with any value codes in its `attrs`."""
        columns = self._source.read_columns(range(len(self.names)))
        frame = pd.concat(columns, axis=1, keys=self.names)
        for column in (x for x in columns if VALUE_CODES in x.attrs):
            frame.attrs.setdefault(VALUE_CODES, {}).update(column.attrs[VALUE_CODES])
        return frame


def as_table(source: Any, options: FileOptions) -> Table:
    """Return a table for a path, or for a pandas, polars or Arrow frame."""
    if isinstance(source, str | os.PathLike):
        from jaxchoice.io.files import read_file

        return Table(
            read_file(Path(source), options), ignore_case=True, file_name=Path(source).name
        )
    reject_unused_options(options, (), "a table that is not a file")
    return source if isinstance(source, Table) else Table(wrap_frame(source))
