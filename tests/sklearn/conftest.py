"""The travel data in wide form."""

import pytest

from tests.support import travel_frame


@pytest.fixture(scope="module")
def wide():
    long = travel_frame()
    wide = long[long["choice"] == 1].reset_index()[["mode", "hinc", "psize"]]
    for mode in ("air", "bus", "train"):
        wide[f"ttme_{mode}"] = long["ttme"][long["mode"] == mode].to_numpy()
    return wide.assign(band=["abcdef"[int(x) // 15] for x in long["invc"][long["mode"] == "car"]])
