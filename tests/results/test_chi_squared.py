"""The series for the tail of χ², against SciPy."""

import numpy as np
import pytest
from scipy.special import chdtrc

from jaxchoice.results.distributions import compute_upper_tail


@pytest.mark.parametrize("df", [1, 2, 3, 4.0, 7, 30, 199, 200, 201, 2.5])
def test_tail_equals_scipy(df):
    statistics = [*np.geomspace(1e-9, 1200, 60), 1e7, np.inf, np.nan]
    actual = [compute_upper_tail(statistic, df) for statistic in statistics]
    np.testing.assert_allclose(actual, chdtrc(df, statistics), rtol=1e-11)
