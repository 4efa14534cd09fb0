"""What a user's function may return, and TRL's own rewards."""

import math

import numpy as np
import pytest
import torch
import trl.rewards

import rlvr
from rlvr.environments.custom import CustomEnvironment
from rlvr.evaluation.stats import compare
from rlvr.rewards import load_reward, load_verifier
from rlvr.rewards.verifier import CallOptions
from rlvr.rewards.verifiers.custom import MAX_SCORE, score_from
from rlvr.types import Problem, Rollout

PROBLEM = Problem("3 + 4?", "7", row={"question": "3 + 4?", "answer": "7"})
RIGHT = Rollout(PROBLEM, "<think>So.</think> \\boxed{7}", completion_ids=(1, 2, 3, 4))
WRONG = Rollout(PROBLEM, "\\boxed{8}", completion_ids=(1,) * 8)
TRL_REWARDS = {
    "accuracy_reward": ((), [1, 0]),
    "reasoning_accuracy_reward": ((), [1, 0]),
    "think_format_reward": ((), [1, 0]),
    "get_cosine_scaled_reward": ((8,), [0.75, -0.5]),
    "get_repetition_penalty_reward": ((3,), [0, -5 / 6]),
    "get_soft_overlong_punishment": ((10, 4), [0, -0.5]),
}


@pytest.mark.parametrize("name", [name for name in trl.rewards.__all__ if callable(getattr(trl.rewards, name))])
def test_each_of_trls_rewards_works_as_an_extra_reward(name, tmp_path):
    arguments, rewards = TRL_REWARDS[name]
    file = tmp_path / "own.py"
    file.write_text(f"from trl.rewards import {name}\nreward = {name}{arguments or ''}\n")
    reward = load_reward(f"{file}:reward", CallOptions([PROBLEM]))
    assert [score.value for score in reward([RIGHT, WRONG])] == pytest.approx(rewards)


@pytest.mark.parametrize("kind", [np.float32, np.float16, torch.tensor, lambda value: torch.tensor(value).bfloat16()])
def test_a_score_meets_the_mark_in_its_own_precision(kind):
    assert score_from(kind(0.7), 0.7).correct
    assert score_from({"score": kind(0.7)}, 0.7).correct
    assert not score_from(kind(0.69), 0.7).correct


@pytest.mark.parametrize("mark", [-1, 0, 5])
@pytest.mark.parametrize("verdict", [True, False, np.False_])
def test_true_or_false_in_a_dict_ignores_the_mark(verdict, mark):
    assert score_from({"score": verdict}, mark).correct == verdict


def huge(completion, gold):
    return 1e308 if gold in completion else -1e308


def test_a_huge_score_is_graded_and_compared():
    rows = [{"question": "q", "answer": "7", "completion": text} for text in "7778"]
    grades = rlvr.grade(data=rows, verifier=huge)
    assert [row["correct"] for row in grades["scores"]] == [True, True, True, False]
    assert grades["mean_score"] == MAX_SCORE / 2
    low, high = (score_from(score, None).value for score in (-1e308, 1e308))
    assert all(map(math.isfinite, compare({0: low, 1: low}, {0: high, 1: low}).ci))


def test_a_huge_reward_has_a_finite_spread_in_float32():
    rewards = [score.value for score in load_reward(huge, CallOptions([PROBLEM]))([RIGHT, WRONG])]
    assert torch.tensor(rewards * 8192).square().sum().isfinite()


def test_the_mark_is_compared_with_the_whole_score():
    assert [score_from(score, 1e300).correct for score in (1e308, 1e200)] == [True, False]


@pytest.mark.parametrize(
    ("result", "gives", "answer"),
    [(0, False, "8"), ({"score": 0, "answer": "x"}, True, "x"), ({"score": 0, "answer": None}, True, None)],
)
def test_a_verifier_says_whether_its_answers_are_its_own(result, gives, answer):
    verifier = load_verifier(lambda completion, gold: result)
    assert verifier([WRONG])[0].answer == answer
    assert verifier.gives_answers() is gives


@pytest.mark.parametrize(
    ("extractor", "gives"), [("extract_answer = str.strip", True), ("from rlvr.rewards import extract_answer", False)]
)
def test_only_an_extractor_of_the_users_own_gives_answers(extractor, gives, tmp_path):
    (tmp_path / "own.py").write_text(f"{extractor}\ndef check(completion, gold): return False\n")
    assert load_verifier(f"{tmp_path}/own.py:check").gives_answers() is gives


@pytest.mark.parametrize(("outcome", "gives"), [(1, False), ({"score": 1, "answer": "7"}, True)])
def test_an_environment_says_whether_it_gives_answers(outcome, gives):
    class Game:
        def reset(self): ...

        def step(self, reply): ...

    verifier = CustomEnvironment(Game, 1, CallOptions()).verifier(None)
    verifier([Rollout(PROBLEM, "7", outcome=outcome)])
    assert verifier.gives_answers() is gives


def test_an_environments_verifier_refuses_a_gold_alone():
    game = type("Game", (), {"reset": lambda self: None, "step": lambda self, reply: None})
    with pytest.raises(rlvr.UserError, match="needs the whole problem"):
        CustomEnvironment(game, 1, CallOptions()).verifier(None).check("7", "7", False)


def test_one_completion_that_breaks_a_trl_verifier_spoils_no_other():
    verifier = load_verifier(lambda completions, **_: [1 / text.count("7") for text in completions])
    right, wrong = verifier([RIGHT, WRONG])
    assert right.correct
    assert "ZeroDivisionError" in wrong.error


def test_trls_none_is_zero_from_a_reward_and_an_error_from_a_verifier():
    def does_not_apply(completions, **_):
        return [None] * len(completions)

    assert load_reward(does_not_apply)([RIGHT])[0].value == 0
    assert "returned None" in load_verifier(does_not_apply)([RIGHT])[0].error
