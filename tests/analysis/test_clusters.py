"""Calibration and the tests that build their own covariance, on a few unequal clusters."""

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from tests.support import choice_frame, long_data, with_choices


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(8), [250, 100, 50, 40, 40, 40, 40, 40])
    x = rng.normal(size=8)[site] + rng.normal(size=600)
    y = x + rng.normal(size=8)[site] + rng.logistic(size=600) > 0
    return pd.DataFrame({"site": site, "x": x, "y": y.astype(int)})


def test_calibration_errors_are_between_clusters(table):
    fit = jc.BinaryLogit("y ~ x").fit(table)
    predicted = fit.predict(table)[1]
    sums = (table["y"] - predicted).groupby([table["site"], pd.qcut(predicted, 3)]).sum()
    expected = np.sqrt(8 * sums.unstack(fill_value=0).var()) / 200
    independent = jc.calibration(fit, table, 3).table["std_error"].to_numpy()
    actual = jc.calibration(fit, jc.Observations(table, cluster="site"), 3).table["std_error"]
    np.testing.assert_allclose(actual, np.maximum(expected, independent))
    assert (actual / independent).max() > 1.5


def test_hosmer_lemeshow_design_effect_matches_leaving_out_each_cluster(table):
    data = jc.Observations(table, cluster="site")
    fit = jc.BinaryLogit("y ~ x").fit(data)
    p = fit.predict(data)[1].to_numpy()
    groups = np.eye(4)[pd.qcut(p, 4, labels=False)]
    design = np.column_stack([np.ones(600), table["x"]])
    residuals = table["y"].to_numpy() - p
    jacobian = design * (p * (1 - p))[:, None]
    sums = []
    for site in range(8):
        mask = (table["site"] != site).to_numpy()
        step = np.linalg.solve(design[mask].T @ jacobian[mask], design[mask].T @ residuals[mask])
        sums.append((residuals - jacobian @ step)[mask] @ groups[mask])
    variances = 8 * np.var(sums, axis=0, ddof=1)
    expected = variances @ (1 / (p @ groups) + 1 / ((1 - p) @ groups)) / 2
    actual = jc.hosmer_lemeshow(fit, data, 4).details["Mean design effect"]
    assert actual == pytest.approx(expected, rel=1e-5)


def test_swait_louviere_design_effect_matches_the_interacted_models_jackknife():
    frame = choice_frame(240, seed=5)
    frame = frame.assign(site=np.sqrt(frame["task"] / 4).astype(int), half=frame["task"] % 2)
    data = long_data(with_choices(frame, frame["x1"] - frame["x2"]), cluster="site")
    result = jc.swait_louviere(jc.Logit("x1 + x2 | 0"), data, "half")
    utility = "(1 - half)*b.p*x1 + (1 - half)*b.q*x2 + half*b.r*x1 + half*b.s*x2"
    separate = jc.Logit({"*": utility}).fit(data).uncertainty
    assert separate.has_few_clusters
    first, second, scale = result.scaled.params[["x1", "x2", "scale:1"]]
    gradient = np.array([scale * second, -scale * first, -second, first])  # Of p·s − q·r.
    expected = (gradient @ separate.matrix @ gradient) / (gradient @ separate.bread @ gradient)
    assert result.tastes.details["Mean design effect"] == pytest.approx(expected, rel=1e-5)
