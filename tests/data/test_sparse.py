import bz2

import pytest

from dminimax import data
from dminimax.errors import DminimaxError

CLEAN = b"+1 1:0.5 3:2\n-1 2:-1\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a", CLEAN),
        ("a.bz2", bz2.compress(CLEAN)),
        ("a", "\ufeff# note\r\n1.0 1:0.5 3:2\r\n\r\n-1\t2:-1"),
        ("a", "1 0:0.5 2:2\n-1 1:-1\n"),
    ],
)
def test_libsvm_values_are_kept(load, write, name, content):
    shards = load(data.libsvm, path=write(name, content))
    inputs, labels = shards.pooled["train"].take([0, 1])
    assert (inputs.tolist(), labels.tolist()) == ([[0.5, 0, 2], [0, -1, 0]], [1, 0])
    assert shards.encoding.class_names == ["-1", "1"]


def test_files_that_omit_the_first_or_last_feature_line_up(load, write):
    write("0", "1 0:5\n")
    path = write("1", "2 2:7\n")[:-1] + "{node}"
    options = {"path": path, "test_path": write("t", "1 3:9\n"), "classes": [1, 2]}
    shards = load(data.libsvm, data.local(), nodes=2, **options)
    parts = shards.train[0], shards.train[1], shards.of("test")[0]
    rows = [part.take([0])[0][0].tolist() for part in parts]
    assert rows == [[5, 0, 0, 0], [0, 0, 7, 0], [0, 0, 0, 9]]


def test_a_wide_file_is_expanded_a_batch_at_a_time(load, write):
    path = write("a", "1 1:2 1000000:3\n" * 100)
    samples = load(data.libsvm, path=path).train[0]
    inputs, _ = samples.take([4])
    assert samples.streamed
    assert (inputs[0, 0], inputs[0, -1], inputs.sum()) == (2, 3, 5)


@pytest.mark.parametrize("line", ["1 1:x", "1 1:nan", "cat 1:1", "1 2:1 1:1", "1 99999999999:1"])
def test_a_bad_line_is_named(load, write, line):
    with pytest.raises(DminimaxError, match=f"a.txt, line 5: '{line}'"):
        load(data.libsvm, path=write("a.txt", CLEAN * 2 + line.encode() + b"\n" + CLEAN))
