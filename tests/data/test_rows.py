import re

import datasets
import numpy
import pandas
import pytest

from rlvr.data import RowsInMemory, load_splits, load_test
from rlvr.data.choices import load_questions
from rlvr.data.pairs import read_pairs
from rlvr.data.tables import read_text
from rlvr.notices import UserError

CONTAINERS = [list, iter, datasets.Dataset.from_list, pandas.DataFrame]
CHOICE = {"question": "2 + 2?", "choices": [3, 4], "answer": 4}


@pytest.mark.parametrize("container", CONTAINERS)
def test_rows_give_the_splits_of_the_same_file(write, sums, container):
    rows = sums(0, 60)
    assert load_splits(RowsInMemory(container(rows))) == load_splits(str(write("a.jsonl", rows)))


@pytest.mark.parametrize("answer", [7, 2.0, 0.1, 1e22, 2**70, True, "007", "2,5", ["one"]])
def test_an_answer_reads_as_it_would_from_a_file(write, answer):
    rows = [{"prompt": [{"role": "user", "content": "q"}], "answer": answer, "solution": None}]
    assert load_test(RowsInMemory(rows)) == load_test(str(write("a.jsonl", rows)))


@pytest.mark.parametrize(
    ("value", "answer"),
    [(numpy.int64(7), "7"), (numpy.float32(0.1), "0.1"), (numpy.True_, "true"), (numpy.array([7]), "7")],
)
def test_numpy_values_read_as_plain_ones(value, answer):
    assert load_test(RowsInMemory([{"question": "q", "answer": value}])).test[0].answer == answer


def test_named_splits_are_used_as_a_folder_would_be(write, sums):
    splits = {"train": sums(0, 50), "eval": sums(50, 60)}
    write("set/train.jsonl", splits["train"])
    folder = write("set/eval.jsonl", splits["eval"]).parent
    given = datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in splits.items()})
    assert load_splits(RowsInMemory(given)) == load_splits(str(folder))


def test_a_problem_keeps_the_values_it_was_given():
    row = {"question": "q", "answer": 1, "allowed": {1, 2}, "point": (3, 4)}
    assert load_test(RowsInMemory([row])).test[0].row == row


def test_the_label_holds_the_size_and_a_hash(sums):
    assert re.fullmatch(r"<3 rows [0-9a-f]{16}>", str(RowsInMemory(sums(0, 3))))


@pytest.mark.parametrize("container", CONTAINERS)
def test_equal_rows_have_one_label_in_any_container(container):
    rows = [{"question": "a", "answer": 1, "tags": ["x"], "hint": "h"}, {"answer": 2, "question": "b", "tags": []}]
    assert str(RowsInMemory(container(rows))) == str(RowsInMemory(rows))


@pytest.mark.parametrize("other", [2, "1", 1.0, True])
def test_another_value_gives_another_label(other):
    assert str(RowsInMemory([{"answer": 1}])) != str(RowsInMemory([{"answer": other}]))


@pytest.mark.parametrize("given", [5, None, "a.jsonl", ["2 + 2?"], [], {}, {"train": []}, {"question": ["2 + 2?"]}])
def test_anything_but_rows_is_refused_with_the_fix(given):
    with pytest.raises(UserError, match="Pass a list of dicts"):
        RowsInMemory(given)


def test_two_names_for_one_split_are_refused(sums):
    with pytest.raises(UserError, match="two test splits"):
        RowsInMemory({"test": sums(0, 1), "eval": sums(1, 2)})


@pytest.mark.parametrize("gap", [None, float("nan")])
def test_a_gap_is_named_with_its_split_and_row(sums, gap):
    with pytest.raises(UserError, match='test, row 2: "answer" is empty'):
        load_splits(RowsInMemory({"train": sums(0, 5), "test": [*sums(5, 6), {"question": "q", "answer": gap}]}))


def test_rows_give_multiple_choice_questions():
    [question] = load_questions(RowsInMemory([CHOICE]), "test")
    assert question.options[question.gold] == "4"


def test_only_a_dev_split_gives_dev_questions():
    assert load_questions(RowsInMemory([CHOICE]), "dev") == []
    assert len(load_questions(RowsInMemory({"test": [CHOICE], "dev": [CHOICE] * 2}), "dev")) == 2


def test_rows_give_running_text():
    assert list(read_text(RowsInMemory([{"text": "one"}, {"text": "two\n"}, {"text": "three"}]), 2)) == [
        "one\n",
        "two\n",
    ]


def test_several_splits_need_one_named_test():
    with pytest.raises(UserError, match="train, dev, and none is named test"):
        list(read_text(RowsInMemory({"train": [{"text": "one"}], "dev": [{"text": "two"}]})))


def test_rows_give_pairs():
    row = {"prompt": [{"from": "human", "value": "Q"}], "output_1": "x", "output_2": "y", "label": 2}
    [pair] = read_pairs(RowsInMemory([row])).pairs
    assert (pair.question, pair.first, pair.second, pair.human) == ("Q", "x", "y", "second")
