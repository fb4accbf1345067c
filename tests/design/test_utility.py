"""The two notations: against formulaic's own matrices, against each other, and on new data."""

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxchoice as jc
from jaxchoice.design.formula import parse_formula
from jaxchoice.design.notations import build_regression_design
from tests.support import choice_frame, long_data, with_choices

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": RNG.normal(size=240),
        "w": RNG.uniform(1, 3, 240),
        "n": RNG.integers(1, 4, 240),
        "f": RNG.choice(list("pqr"), 240),
        "g": RNG.choice(list("uv"), 240),
        "h": RNG.choice(list("kl"), 240),
    }
)
FRAME = with_choices(frame := choice_frame(60, "abc", offered=1), frame["x1"]).assign(
    brand=RNG.choice(["Acme", "Sony", "Zed"], 180)
)
DATA = long_data(FRAME)


def matrix(formula, table=TABLE, state=None):
    (part,) = parse_formula(formula).parts
    design = build_regression_design(
        part, jc.Observations(table), {} if state is None else state, {}
    )
    return pd.DataFrame({x.name: design.variables[x.column] for x in design.coefficients}).astype(
        float
    )


def names(utility, data=DATA, **options):
    return jc.Logit(utility, **options).bind(data).parameter_names


def utilities(model, params, data):
    """(tasks, labels), by NumPy from the bound problem's own arrays."""
    bound, point = model.with_params(params).bind(data)
    return np.log(model.compute_predictions(bound, point).where(lambda p: p > 0))


def assert_same_span(first, second):
    rank = np.linalg.matrix_rank
    assert rank(first) == rank(second) == rank(np.hstack([first, second]))
    assert first.shape[1] == second.shape[1]


@pytest.mark.parametrize(
    "formula",
    [
        "x + log(w) + I(x**2) + {x/w}",
        "x*f",
        "f*g*x",
        "f/x",
        "f:g",
        "x + x:f:g",
        "0 + f + g",
        "f - 1 + x:f",
        "(x + w + f)**2 - x:w",
        "(x + w):g",
        "C(n) + x:C(n)",
        "poly(x, 3) + center(w)",
        "bs(x, df=5) + scale(w)",
        "bs(x, knots=[-0.5, 0.5], degree=2):w",
        "0 + cr(x, df=4)",
    ],
)
def test_columns_and_names_are_formulaics(formula):
    theirs = model_matrix(formula, TABLE).rename(
        columns=lambda name: name.replace("[T.", "[").replace("C(n)", "n")
    )
    pd.testing.assert_frame_equal(
        matrix(formula), pd.DataFrame(theirs, dtype=float), check_like=True
    )


TERMS = st.lists(st.sampled_from("xwfgh"), min_size=1, max_size=3, unique=True).map(":".join)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(TERMS, min_size=1, max_size=4), st.sampled_from(["0", "1"]))
def test_any_interactions_span_what_formulaic_spans_with_no_column_to_spare(terms, intercept):
    formula = " + ".join([intercept, *terms])
    assert_same_span(matrix(formula).to_numpy(), model_matrix(formula, TABLE).to_numpy(float))


def test_knots_and_levels_are_the_fits_on_new_data():
    formula = "bs(x, df=5) + poly(w, 2) + scale(w):f"
    state = {}
    whole = matrix(formula, state=state)
    some = (TABLE["f"] != "p") & (TABLE["x"] > 0)
    np.testing.assert_allclose(matrix(formula, TABLE[some], state), whole[some], atol=1e-12)


@pytest.mark.parametrize("term", ["bs(w, df=4)", "cr(w, df=4)"])
def test_a_spline_warns_past_its_knots(term):
    matrix(term, state=(state := {}))
    matrix(term, TABLE.assign(w=TABLE["w"] + 1e-3), state)
    with pytest.warns(jc.ChoiceWarning, match="fitted from 1.*extended to 240 values"):
        matrix(term, TABLE.assign(w=TABLE["w"] + 5), state)


