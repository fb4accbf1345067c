"""A simulated survey in the shape of the 2024 Indian Time Use Survey's shopping-channel file.

The columns and the coefficients are those published in lecture 22 of the course CE5540
(github.com/anmpahwa/CE5540). The shares of the explanatory variables are our own approximations.
"""

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Floats, Ints

CHANNELS = ("none", "instore", "online", "both")

# The coefficients of "both", "instore" and "online", relative to "none".
COEFFICIENTS = {
    "asc": (-7.4168560, -3.1359745, -6.1039104),
    "q1": (0.2791877, -0.2244205, 0.7799642),
    "q2": (0.3613935, -0.1043859, 0.6014995),
    "q3": (0.2287075, -0.0093966, 0.1030622),
    "weekend": (0.3305004, 0.1425404, 0.1847087),
    "urban": (0.4648192, 0.2448504, 0.5042721),
    "north": (0.2783481, 0.2319742, 0.0781464),
    "west": (-0.4456713, -0.2370984, -0.3406240),
    "south": (0.4617657, 0.2891557, -0.7997034),
    "east": (0.5726507, 0.5940843, 0.3210035),
    "north.east": (-0.1527257, 0.4412024, -0.2579856),
    "tierI": (0.2776032, -0.1058035, -0.2106664),
    "tierII": (-0.2935167, -0.1629028, -0.2211167),
    "female": (-1.1797157, -0.9256491, -0.6389009),
    "gen_alpha": (-2.5534630, -1.1663812, -0.7042964),
    "gen_z": (-0.7211407, 0.5742194, 1.0996030),
    "millenials": (0.5069131, 1.0107544, 1.5288775),
    "gen_x": (0.0421728, 1.0405279, 1.5374040),
    "baby_boomers": (0.4560862, 1.0074645, 1.2986491),
    "married": (0.1933199, 0.4609271, 0.3297134),
    "primary": (0.2572980, 0.1796498, 0.0250463),
    "secondary": (0.4976686, 0.2363406, 0.2464443),
    "graduate_._above": (0.9545753, 0.2992761, 0.3433125),
    "unemployed": (0.7963925, 0.7554284, 0.8261047),
    "employed": (-0.2305284, 0.0447391, -0.1993489),
    "family_structure": (-0.2367034, -0.0291962, -0.1143438),
    "household_size": (-0.1667825, -0.1019963, -0.0644479),
    "disadvantaged": (0.0445169, 0.0520723, 0.0193504),
    "medium_income": (0.1514223, 0.0426988, 0.1323845),
    "high_income": (0.4051618, 0.1283853, 0.1757212),
}

FORMULA = "0 | " + " + ".join(term for term in COEFFICIENTS if term != "asc")

_HOUSEHOLD_SHARES = {
    "quarter": {"q1": 0.25, "q2": 0.25, "q3": 0.25, "q4": 0.25},
    "day": {"weekday": 0.72, "weekend": 0.28},
    "sector": {"rural": 0.63, "urban": 0.37},
    "region": {
        "north": 0.1,
        "west": 0.21,
        "central": 0.17,
        "east": 0.22,
        "north.east": 0.09,
        "south": 0.21,
    },
    "tier": {"tierI": 0.22, "tierII": 0.42, "tierIII": 0.36},
}
_PERSON_SHARES = {
    "gender": {"male": 0.5035, "female": 0.4963, "transgender": 0.0002},
    "age": {
        "gen_alpha": 0.09,
        "gen_z": 0.3,
        "millenials": 0.28,
        "gen_x": 0.2,
        "baby_boomers": 0.117,
        "silent": 0.013,
    },
    "marriage": {"not_married": 0.42, "married": 0.58},
    "education": {
        "not_literate": 0.17,
        "primary": 0.38,
        "secondary": 0.32,
        "graduate_._above": 0.13,
    },
    "work": {"nilf": 0.56, "unemployed": 0.02, "employed": 0.42},
}
_SOCIOECONOMIC_SHARES = {
    "group": {"disadvantaged": 0.72, "not_disadvantaged": 0.28},
    "land": {"no_land": 0.06, "land_possessed": 0.94},
    "income": {"low_income": 0.33, "medium_income": 0.34, "high_income": 0.33},
    "dwelling": {"no_dwelling": 0.002, "kutcha": 0.078, "pucca": 0.92},
}
_UNMODELLED = ("land", "dwelling")


def simulate_survey(n: int, seed: int) -> pd.DataFrame:
    """Return `n` simulated people, with the real file's 55 columns in its order."""
    rng = np.random.default_rng(seed)
    sizes = 1 + rng.poisson(2.4, n)
    household = np.repeat(np.arange(n), sizes)[:n]
    member = np.arange(n) - (np.cumsum(sizes) - sizes)[household] + 1
    household_count = household[-1] + 1
    size = sizes[:household_count] + rng.poisson(0.25, household_count)
    columns: dict[str, AnyArray] = {
        **_draw_dummies(rng, _HOUSEHOLD_SHARES, household),
        **_draw_dummies(rng, _PERSON_SHARES, np.arange(n)),
        "family_structure": (rng.binomial(size - 1, 0.35) / size).round(3)[household],
        "household_size": size[household],
        **_draw_dummies(rng, _SOCIOECONOMIC_SHARES, household),
    }
    utilities = np.zeros((n, 4))
    for term, (both, instore, online) in COEFFICIENTS.items():
        utilities += np.multiply.outer(columns.get(term, 1.0), (0.0, instore, online, both))
    choice = (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=1)
    _fill_empty_cells(rng, choice, utilities, columns)
    household_id = "simulated-" + pd.Series(household + 1).astype(str)
    return pd.DataFrame(
        {
            "Unique_ID": household_id + "-" + pd.Series(member).astype(str),
            "Unique_HH_ID": household_id,
            **columns,
            **{channel: (choice == k).astype(np.int64) for k, channel in enumerate(CHANNELS)},
            "choice": pd.Index(CHANNELS)[choice],
            "weight": (220_000 * rng.lognormal(0.0, 0.6, household_count)).astype(np.int64)[
                household
            ],
        }
    )


def _draw_dummies(
    rng: np.random.Generator, variables: dict[str, dict[str, float]], unit_indices: Ints
) -> dict[str, AnyArray]:
    """Draw each variable once for each unit, a household or a person, as 0/1 columns."""
    columns: dict[str, AnyArray] = {}
    for shares in variables.values():
        level = rng.choice(len(shares), size=unit_indices[-1] + 1, p=list(shares.values()))[
            unit_indices
        ]
        columns |= {name: (level == k).astype(np.int64) for k, name in enumerate(shares)}
    return columns


def _fill_empty_cells(
    rng: np.random.Generator, choice: Ints, utilities: Floats, columns: dict[str, AnyArray]
) -> None:
    """As in the real file, make every channel occur in every level of the model's variables."""
    variables = _HOUSEHOLD_SHARES | _PERSON_SHARES | _SOCIOECONOMIC_SHARES
    levels = [x for name, shares in variables.items() if name not in _UNMODELLED for x in shares]
    for level in sorted({*levels} - {"transgender"}, key=lambda x: (columns[x].sum(), x)):
        for channel in range(1, len(CHANNELS)):
            has_level = columns[level] == 1
            nonshoppers = np.flatnonzero(has_level & (choice == 0))
            if not np.any(choice[has_level] == channel) and len(nonshoppers) > 1:
                odds = np.exp(utilities[nonshoppers, channel])
                choice[rng.choice(nonshoppers, p=odds / odds.sum())] = channel
