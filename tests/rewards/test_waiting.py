"""Verifiers and rewards that wait on something else, and that sometimes fail."""

import asyncio
import threading
import time
from pathlib import Path

import pytest

import rlvr as library
from rlvr.model.adapters import adapter_digest
from rlvr.rewards import load_reward, load_verifier
from rlvr.rewards.checks import check_verifier
from rlvr.rewards.verifier import CallOptions
from rlvr.runs.folder import Run
from rlvr.types import Problem, Rollout


def numbered(count):
    return [Rollout(Problem("?", "1"), str(number)) for number in range(count)]


def test_128_async_calls_of_half_a_second_take_under_five_and_keep_their_order():
    async def judge(completion):
        await asyncio.sleep(0.5 - int(completion) / 1000)
        return int(completion)

    started = time.monotonic()
    assert [score.value for score in load_reward(judge)(numbered(128))] == list(range(128))
    assert time.monotonic() - started < 5


@pytest.mark.parametrize(("concurrency", "most"), [(None, 32), (5, 5), (1, 1)])
def test_no_more_calls_overlap_than_asked(concurrency, most):
    running, counts = set(), []

    async def judge(completion):
        running.add(completion)
        counts.append(len(running))
        await asyncio.sleep(0.02 * most)
        running.remove(completion)
        return 0

    load_verifier(judge, CallOptions(concurrency=concurrency))(numbered(most + 8))
    assert max(counts) == most


def test_a_plain_function_gets_threads_only_when_asked():
    def on_main_thread(completion):
        return threading.current_thread() is threading.main_thread()

    assert all(score.value for score in load_reward(on_main_thread)(numbered(4)))
    assert not any(score.value for score in load_reward(on_main_thread, CallOptions(concurrency=4))(numbered(4)))


async def hangs_awaiting(completion):
    await asyncio.sleep(5 if completion == "3" else 0)
    return 1


async def hangs_blocking(completion):
    time.sleep(5 if completion == "3" else 0)
    return 1


def hangs(completion):
    time.sleep(5 if completion == "3" else 0)
    return 1


@pytest.mark.parametrize("function", [hangs_awaiting, hangs_blocking, hangs])
def test_each_call_has_its_own_time_limit(function):
    started = time.monotonic()
    scores = load_verifier(function, CallOptions(seconds=0.5, concurrency=4))(numbered(8))
    assert [score.correct for score in scores] == [number != 3 for number in range(8)]
    assert "time limit" in scores[3].error
    assert time.monotonic() - started < 4


def test_an_async_function_that_blocks_is_not_charged_for_the_others():
    async def blocks(completion):
        time.sleep(0.1)
        return 1

    assert all(score.correct for score in load_verifier(blocks, CallOptions(seconds=0.6))(numbered(12)))


def test_only_the_calls_that_raised_are_made_again():
    calls = []

    def flaky(completion):
        calls.append(completion)
        if completion == "2" and calls.count("2") < 3:
            raise ConnectionError("429")
        return int(completion)

    assert [score.value for score in load_reward(flaky)(numbered(4))] == [0, 1, 2, 3]
    assert calls == ["0", "1", "2", "3", "2", "2"]


def test_a_judge_over_its_rate_limit_makes_no_right_reply_wrong():
    running = set()

    async def judge(completion):
        if len(running) >= 2:
            raise ConnectionError("429")
        running.add(completion)
        await asyncio.sleep(0.03)
        running.remove(completion)
        return int(completion) % 2 == 1

    scores = load_verifier(judge)(numbered(32))
    assert [(score.correct, score.error) for score in scores] == [(number % 2 == 1, None) for number in range(32)]


@pytest.mark.parametrize(("concurrency", "tries"), [(None, 1), (2, 4)])
def test_a_verifier_is_tried_again_only_if_its_calls_overlap(concurrency, tries):
    calls = []

    def inverse(completion):
        calls.append(completion)
        return 1 / int(completion) > 0

    first, *others = load_verifier(inverse, CallOptions(concurrency=concurrency))(numbered(3))
    assert ("ZeroDivisionError" in first.error, [score.correct for score in others]) == (True, [True, True])
    assert sorted(calls) == ["0"] * tries + ["1", "2"]


def test_a_reward_that_keeps_failing_leaves_a_checkpoint_that_resumes_exactly(rlvr, recipe):
    Path("judge.py").write_text(
        "from pathlib import Path\n"
        "def judge(completions, trainer_state):\n"
        "    if trainer_state.global_step == 3 and Path('down').exists():\n"
        "        raise ConnectionError('429')\n"
        "    return [len(text) / 100 for text in completions]\n"
    )
    flags = "train", *recipe, "--reward", "judge.py:judge", "--steps", 5, "--prompts-per-step", 4, "--validate-every", 0
    rlvr(*flags, "--run", "whole")
    Path("down").touch()
    rlvr(*flags, "--run", "cut").fails_with("ConnectionError: 429", "Step 3 is saved")
    Path("down").unlink()
    assert "Resuming from step 3" in rlvr(*flags, "--run", "cut").err
    assert adapter_digest(Run(Path("cut")).lora) == adapter_digest(Run(Path("whole")).lora)


def test_the_checks_before_training_call_a_judge_on_a_small_sample():
    calls = []

    def judge(completion, gold):
        calls.append(gold)
        return f">{gold}<" in completion

    problems = [Problem(f"Say {number}", str(number)) for number in range(500)]
    check_verifier(load_verifier(judge, CallOptions(problems)), problems)
    assert len(calls) <= 25
    with pytest.raises(library.UserError, match="10 of 10 gold answers tried"):
        check_verifier(load_verifier(lambda completion, gold: False, CallOptions(problems)), problems)
