"""The loaders of the example data sets, and their published models."""

import os
from importlib.resources import files

import pandas as pd

from jaxchoice.data.choices import ChoiceData
from jaxchoice.datasets.commute_simulation import simulate_commutes
from jaxchoice.datasets.survey_simulation import FORMULA, simulate_survey
from jaxchoice.errors import require_count

TRAVEL_MODE_UTILITY = {
    "*": "b.cost*invc + b.time*invt + b.wait*ttme",
    "air": "b.asc_air + b.income_air*hinc + b.party_air*psize",
    "train": "b.asc_train + b.income_train*hinc",
    "bus": "b.asc_bus",
}
"""The model of Boughanmi, Kohli and Jedidi, "Fit or Hit in Choice Models"."""

TIME_USE_FORMULA = FORMULA
"""The published model of the survey: 90 parameters, with `base="none"`."""


def travel_mode() -> ChoiceData:
    """Load 210 trips between Sydney, Canberra and Melbourne by air, bus, car or train.

    The data is from Greene and Hensher (1997), through statsmodels' `modechoice`, and is in the
    public domain.

    Returns
    -------
    ChoiceData
        Long data with the columns `individual`, `mode`, `choice`, `invc` and `invt` (cost and time
        in the vehicle), `ttme` (waiting time), `hinc` (household income), `psize` (party size) and
        `gc` (generalized cost).

    Examples
    --------
    >>> jc.datasets.travel_mode().frame.shape
    (840, 9)
    """
    with files("jaxchoice.datasets").joinpath("travel_mode.csv").open() as file:
        frame = pd.read_csv(file)
    return ChoiceData.from_long(frame, task="individual", alternative="mode", choice="choice")


def time_use(
    n: int = 454_192, seed: int = 0, *, path: str | os.PathLike[str] | None = None
) -> ChoiceData:
    """Simulate a survey of shopping channels, weighted and clustered by household.

    It has the columns, rare alternatives, households and weights of the 2024 Indian Time Use
    Survey's file, and choices drawn from that file's published coefficients.

    Parameters
    ----------
    n
        The number of people to simulate.
    seed
        The seed of the simulation.
    path
        The path of the real file, `ITUS_IND_BD.csv`, to read instead of simulating.

    Returns
    -------
    ChoiceData
        Wide data with one task for each person.

    Raises
    ------
    ChoiceError
        If `n` is not a positive integer, `seed` is negative, or `path` cannot be read.

    Examples
    --------
    >>> jc.datasets.time_use(1000)
    <ChoiceData: 1,000 simulated tasks among 'both', 'instore', 'none', 'online'>
    """
    require_count("n", n)
    require_count("seed", seed, minimum=0)
    table = simulate_survey(n, seed) if path is None else path
    data = ChoiceData.from_wide(table, choice="choice", weight="weight", cluster="Unique_HH_ID")
    return data.replace_fields(simulated=path is None)


def commute(n: int = 4000, seed: int = 0) -> ChoiceData:
    """Simulate a survey of commuters who choose among bus, car and train.

    The choices come from a nested logit in which bus and train have a λ of 0.55. The utility is
    (−0.55 + 0.003 · `income`) · `cost` − 0.05 · `time` − 0.09 · `wait`, with constants. Costs are
    in dollars, times in minutes and incomes in thousands. `weight` expands to the population.

    Parameters
    ----------
    n
        The number of commuters to simulate.
    seed
        The seed of the simulation.

    Returns
    -------
    ChoiceData
        Long data with one task for each commuter, who lives in an `area`.

    Raises
    ------
    ChoiceError
        If `n` is not a positive integer, or `seed` is negative.

    Examples
    --------
    >>> jc.datasets.commute(1000)
    <ChoiceData: 1,000 simulated tasks among 'bus', 'car', 'train'>
    """
    require_count("n", n)
    require_count("seed", seed, minimum=0)
    table = simulate_commutes(n, seed)
    data = ChoiceData.from_long(
        table, task="commuter", alternative="mode", choice="choice", weight="weight"
    )
    return data.replace_fields(simulated=True)
