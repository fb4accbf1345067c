"""Convergence diagnostics of Markov chains, computed by numpyro."""

from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.errors import require_extra


def import_diagnostics() -> Any:
    """Return `numpyro.diagnostics`, or raise if the `bayes` extra is not installed."""
    with require_extra("bayes", "HierarchicalBayes"):
        from numpyro import diagnostics
    return diagnostics


def compute_effective_sample_size(values: Floats) -> Any:
    """Return the size for (chains, samples, ...). Chains are halved, so that a trend lowers it."""
    half = values.shape[1] // 2
    halves = np.vstack([values[:, :half], values[:, -half:]])
    with np.errstate(all="ignore"):
        sizes = import_diagnostics().effective_sample_size(halves)
    return np.where(sizes > 0, sizes, np.nan)


def build_convergence_table(values: Floats, names: list[str]) -> pd.DataFrame:
    """Return `r_hat` and `ess` by parameter, for values (chains, samples, parameters)."""
    with np.errstate(all="ignore"):
        r_hat = import_diagnostics().split_gelman_rubin(values)
    columns = {"r_hat": r_hat, "ess": compute_effective_sample_size(values)}
    return pd.DataFrame(columns, pd.Index(names, dtype=str))
