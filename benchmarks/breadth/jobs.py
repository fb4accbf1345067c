"""The table of jobs. Both the Python rows and the command line's are made from it."""

import numpy as np

from benchmarks.breadth.job import Job, declare_call, declare_fit, declare_peers, declare_study
from benchmarks.breadth.samples import ATTRIBUTES, REPLICATES, VARIABLES
from benchmarks.workloads.generic import list_attribute_names

SK = "scikit-learn"
SM = "statsmodels"
FEW = 1_200
"""The small size of the jobs that cost most a task."""

TERMS = " + ".join(ATTRIBUTES)
SIX = list_attribute_names(6)
GENERIC = {"utility": f"{TERMS} | 0"}
LOGIT = {"utility": f"{TERMS} | z"}
BRANDS = {"utility": "brand + x0 + x1 | 0"}
OF_SIX = {"utility": " + ".join(SIX) + " | 0"}
OF_TWO = {"utility": "x1 + x2 | 0"}
MULTINOMIAL = {"utility": "0 | " + " + ".join(VARIABLES), "base": "a"}
FORMULA = {"formula": "y ~ " + " + ".join(VARIABLES)}
BINARY = {"type": "BinaryLogit", **FORMULA}
SPELLS = {"type": "Duration", "event": "ended", **FORMULA}
SCREEN = {"formula": "y ~ a + b + c"}
MIXED = {"type": "Mixed", "model": OF_TWO, "random": {"x1": "normal"}, "draws": 32}
SAMPLED = {"type": "HierarchicalBayes", "model": OF_TWO, "samples": 600, "marginal": False}
PRICE_INCREASE = {"assign": {"x0": {"0": "x0 + 0.1"}}}

AS_MULTINOMIAL = {"base": "a", "weight": None}
NESTS = {"left": [0, 1, 2], "right": [3, 4, 5]}
DRAWS = {"draws": 100, "method": "halton"}
STRENGTHS = np.geomspace(0.1, 1e-4, 10).tolist()
TIMES = np.linspace(0.1, 5, 50).tolist()

FAMILIES = [
    declare_fit("Logit", "choices", GENERIC, declare_peers("conditional", "xlogit", "torchdcm")),
    declare_fit(
        "Logit:wide",
        "respondents",
        MULTINOMIAL,
        declare_peers("multinomial", SM, SK, **AS_MULTINOMIAL),
    ),
    declare_fit("Logit:scale", "scale", OF_TWO | {"scale": "wave"}),
    declare_fit(
        "Logit:nonlinear",
        "nonlinear",
        {"utility": {"*": "b.price * (boxcox(x2, b.power) + b.worth * x1)", "c": "b.c"}},
    ),
    declare_fit("HitRate", "choices", GENERIC | {"type": "Logit", "objective": "hit_rate"}),
    declare_fit(
        "NestedLogit",
        "nests",
        OF_SIX | {"nests": NESTS},
        declare_peers("nested", "torchdcm", attributes=SIX, nests=NESTS),
    ),
    declare_fit(
        "CrossNestedLogit",
        "cross_nested",
        OF_TWO | {"nests": {"left": ["a", "b"], "right": ["b", "c"]}},
    ),
    declare_fit("Probit", "probit", OF_TWO, tasks=FEW),
    declare_fit("Regret", "mu_regret", OF_TWO | {"mu": True}),
    declare_fit(
        "ControlFunction", "control_function", {"model": OF_TWO, "endogenous": {"x2": "x1 + cost"}}
    ),
    declare_fit("RankedLogit", "ranked", OF_TWO),
    declare_fit("BestWorst", "best_worst", OF_TWO),
    *(
        declare_fit(kind + link.title(), f"{kind.lower()}_{link}", FORMULA, peers)
        for kind in ("Binary", "Ordered")
        for link in ("logit", "probit")
        for peers in [declare_peers(kind.lower(), SM, link=link)]
    ),
    *(
        declare_fit(
            name, "binary_logit", BINARY | penalty, declare_peers("penalised", SK, **penalty)
        )
        for name in ("Lasso", "Ridge")
        for penalty in [{"penalty": {name.lower(): 0.01}}]
    ),
    declare_fit("Linear", "linear", FORMULA, declare_peers("linear", SM)),
    declare_fit("Tobit", "tobit", FORMULA, declare_peers("tobit", "AER")),
    declare_fit("Truncated", "truncated", {"formula": "y ~ x1 + x2", "lower": -0.5}),
    declare_fit("Duration:exponential", "exponential", SPELLS | {"distribution": "exponential"}),
    *(
        declare_fit(f"Duration:{name}", name, SPELLS | {"distribution": name}, peers)
        # By default lifelines stops short of the log-logistic's optimum.
        for name, tolerance in [("weibull", 0.001), ("lognormal", 0.001), ("loglogistic", 0.1)]
        for peers in [declare_peers(name, "lifelines", tolerance=tolerance)]
    ),
    declare_fit("Disjunctive", "disjunctive", SCREEN),
    declare_fit("Conjunctive", "conjunctive", SCREEN),
    declare_fit("SubsetConjunctive", "subset", SCREEN | {"at_least": 2}),
]

