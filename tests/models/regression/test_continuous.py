"""Linear, censored, truncated and duration models, against R, statsmodels and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxchoice as jc
from jaxchoice.analysis.survival import survival_curves
from jaxchoice.backend.objective import create_likelihood_objective
from tests.family_cases import regression
from tests.family_cases.regression import FORMULA, SCALED, simulate
from tests.support import r_dataset

LINEAR = simulate(regression.draw_linear, 2000, 0)
CENSORED = simulate(regression.draw_censored, 2000, 0)
TRUNCATED = simulate(regression.draw_truncated, 2000, 0)
DURATIONS = simulate(regression.draw_weibull, 2000, 0)
LINEAR_PREDICTOR = (1.2 + 0.8 * LINEAR["x1"] - 0.6 * LINEAR["x2"]).to_numpy()
TOBIT = jc.Tobit(FORMULA, upper=1.5)
WEIBULL = jc.Duration(FORMULA, event="ended")


def test_affairs_matches_r_aer():
    data = r_dataset("AER", "Affairs")
    terms = "age + yearsmarried + religiousness + occupation + rating"
    fit = jc.Tobit(f"affairs ~ {terms}").fit(data)
    expected = [8.1741974, -0.1793326, 0.5541418, -1.6862205, 0.3260532, -2.2849727, 8.2470803]
    np.testing.assert_allclose([fit.loglik, *fit.params], [-705.5762226, *expected], atol=1e-6)
    assert "451 of 601" in fit.summary()
    both = jc.Tobit(f"min(affairs, 4) ~ {terms}", upper=4).fit(data)
    assert both.loglik == pytest.approx(-500.0427601, abs=1e-6)


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        ("exponential", [-289.7647300, 3.7765119, -9.3338154]),
        ("weibull", [-289.7617085, 3.7797742, -9.3321976, 0.9922037]),
        ("lognormal", [-292.4050501, 3.2056565, -9.1807738, 1.2126593]),
        ("log-logistic", [-293.8166306, 3.2922774, -9.5435971, 0.7084698]),
    ],
)
def test_strikes_match_r_survival(distribution, expected):
    model = jc.Duration("duration ~ uoutput", distribution=distribution)
    fit = model.fit(r_dataset("AER", "StrikeDuration"))
    np.testing.assert_allclose([fit.loglik, *fit.params], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "covariance"),
    [(FORMULA, None), (FORMULA, "robust"), ("y ~ 0 + x1 + x2", None), ("y ~ 0 + g + x1", None)],
)
def test_linear_matches_statsmodels(formula, covariance):
    api = pytest.importorskip("statsmodels.formula.api")
    frame = LINEAR.assign(y=LINEAR["y"] - 0.95 * LINEAR_PREDICTOR, g=np.resize(list("abc"), 2000))
    fit = jc.Linear(formula).fit(frame, covariance=covariance)
    reference = api.ols(formula, frame).fit(cov_type="HC0" if covariance else "nonrobust")
    for actual, name in (fit.params, "params"), (fit.std_errors, "bse"), (fit.p_values, "pvalues"):
        np.testing.assert_allclose(actual.drop("sigma"), getattr(reference, name), rtol=1e-8)
    np.testing.assert_allclose(fit.intervals().drop("sigma"), reference.conf_int(), rtol=1e-8)
    names = ["r2", "adjusted_r2", "residual_std_error", "f_statistic", "f_p_value"]
    expected = [
        reference.rsquared,
        reference.rsquared_adj,
        reference.scale**0.5,
        reference.fvalue,
        reference.f_pvalue,
    ]
    np.testing.assert_allclose(fit.least_squares.loc["value", names], expected, rtol=1e-8)
    assert fit.loglik == pytest.approx(reference.llf)
    assert fit.facts["passes"] == 1


def test_the_linear_probability_model_is_scored_as_a_logit_is():
    frame = LINEAR.assign(y=LINEAR["y"] > 0)
    fit = jc.Linear(FORMULA).fit(frame)
    fitted = fit.predict(frame)
    score = fit.score(frame)
    outside = (~fitted.between(0, 1)).sum()
    assert outside > 0
    assert f"{outside} predictions" in " ".join(fit.summary().notes)
    hit = np.where(frame["y"], fitted, 1 - fitted).clip(0, 1)
    expected = [hit.mean(), (hit > 0.5).mean(), outside / 2000]
    np.testing.assert_allclose(score[["hit_rate", "accuracy", "outside"]], expected)


@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_fit_is_equivariant_to_the_outcome_unit(unit):
    for model, frame in [
        (lambda _: jc.Linear(FORMULA), LINEAR),
        (lambda x: jc.Tobit(FORMULA, upper=1.5 * x), CENSORED),
        (lambda x: jc.Truncated(FORMULA, lower=-0.5 * x), TRUNCATED),
    ]:
        fit = model(unit).fit(frame.assign(y=frame["y"] * unit))
        unscaled = model(1).fit(frame)
        assert fit.converged
        np.testing.assert_allclose(fit.params / unit, unscaled.params, rtol=1e-7)
        np.testing.assert_allclose(fit.std_errors / unit, unscaled.std_errors, rtol=1e-6)
    shift = (
        WEIBULL.fit(DURATIONS.assign(y=DURATIONS["y"] * unit)).params
        - WEIBULL.fit(DURATIONS).params
    )
    np.testing.assert_allclose(shift, [np.log(unit), 0, 0, 0], atol=1e-7)


def test_limited_means_match_scipy_with_limits_by_row():
    frame = LINEAR[["x1", "x2"]].assign(top=np.resize([1.5, 0.4, np.inf], 2000))
    fit = jc.Tobit(FORMULA, upper="top").with_params(SCALED)
    a = -LINEAR_PREDICTOR / 0.7
    b = (frame["top"].to_numpy() - LINEAR_PREDICTOR) / 0.7
    inside = stats.norm.sf(a) - stats.norm.sf(b)
    subset = slice(60)
    conditional = stats.truncnorm.mean(a[subset], b[subset], LINEAR_PREDICTOR[subset], 0.7)
    censored = inside[subset] * conditional + (frame["top"].clip(0, 9) * stats.norm.sf(b))[subset]
    kinds = {
        "latent": LINEAR_PREDICTOR,
        "probability": inside,
        "conditional": conditional,
        "censored": censored,
    }
    for kind, expected in kinds.items():
        np.testing.assert_allclose(
            fit.predict(frame, kind=kind)[subset], expected[subset], rtol=1e-9
        )
    assert fit.predict(frame).name == "censored"


def test_the_truncated_density_matches_scipy():
    frame = CENSORED.assign(y=CENSORED["y"].clip(0.01, 1.49))
    score = jc.Truncated(FORMULA, upper=1.5).with_params(SCALED).score(frame)
    log_densities = stats.truncnorm.logpdf(
        frame["y"], -LINEAR_PREDICTOR / 0.7, (1.5 - LINEAR_PREDICTOR) / 0.7, LINEAR_PREDICTOR, 0.7
    )
    assert score["loglik"] == pytest.approx(log_densities.sum(), rel=1e-12)


@pytest.mark.parametrize(
    ("distribution", "oracle"),
    [
        ("weibull", stats.weibull_min(1 / 0.7, scale=np.exp(LINEAR_PREDICTOR))),
        ("lognormal", stats.lognorm(0.7, scale=np.exp(LINEAR_PREDICTOR))),
        ("loglogistic", stats.fisk(1 / 0.7, scale=np.exp(LINEAR_PREDICTOR))),
    ],
)
def test_durations_match_scipy(distribution, oracle):
    fit = jc.Duration(FORMULA, "ended", distribution).with_params(SCALED)
    log_densities = np.where(
        DURATIONS["ended"], oracle.logpdf(DURATIONS["y"]), oracle.logsf(DURATIONS["y"])
    )
    assert fit.score(DURATIONS)["loglik"] == pytest.approx(log_densities.sum(), rel=1e-11)
    new_rows = DURATIONS[["x1", "x2"]]
    times = np.array([[0.2], [1.0]])
    np.testing.assert_allclose(fit.predict(new_rows), oracle.median())
    np.testing.assert_allclose(fit.predict(new_rows, kind="mean"), oracle.mean())
    curves = survival_curves(fit, new_rows, times=times.ravel())
    survival = oracle.sf(times).mean(axis=1)
    density = oracle.pdf(times).mean(axis=1)
    np.testing.assert_allclose(curves.survival["all"], survival)
    np.testing.assert_allclose(curves.hazard["all"], density / survival)


def test_curves_by_group_are_plotted():
    fit = WEIBULL.with_params(SCALED)
    frame = DURATIONS.assign(high=DURATIONS["x1"] > 0)
    curves = survival_curves(fit, frame, by="high")
    assert (curves.survival[True] > curves.survival[False]).all()
    survival, hazard = curves.plot().axes
    np.testing.assert_allclose(survival.lines[1].get_ydata(), curves.survival[True])
    np.testing.assert_allclose(hazard.lines[0].get_ydata(), curves.hazard[False])


@pytest.mark.parametrize(
    ("model", "frame"),
    [(TOBIT, CENSORED), (jc.Truncated(FORMULA, lower=-0.5), TRUNCATED), (WEIBULL, DURATIONS)],
)
@pytest.mark.parametrize("intercept", [-1e4, 1e4])
def test_far_tails_give_finite_values_and_derivatives(model, frame, intercept):
    bound_model, point = model.with_params(SCALED | {"Intercept": intercept}).bind(frame)
    evaluation = create_likelihood_objective(bound_model.problem).evaluate(point[None], "exact")
    assert -np.inf < evaluation.value[0] < -1e6
    assert np.sign(evaluation.gradient[0, 0]) == -np.sign(intercept)


@pytest.mark.parametrize(
    ("model", "frame", "message"),
    [
        (TOBIT, LINEAR, "(?s)below its lower limit.*above its upper limit"),
        (jc.Truncated(FORMULA), LINEAR, "below its lower limit"),
        (TOBIT, LINEAR.assign(y=np.resize([0, 1.5], 2000)), "Every value of 'y' is censored"),
        (jc.Tobit(FORMULA, upper="x1"), CENSORED, "`lower` is not below `upper`"),
        (WEIBULL, DURATIONS.assign(y=DURATIONS["task"]), r"not positive in 1 task \(0"),
        (WEIBULL, DURATIONS.assign(ended=0), "Every duration is censored"),
        (WEIBULL, DURATIONS.assign(ended=DURATIONS["ended"] + 1), "neither 0 nor 1"),
        (WEIBULL, DURATIONS.drop(columns="ended"), "no column 'ended'"),
        (jc.Linear(FORMULA), LINEAR.assign(y=LINEAR_PREDICTOR), "fit the outcome perfectly"),
        (jc.Linear(FORMULA), LINEAR.assign(y=3), "fit the outcome perfectly"),
        (jc.Tobit(FORMULA), LINEAR.assign(y=LINEAR_PREDICTOR.clip(0)), "fit the outcome perfectly"),
        (jc.Linear(FORMULA), LINEAR.assign(y=np.resize([1, np.inf], 2000)), "not a finite number"),
        (jc.Linear(FORMULA), LINEAR.assign(x2=2 * LINEAR["x1"]), "'x1', 'x2'.*collinear"),
    ],
)
def test_invalid_outcomes_are_refused(model, frame, message):
    with pytest.raises(jc.ChoiceError, match=message):
        model.fit(frame)


def test_a_continuous_outcome_has_rmse_and_no_hit_rate():
    with pytest.raises(jc.ChoiceError, match="no hit rate"):
        TOBIT.fit(CENSORED, objective="hit_rate")
    fit = TOBIT.fit(CENSORED)
    rmse = np.sqrt(((CENSORED["y"] - fit.predict(CENSORED)) ** 2).mean())
    pd.testing.assert_series_equal(
        fit.score(CENSORED), pd.Series({"loglik": fit.loglik, "rmse": rmse})
    )


def test_a_nearly_exact_fit_is_not_refused():
    fit = jc.Linear(FORMULA).fit(
        LINEAR.assign(y=LINEAR_PREDICTOR + 1e-8 * (LINEAR["y"] - LINEAR_PREDICTOR))
    )
    unscaled = jc.Linear(FORMULA).fit(LINEAR)
    np.testing.assert_allclose(fit.std_errors, 1e-8 * unscaled.std_errors, rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "frame"),
    [(TOBIT, CENSORED), (jc.Truncated(FORMULA, lower=-0.5), TRUNCATED), (WEIBULL, DURATIONS)],
)
def test_monte_carlo_recovers_the_parameters(model, frame):
    study = jc.monte_carlo(model, frame, SCALED, replications=8)
    errors = model.fit(frame).std_errors
    assert ((study.params.mean() - pd.Series(SCALED)).abs() < 4 * errors / 8**0.5).all()
    assert (study.params.std() > errors / 4).all()


def test_a_group_that_is_all_censored_has_no_finite_latent_mean():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300), "never": np.arange(300) < 20})
    frame["y"] = (frame["x"] + rng.normal(size=300)).clip(lower=0) * ~frame["never"]
    with pytest.warns(jc.ChoiceWarning, match=r"never \(-inf\)"):
        fit = jc.Tobit("y ~ x + never").fit(frame)
    latent = fit.predict(frame, kind="latent")
    uncensored = frame[20:]
    assert (latent[:20] == -np.inf).all()
    assert (fit.predict(frame)[:20] == 0).all()
    expected = jc.Tobit("y ~ x").fit(uncensored).predict(uncensored, kind="latent")
    np.testing.assert_allclose(latent[20:], expected, atol=1e-6)


def test_a_holdout_does_not_subtract_a_density_from_a_probability():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300)})
    frame["y"] = (frame["x"] + rng.logistic(size=300) > 0).astype(int)
    kinds = {"logit": jc.BinaryLogit, "linear": jc.Linear, "probit": jc.BinaryProbit}
    models = {name: kind("y ~ x") for name, kind in kinds.items()}
    gains = jc.holdout(models, frame, replications=3).differences.droplevel("objective")
    assert gains["loglik"].isna().to_dict() == {"linear": True, "probit": False}
    assert gains["hit_rate"].notna().all()


@pytest.mark.parametrize("replace", [False, True])
def test_row_results_keep_the_frame_index(replace):
    table = jc.datasets.travel_mode().frame.sample(300, replace=replace, random_state=0)
    fit = jc.Linear("ttme ~ invc").fit(table)
    expected = fit.params["Intercept"] + fit.params["invc"] * table["invc"]
    np.testing.assert_allclose(table.assign(hat=fit.predict(table))["hat"], expected)
    assert jc.diagnostics(fit, table).index.equals(table.index)
    subset = jc.Observations(table, where="invc > 50")
    assert (
        jc.BinaryLogit("choice ~ invc")
        .fit(subset)
        .predict(subset)
        .index.equals(table.index[table["invc"] > 50])
    )


def test_incomparable_likelihoods_are_neither_paired_nor_tested():
    table = jc.datasets.travel_mode().frame
    models = {"plain": "invt ~ invc", "longer": "invt ~ invc + hinc", "logged": "log(invt) ~ invc"}
    study = jc.holdout({k: jc.Linear(x) for k, x in models.items()}, table, replications=2)
    assert study.differences[["loglik", "rmse"]].isna().all(axis=1).tolist() == [False, True]
    pairs = [
        (jc.Duration("invt ~ invc"), jc.Duration("invt ~ invc + hinc", event="psize > 1")),
        (jc.Tobit("ttme ~ invc"), jc.Linear("ttme ~ invc + hinc")),
        (jc.Linear("invt ~ invc"), jc.Truncated("invt ~ invc + hinc")),
    ]
    for pair in pairs:
        with pytest.raises(jc.ChoiceError, match="distributions, limits or censoring"):
            jc.lr_test(*(model.fit(table) for model in pair))


def test_a_sigma_at_a_bound_gives_normal_intervals():
    rows = pd.DataFrame({"x": np.arange(20.0), "y": np.sin(np.arange(20))})
    assert jc.Linear("y ~ x", bounds={"sigma": (3, 9)}).fit(rows).degrees == np.inf
    assert jc.Linear("y ~ x").fit(rows).degrees == 18
