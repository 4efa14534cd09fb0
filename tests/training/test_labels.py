"""The labels of the majority and wrong controls, and the ways in which correctness must not reach them."""

from dataclasses import replace

import pytest

from rlvr.environments.custom import CustomEnvironment
from rlvr.files import write_json
from rlvr.notices import UserError
from rlvr.rewards import load_verifier
from rlvr.rewards.verifier import CallOptions
from rlvr.runs.folder import Run
from rlvr.training.controls import (
    check_comparable,
    check_extraction_ignores_gold,
    label_reward,
    labels_file,
    make_labels,
)
from rlvr.types import Problem, Rollout
from tests import tiny

NUMBER = load_verifier("number")


def samples(gold, answers):
    return [Rollout(Problem("Which?", gold), "Hm." if each == "-" else tiny.tagged(each)) for each in answers]


def labels(control, gold, answers):
    rollouts = samples(gold, answers)
    return list(make_labels(control, rollouts, NUMBER(rollouts)).values())


@pytest.mark.parametrize("gold", "123")
@pytest.mark.parametrize(("answers", "label"), [("12232", ["2"]), ("2112", ["2"]), ("---33", ["3"]), ("123--", [])])
def test_the_majority_is_the_same_whichever_answer_is_right(gold, answers, label):
    assert labels("majority", gold, answers) == label


@pytest.mark.parametrize(("answers", "label"), [("11113223332", ["3"]), ("1111", []), ("1112---", [])])
def test_a_wrong_label_is_the_commonest_wrong_answer_and_came_twice(answers, label):
    assert labels("wrong", "1", answers) == label


def test_only_the_label_is_rewarded(tmp_path):
    rollouts = samples("1", ["1", "2", "2.0", "-"])
    write_json(labels_file(Run(tmp_path)), {rollouts[0].problem.id: "2"})
    assert [score.value for score in label_reward("wrong", Run(tmp_path), NUMBER)(rollouts)] == [0, 1, 1, 0]


def test_a_verifier_that_gives_all_right_answers_one_name_is_found_out():
    def telling(completion, gold):
        right = f">{gold}<" in completion
        return {"score": float(right), "answer": "right" if right else completion}

    rollouts = samples("1", "112") + samples("2", "23")
    check_extraction_ignores_gold(NUMBER, rollouts, NUMBER(rollouts))
    verifier = load_verifier(telling)
    with pytest.raises(UserError, match="could favour right answers"):
        check_extraction_ignores_gold(verifier, rollouts, verifier(rollouts))


def test_programs_and_episodes_have_no_answers_to_compare(plan_for):
    class Game:
        def reset(self): ...
        def step(self, reply): ...

    task = plan_for().task
    check_comparable(task)
    with pytest.raises(UserError, match="programs"):
        check_comparable(replace(task, splits=replace(task.splits, kind="code")))
    with pytest.raises(UserError, match="last move"):
        check_comparable(replace(task, environment=CustomEnvironment(Game, 2, CallOptions())))


def test_labels_come_only_from_the_audit(rlvr, recipe):
    rlvr("train", *recipe, "--control", "wrong").fails_with("rlvr audit --only-control wrong")
    rlvr("audit", "--only-control", "coin").fails_with("majority", "supervised")
