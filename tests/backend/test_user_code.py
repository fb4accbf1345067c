"""Compiled code, fits and checkpoints after a change to the values that user code reads."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxchoice as jc
from jaxchoice.backend.compilation import get_cache_entry
from jaxchoice.studies.replications import Refits

SETTINGS = {"power": 1.0}
POWER_TABLE = np.ones(2000)


@dataclass
class PowerUtility:
    """Mutable, and therefore not hashable."""

    power: float = 1.0

    def __call__(self, params, x):
        return compute_power_utility(params, x, self.power)


POWER_UTILITY = PowerUtility()


def compute_power_utility(params, x, power):
    return params["time"] * (x["invt"] / 100) ** power


def compute_utility(params, x):
    return compute_power_utility(params, x, SETTINGS["power"])


def compute_table_utility(params, x):
    return compute_power_utility(params, x, jnp.asarray(POWER_TABLE)[1000])


def apply_power(carry, _):
    return carry ** SETTINGS["power"], None


def compute_scan_utility(params, x):
    return params["time"] * jax.lax.scan(apply_power, x["invt"] / 100, length=1)[0]


def compute_callback_utility(params, x):
    power = SETTINGS["power"]
    result_type = jax.ShapeDtypeStruct((), jnp.float32)
    exponent = jax.pure_callback(lambda: np.float32(power), result_type)
    return compute_power_utility(params, x, exponent)


@jax.jit
def get_power():
    return SETTINGS["power"]


@dataclass(frozen=True)
class ScaledFamily(jc.Family):
    def log_probabilities(self, linear_predictor, params, block):
        return jax.nn.log_softmax(get_power() * linear_predictor, axis=0, where=block["available"])


@dataclass(frozen=True, eq=False)
class ScaledLogit(jc.ChoiceModel):
    def family(self, data, state):
        return jc.Piece(ScaledFamily())


def set_power(power):
    SETTINGS["power"] = power
    POWER_TABLE[1000] = power
    POWER_UTILITY.power = power


@pytest.fixture(autouse=True)
def reset_power():
    yield
    set_power(1.0)


@pytest.fixture
def fitted_replications(monkeypatch):
    indices = []
    original_call = Refits.__call__

    def record_call(self, replications, capacity):
        indices.extend(replications)
        return original_call(self, replications, capacity)

    monkeypatch.setattr(Refits, "__call__", record_call)
    return indices


def create_model(function=compute_utility):
    return jc.Custom(function, {"time": 0.0}, ["invt"])


def run_bootstrap(model, data, directory):
    return jc.bootstrap(model, data, replications=8, checkpoint=directory)


@pytest.mark.parametrize(
    "function",
    [
        compute_utility,
        partial(compute_utility),
        POWER_UTILITY,
        POWER_UTILITY.__call__,
        jax.jit(compute_utility),
        jax.checkpoint(compute_utility),
        jax.jit(compute_table_utility),
        compute_scan_utility,
        compute_callback_utility,
    ],
    ids=["global", "partial", "object", "method", "jit", "remat", "array", "scan", "callback"],
)
def test_function_uses_current_values(function, travel):
    model = create_model(function)
    for power in (1.0, 0.5, 1.0):
        set_power(power)
        reference = jc.Logit(f"I((invt/100)**{power}) | 0")
        expected = reference.with_params({reference.bind(travel).parameter_names[0]: -0.3}).predict(
            travel
        )
        assert_allclose(model.with_params({"time": -0.3}).predict(travel), expected, atol=1e-12)


def test_equal_computations_share_compiled_code(travel):
    utility = PowerUtility()
    expected = create_model(utility).fit(travel).loglik
    utility.power = 2.0
    miss_count = get_cache_entry.cache_info().misses
    assert create_model(lambda params, x: compute_utility(params, x)).fit(travel).loglik == expected
    assert get_cache_entry.cache_info().misses == miss_count


def compute_nested_jit_utility(params, x):
    noise = jax.random.normal(jax.random.key(0))
    return jnp.where(x["available"], jax.nn.relu(compute_utility(params, x)), noise)


@pytest.mark.parametrize(
    "model", [create_model(compute_nested_jit_utility), ScaledLogit("invt | 0")]
)
def test_fingerprint_is_stable_across_traces(model, travel):
    assert model.bind(travel).problem.kernel == model.bind(travel).problem.kernel


def test_user_defined_family_uses_current_values(travel):
    expected = jc.Logit("invt | 0").fit(travel).params
    for power in (1.0, 0.5):
        set_power(power)
        assert_allclose(ScaledLogit("invt | 0").fit(travel).params * power, expected, rtol=1e-6)


def test_optimizer_schedule_uses_current_values(travel):
    solver = jc.Minibatch(optax.sgd(lambda step: 0.01 * SETTINGS["power"]), size=None, epochs=1)
    estimates = []
    for power in (1.0, 0.5):
        set_power(power)
        with pytest.warns(jc.ChoiceWarning):
            estimates.append(jc.Logit("ttme | 0").fit(travel, solver=solver).params["ttme"])
    assert estimates[1] == pytest.approx(estimates[0] / 2)


def test_fit_rejects_a_function_that_changed_after_fitting(travel, tmp_path):
    fit = create_model().fit(travel)
    expected = fit.predict(travel)
    with pytest.warns(jc.ChoiceWarning, match="holds no code"):
        fit.save(tmp_path / "fit.jaxchoice")
    loaded = jc.load(tmp_path / "fit.jaxchoice", model=create_model(POWER_UTILITY))
    assert_allclose(loaded.predict(travel), expected)
    set_power(0.5)
    for result in (fit, loaded):
        with pytest.raises(jc.ChoiceError, match="different values than when it was fitted"):
            result.predict(travel)


@pytest.mark.parametrize(
    "model", [create_model(), ScaledLogit("invt | 0")], ids=["custom", "family"]
)
def test_checkpoint_compares_values_at_probe_points(model, travel, tmp_path, fitted_replications):
    expected = run_bootstrap(model, travel, tmp_path)
    set_power(0.5)
    with pytest.raises(jc.ChoiceError, match="a value that the function reads"):
        run_bootstrap(model, travel, tmp_path)
    set_power(1.0)
    assert run_bootstrap(model, travel, tmp_path).params.equals(expected.params)
    assert fitted_replications == list(range(8))


def test_checkpoint_accepts_an_equivalent_function(travel, tmp_path, fitted_replications):
    run_bootstrap(create_model(), travel, tmp_path)
    run_bootstrap(create_model(POWER_UTILITY), travel, tmp_path)
    assert fitted_replications == list(range(8))


def test_checkpoint_without_probes_refits_one_replication(travel, tmp_path, fitted_replications):
    """Checkpoints of 0.2.0 and earlier have no probes file."""
    expected = run_bootstrap(create_model(), travel, tmp_path)
    next(tmp_path.glob("probes-*.npz")).unlink()
    fitted_replications.clear()
    set_power(0.5)
    with pytest.raises(jc.ChoiceError, match="replication 0 now has other results"):
        run_bootstrap(create_model(), travel, tmp_path)
    set_power(1.0)
    for _ in range(2):
        assert run_bootstrap(create_model(), travel, tmp_path).params.equals(expected.params)
    assert fitted_replications == [0, 0]


def test_checkpoint_rejects_a_changed_function_in_a_classifier(travel, tmp_path):
    from sklearn.naive_bayes import GaussianNB
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    transformer = FunctionTransformer(lambda features: features ** SETTINGS["power"])
    rival = jc.Rival(make_pipeline(transformer, GaussianNB()), ["invt"])
    run_holdout = partial(jc.holdout, rival, travel, replications=2, checkpoint=tmp_path)
    assert run_holdout().table.equals(run_holdout().table)
    set_power(0.5)
    with pytest.raises(jc.ChoiceError, match="classifier"):
        run_holdout()
