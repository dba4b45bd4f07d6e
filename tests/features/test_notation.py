"""A column is understood once: at the fit, and then each cell is read by itself."""

import dataclasses
import datetime
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ssljax
from ssljax import Data
from ssljax.features.cells import Cells
from ssljax.features.dates import DateFormat
from ssljax.features.encoder import RawEncoder, Reading
from ssljax.features.numbers import NumberFormat

PERCENTS = [f"{n}%" for n in range(1, 41)]
FRACTIONS = [n / 100 for n in range(1, 41)]
AMOUNTS = [f"{125 * n:,}" for n in range(1, 41)]
DAYS = [datetime.date(2024, 1, 2) + datetime.timedelta(9 * n) for n in range(39)]
DAY_FIRST = [f"{day:%d/%m/%Y}" for day in DAYS]
NOON = datetime.datetime(2024, 3, 12, 12, tzinfo=datetime.UTC).timestamp()


def fitted(cells, kind=None):
    reading = Reading(kinds={"c": kind} if kind else {})
    return RawEncoder.fit({"c": Cells(list(cells))}, reading, is_table=True)[0]


def values(encoder, cells):
    """The numbers that an encoder takes these cells for."""
    reader = encoder.readers[0]
    return reader.format.read(cells, "c")


def encoded(encoder, cells):
    return encoder.encode({"c": cells})


def predicted(cells, labels, later, **keywords):
    data = Data.from_table({"c": cells}, labels, **keywords)
    return ssljax.LogisticRegression().fit(data).model.predict({"c": later}).tolist()


@pytest.mark.parametrize(
    ("training", "later", "meant"),
    [
        (PERCENTS, [0.05, "0.12", "35 %", 0], [0.05, 0.12, 0.35, 0]),
        (PERCENTS * 2, ["0,05", "12,5%"], [0.05, 0.125]),
        (FRACTIONS * 2, ["5%", "12%", "35%"], [0.05, 0.12, 0.35]),
        ([*FRACTIONS, "1%"], ["5%", 0.05], [0.05, 0.05]),
        ([*range(1, 41)] * 2, ["5%", 5], [5, 5]),
        ([*PERCENTS, "20"], ["5%", 5], [5, 5]),
        (AMOUNTS, ["4,500", "$4500"], [4500, 4500]),
        (AMOUNTS, ["2,5", "1.234,5", "1 200", "1'200"], [2.5, 1234.5, 1200, 1200]),
        (["0,125", "1,250", "2,375", "3,500"], ["4,500"], [4.5]),
        (["2,5", "0,25", "1,375"], ["4,500"], [4.5]),
        (["1.200,50", "950,00"], ["1.200", 1.2], [1200, 1.2]),
        ([0.125, 1.375, 2.5], ["1,375", "2,5"], [1.375, 2.5]),
        ([5.25, 950.75], ["1,200", "1.200"], [1200, 1.2]),
        ([f"${n}" for n in range(1, 41)], ["$3", 3, "-$3", "($3)"], [3, 3, -3, -3]),
        ([f"{n} kg" for n in range(1, 41)], ["2,5kg", 3], [2.5, 3]),
        ([f"{n} kg" for n in range(30)] + ["5 Kg", "2ish"], ["3 KG", "4 kgs"], [3, 4]),
        (["$5 million", "$1.2 billion"], ["$300k"], [3e5]),
        (["0", "1.234", "2.345"], ["1.234"], [1.234]),
        (["1 day", *(f"{n} days" for n in range(2, 41))], ["1 day"], [1]),
        ([*range(100, 900, 20), "2k", "1.5K"], ["2k", "1.2M", 200], [2e3, 1.2e6, 200]),
        (
            ["$5k", "$1.2M", "$300"],
            ["$2bn", "($5k)", "USD 7", "$ -"],
            [2e9, -5e3, 7, 0],
        ),
        (["EUR 3,50", "4,50 €"], ["2,5 EUR", "3,50-", "–2"], [2.5, -3.5, -2]),
        (
            [f"{n} kg" for n in range(30)] + ["5 g"],
            ["500 g", "1 lb"],
            [0.5, 0.45359237],
        ),
        ([f"{n}m" for n in range(30)] + ["2h"], ["90m", "1h 30m"], [1.5, 1.5]),
        ([f"{n}m" for n in range(30)] + ["2km"], ["500m"], [0.5]),
        ([datetime.timedelta(1), datetime.timedelta(2)], ["1 days 00:01:00"], [86_460]),
        ([datetime.time(9), datetime.time(15)], ["3:05 PM", "0:01:30"], [54300, 90]),
    ],
)
def test_equal_numbers_written_in_other_ways_are_equal(training, later, meant):
    encoder = fitted(training)
    assert values(encoder, later) == pytest.approx(meant)
    assert [values(encoder, [cell])[0] for cell in later] == pytest.approx(meant)


