"""A run of the first release keeps its problems. Each expected value is what ae072c0 gave."""

import pytest

from rlvr.data import Layout, load_splits, load_test

FIRST = Layout(reader=1)
FILES = {
    "semicolons.csv": ("question;answer\na;1,250\n", [("a", "1,250")]),
    "cut.csv": ("question,answer,notes\na,5\nb,1,000\n", [("a", "5"), ("b", "1")]),
    "stray.tsv": ('question\tanswer\n"a\t1\nb 5"\t2\n', [("a\t1\nb 5", "2")]),
    "latex.jsonl": (r'{"question": "2\times3", "answer": "\frac{1}{2}"}', [("2\times3", "rac{1}{2}")]),
    "doubtful.jsonl": (r'{"question": "x \neq 0", "answer": 1}', [("x \neq 0", "1")]),
    "marked.csv": ("question,answer,split\na,1,train\nb,2,test\nc,3,\n", [("a", "1"), ("b", "2"), ("c", "3")]),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_the_problems_that_it_gave_and_one_warning(write, name, capsys):
    content, pairs = FILES[name]
    assert [(each.question, each.answer) for each in load_test(str(write(name, content)), FIRST).test] == pairs
    assert capsys.readouterr().err.count("as the first release did") == 1


def test_a_split_column_moves_no_row(write, sums):
    rows = [row | {"split": "test" if row["answer"] > 25 else "train"} for row in sums(0, 30)]
    splits = load_splits(str(write("set/train.jsonl", rows)), FIRST)
    assert [int(each.answer) for each in splits.test] == [1, 2, 4, 6, 18, 29]
    folder = write("set/test.jsonl", sums(30, 35)).parent
    assert len(load_splits(str(folder), FIRST, validation_size=0).train) == 30
