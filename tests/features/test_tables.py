"""From a raw table to a model that reads raw tables."""

import datetime

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ssljax
from ssljax import Data
from ssljax._linalg.matrix import to_dense

ROWS = range(40)
START = datetime.date(2024, 1, 1)
TABLE = {
    "customer": [f"C-{row:04}" for row in ROWS],
    "row": list(ROWS),
    "age": [None if row == 3 else 20 + 30 * (row % 2) + row % 7 for row in ROWS],
    "spend": [" " if row == 5 else f"{row * 1.5:.2f}" for row in ROWS],
    "plan": [None if row == 7 else ["basic", "Gold", "team"][row % 3] for row in ROWS],
    "active": [None if row == 9 else row % 4 < 2 for row in ROWS],
    "joined": [
        None if row == 11 else START + datetime.timedelta(9 * row) for row in ROWS
    ],
    "country": ["NZ"] * 40,
    "fax": [None] * 40,
    "label": [["stays", "leaves"][row % 2] if row < 30 else None for row in ROWS],
}
NOTES = [
    f"{['happy with the', 'angry about the'][row % 2]} order {row}" for row in ROWS
]
DATA = Data.from_table(TABLE, "label")
TRUTH = ["stays", "leaves"] * 20


def read(values, **keywords):
    """How a column beside a plain one is read, and its first column of x."""
    size = len(values)
    table = {"c": values, "other": np.arange(size) % 3 + 0.5}
    data = Data.from_table(table, np.arange(size) % 2, **keywords)
    return data.encoder.readers[0].describe(), np.asarray(to_dense(data.x))[:, 0]


def test_the_report_says_how_each_column_was_read():
    assert str(DATA).splitlines()[1:] == [
        "  customer  left out: it looks like an id",
        "  row       left out: it looks like an id",
        "  age       number, with missing cells",
        "  spend     number, with missing cells",
        "  plan      category of 3 values, and missing cells",
        "  active    category of 2 values, and missing cells",
        "  joined    date, with missing cells",
        "  country   left out: it is constant",
        "  fax       left out: it is empty",
    ]
    first = dict(zip(DATA.feature_names, DATA.x[0].tolist(), strict=True))
    assert {name for name, value in first.items() if value == 1} == {
        "plan=basic",
        "active=true",
        "joined weekday=1",
        "joined month=1",
    }
    kinds = {b.name: b.kind for b in DATA.blocks[::-1]}
    assert (kinds["age"], kinds["plan"]) == ("numbers", "categories")


def as_text(table):
    return {n: ["" if v is None else str(v) for v in c] for n, c in table.items()}


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame,
        lambda table: pd.DataFrame(table).convert_dtypes(),
        lambda table: pd.DataFrame(table).astype(
            {"joined": "M8[ns]", "plan": "category"}
        ),
        pl.DataFrame,
        pl.LazyFrame,
        pa.table,
        as_text,
        lambda table: pa.table(table).to_pylist(),
    ],
)
def test_every_kind_of_frame_gives_the_same_rows(frame):
    data = Data.from_table(frame(TABLE), label="label")
    np.testing.assert_array_equal(data.x, DATA.x)
    np.testing.assert_array_equal(data.targets, DATA.targets)
    np.testing.assert_array_equal(DATA.encoder.encode(frame(TABLE)), DATA.x)


@pytest.mark.parametrize(
    "typed",
    [
        ["1,234.5", "-20", "3", "N/A"],
        ["1.234,5", "-20,0", "3", "-"],
        ["$1 234.50", "($20)", " $3 ", "?"],
        ["1234.5%", "−20%", "３%", "inf"],
    ],
)
def test_numbers_as_people_type_them(typed):
    np.testing.assert_allclose(read(typed)[1], read([1234.5, -20, 3, None])[1])


@pytest.mark.parametrize("style", ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y"])
def test_dates_as_people_type_them(style):
    days = [START + datetime.timedelta(13 * row) for row in range(6)]
    np.testing.assert_allclose(
        read([d.strftime(style) for d in days])[1], read(days)[1]
    )


def test_dates_that_fit_two_orders_are_not_guessed_in_silence():
    typed = ["01/02/2024", "02/01/2024", "03/01/2024"]
    with pytest.raises(ValueError, match="day could come first or second"):
        read(typed)
    assert read(typed, kinds={"c": "%d/%m/%Y"})[1].argmax() == 0
    assert read(typed, kinds={"c": "%m/%d/%Y"})[1].argmax() == 2


def test_neither_an_offset_nor_a_wild_value_hides_the_rest():
    values = np.arange(40) % 4 * 10.0
    np.testing.assert_allclose(read(1.7e9 + values)[1], read(values)[1])
    assert np.ptp(read(np.append(values, 1e300))[1][:-1]) > 2


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([10**18 + 7 * row for row in ROWS], "id"),
        ([f"{7 * row:05}" for row in ROWS], "id"),
        ([7 * row + row % 3 for row in ROWS], "number"),
        ([*map(str, np.arange(36) / 2), *["unknown"] * 4], "such as 'unknown'"),
        ([*["unknown"] * 50, *map(str, np.arange(40) / 2)], "such as 'unknown'"),
        ([*map(str, np.arange(40) / 2), *["ask", "#DIV/0!"] * 4], "such as 'ask'"),
        (["0,125", "0,250", "1", "0,500"], "decimal comma"),
        (["1", "2", "3", "more"] * 10, "category"),
        ([f"{row}A" for row in ROWS] * 2, "category"),
        ([f"{row}%" for row in ROWS], "number in %"),
        ([f"{row % 24}:{row:02}" for row in ROWS], "number of seconds"),
        (pd.Categorical([1, 2] * 20), "number"),
        (NOTES, "text"),
        (["天气很好"[: 1 + row % 4] + chr(0x4E00 + row) * 3 for row in ROWS], "text"),
        ([[row] for row in ROWS], "nested"),
    ],
)
def test_kinds_are_told_apart(values, kind):
    assert kind in read(values)[0]


