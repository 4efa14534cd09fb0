"""Which of a row's columns make the question and the gold answer."""

import csv

import pytest

from rlvr.data import Layout, RowsInMemory, load_test
from rlvr.data.columns import Template
from rlvr.notices import UserError
from rlvr.rewards.custom.binding import gold_cell

PLAIN = {"question": "How many?", "answer": 3}


def problems(rows, **layout):
    return load_test(RowsInMemory(rows), Layout(**layout)).test


def chat(*contents):
    return [{"role": ("user", "assistant")[at % 2], "content": each} for at, each in enumerate(contents)]


@pytest.mark.parametrize("first", [{"input": ""}, {"input": " "}, {"input": None}, {}])
def test_alpacas_instruction_and_input_are_joined(first):
    rows = [{"instruction": "Add 1 and 2.", "output": "3"} | first]
    rows += [{"instruction": "Double it.", "input": number, "output": 2 * number} for number in (0, 5)]
    assert [each.question for each in problems(rows)] == ["Add 1 and 2.", "Double it.\n\n0", "Double it.\n\n5"]


def test_alpaca_is_joined_in_a_csv_file_too(tmp_path):
    with (path := tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["Instruction", "Input", "Output"], ["Say 1.", "", 1], ["Double it.", "1.10", 2.2]])
    assert [each.question for each in load_test(str(path)).test] == ["Say 1.", "Double it.\n\n1.10"]


@pytest.mark.parametrize("flag", [{"question_column": "instruction"}, {"answer_column": "input"}])
def test_a_flag_keeps_the_input_out_of_the_question(flag):
    assert problems([{"instruction": "Pick one.", "input": "7", "output": "8"}], **flag)[0].question == "Pick one."


@pytest.mark.parametrize(
    ("columns", "name"),
    [
        ({"Context": "Ann has 3 pens."}, "Context"),
        ({"Body": "Ann has 3 pens."}, "Body"),
        ({"input": "Ann has 3 pens."}, "input"),
        ({"choices": ["2", "3"]}, "choices"),
        ({"A": 2, "B": 3, "C": 4}, "A"),
        ({"option_a": "two", "option_b": "three", "option_c": "four"}, "option_a"),
        ({"image": "pens.png"}, "image"),
        ({"images": [{"bytes": b"\x89PNG", "path": None}]}, "images"),
        ({"image_1": b"\x89PNG"}, "image_1"),
        ({"figure": {"bytes": b"\x89PNG", "path": None}}, "figure"),
    ],
)
def test_a_column_that_the_model_would_not_see_is_refused_in_any_row(columns, name):
    rows = [PLAIN | dict.fromkeys(columns), PLAIN | columns]
    with pytest.raises(UserError, match=f'row 2: .* not "{name}".*--question-column question'):
        problems(rows)
    assert problems(rows, question_column="question") == problems([PLAIN, PLAIN])
    assert problems(rows, template=Template("{question}")) == problems([PLAIN, PLAIN])


def test_the_template_that_the_refusal_offers_shows_every_option():
    rows = [PLAIN | {"A": "two", "B": "three", "C": "four", "D": "five"}]
    with pytest.raises(UserError) as refusal:
        problems(rows)
    offered = str(refusal.value).split('--template "')[1].split('"')[0]
    assert problems(rows, template=Template(offered))[0].question == "How many?\ntwo\nthree\nfour\nfive"


def test_columns_that_the_question_already_shows_are_not_refused():
    row = {"question": "Ann has pens. What is 2 + 3 + 4?", "context": "Ann has pens.", "a": 2, "b": 3, "c": 4}
    assert problems([row | {"answer": 9}])[0].answer == "9"


def test_the_last_assistant_turn_is_the_gold_where_no_column_gives_one():
    sharegpt = [{"from": "human", "value": "2 + 2?"}, {"from": "gpt", "value": "Add.\n#### 4"}]
    parts = [{"type": "reasoning", "reasoning": "Hm, 5?"}, {"type": "text", "text": "6"}]
    read = problems([{"messages": each} for each in (chat("1?", "1", "Next?", "2"), sharegpt, chat("3 + 3?", parts))])
    assert [(each.question, each.answer) for each in read] == [("Next?", "2"), ("2 + 2?", "4"), ("3 + 3?", "6")]
    assert read[0].history == tuple(chat("1?", "1"))
    assert problems([{"messages": chat("2 + 2?", "5"), "answer": 4}])[0].answer == "4"
    assert problems([{"messages": chat("2 + 2?", "4")}], template=Template("Q: {messages}"))[0].answer == "4"


def test_a_chat_with_no_last_reply_has_no_gold():
    rows = [{"messages": chat("1?", "1", "Next?")}, {"messages": chat("2 + 2?", "4")}]
    with pytest.raises(UserError, match='row 1: "the last assistant turn" is empty or missing'):
        problems(rows)
    assert [each.gold for each in problems(rows, needs_gold=False)] == [None, "4"]


def test_a_name_reaches_any_depth():
    rows = [{"doc": {"turns": [{"text": "Hello."}, {"text": "2 + 2?"}], "golds": [[4]], "a.b": 5}}]
    (problem,) = problems(rows, question_column="doc.turns[-1].text", answer_column="doc.golds[0][0]")
    assert (problem.question, problem.answer, gold_cell(problem)) == ("2 + 2?", "4", 4)
    (problem,) = problems(rows, template=Template("Q: {doc.turns[1].text}"), answer_column="doc.a.b")
    assert (problem.question, problem.answer) == ("Q: 2 + 2?", "5")


@pytest.mark.parametrize("name", ["doc.turns[1]", "doc.turns.text", "doc[0]", "doc.turns[0][0]", "doc.turns[x]"])
def test_a_name_that_reaches_nothing_is_refused(name):
    with pytest.raises(UserError, match="has no column"):
        problems([{"doc": {"turns": ["2 + 2?"]}, "answer": 4}], question_column=name)
