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
    inputs, labels = shards.pooled_train.take([0, 1, 2])
    column = np.array([1.5, 2.5, -4])
    np.testing.assert_allclose(inputs, np.c_[column / column.std(), np.zeros(3)], rtol=1e-6)
    assert [shards.class_names[label] for label in labels] == ["NA", "EU", "NA"]
    assert shards.standardisation["features"] == ["a", "b"]


def test_test_rows_use_the_training_statistics_and_names(load, write):
    shards = load(
        data.table,
        path=write("t.csv", "id,a,ok,site,y\nx,1,true,n,10\nz,5,false,s,2\n"),
        test_path=write("u.csv", "y,site,OK,a\n+10.0,s,True,9\n"),
        label="y",
        group="site",
        ignore="id",
    )
    assert [part.tolist() for part in shards.pooled_test.take([0])] == [[[3, 1]], [1], [1]]
    assert shards.class_names == ["2", "10"]
    assert shards.group_counts == [[1, 1]] and not shards.bounded


def test_held_out_rows_stay_out_of_the_statistics(load, write):
    rows = "".join(f"{value**3},{value % 2}\n" for value in range(50))
    inputs, _ = load(data.table, path=write("t.csv", "a,label\n" + rows)).train[0].take(range(40))
    assert (inputs.mean(), inputs.std(correction=0)) == pytest.approx((0, 1), abs=1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,labels\n1,0\n", "data.label: .* has no column 'label'; did you mean labels"),
        ("Title\na,label\n1,0\n\nold,1\n", "line 5, column 'a': 'old' is not a finite number"),
        ("a,label\n1,0\n,1\n", "line 3, column 'a': the cell is empty"),
        ("a,label\n1,0\n1e99,1\n", "line 3, column 'a'"),
        ("a,label\n1,0\n2\n", "line 3, column 'label': the cell is empty"),
        ("a,label\n1,0,5\n2,1\n", "line 2: more cells"),
        ("a,label\n1,0\n2,1,5\n", "line 3"),
        ("a;label\n1,234;0\n", "'1,234' .* thousands separator"),
        ("a;b;label\n1,5;1.234;0\n", "column 'b': a point, in a file of decimal commas"),
        ("a,label\n1,yes\n2,Yes\n", "line 3, column 'label': 'Yes' is spelt 'yes'"),
        ("a,A,label\n1,2,0\n", "two columns named"),
        ("a,,label\n1,2,0\n", "column 2 has values but no name"),
        ("a,label\n" + "".join(f"1,{n}.5\n" for n in range(30)), "labels must be classes"),
        ("a,label\n", "no rows"),
        ("", "is empty"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_named_with_its_cause(load, write, content, message):
    with pytest.raises(DminimaxError, match=message) as caught:
        load(data.table, path=write("t.csv", content))
    assert "t.csv" in str(caught.value)


def test_test_classes_that_training_never_saw_are_refused(load, write):
    test_path = write("u.csv", "a,b,label\n1,1,EU.\n")
    with pytest.raises(DminimaxError, match=r"u\.csv: the test classes, such as 'EU\.'"):
        load(data.table, path=write("t.csv", CLEAN), test_path=test_path)
