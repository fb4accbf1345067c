"""Each file format gives the source frame's data, or an error that names the cause."""

import codecs
import pickle
import struct
from contextlib import nullcontext
from functools import partial

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from tests.support import assert_same_fit, travel_data, travel_frame

MODEL = jc.Logit("invc + invt + ttme", base="car")


@pytest.fixture(scope="module")
def frame():
    frame = travel_frame()
    return frame.assign(invc=frame["invc"] + 0.25, invt=frame["invt"] * 10)


@pytest.fixture(scope="module")
def clean(frame):
    return MODEL.fit(travel_data(frame))


def write_file(directory, text, name="trips.csv"):
    path = directory / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def format_csv(frame, **options):
    return frame.to_csv(index=False, **options)


def format_rows(frame, delimiter):
    return format_csv(frame, header=False, sep=delimiter)


def format_flags(frame, no, yes):
    return format_csv(frame.assign(choice=np.where(frame["choice"], yes, no)))


def group_digits(frame, marks):
    text = {x: frame[x].map("{:,}".format).str.translate(marks) for x in ("invc", "invt")}
    return frame.assign(**text)


FORMS = {
    "plain": format_csv,
    "tabs": lambda x: format_csv(x, sep="\t"),
    "bars": lambda x: format_csv(x, sep="|"),
    "spaces": lambda x: format_csv(x, sep=" "),
    "decimal commas": lambda x: format_csv(x, sep=";", decimal=","),
    "quoted decimal commas": lambda x: format_csv(x, decimal=","),
    "thousands": lambda x: format_csv(group_digits(x, {})),
    "German thousands": lambda x: format_csv(group_digits(x, str.maketrans(".,", ",.")), sep=";"),
    "French thousands": lambda x: format_csv(
        group_digits(x, str.maketrans(".,", ",\u202f")), sep=";"
    ),
    "byte-order mark": lambda x: codecs.BOM_UTF8 + format_csv(x).encode(),
    "Windows lines": lambda x: format_csv(x, lineterminator="\r\n"),
    "old Mac lines": lambda x: format_csv(x, lineterminator="\r"),
    "title": lambda x: "Trips, 1987\nSource: a survey\n\n" + format_csv(x),
    "long title": lambda x: "Trips, " * 12 + "and more\n" + format_csv(x),
    "commas in a note": lambda x: format_csv(x.assign(note="a, " * 20), sep=";", decimal=","),
    "padded title": lambda x: "Trips,,,,,,,,\n,,,,,,,,\n" + format_csv(x),
    "separator line": lambda x: "sep=;\n" + format_csv(x, sep=";", decimal=","),
    "empty rows": lambda x: format_csv(x).replace("\n5,", "\n\n,,,,,,,,\n  \n5,") + "\n\n",
    "stray spaces": lambda x: format_csv(x).replace(",", " , "),
    "spaces before quotes": lambda x: format_csv(x, quoting=1).replace(",", ", "),
    "trailing commas": lambda x: format_csv(x).replace("\n", ",\n").replace(",\n", "\n", 1),
    "no last line end": lambda x: format_csv(x).rstrip(),
    "index column": lambda x: x.to_csv(),
    "Yes": lambda x: format_flags(x, "No", "Yes"),
    "TRUE": lambda x: format_flags(x, "FALSE", "TRUE"),
    "mixed truths": lambda x: format_flags(x, "0", np.resize(["Yes", "TRUE", "1"], len(x))),
    "gaps elsewhere": lambda x: format_csv(x.assign(gc=np.resize(["", "?", "1,234"], len(x)))),
    "header in upper case": lambda x: format_csv(x.rename(columns=str.upper)),
    "R row names": lambda x: x.set_axis(x.index.map(str)).to_csv(
        sep=" ", index_label=False, quoting=2
    ),
    "R row names with commas": lambda x: x.to_csv(index_label=False, quoting=1),
    "R row names unquoted": lambda x: x.to_csv(sep="\t", index_label=False),
    "spaces in the header, tabs in rows": lambda x: " ".join(x) + "\n" + format_rows(x, "\t"),
    "tabs in the header, spaces in rows": lambda x: "\t".join(x) + "\n" + format_rows(x, " "),
    "commas in the header only": lambda x: ",".join(x) + "\n" + format_rows(x, ";"),
    "semicolons in the header only": lambda x: ";".join(x) + "\n" + format_rows(x, ","),
    "title with a comma above spaces": lambda x: "Trips, 1987\n" + format_csv(x, sep=" "),
    "aligned columns": lambda x: x.to_string(index=False),
    "bare separators": lambda x: format_csv(x).replace("\n5,", "\n\n,,,,,,,,\n5,") + "\n\n",
    "lines in a cell": lambda x: format_csv(x.assign(note='one; "two",\nthree')),
}


