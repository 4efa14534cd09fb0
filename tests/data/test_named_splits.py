"""Splits that one file names, in a column or as keys."""

import json

import pandas
import pytest

from rlvr.data import Layout, RowsInMemory, load_graded, load_splits, load_test
from rlvr.data.choices import load_questions
from rlvr.data.columns import Template
from rlvr.notices import UserError


def sides(splits):
    return [[int(each.answer) for each in part] for part in (splits.train, splits.validation, splits.test)]


def marked(*labels, column="split"):
    return [{"question": f"Number {n}?", "answer": n, column: label} for n, label in enumerate(labels)]


@pytest.mark.parametrize("form", ["csv", "parquet", "xlsx", "json", "memory"])
def test_a_column_decides_the_splits(tmp_path, form):
    table, path = pandas.DataFrame(marked("test", "train", "val", "train", "test")), tmp_path / f"a.{form}"
    if form != "memory":
        getattr(table, "to_excel" if form == "xlsx" else f"to_{form}")(path)
    source = RowsInMemory(table) if form == "memory" else str(path)
    assert sides(load_splits(source)) == sides(load_test(source)) == [[1, 3], [2], [0, 4]]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ((" Train", "TEST ", "dev", "valid"), [[0], [2, 3], [1]]),
        (("training set", "held-out"), [[0], [], [1]]),
        (("train", "validation"), [[0], [], [1]]),
        (("train", "eval"), [[0], [], [1]]),
        (("Training", "PublicTest", "PrivateTest"), [[0], [], [1, 2]]),
        (("gsm8k_train", "gsm8k_test", "test-hard"), [[0], [], [1, 2]]),
        (("train", "eval", "test"), [[0], [1], [2]]),
    ],
)
def test_labels_may_be_spelt_in_the_usual_ways(labels, expected):
    assert sides(load_splits(RowsInMemory(marked(*labels, column="Usage")))) == expected


@pytest.mark.parametrize("column", ["Split ", "partition", "fold", "Usage", "type", "dataset", "x"])
def test_the_column_may_have_any_name(column):
    assert sides(load_splits(RowsInMemory(marked("train", "test", column=column)))) == [[0], [], [1]]


@pytest.mark.parametrize("form", ["csv", "json"])
def test_the_column_may_be_nested(tmp_path, form):
    table = pandas.DataFrame(marked(*({"origin": {"part": part}} for part in ("test", "train")), column="meta"))
    getattr(table, f"to_{form}")(tmp_path / f"a.{form}")
    assert sides(load_splits(str(tmp_path / f"a.{form}"))) == [[1], [], [0]]


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        ("is_test", (False, True)),
        ("isTest", (None, 1)),
        ("in_test_set", ("no", "yes")),
        ("holdout", (0.0, 1.0)),
        ("is_train", (True, False)),
        ("train", ("TRUE", "FALSE")),
        ("meta", ({"is_test": False}, {"is_test": True})),
    ],
)
def test_a_boolean_column_marks_rows(column, labels):
    assert sides(load_splits(RowsInMemory(marked(*labels, column=column)))) == [[0], [], [1]]


def test_columns_that_agree_are_read_together():
    rows = [row | {"is_val": row["answer"] == 1, "origin": "train"} for row in marked(1, 0, 0, column="is_train")]
    assert sides(load_splits(RowsInMemory(rows))) == [[0], [1], [2]]


def test_columns_that_disagree_are_refused():
    rows = [row | {"is_test": row["answer"] == 0} for row in marked("train", "test")]
    with pytest.raises(UserError, match='row 1: the columns "split" and "is_test" mark it both test and train'):
        load_splits(RowsInMemory(rows))


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        ("type", ("test", "test", "quiz")),
        ("vehicle", ("train", "")),
        ("word", ("train", "test", "cat", "dog", "sun")),
        ("status", ("valid", "invalid")),
        ("id", ("test_1", "test_2")),
        ("is_valid", (True, False)),
        ("has_test", (True, False)),
        ("is_test", (False,)),
        ("test", ("assert f(1)", "1")),
    ],
)
def test_a_column_that_only_mentions_a_split_is_ordinary(column, labels):
    rows = marked(*labels * 20, column=column)
    assert sides(load_splits(RowsInMemory(rows))) == sides(load_splits(RowsInMemory(marked(*[None] * len(rows)))))


@pytest.mark.parametrize(
    ("column", "labels"),
    [("type", ("train", "test", "extra")), ("fold", ("test", "")), ("is_test", (True, "maybe"))],
)
def test_an_unclear_column_is_refused_with_a_fix_that_works(column, labels):
    rows = RowsInMemory(marked(*labels * 20, column=column))
    with pytest.raises(UserError, match=f'"{column}" is .* names no split.*--to-problem'):
        load_splits(rows)
    assert load_splits(rows, Layout(to_problem=lambda row, _: {column: None})).train


@pytest.mark.parametrize(
    "layout",
    [
        Layout(question_column="word"),
        Layout(answer_column="word"),
        Layout(template=Template("Spell {word}.")),
        Layout(to_problem=lambda row, _: {"answer": row["word"]}),
    ],
)
def test_the_question_and_the_gold_hold_no_marks(layout):
    assert len(load_test(RowsInMemory(marked("train", "test", column="word")), layout).test) == 2


