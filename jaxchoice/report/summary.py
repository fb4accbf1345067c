"""The summary of a result, as plain text and as structured parts."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Self

import pandas as pd

from jaxchoice.errors import ChoiceError, require_option
from jaxchoice.report import exports
from jaxchoice.report.cells import TextTable, escape_control_characters, format_cell, measure_width
from jaxchoice.report.writing import FilePath, write_text


class Summary(str):
    """The printable text of a result, with the parts that it was rendered from.

    Attributes
    ----------
    heading : str
        The title.
    facts : mapping of str to object
        Scalar values by label.
    tables : mapping of str to pandas.DataFrame
        Tables by heading, in full precision.
    notes : sequence of str
        Remarks on how to read the result.

    Examples
    --------
    >>> summary = jc.Logit("gc + ttme").fit(jc.datasets.travel_mode()).summary()
    >>> summary.to_markdown().startswith("## Logit")
    True
    """

    heading: str
    facts: Mapping[str, object]
    tables: Mapping[str, pd.DataFrame]
    notes: Sequence[str]

    def __new__(
        cls,
        heading: str,
        facts: Mapping[str, object] | None = None,
        tables: Mapping[str, pd.DataFrame] | None = None,
        notes: Sequence[str] = (),
    ) -> Self:
        """Render the parts as plain text."""
        facts = facts or {}
        tables = tables or {}
        parts = [
            _format_heading(escape_control_characters(heading)),
            _format_facts(facts),
            *(
                f"{escape_control_characters(name)}\n{_format_table(frame)}".lstrip("\n")
                for name, frame in tables.items()
            ),
            "\n".join(map(_format_note, notes)),
        ]
        summary = super().__new__(cls, "\n\n".join(filter(None, parts)))
        summary.heading = heading
        summary.facts = facts
        summary.tables = tables
        summary.notes = notes
        return summary

    def to_csv(self, path: FilePath | None = None, *, table: str | None = None) -> str:
        """Export one table as CSV, in full precision.

        Parameters
        ----------
        path : str or os.PathLike, optional
            A file to write the text to.
        table : str, optional
            The heading of one table to export. By default the first, or else the facts.

        Returns
        -------
        str
            The exported text.

        Raises
        ------
        ChoiceError
            If there is no such `table`, or `path` is not writable or has another format's suffix.
        """
        facts = pd.Series(self.facts, name="value", dtype=object).to_frame()
        frame = next(iter(self.tables.values()), facts) if table is None else self._get_table(table)
        return write_text(exports.format_csv(frame), path, "CSV")

    def to_markdown(self, path: FilePath | None = None, *, table: str | None = None) -> str:
        """Export the summary as Markdown.

        Parameters
        ----------
        path : str or os.PathLike, optional
            A file to write the text to.
        table : str, optional
            The heading of one table to export. By default the whole summary.

        Returns
        -------
        str
            The exported text.

        Raises
        ------
        ChoiceError
            If there is no such `table`, or `path` is not writable or has another format's suffix.
        """
        return write_text(self._render_markup(exports.MARKDOWN, table), path, "Markdown")

    def to_latex(self, path: FilePath | None = None, *, table: str | None = None) -> str:
        """Export the summary as LaTeX, for use with the booktabs package.

        Parameters
        ----------
        path : str or os.PathLike, optional
            A file to write the text to.
        table : str, optional
            The heading of one table to export. By default the whole summary.

        Returns
        -------
        str
            The exported text.

        Raises
        ------
        ChoiceError
            If there is no such `table`, or `path` is not writable or has another format's suffix.
        """
        return write_text(self._render_markup(exports.LATEX, table), path, "LaTeX")

    def to_html(self, path: FilePath | None = None, *, table: str | None = None) -> str:
        """Export the summary as a self-contained HTML page, without plots.

        Parameters
        ----------
        path : str or os.PathLike, optional
            A file to write the text to.
        table : str, optional
            The heading of one table to export. By default the whole summary.

        Returns
        -------
        str
            The exported text.
        """
        from jaxchoice.report.pages import Section, render_page

        summary = Summary(*self._select_parts(table))
        page = render_page(self.heading or "Table", [Section("", summary)], {}, "")
        return write_text(page, path, "HTML")

    def to_excel(self, path: FilePath, *, table: str | None = None) -> None:
        """Write an Excel workbook with a sheet for each table, in full precision.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write, with the suffix .xlsx.
        table : str, optional
            The heading of one table to export. By default the whole summary.
        """
        from jaxchoice.report.excel import write_workbook

        write_workbook(path, *self._select_parts(table))

    def to_docx(self, path: FilePath, *, table: str | None = None) -> None:
        """Write the summary as a Word document.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write, with the suffix .docx.
        table : str, optional
            The heading of one table to export. By default the whole summary.
        """
        from jaxchoice.report.word import write_document

        write_document(path, *self._select_parts(table))

    def _select_parts(self, table: str | None) -> Any:
        """Return the heading, facts, tables and notes of the summary, or of only `table`."""
        if table is None:
            return self.heading, self.facts, self.tables, self.notes
        return "", {}, {table: self._get_table(table)}, ()

    def _get_table(self, table: str) -> pd.DataFrame:
        """Return the table with the heading `table`."""
        if not self.tables:
            raise ChoiceError("This summary has no tables. Leave out `table`.")
        require_option("table", table, self.tables)
        return self.tables[table]

    def _render_markup(self, markup: exports.Markup, table: str | None) -> str:
        """Render the whole summary, or only `table`, in a markup language."""
        if table is not None:
            return markup.format_table(TextTable.from_frame(self._get_table(table))) + "\n"

        def format_line(template: str, text: str) -> str:
            return template.format(markup.escape(escape_control_characters(text))) if text else ""

        parts = [format_line(markup.heading, self.heading)]
        if self.facts:
            rows = [
                [escape_control_characters(name), format_cell(value)]
                for name, value in self.facts.items()
            ]
            parts.append(markup.format_table(TextTable(["", ""], rows, label_column_count=2)))
        for name, frame in self.tables.items():
            parts += [
                format_line(markup.subheading, name),
                markup.format_table(TextTable.from_frame(frame)),
            ]
        parts.append("\n".join(format_line(markup.note, note) for note in self.notes))
        return "\n\n".join(filter(None, parts)) + "\n"

    def _repr_html_(self) -> str:
        """Return the HTML that IPython displays."""
        from jaxchoice.report.pages import render_fragment

        return render_fragment(self)

    def __getnewargs__(self) -> Any:
        """Return the arguments of `__new__`, for pickle and copy."""
        return self._select_parts(None)

    def __repr__(self) -> str:
        """Return the text without quotes."""
        return str(self)


def _format_heading(heading: str) -> str:
    """Underline `heading`, unless it is empty."""
    return heading and f"{heading}\n{'=' * min(measure_width(heading), 100)}"


def _format_facts(facts: Mapping[str, object]) -> str:
    """Format the facts as two aligned columns."""
    names = TextTable(
        [""], [[escape_control_characters(name)] for name in facts], label_column_count=1
    ).pad_cells()[1:]
    lines = zip(names, facts.values(), strict=True)
    return "\n".join(f"{name}  {format_cell(value)}".rstrip() for (name,), value in lines)


def _format_table(frame: pd.DataFrame) -> str:
    """Format `frame` as aligned plain text."""
    header, *rows = ("  ".join(line) for line in TextTable.from_frame(frame).pad_cells())
    return "\n".join(line.rstrip() for line in (header, "-" * measure_width(header), *rows))


def _format_note(note: str) -> str:
    """Format `note` as a wrapped list item."""
    return textwrap.fill(
        f"- {escape_control_characters(note)}", 100, subsequent_indent="  ", break_on_hyphens=False
    )
