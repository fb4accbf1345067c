"""The `Source` protocol, and the sources whose columns are typed: frames, Parquet and Feather."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import pandas as pd
import pyarrow as pa

from jaxchoice.errors import ChoiceError
from jaxchoice.io.series import attach_value_labels


def copy_to_arrow_buffer(content: bytes | memoryview) -> pa.Buffer:
    """Copy into Arrow's memory. Its threads abort an exiting process if they free Python's."""
    buffer = pa.allocate_buffer(len(content))
    memoryview(buffer).cast("B")[:] = content
    return buffer


class Source(Protocol):
    """A picklable snapshot of a table, unaffected by later changes to its file or frame."""

    @property
    def names(self) -> list[str]:
        """The column names, without surrounding whitespace."""

    def __len__(self) -> int:
        """Return the number of rows."""

    def read_columns(self, indices: Sequence[int]) -> list[pd.Series]:
        """Return the columns at `indices`."""

    def describe_row(self, row_index: int) -> str:
        """Return the location of a row, for messages."""
        return f"row {row_index + 1:,}"


class PandasSource(Source):
    """A pandas frame. Named index levels, such as (task, alternative), become columns."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.index = frame.index
        levels = [x for x in frame.index.names if x is not None and x not in frame.columns]
        self.frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)

    @property
    def names(self) -> list[str]:
        """The column names, as stripped strings."""
        return [str(name).strip() for name in self.frame.columns]

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.frame)

    def read_columns(self, indices: Sequence[int]) -> list[pd.Series]:
        """Return the columns at `indices`."""
        labels = self.frame.columns
        use_labels = labels.is_unique and labels.nlevels == 1  # Twice as fast as `iloc`.
        return [self.frame[labels[k]] if use_labels else self.frame.iloc[:, k] for k in indices]


class LabelledSource(PandasSource):
    """A statistical package's table: stored codes, and `{column: {code: label}}`."""

    def __init__(self, frame: pd.DataFrame, value_labels: Mapping[str, Mapping[Any, str]]) -> None:
        super().__init__(frame.reset_index(drop=True))
        self.value_labels = value_labels

    def read_columns(self, indices: Sequence[int]) -> list[pd.Series]:
        """Return the columns at `indices`, with their value labels attached."""
        return [
            attach_value_labels(codes, labels)
            if (labels := self.value_labels.get(str(codes.name)))
            else codes
            for codes in super().read_columns(indices)
        ]


@dataclass(frozen=True, eq=False)
class ArrowSource(Source):
    """An Arrow table."""

    table: pa.Table

    @property
    def names(self) -> list[str]:
        """The column names, stripped."""
        return [name.strip() for name in self.table.column_names]

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.table)

    def read_columns(self, indices: Sequence[int]) -> list[pd.Series]:
        """Convert the columns at `indices` to pandas."""
        return _convert_table(self.table.select(indices))


@dataclass(frozen=True, eq=False)
class ParquetSource(Source):
    """The bytes of a Parquet file, from which columns are decoded on demand."""

    content: pa.Buffer

    def _open_file(self) -> Any:
        """Return a `ParquetFile`, which is not stored because it cannot be pickled."""
        import pyarrow.parquet

        return pyarrow.parquet.ParquetFile(pa.BufferReader(self.content))

    @cached_property
    def _stored_names(self) -> list[str]:
        """The column names as the file spells them."""
        return list(self._open_file().schema_arrow.names)

    @property
    def names(self) -> list[str]:
        """The column names, stripped."""
        return [name.strip() for name in self._stored_names]

    def __len__(self) -> int:
        """Return the number of rows."""
        return int(self._open_file().metadata.num_rows)

    def read_columns(self, indices: Sequence[int]) -> list[pd.Series]:
        """Decode the columns at `indices`."""
        names = [self._stored_names[index] for index in indices]
        try:
            return _convert_table(self._open_file().read(names).select(names))
        except (pa.ArrowException, OSError) as error:
            raise ChoiceError(f"The Parquet file is corrupt ({error}). Write it again.") from None


def _convert_table(table: pa.Table) -> list[pd.Series]:
    """Convert each column to pandas. Integers with nulls stay integers, to keep long ids exact."""
    converted = []
    for column in table.columns:
        nullable_types = {pa.int64(): pd.Int64Dtype()} if column.null_count else {}
        series = column.to_pandas(types_mapper=nullable_types.get)
        # Unless pandas wrote it, an unordered dictionary's order depends on the order of the rows.
        is_unordered = pa.types.is_dictionary(column.type) and not column.type.ordered
        if is_unordered and table.schema.pandas_metadata is None:
            series = series.cat.reorder_categories(series.cat.categories.sort_values())
        converted.append(series)
    return converted


def wrap_frame(frame: Any) -> Source:
    """Return a source for a pandas frame, or for any frame that narwhals converts to Arrow."""
    if isinstance(frame, pd.DataFrame):
        return PandasSource(frame)
    import narwhals

    if isinstance(frame, pa.RecordBatch):
        frame = pa.Table.from_batches([frame])
    try:
        return ArrowSource(narwhals.from_native(frame).lazy().collect().to_arrow())
    except TypeError:
        raise ChoiceError(
            f"Cannot use a {type(frame).__name__} as a table. "
            "Give a pandas, polars or Arrow frame, or the path of a file."
        ) from None
