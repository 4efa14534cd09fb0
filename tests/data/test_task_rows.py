"""Rows of any shape: templates, `to_problem`, structured golds, chat turns and mixes."""

import json

import numpy as np
import pandas as pd
import pytest

from rlvr.notices import UserError
from rlvr.settings.fields import Settings
from rlvr.task import splits_of
from tests import tiny

PUZZLES = [{"nums": [n, 2], "target": n + 2, "tags": ["a", "b"], "hard": n > 9, "zip": f"0{n}"} for n in range(20)]


def own(completion):
    return True


def problems(data, **settings):
    return sorted(splits_of(Settings(data=data, **settings)).problems, key=lambda each: each.origin.where[-2:])


@pytest.mark.parametrize("suffix", ["csv", "array.csv", "jsonl", "parquet"])
def test_every_format_gives_the_template_and_the_reward_the_same_values(suffix, tmp_path):
    table, path = pd.DataFrame(PUZZLES), tmp_path / f"puzzles.{suffix}"
    if suffix == "jsonl":
        tiny.write_rows(path, PUZZLES)
    else:
        if suffix == "array.csv":  # as a table that came from Parquet is written
            table[["nums", "tags"]] = table[["nums", "tags"]].map(np.array)
        getattr(table, f"to_{suffix.rpartition('.')[2]}")(path, index=False)
    found = problems(path, template="Reach {target} with {nums}, {tags[1]}\\n{zip} {target:03}", verifier=own)
    assert [each.row for each in found] == PUZZLES
    assert found[1].question == "Reach 3 with [1, 2], b\n01 003"
    assert {each.gold for each in found} == {None}  # the question shows `target`, so that is no gold


def test_a_template_shows_a_number_as_it_was_written(tmp_path):
    (tmp_path / "rows.csv").write_text("version,answer\n" + "".join(f"3.{n},{n}\n" for n in range(1, 21)))
    assert problems(tmp_path / "rows.csv", template="After {version}?")[9].question == "After 3.10?"


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("Reach {targt}", 'no column "targt".*"nums", "target"'),
        ("Reach {target", "Cannot read --template"),
        ("Reach {} with {nums}", "names no column"),
        ("Reach it", "names no column"),
        ('Reply as {"a": {target}}', "write a brace"),
        ("{nums[5]}", "row 1: --template cannot fill"),
        ("{nums.__class__}", "no column"),
    ],
)
def test_a_bad_template_is_refused(template, words):
    with pytest.raises(UserError, match=words):
        problems(PUZZLES, template=template, verifier=own)


def test_to_problem_writes_the_question_and_keeps_the_other_columns():
    def to_problem(row):
        return None if row["hard"] else {"prompt": f"Add {row['nums']}", "gold": row["nums"].pop() + 100}

    found = problems([row | {"question": "unused", "answer": 0} for row in PUZZLES], to_problem=to_problem)
    assert (len(found), found[1].question, found[1].gold, found[1].row["nums"]) == (10, "Add [1, 2]", "102", [1, 2])
    with pytest.raises(UserError, match=r"row 1.*KeyError: 'numbers'.*nums, target"):
        problems(PUZZLES, to_problem=lambda row: row["numbers"])


@pytest.mark.parametrize(("columns", "gold"), [({"answer": "seven"}, "seven"), ({}, "7")])
def test_a_solution_from_to_problem_is_the_gold_only_where_the_row_has_no_answer(columns, gold):
    rows = [{"question": f"Number {n}?"} | columns for n in range(20)]
    assert problems(rows, to_problem=lambda row: {"solution": "So \\boxed{7}."}, verifier="text")[0].gold == gold


@pytest.mark.parametrize(
    ("golds", "read"),
    [([[1], [1, 2]], [[1], [1, 2]]), ([[1], ["a"]], ["1", "a"]), ([{"a": 1.5}, None], [{"a": 1.5}, None])],
)
def test_a_gold_may_be_a_list_an_object_or_absent(golds, read):
    rows = [{"question": f"Number {n}?", "answer": golds[n % 2]} for n in range(20)]
    assert [each.gold for each in problems(rows, verifier=own)[:2]] == read


def test_a_built_in_verifier_still_needs_one_plain_gold():
    for answer in [1, 2], None:
        with pytest.raises(UserError, match='row 1: "answer" is'):
            problems([{"question": "Which?", "answer": answer}])


def test_chat_rows_keep_every_turn_up_to_the_question():
    def chat(n):
        turns = ("system", "Be brief."), ("human", f"Think of {n}."), ("gpt", "Done."), ("human", "Double it.")
        return [{"from": role, "value": text} for role, text in (*turns, ("gpt", "the answer"))]

    found = problems([{"conversations": chat(n), "answer": 0} for n in range(20)])
    assert [turn["role"] for turn in found[0].messages] == ["system", "user", "assistant", "user"]
    assert "the answer" not in json.dumps(found[0].messages)
    assert len({each.id for each in found}) == 20


def test_a_template_around_messages_keeps_their_earlier_turns():
    system = {"role": "system", "content": "Be brief."}
    rows = [{"prompt": [system, {"role": "user", "content": f"Is {n} odd?"}], "answer": n % 2} for n in range(20)]
    found = problems(rows, template="{prompt}\\nsay 1 \\neq 0")[0]
    assert (found.history, found.question) == ((system,), "Is 0 odd?\nsay 1 \\neq 0")
    with pytest.raises(UserError, match="Use one of the two"):
        problems(rows, template="{prompt}", to_problem=lambda row: "Why?")


def test_a_system_column_is_a_system_turn_unless_only_the_last_turn_is_asked_for():
    rows = [{"system": "Be brief.", "question": f"Number {n}?", "answer": n} for n in range(20)]
    assert problems(rows)[0].history == ({"role": "system", "content": "Be brief."},)
    assert problems(rows, chat_turns="last")[0].history == ()


def test_mixing_keeps_each_sets_split_and_takes_them_in_turn(colours):
    mixed, alone = (splits_of(Settings(data=data)) for data in ([colours, "demo"], colours))
    assert [each.origin.source for each in mixed.test[:4]] == ["colours", "demo"] * 2
    assert tuple(each for each in mixed.test if each.origin.source == "colours") == alone.test
    with pytest.raises(UserError, match="twice"):
        splits_of(Settings(data=["demo", "demo"]))