def test_percentages_and_fractions_give_the_same_rows():
    typed, stored = fitted(PERCENTS), fitted(FRACTIONS)
    expected = encoded(stored, FRACTIONS)
    for encoder, rows in itertools.product(
        (typed, stored), ({"c": PERCENTS}, pd.DataFrame({"c": FRACTIONS}))
    ):
        np.testing.assert_array_equal(encoder.encode(rows), expected)


@pytest.mark.parametrize(
    ("training", "later", "message"),
    [
        (PERCENTS, [12], "could be 12% or 1200%. Add the sign"),
        ([f"{n}%" for n in range(100)], [2], "could be 2% or 200%"),
        (PERCENTS, [1], "could be 1% or 100%"),
        (PERCENTS, np.array([0.1, 12.0]), "could be 12% or 1200%"),
        ([0.5, 1.5, 3.0], ["150%"], "could be 150 or 1.5"),
        (AMOUNTS, ["4,500", "2,5"], "'2,5', whose marks .* '4,500' could mean two"),
        (["2,5", "3,5"], ["1,375", "2.5"], "could mean two things"),
        ([125, 250, 5000], ["1.200"], "'decimal-comma'} for thousands"),
        (["$5", "$7"], ["€5"], r"'€5', which is no number in \$"),
        ([f"{n} kg" for n in range(1, 41)], ["5 cm"], "no number in kg"),
        (AMOUNTS, ["lots"], "Correct that cell, or leave it empty"),
        (AMOUNTS, [DAYS[0]], "which is no number"),
        (DAY_FIRST, ["03/11/2024", "12/25/2024"], "'03/11/2024' could mean two"),
        (DAY_FIRST, ["31/02/2024"], "which is no date"),
        (DAY_FIRST, [45363], "which is no date"),
        (DAY_FIRST, ["12/03/2024 10:00 IST"], "which is no date"),
        (DAYS, ["03/11/2024", "25/12/2024"], "'%d/%m/%Y'} for day first"),
    ],
)
def test_a_later_cell_that_the_fit_did_not_settle_is_refused(training, later, message):
    with pytest.raises(ValueError, match=message):
        fitted(training).encode(pd.DataFrame({"c": later}))


@pytest.mark.parametrize(
    ("training", "kind", "cell", "meant"),
    [
        ([*AMOUNTS, "12,5"], "number", "1,375", 1375),
        ([*AMOUNTS[7:], "12,5", "7,25", "1250,5"], "number", "1,375", 1375),
        ([*(f"1,{n}1" for n in range(10, 40)), "12,5"], "number", "1,375", 1375),
        (["950", "1.200", "12.000", "40"], "decimal-comma", "1.200", 1200),
        (["950", "1.200", "12.000", "12.5"], "decimal-comma", "1.200", 1200),
        (["1.5", "2,5", "1,375"], "decimal-comma", "1,375", 1.375),
        (["$5", "€7", "9%"], "number", "€7", 7),
        (["01/02/1970", "02/01/1970"], "%m/%d/%Y", "01/02/1970", 86_400),
        (["01/02/70 0:00", "02/01/70 0:00"], "%d/%m/%Y", "02/01/70 0:01", 86_460),
        (["13/01/1970", "01/14/1970", "02/01/1970"], "%d/%m/%Y", "2/1/70", 86_400),
        ([f"24/03/{n}" for n in range(1, 29)][9:], "%y/%m/%d", "70/01/02", 86_400),
    ],
)
def test_what_the_cells_leave_open_is_refused_until_a_kind_settles_it(
    training, kind, cell, meant
):
    with pytest.raises(ValueError, match=r"kinds=\{'c': ") as refusal:
        fitted(training)
    assert repr(kind) in str(refusal.value)
    assert values(fitted(training, kind), [cell]) == [meant]


