"""A verifier's scale, verifiers that cannot pass or fail, the time limit, and secrets in errors."""

import asyncio
import json
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import rlvr as library
from rlvr.environments.tools import Tool
from rlvr.notices import UserError
from rlvr.rewards.custom import guarded, user_function
from rlvr.settings.fields import TaskSettings
from rlvr.task import Consent, open_environment, open_verifier, try_out
from rlvr.types import Problem, Rollout, Splits

PROBLEMS = tuple(Problem(f"Say {n}.", str(n), row={"target": n}) for n in (1, 3, 4))
NO_GOLD = tuple(Problem(each.question, row=each.row) for each in PROBLEMS)
KEY = "sk-0123456789abcdef"


def tried(problems=PROBLEMS, **given):
    settings = TaskSettings(**given)
    verifier = open_verifier(settings, Splits((), (), problems), Consent())
    try_out(verifier, open_environment(settings, Consent()), problems)
    return verifier


def verdicts(verifier, *replies):
    return [score.correct for score in verifier([Rollout(PROBLEMS[0], reply) for reply in replies])]


def scoring(right, in_tags):
    """In each style. Their source does not show the scores."""

    def plain(completion, gold):
        return right if f">{gold}<" in completion else in_tags * ("<answer>" in completion)

    def trl(completions, answer, **_):
        return list(map(plain, completions, answer))

    def verl(solution_str, ground_truth):
        return {"score": plain(solution_str, ground_truth)}

    return [plain, trl, verl, lambda completion, target: plain(completion, target)]


def game(reward):
    def step(self, reply):
        self.won = reply == "open sesame"

    return type("Game", (), {"reset": lambda self: None, "step": step, "reward": reward})


@pytest.mark.parametrize("style", range(4))
@pytest.mark.parametrize(("right", "in_tags", "shown"), [(10, 1, r"\(1, 10\)"), (0.5, 0, "gives 0.5")])
def test_scores_that_do_not_fit_a_mark_of_1_need_a_pass_mark(style, right, in_tags, shown):
    function = scoring(right, in_tags)[style]
    with pytest.raises(UserError, match=f"{shown}.*--pass-mark"):
        tried(verifier=function)
    chosen = tried(verifier=function, pass_mark=right)
    assert verdicts(chosen, "<answer>1</answer>", "<answer>2</answer>") == [True, False]


@pytest.mark.parametrize("function", [*scoring(2, 0), *scoring(1, 0.1), *scoring(10, 0.5)])
def test_one_passing_score_needs_no_pass_mark(function):
    assert verdicts(tried(verifier=function), "<answer>1</answer>", "<answer>2</answer>") == [True, False]


def test_a_pass_mark_of_1_is_obeyed():
    assert verdicts(tried(verifier=scoring(0.5, 0)[0], pass_mark=1), "<answer>1</answer>") == [False]
    assert verdicts(tried(verifier=scoring(2, 1)[3], pass_mark=1), "<answer>1</answer>", "<answer>") == [True, True]


def test_a_scale_that_only_real_completions_show_is_refused_across_batches():
    verifier = tried(NO_GOLD, verifier=lambda completion: {"good": 10, "fair": 1}.get(completion, 0))
    assert verdicts(verifier, "fair", "bad") == [True, False]
    with pytest.raises(UserError, match=r"\(1, 10\).*--pass-mark"):
        verdicts(verifier, "good")


def test_with_no_gold_the_source_tells_a_low_top_score_from_part_credit():
    def low(completion, target):
        return 0.5 if completion == f"{target} exactly" else 0

    def part(completion, target):
        return 1 if completion == f"{target} exactly" else 0.5

    def reward(self):
        return 0.5 if self.won else -1

    for given in {"verifier": low}, {"env": game(reward)}:
        with pytest.raises(UserError, match=r"at most 0\.5.*--pass-mark"):
            tried(NO_GOLD, **given)
    assert verdicts(tried(NO_GOLD, verifier=part), "a", "b") == [False, False]


@pytest.mark.parametrize("scores", [(10, 1), (0.5, 0)])
def test_grade_gives_no_accuracy_on_an_unclear_scale(scores):
    rows = [{"completion": f"<answer>{n}</answer>", "answer": 1} for n in (1, 2)]
    with pytest.raises(UserError, match="--pass-mark"):
        library.grade(data=rows, verifier=scoring(*scores)[0])
    assert library.grade(data=rows, verifier=scoring(*scores)[0], pass_mark=scores[0])["accuracy"] == 0.5


