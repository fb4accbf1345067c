"""Every analysis that evaluates a model does so on the requested device."""

import pytest

import jaxchoice as jc
from jaxchoice.backend import objective
from tests.support import travel_frame

ANALYSES = {
    "calibration": (),
    "confusion": (),
    "diagnostics": (),
    "elasticities": ("gc", "means"),
    "hausman_mcfadden": ("air",),
    "hosmer_lemeshow": (5,),
    "inclusive_values": (),
    "linearity": ("gc", 2),
    "marginal_effects": ("gc",),
    "plot_diagnostics": (),
    "roc": (),
    "shares": (),
}


def test_every_transfer_uses_the_requested_device(travel, monkeypatch):
    model = jc.Logit("gc + ttme")
    fit = model.fit(travel)
    table = travel_frame()
    duration = jc.Duration("gc ~ 1").with_params({"Intercept": 4.0, "sigma": 1.0})
    calls = [(name, (fit, travel, *arguments), {}) for name, arguments in ANALYSES.items()]
    calls += [
        ("compare", ([fit], travel), {}),
        ("consumer_surplus", (fit, travel), {"against": travel, "cost": "gc"}),
        ("survival_curves", (duration, table), {}),
        ("swait_louviere", (model, travel, "psize > 1"), {}),
    ]
    requested = []
    select_devices = objective.select_devices

    def record_request(name):
        requested.append(name)
        return select_devices(name)

    monkeypatch.setattr(objective, "select_devices", record_request)
    for name, arguments, keywords in calls:
        requested.clear()
        getattr(jc, name)(*arguments, **keywords, device="cpu")
        assert set(requested) == {"cpu"}, name


def test_an_unknown_device_is_refused(travel):
    with pytest.raises(jc.ChoiceError, match="device"):
        jc.shares(jc.Logit("gc + ttme").fit(travel), travel, device="tpu")
