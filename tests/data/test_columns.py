"""Columns as people write them: units, dates, ids, codes, stray marks and missing groups."""

import datetime

import numpy as np
import pytest

from dminimax import data
from dminimax.data.partitions import hold_out
from dminimax.errors import DminimaxError


@pytest.fixture
def column(load, write):
    """Reads cells as a table's one feature, and returns their values and the shards."""

    def column(cells, name="a", **options):
        path = write("t.tsv", f"{name}\tlabel\n" + "".join(f"{cell}\t0\n" for cell in cells))
        shards = load(data.table, path=path, test_path=path, **options)
        table, inputs = shards.encoding.standardisation, shards.pooled["test"].inputs
        return inputs[:, 0].astype(float) * table["scale"][0] + table["mean"][0], shards

    return column


@pytest.mark.parametrize(
    ("cells", "values", "unit"),
    [
        (["5.25%", "7 %", "0"], [5.25, 7, 0], "%"),
        (["$1,200.50", "-$3", "($4.00)", "9"], [1200.5, -3, -4, 9], "$"),
        (["1.200,50 €", "3,5€", "?"], [1200.5, 3.5, 602], "€"),
        (["70 kg", "81.5KG"], [70, 81.5], "kg"),
        (["1 day", "36 days"], [1, 36], "day"),
        (["−4 °C", "21°C"], [-4, 21], "°c"),
    ],
)
def test_a_number_with_a_unit_is_a_number(column, cells, values, unit):
    found, shards = column(cells)
    assert found == pytest.approx(values, abs=1e-3)
    assert shards.encoding.standardisation["units"] == {"a": unit}


@pytest.mark.parametrize(
    "cells", [["1st", "2nd", "3rd"], ["A11", "A12"], ["3G", "4G"], ["1.2.10", "1.3.10"]]
)
def test_a_code_with_digits_is_a_category(column, cells):
    assert column(cells)[1].encoding.standardisation["columns"] == {"a": cells}


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d 00:00", "%Y-%m-%dT02:00:00+02:00", "%d.%m.%Y", "%m/%d/%Y"),
        *("%-m/%-d/%y 12:00 AM", "%d-%b-%y", "%-d %B %Y", "%b %-d, %Y", "%A, %B %d, %Y"),
    ],
)
def test_a_date_is_its_number_of_days(column, spelling):
    days = [19724, 19750, 19782, 10000]
    dates = [datetime.date(1970, 1, 1) + datetime.timedelta(day) for day in days]
    assert column([date.strftime(spelling) for date in dates])[0] == pytest.approx(days, abs=0.01)


@pytest.mark.parametrize(("order", "days"), [("day_first", 31), ("month_first", 1)])
def test_dates_that_could_be_either_way_round_follow_the_option(column, order, days):
    assert column(["01/01/1970", "01/02/1970"], dates=order)[0] == pytest.approx(
        [0, days], abs=1e-4
    )


SMALL = [round(1 + n / 7, 2) for n in range(60)]


@pytest.mark.parametrize(
    ("cells", "name", "message"),
    [
        (["01/02/2024", "03/02/2024"], "a", "line 2, column 'a'.*data.dates=day_first"),
        (["13/02/2024", "02/13/2024"], "a", "data.dates=day_first"),
        (["31/02/2024"], "a", "is no date"),
        (["13/02/55"], "a", "either century"),
        ([*["2024-01-05"] * 9, "soon"], "a", "line 11, column 'a': 'soon' is a word among dates"),
        ([f"{n} {('kg', 'lb')[n % 2]}" for n in range(30)], "a", "different units, such as 'kg'"),
        ([*(f"{n}%" for n in range(30)), "0.5"], "a", "different units, such as '%' and none"),
        ([*SMALL, 99999999], "a", r"line 62, column 'a': 99999999 .*data.missing=\[99999999\]"),
        ([*SMALL, *[-200] * 200], "a", r"data.missing=\[-200\].*data.numeric=\[a\]"),
        ([*[0, 1] * 15, -9, -9, 99], "a", r"data.missing=\[-9,99\]"),
        ([*SMALL, 123456.7], "a", "123456.7 lies so far"),
        ([n * n for n in range(30)] * 2, "PatientID", r"data.ignore=\[PatientID\]"),
    ],
)
def test_what_is_ambiguous_is_named_with_the_words_to_add(column, cells, name, message):
    with pytest.raises(DminimaxError, match=message):
        column(cells, name)


