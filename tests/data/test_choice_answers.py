from pathlib import Path

import pytest

from rlvr.data.choices import letter, load_questions
from rlvr.data.readers.csv import csv_rows
from rlvr.notices import UserError

MMLU = Path(__file__).parents[3] / "shared" / "data" / "mmlu"
NUMBERS, BLOOD, WORDS = ["1", "2", "3", "4"], ["B", "A", "AB", "O"], ["w", "x", "y", "z"]


def quiz(*rows):
    return [{"question": "Which?", "choices": options, "answer": answer} for options, answer in rows]


def golds(path, split="test", reading=None):
    return "".join(letter(question.gold) for question in load_questions(str(path), split, reading))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(NUMBERS, 2), (WORDS, 0)], "CA"),
        ([(NUMBERS, 2), (WORDS, 4)], "BD"),
        ([(NUMBERS, 2), (["9", "12", "2"], 12)], "BB"),
        ([(NUMBERS, "2"), (WORDS, "z")], "BD"),
        ([(NUMBERS, 2), (NUMBERS, 4)], "BD"),  # two readings that agree
        ([(BLOOD, "A"), (WORDS, "c")], "AC"),
        ([(BLOOD, "A"), (BLOOD, "O")], "BD"),
        ([([" yes", "no "], "no")], "B"),
        ([({"text": WORDS, "label": NUMBERS}, "1")], "A"),
        ([({"text": WORDS, "label": NUMBERS}, "2"), ({"text": WORDS, "label": list("ABCD")}, "C")], "BC"),
    ],
)
def test_the_whole_file_decides(write, rows, expected):
    assert golds(write("quiz.jsonl", quiz(*rows))) == expected


@pytest.mark.parametrize(
    ("rows", "meanings"),
    [
        ([(NUMBERS, 2)], {"index-from-0": "C", "index-from-1": "B", "text": "B"}),
        ([(WORDS, 1), (WORDS, 3)], {"index-from-0": "BD", "index-from-1": "AC"}),
        ([(["3", "0", "1"], 0)], {"index-from-0": "A", "text": "B"}),
        ([(NUMBERS, 4), (NUMBERS[::-1], 4)], {"index-from-1": "DD", "text": "DA"}),
        ([(BLOOD, "A"), (BLOOD, "B")], {"letter": "AB", "text": "BA"}),
        ([(dict(zip("ABCD", BLOOD, strict=True)), "A")], {"letter": "A", "text": "B"}),
    ],
)
def test_readings_that_differ_are_refused_and_each_can_be_chosen(write, rows, meanings):
    path = write("quiz.jsonl", quiz(*rows))
    with pytest.raises(UserError, match="ambiguous") as refusal:
        golds(path)
    assert str(refusal.value).count("--answer-is") == len(meanings)
    for reading, expected in meanings.items():
        assert f"--answer-is {reading}" in str(refusal.value)
        assert golds(path, reading=reading) == expected


@pytest.mark.parametrize(
    ("rows", "reading", "words"),
    [
        ([(WORDS, 0), (WORDS, 4), (WORDS, 0)], None, "line 2: read as index-from-0"),
        ([(WORDS, 1), (WORDS, "A"), (WORDS, "B")], None, "line 1: read as letter"),
        ([(["x", "x", "y"], "x")], None, "names 2 of its 3"),
        ([(WORDS, 0)], "index-from-1", "names none"),
    ],
)
def test_the_row_that_does_not_fit_is_named(write, rows, reading, words):
    with pytest.raises(UserError, match=words):
        golds(write("quiz.jsonl", quiz(*rows)), reading=reading)


@pytest.mark.parametrize(("telling", "expected"), [(0, "C"), (4, "B")])
def test_a_short_dev_split_is_read_as_its_test_split_is(write, telling, expected):
    write("set/test.jsonl", quiz((WORDS, telling)))
    assert golds(write("set/dev.jsonl", quiz((WORDS, 2))).parent, "dev") == expected


def test_files_that_are_clear_may_differ_from_each_other(write):
    write("set/test/a.jsonl", quiz((WORDS, "D")))
    assert golds(write("set/test/b.jsonl", quiz((WORDS, 0))).parents[1]) == "DA"


@pytest.mark.skipif(not MMLU.is_dir(), reason="needs a local copy of MMLU")
@pytest.mark.parametrize("split", ["test", "dev"])
def test_mmlu_needs_no_flag_in_its_own_form_or_the_hubs(write, split):
    def cells(name):
        return [row.cells for path in sorted((MMLU / name).iterdir()) for row in csv_rows(path)]

    for name in "test", "dev":
        hub = write(f"hub/all/{name}-0.parquet", quiz(*((row[1:5], "ABCD".index(row[5])) for row in cells(name))))
    assert golds(MMLU, split) == golds(hub.parents[1], split) == "".join(row[5] for row in cells(split))
