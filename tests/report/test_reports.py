import copy
import csv
import io
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import jaxchoice as jc
from jaxchoice.report.summary import Summary
from tests.support import travel_data, travel_frame

SPECIAL_LABELS = {
    "air": "<script>alert(1)</script>",
    "bus": "=1+1 | *b* _c_ [d](e) `f`",
    "car": "\x1b[31mred\nline",
    "train": r"\input{x} 5% & $y^2$ #~",
}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.links = []
        self.texts = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def fit(paper_model, travel):
    return paper_model.fit(travel)


@pytest.fixture(scope="module")
def special_fit():
    frame = travel_frame()
    data = travel_data(frame.assign(mode=frame["mode"].map(SPECIAL_LABELS)))
    return jc.Logit("invc + invt | hinc").fit(data)


def test_column_shares_decimal_places_and_shows_small_values():
    columns = {
        "estimate": [1.5, -0.00425, 3e-9, 0.0, -np.inf],
        "p_value": [0.25, 1e-30, 1.0, np.nan, np.nan],
    }
    summary = Summary("", tables={"": pd.DataFrame(columns, list("abcde"))})
    assert summary.splitlines()[2:] == [
        "a    1.50000   0.2500",
        "b   -0.00425  <0.0001",
        "c  3.000e-09   1.0000",
        "d          0",
        "e       -inf",
    ]
    assert copy.deepcopy(summary) == summary


def test_report_is_self_contained(fit, travel, tmp_path):
    other = fit.model.fit(travel, objective=jc.Blend(0.5))
    results = {"paper": fit, "blend": other, "shares": fit.predict(travel).mean()}
    jc.write_report(results, tmp_path / "page.html", title="Modes & fares")
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    expected = {"Modes & fares", "Side by side", "-174.222", "0.5839", "0.7333", "Conventions"}
    assert expected <= set(page.texts)
    assert sum(link.startswith("data:image/png") for link in page.links) == 3
    assert all(link.startswith(("data:", "#")) for link in page.links)
    for invalid in ([], {"x": 3}, fit.model):
        with pytest.raises(jc.ChoiceError, match="Give"):
            jc.write_report(invalid, tmp_path / "other.html")


def test_labels_are_escaped_in_html(special_fit, tmp_path):
    special_fit.report(tmp_path / "page.html", title=SPECIAL_LABELS["air"])
    for html in ((tmp_path / "page.html").read_text(encoding="utf-8"), special_fit._repr_html_()):
        page = Page(html)
        assert "script" not in page.tags
        assert f"asc:{SPECIAL_LABELS['air']}" in page.texts


def test_labels_are_escaped_in_markdown():
    labels = [SPECIAL_LABELS[mode] for mode in ("air", "bus", "train")]
    text = Summary("", tables={"": pd.DataFrame({"x": 1}, labels)}).to_markdown()
    page = Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))
    assert page.tags == {"table", "thead", "tbody", "tr", "th", "td"}
    assert set(labels) <= set(page.texts)


def test_labels_are_escaped_in_latex_and_the_terminal(special_fit):
    latex = special_fit.to_latex(table="Estimates")
    assert r"asc:\textbackslash{}input\{x\} 5\% \& \$y\textasciicircum{}2\$ \#" in latex
    rows = [line for line in latex.splitlines() if line.endswith(r"\\")]
    assert [len(re.findall(r"(?<!\\)&", row)) for row in rows] == [4] * 9
    text = Summary(
        SPECIAL_LABELS["car"],
        {SPECIAL_LABELS["car"]: SPECIAL_LABELS["car"]},
        notes=[SPECIAL_LABELS["car"]],
    )
    assert text.count(r"\x1b[31mred\nline") == 4


def test_labels_are_escaped_in_a_spreadsheet():
    labels = ["=1+1", " @SUM(1)", "+a", "-b", "\t=c", "-1.5", "plain"]
    frame = pd.DataFrame({"=x": labels, "y": -0.5}, pd.Index(labels, name="-name"))
    header, *rows = csv.reader(io.StringIO(Summary("", tables={"": frame}).to_csv()))
    expected = ["'=1+1", "' @SUM(1)", "'+a", "'-b", r"\t=c", "-1.5", "plain"]
    assert header == ["'-name", "'=x", "y"]
    assert rows == [[label, label, "-0.5"] for label in expected]


def test_csv_keeps_full_precision(fit, tmp_path):
    fit.to_csv(tmp_path / "fit.csv")
    actual = pd.read_csv(tmp_path / "fit.csv", index_col=0)
    assert actual["estimate"].to_dict() == pytest.approx(fit.params.to_dict(), rel=1e-13)
    with pytest.raises(jc.ChoiceError, match="Did you mean 'Estimates'"):
        fit.to_csv(table="estimate")


def test_side_by_side_table(fit, travel):
    small = jc.Logit({"*": "b.time * invt + b.g * gc"}, fixed={"g": -0.01}).fit(travel)
    table = jc.table({"paper": fit, "small": small}, stars=True)
    cells = table.summary().tables[""]
    assert cells.loc["time", "paper"] == "-0.004245***"
    assert cells["paper"].iloc[3] == "(0.000895)"
    assert cells.loc["wait", "small"] == ""
    assert "(fixed)" in cells["small"].tolist()
    numbers = pd.read_csv(io.StringIO(table.to_csv()), index_col=0)
    assert numbers.loc["time", "small std_error"] == pytest.approx(small.std_errors["time"])
    assert numbers.loc["AIC", "paper"] == pytest.approx(18 - 2 * fit.loglik)
    assert "different data" not in table.summary()
    fewer = fit.model.fit(travel.where("individual > 5"))
    assert "different data" in jc.table([fit, fewer]).summary()
    with pytest.raises(jc.ChoiceError, match="list of fits"):
        jc.table(fit)