def test_numbers_of_rows_are_refused_where_they_give_the_label_away(load, write):
    files = [
        write(
            f"{run}.csv",
            "case,label\n" + "".join(f"{7000 + n},{n // run % 2}\n" for n in range(100)),
        )
        for run in (1, 50)
    ]
    assert "Read 100 rows" in load(data.table, path=files[0]).summary
    with pytest.raises(DminimaxError, match="ids or free text: case"):
        load(data.table, path=files[1])


def test_those_words_work(column):
    found, _ = column([*SMALL, -200, "-200.0", "unknown"], missing=[-200, "unknown"])
    assert found == pytest.approx([*SMALL, *[np.mean(SMALL)] * 3], abs=1e-5)
    assert column([*SMALL, 9999], numeric="a")[0][-1] == pytest.approx(9999)
    assert column(range(100), "id", numeric="id")[0][-1] == pytest.approx(99)


@pytest.mark.parametrize("seed", range(20))
def test_measurements_with_long_tails_are_left_alone(column, seed):
    rng = np.random.default_rng(seed)
    values = np.round(rng.lognormal(5, 1.5, 300) * (rng.random(300) < 0.3))
    assert column(values, "paid")[0] == pytest.approx(values, abs=0.01)


def test_a_few_numbers_below_zero_are_no_code(column):
    assert column([*range(15), *range(15), -10, -10])[0][-1] == pytest.approx(-10)


def test_sites_whose_targets_have_other_currencies_are_refused(load, write):
    files = [write(f"{n}.csv", f"a,label\n1,{sign}5\n") for n, sign in enumerate("$¥")]
    path = files[0].replace("0.csv", "{node}.csv")
    with pytest.raises(DminimaxError, match=r"'label' has the unit '\$' in"):
        load(data.table, data.local(), nodes=2, path=path, task="regression")


def test_a_code_among_the_targets_is_named_and_then_skipped(load, write):
    path = write("t.csv", "a,label\n" + "".join(f"1,{value}\n" for value in [*SMALL, -999]))
    with pytest.raises(DminimaxError, match=r"column 'label': -999 .*data.missing"):
        load(data.table, path=path, task="regression")
    assert "Read 60 rows" in load(data.table, path=path, task="regression", missing=-999).summary


@pytest.mark.parametrize("other", ["70 lb", "2024-01-05"])
def test_files_with_other_units_are_refused(load, write, other):
    files = [
        write(f"{n}.csv", "a,label\n" + f"{cell},0\n" * 5)
        for n, cell in enumerate(["70 kg", other])
    ]
    with pytest.raises(DminimaxError, match=r"'a' has the unit 'kg' in .*0\.csv, but the unit"):
        load(data.table, data.local(), nodes=2, path=files[0].replace("0.csv", "{node}.csv"))


@pytest.mark.parametrize("where", ["test file", "site without a value"])
def test_a_unit_belongs_to_its_column_in_any_letter_case(load, write, where):
    rows = "".join(f"{n},2024-01-{n + 10},{n % 2}\n" for n in range(20))
    files = [write("0.csv", f"a,seen,label\n{rows}"), write("1.csv", f"a,SEEN,label\n{rows}")]
    if where == "test file":
        shards = load(data.table, path=files[0], test_path=files[1])
    else:
        write("0.csv", "a,seen,label\n" + "1,,0\n2,,1\n" * 10)
        shards = load(data.table, data.local(), nodes=2, path=files)
    assert [*shards.encoding.standardisation["units"].values()] == ["date"]


