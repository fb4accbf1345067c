import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from tests.support import (
    choice_frame,
    long_data,
    outside_file,
    travel_data,
    travel_frame,
    with_choices,
)

# R's glmnet 5.0 on the Catsup purchases: the log-likelihood, and the coefficients that are not 0.
GLMNET = {
    0.05: (-820.240901, {"Intercept": 1.517848, "price_heinz": -45.90417, "price_hunts": 68.39299}),
    0.02: (
        -730.142710,
        {"Intercept": 0.985944, "displ_hunts": -0.416281, "featdispl_hunts": -0.947219}
        | {"price_heinz": -90.52691, "price_hunts": 141.34142},
    ),
}
MODEL = jc.Logit("x1 + x2 + noise | z + rare")
RARE = 10


@pytest.fixture(scope="module")
def frame():
    frame = choice_frame(240, "abc")
    rng = np.random.default_rng(1)
    frame = frame.assign(noise=rng.normal(size=len(frame)), w=rng.uniform(1, 3, 240)[frame["task"]])
    frame["rare"] = (frame["task"] == RARE) * 1.0
    return with_choices(frame, frame["x1"] - frame["x2"] + frame["z"] * (frame["alt"] == "b"))


@pytest.fixture(scope="module")
def data(frame):
    return long_data(frame, weight="w")


@pytest.fixture(scope="module")
def path(data):
    return jc.penalty_path(MODEL, data, folds=4)


@pytest.mark.parametrize("strength", GLMNET)
def test_the_lasso_matches_glmnet(strength):
    table = pd.read_csv(outside_file("catsup_binary.csv"))
    model = jc.BinaryLogit("heinz ~ " + " + ".join(table.columns[2:]))
    fit = model.fit(table, penalty=jc.Lasso(strength))
    loglik, expected = GLMNET[strength]
    assert fit.loglik == pytest.approx(loglik, abs=1e-5)
    assert fit.params[fit.params != 0].to_dict() == pytest.approx(expected, rel=2e-6)
    assert fit.std_errors.isna().all()


@pytest.mark.parametrize(
    "penalty", [jc.Lasso(0.03), jc.Ridge(0.1), jc.ElasticNet(0.05, 0.7)], ids=str
)
def test_the_optimum_satisfies_the_kkt_conditions(frame, data, penalty):
    fit = MODEL.fit(data, penalty=penalty)
    weight = frame["w"] / frame.groupby("task")["w"].first().sum()
    residual = weight * (frame["choice"] - fit.predict(data, long=True)["probability"])
    row_weight = weight / frame.groupby("task")["alt"].transform("size")
    for name, value in fit.params.items():
        column, _, alternative = name.partition(":")
        is_alternative = frame["alt"] == alternative
        if column == "asc":
            assert residual[is_alternative].sum() == pytest.approx(0, abs=1e-9)
            continue
        x = frame[column]
        if alternative:
            deviation = np.sqrt(np.cov(x[is_alternative], aweights=weight[is_alternative], ddof=0))
            x = x * is_alternative
        else:
            deviation = np.sqrt(row_weight @ (x - x.groupby(frame["task"]).transform("mean")) ** 2)
        ridge = (1 - penalty.l1_ratio) * deviation * value
        subgradient = residual @ x / deviation / penalty.strength - ridge
        if value:
            assert subgradient == pytest.approx(penalty.l1_ratio * np.sign(value), abs=1e-7)
        else:
            assert abs(subgradient) < penalty.l1_ratio
    assert (fit.params == 0).any() == (penalty.l1_ratio > 0)


def test_fit_is_invariant_to_units_and_frequency_encoding(frame):
    penalty = jc.ElasticNet(0.02)
    duplicates = frame[frame["task"] < 10].assign(task=lambda x: x["task"] + 1000)
    repeated = MODEL.fit(long_data(pd.concat([frame, duplicates])), penalty=penalty)
    changed = frame.assign(x1=frame["x1"] * 1e6, z=frame["z"] + 100, n=1 + (frame["task"] < 10))
    weighted = MODEL.fit(long_data(changed, frequency="n"), penalty=penalty)
    assert weighted.loglik == pytest.approx(repeated.loglik, abs=1e-6)
    assert weighted.params["x1"] * 1e6 == pytest.approx(repeated.params["x1"])


@pytest.mark.parametrize("penalty", [jc.Lasso(0.01), jc.Ridge(0.01)], ids=str)
def test_a_penalty_bounds_a_separating_term_but_not_a_constant(penalty):
    frame = travel_frame()
    fit = jc.Logit("gc + z").fit(travel_data(frame.assign(z=frame["choice"])), penalty=penalty)
    assert fit.converged
    assert 3 < fit.params["z"] < 10
    bus_users = frame.loc[(frame["mode"] == "bus") & (frame["choice"] == 1), "individual"]
    data = travel_data(frame[~frame["individual"].isin(bus_users)])
    with pytest.warns(jc.ChoiceWarning, match="asc:bus"):
        fit = jc.Logit("gc + ttme").fit(data, penalty=penalty)
    assert fit.params[~np.isfinite(fit.params)].to_dict() == {"asc:bus": -np.inf}


