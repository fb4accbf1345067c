"""Biogeme on its JAX back end, writing no files. It compiles each model anew, as for its users."""

import math
import time

import numpy as np
from biogeme.biogeme import BIOGEME
from biogeme.database import Database
from biogeme.expressions import (
    Beta,
    Elem,
    IntegrateNormal,
    LinearTermTuple,
    LinearUtility,
    MultipleSum,
    RandomVariable,
    Variable,
    exp,
    log,
)
from biogeme.models import loglogit, lognested
from biogeme.nests import NestsForNestedLogit, OneNestForNestedLogit
from biogeme.parameters import Parameters

VERSIONS = ["biogeme"]
STARTS = 3
"""The first compiles, and the others give the time of every later one."""


def _pivot_wide(frame, spec, unit):
    """A row a unit, with the columns `x0_t_j` and `choice_t` for its tasks t."""
    frame = frame.assign(t=frame["task"] - frame.groupby(unit)["task"].transform("min"))
    wide = frame.pivot(index=unit, columns=["t", "alternative"], values=spec["attributes"])
    wide.columns = ["_".join(map(str, column)) for column in wide.columns]
    chosen = frame[frame["choice"] == 1].pivot(index=unit, columns="t", values="alternative")
    table = wide.join(chosen.add_prefix("choice_")).reset_index(drop=True)
    return Database("data", table), frame["t"].nunique(), range(frame["alternative"].nunique())


def _build_utilities(betas, task, labels):
    return {
        label: LinearUtility(
            [LinearTermTuple(beta, Variable(f"{x}_{task}_{label}")) for x, beta in betas.items()]
        )
        for label in labels
    }


def _create_estimator(data, loglik):
    """With BHHH errors, which spare it the long compiling of a Hessian."""
    options = {
        "calculating_second_derivatives": "never",
        "optimization_algorithm": "simple_bounds_BFGS",
    }
    quiet = dict.fromkeys(["generate_html", "generate_yaml", "save_iterations"], False)
    estimator = BIOGEME(data, loglik, parameters=Parameters(), **quiet, **options)
    estimator.model_name = "benchmark"
    return estimator


def prepare_nested(frame, spec):
    data, _, labels = _pivot_wide(frame, spec, "task")

    def run_once():
        betas = {x: Beta(x, 0, None, None, 0) for x in spec["attributes"]}
        nests = [
            OneNestForNestedLogit(Beta(name, 1.5, 1, 10, 0), members, name)
            for name, members in spec["nests"].items()
        ]
        nests = NestsForNestedLogit(list(labels), tuple(nests))
        loglik = lognested(_build_utilities(betas, 0, labels), None, nests, Variable("choice_0"))
        values = _create_estimator(data, loglik).estimate().get_beta_values()
        lambdas = {f"lambda:{name}": 1 / values.pop(name) for name in spec["nests"]}
        return {"params": values | lambdas, "note": "BHHH errors"}

    return run_once


def prepare_regret(frame, spec):
    data, _, labels = _pivot_wide(frame, spec, "task")

    def build_regret(betas, label):
        terms = [
            log(1 + exp(beta * (Variable(f"{x}_0_{other}") - Variable(f"{x}_0_{label}"))))
            for x, beta in betas.items()
            for other in labels
            if other != label
        ]
        return MultipleSum(terms)

    def run_once():
        betas = {x: Beta(x, 0, None, None, 0) for x in spec["attributes"]}
        utilities = {label: -build_regret(betas, label) for label in labels}
        estimator = _create_estimator(data, loglogit(utilities, None, Variable("choice_0")))
        return {"params": estimator.estimate().get_beta_values(), "note": "BHHH errors"}

    return run_once


