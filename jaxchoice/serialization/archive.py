"""Saved results: a zip of one JSON document and NumPy arrays. docs/file-format.md describes it."""

import json
import zipfile
import zlib
from importlib import import_module
from typing import Any

import numpy as np

from jaxchoice.arrays import AnyArray
from jaxchoice.errors import ChoiceError, format_list, warn
from jaxchoice.report.writing import FilePath, open_atomic, to_path
from jaxchoice.results.result import Result
from jaxchoice.serialization.codec import Decoder, Encoder
from jaxchoice.serialization.migrations import MIGRATIONS

FORMAT_NAME = "jaxchoice"
FORMAT_VERSION = 3
DOCUMENT_NAME = "jaxchoice.json"

MAX_BYTES = 2**32
MAX_DOCUMENT_BYTES = 2**28
"""Uncompressed sizes. A fit takes kilobytes, and a bootstrap of a million tasks 50 MB."""

_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def save_result(result: Result, path: FilePath) -> None:
    """Write `result` to `path` atomically."""
    encoder = Encoder()
    document = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "written_by": import_module("jaxchoice").__version__,
        "content": encoder.encode(result),
    }
    with open_atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_create_zip_entry(DOCUMENT_NAME), json.dumps(document, allow_nan=False))
        for name, array in encoder.arrays.items():
            entry = _create_zip_entry(name)
            with archive.open(entry, "w", force_zip64=array.nbytes > 2**30) as member:
                np.save(member, array, allow_pickle=False)
        _require_size(archive)
    if encoder.omitted_code:
        warn(
            f"The model {format_list(encoder.omitted_code)} is defined by a Python function or "
            "class, and a saved file holds no code. Pass the model when loading the result: "
            "jc.load(path, model=...)."
        )


def _create_zip_entry(name: str) -> zipfile.ZipInfo:
    """Return an entry without a timestamp, so that the same result gives the same bytes."""
    entry = zipfile.ZipInfo(name)
    entry.compress_type = zipfile.ZIP_DEFLATED
    entry.external_attr = 0o644 << 16
    return entry


def load(path: FilePath, *, model: Any = None) -> Any:
    """Read a fit or a study that `save` wrote. No code in the file is ever run.

    Parameters
    ----------
    path : str or os.PathLike
        The file, from this or any earlier version of jaxchoice.
    model : Model or list of Model, optional
        Required if the result's model is a `Custom` or of your own class, because a file holds
        no code. It supplies the class and any functions; the file supplies the other fields, such
        as the utility. Pass a list if the result holds several such models.

    Returns
    -------
    Result
        An object of the class that was saved.

    Raises
    ------
    ChoiceError
        If the file is missing, damaged, too large or from a later version, or if `model` is
        required and missing, or passed and not required.

    Examples
    --------
    >>> fit = jc.Logit("gc + ttme").fit(jc.datasets.travel_mode())
    >>> fit.save("fit.jaxchoice")
    >>> jc.load("fit.jaxchoice").params.equals(fit.params)
    True
    """
    try:
        file = to_path(path).open("rb")
    except OSError as error:
        raise ChoiceError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None
    user_models = model if isinstance(model, list | tuple) else [model]
    try:
        with file, zipfile.ZipFile(file) as archive:
            decoder = Decoder(lambda name: _read_array(archive, name), user_models)
            result = decoder.decode(_read_content(archive))
        if not isinstance(result, Result):
            raise ValueError("it holds no result")
    except ChoiceError as error:
        raise ChoiceError(f"Cannot load {str(path)!r}. {error}") from None
    except _CORRUPTION_ERRORS as error:
        raise ChoiceError(
            f"{str(path)!r} was not written by jaxchoice's `save`, or it is damaged or truncated "
            f"({str(error)[:200]!r}). Copy it or save it again."
        ) from None
    if model is not None and not decoder.is_model_used:
        raise ChoiceError(f"{str(path)!r} holds no user-defined model. Leave out `model`.")
    return result


def _read_content(archive: zipfile.ZipFile) -> Any:
    """Return the document's `content`, migrated to `FORMAT_VERSION`."""
    _require_size(archive)
    document = json.loads(archive.read(DOCUMENT_NAME))
    if document["format"] != FORMAT_NAME:
        raise ValueError("it is of another format")
    if (version := document["version"]) > FORMAT_VERSION:
        raise ChoiceError(
            f"It is in version {version} of the format, from jaxchoice {document['written_by']!r}, "
            f"and this jaxchoice reads up to version {FORMAT_VERSION}. Upgrade jaxchoice."
        )
    content = document["content"]
    for source_version in range(version, FORMAT_VERSION):
        content = MIGRATIONS[source_version](content)
    return content


def _require_size(archive: zipfile.ZipFile) -> None:
    """Raise if the uncompressed sizes exceed `MAX_BYTES` or `MAX_DOCUMENT_BYTES`."""
    total_bytes = sum(entry.file_size for entry in archive.infolist())
    document_bytes = archive.getinfo(DOCUMENT_NAME).file_size
    if total_bytes > MAX_BYTES or document_bytes > MAX_DOCUMENT_BYTES:
        raise ChoiceError(
            f"It decompresses to {total_bytes:,} bytes, {document_bytes:,} of them JSON, and the "
            f"limits are {MAX_BYTES:,} and {MAX_DOCUMENT_BYTES:,}. Save a smaller result, such as "
            "a study's fit."
        )


def _read_array(archive: zipfile.ZipFile, name: str) -> AnyArray:
    """Read the member `name` as an array, without unpickling."""
    with archive.open(name) as member:
        array: AnyArray = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # zipfile verifies the checksum only at the end of a member.
            raise ValueError("an array is longer than its header states")
    return array
