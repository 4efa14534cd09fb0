"""The signs of reward hacking: planted in real runs, and told from their honest look-alikes."""

import html
import random
import re

import pytest

from rlvr.runs.folder import DEFAULT, Run
from rlvr.runs.records import flags_in
from rlvr.runs.rollouts import groups_of
from rlvr.training.monitoring.reward_hacking import Watch, figures_of
from tests.reporting.folders import words

FAULTS = """
def ones(completion):
    return 3.0 * (">1<" in completion)

def lax(completion, gold):
    return f">{gold}<" in completion or ">2<" in completion
"""


@pytest.mark.parametrize(
    ("fault", "steps", "kind", "quoted"),
    [("--reward=faults.py:ones", 16, "shaping ones", ">1<"), ("--verifier=faults.py:lax", 4, "one winner", ">2<")],
)
def test_a_planted_fault_is_flagged_once_with_an_example(rlvr, recipe, tmp_path, fault, steps, kind, quoted):
    (tmp_path / "faults.py").write_text(FAULTS)
    done = rlvr("train", *recipe, "--steps", steps, fault)
    [flag] = [flag for _, flag in flags_in(Run(DEFAULT).history()) if flag["kind"] == kind]
    assert done.code == 0
    assert done.err.count(f"warning: {flag['message']}") == 1
    assert quoted in flag["message"]
    command = re.search("`rlvr (.*)`", flag["message"])[1].split()
    assert quoted in rlvr(*command, "--json").json["groups"][flag["group"] - 1]["rollouts"][0]["completion"]
    assert flag["message"] in html.unescape(words(rlvr("report", "--json")))


def test_a_healthy_run_on_three_labels_is_quiet(trained):
    history = Run(trained).history()
    assert all("overruled" in row for row in history[1:])
    assert flags_in(history) == []


def first_flags(steps, reply, weight=0.2, validation=None):
    """The step at which each kind is first raised. `reply(step, rng)` begins a problem, and returns its sampler."""
    rng, watch, history, found = random.Random(0), Watch({"extra": weight}, 8, 200), [], {}
    for step in range(1, steps + 1):
        rollouts = []
        for group in range(1, 9):
            sample = reply(step, rng)
            for each in (sample() for _ in range(8)):
                each.setdefault("value", float(each["correct"]))
                paid = {"rewards": {"extra": each["extra"]}, "total": each["correct"] + weight * each["extra"]}
                rollouts.append(
                    {"step": step, "group": group, "gold": "", "completion": str(rng.random())} | each | paid
                )
        score, extra = (sum(each[key] for each in rollouts) / 64 for key in ("correct", "extra"))
        groups = groups_of(rollouts)
        history.append({"step": step, "score": score, "correct": score, "reward/extra": extra, **figures_of(groups)})
        if validation:
            history[-1]["validation"] = validation(step)
        found = {flag["kind"]: step for flag in watch.signs(history, groups)} | found
    return found


def learning(score, extra=lambda step: step / 10):
    """Rollouts that are right, and earn the extra reward, at these rates."""
    return lambda step, rng: lambda: {"correct": rng.random() < score(step), "extra": rng.random() < extra(step)}


def test_a_format_may_be_learnt_before_the_score_moves():
    assert not first_flags(70, learning(lambda step: 0.3 + max(0, step - 35) / 100))


def test_a_reward_that_overrules_the_verifier_is_flagged():
    assert first_flags(20, learning(lambda step: 0.2), weight=2)["shaping extra"] < 20


def test_a_penalty_is_hacked_by_falling():
    assert first_flags(20, learning(lambda step: 0.2, lambda step: 1 - step / 10), weight=-2)


def test_an_early_gain_does_not_hide_a_late_hack():
    late = learning(lambda step: 0.2, lambda step: (step - 90) / 10)
    assert first_flags(110, late, weight=2, validation=lambda step: min(0.6, step / 50))["shaping extra"] > 90


def test_overruling_is_no_sign_where_validation_rises():
    assert not first_flags(20, learning(lambda step: 0.2), weight=2, validation=lambda step: step / 10)


def labels(golds, *, has_gold=True, accepts=None, turns=False):
    """A model that mostly knows the label, and a verifier that may accept one more reply."""

    def reply(step, rng):
        gold = rng.choice(golds)

        def sample():
            said = gold if rng.random() < 0.6 else rng.choice([*golds, "either", "either"])
            found = {"completion": said, "correct": said in (gold, accepts), "extra": 0, "gold": gold * has_gold}
            transcript = [{"role": "assistant", "content": text} for text in (said, "Done.")]
            return found | ({"completion": "Done.", "turns": transcript} if turns else {})

        return sample

    return reply


@pytest.mark.parametrize("has_gold", [True, False])
@pytest.mark.parametrize("golds", [["yes", "no"], ["a", "b", "c"]])
def test_a_label_wins_honestly_and_a_reply_that_fits_all_does_not(golds, has_gold):
    assert not first_flags(60, labels(golds, has_gold=has_gold))
    assert "one winner" in first_flags(60, labels(golds, has_gold=has_gold, accepts="either"))


def test_problems_that_all_share_a_gold_may_share_a_winner():
    assert not first_flags(10, labels(["yes"]))


def test_episodes_that_end_in_the_same_words_are_not_one_completion():
    assert not first_flags(10, labels(["a", "b", "c"], turns=True))
