"""Example data sets. The table of each is its `.frame`."""

from jaxchoice.datasets.loaders import (
    TIME_USE_FORMULA,
    TRAVEL_MODE_UTILITY,
    commute,
    time_use,
    travel_mode,
)

__all__ = ["TIME_USE_FORMULA", "TRAVEL_MODE_UTILITY", "commute", "time_use", "travel_mode"]