@pytest.mark.parametrize("unit", [1, 1e6])
def test_a_linear_model_is_penalised_as_least_squares(unit):
    from sklearn.linear_model import ElasticNet, lasso_path

    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 40)) * rng.uniform(0.5, 5, 40)
    table = pd.DataFrame(x).add_prefix("x")
    model = jc.Linear("y ~ " + " + ".join(table))
    table["y"] = y = (x[:, 0] - x[:, 1] + 3 * rng.normal(size=30)) * unit
    standardized = (x - x.mean(axis=0)) / x.std(axis=0)
    for penalty in (jc.Lasso(0.3 * unit), jc.ElasticNet(0.5, 0.4)):
        fit = model.fit(table, penalty=penalty)
        reference = ElasticNet(
            penalty.strength, l1_ratio=penalty.l1_ratio, tol=1e-14, max_iter=10**5
        )
        expected = reference.fit(standardized, y).coef_ / x.std(axis=0)
        np.testing.assert_allclose(fit.params.filter(like="x"), expected, atol=1e-7 * unit)
        assert fit.params["sigma"] == pytest.approx(np.std(y - reference.predict(standardized)))
    path = jc.penalty_path(model, table, folds=3)
    assert path.table["strength"][0] == pytest.approx(lasso_path(standardized, y)[0][0], rel=1e-5)
    assert (path.status == "converged").all(axis=None)


def test_the_path_starts_where_the_first_term_enters(data, path):
    max_strength = path.table["strength"].iloc[0]
    weakest = MODEL.fit(data, penalty=jc.Lasso(1e-4 * max_strength)).params.drop(["asc:b", "asc:c"])
    assert path.table["nonzero"].iloc[[0, -1]].tolist() == [0, (weakest != 0).sum()]
    assert (MODEL.fit(data, penalty=jc.Lasso(0.999 * max_strength)).params != 0).sum() == 3
    assert path.strength == path.table.set_index("strength")["loglik"].idxmax()
    assert path.strength < path.sparser_strength < max_strength
    direct_fit = MODEL.fit(data, penalty=jc.Lasso(path.strength))
    np.testing.assert_allclose(path.fit.params, direct_fit.params, atol=1e-7)
    assert "optimistic" in path.summary()
    assert len(path.plot().axes) == 2


@pytest.mark.parametrize("step", [5, 20, 49])
def test_each_fold_is_a_fit_on_its_training_tasks_alone(frame, data, path, step):
    """The fold that holds out the one task with `rare` must not depend on that task."""
    penalty = jc.Lasso(path.table["strength"][step])
    study = jc.cross_validate(MODEL, data, folds=4, penalty=penalty)
    scores = study.table.query("sample == 'test'")["loglik"]
    assert path.table["loglik"][step] == pytest.approx(scores.sum(), abs=2e-3)
    fold = next(r for r in range(4) if study.weights(r)[RARE] == 0)
    is_test = study.weights(fold)[frame["task"]] == 0
    training_fit = jc.Logit("x1 + x2 + noise | z").fit(
        long_data(frame[~is_test], weight="w"), penalty=penalty
    )
    rate = study.table.query("sample == 'test'")["hit_rate"].iloc[fold]
    assert training_fit.score(long_data(frame[is_test], weight="w"))["hit_rate"] == pytest.approx(
        rate
    )


def test_a_path_takes_other_penalties_strengths_and_criteria(data, tmp_path):
    options = {
        "strengths": [0.01, 10, 1],
        "folds": 4,
        "criterion": "hit_rate",
        "checkpoint": tmp_path,
    }
    path = jc.penalty_path(MODEL, data, lambda x: jc.ElasticNet(x, 0.2), **options)
    assert path.params.index.tolist() == [10, 1, 0.01]
    assert path.fit.penalty == jc.ElasticNet(0.01, 0.2)
    assert len(path.tidy()) == 3 * 9
    with pytest.raises(jc.ChoiceError, match="l1_ratio"):
        jc.penalty_path(MODEL, data, jc.Ridge, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: jc.Lasso(-1), "at least 0"),
        (lambda _: jc.Ridge(np.nan), "at least 0"),
        (lambda _: jc.Lasso([0.1]), "at least 0"),
        (lambda _: jc.ElasticNet(0.1, 2), "l1_ratio"),
        (lambda x: jc.Logit("0 | 1").fit(x, penalty=jc.Lasso(1)), "has none"),
        (lambda x: jc.Logit("x1 + z").fit(x, penalty=jc.Ridge(1)), "does not vary"),
        (lambda x: jc.penalty_path(MODEL, x, jc.Lasso(1)), "without a strength"),
        (lambda x: jc.penalty_path(MODEL, x, strengths=[]), "list of 1 to"),
        (lambda x: jc.penalty_path(MODEL, x, criterion="hitrate"), "mean 'hit_rate'"),
        (lambda x: jc.penalty_path(MODEL, x, folds=999), "Use fewer"),
        (lambda x: jc.penalty_path(MODEL, x, fold=3), "no keyword"),
    ],
)
def test_invalid_penalties_are_refused(data, call, message):
    with pytest.raises(jc.ChoiceError, match=message):
        call(data)
