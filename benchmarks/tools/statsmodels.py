import json
import subprocess
import sys

import numpy as np
import pandas as pd
import statsmodels.api as sm

VERSIONS = ["statsmodels"]


def _encode_choices(frame, spec):
    variables = list(spec.get("variables") or frame.columns.drop("choice"))
    labels = [spec["base"], *sorted(set(frame["choice"].unique()) - {spec["base"]})]
    x = sm.add_constant(frame[variables].to_numpy(float))
    y = frame["choice"].map({label: code for code, label in enumerate(labels)}).to_numpy()
    return x, y, variables, labels


def _build_design(frame, spec):
    return frame["y"].to_numpy(float), sm.add_constant(frame[spec["variables"]].to_numpy(float))


def _fit_logit(frame, spec):
    return sm.Logit(*_build_design(frame, spec)).fit(disp=False)


def _build_answer(fit, names):
    assert (fit.bse > 0).all()
    return {"params": dict(zip(names, fit.params, strict=False))}


def prepare_multinomial(frame, spec):
    x, y, variables, labels = _encode_choices(frame, spec)

    def run_once():
        fit = sm.MNLogit(y, x).fit(method="newton", disp=False)
        assert (fit.bse > 0).all()
        names = [f"{term}:{label}" for term in ["asc", *variables] for label in labels[1:]]
        answer = {"params": dict(zip(names, fit.params.ravel(), strict=True))}
        return answer | (
            {"changes": {"weight": None}, "note": "no weights"} if spec["weight"] else {}
        )

    return run_once


def prepare_command(path, spec):
    """This file as a script; -P keeps it from importing itself as statsmodels."""
    program = [sys.executable, "-P", __file__, path, json.dumps(spec)]
    return lambda: json.loads(subprocess.check_output(program))


def prepare_binary(frame, spec):
    family = {"logit": sm.Logit, "probit": sm.Probit}[spec["link"]]
    arrays = _build_design(frame, spec)
    return lambda: _build_answer(family(*arrays).fit(disp=False), ["Intercept", *spec["variables"]])


def prepare_small_script(frame, spec):
    def run_once():
        y, x = _build_design(frame, spec)
        fit = sm.Logit(y, x).fit(disp=False)
        str(fit.summary())
        fit.predict(x)
        return _build_answer(fit, ["Intercept", *spec["variables"]])

    return run_once


def prepare_ordered(frame, spec):
    """BFGS, as in its examples: the default is Nelder-Mead, and its Hessian is numerical."""
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    y, x = _build_design(frame, spec)
    x = np.ascontiguousarray(x[:, 1:])

    def run_once():
        fit = OrderedModel(y, x, distr=spec["link"]).fit(method="bfgs", disp=False, gtol=1e-6)
        return _build_answer(fit, spec["variables"])

    return run_once


def prepare_linear(frame, spec):
    arrays = _build_design(frame, spec)
    return lambda: _build_answer(
        sm.OLS(*arrays).fit(method="qr"), ["Intercept", *spec["variables"]]
    )


def prepare_effects(frame, spec):
    if "base" in spec:
        x, y, *_ = _encode_choices(frame, spec)
        fit = sm.MNLogit(y, x).fit(disp=False)
    else:
        fit = _fit_logit(frame, spec)

    def run_once():
        found = fit.get_margeff(method=spec.get("method", "dydx"))
        assert (found.margeff_se > 0).all()
        last = found.margeff.reshape(len(spec["variables"]), -1)[:, -1]
        return {"params": dict(zip(spec["variables"], last, strict=True))}

    return run_once


def prepare_predict(frame, spec):
    fit = _fit_logit(frame, spec)
    _, x = _build_design(frame, spec)
    return lambda: {"params": {"first": fit.predict(x)[0]}}


def prepare_summary(frame, spec):
    fit = _fit_logit(frame, spec)
    return lambda: {"length": len(str(fit.summary()))}


def prepare_wald_test(frame, spec):
    fit = sm.Logit(frame["y"], sm.add_constant(frame[spec["variables"]])).fit(disp=False)
    return lambda: {"params": {"statistic": fit.wald_test("x0 = x1", scalar=True).statistic}}


def prepare_vif(frame, spec):
    from statsmodels.stats.outliers_influence import variance_inflation_factor

    _, x = _build_design(frame, spec)
    indices = list(enumerate(spec["variables"], 1))
    return lambda: {"params": {name: variance_inflation_factor(x, k) for k, name in indices}}


def prepare_diagnostics(frame, spec):
    fit = sm.GLM(*_build_design(frame, spec), family=sm.families.Binomial()).fit()

    def run_once():
        influence = fit.get_influence()
        columns = {
            "deviance_residual": fit.resid_deviance,
            "pearson_residual": fit.resid_pearson,
            "leverage": influence.hat_matrix_diag,
            "cooks_distance": influence.cooks_distance[0],
        }
        return {"params": {name: values[0] for name, values in columns.items()}}

    return run_once


def prepare_hosmer_lemeshow(frame, spec):
    from statsmodels.stats.diagnostic_gen import test_chisquare_binning

    fit = _fit_logit(frame, spec)
    y, x = _build_design(frame, spec)

    def run_once():
        p = fit.predict(x)
        cells = np.column_stack([1 - y, y]), np.column_stack([1 - p, p])
        return {"params": {"statistic": test_chisquare_binning(*cells, p, bins=10).statistic}}

    return run_once


if __name__ == "__main__":
    spec = json.loads(sys.argv[2])
    table = pd.read_csv(sys.argv[1], engine="pyarrow", usecols=["choice", *spec["variables"]])
    print(json.dumps(prepare_multinomial(table, spec)()))
