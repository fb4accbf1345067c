"""The result of sampling a posterior: a fit whose uncertainty is its draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.errors import format_count, format_list, require_extra
from jaxchoice.report.summary import Summary
from jaxchoice.results.fit import Fit
from jaxchoice.results.summaries import MEASURE_LABELS, list_sample_facts

MAX_R_HAT = 1.05
MIN_EFFECTIVE_SAMPLE_SIZE = 100
"""The chains are converged if every population parameter satisfies both limits."""
MAX_MARGINAL_DENSITY_ERROR = 1.0
"""Above this, the Monte Carlo error of the log marginal density is itself unreliable."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Posterior(Fit):
    """A fit by MCMC, as returned by `HierarchicalBayes.fit`.

    `params` are posterior means, `std_errors` posterior standard deviations, and `intervals`
    credible intervals. `draws` holds the concatenated chains. Predictions use the posterior means.
    """

    @property
    def samples(self) -> pd.DataFrame:
        """The draws of the population parameters, indexed by chain and sample."""
        levels = [range(self.facts["chains"]), range(self.facts["samples"])]
        index = pd.MultiIndex.from_product(levels, names=["chain", "sample"])
        return pd.DataFrame(self.draws, index, self.parameters.index)

    def to_arviz(self) -> Any:
        """Return the chains as an `xarray.Dataset`, which the functions of ArviZ accept.

        It has a variable (chain, draw) for each parameter that is not fixed.
        """
        with require_extra("bayes", "to_arviz"):
            import xarray

        samples = self.samples[self.free].rename_axis(["chain", "draw"])
        return xarray.Dataset.from_dataframe(samples)

    @property
    def r_hat(self) -> pd.Series:
        """The split R-hat of each parameter, which is near 1 if the chains agree."""
        return self.details["convergence"]["r_hat"]

    @property
    def ess(self) -> pd.Series:
        """The effective sample size of each parameter, over all chains."""
        return self.details["convergence"]["ess"]

    @property
    def p_values(self) -> pd.Series:
        """Twice the posterior probability of the less likely side of the null value.

        NaN where one side is impossible, or there is no null value.
        """
        null_values = self.null_values
        share_above = (self.samples > null_values).mean()
        is_untested = self.params.index.isin(self.facts["one_signed"]) & (null_values == 0)
        is_untested |= self.parameters["fixed"] | null_values.isna()
        return (2 * share_above.combine(1 - share_above, min)).mask(is_untested).rename("p_value")

    @property
    def log_marginal_density(self) -> float:
        """The bridge-sampling estimate; NaN if the model has `marginal=False`."""
        return float(self.facts.get("log_marginal_density", np.nan))

    @property
    def log_marginal_density_error(self) -> float:
        """The Monte Carlo standard error of `log_marginal_density`."""
        return float(self.facts.get("log_marginal_density_error", np.nan))

    @property
    def harmonic_mean(self) -> float:
        """The harmonic-mean estimate of the log marginal density: unstable and biased upward."""
        return float(self.facts["harmonic_mean"])

    @property
    def in_sample(self) -> pd.Series:
        """The hit rates of each person's posterior coefficients on that person's fitted choices."""
        return pd.Series(self.facts["in_sample"], dtype=float, name="in sample (optimistic)")

    def get_warnings(self) -> Iterator[str]:
        """Yield the warnings on convergence, the marginal density and conflict with the prior."""
        if unconverged := find_unconverged_parameters(self.details["convergence"].loc[self.free]):
            yield (
                f"The chains have not converged for {format_list(unconverged)}: the largest R-hat "
                f"is {self.r_hat.max():.2f} (limit {MAX_R_HAT}) and the smallest effective sample "
                f"size is {self.ess.min():.0f} (minimum {MIN_EFFECTIVE_SAMPLE_SIZE}). Do not rely "
                "on these values. Raise `samples` and `warmup`, or make fewer coefficients "
                "`random`."
            )
        if self.log_marginal_density_error > MAX_MARGINAL_DENSITY_ERROR:
            yield (
                "The log marginal density is imprecise: its Monte Carlo error is at least "
                f"{self.log_marginal_density_error:.1f}. Raise `samples`, compare models by "
                "jc.holdout instead, or skip it with marginal=False."
            )
        if conflicting := self.facts["against_prior"]:
            yield (
                f"The posterior mean of {format_list(conflicting)} is more than three prior "
                "standard deviations from the prior mean, so the prior biases it. Check "
                "fit.prior, and increase its `mean_sd`."
            )

    def summary(self) -> Summary:
        """Summarize the posterior, with convergence diagnostics for each parameter."""
        limits = self.intervals().set_axis(["2.5%", "97.5%"], axis=1)
        columns = [
            self.params.rename("mean"),
            self.std_errors.rename("sd"),
            limits,
            self.r_hat,
            self.ess.round().astype("Int64"),
        ]
        tables = {"Posterior": pd.concat(columns, axis=1), **self.tables}
        notes = [*self.get_warnings(), *self.model.list_summary_notes(self.to_estimate())]
        return Summary(self.model.title, dict(self._list_summary_facts()), tables, notes)

    def _get_hit_rates(self) -> tuple[str, dict[str, float]]:
        """Add the in-sample hit rates to those of the population's coefficients."""
        _, rates = super()._get_hit_rates()
        return "Hit rates", rates | self._label_in_sample_rates()

    def _label_in_sample_rates(self) -> dict[str, float]:
        """Return the in-sample hit rates by their label in the summary."""
        return {
            f"{MEASURE_LABELS[name]}, in sample": x for name, x in self.facts["in_sample"].items()
        }

    def _list_summary_facts(self) -> Iterator[tuple[str, object]]:
        """Yield the labelled values above the summary's tables."""
        facts = self.facts
        yield from list_sample_facts(self)
        yield "People", facts["units"]
        yield "Draws", f"{format_count(facts['chains'], 'chain')} of {facts['samples']:,}"
        yield from ((MEASURE_LABELS.get(name, name), x) for name, x in self.measures.items())
        yield from self._label_in_sample_rates().items()
        if commonest := facts.get("commonest"):
            yield f"Always naming {commonest['label']!r}", commonest["share"]
        if "log_marginal_density" in facts:
            error = self.log_marginal_density_error
            yield "Log marginal density", f"{self.log_marginal_density:.2f} (error {error:.2f})"
        yield "By harmonic mean (unstable)", f"{self.harmonic_mean:.1f}"


def find_unconverged_parameters(table: pd.DataFrame) -> list[str]:
    """Return the parameters that fail on `r_hat` or `ess` (NaN fails), by ascending `ess`."""
    failing = table[~((table["r_hat"] <= MAX_R_HAT) & (table["ess"] >= MIN_EFFECTIVE_SAMPLE_SIZE))]
    return list(failing.sort_values("ess", na_position="first").index)