@pytest.mark.parametrize(
    "name", ["test.jsonl", "gsm8k_test.csv", "holdout.csv", "folder", "keyed.json", "sheet.xlsx", "memory", "hub"]
)
def test_a_lone_test_split_is_evaluated_whole_and_never_split_for_training(write, sums, tmp_path, monkeypatch, name):
    rows, source = sums(0, 40), str(tmp_path / name)
    if name == "memory":
        source = RowsInMemory({"test": rows})
    elif name == "hub":
        source = "math500"
        monkeypatch.setattr("rlvr.data.tables.hub_records", lambda *_: {"test": RowsInMemory(rows).records("train")})
    elif name == "sheet.xlsx":
        pandas.DataFrame(rows).to_excel(source, sheet_name="Test")
    else:
        text = {".json": json.dumps({"test": rows}), ".csv": pandas.DataFrame(rows).to_csv()}
        write(name.replace("folder", "folder/test.jsonl"), text.get((tmp_path / name).suffix, rows))
    with pytest.raises(UserError, match=r"no train split.*rlvr eval.*problems\.jsonl"):
        load_splits(source)
    assert sides(load_test(source)) == [[], [], list(range(1, 41))]
    if name != "hub":
        assert len(load_graded(source, Layout(completion_column="question"))[1]) == 40
    assert sides(load_test(source, trained=[str(source)])) == sides(load_splits(str(write("problems.jsonl", rows))))


@pytest.mark.parametrize("name", ["latest.jsonl", "contest.jsonl", "train_test.jsonl", "dev.jsonl"])
def test_any_other_lone_file_is_split(write, sums, name):
    assert load_splits(str(write(name, sums(0, 40)))).train


def test_each_file_of_a_folder_may_name_its_own_split(write, sums):
    write("set/train.json", json.dumps({"train": sums(0, 1)}))
    folder = write("set/test.json", json.dumps({"test": sums(1, 2)})).parent
    assert sides(load_splits(str(folder))) == [[1], [], [2]]


def test_rows_that_are_not_train_stay_in_a_validation_split():
    rows = marked(True, False, False, False, column="is_train")
    assert sides(load_splits(RowsInMemory({"train": rows[:2], "dev": rows[2:3], "test": rows[3:]}))) == [[0], [2], [3]]


def test_to_problem_may_write_it():
    layout = Layout(to_problem=lambda row, _: {"split": ["train", "test"][row["fold"]]})
    assert sides(load_splits(RowsInMemory(marked(1, 0, column="fold")), layout)) == [[1], [], [0]]


@pytest.mark.parametrize(("label", "named"), [("", "empty"), (None, "empty"), ("tset", "'tset'")])
def test_a_label_that_names_no_split_is_refused(label, named):
    with pytest.raises(UserError, match=f'row 1: "split" is {named}.*delete it'):
        load_splits(RowsInMemory(marked(label, "train", "test")))


@pytest.mark.parametrize("label", ["train", "60/40", 3, ""])
def test_a_column_that_holds_nothing_out_leaves_it_to_the_hash(label):
    rows = marked(*[label] * 40)
    assert sides(load_splits(RowsInMemory(rows))) == sides(load_splits(RowsInMemory(marked(*[None] * 40))))


def test_a_column_of_answers_is_no_column_of_splits():
    rows = [{"question": "By rail?", "set": "train"}, {"question": "By road?", "set": "bus"}]
    assert len(load_test(RowsInMemory(rows), Layout(answer_column="set")).test) == 2


def test_rows_that_are_all_test_can_be_evaluated_but_not_trained_on():
    rows = RowsInMemory(marked(*["test"] * 40))
    assert len(load_test(rows).test) == 40
    with pytest.raises(UserError, match=r"no train split.*a column of marks"):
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
    ],
)
def test_an_object_of_splits_reads_as_a_folder_does(write, sums, document):
    write("set/train.jsonl", sums(0, 30))
    folder = write("set/test.jsonl", sums(30, 35)).parent
    path = write("one/all.json", json.dumps(document(sums(0, 30), sums(30, 35))))
    assert load_splits(str(path)) == load_test(str(path.parent)) == load_splits(str(folder))


def test_splits_under_another_key_are_refused(write, sums):
    with pytest.raises(UserError, match='Its columns are: "train", "test"'):
        load_splits(str(write("a.json", json.dumps({"data": {"train": sums(0, 30), "test": sums(30, 35)}}))))


def test_other_measures_take_its_test_split(write):
    rows = [{"question": name, "choices": ["x", "y"], "answer": "A"} for name in ("seen", "new")]
    path = write("a.json", json.dumps({"train": rows[:1], "test": rows[1:]}))
    assert [question.text for question in load_questions(str(path), "test")] == ["new"]


def test_it_cannot_be_one_split_of_a_folder(write, sums):
    write("set/train.json", json.dumps({"train": sums(0, 5), "test": sums(5, 9)}))
    with pytest.raises(UserError, match="splits of its own"):
        load_splits(str(write("set/test.jsonl", sums(9, 12)).parent))
