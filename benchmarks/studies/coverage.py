"""How often design-based 95% intervals cover, in simulated stratified and clustered samples.

Each sample has STRATA strata of 3 clusters of 10 people. Clusters differ at random, and the weights
depend on the stratum and on the outcome. The target is the logit of the whole population.

    python benchmarks/studies/coverage.py [SAMPLES [STRATA]]
"""

import sys

import numpy as np
import pandas as pd

import jaxchoice as jc

CLUSTERS = 3
PEOPLE = 10
POPULATION = 40_000
MODEL = jc.BinaryLogit("y ~ x + z")


def simulate_sample(rng, strata, clusters):
    """Those with y = 0 are half as likely to be interviewed, and so weigh double."""
    cluster = np.repeat(np.arange(strata * clusters), PEOPLE)
    stratum = cluster // clusters
    z, luck = rng.normal(size=(2, strata * clusters))[:, cluster]
    x = rng.normal(size=len(cluster))
    utility = -0.5 + stratum / strata + 0.7 * x + 0.4 * z + 0.5 * luck
    y = utility + rng.logistic(size=len(x)) > 0
    weight = (1 + stratum % 3) * np.where(y, 1, 2)
    columns = {"y": y, "x": x, "z": z, "stratum": stratum, "cluster": cluster, "weight": weight}
    return pd.DataFrame(columns)[y | (rng.random(len(x)) < 0.5)]


def build_jackknife_weights(frame):
    dropped = np.arange((frame["stratum"].max() + 1) * CLUSTERS)[:, None]
    cluster, stratum, weight = (frame[x].to_numpy() for x in ("cluster", "stratum", "weight"))
    change = (cluster != dropped) * CLUSTERS / (CLUSTERS - 1)
    return weight * np.where(stratum == dropped // CLUSTERS, change, 1)


def compute_intervals(frame, seed):
    data = jc.Observations(frame, strata="stratum", cluster="cluster", weight="weight")
    factor = (CLUSTERS - 1) / CLUSTERS
    results = {
        "sandwich": MODEL.fit(data),
        "jackknife": jc.replicate(
            MODEL, data, build_jackknife_weights(frame), variance_factor=factor
        ),
        "bootstrap": jc.bootstrap(MODEL, data, replications=200, seed=seed),
    }
    return pd.concat({name: result.intervals() for name, result in results.items()})


def main(samples=1000, strata=20):
    rng = np.random.default_rng(0)
    population = simulate_sample(rng, strata, POPULATION // strata)
    truth = MODEL.fit(jc.Observations(population, weight="weight")).params
    covered = 0
    for seed in range(samples):
        limits = compute_intervals(simulate_sample(rng, strata, CLUSTERS), seed)
        covered += limits["lower"].le(truth, level=1) & limits["upper"].ge(truth, level=1)
        if (done := seed + 1) % 100 == 0 or done == samples:
            print(f"After {done} samples (Monte Carlo error {np.sqrt(0.95 * 0.05 / done):.3f}):")
            print((covered / done).unstack(sort=False).round(3), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
