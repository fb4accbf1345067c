"""The base class of results: printing, exporting, reporting and saving."""

from abc import ABC, abstractmethod

import pandas as pd

from jaxchoice.report.summary import Summary
from jaxchoice.report.writing import FilePath, require_suffix


class Result(ABC):
    """A frozen dataclass of plain data. Its class and field names are stored in saved files."""

    @abstractmethod
    def summary(self) -> Summary:
        """Return the facts, tables and notes that the result prints."""

    def save(self, path: FilePath) -> None:
        """Write the result to a file that `jc.load` reads.

        Parameters
        ----------
        path : str or Path
            The file to write, usually with the suffix .jaxchoice.

        Raises
        ------
        ChoiceError
            If `path` cannot be written, or its suffix names another format.
        """
        from jaxchoice.serialization.archive import save_result

        require_suffix(path, "jaxchoice")
        save_result(self, path)

    def report(self, path: FilePath, *, title: str | None = None) -> None:
        """Write the summary and the plot to one self-contained HTML page.

        Parameters
        ----------
        path : str or Path
            The file to write.
        title : str, optional
            The title of the page.
        """
        from jaxchoice.results.html_report import write_report

        write_report(self, path, title=title)

    def to_csv(self, path: FilePath | None = None, *, table: str | None = None) -> str:
        """Export one table as CSV, in full precision.

        Parameters
        ----------
        path : str or Path, optional
            A file to write the text to.
        table : str, optional
            The heading of a table in the summary. The default is the main table.

        Returns
        -------
        str
            The exported text.
        """
        main_table = getattr(self, "table", None)
        if table is None and isinstance(main_table, pd.DataFrame):
            return Summary("", tables={"": main_table}).to_csv(path)
        return self.summary().to_csv(path, table=table)

    def to_markdown(self, path: FilePath | None = None, *, table: str | None = None) -> str:
        """Export the summary, or one of its tables, as Markdown.

        Parameters
        ----------
        path : str or Path, optional
            A file to write the text to.
        table : str, optional
            The heading of a table in the summary. The default is the whole summary.

        Returns
        -------
        str
            The exported text.
        """
        return self.summary().to_markdown(path, table=table)

    def to_latex(self, path: FilePath | None = None, *, table: str | None = None) -> str:
        """Export the summary, or one of its tables, as LaTeX for the booktabs package.

        Parameters
        ----------
        path : str or Path, optional
            A file to write the text to.
        table : str, optional
            The heading of a table in the summary. The default is the whole summary.

        Returns
        -------
        str
            The exported text.
        """
        return self.summary().to_latex(path, table=table)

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
        return self.summary().to_html(path, table=table)

    def to_excel(self, path: FilePath, *, table: str | None = None) -> None:
        """Write an Excel workbook with a sheet for each table, in full precision.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write, with the suffix .xlsx.
        table : str, optional
            The heading of one table to export. By default the main table, then the summary.
        """
        from jaxchoice.report.excel import write_workbook

        summary = self.summary()
        if table is not None:
            summary.to_excel(path, table=table)
            return
        tables = dict(summary.tables)
        if isinstance(main_table := getattr(self, "table", None), pd.DataFrame):
            # The summary's untitled table, if any, is the main table formatted as text.
            others = {k: x for k, x in tables.items() if k and not x.equals(main_table)}
            tables = {"": main_table, **others}
        write_workbook(path, summary.heading, summary.facts, tables, summary.notes)

    def to_docx(self, path: FilePath, *, table: str | None = None) -> None:
        """Write the summary as a Word document.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write, with the suffix .docx.
        table : str, optional
            The heading of one table to export. By default the whole summary.
        """
        self.summary().to_docx(path, table=table)

    def __repr__(self) -> str:
        """Return the summary as text."""
        return str(self.summary())

    def _repr_html_(self) -> str:
        """Return the summary as HTML, for a notebook."""
        return self.summary()._repr_html_()
