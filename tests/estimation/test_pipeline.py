"""The interface between a model and the fit pipeline."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxchoice as jc
from jaxchoice.models.estimate import FitAdditions
from jaxchoice.models.facts import FitFacts


class AnnotatedLogit(jc.Logit):
    def finalize_fit(self, estimate, bound_model, objective):
        errors = pd.DataFrame({"error": estimate.inference.std_errors}, estimate.params.index)
        loglik = objective.evaluate(estimate.point[None]).value[0]
        additions = FitAdditions({"outside": float(loglik)}, {"Errors": errors}, {"errors": errors})
        return super().finalize_fit(estimate, bound_model, objective) | additions

    def list_summary_notes(self, estimate):
        return [f"{len(estimate.details['errors'])} errors from {estimate.n:.0f} tasks."]


@pytest.fixture(scope="module")
def fit():
    return AnnotatedLogit("gc + ttme", fixed={"gc": -0.02}).fit(jc.datasets.travel_mode())


def test_hooks_read_the_estimate_and_extend_the_fit(fit):
    assert_allclose(fit.errors["error"], fit.std_errors)
    assert fit.facts["outside"] == pytest.approx(fit.loglik)
    summary = fit.summary()
    assert "Errors" in summary.tables
    assert "5 errors from 210 tasks." in summary.notes


def test_every_fact_is_declared(fit):
    assert fit.facts.keys() <= FitFacts.__annotations__.keys()
