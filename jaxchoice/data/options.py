"""The keywords that every data constructor takes, and the opening of its table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from jaxchoice.data.dataset import Dataset
from jaxchoice.data.table import Table, as_table
from jaxchoice.errors import ChoiceError, require_option
from jaxchoice.io.file_options import FileOptions

SAMPLE_KEYWORDS = ("person", "cluster", "strata", "weight", "frequency", "order")
"""The keywords whose column or expression defines the sample."""


@dataclass(frozen=True, kw_only=True)
class DataOptions(FileOptions):
    """The keywords shared by all data constructors. `Observations` documents them."""

    person: str | Sequence[str] | None = None
    order: str | None = None
    cluster: str | Sequence[str] | None = None
    strata: str | None = None
    lonely: str | None = None
    weight: str | None = None
    frequency: str | None = None
    where: str | None = None
    missing: str = "refuse"
    categorical: Sequence[str] | None = None

    @property
    def sample_columns(self) -> dict[str, Any]:
        """The value of each of `SAMPLE_KEYWORDS` that is set."""
        return {k: value for k in SAMPLE_KEYWORDS if (value := getattr(self, k)) is not None}


def collect_options(arguments: Mapping[str, Any]) -> DataOptions:
    """Select the shared keywords from a constructor's `locals()`, which must include them all."""
    return DataOptions(**{field.name: arguments[field.name] for field in fields(DataOptions)})


def open_table(source: Any, options: DataOptions, *expressions: object) -> Table:
    """Validate `options`, and read the columns that they and `expressions` use in one scan."""
    require_option("missing", options.missing, ("refuse", "drop"))
    for keyword, value in options.sample_columns.items():
        is_list = keyword in ("person", "cluster") and isinstance(value, list | tuple) and value
        for name in value if is_list else [value]:
            require_text(**{keyword: name})
    require_text(where=options.where)
    table = as_table(source.frame if isinstance(source, Dataset) else source, options)
    table.prefetch_columns(options.sample_columns, options.where, expressions)
    names = options.categorical or ()
    if not isinstance(names, str | list | tuple) or not all(isinstance(x, str) for x in names):
        raise ChoiceError(f"`categorical` must be a list of column names, not {names!r:.200}.")
    return table.declare_categories([names] if isinstance(names, str) else names)


def require_text(**keywords: object) -> None:
    """Refuse any keyword whose value is neither a string nor None."""
    for keyword, value in keywords.items():
        if not isinstance(value, str | None):
            raise ChoiceError(
                f"`{keyword}` must be a column's name, as text, not a {type(value).__name__}."
            )
