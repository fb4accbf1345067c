import numpy as np
from joblib import Parallel, cpu_count, delayed
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import KFold, PredefinedSplit

VERSIONS = ["scikit-learn"]
REPLICATIONS = 8
"""Enough to include the few that lose a rare cell, which take it longer."""


def _build_survey_arrays(frame, spec):
    variables = list(spec.get("variables") or frame.columns.drop("choice"))
    y, labels = frame["choice"].factorize(sort=True)
    weights = frame[spec["weight"]].to_numpy(float) if spec["weight"] else np.ones(len(frame))
    x = np.ascontiguousarray(frame[variables], dtype=float)
    return x, y, weights / weights.mean(), variables, list(labels)


def _build_design(frame, spec):
    return np.ascontiguousarray(frame[spec["variables"]]), frame["y"].to_numpy()


def _create_solver():
    """The loosest power of ten at which it comes within 0.001 standard errors."""
    return LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-7, warm_start=True)


def prepare_multinomial(frame, spec):
    x, y, weights, variables, labels = _build_survey_arrays(frame, spec)

    def run_once():
        fit = _create_solver().fit(x, y, sample_weight=weights)
        table = np.column_stack([fit.intercept_, fit.coef_])
        table -= table[labels.index(spec["base"])]
        params = {
            f"{term}:{label}": value
            for label, row in zip(labels, table, strict=True)
            for term, value in zip(["asc", *variables], row, strict=True)
            if label != spec["base"]
        }
        return {"params": params, "note": "no errors"}

    return run_once


def _prepare_refits(frame, spec, counts):
    x, y, weights, *_ = _build_survey_arrays(frame, spec)
    solver = _create_solver().fit(x, y, sample_weight=weights)
    start = (solver.coef_.copy(), solver.intercept_.copy())
    rng = np.random.default_rng(0)

    def run_once():
        for _ in range(REPLICATIONS):
            solver.coef_ = start[0].copy()
            solver.intercept_ = start[1].copy()
            solver.fit(x, y, sample_weight=weights * counts(rng, len(y)))
        return {"per": REPLICATIONS, "note": f"{REPLICATIONS}, warm-started"}

    return run_once


def prepare_bootstrap(frame, spec):
    return _prepare_refits(
        frame, spec, lambda rng, n: np.bincount(rng.integers(n, size=n), minlength=n)
    )


def prepare_holdout(frame, spec):
    return _prepare_refits(frame, spec, lambda rng, n: rng.random(n) > 0.1)


def prepare_lasso(frame, spec):
    """liblinear penalises the intercept, which a large `intercept_scaling` all but undoes."""
    x, y = _build_design(frame, spec)
    search = LogisticRegressionCV(
        Cs=1 / (0.9 * len(y) * np.array(spec["strengths"])),
        cv=PredefinedSplit(frame["fold"]),
        l1_ratios=(1,),
        solver="liblinear",
        intercept_scaling=100,
        scoring="neg_log_loss",
        n_jobs=-1,
        random_state=0,
        use_legacy_attributes=False,
    )
    # Its workers start and import untimed, since its first call may stand in for a warm one.
    Parallel(n_jobs=-1)(delayed(LogisticRegressionCV)() for _ in range(2 * cpu_count()))

    def run_once():
        scores = search.fit(x, y).scores_.reshape(10, -1).mean(axis=0)
        return {"params": dict(enumerate(scores * len(y))), "note": "liblinear"}

    return run_once


def prepare_penalised(frame, spec):
    """The same strength of the lasso or the ridge, on terms that are already standardised."""
    x, y = _build_design(frame, spec)
    ((kind, strength),) = spec["penalty"].items()
    lasso = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": 100, "random_state": 0}
    options = lasso if kind == "lasso" else {"solver": "newton-cholesky"}
    solver = LogisticRegression(C=1 / (len(y) * strength), **options)
    return lambda: {"params": dict(zip(spec["variables"], solver.fit(x, y).coef_[0], strict=True))}


def prepare_cross_validate(frame, spec):
    """A loop in which each fold starts from the last is quicker than its `cross_validate`."""
    x, y = _build_design(frame, spec)

    def run_once():
        solver = _create_solver()
        scores = []
        for train, test in KFold(10, shuffle=True, random_state=0).split(x):
            p = solver.fit(x[train], y[train]).predict_proba(x[test])
            scores.append(metrics.log_loss(y[test], p))
        return {"score": np.mean(scores), "note": "warm-started"}

    return run_once


def _prepare_scoring(frame, spec, measure):
    """Predicting is part of the job, as it is of ours."""
    x, y = _build_design(frame, spec)
    fit = _create_solver().fit(x, y)
    return lambda: {"params": measure(y, fit.predict_proba(x)[:, 1])}


def prepare_roc(frame, spec):
    return _prepare_scoring(
        frame, spec, lambda y, p: {"auc": metrics.auc(*metrics.roc_curve(y, p)[:2])}
    )


def prepare_confusion(frame, spec):
    def accuracy(y, p):
        return {"accuracy": metrics.confusion_matrix(y, p > 0.5).trace() / len(y)}

    return _prepare_scoring(frame, spec, accuracy)


def prepare_calibration(frame, spec):
    def observed(y, p):
        return dict(enumerate(calibration_curve(y, p, n_bins=10, strategy="quantile")[0]))

    return _prepare_scoring(frame, spec, observed)


def prepare_score(frame, spec):
    def measures(y, p):
        mean = -metrics.log_loss(y, p)
        return {"accuracy": metrics.accuracy_score(y, p > 0.5), "loglik": mean * len(y)}

    return _prepare_scoring(frame, spec, measures)
