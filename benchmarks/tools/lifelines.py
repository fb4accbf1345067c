import numpy as np
from lifelines import LogLogisticAFTFitter, LogNormalAFTFitter, WeibullAFTFitter

VERSIONS = ["lifelines"]


def _prepare_fit(fitter, frame, location, shape, sign):
    """Its `shape` parameter is the logarithm of sigma, times `sign`."""

    def run_once():
        fit = fitter().fit(frame, "y", "ended")
        assert (fit.standard_errors_ > 0).all()
        sigma = np.exp(sign * fit.params_[shape, "Intercept"])
        return {"params": fit.params_[location].to_dict() | {"sigma": sigma}}

    return run_once


def prepare_weibull(frame, spec):
    return _prepare_fit(WeibullAFTFitter, frame, "lambda_", "rho_", -1)


def prepare_lognormal(frame, spec):
    return _prepare_fit(LogNormalAFTFitter, frame, "mu_", "sigma_", 1)


def prepare_loglogistic(frame, spec):
    return _prepare_fit(LogLogisticAFTFitter, frame, "alpha_", "beta_", -1)


def prepare_survival_curves(frame, spec):
    fit = WeibullAFTFitter().fit(frame, "y", "ended")

    def run_once():
        alive = fit.predict_survival_function(frame, spec["times"]).to_numpy()
        ending = alive * fit.predict_hazard(frame, times=spec["times"]).to_numpy()
        return {"params": dict(enumerate(ending.mean(axis=1) / alive.mean(axis=1)))}

    return run_once
