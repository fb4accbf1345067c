"""Our side of each job, as in `tools/`: a function prepares, untimed, and returns the call."""

import inspect
import io
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

import jaxchoice as jc
from benchmarks.harness.files import get_scratch_path, write_frame
from benchmarks.tools.jaxchoice import COMPILES, VERSIONS, build_cli_call, prepare_command

__all__ = ["COMPILES", "VERSIONS", "prepare_command"]

Keys: TypeAlias = dict[str, Any]
Call: TypeAlias = Callable[[], Keys]


def _build_data(table: pd.DataFrame, spec: Keys) -> Any:
    keys = spec["data"]
    if "task" in keys:
        return jc.ChoiceData.from_long(table, **keys)
    return jc.ChoiceData.from_wide(table, **keys) if keys else jc.Observations(table)


def _build_model(keys: Keys) -> Any:
    own = {key: x for key, x in keys.items() if key not in ("type", "objective", "penalty")}
    wrapped = {"model": _build_model(own["model"])} if "model" in own else {}
    return getattr(jc, keys.get("type", "Logit"))(**own | wrapped)


def _prepare_model_fit(keys: Keys, data: Any) -> Callable[[], jc.Fit]:
    model = _build_model(keys)
    options = {"objective": keys.get("objective", "likelihood")}
    for kind, strength in keys.get("penalty", {}).items():
        options["penalty"] = getattr(jc, kind.title())(strength)
    return lambda: model.fit(data, **options)


def fit_model(frame: pd.DataFrame, spec: Keys) -> tuple[jc.Fit, Any]:
    data = _build_data(frame, spec)
    return _prepare_model_fit(spec["keys"], data)(), data


def _resolve_argument(key: str, value: Any, data: Any) -> Any:
    """The object for which a study file would give a name."""
    if key in ("models", "fits"):
        return {str(k): _resolve_argument(key[:-1], x, data) for k, x in enumerate(value)}
    if key in ("fit", "restricted", "full", "params"):
        return _prepare_model_fit(value, data)()
    if key in ("data", "against", "market"):
        return data.assign(**value["assign"]) if value else data
    return _build_model(value) if key == "model" else value


def _build_answer(values: Any, errors: Any = None) -> Keys:
    """What peers must match: in standard errors, or where there are none as it stands."""
    values = dict(values.items())
    units = dict.fromkeys(values, 1.0) if errors is None else dict(errors.items())
    return {"params": values, "errors": units}


def _extract_estimates(fit: jc.Fit) -> Keys:
    errors = fit.std_errors if fit.penalty is None else None
    return _build_answer(fit.params, errors) | {"note": None if fit.converged else fit.status}


def _enumerate_values(values: Any) -> dict[int, float]:
    return dict(enumerate(values))


_ANSWERS: dict[str, Callable[[Any], Keys]] = {
    "score": lambda x: _build_answer({name: x[name] for name in ("accuracy", "loglik")}),
    "roc": lambda x: _build_answer({"auc": x.auc}),
    "confusion": lambda x: _build_answer({"accuracy": np.trace(x) / x.to_numpy().sum()}),
    "calibration": lambda x: _build_answer(_enumerate_values(x.table["observed"])),
    "vif": _build_answer,
    "diagnostics": lambda x: _build_answer(x.iloc[0]),
    "hosmer_lemeshow": lambda x: _build_answer({"statistic": x.statistic}),
    "wald_test": lambda x: _build_answer({"statistic": x.statistic}),
    "marginal_effects": lambda x: _build_answer(x.estimates.iloc[:, -1], x.std_errors.iloc[:, -1]),
    "survival_curves": lambda x: _build_answer(_enumerate_values(x.hazard["all"])),
    "crosstab": lambda x: _build_answer(x.shares.iloc[0]),
    "penalty_path": lambda x: _build_answer(
        *(_enumerate_values(x.table[k]) for k in ("loglik", "error_loglik"))
    ),
    "table": lambda x: {"length": len(str(x))},
    **dict.fromkeys(
        ("plot_diagnostics", "plot_effects", "plot_tastes", "plot_traces"),
        lambda x: x.savefig(io.BytesIO()) or {},
    ),
    "plot_willingness_to_pay": lambda x: x.savefig(io.BytesIO()) or {},
}
"""The figures to set beside a peer's, and the use that makes a lazy result do its work."""


def _force_summary(result: Any) -> Keys:
    """A study works out its tables when they are first asked for."""
    if hasattr(result, "summary"):
        result.summary()
    return {}


def _wrap_call(work: Callable[[], object]) -> Call:
    def run_once() -> Keys:
        work()
        return {}

    return run_once


def prepare_fit(frame: pd.DataFrame, spec: Keys) -> Call:
    fitting = _prepare_model_fit(spec["keys"], _build_data(frame, spec))
    return lambda: _extract_estimates(fitting())


def prepare_study(frame: pd.DataFrame, spec: Keys) -> Call:
    data = _build_data(frame, spec)
    given = {key: _resolve_argument(key, x, data) for key, x in spec["keys"].items()}
    name = given.pop("type")
    function = getattr(jc, name) if name in jc.__all__ else getattr(given.pop("fit"), name)
    if "data" in inspect.signature(function).parameters:
        given.setdefault("data", data)
    size = given.get("replications")
    each = {"per": size, "note": f"warm is one of {size}"} if size else {}
    return lambda: _ANSWERS.get(name, _force_summary)(function(**given)) | each


