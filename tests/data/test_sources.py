import time
from pathlib import Path

import pytest

from rlvr.data import Layout, load_splits, load_test
from rlvr.data.columns import Template
from rlvr.jobs.resolve import layered
from rlvr.notices import UserError

SHARED = Path(__file__).parents[3] / "shared" / "data"


def sizes(splits):
    return len(splits.train), len(splits.validation), len(splits.test)


def numbers(problems):
    return [int(problem.answer) for problem in problems]


def test_one_file_is_split_whole_and_in_order(write, sums):
    splits = load_splits(str(write("a.jsonl", sums(0, 500))))
    parts = [numbers(part) for part in (splits.train, splits.validation, splits.test)]
    assert sorted(parts[0] + parts[1] + parts[2]) == list(range(1, 501))
    assert all(part == sorted(part) for part in parts)
    assert 75 < len(splits.test) < 125
    assert len(splits.validation) == (500 - len(splits.test)) // 10


def test_the_hash_does_not_change_between_releases(write, sums):
    assert numbers(load_splits(str(write("a.jsonl", sums(0, 30)))).test) == [1, 2, 4, 6, 18, 29]


def test_adding_and_reordering_rows_moves_none_between_train_and_test(write, sums):
    before = load_splits(str(write("a.jsonl", sums(0, 200))))
    after = load_splits(str(write("b.jsonl", sums(0, 400)[::-1])))
    assert set(before.test) == {problem for problem in after.test if int(problem.answer) <= 200}


def test_duplicates_stay_on_one_side(write):
    forms = "What's {} - 1?", "WHAT’S  {} –\n1", "what's {}-1 ?"
    rows = [{"question": form.format(n), "answer": n} for form in forms for n in range(100)]
    splits = load_splits(str(write("a.jsonl", rows)))
    sides = [set(numbers(part)) for part in (splits.train, splits.validation, splits.test)]
    assert all(sides)
    assert sum(map(len, sides)) == 100


def test_too_few_problems_to_split_is_an_error(write, sums):
    with pytest.raises(UserError, match="too few"):
        load_splits(str(write("a.jsonl", sums(0, 1) * 50)))


def test_validation_comes_from_train_and_respects_its_size(write, sums):
    write("set/train.jsonl", sums(0, 300))
    folder = str(write("set/test.jsonl", sums(300, 320)).parent)
    splits = load_splits(folder, validation_size=7)
    assert sizes(splits) == (293, 7, 20)
    assert numbers(splits.test) == list(range(301, 321))
    assert sizes(load_splits(folder, validation_size=0)) == (300, 0, 20)
    assert load_test(folder) == load_splits(folder)


def test_a_lone_file_or_split_is_wholly_test_for_evaluation(write, sums):
    path = write("set/quiz.jsonl", sums(0, 40))
    assert sizes(load_test(str(path))) == sizes(load_test(str(path.parent))) == (0, 0, 40)
    assert load_splits(str(path.parent)) == load_splits(str(path))


def test_a_validation_file_serves_as_test_only_while_there_is_none(write, sums):
    write("set/train.jsonl", sums(0, 50))
    folder = str(write("set/dev.jsonl", sums(50, 58)).parent)
    assert sizes(load_splits(folder)) == (45, 5, 8)
    write("set/quiz_test.jsonl.gz", sums(60, 63))
    assert sizes(load_splits(folder)) == (50, 8, 3)


def test_a_variant_beside_a_split_is_reported_and_not_joined(write, sums, capsys):
    write("set/test_socratic.jsonl", sums(0, 5))
    assert sizes(load_test(str(write("set/test.jsonl", sums(0, 5)).parent))) == (0, 0, 5)
    assert "not reading test_socratic.jsonl" in capsys.readouterr().err


def test_two_files_for_one_split_are_refused(write, sums):
    write("set/train.csv", "question,answer\na,1\n")
    with pytest.raises(UserError, match="could each be the train split"):
        load_splits(str(write("set/train.jsonl", sums(0, 5)).parent))


def test_a_subset_is_chosen_by_name(write, sums):
    write("set/easy/test.jsonl", sums(0, 2))
    folder = write("set/hard/test.jsonl", sums(0, 3)).parents[1]
    assert sizes(load_test(f"{folder}:hard")) == (0, 0, 3)
    with pytest.raises(UserError, match=r"name of a subset.*easy, hard"):
        load_test(str(folder))


@pytest.mark.parametrize("source", ["gsm8", "mine.csv", "sets/mine.jsonl", "here/mine", "./a/b", "~nobody-/x", ""])
def test_a_mistyped_path_never_reaches_the_hub(source, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rlvr.data.tables.hub_records", lambda *_: pytest.fail("asked the hub"))
    with pytest.raises(UserError, match="no such file"):
        load_splits(source)


def test_the_demo_loads_by_name():
    assert len(load_splits("demo", validation_size=5).validation) == 5
    unseen = load_test("demo-unseen")
    assert unseen.test and not unseen.train
    with pytest.raises(UserError, match="only test problems"):
        load_splits("demo-unseen")


@pytest.mark.parametrize("name", ["demo", "demo-unseen"])
def test_the_demo_goes_through_to_problem_and_a_template(name):
    plain = load_test(name)
    assert load_test(name, Layout(to_problem=lambda row, _: row)) == plain
    doubled = load_test(name, Layout(to_problem=lambda row, _: {"answer": 2 * int(row["answer"])}))
    assert numbers(doubled.problems) == [2 * each for each in numbers(plain.problems)]
    worded = load_test(name, Layout(template=Template("Solve: {question}")))
    assert sizes(worded) == sizes(plain)
    assert [each.question for each in worded.problems] == [f"Solve: {each.question}" for each in plain.problems]


def test_the_demos_template_also_words_its_unseen_phrasings():
    run = {"data": "demo", "template": "Solve: {question}"}
    assert layered(run, {"data": "demo-unseen"})["template"] == run["template"]
    assert "template" not in layered(run, {"data": "gsm8k"})


def test_reading_takes_linear_time(write, sums):
    def seconds(count):
        path = write("a.jsonl", sums(0, count))
        started = time.process_time()
        assert sum(sizes(load_splits(str(path)))) == count
        return time.process_time() - started

    assert seconds(100_000) < 30 * seconds(10_000)


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs local copies of the public data sets")
@pytest.mark.parametrize(
    ("name", "expected"), [("gsm8k", (7273, 200, 1319)), ("math500", (0, 0, 500)), ("humaneval", (0, 0, 164))]
)
def test_public_data_sets_load_whole(name, expected):
    assert sizes(load_test(str(SHARED / name))) == expected