@pytest.mark.parametrize("form", FORMS)
def test_text_dialects_give_the_same_fit(form, frame, clean, tmp_path):
    assert_same_fit(MODEL.fit(travel_data(write_file(tmp_path, FORMS[form](frame)))), clean)


def write_xls(frame, path):
    book = pytest.importorskip("xlwt").Workbook()
    sheet = book.add_sheet("trips")
    for row_index, row in enumerate([list(frame), *frame.to_numpy().tolist()]):
        for column_index, value in enumerate(row):
            sheet.write(row_index, column_index, value)
    book.save(path)


def write_with_pyreadstat(file_format, frame, path, **options):
    write = getattr(pytest.importorskip("pyreadstat"), f"write_{file_format}")
    write(frame, str(path), **options)


WRITERS = {
    **{
        f"csv.{suffix}": lambda x, path: x.to_csv(path, index=False)
        for suffix in ("gz", "bz2", "xz", "zip")
    },
    "tsv.gz": lambda x, path: x.to_csv(path, index=False, sep="\t"),
    "parquet": lambda x, path: x.set_index(["id", "mode"]).to_parquet(path),
    "feather": lambda x, path: x.to_feather(path),
    "xlsx": lambda x, path: x.to_excel(path, index=False, startrow=2, startcol=1),
    "ods": lambda x, path: x.to_excel(path, index=False),
    "xls": write_xls,
    "sav": partial(write_with_pyreadstat, "sav"),
    "zsav": partial(write_with_pyreadstat, "sav", compress=True),
    "por": partial(write_with_pyreadstat, "por"),
    "xpt": partial(write_with_pyreadstat, "xport"),
    "rds": lambda x, path: pytest.importorskip("rdata").write_rds(path, x.astype({"mode": "O"})),
    "RData": lambda x, path: pytest.importorskip("rdata").write_rda(
        path, {"trips": x.astype({"mode": "category"}), "count": 3}
    ),
    "dta": lambda x, path: x.astype({"mode": "category"}).to_stata(path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_formats_give_the_same_fit_and_refuse_truncation(suffix, frame, clean, tmp_path):
    path = tmp_path / f"trips [1]*.{suffix}"
    WRITERS[suffix](frame.rename(columns={"individual": "id"}), path)
    data = jc.ChoiceData.from_long(path, task="id", alternative="mode", choice="choice")
    path.write_bytes(path.read_bytes()[:150])
    assert_same_fit(MODEL.fit(pickle.loads(pickle.dumps(data))), clean)
    with pytest.raises(jc.ChoiceError, match="Cannot read trips"):
        travel_data(path)


def test_frame_types_give_the_same_fit(frame, clean):
    polars = pytest.importorskip("polars").from_pandas(frame)
    indexed = frame.set_index(["individual", "mode"])
    arrow = polars.to_arrow().combine_chunks()
    others = (polars, polars.lazy(), arrow, arrow.to_batches()[0])
    for table in (*others, indexed, frame.convert_dtypes(), frame.astype(str)):
        assert_same_fit(MODEL.fit(travel_data(table)), clean)


def test_arrow_category_does_not_depend_on_row_order():
    import pyarrow as pa

    table = pa.table({"brand": pa.array(["b", "a"]).dictionary_encode()})
    assert jc.Observations(table).get_labels("brand").list_present_levels() == ["a", "b"]


@pytest.mark.parametrize(
    ("encoding", "expectation"),
    [
        ("utf-8", nullcontext()),
        ("utf-16", nullcontext()),
        ("cp1252", pytest.warns(jc.ChoiceWarning, match=r"Western European.*encoding=")),
        ("utf-16-le", nullcontext()),
    ],
)
def test_encodings_preserve_accents(encoding, expectation, frame, clean, tmp_path):
    text = format_csv(frame.replace({"mode": {"air": "aéro"}}))
    path = write_file(tmp_path, text.encode(encoding))
    with expectation:
        assert travel_data(path).alternatives[0] == "aéro"
    fit = MODEL.fit(travel_data(path, encoding=encoding))
    assert fit.params["asc:aéro"] == pytest.approx(clean.params["asc:air"])


def test_people_numbered_within_households_stay_distinct(tmp_path):
    data = jc.Observations(write_file(tmp_path, "id,x\n1.1,1\n1.10,2\n1.2,3\n"), person="id")
    assert data.sample.person.list_present_levels() == ["1.1", "1.10", "1.2"]
    assert data.get_values("id").tolist() == [1.1, 1.1, 1.2]


def test_stata_labels(frame, clean, tmp_path):
    labels = {"choice": {0: "passed over", 1: "picked"}, "psize": {1: "few", 2: "few"}}
    frame.astype({"choice": int}).to_stata(path := tmp_path / "trips.dta", value_labels=labels)
    data = travel_data(path)
    assert_same_fit(MODEL.fit(data), clean)
    assert data.get_labels("choice").list_present_levels() == ["passed over", "picked"]
    assert len(data.where("psize == 'few'")) == (frame["psize"] < 3).sum() / 4


@pytest.mark.parametrize(
    "labels", [("NA", "None", "null", "x"), (1, 2, 3, 10), ("001", "01", "02", "1"), tuple("abÅé")]
)
def test_labels_round_trip(labels, frame, tmp_path):
    renamed = frame.assign(
        mode=frame["mode"].map(dict(zip(frame["mode"].unique(), labels, strict=True))),
        individual=frame["individual"].map("{:05}".format),
    )
    data = travel_data(write_file(tmp_path, format_csv(renamed)))
    assert data.alternatives == labels == travel_data(renamed).alternatives
    assert data.tasks[0] == "00001"


@pytest.mark.parametrize("first", [2**60, 10**25])
def test_long_ids_stay_distinct(first, tmp_path):
    path = write_file(tmp_path, f"id,x\n{first},1\n{first + 1},2\n,3\n")
    assert len(jc.Observations(path).get_labels("id").list_present_levels()) == 2


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a,x\n1,1.234\n2,5\n", {}, [1.234, 5]),
        ("a;x\n1;1.234\n2;0.5\n", {}, [1.234, 0.5]),
        ("a;x\n1;1.234\n2;5\n", {"decimal": ","}, [1234, 5]),
        ("a;x\n1;1,234\n2;5\n", {"decimal": ","}, [1.234, 5]),
        ("a;x\n1;1,234\n2;5\n", {"decimal": "."}, [1234, 5]),
        ("a;x\n1;1,23,456\n2;−5e-1\n", {}, [123456, -0.5]),
        ("a;x\n1;+2,5\n2;NA\n3;\n4;None\n", {}, [2.5, np.nan, np.nan, np.nan]),
        ("a,x\n1,TRUE\n2,false\n", {}, [1, 0]),
        ("a,x\n1,007\n2,8\n", {}, [7, 8]),
    ],
)
def test_number_formats_are_parsed(text, options, expected, tmp_path):
    data = jc.Observations(write_file(tmp_path, text), delimiter=text[1], **options)
    np.testing.assert_array_equal(data.get_values("x"), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;x\n1;5\n2;1.234\n", r"'1.234' in line 3 .* decimal="),
        ('a,x\n1,5\n\n2,"1,234"\n', r"'1,234' in line 4 .* decimal="),
        ("a;x\n1;1.234\n2;1,5\n3;2.5\n", r"'1.234' in line 2 .* decimal="),
        (
            "Title\n\na,b,x\n1,1,5\n\n2,1,6\n3,1,free\n",
            r"numbers but has 'free' in line 7 of trips",
        ),
        ("a;x\n1;1,5\n2;2,5\n3;free\n", r"'free' in line 4"),
        ("a,x\n1,$5\n2,$6\n", r"'\$5' in line 2"),
        ("a,x\n1,5\n2,6,5\n3,7\n", r"header has 2 cells and line 3 .* has 3"),
        ("a,b,x\n1,1,5\n2,1,6\n3,1", r"line 4 .* has 2"),
        ('a,x\n1,5\n2,"6\n3,7\n', r"quotation mark in line 3"),
        ("x,x\n1,2\n", "Several columns are named 'x'"),
        ("a,x\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_refusals_name_the_line_and_the_cause(text, message, tmp_path):
    with pytest.raises(jc.ChoiceError, match=message):
        jc.Observations(
            write_file(tmp_path, text), delimiter=";" if ";" in text else None
        ).get_values("x")


def test_missing_outcome_is_not_an_alternative(tmp_path):
    path = write_file(tmp_path, "Title\ny,a,b\n1,0,0\n2,0,0\nNA,0,0\n")
    with pytest.raises(jc.ChoiceError, match=r"'y' is missing in 1 task \(2; see line 5"):
        jc.ChoiceData.from_wide(path, choice="y")
    assert jc.ChoiceData.from_wide(path, choice="y", missing="drop").alternatives == (1, 2)


def test_sheet_selection(tmp_path):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Notes": ["Read me"]}).to_excel(book, sheet_name="Notes", index=False)
        pd.DataFrame({"a": 1, "x": [1, 2, "free"]}).to_excel(book, sheet_name="Old", index=False)
        pd.DataFrame({"a": 1, "x": [1.234, "2,5"]}).to_excel(book, sheet_name="New", index=False)
    assert jc.Observations(path, sheet="New").get_values("x").tolist() == [1.234, 2.5]
    with pytest.raises(jc.ChoiceError, match=r"row 4 of book.xlsx, sheet 'Old'"):
        jc.Observations(path).get_values("x")
    with pytest.raises(jc.ChoiceError, match="Did you mean 'New'"):
        jc.Observations(path, sheet="new")


def test_paths_and_file_keywords(frame, tmp_path):
    path = write_file(tmp_path, format_csv(frame))
    for table, options, message in [
        (tmp_path / "trip*.csv", {}, "no file .* Did you mean 'trips.csv'"),
        (tmp_path, {}, "Cannot open"),
        (path, {"sheet": "A"}, "`sheet` has no meaning"),
        (path, {"encoding": "klingon"}, "not known"),
        (frame, {"decimal": ","}, "`decimal` has no meaning"),
    ]:
        with pytest.raises(jc.ChoiceError, match=message):
            travel_data(table, **options)


def test_only_the_columns_used_are_read_in_few_scans(frame, tmp_path, monkeypatch):
    from jaxchoice.io.delimited import TextSource

    scans = []
    read = TextSource.read_columns
    monkeypatch.setattr(
        TextSource, "read_columns", lambda self, x: scans.append(x) or read(self, x)
    )
    MODEL.bind(travel_data(write_file(tmp_path, format_csv(frame)), weight="psize"))
    assert [sorted(frame.columns[x]) for x in scans] == [
        ["choice", "individual", "mode", "psize"],
        ["invc", "invt", "ttme"],
    ]


@pytest.mark.parametrize("invalid_cell", ["-", "?", "1.5-"])
def test_numbers_among_placeholders_are_not_a_category(invalid_cell, frame, tmp_path):
    fares = frame.assign(
        fare=np.resize([invalid_cell, invalid_cell, invalid_cell, "1.5", "4"], len(frame))
    )
    with pytest.raises(jc.ChoiceError, match="'fare' should hold numbers"):
        jc.Logit("fare").fit(travel_data(write_file(tmp_path, format_csv(fares))))


@pytest.mark.parametrize(
    ("last_cell", "expected"),
    [
        ("NA", np.nan),
        ("", np.nan),
        (" 2.5 ", 2.5),
        ("−2.5", -2.5),
        ('"1,234.5"', 1234.5),
        ("1e-3", 1e-3),
    ],
)
def test_decimals_are_exact_with_an_irregular_last_cell(last_cell, expected, tmp_path):
    values = np.random.default_rng(0).normal(size=300)
    text = "".join(f"{k},{x}\n" for k, x in enumerate([*values, last_cell]))
    actual = jc.Observations(write_file(tmp_path, "id,x\n" + text)).get_numbers("x")
    np.testing.assert_array_equal(actual, [*values, expected])


@pytest.mark.parametrize("last_cell", ["007", "1.10", "12345678901234567891"])
def test_ids_stay_distinct_when_only_the_last_is_ambiguous(last_cell, tmp_path):
    ids = [*map(str, range(300)), "1.1", "12345678901234567890", last_cell]
    ids = ids if len(last_cell) > 4 else [x for x in ids if len(x) < 5]
    data = jc.Observations(write_file(tmp_path, "id,x\n" + "".join(f"{x},1\n" for x in ids)))
    assert len(data.get_labels("id").list_present_levels()) == len(ids)


@pytest.mark.parametrize("gap", ["NA", "NaN", "nan"])
def test_large_integers_stay_exact_with_a_missing_value(gap, tmp_path):
    ids = [str(10**17 + k) for k in range(300)]
    path = write_file(tmp_path, "\n".join(["id,y", *(f"{x},1" for x in [*ids, gap])]).encode())
    assert len(jc.Observations(path).get_labels("id").list_present_levels()) == 300


def test_scale_of_signs_is_a_category(frame, tmp_path):
    signs = frame.assign(sign=np.resize(["-", "0", "+", "+", "-"], len(frame)))
    assert (
        len(jc.Logit("sign | 0").fit(travel_data(write_file(tmp_path, format_csv(signs)))).params)
        == 2
    )


def test_times_compare_across_daylight_saving():
    times = pd.DataFrame({"at": ["2020-03-28T23:30:00+01:00", "2020-03-30T00:30:00+02:00"]})
    assert len(jc.Observations(times).where("at >= '2020-03-30'")) == 1


def test_hidden_sheet_is_skipped_unless_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as writer:
        pd.DataFrame({"a": 1, "x": [1, 2]}).to_excel(writer, sheet_name="pilot", index=False)
        pd.DataFrame({"a": 1, "x": [3, 4, 5]}).to_excel(writer, sheet_name="final", index=False)
        writer.book.active = 1
        writer.book["pilot"].sheet_state = "hidden"
    assert jc.Observations(path).get_values("x").tolist() == [3, 4, 5]
    assert jc.Observations(path, sheet="pilot").get_values("x").tolist() == [1, 2]


def test_merged_task_ids_fill_their_rows(frame, clean, tmp_path):
    frame.set_index(["individual", "mode"]).to_excel(path := tmp_path / "merged.xlsx")
    assert_same_fit(MODEL.fit(travel_data(path)), clean)


def test_invalid_byte_in_utf8_is_refused_by_line(tmp_path):
    path = write_file(tmp_path, "city,note\nKöln,a\nBonn,b\n".encode() + b"Essen,\x92\n")
    with pytest.raises(jc.ChoiceError, match=r"Line 4 .* not utf-8.*encoding="):
        jc.Observations(path)


@pytest.mark.parametrize("label", ["très", "København", "don’t", "€", "„Gruß“ für Köln"])
def test_windows_1252_labels_are_decoded(label, tmp_path):
    path = write_file(tmp_path, f"id,x\n1,{label}\n2,a\n".encode("cp1252"))
    with pytest.warns(jc.ChoiceWarning, match="Western European"):
        assert label in jc.Observations(path).get_labels("x").list_present_levels()


@pytest.mark.parametrize("name", ["survey.csv", "survey.tsv", "survey.xlsx"])
def test_qualtrics_metadata_rows_are_skipped(name, tmp_path):
    rows = [["Response ID", "Price,\nin euros"], ["R_1", 2.5], ["R_2", 4]]
    if name != "survey.xlsx":
        rows.insert(1, ['{"ImportId":"_recordId"}', '{"ImportId":"QID1"}'])
    survey = pd.DataFrame(rows, columns=["ResponseId", "Q1"])
    path = tmp_path / name
    if name == "survey.xlsx":
        survey.to_excel(path, index=False)
    elif name == "survey.tsv":
        survey.to_csv(path, index=False, sep="\t", encoding="utf-16")
    else:
        survey.to_csv(path, index=False)
    assert jc.Observations(path).get_values("Q1").tolist() == [2.5, 4]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1,5\n2,6\n", {"column_names": ["id", "x"]}),
        ("a,b\n1,5\n2,6\n", {"column_names": ["id", "x"], "skip_rows": 1}),
        ("group,group\nid,x\n1,5\n2,6\n", {"skip_rows": 1}),
        ("id,x\n,EUR\n1,5\n2,6\nTotal,11\n", {"skip_rows": [2, 5]}),
        ("id,x\nShell,5\nTotal,6\n", {"skip_rows": 0}),
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_column_names_and_skip_rows(text, options, suffix, tmp_path):
    path = write_file(tmp_path, text, f"table.{suffix}")
    if suffix == "xlsx":
        cells = pd.DataFrame([line.split(",") for line in text.split()])
        cells.to_excel(path, index=False, header=False)
    assert jc.Observations(path, **options).get_values("x").tolist() == [5, 6]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1,bus,5\n1,car,6\n2,bus,7\n", {}, "no header.*column_names="),
        ("a,b\n1,5\n2,6\n", {"column_names": ["id", "x"]}, "skip_rows=1"),
        ("id,b\n1,5\n", {"column_names": ["id", "x"]}, "skip_rows=1"),
        ("id,x\n1,5\n2,6\nTotal,11\n", {}, r"skip_rows=\[4\]"),
        ("id,x\n1,5,5\n2,6,5\n3,7,5\n", {}, "header has 2 cells"),
        ("id,x\n,EUR\n1,5\n2,6\n", {}, r"units.*skip_rows=\[2\]"),
        ("id,x\n1,5\n", {"skip_rows": [0]}, "at least 1"),
        ("id,x\n1,5\n", {"skip_rows": 10**12}, "no rows"),
    ],
)
def test_ambiguous_layout_is_refused(text, options, message, tmp_path):
    with pytest.raises(jc.ChoiceError, match=message):
        jc.Observations(write_file(tmp_path, text), **options)


