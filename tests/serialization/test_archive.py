import datetime
import io
import json
import subprocess
import sys
import zipfile
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from jaxchoice.serialization import archive as saving
from tests.saved.make import MODEL, answers, few_travellers, travellers
from tests.support import travel_data, travel_frame

SAMPLES = Path(__file__).parents[1] / "saved"


@dataclass(frozen=True)
class Holder:
    model: object
    title = "Holder"


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(travellers())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.jaxchoice"


def save_and_load(result, path):
    result.save(path)
    return jc.load(path)


def rewrite_archive(path, change, **members):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    change(document := json.loads(files[saving.DOCUMENT_NAME]))
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (
            files | members | {saving.DOCUMENT_NAME: json.dumps(document)}
        ).items():
            archive.writestr(name, content)


@pytest.mark.parametrize("version", range(1, saving.FORMAT_VERSION + 1))
def test_the_files_of_every_version_still_open(version):
    directory = SAMPLES / f"version_{version}"
    results = {file.stem: jc.load(file) for file in directory.glob("*.jaxchoice")}
    actual = answers(results)
    for name, expected in json.loads((directory / "answers.json").read_text()).items():
        np.testing.assert_allclose(actual[name], expected, rtol=1e-10, err_msg=name)
    assert all(result.summary().tables for result in results.values())


def test_a_new_process_predicts_identically(fit, path):
    fit.save(path)
    script = (
        "import sys, jaxchoice as jc; from tests.saved.make import few_travellers;"
        "print(jc.load(sys.argv[1]).predict(few_travellers()).values.tolist())"
    )
    output = subprocess.check_output([sys.executable, "-c", script, path], cwd=SAMPLES.parents[1])
    assert json.loads(output) == fit.predict(few_travellers()).values.tolist()


def test_saving_again_gives_the_same_bytes(fit, path):
    loaded = save_and_load(fit, path)
    first = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first
    assert loaded.summary() == fit.summary()
    assert loaded.model.bounds == {"invc": (None, 0)}


def test_a_separated_fit_with_integer_labels_keeps_its_limit(path):
    frame = travel_frame()
    by_bus = frame.loc[(frame["mode"] == "bus") & (frame["choice"] == 1), "individual"]
    frame = frame[~frame["individual"].isin(by_bus)]
    data = travel_data(
        frame.assign(mode=frame["mode"].map({"air": 1, "bus": 2, "car": 10, "train": 4}))
    )
    with pytest.warns(jc.ChoiceWarning, match="separated"):
        fit = jc.Logit("invc + invt", base=np.int64(10)).fit(data)
    loaded = save_and_load(fit, path)
    assert loaded.params["asc:2"] == -np.inf
    pd.testing.assert_frame_equal(loaded.predict(data), fit.predict(data), check_exact=True)


def test_given_parameters_are_saved(travel, path):
    given = jc.Logit({"*": "b.cost * invc"}).with_params({"cost": -0.02})
    assert save_and_load(given, path).predict(travel).equals(given.predict(travel))


def test_tables_and_labels_of_every_type_round_trip(fit, path):
    days = pd.DatetimeIndex(["2020-03-28", "2020-03-30", "2020-04-07"], tz="Europe/Paris")
    frame = pd.DataFrame(
        {
            "text": ["é", None, "NA"],
            "mixed": pd.Series([("a", 1), Decimal("1.5"), datetime.date(2020, 1, 2)]),
            "objects": pd.Series(["a", "b", "c"], dtype=object),
            "counts": pd.array([1, None, 3], "Int64"),
            "bins": pd.cut([1, 5, 9], 2),
            "months": pd.period_range("2020-01", periods=3, freq="M"),
            "when": days,
            7: [np.inf, np.nan, -0.0],
        }
    ).set_axis(pd.MultiIndex.from_arrays([days.tz_localize(None), [3, 1, 1]], names=["day", None]))
    details = {"all": frame, "twice": frame[["text", "text"]].T.T, "none": frame.iloc[:0, :0]}
    facts = {"keys": {("a", 1): -np.inf, 2: [None, True], "type": "record"}}
    loaded = save_and_load(replace(fit, details=details, facts=facts), path)
    assert loaded.facts == facts
    for name, expected in details.items():
        pd.testing.assert_frame_equal(loaded.details[name], expected, check_exact=True)


