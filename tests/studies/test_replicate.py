"""A survey's replicate weights."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxchoice as jc
from tests.support import outside_file

MODEL = jc.Linear("y ~ 1")


def build_jackknife_weights(frame, strata, cluster, weight):
    """Return the delete-one-cluster weights and their variance factors."""
    rows = []
    factors = []
    for (stratum, dropped), _ in frame.groupby([strata, cluster]):
        in_stratum = frame[strata] == stratum
        size = frame.loc[in_stratum, cluster].nunique()
        change = np.where(in_stratum, (frame[cluster] != dropped) * size / (size - 1), 1)
        rows.append(frame[weight] * change)
        factors.append((size - 1) / size)
    return np.array(rows), factors


@pytest.fixture(scope="module")
def frame():
    """Simulated: 3 strata of 4 clusters, each of the same total weight."""
    rows = np.arange(60)
    y = np.random.default_rng(0).normal(size=60)
    return pd.DataFrame({"y": y, "s": rows // 20, "c": rows // 5, "w": 100.0 * (1 + rows % 5)})


def test_nhanes_jackknife_matches_r():
    """From R's survey 4.5."""
    frame = pd.read_csv(outside_file("nhanes.csv"))
    weights, factors = build_jackknife_weights(frame, "SDMVSTRA", "SDMVPSU", "WTMEC2YR")
    data = jc.Observations(frame, weight="WTMEC2YR", missing="drop")
    model = jc.BinaryLogit("HI_CHOL ~ C(race) + C(agecat) + C(RIAGENDR)")
    result = jc.replicate(model, data, weights, variance_factor=factors)
    names = ["Intercept", "race[3]", "agecat[(19,39]]", "RIAGENDR[2]"]
    expected = [0.32280871, 0.15178151, 0.32979612, 0.08468220]
    np.testing.assert_allclose(result.std_errors[names], expected, rtol=1e-5)
    assert result.fit.degrees == 16
    test = jc.wald_test(result.fit, "b.`RIAGENDR[2]` = 0")
    assert test.p_value == pytest.approx(result.fit.p_values["RIAGENDR[2]"])


def test_jackknife_of_linear_statistic_equals_design_variance(frame):
    weights, factors = build_jackknife_weights(frame, "s", "c", "w")
    design = MODEL.fit(jc.Observations(frame, weight="w", strata="s", cluster="c"))
    columns = frame.assign(**{f"rep{k + 1}": weights[k] for k in reversed(range(12))})
    data = jc.Observations(columns, weight="w")
    for argument in (weights, "rep{}", [f"rep{k + 1}" for k in range(12)]):
        result = jc.replicate(MODEL, data, argument, variance_factor=factors)
        assert result.std_errors["Intercept"] == pytest.approx(design.std_errors["Intercept"])
        np.testing.assert_allclose(result.params["Intercept"], weights @ frame["y"] / 18_000)
        np.testing.assert_allclose(result.weights(10), weights[10] / 300)
        assert result.fit.degrees == design.degrees == 9
    assert result.derive("2 * b.Intercept").std_error == pytest.approx(
        2 * design.std_errors["Intercept"]
    )


def test_no_std_errors_without_variance_factor(frame):
    weights, _ = build_jackknife_weights(frame, "s", "c", "w")
    result = jc.replicate(MODEL, jc.Observations(frame, where="s > 0"), weights)
    assert result.params["Intercept"][5] == pytest.approx(
        np.average(frame["y"][20:], weights=weights[5, 20:])
    )
    assert result.std_errors.isna().all()
    assert "variance_factor" in result.summary()
    with pytest.raises(jc.ChoiceError, match="variance_factor"):
        result.intervals()


@pytest.mark.parametrize(
    ("weights", "factor", "message"),
    [
        (np.ones((3, 59)), 1, "length 59.* 60 tasks"),
        (np.ones((60, 3)), 1, "transposing"),
        (np.ones(60), 1, "replications by tasks"),
        (-np.ones((3, 60)), 1, "negative"),
        (np.full((3, 60), np.nan), 1, "missing"),
        (np.zeros((3, 60)), 1, "Every weight is 0"),
        (np.ones((3, 60)), [1, 1], "each of the 3"),
        (np.ones((3, 60)), -1, "positive"),
        ("repwt{}", 1, "No column matches"),
    ],
)
def test_bad_weights_are_refused(frame, weights, factor, message):
    with pytest.raises(jc.ChoiceError, match=message):
        jc.replicate(MODEL, frame, weights, variance_factor=factor)


def test_likelihood_ratio_test_uses_replicate_design(frame):
    """For one coefficient the design effect is its variance over the model's own."""
    frame = frame.assign(x=frame["c"] % 3, b=frame["y"] > 0)
    weights, factors = build_jackknife_weights(frame, "s", "c", "w")
    model = jc.BinaryLogit("b ~ x")
    for data in (jc.Observations(frame, weight="w"), jc.Observations(frame)):
        full = jc.replicate(model, data, weights, variance_factor=factors).fit
        test = jc.lr_test(jc.BinaryLogit("b ~ 1").fit(data), full)
        naive = model.fit(data, covariance="hessian").std_errors["x"]
        effect = (full.std_errors["x"] / naive) ** 2
        assert test.details["Mean design effect"] == pytest.approx(effect)
        assert test.p_value == pytest.approx(stats.f.sf(test.statistic, 1, 9))
        with pytest.raises(jc.ChoiceError, match="replicate weights do not identify"):
            jc.hosmer_lemeshow(full, data)


def test_weights_may_omit_tasks_dropped_for_missing_values(frame):
    weights, factors = build_jackknife_weights(frame, "s", "c", "w")
    incomplete = frame.assign(y=frame["y"].mask(frame.index == 7))
    data = jc.Observations(incomplete, weight="w", missing="drop")
    errors = [
        jc.replicate(MODEL, data, x, variance_factor=factors).std_errors
        for x in (weights, np.delete(weights, 7, axis=1))
    ]
    np.testing.assert_allclose(*errors)


def test_weight_frame_is_matched_by_task_id():
    data = jc.datasets.travel_mode()
    model = jc.Logit("gc + ttme")
    weights = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (2, 210)), columns=data.tasks)
    first, second = (
        jc.replicate(model, data, x) for x in (weights.to_numpy(), weights.iloc[:, ::-1])
    )
    pd.testing.assert_frame_equal(first.params, second.params)
