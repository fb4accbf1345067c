"""jaxchoice, from its data object to standard errors, with every check on."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jaxchoice as jc

VERSIONS = ["jax", "numpy", "pandas"]
COMPILES = True


def build_answer(fit):
    """A shrunken survey has empty cells, and so is separated."""
    assert fit.status in ("converged", "separated"), fit.status
    note = None if fit.converged else fit.status
    return {"params": fit.params.to_dict(), "errors": fit.std_errors.to_dict(), "note": note}


def _prepare_fit(model, data, spec):
    return lambda: build_answer(model.fit(data, device=spec["device"]))


def _format_utility(spec):
    return " + ".join(spec["attributes"]) + " | 0"


def _format_formula(spec):
    return "y ~ " + " + ".join(spec["variables"])


def _build_survey(frame, spec):
    variables = spec.get("variables") or frame.columns.drop("choice")
    data = jc.ChoiceData.from_wide(frame, choice="choice", weight=spec["weight"])
    return jc.Logit("0 | " + " + ".join(variables), base=spec["base"]), data


def _build_long_data(frame, **options):
    columns = {"task": "task", "alternative": "alternative", "choice": "choice"}
    return jc.ChoiceData.from_long(frame, **columns, **options)


def _get_replication_count(spec):
    on_gpu = spec["device"] == "gpu" and "gpu_replications" in spec
    return spec["gpu_replications" if on_gpu else "replications"]


def prepare_multinomial(frame, spec):
    return _prepare_fit(*_build_survey(frame, spec), spec)


def build_cli_call(path, *arguments):
    """The call that runs `jaxchoice` on the data at `path`, and returns what it prints.

    The compilation cache is empty for the first call, and kept for the warm ones.
    """
    environment = os.environ | {"XDG_CACHE_HOME": str(Path(path).with_suffix("").with_suffix(".c"))}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    words = [sys.executable, "-m", "jaxchoice", *map(str, arguments)]

    def run_once():
        done = subprocess.run(words, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout

    return run_once


def prepare_command(path, spec):
    options = {"utility": "0 | " + " + ".join(spec["variables"]), "choice": "choice"}
    options |= {name: spec[name] for name in ("base", "weight", "device") if spec[name]}
    arguments = [f"--{name}={value}" for name, value in options.items()]
    fitting = build_cli_call(path, "fit", path, "--json", *arguments)

    def run_once():
        fit = json.loads(fitting())
        note = "warm is with its compilation cache"
        return {"params": fit["params"], "errors": fit["std_errors"], "note": note}

    return run_once


def prepare_conditional(frame, spec):
    return _prepare_fit(jc.Logit(_format_utility(spec)), _build_long_data(frame), spec)


def prepare_nested(frame, spec):
    return _prepare_fit(
        jc.NestedLogit(_format_utility(spec), nests=spec["nests"]), _build_long_data(frame), spec
    )


def prepare_mdcev(frame, spec):
    data = jc.ChoiceData.from_wide(frame, quantity="t_{}", budget=spec["budget"])
    return _prepare_fit(jc.MDCEV("0 | weekend"), data, spec)


def prepare_hybrid(frame, spec):
    utility = {
        "*": " + ".join(f"b.{x} * {x}" for x in spec["attributes"]),
        1: "b.effect * attitude",
    }
    indicators = {"attitude": dict.fromkeys(spec["questions"], "ordered_logit")}
    model = jc.Hybrid(jc.Logit(utility), {"attitude": "z"}, indicators)
    return _prepare_fit(model, _build_long_data(frame), spec)


def prepare_regret(frame, spec):
    return _prepare_fit(jc.Regret(_format_utility(spec)), _build_long_data(frame), spec)


def prepare_probit(frame, spec):
    return _prepare_fit(jc.Probit(_format_utility(spec)), _build_long_data(frame), spec)


def prepare_mixed(frame, spec):
    random = dict.fromkeys(spec["attributes"], "normal")
    model = jc.Mixed(jc.Logit(_format_utility(spec)), random, draws=spec["draws"], method="halton")
    return _prepare_fit(model, _build_long_data(frame, person="person"), spec)


def prepare_default_mixed(frame, spec):
    model = jc.Mixed(jc.Logit(_format_utility(spec)), spec["attributes"])
    return _prepare_fit(model, _build_long_data(frame, person="person"), spec)


def prepare_specification_search(frame, spec):
    data = _build_long_data(frame, person="person")

    def run_once():
        for attributes, random in spec["specifications"]:
            logit = jc.Logit(_format_utility({"attributes": attributes}))
            answer = _prepare_fit(jc.Mixed(logit, random) if random else logit, data, spec)()
        return answer

    return run_once


def prepare_latent_class(frame, spec):
    model = jc.LatentClass(jc.Logit(_format_utility(spec)), spec["classes"], starts=spec["starts"])
    return _prepare_fit(model, _build_long_data(frame, person="person"), spec)


def prepare_binary(frame, spec):
    family = {"logit": jc.BinaryLogit, "probit": jc.BinaryProbit}[spec["link"]]
    return _prepare_fit(family(_format_formula(spec)), jc.Observations(frame), spec)


def prepare_small_script(frame, spec):
    def run_once():
        fit = jc.BinaryLogit(_format_formula(spec)).fit(frame, device=spec["device"])
        str(fit.summary())
        fit.predict(frame)
        return build_answer(fit)

    return run_once


def prepare_ordered(frame, spec):
    family = {"logit": jc.OrderedLogit, "probit": jc.OrderedProbit}[spec["link"]]
    return _prepare_fit(family(_format_formula(spec)), jc.Observations(frame), spec)


def prepare_linear(frame, spec):
    return _prepare_fit(jc.Linear(_format_formula(spec)), jc.Observations(frame), spec)


def prepare_tobit(frame, spec):
    return _prepare_fit(jc.Tobit(_format_formula(spec)), jc.Observations(frame), spec)


def prepare_weibull(frame, spec):
    return _prepare_fit(
        jc.Duration(_format_formula(spec), event="ended"), jc.Observations(frame), spec
    )


def prepare_effects(frame, spec):
    if "base" in spec:
        model, data = _build_survey(frame, spec)
    else:
        model = jc.BinaryLogit(_format_formula(spec))
        data = jc.Observations(frame)
    fit = model.fit(data, device=spec["device"])

    def run_once():
        found = jc.marginal_effects(fit, data, spec["variables"])
        last = {"params": found.estimates, "errors": found.std_errors}
        return {name: table.iloc[:, -1].to_dict() for name, table in last.items()}

    return run_once


def prepare_lasso(frame, spec):
    model = jc.BinaryLogit(_format_formula(spec))
    data = jc.Observations(frame)

    def run_once():
        path = jc.penalty_path(model, data, strengths=spec["strengths"], device=spec["device"])
        return {
            "params": _enumerate_values(path.table["loglik"]),
            "errors": _enumerate_values(path.table["error_loglik"]),
        }

    return run_once


def _enumerate_values(values):
    return dict(enumerate(values))


def prepare_monte_carlo(frame, spec):
    model = jc.Logit(_format_utility(spec))
    data = _build_long_data(frame)
    size = _get_replication_count(spec)
    truth = model.fit(data)

    def run_once():
        study = jc.monte_carlo(model, data, truth, replications=size, device=spec["device"])
        means = {"params": study.params.mean().to_dict(), "errors": truth.std_errors.to_dict()}
        return means | {"per": size, "note": f"{size:,} of them"}

    return run_once


def prepare_bootstrap(frame, spec):
    model, data = _build_survey(frame, spec)
    size = _get_replication_count(spec)

    def run_once():
        study = jc.bootstrap(model, data, replications=size, device=spec["device"])
        assert study.status.isin(["converged", "separated"]).all()
        separated = (study.status == "separated").sum()
        return {"per": size, "note": f"{size:,} of them, {separated} separated"}

    return run_once


def prepare_holdout(frame, spec):
    model, data = _build_survey(frame, spec)
    size = _get_replication_count(spec)

    def run_once():
        jc.holdout(model, data, replications=size, device=spec["device"])
        return {"per": size, "note": f"{size} of them"}

    return run_once


def prepare_paper(frame, spec):
    model = jc.Logit(jc.datasets.TRAVEL_MODE_UTILITY)
    data = jc.ChoiceData.from_long(frame, task="individual", alternative="mode", choice="choice")
    options = {name: spec[name] for name in ("replications", "blends", "device")}

    def run_once():
        means = jc.fit_or_hit(model, data, **options).holdout.means
        return {"reached": f"reaching {means['train_hit_rate'].iloc[-1]:.3f}"}

    return run_once


def prepare_frontier(frame, spec):
    model, data = _build_survey(frame, spec)

    def run_once():
        path = jc.frontier(model, data, blends=spec["blends"], device=spec["device"])
        return {"reached": f"reaching {path.table['hit_rate'].iloc[-1]:.5f}"}

    return run_once


def prepare_bayes(frame, spec):
    df = spec["df"]
    data = _build_long_data(frame, person="person")
    model = jc.HierarchicalBayes(
        jc.Logit(" + ".join(spec["attributes"]) + " | 0"),
        prior={"mean_sd": 1000, "df": df + 1, "sd": (df / (df + 1)) ** 0.5},
        warmup=spec["warmup"],
        samples=spec["samples"] // 4,  # In each of four chains.
        marginal=False,
    )

    def run_once():
        fit = model.fit(data, device=spec["device"])
        note = f"{fit.ess.median():.0f} effective samples, at least {fit.ess.min():.0f}"
        return build_answer(fit) | {"per": fit.ess.median(), "note": note}

    return run_once


def prepare_select_terms(frame, spec):
    model = jc.Logit(_format_utility(spec))
    data = _build_long_data(frame)
    return lambda: build_answer(
        jc.select_terms(model, data, spec["optional"], device=spec["device"]).fit
    )
