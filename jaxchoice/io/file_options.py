"""The keywords for reading a file, apart from the readers so that a frame imports none of them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from jaxchoice.errors import ChoiceError


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """The keywords that control how a file is read. `Observations` documents them."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    column_names: Sequence[str] | None = None
    skip_rows: int | Sequence[int] | None = None


def reject_unused_options(
    options: FileOptions, valid_keywords: Collection[str], source_name: str
) -> None:
    """Refuse any option that is set and is not in `valid_keywords`."""
    for keyword in FileOptions.__annotations__:
        if getattr(options, keyword) is not None and keyword not in valid_keywords:
            raise ChoiceError(f"`{keyword}` has no meaning for {source_name}. Omit it.")
