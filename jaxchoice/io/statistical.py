"""Readers of Stata, SPSS, SAS and R files, which return stored codes with their value labels."""

import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.errors import ChoiceError, format_list, require_option
from jaxchoice.io.sources import LabelledSource

_R_LABELS = "value_labels"
"""The key of the value labels in the `attrs` of a series or frame converted from R."""


def read_stata(content: bytes) -> LabelledSource:
    """Read the values with pandas, which keeps their dtypes, and the labels with pyreadstat."""
    import pyreadstat

    frame = pd.read_stata(io.BytesIO(content), convert_categoricals=False)
    _, metadata = pyreadstat.read_dta(io.BytesIO(content), metadataonly=True)
    return LabelledSource(frame, metadata.variable_value_labels)


def read_spss_or_sas(
    content: bytes, path: Path, file_format: str, encoding: str | None
) -> LabelledSource:
    """Read with `pyreadstat.read_<file_format>`, which makes user-defined missing values NaN."""
    import pyreadstat

    keywords = {} if encoding is None else {"encoding": encoding}
    read = getattr(pyreadstat, f"read_{file_format}")
    frame, metadata = read(io.BytesIO(content), dates_as_pandas_datetime=True, **keywords)
    value_labels = metadata.variable_value_labels
    # SAS stores value labels in a separate catalog file.
    catalogs = [path.expanduser().with_name(f"{x}.sas7bcat") for x in (path.stem, "formats")]
    if file_format == "sas7bdat" and (catalog := next(filter(Path.is_file, catalogs), None)):
        formats = pyreadstat.read_sas7bcat(str(catalog))[1].value_labels
        value_labels = {x: formats.get(name, {}) for x, name in metadata.variable_to_label.items()}
    return LabelledSource(frame, value_labels)


def read_r(
    content: bytes, file_name: str, name: str | None, encoding: str | None
) -> LabelledSource:
    """Read the data frame of an .rds or .RData file; `name` selects one of several."""
    import rdata

    constructors = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "data.frame": _convert_r_frame,
        "factor": _convert_r_factor,
        "ordered": _convert_r_factor,
        "haven_labelled": _convert_r_labelled,
        "labelled": _convert_r_labelled,
        "integer64": _convert_r_integer64,
        "Date": lambda days, _: pd.to_datetime(_convert_r_vector(days), unit="D"),
        "POSIXct": _convert_r_time,
    }
    with warnings.catch_warnings():
        # rdata reports each subclass, such as a tibble, that it converts as its base class.
        warnings.filterwarnings("ignore", "Missing constructor|Unknown file type|Wrong extension")
        parsed = rdata.parser.parse_data(content)
        stored = rdata.conversion.convert(parsed, constructors, default_encoding=encoding)
    objects = stored if isinstance(stored, dict) else {Path(file_name).stem: stored}
    frames = {str(key): x for key, x in objects.items() if isinstance(x, pd.DataFrame)}
    if not frames:
        raise ChoiceError(
            f"{file_name} holds no data frame. Save one with saveRDS(as.data.frame(x))."
        )
    if name is None and len(frames) > 1:
        raise ChoiceError(
            f"{file_name} holds the data frames {format_list(frames)}. Name one with sheet=."
        )
    name = next(iter(frames)) if name is None else name
    require_option("sheet", name, frames)
    frame = frames[name]
    return LabelledSource(frame, frame.attrs.pop(_R_LABELS))


def _convert_r_vector(vector: Any) -> pd.Series:
    """Convert a vector, whose NA is a mask on integers and logicals, or a signalling NaN."""
    if isinstance(vector, pd.Series | pd.Categorical | list):
        return vector if isinstance(vector, pd.Series) else pd.Series(vector)
    values = np.asarray(vector)
    if values.ndim > 1:  # scale() returns a matrix of one column.
        return pd.Series(values.ravel() if values.size == len(values) else values.tolist())
    if values.dtype.kind == "f":
        return pd.Series(np.where(np.isnan(values), np.nan, values))
    if np.ma.is_masked(vector):
        return pd.Series(values).convert_dtypes().mask(vector.mask)
    return pd.Series(values)


def _convert_r_frame(vectors: Mapping[str, Any], attributes: Mapping[str, Any]) -> pd.DataFrame:
    """Convert a data.frame, collecting its columns' value labels in `attrs`."""
    columns: dict[str, pd.Series] = {}
    for name, vector in vectors.items():
        if isinstance(vector, pd.DataFrame):  # dfidx nests the task and alternative columns.
            columns |= {x: vector[x] for x in vector if x not in vectors}
        else:
            columns[str(name)] = _convert_r_vector(vector)
    frame = pd.DataFrame(columns)
    frame.attrs = {_R_LABELS: {name: x.attrs.get(_R_LABELS, {}) for name, x in columns.items()}}
    return frame


def _convert_r_factor(vector: Any, attributes: Mapping[str, Any]) -> pd.Categorical:
    """Convert a factor, whose codes start at 1 and whose levels may include NA."""
    levels = pd.Index(attributes["levels"]).dropna()
    level_indices = np.append(-1, levels.get_indexer(attributes["levels"]))
    codes = level_indices[np.ma.filled(vector, 0)]
    return pd.Categorical.from_codes(codes, levels, ordered="ordered" in attributes["class"])


def _convert_r_labelled(vector: Any, attributes: Mapping[str, Any]) -> Any:
    """Convert haven's labelled vector, with SPSS's user-defined missing values as NaN."""
    if "levels" in attributes:  # Hmisc gives factors the same class name.
        return NotImplemented
    codes = _convert_r_vector(vector)
    is_missing = codes.isin(np.asarray(attributes.get("na_values", ())))
    if "na_range" in attributes:
        is_missing |= codes.between(*attributes["na_range"])
    codes = codes.mask(is_missing)
    if (labels := attributes.get("labels")) is not None and len(labels):
        codes.attrs[_R_LABELS] = {code: str(text) for text, code in labels.to_series().items()}
    return codes


def _convert_r_integer64(vector: Any, attributes: Mapping[str, Any]) -> pd.Series:
    """Convert bit64's integers, stored in the bits of doubles with the minimum as NA."""
    values = np.asarray(vector, dtype=np.float64).view(np.int64)
    return pd.Series(pd.arrays.IntegerArray(values, values == np.iinfo(np.int64).min))


def _convert_r_time(vector: Any, attributes: Mapping[str, Any]) -> pd.Series:
    """Convert POSIXct seconds to timestamps in the vector's time zone."""
    times = pd.to_datetime(_convert_r_vector(vector), unit="s", utc=True)
    return times.dt.tz_convert(str(next(iter(attributes.get("tzone", ())), "")) or "UTC")
