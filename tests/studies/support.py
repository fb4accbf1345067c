"""Helpers for the tests of the resampling studies."""

import jaxchoice as jc
from tests.support import long_data

MODEL = jc.Logit("x1 + x2 | z")


def build_weighted_data(frame, weights):
    return long_data(
        frame.assign(replicate_weight=weights[frame["task"]]), weight="replicate_weight"
    )


def get_scores(study, sample, replication=0):
    rows = study.table.query("sample == @sample and replication == @replication")
    return rows[["loglik", "hit_rate", "accuracy"]].to_numpy()