def test_exact_letter_case_takes_precedence(tmp_path):
    data = jc.Observations(write_file(tmp_path, "Ab,AB,COST\n1,2,3\n4,5,6\n"))
    assert data.get_values("AB").tolist() == [2, 5]
    assert data.assign(COST="2*cost").get_values("cost").tolist() == [6, 12]
    with pytest.raises(jc.ChoiceError, match="no column 'ab'"):
        data.get_values("ab")


def assert_labelled_rating(path):
    data = jc.Observations(path, missing="drop")
    assert data.get_labels("rating").list_present_levels() == ["low", "high"]
    assert len(data.where("rating == 'high'")) == 2
    np.testing.assert_array_equal(data.get_numbers("rating"), [1, 5, 5, np.nan])


def test_spss_value_labels_and_user_missing_values(tmp_path):
    write_with_pyreadstat(
        "sav",
        pd.DataFrame({"rating": [1.0, 5, 5, 99]}),
        path := tmp_path / "survey.sav",
        variable_value_labels={"rating": {1: "low", 5: "high", 99: "refused"}},
        missing_ranges={"rating": [99]},
    )
    assert_labelled_rating(path)


def encode_r_vector(values, **attributes):
    """Serialize a vector in R's XDR format; a dict is a named vector, or a list if of bytes."""
    if isinstance(values, dict):
        attributes["names"] = encode_r_vector(list(values))
        values = list(values.values())
    if isinstance(values[0], str):
        type_code = 16
        body = b"".join(struct.pack(">ii", 0x8009, len(x)) + x.encode() for x in values)
    elif isinstance(values[0], bytes):
        type_code = 19
        body = b"".join(values)
    else:
        type_code = 14
        body = np.asarray(values, ">f8").tobytes()
    for name, value in attributes.items():
        body += struct.pack(">iiii", 0x402, 1, 0x8009, len(name)) + name.encode() + value
    format_flags = type_code | 0x200 * bool(attributes) | 0x100 * ("class" in attributes)
    return (
        struct.pack(">ii", format_flags, len(values))
        + body
        + struct.pack(">i", 254) * bool(attributes)
    )


