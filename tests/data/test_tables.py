import numpy as np
import pytest

from dminimax import data
from dminimax.errors import DminimaxError

CLEAN = "a,b,label\n1.5,10,NA\n2.5,10,EU\n-4,10,NA\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("label", '"LABEL"'),
        "Survey, by label\n\n" + CLEAN.replace("EU\n", "EU\n\n,,\n"),
        ",a,b,label\n0,1.5,10,NA\n1,2.5,10,EU\n2,-4,10,NA\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(load, write, content):
    shards = load(data.table, path=write("t.csv", content))
    inputs, labels = shards.pooled["train"].take([0, 1, 2])
    column = np.array([1.5, 2.5, -4])
    np.testing.assert_allclose(inputs, np.c_[column / column.std(), np.zeros(3)], rtol=1e-6)
    assert [shards.encoding.class_names[label] for label in labels] == ["NA", "EU", "NA"]
    assert shards.encoding.standardisation["features"] == ["a", "b"]


def test_test_rows_use_the_training_statistics_and_names(load, write):
    shards = load(
        data.table,
        path=write("t.csv", "id,a,ok,site,y\nx,1,true,n,10\nz,5,false,s,2\n"),
        test_path=write("u.csv", "y,site,OK,a\n+10.0,s,True,9\n"),
        label="y",
        group="site",
        ignore="id",
    )
    assert [part.tolist() for part in shards.pooled["test"].take([0])] == [[[3, 1]], [1], [1]]
    assert shards.encoding.class_names == ["2", "10"]
    assert shards.facts["group_counts"] == [1, 1] and not shards.encoding.bounded


def test_held_out_rows_stay_out_of_the_statistics(load, write):
    rows = "".join(f"{value**3},{value % 2}\n" for value in range(50))
    inputs, _ = load(data.table, path=write("t.csv", "a,label\n" + rows)).train[0].take(range(40))
    assert (inputs.mean(), inputs.std(correction=0)) == pytest.approx((0, 1), abs=1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,labels\n1,0\n", "data.label: .* has no column 'label'; did you mean labels"),
        ("1,0\n2,1\n", "set data.header=false"),
        ("Title\na,label\n1,0\n\nold,1\n", "line 5, column 'a': 'old' is a word among numbers"),
        ("a,label\n1,0\n1e99,1\n", "line 3, column 'a'"),
        ("a,label\n1,0,5\n2,1\n", "line 2 has more cells"),
        ("a,label\n1,0\n2,1,5\n", "line 3 has more cells"),
        ("a;label\n1,234;0\n", "'1,234' may have a decimal comma or a thousands separator"),
        ("a;label\n45.000;0\n7;1\n", "45.000 may be a decimal mark or may separate thousands"),
        ("a;b;label\n1,5;1.25;0\n2,5;1;1\n", "'1.25' is no number in a file of decimal commas"),
        ("a,label\n1,?\n" + "1,0\n2,1\n" * 40 + "3,one\n4,1\n", "line 83, .*'one' is a word"),
        (
            "a,full name,label\n" + "".join(f"1,p{n},{n % 2}\n" for n in range(30)),
            r"look like ids or free text: full name.*data.ignore=\[.*full name",
        ),
        ("a,,label\n1,2,0\n", "column 2 has values but no name"),
        ("a,label\n" + "".join(f"1,{n}.5\n" for n in range(30)), "set data.task=regression"),
        ("a,label\n", "no rows"),
        ("", "is empty"),
        (CLEAN.encode("utf-16"), "not UTF-8 text; .* data.encoding"),
    ],
)
def test_a_bad_table_is_named_with_its_cause(load, write, content, message):
    with pytest.raises(DminimaxError, match=message) as caught:
        load(data.table, path=write("t.csv", content))
    assert "t.csv" in str(caught.value)


def test_test_classes_that_training_never_saw_are_refused(load, write):
    test_path = write("u.csv", "a,b,label\n1,1,AS\n")
    with pytest.raises(DminimaxError, match=r"u\.csv: the test classes, such as 'AS'"):
        load(data.table, path=write("t.csv", CLEAN), test_path=test_path)


ROWS = "".join(f"{n},{n % 2}\n" for n in range(20))


