"""Detection of labels that differ only in case, spaces, punctuation, accents or text encoding."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from itertools import permutations, zip_longest

from jaxchoice.errors import ChoiceError, format_list, warn

_ENCODINGS = (
    *("utf-8", "ascii", "latin-1", "mac_roman", "cp850", "shift_jis", "gbk", "big5", "euc_kr"),
    *(f"cp{number}" for number in range(1250, 1258)),
)
_UNDECOMPOSED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
_PUNCTUATION = str.maketrans("‐‑‒–—−‘’´`“”", "------''''\"\"")
_WORD_JOINER = re.compile(r"(?<=[^\W\d_])[-_'](?=[^\W\d_])")
"""Only between letters, because 1-2 differs from 12, and A- from A."""
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
_MIN_ASCII_LETTERS = 3
_MIN_MISTYPED_LETTERS = 5
_MAX_COMPARED_LABELS = 1_000
"""More labels than this are probably identifiers, in which letter case can be significant."""


def warn_similar_labels(column: str, labels: Sequence[Hashable]) -> None:
    """Warn about labels such as 'Bus' and 'bus', which are treated as distinct."""
    spellings: dict[str, list[str]] = {}
    for label in labels if len(labels) <= _MAX_COMPARED_LABELS else ():
        if isinstance(label, str) and len(label) > 1:
            folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
            spellings.setdefault(folded.rstrip("."), []).append(label)
    if similar := next((x for x in spellings.values() if len(x) > 1), None):
        warn(
            f"{column!r} has the labels {format_list(similar)}, which are treated as distinct. "
            "If they mean the same, spell them identically."
        )


def require_no_near_match(column: str, label: str, existing: Iterable[str]) -> None:
    """Raise a ChoiceError if `label`, which `column` lacks, nearly equals one of `existing`."""
    folded = _fold_case_and_spaces(label)
    unaccented = _remove_accents(folded)
    unpunctuated = _fold_punctuation(folded)
    misdecoded = _list_misdecodings(label)
    masked = _NON_ASCII.sub("\0", folded)
    can_mask = "\0" in masked and len(re.findall("[a-z]", masked)) >= _MIN_ASCII_LETTERS
    for candidate in existing:
        candidate_folded = _fold_case_and_spaces(candidate)
        if candidate_folded == folded:
            cause = "case or spaces. Spell it as the column does"
        elif _fold_punctuation(candidate_folded) == unpunctuated:
            cause = "punctuation. Spell it as the column does"
        elif (
            candidate in misdecoded
            or candidate_folded.translate(_UMLAUTS) == folded.translate(_UMLAUTS)
            or _remove_accents(candidate_folded) == unaccented
            or (can_mask and _NON_ASCII.sub("\0", candidate_folded) == masked)
        ):
            cause = (
                "accents or other non-ASCII characters. Spell it as the column does or, if the "
                'file was read in another encoding, pass it, as in encoding="utf-8" or "cp1250"'
            )
        elif _is_typing_error(label.casefold(), candidate.casefold()):
            cause = "one letter. Spell it as the column does"
        else:
            continue
        raise ChoiceError(
            f"{column!r} has no label {label!r}, but has {candidate!r}, which differs only in "
            f"{cause}."
        )


def _is_typing_error(first: str, second: str) -> bool:
    """Return whether one long word differs by a missing letter or by two adjacent ones swapped.

    Substitutions and short words do not count: 'brandA' and 'Type I' have valid near neighbors.
    """
    pairs = [x for x in zip_longest(first.split(), second.split(), fillvalue="") if x[0] != x[1]]
    if len(pairs) != 1:
        return False
    short, long = sorted(pairs[0], key=len)
    if len(short) < _MIN_MISTYPED_LETTERS or len(long) - len(short) > 1 or not long.isalpha():
        return False
    index = next((k for k, letter in enumerate(short) if letter != long[k]), len(short))
    if len(short) < len(long):
        return short[index:] == long[index + 1 :]
    return short[index:] == long[index : index + 2][::-1] + long[index + 2 :]


def _fold_case_and_spaces(text: str) -> str:
    """Return `text` case-folded and without whitespace."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def _fold_punctuation(text: str) -> str:
    """Return `text` with ASCII dashes and quotes, and without those that join letters."""
    return _WORD_JOINER.sub("", text.translate(_PUNCTUATION))


def _remove_accents(text: str) -> str:
    """Return `text` without diacritics."""
    if text.isascii():
        return text
    decomposed = unicodedata.normalize("NFKD", text.translate(_UNDECOMPOSED))
    return "".join(char for char in decomposed if not unicodedata.combining(char))


def _list_misdecodings(text: str) -> set[str]:
    """Return what `text` becomes when it is written in one encoding and read in another."""
    if text.isascii():
        return set()
    variants = {
        text.encode(written, "replace").decode(read, "replace").strip()
        for written, read in permutations(_ENCODINGS, 2)
    }
    return {unicodedata.normalize("NFC", x) for x in variants if x.strip("?")}