def prepare_latent_class(frame, spec):
    """A row a person, so that all starts share one compiled model, which a panel does not allow."""
    data, tasks, labels = _pivot_wide(frame, spec, "person")
    classes = range(spec["classes"])
    attributes = spec["attributes"]

    def within(k):
        betas = {x: Beta(f"{x}_class{k}", 0, None, None, 0) for x in attributes}
        choices = [
            (_build_utilities(betas, t, labels), Variable(f"choice_{t}")) for t in range(tasks)
        ]
        return exp(MultipleSum([loglogit(v, None, choice) for v, choice in choices]))

    def run_once():
        clock = [time.perf_counter()]
        fits = []
        odds = [exp(Beta(f"share{k}", 0, None, None, int(k == 0))) for k in classes]
        loglik = log(MultipleSum([odds[k] * within(k) for k in classes]) / MultipleSum(odds))
        estimator = _create_estimator(data, loglik)
        rng = np.random.default_rng(0)
        names = estimator.free_betas_names
        for _ in range(STARTS):
            fits.append(estimator.estimate({x: rng.normal(0, 0.3) for x in names}))
            clock.append(time.perf_counter())
        first, *later = np.diff(clock)
        share = (first + sum(later)) / (first + (spec["starts"] - 1) * np.mean(later))
        values = max(fits, key=lambda fit: fit.final_log_likelihood).get_beta_values()
        order = enumerate(sorted(classes, key=lambda k: -values.get(f"share{k}", 0)), 1)
        params = {f"{x}:class{r}": values[f"{x}_class{k}"] for r, k in order for x in attributes}
        return {"params": params, "per": share, "note": f"BHHH errors, from {STARTS} starts"}

    return run_once


def _estimate_named(data, loglik):
    """Biogeme's names take no colon, so a double underscore stands for one."""
    values = _create_estimator(data, loglik).estimate().get_beta_values()
    return {name.replace("__", ":"): value for name, value in values.items()}


def prepare_mdcev(frame, spec):
    """The gamma profile's density as an expression, with each γ estimated by its logarithm."""
    goods = spec["goods"]
    minutes = frame[[f"t_{good}" for good in goods]]
    counts = 1 + (minutes > 0).sum(axis=1)
    table = frame.assign(
        outside=spec["budget"] - minutes.sum(axis=1), size=counts, constant=counts.map(math.lgamma)
    )
    data = Database("data", table)

    def run_once():
        sigma = Beta("sigma", 1, 0.01, None, 0)
        outside = Variable("outside")
        utilities = [-log(outside) / sigma]
        terms = [utilities[0] - log(outside), Variable("constant")]
        sizes = [outside]
        for good in goods:
            amount = Variable(f"t_{good}")
            gamma = exp(Beta(f"gamma__{good}", 5, None, None, 0))
            utility = Beta(f"asc__{good}", -7, None, None, 0) - log(amount / gamma + 1)
            utility += Beta(f"weekend__{good}", 0, None, None, 0) * Variable("weekend")
            utilities.append(utility / sigma)
            terms.append((amount > 0) * (utilities[-1] - log(amount + gamma)))
            sizes.append((amount > 0) * (amount + gamma))
        loglik = MultipleSum(terms) + log(MultipleSum(sizes)) + (1 - Variable("size")) * log(sigma)
        loglik -= Variable("size") * log(MultipleSum([exp(x) for x in utilities]))
        values = _estimate_named(data, loglik)
        gammas = {name: math.exp(x) for name, x in values.items() if name.startswith("gamma")}
        return {"params": values | gammas, "note": "BHHH errors"}

    return run_once


def prepare_hybrid(frame, spec):
    """On 30 Gauss-Hermite nodes, its default."""
    wide, _, labels = _pivot_wide(frame, spec, "task")
    by_task = frame.groupby("task")[["z", *spec["questions"]]].first().reset_index(drop=True)
    data = Database("data", wide.dataframe.join(by_task))

    def run_once():
        attitude = Beta("attitude__z", 0, None, None, 0) * Variable("z") + RandomVariable("omega")
        betas = {x: Beta(x, 0, None, None, 0) for x in spec["attributes"]}
        utilities = _build_utilities(betas, 0, labels)
        utilities[1] += Beta("effect", 0, None, None, 0) * attitude
        likelihood = exp(loglogit(utilities, None, Variable("choice_0")))
        for question in spec["questions"]:
            is_first = question == spec["questions"][0]
            loading = Beta(f"loading__{question}", int(is_first), 0 if is_first else None, None, 0)
            cuts = [Beta(f"cut{k}__{question}", 1.5 * k - 3.75, None, None, 0) for k in range(1, 5)]
            below = [0, *(1 / (1 + exp(loading * attitude - cut)) for cut in cuts), 1]
            likelihood *= Elem({k: below[k + 1] - below[k] for k in range(5)}, Variable(question))
        values = _estimate_named(data, log(IntegrateNormal(likelihood, "omega")))
        return {"params": values, "note": "BHHH errors"}

    return run_once