@pytest.mark.parametrize(
    ("last", "note"),
    [
        ("5,NA", "line 22: skipped, as the label is missing (NA)"),
        ("5,", "line 22: skipped, as the label is missing (an empty cell)"),
        ("190,Total", "line 22: skipped, as 'Total' marks a summary"),
        ("Sum:,10", "line 22: skipped, as 'Sum:' marks a summary"),
        ("a,label", "line 22: skipped, as it repeats the header"),
        ("Source: our survey", "line 22: skipped"),
    ],
)
def test_a_row_that_is_no_sample_is_skipped_and_named(load, write, last, note):
    clean = load(data.table, path=write("t.csv", f"a,label\n{ROWS}"))
    shards = load(data.table, path=write("t.csv", f"a,label\n{ROWS}{last}\n"))
    assert (shards.identity, shards.encoding.standardisation) == (
        clean.identity,
        clean.encoding.standardisation,
    )
    assert [note in each for each in shards.notes] == [True]
    assert "Read 20 rows" in shards.summary and "0 (10), 1 (10)" in shards.summary


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["No", "no", "yes", "NO "], ["NO", "yes"]),
        (["caf\u00e9", "cafe\u0301", "tea"], ["cafe\u0301", "tea"]),
        (["Y", "y", "N"], ["N", "Y"]),
        (["a", "A", "b"], ["A", "a", "b"]),
        (["038", "38", "1", "1.0", "+1"], ["1", "038", "38"]),
    ],
)
def test_spellings_of_one_label_are_one_class(load, write, labels, classes):
    path = write("t.csv", "a,label\n" + "".join(f"1,{label}\n" for label in labels))
    assert load(data.table, path=path).encoding.class_names == classes


@pytest.mark.parametrize("other", ["-1,1", "no,yes"])
@pytest.mark.parametrize("where", ["site", "test file"])
def test_files_that_write_yes_and_no_differently_are_refused(load, write, other, where):
    path = write("0.csv", f"a,label\n{ROWS}")
    second = write("1.csv", "a,label\n" + "".join(f"1,{label}\n" for label in other.split(",") * 5))
    options = {"path": path, "test_path": second}
    if where == "site":
        options = {
            "path": path.replace("0.csv", "{node}.csv"),
            "partition": data.local(),
            "nodes": 2,
        }
    with pytest.raises(DminimaxError, match=r"0\.csv has 0 and 1, but .*1\.csv has"):
        load(data.table, **options)
    if other == "-1,1":
        assert load(data.table, **options, classes=[1, 0, -1]).encoding.class_names == [
            "1",
            "0",
            "-1",
        ]


@pytest.mark.parametrize(
    ("content", "options", "features", "means"),
    [
        ("a;b;label\n1,5;45.000;0\n2,5;1.000;1\n", {}, ["a", "b"], [2, 23000]),
        ("a;label\n45.000;0\n7;1\n", {"decimal": "point"}, ["a"], [26]),
        ('a,label\n"1,234.5",0\n"1,000",1\n', {}, ["a"], [1117.25]),
        ("a,A,label\n1,2,0\n3,?,1\n", {}, ["a", "A.1"], [2, 2]),
        (
            "  A11   6  1\n  A12  48  2\n",
            {"header": False, "label": 2},
            ["0=A11", "0=A12", "1"],
            [0.5, 0.5, 27],
        ),
        ("zip,label\n038,0\n38,1\n", {"categorical": "zip"}, ["zip=038", "zip=38"], [0.5, 0.5]),
        ("größe,label\n1,0\n2,1\n".encode("latin-1"), {"encoding": "latin-1"}, ["größe"], [1.5]),
    ],
)
def test_features_of_every_kind(load, write, content, options, features, means):
    table = load(data.table, path=write("t.csv", content), **options).encoding.standardisation
    assert (table["features"], table["mean"]) == (features, means)


def test_sites_agree_on_categories_and_gaps_are_counted(load, write):
    write("0.csv", "job,dose,label\n" + "nurse,1,0\nClerk,,1\n" * 10)
    path = write("1.csv", "dose,job,label\n" + "?,clerk,0\n?,smith,1\n" * 10)
    path = path.replace("1.csv", "{node}.csv")
    shards = load(data.table, data.local(), nodes=2, path=path)
    assert shards.encoding.standardisation["features"] == [
        "job=Clerk",
        "job=nurse",
        "job=smith",
        "dose",
    ]
    assert shards.train[1].take([0])[0].tolist() == [[0.5, -0.25, -0.25, 0]]
    assert [note[-10:] for note in shards.notes[:2]] == ["10 in dose", "20 in dose"]
    assert "1.csv: the column dose is empty here" in shards.notes[2]


def test_yes_and_no_on_one_site_and_numbers_on_another_are_refused(load, write):
    write("0.csv", "smoker,label\n" + "yes,0\nno,1\n" * 5)
    path = write("1.csv", "smoker,label\n" + "1,0\n2,1\n" * 5).replace("1.csv", "{node}.csv")
    with pytest.raises(DminimaxError, match="'smoker' holds numbers in one of"):
        load(data.table, data.local(), nodes=2, path=path)


def test_a_category_called_average_in_the_last_row_is_kept(load, write):
    path = write("t.csv", "grade,label\n" + "poor,0\ngood,1\n" * 9 + "average,1\n")
    assert "Read 19 rows" in load(data.table, path=path).summary