def test_model_with_a_function_is_supplied_on_load(fit, path):
    user_model = Holder(Holder(max))
    with pytest.warns(jc.ChoiceWarning, match="model="):
        replace(fit, model=user_model).save(path)
    for invalid in (None, MODEL):
        with pytest.raises(jc.ChoiceError, match="holds no code"):
            jc.load(path, model=invalid)
    assert jc.load(path, model=user_model).model is user_model
    fit.save(path)
    with pytest.raises(jc.ChoiceError, match="Leave out `model`"):
        jc.load(path, model=user_model)


def test_a_failed_save_leaves_the_old_file(fit, path, monkeypatch):
    path.write_text("old")
    with pytest.raises(jc.ChoiceError, match="`facts`, which holds a object"):
        replace(fit, facts={"odd": object()}).save(path)

    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", raise_disk_full)
    with pytest.raises(jc.ChoiceError, match="No space left"):
        fit.save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
    with pytest.raises(jc.ChoiceError, match="directory that exists"):
        fit.save(path.parent / "absent" / "fit")


def test_a_damaged_file_is_rejected_or_loads_intact(fit, path):
    fit.save(path)
    content = path.read_bytes()
    rng = np.random.default_rng(0)
    for size in (0, 3, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(jc.ChoiceError, match="damaged or truncated"):
            jc.load(path)
    for index in rng.integers(len(content), size=150):
        path.write_bytes(content[:index] + bytes([content[index] ^ 0x10]) + content[index + 1 :])
        try:
            loaded = jc.load(path)
        except jc.ChoiceError:
            continue
        assert loaded.parameters.equals(fit.parameters)
        assert loaded.covariance.equals(fit.covariance)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.update(version=99), "version 99.*Upgrade"),
        (lambda x: x.update(format="other"), "not written by"),
        (lambda x: x.update(content=[1]), "holds no result"),
        (lambda x: x["content"].update(name="pathlib.Path"), "does not know"),
        (lambda x: x["content"].update(name="ChoiceData"), "does not know"),
        (lambda x: x["content"].update(name="load"), "does not know"),
        (lambda x: x["content"].update(name="FullSample"), "does not know"),
        (lambda x: x["content"]["fields"].update(later=1), "Fit with 'later'"),
        (lambda x: x["content"]["fields"]["model"]["fields"].update(utility="x + (y"), "formula"),
    ],
)
def test_unknown_content_is_rejected(fit, path, change, message):
    fit.save(path)
    rewrite_archive(path, change)
    with pytest.raises(jc.ChoiceError, match=message):
        jc.load(path)


def test_a_pickled_array_is_rejected(fit, path):
    np.save(pickled := io.BytesIO(), np.array([{}]), allow_pickle=True)
    fit.save(path)
    rewrite_archive(path, dict, **{"arrays/0.npy": pickled.getvalue()})
    with pytest.raises(jc.ChoiceError, match="allow_pickle"):
        jc.load(path)


def test_an_oversized_file_is_rejected_before_decompression(fit, path, monkeypatch):
    fit.save(path)
    monkeypatch.setattr(saving, "MAX_BYTES", 1000)
    with pytest.raises(jc.ChoiceError, match="limits are 1,000"):
        jc.load(path)


def test_an_older_file_is_migrated_and_takes_defaults(fit, path, monkeypatch):
    def downgrade_document(document):
        document["version"] -= 1
        document["content"]["name"] = "OldFit"
        del document["content"]["fields"]["details"]

    fit.save(path)
    rewrite_archive(path, downgrade_document)
    monkeypatch.setitem(saving.MIGRATIONS, saving.FORMAT_VERSION - 1, lambda x: x | {"name": "Fit"})
    assert jc.load(path).details == {}


@pytest.mark.parametrize("label", ["air", "bus"])
def test_given_values_predict_without_an_alternative(label):
    data = jc.datasets.travel_mode()
    values = {"gc": -0.01, "asc:bus": -1.0, "asc:car": 0.5, "asc:train": 0.2}
    given = jc.Logit("gc").with_params(values)
    fewer = data.without(label)
    shares = given.predict(data).loc[fewer.tasks].assign(**{label: 0.0})
    pd.testing.assert_frame_equal(given.predict(fewer), shares.div(shares.sum(axis=1), axis=0))
    with pytest.raises(jc.ChoiceError, match="No value was given for 'asc:train'"):
        given.model.with_params({"gc": 0, "asc:bus": 0, "asc:car": 0, "asc:trian": 0}).predict(data)