def test_a_format_settles_later_dates_and_must_suit_the_training_dates():
    encoder = fitted(DAYS, "%m/%d/%Y")
    assert values(encoder, ["03/12/2024 12:00"]) == [NOON]
    with pytest.raises(ValueError, match="have the day first"):
        fitted(DAY_FIRST, "%m/%d/%Y")


@pytest.mark.parametrize(
    "cell",
    [
        "12/Mar/24 12:00 PM",
        "2024/03/12 7:00:00 AM EST",
        "2024/03/12 1:00:00 PM GMT+1",
        "2024-03-12 17:30:00 +0530",
        "2024-03-12 13:00:00.123 +0100 CET",
        "2024-03-12T12:00:00Z",
        "2024-3-12 12:00",
        "20240312T120000Z",
        "2024-03-12 13:00 Europe/Paris",
        "2024-03-12T08:00-04:00[America/New_York]",
        1_710_244_800_000,
        "Tue, 12 Mar 2024 08:30:00 -0330",
        "Tue Mar 12 12:00:00 +0000 2024",
        "Tue Mar 12 2024 13:00:00 GMT+0100 (Central European Standard Time)",
        "Tuesday, March 12th, 2024 at 12:00pm",
        "12/Mar/2024:12:00:00 +0000",
        "12MAR2024:12:00:00",
        "Mar 12, 2024 @ 12:00:00.000",
        "12-MAR-24 12.00.00.000000 PM",
        "2024-03-12_12-00-00",
        "2024:03:12 12:00:00",
        "12:00, 12 March 2024",
        "Mar 12, 2024 7am (EST)",
        "12. März 2024 um 12:00 Uhr",
        "12 de marzo de 2024 12h00",
        "12. 3. 2024, 12:00",
        "2024年3月12日 12:00",
        "Mar 13, 2024 12:00 a.m. +12",
    ],
)
def test_stamps_as_programs_write_them(cell):
    assert DateFormat().read([cell], "c") == [NOON]


@pytest.mark.parametrize(
    "cell", ["1,2,3", "3-1", "May", "1.2.3", "10:30", "45-67-89", "1 Mar 2024 25:00"]
)
def test_what_only_resembles_a_date_is_none(cell):
    assert DateFormat().read([cell], "c") == [None]


