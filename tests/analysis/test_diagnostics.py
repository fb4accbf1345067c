"""Diagnostics. Figures for the ketchup data are from R 4.5.3, car 3.1-5 and pROC 1.19.1."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from tests.support import choice_frame, long_data, outside_file, travel_frame, with_choices


def test_binary_diagnostics_match_r():
    table = pd.read_csv(outside_file("catsup_binary.csv"))
    fit = jc.BinaryLogit("heinz ~ " + " + ".join(table.columns[2:])).fit(table)
    actual = jc.diagnostics(fit, table)
    seventh = [0.6964107660738417, 0.5238545351434101, 0.04408052256519715, 0.001470899565276941]
    np.testing.assert_allclose(actual.iloc[6], seventh, rtol=1e-6)
    np.testing.assert_allclose(actual.sum()[:3], [376.66274094, 16.22256309, 9], rtol=1e-6)
    np.testing.assert_allclose(
        jc.vif(fit, table)[["displ_heinz", "price_hunts"]], [1.05645495, 1.12460579]
    )
    assert jc.roc(fit, table).auc == pytest.approx(0.8612163397350985)
    assert np.trace(jc.confusion(fit, table, 0.5)) / 2798 == pytest.approx(0.9070764832022874)
    test = jc.hosmer_lemeshow(fit, table)
    assert (test.statistic, test.df, test.p_value) == pytest.approx((12.61557232, 8, 0.12577894))
    sizes = [282, 278, 283, 303, 263, 273, 279, 282, 277, 278]
    assert jc.calibration(fit, table).table["tasks"].tolist() == sizes


def test_linear_influence_matches_statsmodels():
    sm = pytest.importorskip("statsmodels.formula.api")
    table = travel_frame()
    formula = "ttme ~ invc + hinc"
    actual = jc.diagnostics(jc.Linear(formula).fit(table), table)
    reference = sm.ols(formula, table).fit()
    influence = reference.get_influence()
    np.testing.assert_allclose(actual["leverage"], influence.hat_matrix_diag, rtol=1e-6)
    np.testing.assert_allclose(actual["cooks_distance"], influence.cooks_distance[0], rtol=1e-6)


def test_multinomial_diagnostics_match_totals_and_deletion(travel, paper_model):
    fit = paper_model.fit(travel)
    actual = jc.diagnostics(fit, travel)
    assert actual["leverage"].sum() == pytest.approx(9)
    assert (actual["deviance_residual"] ** 2).sum() == pytest.approx(-2 * fit.loglik)
    for task, distance in actual["cooks_distance"].nlargest(3).items():
        change = paper_model.fit(travel.where(f"individual != {task}")).params - fit.params
        assert distance == pytest.approx(
            change @ np.linalg.solve(fit.covariance, change) / 9, rel=0.2
        )
    assert np.trace(jc.confusion(fit, travel)) == 154
    assert jc.confusion(fit, travel, 0.0, alternative="bus")["bus"].tolist() == [180, 30]


def test_frequencies_equal_repeated_tasks():
    frame = choice_frame(100, seed=2)
    frame = with_choices(frame, frame["x1"]).assign(f=1 + frame["task"] % 3)
    repeats = pd.concat(
        [frame[frame["f"] > k].assign(task=lambda x, k=k: x["task"] + 100 * k) for k in range(3)]
    )

    def compute_figures(data):
        fit = jc.Logit("x1 + x2 | z").fit(data)
        tables = [jc.diagnostics(fit, data)[:100], jc.vif(fit, data), jc.confusion(fit, data)]
        tables += [jc.roc(fit, data).areas, jc.calibration(fit, data).table]
        tables += [
            jc.hosmer_lemeshow(fit, data, 4).p_value,
            jc.linearity(fit, data, "x1").statistic,
        ]
        return np.concatenate([np.ravel(x) for x in tables])

    counted = compute_figures(long_data(frame, frequency="f"))
    repeated = compute_figures(long_data(repeats))
    np.testing.assert_allclose(counted, repeated, rtol=1e-6)


def test_vif_of_attributes_is_within_tasks(travel):
    frame = travel_frame()
    columns = frame[["invc", "invt", "gc"]]
    within = columns - columns.groupby(frame["individual"]).transform("mean")
    within -= within.groupby(frame["mode"]).transform("mean")
    actual = jc.vif(jc.Logit("invc + invt + gc | hinc").fit(travel), travel)
    np.testing.assert_allclose(actual[columns.columns], np.diagonal(np.linalg.inv(within.corr())))
    assert actual["hinc"] == pytest.approx(1)


@pytest.mark.parametrize("utility", ["x1 + x2 | 0", {"*": "b.x1*x1 + b.x2*x2"}])
def test_linearity_rejects_only_the_nonlinear_column(utility):
    frame = choice_frame(250, seed=4)
    data = long_data(with_choices(frame, frame["x1"] ** 2 - frame["x2"]))
    fit = jc.Logit(utility).fit(data)
    result = jc.linearity(fit, data, "x1")
    assert (result.df, result.p_value < 1e-9) == (3, True)
    curve = result.table.loc["utility"]
    assert np.corrcoef(curve["departure"], curve.index**2)[0, 1] > 0.9
    assert jc.linearity(jc.Logit("I(x1**2) + x2 | 0").fit(data), data, "x2").p_value > 0.01
    assert result.plot().axes[0].get_xlabel() == "x1"


def test_compare_explains_the_papers_reversal():
    table = pd.DataFrame({"x": [4, -5, 10.5], "y": [1, 0, 0], "n": [200, 700, 100]})
    data = jc.Observations(table, frequency="n")
    fits = {
        "slope": jc.BinaryLogit("y ~ 0 + x").fit(data),
        "flat": jc.BinaryLogit("y ~ 1").fit(data),
    }
    result = jc.compare(fits, data)
    np.testing.assert_allclose(result.table["loglik"], [-508.4685, -500.4024], atol=1e-4)
    pair = result.reversals.set_index("measure").loc["hit_rate"]
    assert (pair["higher_likelihood"], pair["higher_rate"]) == ("flat", "slope")
    assert pair["mean_epsilon"] > 0
    assert pair["mean_p_epsilon"] == pytest.approx(0.68 - 0.699570, abs=1e-6)
    assert "equation 9" in " ".join(result.summary().notes)
    linear_row = jc.compare(fits | {"linear": jc.Linear("y ~ 1").fit(data)}, data).table.loc[
        "linear"
    ]
    assert linear_row["hit_rate"] == pytest.approx(0.68)
    assert np.isnan(linear_row["loglik"])


def test_plots_draw_bins_and_not_one_point_per_task(travel, paper_model):
    fit = paper_model.fit(travel)
    figures = (
        jc.plot_diagnostics(fit, travel),
        jc.calibration(fit, travel).plot(),
        jc.roc(fit, travel).plot(),
    )
    assert [len(x.axes) for x in figures] == [7, 4, 1]
    assert max(len(line.get_xdata()) for x in figures[0].axes for line in x.lines) <= 30


def test_the_survey_example_runs(tmp_path, monkeypatch, capsys):
    path = tmp_path / "survey.csv"
    jc.datasets.time_use(20_000).frame.to_csv(path, index=False)
    monkeypatch.setattr("sys.argv", ["time_use.py", str(path), "--output", str(tmp_path)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "time_use.py"), run_name="__main__")
    assert "Market shares" in capsys.readouterr().out
    assert len(list(tmp_path.glob("*.png"))) == 4
