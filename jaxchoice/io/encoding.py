"""Decoding of a text file to UTF-8, in the encoding that is specified or that chardet detects."""

import re
import unicodedata
from functools import partial

from jaxchoice.errors import ChoiceError, warn

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
"""The candidates for detection. A few short labels cannot distinguish further code pages."""

_COMMON_UTF8 = re.compile(rb"\xc3[\xa0-\xbf]|\xe2\x80[\x80-\xbf]")
"""Lower-case accented letters and punctuation, which are implausible in Windows-1252: Ã¶, â€™."""

_REMEDY = 'Specify its encoding, as in encoding="cp1250", or save it as CSV UTF-8.'


def convert_to_utf8(content: bytes, file_name: str, encoding: str | None) -> bytes:
    """Return `content` as NFC-normalized UTF-8 without a byte-order mark."""
    if encoding is None and content.isascii() and b"\0" not in content:
        return content
    import chardet

    detect = partial(chardet.detect, max_bytes=len(content), include_encodings=_ENCODINGS)
    codec = encoding or detect(content)["encoding"] or "utf-8"
    is_fallback = encoding is None and "1252" in codec
    # Decoding UTF-8 that has one invalid byte as Windows-1252 would corrupt every accented label.
    if is_fallback and _is_corrupt_utf8(content):
        codec = "utf-8"
    try:
        text = content.decode(codec)
    except LookupError:
        raise ChoiceError(f"encoding={codec!r} is not known. {_REMEDY}") from None
    except UnicodeError as error:
        line_number = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ChoiceError(
            f"Line {line_number} of {file_name} is not {codec} text. Correct that line if the "
            f"others are valid. {_REMEDY}"
        ) from None
    if "\0" in text:
        raise ChoiceError(f"{file_name} is not {codec} text: it has zero bytes. {_REMEDY}")
    if is_fallback:
        warn(
            f"{file_name} is not UTF-8, and is decoded as Western European text (Windows-1252), "
            f"which may corrupt accented characters. {_REMEDY}"
        )
    return unicodedata.normalize("NFC", text.lstrip("\ufeff")).encode()


def _is_corrupt_utf8(content: bytes) -> bool:
    """Return whether `content` has a common UTF-8 character, or mostly valid non-ASCII bytes."""
    if _COMMON_UTF8.search(content):
        return True
    valid_count = len(content.decode("utf-8", "ignore").encode())
    return 2 * valid_count >= len(content) + len(content.decode("ascii", "ignore"))
