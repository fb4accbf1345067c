"""What a researcher would write: BFGS on each blend in turn, with analytic gradients."""

import numpy as np
from scipy.optimize import minimize

VERSIONS = ["scipy"]


def _follow_path(utilities, pull, chosen, weights, size, blends):
    """`utilities` maps parameters to (alternatives, tasks), and `pull` is its transpose."""

    def objective(point, blend):
        v = utilities(point)
        v -= v.max(axis=0)
        p = np.exp(v)
        total = p.sum(axis=0)
        log = (v * chosen).sum(axis=0) - np.log(total)
        hit = np.exp(log)
        slope = pull((chosen - p / total) * (weights * (1 - blend + blend * hit)))
        return -weights @ ((1 - blend) * log + blend * hit), -slope

    point = np.zeros(size)
    for blend in blends:
        point = minimize(objective, point, (blend,), "BFGS", jac=True, tol=1e-6).x
    return -objective(point, 1.0)[0]


def prepare_paper(frame, spec):
    modes = {mode: frame["mode"] == mode for mode in ("air", "train", "bus")}
    columns = [frame[name] for name in ("invc", "invt", "ttme")] + list(modes.values())
    columns += [frame["hinc"] * modes["air"], frame["psize"] * modes["air"]]
    design = np.array([*columns, frame["hinc"] * modes["train"]], dtype=float)
    design = (design / design.std(axis=1, keepdims=True)).reshape(9, -1, 4).swapaxes(1, 2)
    chosen = frame["choice"].to_numpy(float).reshape(-1, 4).T
    size = chosen.shape[1]
    kept = round(0.9 * size)

    def run_once():
        rng = np.random.default_rng(0)
        reached = []
        for _ in range(spec["replications"]):
            train = rng.permutation(size)[:kept]
            x = design[..., train].reshape(9, -1)
            y = chosen[:, train]
            maps = (lambda b, x=x: (b @ x).reshape(4, -1)), (lambda g, x=x: x @ g.ravel())
            reached.append(_follow_path(*maps, y, np.full(kept, 1 / kept), 9, spec["blends"]))
        return {"reached": f"reaching {np.mean(reached):.3f}"}

    return run_once


def prepare_frontier(frame, spec):
    x = frame[spec["variables"]].to_numpy(float).T
    x = np.vstack([np.ones(len(frame)), (x - x.mean(axis=1)[:, None]) / x.std(axis=1)[:, None]])
    labels = [spec["base"], *sorted(set(frame["choice"].unique()) - {spec["base"]})]
    chosen = np.array([frame["choice"] == label for label in labels], dtype=float)
    weights = frame[spec["weight"]].to_numpy(float) / frame[spec["weight"]].sum()

    def utilities(point):
        return np.vstack([np.zeros(len(x)), point.reshape(-1, len(x))]) @ x

    def run_once():
        size = (len(labels) - 1) * len(x)
        reached = _follow_path(
            utilities, lambda g: (g[1:] @ x.T).ravel(), chosen, weights, size, spec["blends"]
        )
        return {"reached": f"reaching {reached:.5f}"}

    return run_once
