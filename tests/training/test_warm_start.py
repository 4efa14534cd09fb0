"""Supervised training before GRPO."""

import json
import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from rlvr.files import read_rows
from rlvr.model.adapters import adapter_digest
from rlvr.replies import gold_replies
from rlvr.runs.folder import DEFAULT, Run
from rlvr.training.stages.supervised import IGNORED, _SftMonitor, example_of
from rlvr.types import Problem
from tests import tiny

RUN = Run(DEFAULT)


def test_supervised_training_alone_lifts_the_bare_base_and_grpo_goes_on_from_it(rlvr, recipe):
    flags = *recipe, "--warm-start", "gold", "--warm-steps", 30
    alone = rlvr("run", *flags, "--steps", 0, "--json").json
    assert alone["base"]["pass_at_1"] < 0.6
    assert alone["tuned"]["pass_at_1"] > 0.8
    assert [(stage["name"], stage["lift"]) for stage in alone["stages"]] == [("warm start", alone["lift"])]
    assert "By stage" in RUN.report.read_text()
    warm = adapter_digest(RUN.warm_start.lora)

    both = rlvr("run", "--steps", 2, "--on-trouble", "warn", "--json").json
    assert adapter_digest(RUN.warm_start.lora) == warm
    assert RUN.history()[0]["validation"] == RUN.warm_start.history()[-1]["validation"]
    assert both["base"] == alone["base"]
    assert [stage["name"] for stage in both["stages"]] == ["warm start", "GRPO"]
    assert sum(stage["lift"] for stage in both["stages"]) == pytest.approx(both["lift"])
    assert "warm start" in rlvr("eval").out

    rlvr("train", *recipe, "--steps", 1, "--overwrite", "--json").json  # noqa: B018
    assert not RUN.stages.exists()


def test_a_stopped_warm_start_can_be_measured_and_resumes_to_the_same_adapter(rlvr, recipe, monkeypatch):
    flags = "train", *recipe, "--warm-start", "gold", "--warm-steps", 6, "--steps", 0
    assert rlvr(*flags, "--run", "whole").code == 0
    with monkeypatch.context() as patch:
        patch.setattr(
            _SftMonitor, "validation_is_due", lambda _, step: step == 3 and os.kill(os.getpid(), signal.SIGTERM)
        )
        assert rlvr(*flags).code == 128 + signal.SIGTERM
    assert "checkpoint-3 is measured" in rlvr("eval", "--limit", 4).err
    rlvr(*flags, "--warm-lr", 0.1).fails_with("other settings", "--warm-lr")
    assert "Resuming from step 3" in rlvr(*flags).err
    assert adapter_digest(RUN.lora) == adapter_digest(Path("whole/lora"))


def test_self_trains_on_the_bases_own_right_samples_and_controls_start_from_it(rlvr, recipe, colours):
    flags = "--warm-start", "self", "--warm-steps", 2, "--steps", 1, "--prompts-per-step", 4, "--max-tokens", 24
    rlvr("train", *recipe[:-6], *flags, "--json").json  # noqa: B018
    golds = {row["question"]: row["answer"] for row in read_rows(colours / "train.jsonl")}
    replies = read_rows(RUN.warm_start.path / "replies.jsonl")
    assert len(replies) > 10
    assert all(golds[reply["question"]] in reply["completion"] for reply in replies)

    checks = rlvr("audit", "--only-control", "random", "--limit", 8, "--samples", 2, "--json").json["checks"]
    assert "control minus warm start" in next(each["figure"] for each in checks if each["name"] == "random_reward")
    assert Run(RUN.controls / "random").read()["start_adapter"] == RUN.read()["warm_start"]


def test_a_transcript_is_replayed_with_the_real_tool_whose_result_is_not_trained_on(plan_for):
    task = plan_for(tools=["calculator"], max_tokens=300).task
    call = {"type": "function", "function": {"name": "calculator", "arguments": {"expression": "6*7"}}}
    messages = [
        {"role": "user", "content": "6 times 7?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "a result that was recorded"},
        {"role": "assistant", "content": "It is 42."},
    ]
    (reply,), _ = gold_replies(task, [Problem("6 times 7?", "42", row={"messages": messages})], 300)
    assert [turn["content"] for turn in reply.turns[1:]] == ["42", "It is 42."]
    labels = [token for token in example_of(reply)["labels"] if token != IGNORED]
    written = f"<tool_call>{json.dumps(call['function'])}</tool_call>It is 42.<|end|>"
    assert task.prompter.tokenizer.decode(labels) == written


def test_a_gold_reply_must_be_accepted_and_finished(plan_for):
    task = plan_for().task
    right = Problem("1 + 1?", "2", "1 + 1 = 2")
    assert [reply.text for reply in gold_replies(task, [right], 12)[0]] == ["1 + 1 = 2"]
    assert [reply.text for reply in gold_replies(task, [replace(right, solution="1 + 1 = 3")], 12)[0]] == ["2"]
    assert gold_replies(task, [right], 1) == ([], "A problem: '1' is longer than --max-tokens 1.")


def test_a_rejected_example_or_gold_reply_is_shown(rlvr, recipe, tmp_path):
    (tmp_path / "check.py").write_text(
        "def reference(gold):\n    return f'[{gold}]'\n"
        "def check(completion, gold):\n    return completion == reference(gold)\n"
    )
    flags = "--verifier", "check.py:check", "--format", "none", "--shots", 1, "--warm-start", "gold"
    outcome = rlvr("train", *recipe[:6], *flags)
    assert "0 of 1 worked example(s). The verifier rejects '" in outcome.err
    outcome.fails_with("no reply in the data that the verifier accepts", "is rejected", "--warm-start self")


def test_under_format_none_a_worked_example_is_the_bare_gold(plan_for, tmp_path):
    rows = [{"question": f"Call number {n}", "answer": {"n": n}} for n in range(40)]
    (tmp_path / "same.py").write_text(
        "import json\ndef same(completion, gold):\n    return completion == json.dumps(gold)\n"
    )
    data, verifier = tiny.write_rows(tmp_path / "calls.jsonl", rows), f"{tmp_path / 'same.py'}:same"
    question, reply = plan_for(data=str(data), verifier=verifier, format="none", shots=1).task.prompter.prompt[
        "preamble"
    ]
    assert json.loads(reply["content"]) == {"n": int(question["content"].split()[-1])}


def test_no_steps_need_a_warm_start(rlvr, recipe):
    rlvr("train", *recipe, "--steps", 0).fails_with("--steps 0", "--warm-start")