def _compute_saturating_utility(params: Keys, x: Keys) -> Any:
    """Defined once, since each new function is compiled anew."""
    import jax.numpy as jnp

    return params["height"] * jnp.tanh(params["rate"] * x["z"] * x["x1"])


def prepare_custom(frame: pd.DataFrame, spec: Keys) -> Call:
    model = jc.Custom(
        _compute_saturating_utility,
        {"height": 1.0, "rate": 0.5},
        ["z", "x1"],
        utility="x1 + x2 | 0",
    )
    data = _build_data(frame, spec)
    return lambda: _extract_estimates(model.fit(data))


@cache
def _create_solver() -> Any:
    """Made once, for the same reason."""
    import optax

    return jc.Minibatch(optax.adam(0.02), epochs=5, polish=True)


def prepare_minibatch(frame: pd.DataFrame, spec: Keys) -> Call:
    model = _build_model(spec["keys"])
    data = _build_data(frame, spec)
    solver = _create_solver()
    return lambda: _extract_estimates(model.fit(data, solver=solver))


def prepare_predict(frame: pd.DataFrame, spec: Keys) -> Call:
    fitted, data = fit_model(frame, spec)
    return lambda: _build_answer({"first": np.ravel(fitted.predict(data).to_numpy()[0])[-1]})


def prepare_summary(frame: pd.DataFrame, spec: Keys) -> Call:
    fitted, _ = fit_model(frame, spec)
    return _wrap_call(lambda: str(fitted.summary()))


def prepare_save(frame: pd.DataFrame, spec: Keys) -> Call:
    fitted, _ = fit_model(frame, spec)
    return _wrap_call(lambda: fitted.save(get_scratch_path("jaxchoice")))


def prepare_load(frame: pd.DataFrame, spec: Keys) -> Call:
    prepare_save(frame, spec)()
    return _wrap_call(lambda: jc.load(get_scratch_path("jaxchoice")))


def prepare_report(frame: pd.DataFrame, spec: Keys) -> Call:
    fitted, _ = fit_model(frame, spec)
    return _wrap_call(lambda: jc.write_report(fitted, get_scratch_path("html")))


def prepare_share_plot(frame: pd.DataFrame, spec: Keys) -> Call:
    fitted, data = fit_model(frame, spec)
    scenarios = {"base": data, "doubled": data.assign(x0="2 * x0")}
    return _wrap_call(lambda: jc.plot_shares(fitted, scenarios).savefig(io.BytesIO()))


def prepare_experiment(frame: pd.DataFrame, spec: Keys) -> Call:
    """A design has no data, so its size is fixed: 18 tasks of 3 alternatives."""
    model = jc.Logit("a + b + c + d")
    levels = dict.fromkeys("abcd", ("low", "medium", "high"))
    if spec["keys"].get("evaluate"):
        design = jc.create_design(model, levels, 18, 3)
        return _wrap_call(lambda: jc.evaluate_design(model, design))
    return _wrap_call(lambda: jc.create_design(model, levels, 18, 3))


def prepare_design(frame: pd.DataFrame, spec: Keys) -> Call:
    """Data reshapes a column only when a model asks for it."""
    model = _build_model(spec["keys"])
    return _wrap_call(lambda: model.bind(_build_data(frame, spec)))


def prepare_read(frame: pd.DataFrame, spec: Keys) -> Call:
    path = write_frame(frame, get_scratch_path(spec["format"]))
    observations = jc.Observations

    def run_once() -> Keys:
        (data := observations(path)).load_columns(list(frame))
        return _build_answer({name: data.get_numbers(name)[0] for name in frame})

    return run_once


def prepare_sampling(frame: pd.DataFrame, spec: Keys) -> Call:
    catalogue = frame[spec["attributes"]].head(1000).rename_axis("item").reset_index()
    orders = pd.DataFrame({"item": frame["task"].unique() % len(catalogue)})
    model = _build_model(spec["keys"])
    sample = jc.sample_alternatives
    return _wrap_call(lambda: model.bind(sample(orders, catalogue, alternative="item", size=20)))


def prepare_simulating(frame: pd.DataFrame, spec: Keys) -> Call:
    time_use = jc.datasets.time_use
    return _wrap_call(lambda: time_use(len(frame)))


def prepare_classifier(frame: pd.DataFrame, spec: Keys) -> Call:
    estimator = jc.ChoiceClassifier()
    x = frame[spec["variables"]]
    return lambda: _extract_estimates(estimator.fit(x, frame["choice"]).fit_)


def prepare_tree(frame: pd.DataFrame, spec: Keys) -> Call:
    estimator = jc.ConditionalTree()
    x = frame[spec["variables"]]
    return _wrap_call(lambda: estimator.fit(x, frame["choice"]))


def prepare_run_command(directory: str, spec: Keys) -> Call:
    (path := Path(directory) / "study.toml").write_text(spec["study"])
    return _wrap_call(build_cli_call(directory, "run", path))


def prepare_predict_command(directory: str, spec: Keys) -> Call:
    return _wrap_call(
        build_cli_call(directory, "predict", f"{directory}/fit.jaxchoice", f"{directory}/tasks.csv")
    )
