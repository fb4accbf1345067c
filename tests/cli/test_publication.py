"""Designs, publication formats and plots from the command line."""

import json

import pytest

from jaxchoice.cli import main

MODEL = ["--utility", "brand + price", "--priors", "price=-0.5"]
STUDY = """
text = "An introduction."
report = "report.html"
data = { dataset = "travel_mode" }
models.logit = { utility = "gc + ttme", export = "fit.xlsx" }
scenarios.doubled = { assign = { gc = "2 * gc" } }
[studies]
describe = { columns = ["gc"], export = "data.docx" }
table = { statistic = "t", labels = { gc = "Cost" }, export = "table.png" }
plot_shares = { export = "shares.svg" }
"""
DESIGN_STUDY = """
models.logit = { utility = "brand + price", fit = false }
[studies.design]
type = "create_design"
levels = { brand = ["none", "x"], price = [1, 2, 3] }
tasks = 4
alternatives = 2
respondents = 30
[studies.describe]
data = "design"
"""


def test_exported_design_has_the_same_d_error(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    levels = ["--levels", "brand=none,x", "--levels", "price=1,2,3", "--alternatives", "2"]
    main(["design", *MODEL, *levels, "--tasks", "4", "--export", "design.csv", "--json"])
    expected = json.loads(capsys.readouterr().out)
    main(["evaluate-design", "design.csv", *MODEL, "--json"])
    assert json.loads(capsys.readouterr().out)["d_error"] == pytest.approx(expected["d_error"])
    assert {row["brand"] for row in expected["frame"]} == {"none", "x"}


def test_design_is_the_data_of_a_later_study(tmp_path, capsys):
    (tmp_path / "study.toml").write_text(DESIGN_STUDY)
    main(["run", str(tmp_path / "study.toml"), "--json"])
    rows = json.loads(capsys.readouterr().out)["describe"]["tables"][""]
    assert [row["offered"] for row in rows] == [120, 120]


def test_study_file_describes_data_and_exports_tables_and_plots(tmp_path, capsys):
    (tmp_path / "study.toml").write_text(STUDY)
    main(["run", str(tmp_path / "study.toml")])
    assert "mean gc" in capsys.readouterr().out
    assert "<p>An introduction.</p>" in (tmp_path / "report.html").read_text(encoding="utf-8")
    signatures = {"fit.xlsx": b"PK", "data.docx": b"PK", "table.png": b"\x89P", "shares.svg": b"<?"}
    assert {name: (tmp_path / name).read_bytes()[:2] for name in signatures} == signatures