MIXTURES = [
    declare_fit(
        "Mixed",
        "tastes",
        {"model": OF_SIX, "random": dict.fromkeys(SIX, "normal"), **DRAWS},
        declare_peers("mixed", "xlogit", attributes=SIX, **DRAWS),
        FEW // 2,
    ),
    declare_fit(
        "Mixed:correlated",
        "tastes",
        {"model": OF_SIX, "random": dict.fromkeys(SIX[:3], "normal"), "correlated": True, **DRAWS},
        tasks=FEW // 2,
    ),
    declare_fit("Mixed:intra", "mixed", MIXED | {"intra": ["x1"]}, tasks=FEW // 2),
    declare_fit("MDCEV", "mdcev", {"utility": "x1"}, tasks=FEW),
    declare_fit(
        "Hybrid",
        "attitudes",
        {
            "model": {"utility": "x0 + x1 | attitude"},
            "latent": {"attitude": "z"},
            "indicators": {"attitude": dict.fromkeys(["q1", "q2", "q3"], "ordered_logit")},
        },
        tasks=FEW // 2,
    ),
    declare_fit("LatentClass", "classes", {"model": OF_SIX, "classes": 3, "starts": 4}, tasks=FEW),
    declare_fit(
        "LatentClass:mixed",
        "latent_class",
        {"model": MIXED, "classes": 2, "starts": 4},
        tasks=FEW // 2,
    ),
    declare_fit(
        "HierarchicalBayes",
        "mixed",
        {"model": OF_TWO, "warmup": 300, "samples": 600, "marginal": False},
        tasks=FEW // 2,
    ),
]

OF_RESPONDENTS = {"model": MULTINOMIAL, "replications": 32}
STUDIES = [
    declare_study(
        "bootstrap", "respondents", declare_peers("bootstrap", SK, weight=None), **OF_RESPONDENTS
    ),
    declare_study(
        "holdout",
        "respondents",
        declare_peers("holdout", SK, weight=None),
        models=[MULTINOMIAL],
        replications=32,
    ),
    declare_study(
        "cross_validate", "binary_logit", declare_peers("cross_validate", SK), models=[BINARY]
    ),
    declare_study(
        "replicate", "replicated", model=BINARY, weights="repwt{}", variance_factor=4 / REPLICATES
    ),
    declare_study(
        "penalty_path",
        "folded",
        declare_peers("lasso", SK, tolerance=0.1, strengths=STRENGTHS),
        model=BINARY,
        strengths=STRENGTHS,
    ),
    declare_study("select_objective", "choices", model=GENERIC, blends=[0.5], folds=3),
    declare_study("select_terms", "choices", model=GENERIC, optional=["x0", "x1", "x2"]),
    declare_study(
        "monte_carlo",
        "choices",
        declare_peers("monte_carlo", "xlogit", tolerance=None, peer_replications=4),
        model=GENERIC,
        params=GENERIC,
        replications=16,
    ),
    declare_study("frontier", "choices", model=GENERIC),
    declare_study("fit_or_hit", "choices", tasks=FEW, model=GENERIC, replications=4),
    declare_study("class_table", "latent_class", tasks=FEW, model=OF_TWO, classes=2),
]

ANALYSES = [
    *(
        declare_study(
            name, "binary_logit", declare_peers(name.removeprefix("Fit."), peer), fit=BINARY
        )
        for peer, listed in [
            (SK, ["Fit.score", "roc", "confusion", "calibration"]),
            (SM, ["vif", "diagnostics", "hosmer_lemeshow"]),
        ]
        for name in listed
    ),
    declare_study(
        "marginal_effects",
        "binary_logit",
        declare_peers("effects", SM),
        fit=BINARY,
        column=VARIABLES,
    ),
    declare_study(
        "elasticities",
        "binary_logit",
        declare_peers("effects", SM, tolerance=None, method="eyex"),
        fit=BINARY,
        column=VARIABLES,
    ),
    declare_study(
        "wald_test",
        "binary_logit",
        declare_peers("wald_test", SM),
        fit=BINARY,
        hypothesis="b.x0 = b.x1",
    ),
    declare_study("odds_ratios", "binary_logit", fit=BINARY),
    declare_study("plot_effects", "choices", fit=GENERIC, column="x0", alternative=0),
    declare_study("plot_tastes", "mixed", fit=MIXED, tasks=FEW),
    declare_study("plot_traces", "mixed", fit=SAMPLED, tasks=FEW // 2),
    declare_study("plot_diagnostics", "binary_logit", fit=BINARY),
    declare_study(
        "survival_curves",
        "weibull",
        declare_peers("survival_curves", "lifelines", times=TIMES),
        fit=SPELLS,
        times=TIMES,
    ),
    declare_study("crosstab", "respondents", declare_peers("crosstab", "pandas"), by="region"),
    declare_study("shares", "choices", fit=LOGIT, data=PRICE_INCREASE, against={}),
    declare_study(
        "consumer_surplus", "choices", fit=LOGIT, data=PRICE_INCREASE, against={}, cost="x0"
    ),
    declare_study("inclusive_values", "choices", fit=LOGIT),
    declare_study("willingness_to_pay", "choices", fit=LOGIT, cost="x0"),
    declare_study("plot_willingness_to_pay", "mixed", tasks=FEW // 2, fit=MIXED, cost="x2"),
    declare_study("optimize_price", "choices", fit=LOGIT, market={}, product=0, column="x0"),
    declare_study("Fit.derive", "choices", fit=LOGIT, expression="b.x1 / b.x0"),
    declare_study(
        "calibrate", "choices", fit=LOGIT, shares=dict(enumerate([0.1, 0.1, 0.2, 0.3, 0.3]))
    ),
    declare_study("linearity", "choices", fit=LOGIT, column="x1"),
    declare_study("hausman_mcfadden", "choices", fit=LOGIT, drop=[4]),
    declare_study("swait_louviere", "choices", model=LOGIT, group="half"),
    declare_study("lr_test", "choices", restricted=GENERIC, full=LOGIT),
    declare_study("compare", "choices", fits=[GENERIC, LOGIT]),
    declare_study("table", "choices", fits=[GENERIC, LOGIT]),
    declare_study("part_worths", "choices", fit=BRANDS),
    declare_study("importances", "choices", fit=BRANDS),
]

CALLS = [
    declare_call("Custom", "custom", "custom", {}),
    declare_call("Minibatch", "choices", "minibatch", GENERIC),
    declare_call("Fit.predict", "choices", "predict", GENERIC, declare_peers("predict", "xlogit")),
    declare_call(
        "Fit.predict:binary", "binary_logit", "predict", BINARY, declare_peers("predict", SM)
    ),
    declare_call("Fit.summary", "binary_logit", "summary", BINARY, declare_peers("summary", SM)),
    declare_call("Fit.save", "choices", "save", LOGIT),
    declare_call("load", "choices", "load", LOGIT),
    declare_call("create_design", "choices", "experiment", {}),
    declare_call("evaluate_design", "choices", "experiment", {"evaluate": True}),
    declare_call("plot_shares", "choices", "share_plot", GENERIC),
    declare_call("write_report", "choices", "report", LOGIT),
    declare_call("ChoiceData.from_long", "choices", "design", LOGIT),
    declare_call("ChoiceData.from_wide", "respondents", "design", MULTINOMIAL),
    *(
        declare_call(
            f"Observations:{x}", "linear", "read", {}, declare_peers("read", "pandas", format=x)
        )
        for x in ("csv", "parquet")
    ),
    declare_call("sample_alternatives", "choices", "sampling", GENERIC),
    declare_call("datasets.time_use", "linear", "simulating", {}),
    declare_call(
        "ChoiceClassifier",
        "respondents",
        "classifier",
        {},
        declare_peers("multinomial", SK, **AS_MULTINOMIAL),
    ),
    declare_call("ConditionalTree", "respondents", "tree", {}),
]

GROUPS = {"families": FAMILIES, "mixtures": MIXTURES, "studies": STUDIES, "analyses": ANALYSES}
"""What a study file can say."""
JOBS: dict[str, Job] = {job.name: job for group in [*GROUPS.values(), CALLS] for job in group}
