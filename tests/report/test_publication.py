"""Journal tables in each format, the report's specification, and the plots of a fit."""

import re
import shutil
import subprocess

import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest

import jaxchoice as jc
from jaxchoice.report.summary import Summary

LABEL = "=SUM(1) & <b>50%_#"


@pytest.fixture(scope="module")
def fits(travel):
    formulas = {"Small": "gc + ttme", "Large": "gc + ttme | hinc"}
    return {name: jc.Logit(formula).fit(travel) for name, formula in formulas.items()}


@pytest.fixture(scope="module")
def table(fits):
    measures = ["tasks", "people", "loglik", "rho2"]
    return jc.table(fits, "interval", {"ttme": LABEL}, measures, order=["gc"], stars=True)


def test_statistics_labels_order_and_measures(fits, table):
    small = fits["Small"]
    numbers = table.table
    assert numbers.index[:2].tolist() == ["gc", LABEL]
    assert numbers.index[-4:].tolist() == ["Tasks", "People", "Log-likelihood", "ρ²"]
    assert numbers.loc[LABEL, "Small lower"] == small.intervals().loc["ttme", "lower"]
    assert numbers.loc["ρ²", "Small"] == pytest.approx(1 - small.loglik / (210 * np.log(1 / 4)))
    assert f"({small.params['gc'] / small.std_errors['gc']:.2f})" in str(jc.table(fits, "t"))


@pytest.mark.parametrize(
    "keywords",
    [{"statistic": "z"}, {"labels": {"g": "G"}}, {"labels": {"gc": "ttme"}}, {"measures": ["r"]}],
)
def test_invalid_table_option_is_refused(fits, keywords):
    with pytest.raises(jc.ChoiceError, match=next(iter(keywords))):
        jc.table(fits, **keywords)


def test_excel_has_numbers_and_no_formula(fits, table, tmp_path):
    table.to_excel(tmp_path / "table.xlsx")
    workbook = openpyxl.load_workbook(tmp_path / "table.xlsx")
    assert workbook.sheetnames == ["Table", "Summary"]
    label, estimate, *_ = workbook["Table"][3]
    assert (label.value, label.data_type) == (LABEL, "s")
    assert estimate.value == pytest.approx(fits["Small"].params["ttme"], rel=1e-14)
    fits["Small"].to_excel(tmp_path / "fit.xlsx")
    assert ("Tasks", 210) in openpyxl.load_workbook(tmp_path / "fit.xlsx")["Summary"].values
    Summary("", tables={"a/b": pd.DataFrame({"x": [np.inf, np.nan, 1]})}).to_excel(tmp_path / "x")
    assert pd.read_excel(tmp_path / "x", "a b", engine="openpyxl")["x"].fillna(0).tolist() == [
        np.inf,
        0,
        1,
    ]


def test_word_and_html_have_the_printed_cells(table, tmp_path):
    table.to_docx(tmp_path / "table.docx")
    rows = [
        [x.text for x in row.cells] for row in docx.Document(tmp_path / "table.docx").tables[0].rows
    ]
    expected = table.summary().tables[""].reset_index().to_numpy().tolist()
    assert rows == [["", "Small", "Large"], *filter(any, expected)]
    assert "=SUM(1) &amp; &lt;b&gt;50%_#" in table.to_html()


def test_latex_has_one_style_of_minus_sign(table):
    assert not re.search(r"-\d", table.to_latex())
    frame = pd.DataFrame({"x": [-1.5e-7]}, ["age 18-24"])
    assert "age 18-24 & $-$1.500e$-$07" in Summary("", tables={"": frame}).to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(fits, table, tmp_path):
    body = table.to_latex() + fits["Large"].to_latex()
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(preamble + body + r"\end{document}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
    assert process.returncode == 0, process.stdout[-2000:]


def test_report_has_prose_the_specification_and_the_data(travel, tmp_path):
    layout = travel.layout
    frame = travel.frame.assign(w=lambda x: x["hinc"], household=lambda x: x[layout["task"]] // 3)
    frame.to_csv(tmp_path / "trips.csv", index=False)
    keywords = {key: layout[key] for key in ("task", "alternative", "choice")}
    data = jc.ChoiceData.from_long(
        tmp_path / "trips.csv", **keywords, weight="w", person="household"
    )
    fit = jc.Logit("gc + ttme").fit(data)
    assert (
        jc.table([fit], measures="people").table.loc["People", "(1)"]
        == frame["household"].nunique()
    )
    jc.write_report(["One <i>.\n\nTwo\nlines.", fit], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    entries = dict(re.findall("<dt>([^<]*)</dt><dd><code>(.*?)</code>", page))
    expected = {
        "Utility": "gc + ttme",
        "Base": "air",
        "Data file": "trips.csv",
        "Weight column": "w",
    }
    assert expected.items() <= entries.items()
    assert "<p>One &lt;i&gt;.</p>\n<p>Two lines.</p>" in page


def test_plots_show_the_computed_values(fits, table, travel):
    fit = fits["Small"]
    interval = table.plot().axes[0].lines[0].get_xdata()
    np.testing.assert_allclose(interval, fit.intervals().loc["gc"])
    scenario = travel.assign(gc={"air": "50"})
    expected = fit.predict(scenario).mean()
    curves = jc.plot_effects(fit, travel, "gc", "air", values=[50, 100]).axes[0].lines
    np.testing.assert_allclose([curve.get_ydata()[0] for curve in curves], expected)
    bars = jc.plot_shares(fit, {"base": travel, "new": scenario}).axes[0].patches
    np.testing.assert_allclose([bar.get_width() for bar in bars[4:]], expected)
    with pytest.raises(jc.ChoiceError, match="Name one with `alternative`"):
        jc.plot_effects(fit, travel, "gc")
    for plot in (jc.plot_tastes, jc.plot_traces):
        with pytest.raises(jc.ChoiceError, match="needs a fit"):
            plot(fit)