def test_r_tibble_with_labelled_date_and_integer64_columns(tmp_path):
    def encode_classed(values, *classes, **attributes):
        return encode_r_vector(values, **attributes, **{"class": encode_r_vector(classes)})

    columns = {
        "rating": encode_classed(
            [1, 5, 5, 99],
            "haven_labelled_spss",
            "haven_labelled",
            labels=encode_r_vector({"low": 1, "high": 5, "refused": 99}),
            na_values=encode_r_vector([99]),
        ),
        "day": encode_classed([0, 1, 2, 3], "Date"),
        "time": encode_classed([0, 1, 2, 86400], "POSIXct", "POSIXt"),
        "id": encode_classed((2**60 + np.arange(4)).view(float), "integer64"),
    }
    header = b"X\n" + struct.pack(">iii", 2, 0x40000, 0x20300)
    path = write_file(
        tmp_path, header + encode_classed(columns, "tbl_df", "data.frame"), "survey.rds"
    )
    assert_labelled_rating(path)
    data = jc.Observations(path)
    assert len(data.where("day >= '1970-01-03'")) == 2
    assert len(data.where("time >= '1970-01-02'")) == 1
    assert data.get_labels("id").list_present_levels() == [2**60 + k for k in range(4)]


def test_r_workspace_with_several_frames_needs_a_name(tmp_path):
    final = pd.DataFrame({"x": pd.array([3, None], "Int32"), "y": pd.Categorical(["a", None])})
    frames = {"pilot": pd.DataFrame({"x": [1.0]}), "final": final}
    pytest.importorskip("rdata").write_rda(path := tmp_path / "survey.rda", frames)
    with pytest.raises(jc.ChoiceError, match=r"'pilot', 'final'.*sheet="):
        jc.Observations(path)
    data = jc.Observations(path, sheet="final")
    np.testing.assert_array_equal(data.get_values("x"), [3, np.nan])
    assert data.get_labels("y").codes.tolist() == [0, -1]


