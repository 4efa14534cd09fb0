import json

import pytest

from rlvr.data import Layout, load_test
from rlvr.notices import UserError
from rlvr.types import Problem


@pytest.fixture
def problem(write):
    return lambda row, **layout: load_test(str(write("a.jsonl", [row])), Layout(**layout)).test[0]


@pytest.fixture
def answers(write):
    def answers(*written, decimal=None, separator=";"):
        content = "question;answer\n" + "".join(f"How much?;{answer}\n" for answer in written)
        path = write("a.csv", content.replace(";", separator))
        return [problem.answer for problem in load_test(str(path), Layout(decimal=decimal)).test]

    return answers


def test_gsm8k_steps_become_the_solution(problem):
    row = {"question": "q", "answer": "Half is 48/2 = <<48/2=24>>24.\n#### 1,072"}
    assert problem(row) == Problem("q", "1,072", "Half is 48/2 = 24.")


def test_an_answer_column_outranks_the_box_in_a_solution(problem):
    row = {"problem": "q", "solution": r"So \boxed{1/2}.", "answer": "0.5"}
    assert problem(row) == Problem("q", "0.5", r"So \boxed{1/2}.")


def test_a_lone_solution_gives_its_last_box(problem):
    solution = r"Not \boxed{1} but $\boxed{\left\{\frac{1}{2}\right.}$."
    assert problem({"problem": "q", "solution": solution}) == Problem("q", r"\left\{\frac{1}{2}\right.", solution)


def test_steps_without_a_final_answer_are_refused(problem):
    with pytest.raises(UserError, match="no final answer"):
        problem({"problem": "q", "solution": "First this.\nThen that."})


def test_chat_messages_give_the_question_and_its_history(problem):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2 + 2?"}]
    assert problem({"prompt": chat, "reward_model": {"ground_truth": 4}}) == Problem("2 + 2?", "4", history=(chat[0],))


def test_named_columns_outrank_usual_ones(problem):
    row = {"question": "no", "answer": "no", "Frage": "q", "Antwort": "1"}
    assert problem(row, question_column="frage", answer_column="antwort") == Problem("q", "1")


def test_unknown_columns_are_listed_with_the_flag_to_pass(problem):
    with pytest.raises(UserError, match=r'"Frage", "Antwort".*--question-column'):
        problem({"Frage": "q", "Antwort": "1"})


def test_humaneval_rows_are_code_tasks(write):
    task = {"prompt": "\ndef one():\n", "test": "def check(f):\n    assert f() == 1\n", "entry_point": "one"}
    splits = load_test(str(write("a.jsonl", [task | {"canonical_solution": "    return 1\n"}, task])))
    assert splits.kind == "code"
    assert splits.test[0].question == task["prompt"]
    assert [json.loads(problem.answer) for problem in splits.test] == [
        task | {"solution": "    return 1\n"},
        task | {"solution": None},
    ]


def test_decimal_commas_become_points(answers):
    written = answers("2,5", "-0,125", "1.234,50", "3,5 kg", "007", "(2,5)")
    assert written == ["2.5", "-0.125", "1234.50", "3.5 kg", "007", "(2,5)"]


@pytest.mark.parametrize("doubtful", ["1,250", "1.250", "2.75"])
def test_a_doubtful_number_beside_decimal_commas_is_refused(answers, doubtful):
    with pytest.raises(UserError, match=rf'a\.csv, row 3: the answer "{doubtful}".*row 2.*--decimal'):
        answers("2,5", doubtful)


def test_the_decimal_setting_settles_the_doubt(answers):
    assert answers("2,5", "1,250", "1.250", decimal="comma") == ["2.5", "1.250", "1250"]
    assert answers("2,5", "1,250", decimal="point") == ["2,5", "1,250"]


def test_commas_that_are_not_decimal_marks_stay(answers):
    assert answers("1,250", "2.5") == ["1,250", "2.5"]
    assert answers("-2,1", r"\frac{1}{2}", separator="\t") == ["-2,1", r"\frac{1}{2}"]


def test_a_json_number_is_never_read_with_a_decimal_comma(problem):
    assert problem({"question": "q", "answer": 1.125}, decimal="comma").answer == "1.125"


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_problem_keeps_its_row_with_native_values(write, name):
    row = {"question": "q", "answer": 7, "weight": 0.5, "code": "007", "hard": True, "meta": {"sizes": [1, -2]}}
    assert repr(load_test(str(write(name, [row]))).test[0].row) == repr(row)


def test_csv_cells_stay_text_in_the_row(write):
    [problem] = load_test(str(write("a.csv", "question,answer,country\nq,007,NA\n"))).test
    assert problem.row == {"question": "q", "answer": "007", "country": "NA"}


def test_a_code_task_keeps_its_row(problem):
    row = {"task_id": 3, "prompt": "def one():", "test": "def check(f): pass", "entry_point": "one"}
    assert problem(row).row == row


def test_the_demo_has_rows():
    problem = load_test("demo").test[0]
    assert problem.row == {"question": problem.question, "answer": problem.answer, "solution": problem.solution}
