from pathlib import Path

from tests import tiny

LEAKED = "A baker sells 14 loaves on Monday and twice as many on Tuesday. How many loaves does she sell in all?"
CLEAN = "A train leaves the station at noon and travels 60 miles each hour. How far has it gone by three?"


def rows(*questions):
    return [{"question": question, "answer": "1"} for question in questions]


def test_a_copy_with_other_numbers_is_shown_beside_its_source(rlvr):
    tiny.write_rows(Path("set/test.jsonl"), rows(CLEAN, LEAKED))
    tiny.write_rows(Path("set/train.jsonl"), rows("What is 2 + 2?", LEAKED.replace("14", "9")))
    result = rlvr("contamination", "--data", "set", "--json").json
    assert (result["n"], [hit["index"] for hit in result["flagged"]]) == (2, [1])
    out = rlvr("contamination", "--data", "set").out
    assert all(words in out for words in ("sells 14", "sells 9", "pretraining"))


def test_a_lone_file_needs_a_corpus(rlvr):
    tiny.write_rows(Path("test.jsonl"), rows(LEAKED, CLEAN))
    rlvr("contamination", "--data", "test.jsonl").fails_with("--corpus")
    Path("web.txt").write_text("Puzzles.\n" + LEAKED.upper().replace(" and ", "\nand ") + " Send us your answer.")
    result = rlvr("contamination", "--data", "test.jsonl", "--corpus", "web.txt", "--json").json
    assert [hit["index"] for hit in result["flagged"]] == [0]


def test_the_demos_splits_share_no_problem(rlvr):
    from rlvr.data import load_splits, load_test
    from rlvr.data.overlap import leaked_problems

    splits = load_splits("demo")
    questions = [p.question for p in (*splits.train, *splits.validation, *splits.test, *load_test("demo-unseen").test)]
    assert len(set(questions)) == len(questions)
    assert not leaked_problems(splits.test, splits)


def test_a_slow_check_shows_its_progress(monkeypatch, capsys):
    from rlvr.data.overlap import leaked_problems
    from rlvr.types import Problem, Splits

    monkeypatch.setattr("rlvr.notices.LOG_EVERY_SECONDS", 0)
    leaked_problems([Problem(CLEAN)], Splits((Problem(LEAKED),) * 2, (Problem("Why?"),), ()))
    shown = capsys.readouterr().err
    assert "Indexing the test problems: 1/1" in shown
    assert "Checking for overlap: 3/3" in shown


def test_a_named_corpus_is_searched_in_all_its_splits(rlvr):
    from rlvr.data import load_test

    tiny.write_rows(Path("test.jsonl"), rows(load_test("demo-unseen").test[0].question))
    assert rlvr("contamination", "--data", "test.jsonl", "--corpus", "demo-unseen", "--json").json["flagged"]
