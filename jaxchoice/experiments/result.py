"""An experimental design with its efficiency and diagnostics."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxchoice.data.choices import ChoiceData
from jaxchoice.errors import require_count
from jaxchoice.experiments.space import build_choice_data
from jaxchoice.report.summary import Summary
from jaxchoice.results.result import Result

MAX_PRINTED_ROWS = 200


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExperimentalDesign(Result):
    """The result of `create_design` and `evaluate_design`.

    Attributes
    ----------
    frame : pandas.DataFrame
        A row per alternative of each task: `block`, `task`, `alternative` and the attributes,
        which are missing for an opt-out. `to_csv` and `to_excel` write it.
    d_error : float
        det(information)^(−1/K) for one answer to every task, or its mean over a Bayesian prior.
        It is infinite if the design does not identify the model.
    parameters : pandas.DataFrame
        By parameter: the `prior` mean, the `std_error` from one answer to every task, and the
        `respondents` at which the expected t-ratio reaches 1.96, if each answers one block.
    balance : pandas.DataFrame
        The `count` and `share` of each level of each attribute.
    overlap : pandas.Series
        By attribute, the share of tasks in which two alternatives have the same level.
    dominated : pandas.DataFrame
        Each `task` and `alternative` that is better in no attribute than `dominated_by`.
    unidentified : list of str
        The parameters that the design does not identify.
    """

    frame: pd.DataFrame
    d_error: float
    parameters: pd.DataFrame
    balance: pd.DataFrame
    overlap: pd.Series
    dominated: pd.DataFrame
    unidentified: list[str]
    opt_out: Hashable | None
    draw_count: int

    @property
    def table(self) -> pd.DataFrame:
        """The same as `frame`: the table that exports write first."""
        return self.frame

    def to_data(self, respondents: int | None = None) -> ChoiceData:
        """Convert the design to data without an outcome, to predict, simulate or study.

        Parameters
        ----------
        respondents : int, optional
            The number of people, who are given the blocks in turn. By default each task occurs
            once.

        Returns
        -------
        ChoiceData
        """
        if respondents is None:
            return build_choice_data(self.frame, self.opt_out)
        require_count("respondents", respondents)
        blocks = np.resize(self.frame["block"].unique(), respondents)
        people = pd.DataFrame({"person": np.arange(1, respondents + 1), "block": blocks})
        return build_choice_data(people.merge(self.frame, on="block"), self.opt_out)

    def summary(self) -> Summary:
        """Return the D-error, the precision of each parameter, and the diagnostics."""
        facts = {
            "Tasks": self.frame["task"].nunique(),
            "Blocks": self.frame["block"].nunique(),
            "Alternatives": self.frame["alternative"].nunique(),
            "Parameters": len(self.parameters),
            "D-error" + f" (mean of {self.draw_count} draws)" * (self.draw_count > 1): self.d_error,
            "Tasks with a dominated alternative": self.dominated["task"].nunique(),
        }
        tables = {
            "Parameters": self.parameters,
            "Level balance": self.balance,
            "Overlap": self.overlap.to_frame(),
        }
        if len(self.dominated):
            tables["Dominated alternatives"] = self.dominated
        if len(self.frame) <= MAX_PRINTED_ROWS:
            tables["Tasks"] = self.frame
        notes = [
            "The D-error and the standard errors are for one answer to every task. `respondents` "
            "is the sample at which the expected t-ratio is 1.96, a power of 50%; 80% needs twice "
            "as many."
        ]
        if self.unidentified:
            notes.insert(0, f"The design does not identify: {', '.join(self.unidentified)}.")
        return Summary("Experimental design", facts, tables, notes)
