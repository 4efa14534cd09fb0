import pytest

from rlvr.data import RowsInMemory, load_test
from rlvr.data.choices import load_questions
from rlvr.data.pairs import read_pairs
from rlvr.data.readers import read_records, text
from rlvr.data.readers.text import ReadOptions
from rlvr.data.records import PROMPT_CHARACTERS
from rlvr.notices import UserError


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl.gz"])
def test_a_file_is_refused_by_its_unpacked_size_before_a_row_is_parsed(write, monkeypatch, name):
    monkeypatch.setattr(text, "FILE_BYTES", 5000)
    assert list(read_records(write(name, "\n" * 5000), ReadOptions())) == []
    with pytest.raises(UserError, match="more than the limit of 5,000 bytes"):
        next(read_records(write(name, '"' + "\n" * 5000), ReadOptions()))


def test_so_is_a_file_for_multiple_choice(write, monkeypatch):
    monkeypatch.setattr(text, "FILE_BYTES", 50)
    with pytest.raises(UserError, match="more than the limit of 50 bytes"):
        load_questions(str(write("a.csv", "Which?,one,two,A\n" * 9)), "test")


def test_so_is_a_parquet_file(write, monkeypatch):
    monkeypatch.setattr(text, "FILE_BYTES", 50_000)
    path = write("a.parquet", [{"question": "x" * 100_000, "answer": 1}])
    assert path.stat().st_size < 50_000
    with pytest.raises(UserError, match="more than the limit of 50,000 bytes"):
        next(read_records(path, ReadOptions()))


LONG = "x" * PROMPT_CHARACTERS


def test_a_question_may_reach_the_limit():
    assert load_test(RowsInMemory([{"question": LONG, "answer": 1}])).test[0].question == LONG


@pytest.mark.parametrize(
    "row",
    [
        {"question": LONG + "x", "answer": 1},
        {"question": "q", "system": LONG, "answer": 1},
        {"question": "q", "solution": LONG, "answer": 1},
        {"prompt": LONG + "x", "test": "pass", "entry_point": "f"},
    ],
    ids=["question", "system", "solution", "code"],
)
def test_a_prompt_past_the_limit_is_refused_with_its_row(row):
    with pytest.raises(UserError, match="row 1 has 1,000,001 characters"):
        load_test(RowsInMemory([row]))


def test_so_is_a_pair_for_the_judge():
    with pytest.raises(UserError, match="row 1 has 1,000,002 characters"):
        read_pairs(RowsInMemory([{"prompt": "q", "output_1": "x", "output_2": LONG}]))