BROKEN = [
    (lambda completion, gold: bool(completion.find(gold)), "accepts every"),
    (lambda completion, gold: "<answer>" in completion, "accepts every"),
    (lambda completion, question: True, "accepts every"),
    (lambda completions, **_: [2.0] * len(completions), "accepts every"),
    (lambda completion, question: completion.stirp() == question, "fails on every.*stirp"),
    (lambda completion, question: int(question) == int(completion), "fails on every.*ValueError"),
]


@pytest.mark.parametrize(("function", "words"), BROKEN)
def test_a_verifier_that_cannot_pass_or_fail_is_refused_except_by_grade(function, words, tmp_path):
    rows = [{"question": f"Say {n}.", "answer": n, "completion": "<answer>1</answer>"} for n in range(30)]
    for command in library.train, library.evaluate, library.passk:
        folder = {"run": tmp_path / "run"} if command is library.train else {}
        with pytest.raises(UserError, match=words):
            command(model=tmp_path / "absent", data=rows, verifier=function, **folder)
    with pytest.raises(UserError, match=words):
        library.compare(rows, rows[::-1], verifier=function)
    assert library.grade(data=rows, verifier=function)["n"] == 30


@pytest.mark.parametrize(("reward", "words"), [(lambda self: 1, "accepts every"), (lambda self: self.wn, "fails on")])
def test_an_environment_that_cannot_pass_or_fail_is_refused(reward, words):
    with pytest.raises(UserError, match=words):
        tried(env=game(reward))


@pytest.mark.parametrize(
    ("function", "right", "wrong"),
    [
        (lambda completion, target: re.search(r"RESULT (\d)", completion)[1] == str(target), "RESULT 1", "So."),
        (lambda completion, target: json.loads(completion)["n"] == target, '{"n": 1}', "So."),
        (lambda completion, gold: gold in completion, "1", "2"),
        (lambda completion: "," not in completion, "So.", "So, yes."),
        (lambda completion, target: f"Say {target}" not in completion, "So.", "Say 1"),
    ],
)
def test_a_strict_layout_a_lenient_match_and_a_constraint_are_not_refused(function, right, wrong):
    assert verdicts(tried(verifier=function), right, wrong) == [True, False]


def test_a_verifier_that_fails_on_every_real_completion_too_is_refused():
    verifier = tried(verifier=lambda completion, target: completion.split("RESULT")[1] == target)
    with pytest.raises(UserError, match=r"fails on every.*IndexError"):
        verdicts(verifier, "a", "b")


def test_a_sound_verifier_is_probed_five_times():
    calls = []
    tried(verifier=lambda completion, target: calls.append(1) or f">{target}<" in completion)
    assert len(calls) == 5


def swallows():
    with suppress(BaseException):
        time.sleep(0.2)
    return True


def spins():
    while True:
        pass


async def blocks():
    time.sleep(0.6)


async def exits():
    sys.exit(3)


@pytest.mark.parametrize("function", [swallows, spins, blocks, lambda: asyncio.sleep(60)])
def test_a_call_that_overran_is_an_error_in_any_thread_and_delays_no_other(function):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(guarded, function, "", 0.05).result().kind == "TimeUp"
    assert guarded(function, "", 0.05).kind == "TimeUp"
    assert guarded(lambda: asyncio.sleep(0, "next"), "", 0.3) == "next"


def test_an_exit_in_an_async_call_spoils_no_other():
    assert guarded(exits, "", 2).cause == "SystemExit: 3"
    assert guarded(lambda: asyncio.sleep(0, "next"), "", 2) == "next"


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("401 for url 'https://judge.test/v1?key=hunter2' today", "https://judge.test/v1?*** today"),
        ("Max retries exceeded with url: /v1?q=a b&key=hunter2", "url: /v1?*** b&***"),
        ("postgres://me:hunter2@db.test/rows is down", "postgres://***@db.test/rows is down"),
        ("." * 275 + KEY, ".***"),
        ("Is 1/2 right? No.", "Is 1/2 right? No."),
    ],
)
def test_an_error_holds_no_secret(message, kept, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", KEY)

    def fails(completion: str):
        raise ValueError(message)

    rows = [{"completion": "a", "answer": 1}]
    assert library.grade(data=rows, verifier=fails)["scores"][0]["error"].partition(" (line")[0].endswith(kept)
    assert Tool(user_function(fails)).call(fails, {"completion": "a"}, 5).endswith(kept)
    for role in {"reward": [fails]}, {"to_problem": fails}:
        with pytest.raises(UserError, match=re.escape(kept)):
            library.grade(data=rows, **role)


def test_a_result_that_is_no_score_is_shown_without_secrets(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", KEY)
    result = library.grade(data=[{"completion": "a"}], verifier=lambda completion: {"error": f"{KEY} is refused" * 2})
    assert "{'error': '*** is refused*** is refused'}" in result["scores"][0]["error"]
