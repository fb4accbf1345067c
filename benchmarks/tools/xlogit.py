import itertools

import numpy as np
import pandas as pd
from xlogit import MixedLogit, MultinomialLogit, device

VERSIONS = ["xlogit"]
REPLICATIONS = 200
"""Each costs the same, so these give the time of one."""


def _balance_frame(frame):
    """xlogit needs a row for every alternative of every task, sorted by label."""
    keys = ["task", "alternative"]
    grid = pd.MultiIndex.from_product([sorted(frame[key].unique()) for key in keys], names=keys)
    if len(grid) == len(frame):
        return frame, None
    full = frame.assign(available=1).set_index(keys).reindex(grid, fill_value=0).reset_index()
    return full, full["available"].to_numpy()


def _build_arrays(frame, names):
    columns = {"y": "choice", "alts": "alternative", "ids": "task"}
    arrays = {keyword: frame[column].to_numpy() for keyword, column in columns.items()}
    return arrays | {"X": frame[names].to_numpy(float), "varnames": names, "verbose": 0}


def prepare_conditional(frame, spec):
    frame, available = _balance_frame(frame)
    arrays = _build_arrays(frame, spec["attributes"])

    def run_once():
        model = MultinomialLogit()
        model.fit(**arrays, avail=available)
        return {"params": dict(zip(model.coeff_names, model.coeff_, strict=True))}

    return run_once


def prepare_predict(frame, spec):
    arrays = _build_arrays(frame, spec["attributes"])
    model = MultinomialLogit()
    model.fit(**arrays)
    del arrays["y"]
    return lambda: {"params": {"first": model.predict(**arrays, return_proba=True)[1][0, -1]}}


def prepare_mixed(frame, spec):
    """On a GPU if CuPy is installed. Its errors are BFGS's own, the cheapest that it offers."""
    if spec["device"] != "gpu":
        device.disable_gpu_acceleration()
    arrays = _build_arrays(frame, spec["attributes"]) | {"panels": frame["person"].to_numpy()}
    random = dict.fromkeys(spec.get("random", spec["attributes"]), "n")

    def run_once():
        model = MixedLogit()
        model.fit(**arrays, randvars=random, n_draws=spec["draws"])
        params = {
            name.replace("sd.", "sd:"): abs(value) if name.startswith("sd.") else value
            for name, value in zip(model.coeff_names, model.coeff_, strict=True)
        }
        return {"params": params, "note": "on CuPy" if device.using_gpu else None}

    return run_once


def prepare_specification_search(frame, spec):
    """With its default of 1,000 draws."""
    fits = [
        (prepare_mixed if random else prepare_conditional)(
            frame, spec | {"attributes": attributes, "random": random, "draws": 1000}
        )
        for attributes, random in spec["specifications"]
    ]
    return lambda: [fit() for fit in fits][-1]


def prepare_monte_carlo(frame, spec):
    arrays = _build_arrays(frame, spec["attributes"])
    truth = MultinomialLogit()
    truth.fit(**arrays)
    utility = (arrays["X"] @ truth.coeff_).reshape(frame["task"].nunique(), -1)

    def refit(rng):
        noisy = utility + rng.gumbel(size=utility.shape)
        model = MultinomialLogit()
        chosen = (noisy == noisy.max(axis=1, keepdims=True)).ravel().astype(int)
        model.fit(**arrays | {"y": chosen}, init_coeff=truth.coeff_.copy())
        return model.coeff_

    def run_once():
        rng = np.random.default_rng(0)
        size = spec.get("peer_replications", REPLICATIONS)
        means = np.mean([refit(rng) for _ in range(size)], axis=0)
        params = dict(zip(truth.coeff_names, means, strict=True))
        return {"params": params, "per": size, "note": f"{size}, warm-started"}

    return run_once


def prepare_select_terms(frame, spec):
    """Only the best specification gets standard errors."""
    optional = spec["optional"]

    def fit_subset(is_included, **options):
        names = [*spec["attributes"], *itertools.compress(optional, is_included)]
        model = MultinomialLogit()
        model.fit(**_build_arrays(frame, names), **options)
        return model

    def run_once():
        subsets = itertools.product((False, True), repeat=len(optional))
        best = fit_subset(min(subsets, key=lambda x: fit_subset(x, skip_std_errs=True).bic))
        return {"params": dict(zip(best.coeff_names, best.coeff_, strict=True))}

    return run_once
