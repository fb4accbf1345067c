"""File suffixes, and labels in spreadsheets whose list separator is a semicolon."""

import csv
import io

import pandas as pd
import pytest

import jaxchoice as jc
from jaxchoice.cli.output import require_writable
from jaxchoice.report.summary import Summary


@pytest.fixture(scope="module")
def study(travel):
    return jc.bootstrap(jc.Logit("invc + ttme"), travel, replications=8)


@pytest.mark.parametrize(
    ("method", "rejected_names", "accepted_names"),
    [
        ("to_csv", ["x.xlsx", "x.XLS", "x.tsv", "x.csv.gz", "x.parquet"], ["x.CSV", "x.txt", "x"]),
        ("to_markdown", ["x.docx", "x.tex"], ["x.md", "x.txt"]),
        ("to_latex", ["x.pdf", "x.md"], ["x.tex"]),
        ("to_parquet", ["x.csv"], ["x.parquet"]),
        ("report", ["x.pdf"], ["x.html"]),
        ("save", ["x.csv", "x.pkl"], ["x.jaxchoice", "x.zip", "model_0.5"]),
    ],
)
def test_suffix_of_another_format_is_rejected(
    study, tmp_path, method, rejected_names, accepted_names
):
    for name in rejected_names:
        with pytest.raises(jc.ChoiceError, match="names another"):
            getattr(study, method)(tmp_path / name)
    for name in accepted_names:
        getattr(study, method)(tmp_path / name)
    assert {path.name for path in tmp_path.iterdir()} == set(accepted_names)


@pytest.mark.parametrize(("name", "expected"), [("a.csv.gz", "a.csv"), ("a.1.xlsx", "a.1.csv")])
def test_suggested_name_has_one_suffix(tmp_path, name, expected):
    with pytest.raises(jc.ChoiceError, match=f"Use '{expected}'"):
        Summary("").to_csv(tmp_path / name)


@pytest.mark.parametrize("key", ["report", "save"])
def test_command_line_checks_the_suffix_before_fitting(tmp_path, key):
    with pytest.raises(jc.ChoiceError, match=r"suffix \.pdf"):
        require_writable(tmp_path / "x.pdf", key)


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_no_cell_is_a_formula_with_either_separator(delimiter):
    labels = ["a;=1+1", "b; @SUM(1)", 'c;"=1', "d;e", "f,=1;+2"]
    frame = pd.DataFrame({"x;=1": labels, "y": 0.1}, pd.Index(labels, name="n;=1"))
    text = Summary("", tables={"": frame}).to_csv()
    cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
    table = pd.read_csv(io.StringIO(text), index_col=0)
    assert table.index.tolist() == labels
    assert table["y"].tolist() == [0.1] * len(labels)