@pytest.mark.parametrize(
    "cell", ["1,2,3", "1,23,4", "1_000", "5-10", "1.2.3", "$", "e5"]
)
def test_what_only_resembles_a_number_is_none(cell):
    assert NumberFormat(".", ",").read([cell], "c") == [None]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.datetimes(datetime.datetime(1969, 1, 1), datetime.datetime(2068, 1, 1)),
    st.sampled_from(
        ["%d/%m/%y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%y", "%B %d, %Y", "%d %B %y"]
    ),
    st.sampled_from(["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]),
)
def test_dates_are_read_as_strptime_reads_them(moment, day, time):
    cell = moment.strftime(day + time)
    meant = datetime.datetime.strptime(cell, day + time).replace(tzinfo=datetime.UTC)
    assert DateFormat(day_first="./-").read([cell], "c") == [meant.timestamp()]


@pytest.mark.parametrize("pattern", ["%d/%b/%y %I:%M %p", "%Y/%m/%d %I:%M:%S %p EST"])
def test_stamps_of_other_years_are_told_apart(pattern):
    def stamps(year, count):
        start, step = datetime.datetime(year, 1, 1), datetime.timedelta(27, 5000)
        return [(start + n * step).strftime(pattern) for n in range(count)]

    training, labels = stamps(2011, 40) + stamps(2015, 40), [0] * 40 + [1] * 40
    later = stamps(2008, 40) + stamps(2018, 25)
    assert predicted(training, labels, later) == [0] * 40 + [1] * 25


@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%m/%d/%Y", "%I:%M %p %b %d %Y"])
def test_the_first_days_of_months_show_their_order(pattern):
    days = [datetime.date(2022 + n // 12, 1 + n % 12, 1) for n in range(24)]
    cells = [day.strftime(pattern) for day in days]
    assert values(fitted(cells), cells) == values(fitted(days), days)


def test_the_zone_and_the_century_are_those_of_the_training_cells():
    zoned = fitted(["2024-01-05 10:00 EST", "2024-01-06 11:00 EST"])
    assert values(zoned, ["2024-03-12 07:00", "2024-03-12 12:00Z"]) == [NOON] * 2
    local = fitted(["2024-01-05 10:00 IST", "2024-01-06 11:00 IST"])
    assert values(local, ["2024-03-12 12:00 IST"]) == [NOON]
    with pytest.raises(ValueError, match="times in IST"):
        fitted(["2024-01-05 10:00 IST", "2024-01-06 11:00 EST"])
    births = [f"25/12/{year % 100:02}" for year in range(1940, 2006)]
    assert (np.diff(values(fitted(births), births)) > 0).all()


@pytest.mark.parametrize(
    ("training", "later"),
    [
        (AMOUNTS, ["4,500", "2,5", "2.5", "1.200", "7", "n/a", "#DIV/0!", 4.5]),
        ([*AMOUNTS, "ask"], ["4,500", "ASK", "unknown", None]),
        (DAY_FIRST, ["03/11/2024", "12/25/2024", "25/12/2024", "2024-03-11", ""]),
        ([True, False] * 2, [True, 1, 1.0, "TRUE", "no", "other"]),
    ],
)
def test_a_cell_is_the_same_beside_any_other_or_the_pair_is_refused(training, later):
    encoder, refused = fitted(training), 0
    for pair in itertools.permutations(later, 2):
        alone = np.vstack([encoded(encoder, [cell]) for cell in pair])
        try:
            np.testing.assert_array_equal(encoded(encoder, list(pair)), alone)
        except ValueError:
            refused += 1
    assert refused <= 4


def test_every_stray_of_the_training_data_counts_as_missing_later():
    strays = ["ask", ">9000", "5-10", "see the note in the margin " * 3]
    x = encoded(fitted([*AMOUNTS, *strays]), strays)
    np.testing.assert_array_equal(x, [[0, 1]] * 4)
    encoder = fitted([*AMOUNTS, "ask"])  # As if stored before "5k" was a number.
    reader = dataclasses.replace(encoder.readers[0], strays=("5k",))
    older = dataclasses.replace(encoder, readers=(reader,))
    np.testing.assert_array_equal(encoded(older, ["5k"]), [[0, 1]])


@pytest.mark.parametrize(
    ("separator", "more"), [(",", ["1,2,3"] * 4), (",", []), (";", []), (", ", [])]
)
def test_ticked_boxes_are_codes(separator, more):
    six = [
        cell.replace(",", separator) for cell in ("1", "2", "3", "1,2", "1,3", "2,3")
    ]
    data = Data.from_table({"c": six * 10 + more}, np.arange(60 + len(more)) % 2)
    assert data.feature_names == ["c has 1", "c has 2", "c has 3"]
    later = [*six, f"3{separator}1", 2.0, None]
    expected = [[str(code) in str(cell) for code in (1, 2, 3)] for cell in later]
    np.testing.assert_array_equal(encoded(data.encoder, later), expected)


@pytest.mark.parametrize(
    "cells", [["1,2", "1,3", "2,3"], ["1", "2", "3", "3,1"], ["1", "3", "1,2", "2,3"]]
)
def test_so_are_boxes_in_any_order_or_never_alone(cells):
    assert fitted(cells * 5).feature_names() == ["c has 1", "c has 2", "c has 3"]


@pytest.mark.parametrize(
    "cells", [["02134", "10001", "94110"], ["001", "010"], ["2005-06", "2006-07"]]
)
def test_padded_codes_and_seasons_are_categories(cells):
    assert fitted(cells * 5).readers[0].describe() == f"category of {len(cells)} values"
    assert fitted([f"{7 * n:05}" for n in range(40)] * 2).feature_names() == ["c"]


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3", "4", "5", "1,5", "2,5"] * 5,
        ["1", "1,3", "1,7", "2", "2,3"] * 5,
        ["6,5", "7,2", "7,4"] * 5,
        ["1,0", "1,3", "1,7", "2,0", "2,3"],
        [*map(str, range(1, 41)), "2,7"],
    ],
)
def test_ratings_grades_and_slips_are_not(cells):
    assert fitted(cells).readers[0].describe() == "number, with a decimal comma"


@pytest.mark.parametrize(
    "cell", ["1970-02", "02/1970", "Feb 1970", pd.Period("1970-02")]
)
def test_a_month_is_its_first_day(cell):
    assert DateFormat().read([cell], "c") == [31 * 86_400]


def test_categories_are_equal_as_a_reader_would_take_them():
    def places(training, later):
        return encoded(fitted(training * 3), later).argmax(1).tolist()

    assert places(["3.1", "3.10", "7", "007", "x"], ["3.1", "3.10", "7"]) == [1, 2, 3]
    assert places(["a", "b", None], ["N/A", "NULL", "b\u200b"]) == [0, 0, 2]
    assert places(["EU", "NA"], [None]) == [1]  # As pandas reads NA.


def test_consecutive_measures_are_no_ids():
    table = {"age": range(18, 58), "ticket": range(40)}
    assert Data.from_table(table, np.arange(40) % 2).feature_names == ["age"]


def test_each_of_many_categories_has_its_column():
    outlets = [f"S{n}" for n in range(1200)]
    data = Data.from_table({"c": outlets * 4}, np.arange(4800) % 2)
    x = encoded(data.encoder, outlets)
    assert sorted(x.indices) == list(range(1200))


def test_a_new_category_gets_the_mean_over_the_known_ones():
    branches = [f"A{n}" for n in range(10)] * 20 + ["HQ"] * 200
    table = {"branch": branches, "noise": np.arange(400) % 7}
    data = Data.from_table(table, ["a"] * 200 + ["b"] * 200)
    model = ssljax.LogisticRegression().fit(data).model
    later = {"branch": ["B0", "B1", "B2", None] * 10, "noise": [3] * 40}
    with pytest.warns(UserWarning, match="column 'branch'"):
        proba = model.predict_proba(later)
    known = model.predict_proba(table | {"noise": [3] * 400})
    np.testing.assert_allclose(proba, [known.mean(0)] * 40, atol=1e-3)
    assert proba.max() < 0.52


def test_a_few_lone_values_leave_new_ones_unknown():
    common, lone = [f"A{n}" for n in range(150)] * 2, [f"B{n}" for n in range(150)]
    assert fitted(common + lone[:3]).read({"c": ["new"]})[1].rows.tolist() == [0]
    assert fitted(common * 9 + lone).read({"c": ["new"]})[1] is None


def test_a_row_with_gaps_is_the_same_alone_and_in_any_batch():
    table = {"size": np.arange(40) / 3, "sent": [*DAYS, DAYS[0]], "c": ["x", "y"] * 20}
    data = Data.from_table(table, np.arange(40) // 30)
    model = ssljax.LogisticRegression().fit(data).model
    cells = [1.0, None], [DAYS[3], "n/a"], ["x", "new"]
    rows = [dict(zip(table, row, strict=True)) for row in itertools.product(*cells)]
    alone = np.vstack([model.predict_proba([row]) for row in rows])
    np.testing.assert_allclose(model.predict_proba(rows), alone, atol=1e-6)
    assert model.predict(rows).tolist() == alone.argmax(1).tolist()
    # A row of which nothing is known is not surely of the commoner class.
    assert 0.6 < alone[-1, 0] < 0.9


@pytest.mark.parametrize("later", [["No", "YES"], [0, 1], [0.0, 1.0], [False, True]])
def test_flags_are_the_same_however_they_are_written(later):
    for training in [False, True], ["no", "yes"], ["f", "t"]:
        np.testing.assert_array_equal(encoded(fitted(training), later), np.eye(2))


def test_a_saved_model_keeps_what_was_decided(tmp_path):
    table = {
        "rate": PERCENTS[:39],
        "amount": [*AMOUNTS[:38], "12,5"],
        "sent": [f"{day:%m/%d/%y} 3:05 PM EST" for day in DAYS],
        "ticked": ["1", "2", "1;2"] * 13,
        "open": [True, False, True] * 13,
    }
    data = Data.from_table(table, np.arange(39) % 2, kinds={"amount": "number"})
    ssljax.save(tmp_path / "model", ssljax.LogisticRegression().fit(data).model)
    assert ssljax.load(tmp_path / "model").input_encoder == data.encoder
