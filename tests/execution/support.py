"""A small bootstrap that the execution tests share."""

import pandas as pd

import jaxchoice as jc

MODEL = jc.Logit("invc + ttme")


def run_bootstrap(model=MODEL, data=None, **options):
    data = jc.datasets.travel_mode() if data is None else data
    return jc.bootstrap(model, data, **{"replications": 48, "batch_size": 8, **options})


def assert_same_results(result, expected):
    pd.testing.assert_frame_equal(result.tidy(), expected.tidy(), check_exact=True)
