"""Coverage of 95% intervals with few clusters, on simulated data.

`x` varies within and between clusters and `z` only between them. A Gaussian copula correlates the
errors within a cluster and keeps the marginal model exact, so both true coefficients are 0.5.

    python benchmarks/studies/few_clusters.py [SAMPLE_COUNT]
"""

import itertools
import sys

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

import jaxchoice as jc


def simulate_data(rng, family, group):
    def draw_normal(correlation):
        shared = rng.normal(size=(3, group.max() + 1))[:, group]
        return correlation**0.5 * shared + (1 - correlation) ** 0.5 * rng.normal(size=shared.shape)

    x, z, noise = map(draw_normal, (0.5, 1.0, 0.2))
    gumbel = -np.log(-log_ndtr(noise))
    if family == "choice":
        columns = {f"{name}{j}": v[j] for name, v in (("x", x), ("z", z)) for j in range(3)}
        frame = pd.DataFrame(columns).assign(y=((x + z) / 2 + gumbel).argmax(axis=0), group=group)
        attributes = {"x": "x{}", "z": "z{}"}
        return jc.ChoiceData.from_wide(frame, choice="y", attributes=attributes, cluster="group")
    mean = (x[0] + z[0]) / 2
    y = mean + noise[0] if family == "linear" else mean + gumbel[0] > gumbel[1]
    frame = pd.DataFrame({"y": y, "x": x[0], "z": z[0], "group": group})
    return jc.Observations(frame, cluster="group")


def main(sample_count=1000):
    models = {
        "linear": jc.Linear("y ~ x + z"),
        "binary": jc.BinaryLogit("y ~ x + z"),
        "choice": jc.Logit("x + z | 0"),
    }
    rng = np.random.default_rng(0)
    for family, cluster_count, size_ratio in itertools.product(models, (6, 10, 20, 60), (1, 12)):
        sizes = np.geomspace(1, size_ratio, cluster_count)
        group = np.repeat(np.arange(cluster_count), (600 * sizes / sizes.sum()).round().astype(int))
        covered = 0
        for _ in range(sample_count):
            limits = models[family].fit(simulate_data(rng, family, group)).intervals()
            covered += (limits["lower"] < 0.5) & (limits["upper"] > 0.5)
        coverage = (100 * covered[["x", "z"]] / sample_count).round(1).to_dict()
        print(f"{family}, {cluster_count} clusters, sizes 1:{size_ratio}: {coverage}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