def test_other_bases_and_effects_coding():
    assert list(matrix("C(f, base='q')")) == ["Intercept", "f[p]", "f[r]"]
    assert list(matrix("C(n, base=2)")) == ["Intercept", "n[1]", "n[3]"]
    ordered = TABLE.assign(f=pd.Categorical(TABLE["f"], ["r", "unused", "q", "p"]))
    assert list(matrix("f", ordered)) == ["Intercept", "f[q]", "f[p]"]
    expected = (TABLE["f"] == "q") * 1.0 - (TABLE["f"] == "p")
    np.testing.assert_array_equal(matrix("effects(f)")["f[q]"], expected)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("x1 | z | x2", "asc:b asc:c x1 z:b z:c x2:a x2:b x2:c"),
        ("choice ~ x1", "asc:b asc:c x1"),
        ("x1 | 0", "x1"),
        ("x1 - 1", "x1"),
        ("x1 | z + 0", "x1 z:b z:c"),
        ("0 | z", "asc:b asc:c z:b z:c"),
        ("1 | z", "asc:b asc:c z:b z:c"),
        ("1", "asc:b asc:c"),
        ("brand | 0", "brand[Sony] brand[Zed]"),
        ("x1 + x1:z | 0", "x1 x1:z"),
        ("brand:z | 0", "brand[Sony]:z brand[Zed]:z"),
        ("x1:brand | 0", "x1:brand[Acme] x1:brand[Sony] x1:brand[Zed]"),
    ],
)
def test_a_formulas_parameters(formula, expected):
    assert names(formula) == expected.split()


def test_the_notations_agree():
    params = dict(zip(names("x1 | z | x2", base="c"), np.linspace(-1, 1, 8), strict=True))
    written = {k: f"b.`x2:{k}`*x2 + b.`asc:{k}` + z*b.`z:{k}`" for k in "ab"}
    written |= {"*": "(b.x1*twice + x1*b.x1)/3", "c": "-(-b.`x2:c`*x2)"}
    first = utilities(jc.Logit("x1 | z | x2", base="c"), params, DATA)
    second = utilities(jc.Logit(written, define={"twice": "2*x1"}), params, DATA)
    np.testing.assert_allclose(first, second, atol=1e-13)
    v = params["x1"] * FRAME["x1"]
    for term, values in {"asc": 1, "z": FRAME["z"], "x2": FRAME["x2"]}.items():
        v += values * (term + ":" + FRAME["alt"]).map(params).fillna(0)
    v = v.to_numpy().reshape(-1, 3)
    np.testing.assert_allclose(first, v - np.log(np.exp(v).sum(1, keepdims=True)), atol=1e-13)


@pytest.mark.parametrize(
    ("utility", "penalised"),
    [
        ("x1 | z", ["x1", "z:b", "z:c", "z:none"]),
        ("x1 | 0", ["x1"]),
        ({"*": "b.x*x1 + b.ab*(alt != 'c')", "a": "b.a + b.z*z", "none": "b.none"}, ["x", "z"]),
    ],
)
def test_constants_are_not_penalised(utility, penalised):
    bound = jc.Logit(utility).bind(long_data(FRAME, opt_out="none"))
    assert [x.name for x in bound.problem.parameters if x.penalised] == penalised


def test_an_opt_out_keeps_its_constant_and_its_cells_are_never_read():
    blank = FRAME.assign(x1=FRAME["x1"].mask(FRAME["alt"] == "c"))
    junk = FRAME.assign(brand=FRAME["brand"].mask(FRAME["alt"] == "c", "junk"))
    assert names("x1 + brand | 0", long_data(junk, opt_out="c"))[:2] == ["asc:c", "x1"]
    assert names("0 | 0 | x1", long_data(blank, opt_out="c")) == ["asc:c", "x1:a", "x1:b"]
    assert "brand[junk]" not in names("brand", long_data(junk, opt_out="c"))
    params = {"asc:c": 0.3, "x1": 1.0}
    logs = utilities(jc.Logit("x1 | 0"), params, long_data(blank, opt_out="c"))
    np.testing.assert_allclose(logs["a"] - logs["c"], FRAME["x1"][::3] - 0.3)


def test_predictions_match_by_label():
    model = jc.Logit("x1 + brand | z")
    fit = model.with_params(
        dict(zip(names(model.utility), np.linspace(-1, 1, 7), strict=True)), DATA
    )
    whole = fit.predict(DATA)
    shuffled = fit.predict(long_data(FRAME.sample(frac=1, random_state=0)))
    np.testing.assert_allclose(shuffled.loc[whole.index], whole)
    kept = FRAME[(FRAME["alt"] != "a") & (FRAME["brand"] != "Acme")]
    fewer = fit.predict(long_data(kept, choice=None), long=True)
    odds = whole.stack()[pd.MultiIndex.from_frame(kept[["task", "alt"]])]
    np.testing.assert_allclose(fewer["probability"], odds / odds.groupby(level=0).transform("sum"))
    with pytest.raises(jc.ChoiceError, match="'brand' has the level 'New'"):
        fit.predict(long_data(FRAME.replace({"Zed": "New"})))
    with pytest.raises(jc.ChoiceError, match="none for 'd'"):
        fit.predict(long_data(FRAME.replace({"alt": {"c": "d"}})))


