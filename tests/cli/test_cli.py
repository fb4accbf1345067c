"""The command line matches the Python API, and reports errors without a traceback."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from jaxchoice.cli import arguments, lookup, main, planning
from tests.support import travel_data, travel_frame

EXAMPLES = Path(__file__).parents[2] / "examples"
UTILITY = "invc + invt + ttme"
LONG = ["--task", "individual", "--alternative", "mode", "--choice", "choice"]
FIT = ["fit", "trips.csv", *LONG, "--utility", UTILITY]
DATA = '[data]\nfile = "trips.csv"\ntask = "individual"\nalternative = "mode"\nchoice = "choice"\n'
STUDY = f'{DATA}[models.logit]\nutility = "{UTILITY}"\n'


@pytest.fixture(autouse=True)
def prepare_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    travel_frame().to_csv("trips.csv", index=False)


@pytest.fixture
def cli(capsys):
    def run(*argv):
        main([str(argument) for argument in argv])
        return capsys.readouterr()

    return run


def parse_json(output):
    return json.loads(output.out, parse_constant=pytest.fail)


def parse_csv(output):
    return pd.read_csv(io.StringIO(output.out), index_col=0)


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "jaxchoice", "fit", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "--utility" in process.stdout
    assert "jaxchoice.cli" in imported
    assert not imported & {"jax", "numpy", "pandas", "rich"}


def test_fit_save_report_export_and_predict(cli):
    files = ["--save", "m.jaxchoice", "--report", "m.html", "--export", "m.tex"]
    options = ["--weight", "psize", "--base", "car", "--fixed", "invt=-0.01", "--json"]
    changes = ["--assign", "invc=invc/10", "--where", "psize < 4"]
    output = parse_json(cli(*FIT, *options, *changes, *files))
    data = travel_data(weight="psize").assign(invc="invc/10")
    fit = jc.Logit(UTILITY, base="car", fixed={"invt": -0.01}).fit(data.where("psize < 4"))
    assert output["params"] == pytest.approx(fit.params.to_dict())
    assert output["std_errors"]["invc"] == pytest.approx(fit.std_errors["invc"])
    assert output["std_errors"]["invt"] is None
    for name in ("loglik", "hit_rate", "accuracy"):
        assert output[name] == pytest.approx(getattr(fit, name))
    assert "asc:air" in Path("m.html").read_text()
    assert "tabular" in Path("m.tex").read_text()
    travel_frame().drop(columns=["choice", "psize"]).to_parquet("new.parquet")
    predicted = parse_csv(cli("predict", "m.jaxchoice", "new.parquet"))
    pd.testing.assert_frame_equal(predicted, fit.predict(data))


def test_a_fit_saved_from_python_predicts_without_options(cli):
    data = travel_data().without("air")
    fit = jc.Logit(UTILITY).fit(data)
    fit.save("m.jaxchoice")
    predicted = parse_csv(cli("predict", "m.jaxchoice", "trips.csv"))
    pd.testing.assert_frame_equal(predicted.loc[data.tasks], fit.predict(data))
    assert len(parse_json(cli("predict", "m.jaxchoice", "trips.csv", "--long", "--json"))) == 630


def test_wide_data_with_codes_and_a_label_that_is_a_formula(cli):
    frame = travel_frame()
    wide = frame.pivot(index="individual", columns="mode", values=["invc", "invt", "ttme"])
    wide.columns = [f"{name}_{k % 4}" for k, (name, _) in enumerate(wide.columns)]
    wide["y"] = frame.pivot(index="individual", columns="mode", values="choice").values.argmax(1)
    wide.to_csv("wide.csv")
    attributes = [f"--attributes={x}={x}_{{}}" for x in ("invc", "invt")]
    attributes += [f"--attributes=ttme:{code}=ttme_{code}" for code in (0, 1, 3)]
    layout = ["--choice", "y", "--alternatives", "0=@air,1=bus,2=car,3=train", *attributes]
    output = parse_json(
        cli("fit", "wide.csv", *layout, "--utility", UTILITY, "--save", "m", "--json")
    )
    fit = jc.Logit(UTILITY).fit(travel_data())
    assert output["loglik"] == pytest.approx(fit.loglik)
    predicted = parse_csv(cli("predict", "m", "wide.csv"))
    assert predicted.columns[0] == "'@air"
    np.testing.assert_allclose(predicted, fit.predict(travel_data()), atol=1e-9)


@pytest.mark.filterwarnings("default::jaxchoice.ChoiceWarning")
def test_warnings_go_to_standard_error_and_infinities_stay_out_of_json(cli):
    output = cli(*FIT, "--json", "--where", "psize > 3")
    assert "jaxchoice: warning:" in output.err
    assert parse_json(output)["status"] == "separated"
    assert parse_json(output)["runaway"]


def build_model(*argv):
    """Return the model and the keywords of its fit, without fitting."""
    plan = planning.build_fit_plan(arguments.parse_arguments(["fit", "trips.csv", *argv])[1])
    plan.validate_sections()
    return [*plan._models.values()][-1], [*plan._fit_keywords.values()][-1]


def test_options_build_wrapped_models():
    model, fitting = build_model(
        *["--utility", "*=b.c*(x >= 1)", "--utility", "air=b.a", "--nests", "ground=bus,car"],
        *["--random", "c=normal", "--classes", "2", "--shared", "a", "--bounds", "a=,0"],
        *["--objective", "0.5", "--penalty", "elastic-net=0.1,0.2"],
    )
    assert (model.classes, model.shared, model.bounds) == (2, ["a"], {"a": [None, 0]})
    assert model.model.random == {"c": "normal"}
    assert model.model.model.nests == {"ground": ["bus", "car"]}
    assert model.model.model.utility == {"*": "b.c*(x >= 1)", "air": "b.a"}
    assert fitting == {"objective": jc.Blend(0.5), "penalty": jc.ElasticNet(0.1, 0.2)}


REQUIRED_OPTIONS = {
    "NestedLogit": ["--nests", "a=bus,car"],
    "CrossNestedLogit": ["--nests", '{"a": ["bus", "car"], "b": ["car", "air"]}'],
    "Mixed": ["--random", "x=normal", "--correlated"],
    "HierarchicalBayes": ["--random", "x=normal"],
    "OrderedLogit": ["--levels", "low,high"],
    "SubsetConjunctive": ["--at-least", "1"],
    "ControlFunction": ["--endogenous", "x=z"],
    "Hybrid": ["--latent", "x=z", "--indicators", "x:q1=linear"],
    "Tobit": ["--upper", "10"],
    "Truncated": ["--lower", "-1"],
}


@pytest.mark.parametrize("name", lookup.MODEL_NAMES)
def test_every_model_can_be_named(name):
    model, _ = build_model(
        "--model", name.lower(), "--utility", "y ~ x", *REQUIRED_OPTIONS.get(name, [])
    )
    assert type(model) is getattr(jc, name)


def test_a_regression_and_its_predictions(cli):
    options = ["--model", "binary-logit", "--formula", "choice ~ invc", "--cluster", "individual"]
    output = parse_json(cli("fit", "trips.csv", *options, "--json", "--save", "m"))
    fit = jc.BinaryLogit("choice ~ invc").fit(jc.Observations("trips.csv", cluster="individual"))
    assert output["std_errors"] == pytest.approx(fit.std_errors.to_dict())
    predicted = parse_csv(cli("predict", "m", "trips.csv"))
    np.testing.assert_allclose(predicted, pd.DataFrame(fit.predict("trips.csv")))


def test_a_study_from_options(cli):
    study = ["--study", "bootstrap", "--replications", 8, "--seed", 3, "--checkpoint", "checkpoint"]
    output = parse_json(cli(*FIT, *study, "--json"))
    boot = jc.bootstrap(jc.Logit(UTILITY), travel_data(), replications=8, seed=3)
    rows = next(iter(output["bootstrap"]["tables"].values()))
    assert [row["std_error"] for row in rows] == pytest.approx(boot.std_errors.tolist())
    assert any(Path("checkpoint").iterdir())


def test_a_scheduler_runs_the_replications(cli):
    distributed = pytest.importorskip("distributed")
    study = [*FIT, "--study", "bootstrap", "--replications", 8, "--json"]
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **local) as cluster:
        remote = parse_json(cli(*study, "--scheduler", cluster.scheduler_address))
        assert cluster.workers[0].state.executed_count > 0
    first, second = (
        x["bootstrap"]["tables"]["Estimates"][0] for x in (remote, parse_json(cli(*study)))
    )
    assert first["std_error"] == pytest.approx(second["std_error"])


def test_a_study_file(cli, monkeypatch, tmp_path):
    Path("study.toml").write_text(
        f"""report = "page.html"
        {STUDY}
        [scenarios.cheap]
        assign = {{ invc = {{ train = "0.5*invc" }} }}
        [studies.now]
        type = "calibrate"
        shares = {{ air = 0.2, bus = 0.1, car = 0.6, train = 0.1 }}
        save = "now.jaxchoice"
        [studies.shares]
        fit = "now"
        data = "cheap"
        export = "shares.csv"
        """
    )
    monkeypatch.chdir(tmp_path.parent)
    output = parse_json(cli("run", tmp_path / "study.toml", "--json"))
    assert list(output) == ["logit", "now", "shares"]
    fit = jc.load(tmp_path / "now.jaxchoice")
    data = travel_data()
    np.testing.assert_allclose(fit.predict(data).mean(), [0.2, 0.1, 0.6, 0.1], atol=1e-8)
    expected = fit.predict(data.assign(invc={"train": "0.5*invc"})).mean()
    assert f"{expected['train']:.12f}"[:9] in (tmp_path / "shares.csv").read_text()
    assert (tmp_path / "page.html").is_file()
    predicted = parse_csv(cli("predict", tmp_path / "now.jaxchoice", tmp_path / "trips.csv"))
    assert predicted["car"].mean() == pytest.approx(0.6)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.name)
def test_the_examples_are_well_formed(path):
    plan = planning.build_study_plan(planning.read_study_file(path), EXAMPLES, {})
    plan.validate_sections()
    assert plan._models.keys() == plan.models.keys()


def test_devices(cli):
    assert "cpu:0" in cli("devices").out


def capture_error(capsys, *argv):
    with pytest.raises(SystemExit) as exit_info:
        main(argv)
    output = capsys.readouterr()
    assert (exit_info.value.code, output.out) == (2, "")
    return output.err


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["fti"], "Did you mean 'fit'"),
        (["fit"], "required: FILE"),
        (["demo", "--replicatons", "2"], "Did you mean '--replications'"),
        (["run", "absent.toml"], "Cannot open"),
        (["predict", "trips.csv", "trips.csv"], "trips.csv"),
        (["fit", "trips.csv", *LONG], "needs 'utility'"),
        (["fit", "trips.csv", "--utility", "invc"], "--task"),
        (["fit", "trips.csv", *LONG, "--utility", "invcc"], "Did you mean 'invc'"),
        (["fit", "trips.csv", *LONG[2:], "--utility", "invc"], "needs 'task'"),
        ([*FIT, "--wieght", "psize"], "Did you mean '--weight'"),
        ([*FIT, "--model", "mixd"], "Did you mean 'Mixed'"),
        ([*FIT, "--model", "logit", "--random", "invc=normal"], "no use for --random"),
        ([*FIT, "--study", "botstrap"], "Did you mean 'bootstrap'"),
        ([*FIT, "--replications", "5"], "needs a --study"),
        ([*FIT, "--scheduler", "address"], "needs a --study"),
        ([*FIT, "--objective", "hitrat"], "Did you mean 'hit_rate'"),
        ([*FIT, "--fixed", "invc"], "NAME=VALUE"),
        ([*FIT, "--base", "air", "--base", "car"], "give it once"),
        ([*FIT, "--seed", "one"], "whole number"),
        ([*FIT, "--save", "trips.csv"], "also an input"),
        ([*FIT, "--report", "absent/page.html"], "Cannot write"),
        ([*FIT, "--export", "table.doc"], "'.doc' is not known"),
    ],
)
def test_invalid_options_exit_with_status_2(argv, message, capsys):
    assert message in capture_error(capsys, *argv)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[data", "not valid TOML"),
        (STUDY.replace("models", "model"), "Did you mean 'models'"),
        (STUDY.replace("task", "tsak"), "[data]: There is no key 'tsak'. Did you mean 'task'"),
        (STUDY + "bse = 'car'", "[models.logit]: There is no key 'bse'. Did you mean 'base'"),
        (STUDY + "fixed = 3", "'fixed' must be"),
        (STUDY + "[studies.bootstrap]\nreplicatons = 2", "Did you mean 'replications'"),
        (STUDY + "[studies.bootstrap]\nmodel = 'logti'", "Did you mean 'logit'"),
        (STUDY + "[studies.bootstrap]\nreplications = 'many'", "whole number"),
        (STUDY + "[studies.shares]\nagainst = 'dta'", "Did you mean 'data'"),
        (STUDY + "fit = false\nsave = 'm'", "nothing to save"),
        (STUDY + "[scenarios.a]\nasign = 1", "Did you mean 'assign'"),
        (STUDY + "[models.m]\ntype = 'mixed'\nmodel = 'm'", "model='m' is not known"),
        (STUDY.replace(UTILITY, "I(open('made', 'w'))"), "not a function"),
    ],
)
def test_invalid_study_files_exit_with_status_2(text, message, capsys):
    Path("study.toml").write_text(text)
    assert message in capture_error(capsys, "run", "study.toml")
    assert not Path("made").exists()


def test_sampled_alternatives_and_top_k(cli):
    rng = np.random.default_rng(0)
    items = pd.DataFrame({"item": [f"sku{k}" for k in range(50)], "price": rng.random(50)})
    items.to_csv("items.csv", index=False)
    items[["item"]].sample(200, replace=True, random_state=0).to_csv("orders.csv", index=False)
    sampling = ["--catalogue", "items.csv", "--alternative", "item", "--size", 4, "--seed", 3]
    actual = parse_json(
        cli("fit", "orders.csv", *sampling, "--utility", "price|0", "--top", 2, "--json")
    )
    data = jc.sample_alternatives("orders.csv", "items.csv", alternative="item", size=4, seed=3)
    scores = jc.Logit("price | 0").fit(data).score(data, top=2)
    (rows,) = actual["score"]["tables"].values()
    assert [row[scores.name] for row in rows] == pytest.approx(scores.tolist())


def test_a_study_file_simulates_new_products_and_a_withdrawal(cli):
    products = pd.DataFrame({"mode": ["ferry", "tram"], "invc": [20, 30], "invt": [300, 200]})
    products.to_csv("new.csv", index=False)
    Path("study.toml").write_text(
        f'{DATA}[models.logit]\nutility = "invc + invt | 0"\n'
        '[scenarios.new]\nfile = "new.csv"\n[scenarios.no_bus]\nwithdraw = "bus"\n'
        '[studies.shares]\ndata = "new"\n[studies.rest]\ntype = "shares"\ndata = "no_bus"\n'
        '[studies.derive]\nexpression = "b.invt / b.invc"\n'
    )
    actual = parse_json(cli("run", "study.toml", "--json"))
    fit = jc.Logit("invc + invt | 0").fit(travel_data())
    odds = np.exp(products[["invc", "invt"]] @ fit.params)
    rest = fit.predict(travel_data()).drop(columns="bus")
    expected = {"shares": odds / odds.sum(), "rest": rest.div(rest.sum(axis=1), axis=0).mean()}
    for name, shares in expected.items():
        rows = actual[name]["tables"]["Estimates"]
        assert [row["estimate"] for row in rows] == pytest.approx(shares.tolist())
    assert actual["derive"]["facts"]["Estimate"] == pytest.approx(fit.params.invt / fit.params.invc)


def test_an_assign_saved_in_the_first_format_updates_no_attribute(cli):
    rows = pd.DataFrame({"cost.a": [1.0, 3.0], "cost.b": [2.0, 1.0]})
    rows.to_csv("new.csv", index=False)
    saved = Path(__file__).parents[1] / "saved/version_1/assigned/fit.jaxchoice"
    predicted = parse_csv(cli("predict", saved, "new.csv"))
    slope = jc.load(saved).params["cost"]
    np.testing.assert_allclose(predicted["b"], 1 / (1 + np.exp(slope * np.array([-1, 2]))))


def fit_from_options_and_study_file(cli, file, options, keys):
    """Return the JSON of one logit from options, after checking that a study file agrees."""
    from_options = parse_json(cli("fit", file, *options, "--utility", UTILITY, "--json"))
    Path("study.toml").write_text(
        f'[data]\nfile = "{file}"\ntask = "individual"\nalternative = "mode"\n{keys}\n'
        f'[models.logit]\nutility = "{UTILITY}"\n'
    )
    assert parse_json(cli("run", "study.toml", "--json"))["logit"] == from_options
    return from_options


def test_count_option(cli):
    travel_frame().eval("n = 2 * choice").to_csv("counts.csv", index=False)
    options = [*LONG[:4], "--count", "n"]
    actual = fit_from_options_and_study_file(cli, "counts.csv", options, 'count = "n"')
    assert actual["loglik"] == pytest.approx(2 * jc.Logit(UTILITY).fit(travel_data()).loglik)


@pytest.mark.parametrize(("option", "value"), [("2", "2"), ("1,2", "[1, 2]")])
def test_column_names_and_skip_rows_options(cli, option, value):
    frame = travel_frame()
    Path("bare.csv").write_text("Survey\nof 1987\n" + frame.to_csv(index=False, header=False))
    options = [*LONG, "--column-names", ",".join(frame), "--skip-rows", option]
    keys = f'choice = "choice"\ncolumn_names = {json.dumps([*frame])}\nskip_rows = {value}'
    actual = fit_from_options_and_study_file(cli, "bare.csv", options, keys)
    assert actual["loglik"] == pytest.approx(jc.Logit(UTILITY).fit(travel_data()).loglik)


def test_order_and_categorical_options(cli):
    frame = travel_frame().eval("person = individual // 3\nt = -individual\ngroup = individual % 2")
    frame.to_csv("panel.csv", index=False)
    keywords = {"person": "person", "order": "t", "categorical": ["group"]}
    utility = "invc + last_choice() | group"
    data = jc.ChoiceData.from_long(
        frame, task="individual", alternative="mode", choice="choice", **keywords
    )
    fit = jc.Logit(utility).fit(data)
    options = [*LONG, "--person", "person", "--order", "t", "--categorical", "group"]
    actual = parse_json(
        cli("fit", "panel.csv", *options, "--utility", utility, "--json", "--save", "m")
    )
    assert actual["params"] == pytest.approx(fit.params.to_dict())
    predicted = parse_csv(cli("predict", "m", "panel.csv", *options))
    pd.testing.assert_frame_equal(predicted, fit.predict(data))
    keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keywords.items())
    Path("study.toml").write_text(
        f'{DATA.replace("trips", "panel")}{keys}[models.logit]\nutility = "{utility}"'
    )
    assert parse_json(cli("run", "study.toml", "--json"))["logit"] == actual
