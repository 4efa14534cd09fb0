"""Splits that one file names, in a column or as keys."""

import json

import pandas
import pytest

from rlvr.data import Layout, Rows, load_splits, load_test
from rlvr.data.choices import load_questions
from rlvr.errors import UserError


def sides(splits):
    return [[int(each.answer) for each in part] for part in (splits.train, splits.validation, splits.test)]


def marked(*labels, column="split"):
    return [{"question": f"Number {n}?", "answer": n, column: label} for n, label in enumerate(labels)]


@pytest.mark.parametrize("form", ["csv", "parquet", "xlsx", "json", "memory"])
def test_a_column_decides_the_splits(tmp_path, form):
    table, path = pandas.DataFrame(marked("test", "train", "val", "train", "test")), tmp_path / f"a.{form}"
    if form != "memory":
        getattr(table, "to_excel" if form == "xlsx" else f"to_{form}")(path)
    source = Rows(table) if form == "memory" else str(path)
    assert sides(load_splits(source)) == sides(load_test(source)) == [[1, 3], [2], [0, 4]]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ((" Train", "TEST ", "dev", "valid"), [[0], [2, 3], [1]]),
        (("training set", "held-out"), [[0], [], [1]]),
        (("train", "validation"), [[0], [], [1]]),
        (("train", "eval"), [[0], [], [1]]),
        (("train", "eval", "test"), [[0], [1], [2]]),
    ],
)
def test_labels_may_be_spelt_in_the_usual_ways(labels, expected):
    assert sides(load_splits(Rows(marked(*labels)))) == expected


@pytest.mark.parametrize("column", ["Split ", "data split", "partition", "set"])
def test_so_may_the_column(column):
    assert sides(load_splits(Rows(marked("train", "test", column=column)))) == [[0], [], [1]]


def test_to_problem_may_write_it():
    layout = Layout(to_problem=lambda row, _: {"split": ["train", "test"][row["fold"]]})
    assert sides(load_splits(Rows(marked(1, 0, column="fold")), layout)) == [[1], [], [0]]


@pytest.mark.parametrize(("label", "named"), [("", "empty"), (None, "empty"), ("tset", "'tset'")])
def test_a_label_that_names_no_split_is_refused(label, named):
    with pytest.raises(UserError, match=f'row 1: "split" is {named}.*rename the column'):
        load_splits(Rows(marked(label, "train", "test")))


@pytest.mark.parametrize("label", ["train", "60/40", 3, ""])
def test_a_column_that_holds_nothing_out_leaves_it_to_the_hash(label):
    rows = marked(*[label] * 40)
    assert load_splits(Rows(rows)) == load_splits(Rows(marked(*[label] * 40, column="other")))


def test_a_column_of_answers_is_no_column_of_splits():
    rows = [{"question": "By rail?", "set": "train"}, {"question": "By road?", "set": "bus"}]
    assert len(load_test(Rows(rows), Layout(answer_column="set")).test) == 2


def test_rows_that_are_all_test_can_be_evaluated_but_not_trained_on():
    rows = Rows(marked(*["test"] * 40))
    assert len(load_test(rows).test) == 40
    with pytest.raises(UserError, match="no row to train on"):
        load_splits(rows)


def test_a_row_marked_test_is_left_out_of_a_train_file(write, capsys):
    rows = marked("train", "test", "train")
    write("set/train.jsonl", rows[:2])
    assert sides(load_splits(str(write("set/test.jsonl", rows[2:]).parent))) == [[0], [], [2]]
    assert "so they are left out" in capsys.readouterr().err


@pytest.mark.parametrize(
    "document",
    [
        lambda train, test: {"train": train, "test": test},
        lambda train, test: {"version": 2, "Test": test, "training_data": train, "authors": [{"name": "A"}]},
        lambda train, test: {"data": {"train": train, "validation": test}},
        lambda train, test: {"train": pandas.DataFrame(train).to_dict("list"), "test": dict(enumerate(test))},
    ],
)
def test_an_object_of_splits_reads_as_a_folder_does(write, sums, document):
    write("set/train.jsonl", sums(0, 30))
    folder = write("set/test.jsonl", sums(30, 35)).parent
    path = write("one/all.json", json.dumps(document(sums(0, 30), sums(30, 35))))
    assert load_splits(str(path)) == load_test(str(path.parent)) == load_splits(str(folder))


def test_other_measures_take_its_test_split(write):
    rows = [{"question": name, "choices": ["x", "y"], "answer": "A"} for name in ("seen", "new")]
    path = write("a.json", json.dumps({"train": rows[:1], "test": rows[1:]}))
    assert [question.text for question in load_questions(str(path), "test")] == ["new"]


def test_it_cannot_be_one_split_of_a_folder(write, sums):
    write("set/train.json", json.dumps({"train": sums(0, 5), "test": sums(5, 9)}))
    with pytest.raises(UserError, match="splits of its own"):
        load_splits(str(write("set/test.jsonl", sums(9, 12)).parent))