def test_unlabelled_row_of_sums_is_refused(tmp_path):
    path = write_file(tmp_path, format_csv(pd.DataFrame({"a": 1, "x": [*range(1, 13), 78]})))
    with pytest.raises(jc.ChoiceError, match=r"sum of the other rows in 'x'.*skip_rows=\[14\]"):
        jc.Observations(path).get_values("x")
    assert jc.Observations(path, skip_rows=[14]).get_values("x").sum() == 78
    assert jc.Observations(path, skip_rows=0).get_values("x").sum() == 156


def test_header_case_does_not_change_the_columns_used(frame, tmp_path):
    data = travel_data(write_file(tmp_path, format_csv(frame.rename(columns=str.upper))))
    assert sorted(MODEL.list_used_columns(data)) == ["invc", "invt", "ttme"]


@pytest.mark.parametrize("skip_rows", ["2", "1,2", "[1,2]"])
def test_file_keywords_on_the_command_line(skip_rows, tmp_path, capsys):
    from jaxchoice.cli import main

    path = write_file(tmp_path, "a,b\nc,d\n1,5\n2,7\n3,6\n4,9\n")
    options = ["--column-names", "price,sales", "--skip-rows", skip_rows]
    main(["fit", str(path), "--model", "linear", "--formula", "sales ~ price", *options])
    assert "1.10" in capsys.readouterr().out