@pytest.mark.parametrize("utility", ["x1 | 0", {"*": "b.x1*x1", "none": "b.`asc:none`"}])
def test_a_new_alternative_works_if_only_the_opt_out_is_specific(utility):
    params = {"x1": 1.0, "asc:none": 0.2}
    fit = jc.Logit(utility).with_params(params, long_data(FRAME, opt_out="none"))
    renamed = long_data(FRAME.replace({"alt": {"a": "zz"}}), opt_out="none")
    expected = fit.predict(long_data(FRAME, opt_out="none"))
    np.testing.assert_allclose(fit.predict(renamed)[["zz", "b", "c", "none"]], expected)


def test_utilities_keep_their_level_on_request():
    problem = jc.Logit("x1 | 0").bind(DATA, relative=False).problem
    np.testing.assert_array_equal(problem.arrays["attributes"][0].T.ravel(), FRAME["x1"])


@pytest.mark.parametrize(
    ("utility", "message"),
    [
        ("x11", "no column 'x11'. Did you mean 'x1'"),
        ({"*": "b.x * x11"}, "no column 'x11'"),
        ({"d": "b.x"}, "no alternative 'd'"),
        ("0 | x1", "follows the first . but varies"),
        ("log(x1)", "not a finite number"),
        ("x1**2", r"I\(x\*\*2\)"),
        ("x1 | z | x2 | x1", "at most three parts"),
        ("x1 +", "a term is missing"),
        ("poly(x1, 500)", "100 columns"),
        ("bs(x1, knots=[" + "0.1, " * 500 + "0.2])", "100 columns"),
        ("*".join(f"v{k}" for k in range(40)), "5,000 terms"),
        ("(" * 60 + "x1" + ")" * 60, "levels deep"),
        ({"*": "b.x*x1" + " + x1" * 30_000}, "characters long"),
        ("__import__('os')", "not a function"),
        ("I(x1.__class__)", "no column"),
        ("{[x for x in x1]}", "Cannot read"),
    ],
    ids=range(16),
)
def test_refusals(utility, message):
    with pytest.raises(jc.ChoiceError, match=message):
        names(utility)


def test_an_id_or_too_many_interactions_are_refused_before_any_column_is_made():
    table = pd.DataFrame({"id": np.arange(3000), "a": np.arange(3000) % 900})
    with pytest.raises(jc.ChoiceError, match="3,000 levels"):
        matrix("C(id)", table)
    with pytest.raises(jc.ChoiceError, match="the limit is 5,000"):
        matrix("C(a):C(b)", table.assign(b=table["id"] // 4))


PIECES = [
    "x1",
    "x2",
    "z",
    "brand",
    "alt",
    "0",
    "1",
    "2",
    ".5",
    "+",
    "-",
    "*",
    "/",
    ":",
    "**",
    "|",
    "~",
    "(",
    ")",
    ",",
    "{",
    "}",
    "[",
    "]",
    "=",
    "'Sony'",
    "b.k",
]
CALLS = [
    f"{name}("
    for name in [
        "log",
        "C",
        "effects",
        "poly",
        "bs",
        "cr",
        "scale",
        "I",
        "where",
        "boxcox",
        "loyalty",
    ]
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(PIECES + CALLS), max_size=7).map(" ".join),
    st.sampled_from(["{}", *(f"{call}x2, {{}})" for call in CALLS), *(f"{x}{{}})" for x in CALLS)]),
    st.booleans(),
)
def test_any_text_gives_a_finite_design_or_a_refusal(text, around, as_formula):
    text = around.format(text)
    try:
        problem = jc.Logit(text if as_formula else {"*": text}).bind(DATA).problem
    except jc.ChoiceError:
        return
    assert all(np.isfinite(x).all() for x in problem.arrays.values())


def test_one_alternative_in_all_is_refused():
    with pytest.raises(jc.ChoiceError, match="needs two alternatives"):
        names("x1", long_data(FRAME[FRAME["alt"] == "a"].assign(choice=1)))
