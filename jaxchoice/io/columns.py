"""The two representations of a column: a numeric array, or `Labels`."""

import unicodedata
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Bools, Floats, Ints
from jaxchoice.errors import ChoiceError
from jaxchoice.io.precision import exceeds_exact_range, restore_decimals

MISSING_WORDS = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", ".", "<na>", "\\n"})
"""Lower-case words that mean a missing value in a numeric column."""

NA_WORDS = MISSING_WORDS - {"none"}
"""Those that also mean it in a text column, where "None" may be the label of an opt-out."""

NA_SPELLINGS = ["NaN", *NA_WORDS, *map(str.upper, NA_WORDS)]

BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n"), 0.0),
}

_FORMATTED_NUMBER = r"[-−(]?\s?(?:[$€£¥₹]\s?)?[-−]?[0-9][0-9.,' \xa0]*(?:[-$€£¥₹%)])?"
"""Text that is intended as a number but does not parse as one: $12.50, 15% or 1,5."""


def to_key(label: object) -> str:
    """Return the string by which labels are compared, which is equal for 1, 1.0 and "1"."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label)


def _normalize_unicode(text: str) -> str:
    """Return `text` in Unicode's composed form, NFC."""
    return unicodedata.normalize("NFC", text)


def to_json_value(value: object) -> Any:
    """Convert a label, or nested lists and mappings of labels, to JSON-serializable types."""
    if isinstance(value, Mapping):
        return {to_key(name): to_json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple | pd.Index | np.ndarray):
        return [to_json_value(item) for item in value]
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return value if isinstance(value, str | int | float | None) else to_key(value)


@dataclass(frozen=True, eq=False)
class Labels:
    """A dictionary-encoded column."""

    codes: Ints
    """Indices into `levels`, of any shape, with −1 for a missing value."""
    levels: pd.Index
    declared: bool = False
    """Whether the user declared the column categorical, which also fixes the order of `levels`."""
    value_codes: tuple[Hashable, ...] | None = None
    """For a value-labelled column, the code that the file stores for each level."""
    na_is_label: bool = False
    """Whether any remaining level such as "NA" is known to be a label, not a missing value."""

    @cached_property
    def keys(self) -> list[str]:
        """The comparison key of each level."""
        return [to_key(level) for level in self.levels]

    def with_codes(self, codes: Ints) -> "Labels":
        """Return a column with the same levels and other `codes`."""
        return replace(self, codes=codes)

    def map_levels(self, by_level: Any, missing: Any) -> AnyArray:
        """Return `by_level[code]` for each cell, and `missing`, which sets the dtype, for −1."""
        return np.append(np.asarray(by_level, dtype=np.asarray(missing).dtype), missing)[self.codes]

    def count_levels(self) -> Ints:
        """Return the number of cells of each level."""
        return np.bincount(self.codes.ravel() + 1, minlength=len(self.levels) + 1)[1:]

    def mask_na(self, keep: Collection[object] = ()) -> "Labels":
        """Return the column with words such as NA missing, unless declared or in `keep`."""
        is_final = self.declared or self.na_is_label or self.value_codes is not None
        if is_final or self.levels.dtype.kind in "biufmM":
            return self
        is_na = self.levels.isin([word for word in NA_SPELLINGS if word not in keep])
        codes = self.codes
        if is_na.any():
            codes = np.where(self.map_levels(is_na, True), -1, codes)
        return replace(self, codes=codes, na_is_label=True)

    def match_levels(self, labels: Sequence[object]) -> Ints:
        """Return the index in `labels` of each level, or −1: by its label, or else by an alias."""
        index_by_key = {_normalize_unicode(to_key(x)): index for index, x in enumerate(labels)}
        level_keys = [_normalize_unicode(key) for key in self.keys]
        indices = np.array([index_by_key.get(key, -1) for key in level_keys], dtype=np.int32)
        for key in level_keys:  # One level's label is never another level's alias.
            index_by_key.pop(key, None)
        for aliases in self._list_aliases() if index_by_key else ():
            indices = np.where(indices < 0, [index_by_key.get(x, -1) for x in aliases], indices)
        return indices

    def _list_aliases(self) -> list[list[str]]:
        """Return other keys of each level: its code, its shared label, or its float32 value."""
        if self.value_codes is not None:
            codes = [to_key(code) for code in self.value_codes]
            pairs = zip(self.keys, codes, strict=True)
            return [codes, [label.removesuffix(f" ({code})") for label, code in pairs]]
        if self.levels.dtype.kind == "f":
            with np.errstate(over="ignore"):
                rounded = self.levels.to_numpy(dtype=np.float32).tolist()
            return [["" if value.is_integer() else to_key(value) for value in rounded]]
        return []

    def match_cells(self, labels: Sequence[object]) -> Ints:
        """Return the index in `labels` of each cell, or −1 if it is missing or has no match."""
        return self.map_levels(self.match_levels(labels), np.int32(-1))

    def compute_indicator(self, label: object) -> Floats:
        """Return 1 in the cells that equal `label`, NaN in missing cells, and 0 elsewhere."""
        return self.map_levels(self.match_levels([label]) == 0, np.nan)

    def assign_label(self, label: str, cells: Bools | None) -> "Labels":
        """Return the column with `cells`, or every cell if None, set to `label`."""
        is_unchanged = np.False_ if cells is None else ~cells
        if self.value_codes is not None and (matches := self.match_levels([label]) == 0).any():
            assigned = np.full_like(self.codes, matches.argmax())
            return self.with_codes(np.where(is_unchanged, self.codes, assigned))
        levels = list(dict.fromkeys([label, *self.keys]))
        codes = self.match_cells(levels) * is_unchanged
        return Labels(codes, pd.Index(levels), self.declared, na_is_label=self.na_is_label)

    def get_code_by_label(self) -> dict[str, Hashable]:
        """Return the value code of each level's key; empty without value labels."""
        return dict(zip(self.keys, self.value_codes or (), strict=False))

    def list_present_levels(self) -> list[Hashable]:
        """Return the levels that occur, in their declared order or else sorted."""
        levels = self.levels[self.count_levels() > 0].tolist()
        return list(levels) if self.declared else sort_labels(levels)

    def parse_levels(self, *, allow_booleans: bool) -> tuple[Floats, Bools]:
        """Return each level as a number, and a mask of those neither numeric nor missing."""
        texts = pd.Series(self.levels.astype(str)).str.lower()
        numbers = pd.to_numeric(texts, errors="coerce").astype(float)
        if allow_booleans:
            numbers = numbers.fillna(texts.map(BOOLEAN_WORDS).astype(float))
        return numbers.to_numpy(), (numbers.isna() & ~texts.isin(MISSING_WORDS)).to_numpy()

    def is_category(self) -> bool:
        """Return False for booleans, and for numbers with or without some invalid cells."""
        if self.declared or self.value_codes is not None:
            return self.declared
        counts = self.count_levels()
        numbers, is_word = self.parse_levels(allow_booleans=False)
        is_word = is_word & (counts > 0)
        words = pd.Series(self.levels[is_word].astype(str))
        is_numeric = (counts > 0) & ~np.isnan(numbers)
        if exceeds_exact_range(numbers) and not is_word.any():  # Ids that float64 would merge.
            return all(x.lstrip("-").isdecimal() for x in self.levels[is_numeric].astype(str))
        spellings = set(words.str.lower())
        if spellings <= BOOLEAN_WORDS.keys() and (
            spellings <= {"true", "false"} or is_word.sum() + is_numeric.sum() > 2
        ):
            return bool(spellings & {"t", "f"}) and not is_numeric.any()
        is_numeric[is_word] = words.str.fullmatch(_FORMATTED_NUMBER).to_numpy(dtype=bool)
        is_word &= ~is_numeric
        # "-" among numbers is a placeholder, but "-", "0" and "+" are levels.
        if is_numeric.any() and not any(x.isalnum() or x == "+" for x in "".join(words)):
            return False
        has_few_numbers = is_numeric.sum() <= max(10, is_word.sum())
        return bool(has_few_numbers and counts[is_word].sum() > counts[is_numeric].sum())