@pytest.mark.parametrize(
    "text",
    [
        '"city" "x" "y"\n"1" "Paris, TX" 0.25 1\n"2" "Rome, GA" 1.5 2\n"3" "Rome, NY" 2.5 3\n',
        '"city" "x" "y"\n"Paris, TX" 0.25 1\n"Rome, GA" 1.5 2\n"Rome, NY" 2.5 3\n',
        '"z" "x" "y"\n"1" 0,5 0,25 1\n"2" 0,7 1,5 2\n"3" 0,9 2,5 3\n',
        "x,z,y\n0,25;3,41;1\n1,5;2,7;2\n2,5;1,1;3\n",
        "x,z,y\n0.25,a;b;c,1\n1.5,a;b;d,2\n2.5,b;c;d,3\n",
    ],
)
def test_commas_inside_cells_are_not_the_delimiter(text, tmp_path):
    data = jc.Observations(write_file(tmp_path, text))
    assert data.get_values("x").tolist() == [0.25, 1.5, 2.5]
    assert data.get_values("y").tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ("ResponseID,Which?\n{'ImportId': 'responseId'},{'ImportId': 'QID1'}\n", ("bus", "car")),
        ("Beantwortungs-ID,Welches?\n", ("bus", "car")),
        ("NA,rail\n", ("bus", "car", "rail")),
    ],
)
def test_legacy_and_translated_qualtrics_rows_are_skipped(metadata, expected, tmp_path):
    path = write_file(tmp_path, f"ResponseID,Q1\n{metadata}R_1,bus\nR_2,car\n")
    assert jc.ChoiceData.from_wide(path, choice="Q1").alternatives == expected


@pytest.mark.parametrize("prefix", ["", "\ufeff"])
def test_repeated_header_is_refused_by_line(prefix, tmp_path):
    path = write_file(tmp_path, f"mode,x\nbus,1\ncar,2\n{prefix}mode,x\nbus,3\n")
    with pytest.raises(jc.ChoiceError, match=r"repeated in line 4 .*skip_rows=\[4\]"):
        jc.ChoiceData.from_wide(path, choice="mode")
    assert jc.ChoiceData.from_wide(path, choice="mode", skip_rows=[4]).alternatives == (
        "bus",
        "car",
    )


def test_utf8_with_more_invalid_bytes_than_accents_is_refused(tmp_path):
    path = write_file(tmp_path, "city,note\nKöln,a\n".encode() + b"Essen,it\x92s\n" * 5)
    with pytest.raises(jc.ChoiceError, match=r"Line 3 .* not utf-8"):
        jc.Observations(path)
