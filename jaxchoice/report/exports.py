"""Tables as CSV, Markdown and LaTeX, with users' labels escaped."""

import re
from collections.abc import Callable
from csv import QUOTE_NONNUMERIC
from dataclasses import dataclass
from typing import Any

import pandas as pd

from jaxchoice.report.cells import TextTable, escape_control_characters, has_row_labels

_NUMBER = re.compile(r"\(?[-+]?(\d[\d,]*\.?\d*(e[-+]?\d+)?|inf)\)?")
_FORMULA_PREFIXES = "-=+@＝＋－＠"
_FIRST_FIELD_OR_FORMULA = re.compile(
    rf'^("(?:[^"]|"")*")|;(?=[\s"]*[{_FORMULA_PREFIXES}])', re.MULTILINE
)


def format_csv(frame: pd.DataFrame) -> str:
    """Format `frame` in full precision, prefixing ' to text that a spreadsheet would evaluate."""
    escaped = frame.copy()
    for column_index, (_, values) in enumerate(frame.items()):
        if values.dtype.kind not in "biufmM":
            escaped.isetitem(column_index, values.astype(object).map(_escape_formula))
    escaped.index = _escape_formula_labels(frame.index)
    escaped.columns = _escape_formula_labels(frame.columns)
    options = {"index": has_row_labels(frame), "lineterminator": "\n"}
    text = str(escaped.to_csv(**options))
    if ";" not in text:
        return text
    # Where the list separator is ";", a spreadsheet splits there, and honours only the quotes that
    # open a line. So text is quoted, and a formula after a ";" in a later field is escaped too.
    quoted_text = escaped.to_csv(**options, quoting=QUOTE_NONNUMERIC)
    return _FIRST_FIELD_OR_FORMULA.sub(lambda match: match[1] or ";'", quoted_text)


def _escape_formula_labels(labels: pd.Index) -> pd.Index:
    """Apply `_escape_formula` to the names and the text values of an index."""
    levels = [labels.get_level_values(k) for k in range(labels.nlevels)]
    escaped = [
        x if x.dtype.kind in "biufmM" else x.astype(object).map(_escape_formula) for x in levels
    ]
    named = [level.rename(_escape_formula(level.name)) for level in escaped]
    return pd.MultiIndex.from_arrays(named) if len(named) > 1 else named[0]


def _escape_formula(value: Any) -> Any:
    """Prefix ' to text that starts like a spreadsheet formula and is not a number."""
    if not isinstance(value, str):
        return value
    text = escape_control_characters(value)
    is_formula = text.lstrip().startswith(tuple(_FORMULA_PREFIXES)) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


@dataclass(frozen=True)
class Markup:
    """A markup language's escaping, table syntax, and templates for headings and notes."""

    escape: Callable[[str], str]
    format_lines: Callable[[list[list[str]], int], list[str]]
    heading: str
    subheading: str
    note: str

    def format_table(self, table: TextTable) -> str:
        """Escape, align and mark up `table`."""
        header, *rows = ([self.escape(x) for x in row] for row in (table.header, *table.rows))
        return "\n".join(
            self.format_lines(
                TextTable(header, rows, table.label_column_count).pad_cells(),
                table.label_column_count,
            )
        )


def _escape_markdown(text: str) -> str:
    """Escape the characters that Markdown or HTML would interpret."""
    # An underscore inside a word is not emphasis, so `asc_air` stays as it is.
    text = re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _format_markdown_table(lines: list[list[str]], label_column_count: int) -> list[str]:
    """Return the lines of a pipe table, whose header is `lines[0]`."""
    dashes = ["-" * max(len(name) - 1, 1) for name in lines[0]]
    rule = [
        f":{x}" if column_index < label_column_count else f"{x}:"
        for column_index, x in enumerate(dashes)
    ]
    return [f"| {' | '.join(line)} |" for line in (lines[0], rule, *lines[1:])]


_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a row's \\, a bracket or a star would be read as its option.
    | {character: f"{{{character}}}" for character in "[]*`"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {character: f"${character}$" for character in "<>|"}
    | {"−": "$-$", "²": "$^2$", "≤": r"$\le$", "≥": r"$\ge$", "∞": r"$\infty$", "√": r"$\surd$"}
    | {"α": r"$\alpha$", "β": r"$\beta$", "λ": r"$\lambda$", "σ": r"$\sigma$", "χ": r"$\chi$"}
    | {"γ": r"$\gamma$", "μ": r"$\mu$", "ρ": r"$\rho$", "θ": r"$\theta$", "Σ": r"$\Sigma$"}
)
_MINUS_SIGN = re.compile(r"(?<![^\s(\[,=:<>])-(?=\.?\d|inf\b)|(?<=\de)-(?=\d)")
"""The sign of a number or of its exponent, and not the hyphen of a word or a range."""


def _escape_latex(text: str) -> str:
    """Escape LaTeX's special characters, and typeset a number's minus sign."""
    return re.sub("-(?=-)", "-{}", _MINUS_SIGN.sub("−", text).translate(_LATEX_ESCAPES))


def _format_latex_table(lines: list[list[str]], label_column_count: int) -> list[str]:
    """Return the lines of a booktabs table, in which a blank row becomes a rule."""
    header, *rows = (" & ".join(x) + r" \\" if "".join(x).strip() else r"\midrule" for x in lines)
    header_lines = [header, r"\midrule"] if "".join(lines[0]).strip() else []
    opening = r"\begin{tabular}{" + ("l" * label_column_count).ljust(len(lines[0]), "r") + "}"
    return [opening, r"\toprule", *header_lines, *rows, r"\bottomrule", r"\end{tabular}"]


MARKDOWN = Markup(_escape_markdown, _format_markdown_table, "## {}", "### {}", "- {}")
LATEX = Markup(
    _escape_latex,
    _format_latex_table,
    r"\noindent\textbf{{{}}}",
    r"\medskip\noindent\emph{{{}}}",
    r"\smallskip\noindent{{\footnotesize {}\par}}",
)