Values: TypeAlias = AnyArray | Labels
"""A column: numbers with NaN for a missing value, or labels."""


def sort_labels(labels: Sequence[Hashable]) -> list[Hashable]:
    """Sort numeric labels by value, followed by all others as strings."""
    return sorted(
        labels, key=lambda x: (0, x, "") if isinstance(x, int | float) else (1, 0, str(x))
    )


def as_labels(values: Values) -> Labels:
    """Convert a column to labels. If all its numbers are integral, the levels are integers."""
    if isinstance(values, Labels):
        return values
    codes, levels = pd.factorize(values.ravel())
    if levels.dtype.kind == "f":  # The float32 and float64 forms of a decimal are one level.
        merged_codes, levels = pd.factorize(restore_decimals(levels))
        codes = np.append(merged_codes, -1)[codes]
    if levels.dtype.kind == "f" and np.all((levels == np.round(levels)) & (abs(levels) < 2**53)):
        levels = levels.astype(np.int64)
    return Labels(codes.reshape(values.shape), pd.Index(levels))


def read_ids(name: str, values: Values, keep: Collection[object] = ()) -> Labels:
    """Convert a column of ids to labels, refusing floats too large to keep ids distinct."""
    if not isinstance(values, Labels) and values.dtype.kind == "f" and exceeds_exact_range(values):
        raise ChoiceError(
            f"The ids in {name!r} are stored as {values.dtype}, which rounds integers as large as "
            f"{np.nanmax(abs(values)):.3g}, so distinct ids may have been merged. Read the column "
            "from its source as int64 or text, or convert it if no digit was lost."
        )
    return as_labels(values).mask_na(keep)


def declare_category(values: Values) -> Labels:
    """Convert a column to a category in which every word, NA included, is a label."""
    labels = as_labels(values)
    if labels.declared or labels.value_codes is not None:
        return replace(labels, declared=True)
    levels = sort_labels(labels.levels.tolist())
    return Labels(labels.match_cells(levels), pd.Index(levels), declared=True)


def combine_codes(code_arrays: Sequence[Ints]) -> Ints:
    """Return one code for each distinct combination of codes, in order of first appearance."""
    combined = code_arrays[0]
    for codes in code_arrays[1:]:
        combined = pd.factorize(combined * (int(codes.max()) + 2) + codes)[0]
    return combined


def get_array(values: Values) -> AnyArray:
    """Return the numbers of a numeric column, or the codes of labels."""
    return values.codes if isinstance(values, Labels) else values


def rearrange_cells(values: Values, move: Callable[[AnyArray], AnyArray]) -> Values:
    """Apply `move`, which only indexes or reshapes an array, to numbers or to labels."""
    return values.with_codes(move(values.codes)) if isinstance(values, Labels) else move(values)


def is_missing(values: Values) -> Bools:
    """Return a mask of the missing cells."""
    return values.codes < 0 if isinstance(values, Labels) else np.isnan(values)