def test_the_user_overrules_a_kind():
    kinds = {"row": "number", "age": "category", "plan": "ignore", "customer": "text"}
    lines = str(Data.from_table(TABLE, "label", kinds=kinds)).splitlines()
    assert [lines[n].split()[1].strip(",") for n in (1, 2, 3, 5)] == [
        "text",
        "number",
        "category",
        "left",
    ]
    for kinds, message in [
        ({"agee": "number"}, "Did you mean 'age'"),
        ({"age": "integer"}, "Choose one of"),
        ({"plan": "number"}, "cannot be read as 'number': it holds 'basic'"),
    ]:
        with pytest.raises(ValueError, match=message):
            Data.from_table(TABLE, "label", kinds=kinds)
    with pytest.raises(ValueError, match="Did you mean 'label'"):
        Data.from_table(TABLE, "lable")


def test_later_tables_are_matched_by_name():
    model = ssljax.LogisticRegression().fit(DATA).model
    frame = pd.DataFrame(TABLE).iloc[:, ::-1].drop(columns=["label", "customer"])
    with pytest.warns(UserWarning, match="'plan'"):
        predicted = model.predict(frame.assign(extra="x", plan="unseen"))
    assert np.flatnonzero(predicted != TRUTH).tolist() == [3]  # It has no age.
    with pytest.raises(ValueError, match="no column 'age'"):
        model.predict(frame.drop(columns="age"))
    with pytest.raises(ValueError, match="'spend' holds 'lots', which is no number"):
        model.predict(frame.assign(spend="lots"))
    by_row = jax.vmap(lambda row: model.predict_proba(row[None])[0])(DATA.x)
    np.testing.assert_allclose(by_row, model.predict_proba(frame), atol=1e-6)


def test_raw_numbers_in_an_array_are_not_taken_for_encoded_ones():
    data = Data.from_table({"a": [0.5, 9.5], "y": [0, 1]}, "y")
    for rows in np.array([[9.5]]), [[9.5]]:
        with pytest.raises(ValueError, match="raw values or encoded ones"):
            data.encoder.encode(rows)
    assert data.encoder.encode(ssljax.as_matrix([[9.5]])).tolist() == [[9.5]]


@pytest.mark.parametrize("notes", [{}, {"note": NOTES}], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    "learner",
    [
        ssljax.NaiveBayes(),
        ssljax.LogisticRegression(),
        ssljax.GaussianNaiveBayes(variance_floor=0.1),
    ],
    ids=lambda learner: learner.preferred_form,
)
def test_each_learner_gets_a_form_that_suits_it(learner, notes, tmp_path):
    table = {n: TABLE[n] for n in ("age", "plan", "label")} | notes
    ssljax.save(tmp_path / "model", learner.fit(Data.from_table(table, "label")).model)
    predicted = ssljax.load(tmp_path / "model").predict(pl.DataFrame(table))
    assert np.mean(predicted == TRUTH) >= 0.9


def test_two_domains_of_raw_tables():
    frame = pd.DataFrame(TABLE)
    target = frame[30:].drop(columns="label").iloc[:, ::-1]
    data = Data.from_domains(source=frame[:30], labels="label", target=target)
    np.testing.assert_array_equal(data.x, DATA.x)
    assert data.is_target.sum() == 10


def test_a_point_that_may_separate_thousands_is_not_guessed_in_silence():
    typed, meant = ["950", "1.200", "12.000", "40"], [950, 1200, 12000, 40]
    with pytest.raises(ValueError, match="could be a fraction or thousands"):
        read(typed)
    for kind, values in ("decimal-comma", meant), ("number", [950, 1.2, 12, 40]):
        np.testing.assert_allclose(read(typed, kinds={"c": kind})[1], read(values)[1])


def test_dates_as_programs_store_them():
    days = [START + datetime.timedelta(13 * row) for row in range(6)]
    for stored, kinds in [
        (np.array(days, "M8[ns]"), {}),
        ([f"{day} 00:00:00 UTC" for day in days], {}),
        ([int(f"{day:%Y%m%d}") for day in days], {"c": "%Y%m%d"}),
    ]:
        np.testing.assert_allclose(read(stored, kinds=kinds)[1], read(days)[1])
    with pytest.raises(ValueError, match="cannot be read as"):
        read(["1/2/24 10:11", "2/2/24 10:11"], kinds={"c": "%d/%m/%y %H:%m"})


@pytest.mark.parametrize("frame", [pd.DataFrame(TABLE), pl.DataFrame(TABLE)])
def test_labels_given_as_a_series_are_not_learned_from_their_column(frame):
    np.testing.assert_array_equal(Data.from_table(frame, frame["label"]).x, DATA.x)
    source, target = frame[:30], frame[30:]
    data = Data.from_domains(source=source, labels=source["label"], target=target)
    np.testing.assert_array_equal(data.x, DATA.x)


@pytest.mark.parametrize("name", ["age", "plan"])
def test_a_later_nested_cell_is_refused_by_its_column(name):
    with pytest.raises(TypeError, match=f"Column '{name}' holds lists"):
        DATA.encoder.encode(TABLE | {name: [[1]] * 40})