def test_labels_that_differ_by_a_full_stop_are_one_class_and_by_a_sign_two(load, write):
    path = write("t.csv", "a,label\n1,A+\n1,A-\n1,<=9\n1,>9\n")
    test_path = write("u.csv", "a,label\n1,>9.\n1,'A-'\n")
    shards = load(data.table, path=path, test_path=test_path)
    names = shards.encoding.class_names
    assert names == ["<=9", ">9", "A+", "A-"]
    assert [names[label] for label in shards.pooled["test"].labels] == [">9", "A-"]


@pytest.mark.parametrize("separator", "\t,;")
def test_a_stray_quotation_mark_swallows_no_rows(load, write, separator):
    notes = ["plain"] * 30
    notes[5], notes[20] = '"tall', 'six foot two"'
    lines = [
        separator.join(["note", "a", "label"]),
        *(separator.join([n, "1", "0"]) for n in notes),
    ]
    path = write("t.csv", "\n".join(lines))
    with pytest.raises(DminimaxError, match=r"line 7: a quotation mark .* 15 line.*quotes=false"):
        load(data.table, path=path, ignore="note")
    assert "Read 30 rows" in load(data.table, path=path, ignore="note", quotes=False).summary
    assert "Read 15 rows" in load(data.table, path=path, ignore="note", quotes=True).summary
    with pytest.raises(DminimaxError, match=r"near line 7 is never closed.*quotes=false"):
        load(data.table, path=write("t.csv", "\n".join(lines[:15])), ignore="note")


def test_a_quoted_text_of_several_lines_is_one_cell(load, write):
    texts = ["Dear you,\nhello", "one\ntwo", "well, yes, and\nno"]
    path = write("t.csv", "a,note,label\n" + "".join(f'1,"{text}",0\n' for text in texts))
    assert "Read 3 rows" in load(data.table, path=path, ignore="note").summary


def test_a_row_with_no_group_is_skipped_and_named(load, write):
    rows = "".join(f"1,{team},0\n" for team in ["x", "y"] * 5 + ["?", ""])
    shards = load(data.table, path=write("t.csv", "a,team,label\n" + rows), group="team")
    assert shards.encoding.group_names == ["x", "y"] and "Read 10 rows" in shards.summary
    assert "line 12: skipped, as the group is missing (?)" in "".join(shards.notes)


def test_a_full_stop_makes_no_other_crossed_group(load, write):
    rows = "1,m,east,0\n2,f,east,1\n" * 6 + "3,m.,east,1\n"
    shards = load(
        data.table, path=write("t.csv", "a,sex,ward,label\n" + rows), group=["sex", "ward"]
    )
    assert shards.encoding.group_names == ["f & east", "m & east"]


@pytest.mark.parametrize("seed", range(20))
def test_every_group_of_two_or_more_is_held_out_and_trained_on(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(5), [1, 2, 3, 10, 200]))
    kept, held = hold_out(rng.integers(2, size=216), rng, 0.2, groups)
    assert set(groups[kept]) == {0, 1, 2, 3, 4} and set(groups[held]) == {1, 2, 3, 4}
    assert 1 <= (groups[held] == 3).sum() <= 3 and sorted([*kept, *held]) == list(range(216))


def test_an_arff_file_reads_as_the_same_table(load, write):
    head = "% plots\n@relation r\n@attribute depth real\n@attribute Label {oats,rye}\n@data\n"
    rows = "1.5,oats\n?,rye\n4,rye\n"
    files = write("t.arff", head + rows), write("t.csv", "depth,Label\n" + rows)
    assert load(data.table, path=files[0]).encoding == load(data.table, path=files[1]).encoding
    with pytest.raises(DminimaxError, match="is an ARFF file that cannot be read"):
        load(data.table, path=write("u.arff", head.replace("real", "string") + rows))


def test_rows_that_end_in_a_separator_under_a_header_that_does_not(load, write):
    path = write("t.csv", "a,b,label\n" + "1,2,0,\n3,4,1,\n" * 5)
    assert load(data.table, path=path).encoding.standardisation["mean"] == [2, 3]
