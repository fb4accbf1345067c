"""Parameter roles and null values: declared by a family, or inferred where a fit has none."""

from dataclasses import dataclass

import numpy as np
import pytest

import jaxchoice as jc
from jaxchoice.models.choice.logit import LogitFamily
from jaxchoice.results.parameter_roles import get_declared_null_values, get_roles
from tests.family_cases import list_cases
from tests.support import travel_data, travel_frame

CASES = {case.name: case for case in list_cases()}
MIXED = CASES["mixed"]
POPULATIONS = {
    "correlated": jc.Mixed(jc.Logit("x1 + x2"), ["x1", "x2"], correlated=True, draws=8),
    "hierarchical": jc.HierarchicalBayes(jc.Logit("x1 + x2 | 0"), covariates="z", draws=16),
}


@pytest.mark.parametrize("name", [*CASES, *POPULATIONS])
def test_inferred_roles_equal_declared_roles(name):
    case = CASES.get(name, MIXED)
    model = POPULATIONS.get(name, case.model)
    parameters = model.bind(case.data(case.simulate(case.tasks, 0))).problem.parameters
    fit = model.with_params({x.name: x.start for x in parameters})
    declared = {x.name: x.role for x in parameters}
    if name == "nonlinear":
        declared["c"] = "coefficient"  # A constant's name in an expression follows no convention.
    assert get_roles(fit) == declared
    if name != "probit":  # Its diagonal is recognized by the bounds that only a fit records.
        assert get_declared_null_values(fit) == {x.name: x.null_value for x in parameters}


@pytest.mark.parametrize("column", ["sigma", "chol", "Intercept"])
def test_a_column_name_does_not_determine_the_role(column):
    data = travel_data(travel_frame().rename(columns={"ttme": column}))
    fit = jc.Logit(f"gc + {column}").fit(data)
    assert get_roles(fit)[column] == "coefficient"
    assert fit.null_values[column] == 0
    assert column in jc.willingness_to_pay(fit, "gc").index


@dataclass(frozen=True)
class AirShiftFamily(jc.Family):
    def log_probabilities(self, linear_predictor, params, block):
        shifted = linear_predictor.at[0].add(params[0] - 2)
        return LogitFamily().log_probabilities(shifted, params, block)


@dataclass(frozen=True, eq=False)
class AirShiftLogit(jc.ChoiceModel):
    needs_labels = True

    def family(self, data, state):
        return jc.Piece(AirShiftFamily(), [jc.Parameter("shift", start=2.0, null_value=2.0)])


def test_a_user_family_declares_its_null_value():
    fit = AirShiftLogit("gc + ttme | 0").fit(travel_data())
    expected = (fit.params["shift"] - 2) / fit.std_errors["shift"]
    np.testing.assert_allclose(fit.test_statistics["shift"], expected)
    assert "Tested against 2, not 0: 'shift'." in fit.summary().notes
    assert jc.willingness_to_pay(fit, "gc").index.tolist() == ["ttme"]


def test_an_unknown_role_is_refused():
    with pytest.raises(jc.ChoiceError, match="Did you mean 'scale'"):
        jc.Parameter("x", role="scales")
