"""Tools and environments: episodes of several turns, on the real engine and trainer."""

import asyncio
import json
import random
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Literal

import pytest
import torch

import rlvr as library
from rlvr.files import read_rows
from rlvr.model import Sample
from rlvr.rewards.verifiers.number import NUMBER
from rlvr.rollout import rollout
from tests import tiny

TOOL_CHAT = (
    "{{ bos_token }}{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"
    "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
OPEN, CLOSE = '<tool_call>{"name": "secret", "arguments": {"colour": "', '"}}</tool_call>'
SECRETS = {"red": 7, "green": 4, "blue": 9}
ROWS = [row | {"answer": SECRETS[row["question"].split()[3]]} for row in tiny.colour_problems()]


def secret(colour: Literal["red", "green", "blue"]) -> int:
    """The number of a colour."""
    return SECRETS[colour]


def nap(seconds: float = 0) -> str:
    time.sleep(seconds)
    return "<|end|>awake"


class Echo:
    def reset(self, answer):
        self.wanted, self.heard = str(answer), []
        return "Speak twice."

    def step(self, reply):
        self.heard.append(reply[0] if reply != "crash" else 1 / 0)
        return "Again.", len(self.heard) == 2

    def reward(self):
        return self.heard.count(self.wanted) / 2


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    """Knows how to call the tool and repeat its result, but usually guesses instead."""
    tokenizer, rng = tiny.make_tokenizer(TOOL_CHAT), random.Random(0)
    tokenizer.add_tokens([OPEN, CLOSE, "<|tool|>", "secret"])
    network = tiny.make_network(tokenizer, initializer_range=0.05, hidden_size=64, head_dim=16)
    optimiser = torch.optim.AdamW(network.parameters(), lr=3e-3)

    def lesson(row):
        number = rng.choice([1, 4, 7, 9])
        call = f"{OPEN}{row['question'].split()[3]}{CLOSE}<|end|><|tool|>{number}<|end|><|assistant|>"
        reply = f"{call * (rng.random() < 0.3)}<answer>{number}</answer>"
        return f"secret<|user|>{row['question']}<|end|><|assistant|>{reply}<|end|>"

    for _ in range(300):
        batch = tokenizer([lesson(row) for row in rng.sample(ROWS, 16)], return_tensors="pt", padding=True)
        network(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    folder = tmp_path_factory.mktemp("caller")
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_a_tiny_model_learns_to_call_a_tool_that_it_needs(caller, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = {"data": ROWS, "tools": [secret]}
    result = library.run(model=caller, **task, instruction="", max_tokens=16, steps=16, lr=3e-3, temperature=1)
    assert result["base"]["pass_at_1"] < 0.5 < 0.9 < result["tuned"]["pass_at_1"]
    assert result["lift_ci"][0] > 0
    for row in read_rows(Path(result["samples"])):
        assert not row["tuned"]["correct"] or row["tuned"]["turns"][1]["content"] == row["gold"]
    assert result["base"]["called_tool"] < 0.5 < 0.9 < result["tuned"]["called_tool"]
    assert result["tuned"]["failed_calls"] == 0
    assert "called a tool" in Path(result["report"]).read_text()
    assert library.ask(question="Jo has a red hat", tools=[secret])["tuned"]["turns"][1]["content"] == "7"
    assert library.evaluate(**task, max_turns=1)["tuned"]["pass_at_1"] < 0.2  # it has not learnt the secrets
    steps = read_rows(Path("grpo-reasoner/metrics.jsonl"))[1:]
    assert steps[0]["turns"] < steps[-1]["turns"]
    assert steps[0]["called_tool"] < steps[-1]["called_tool"]
    assert max(step["sampler_gap"] for step in steps) < 1e-3
    with pytest.raises(library.UserError, match="--trust-run"):
        library.evaluate(data=ROWS)


class Recital:
    """An engine whose every episode recites the same replies, so that the loop around it can be read exactly."""

    def __init__(self, tokenizer, *replies):
        self.replies, self.batches = [tuple(tokenizer.encode(each, add_special_tokens=False)) for each in replies], []

    def generate(self, requests, decoding):
        self.batches.append(requests)
        ids = self.replies[len(self.batches) - 1]
        ids = ids[: requests[0].budget(decoding)]
        return enumerate([Sample(ids, (-1.0,) * len(ids))] * len(requests))


@pytest.fixture
def play(plan_for):
    def episode(*replies, max_tokens=400, **settings):
        plan = plan_for(max_tokens=max_tokens, time_limit=0.2, **settings)
        tokenizer, engine = plan.model.tokenizer, Recital(plan.model.tokenizer, *replies)
        done, _ = rollout(engine, plan.task.arm(), plan.problems[:2], plan.task.prompter.decoding(max_tokens))
        assert {len(batch) for batch in engine.batches} == {2}
        own = [token for token, written in zip(done.completion_ids, done.mask, strict=True) if written]
        assert "".join(replies).startswith(tokenizer.decode(own))
        assert done.logprobs == tuple(-float(written) for written in done.mask)
        return plan, done, tokenizer.decode(list(done.prompt_ids + done.completion_ids))

    return episode


def call(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


@pytest.mark.parametrize("style", ["native", "chat", "plain"])
def test_the_appended_ids_are_what_the_template_would_write(style, play, caller):
    settings = {"model": str(caller)} if style == "native" else {"prompt_style": style}
    end = "<|end|>" if style == "native" else ""  # the others stop at the end of the call
    plan, done, text = play(call("secret", colour="red") + end, "So 7</answer><|end|>", tools=[secret], **settings)
    assert (plan.task.prompter.has_tool_role, "You have these tools" in text) == (style == "native", style != "native")
    called = {"type": "function", "function": {"name": "secret", "arguments": {"colour": "red"}}}
    assert done.turns[0] == {"role": "assistant", "content": "", "tool_calls": [called]}
    assert done.turns[1] == {"role": "tool", "name": "secret", "content": "7"}
    turns = [*plan.task.prompter.messages(done.problem), *plan.task.prompter.as_shown(done.turns[:2])]
    whole = plan.task.prompter.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    assert (text, done.text, done.finish) == (whole + "So 7</answer><|end|>", "So 7</answer>", "stop")


@pytest.mark.parametrize(
    ("reply", "heard"),
    [
        (call("secret", colour="pink"), "Error: colour: Input should be 'red'"),
        (call("secret", color="red"), "Error: colour: Field required; color: Extra inputs"),
        (call("secrets"), "Error: there is no tool 'secrets'. There are: secret, nap."),
        ("<tool_call>secret(red)</tool_call>", "Error: write a call as"),
        (call("nap", seconds=-1), "Error: ValueError: sleep length"),
        (call("nap", seconds=9), "Error: ran past the time limit of 0.2 s"),
        ('<tool_call>{"name": "nap"}</tool_call>', "awake"),
        ("<tool_call>[1]</tool_call>", "Error: write a call as"),
    ],
)
def test_whatever_goes_wrong_in_a_call_goes_back_to_the_model(reply, heard, play):
    assert f"<tool_response>{heard}" in play(reply, "7<|end|>", tools=[secret, nap])[2]


def test_an_episode_that_runs_out_of_turns_or_tokens_is_cut_off(play):
    ask = call("secret", colour="red")
    plan, done, _ = play(ask, ask, tools=[secret], max_turns=2)
    assert (len(done.turns), done.finish, plan.task.verifier([done])[0].answer) == (3, "length", None)
    for budget in 80, 110:  # in the tool's turn, and in the model's
        _, done, _ = play(ask, "x" * 50 + "<|end|>", tools=[secret], max_tokens=budget)
        assert done.finish == "length"
        assert len(done.completion_ids) <= budget


def test_an_environment_opens_answers_and_scores(play):
    rows = [{"answer": 7, "seed": seed} for seed in range(30)]
    plan, done, text = play("7<|end|>", "8<|end|>", env=Echo, data=rows, instruction=None)
    assert text == "<s><|user|>Speak twice.<|end|><|assistant|>7<|end|><|user|>Again.<|end|><|assistant|>8<|end|>"
    crashed = play("crash<|end|>", env=Echo, data=rows)[1]
    half, broken = plan.task.verifier([done, crashed])
    assert half.value == 0.5
    assert not half.correct
    assert broken.value == 0
    assert "step: ZeroDivisionError" in broken.error
    assert NUMBER([replace(crashed, text="7")])[0].error == broken.error
    assert plan.task.verifier([replace(done, finish="length")])[0].value == 0
    with pytest.raises(library.UserError, match="a different opening"):
        plan.task.environment.begin(replace(done.problem, question="Speak."))


class Safe:
    """An environment as TRL has them."""

    def reset(self, **row):
        self.code, self.is_open = row["answer"], False
        return "Open the safe."

    def dial(self, code: int) -> str:
        """Try a code."""
        self.is_open = code == self.code
        return "open" if self.is_open else "shut"

    @staticmethod
    def add(a: int, b: int) -> int:
        return a + b

    def get_reward(self):
        return float(self.is_open)


def test_the_methods_of_a_trl_environment_are_its_tools(play):
    rows = [{"answer": 7, "seed": seed} for seed in range(30)]

    def opened(completions, environments, **_):
        return [10.0 * each.is_open for each in environments]

    replies = call("dial", code=1), call("dial", code=7), "Done<|end|>"
    plan, done, _ = play(*replies, env=Safe, data=rows, reward=[opened])
    static, schema = plan.task.prompter.prompt["tools"]
    assert list(static["function"]["parameters"]["properties"]) == ["a", "b"]
    assert schema["function"]["name"] == "dial"
    assert schema["function"]["parameters"]["properties"] == {"code": {"type": "integer"}}
    assert [turn["content"] for turn in done.turns if turn["role"] == "tool"] == ["shut", "open"]
    gave_up = play("No<|end|>", env=Safe, data=rows)[1]
    assert [score.correct for score in plan.task.verifier([done, gave_up])] == [True, False]
    assert [score.value for score in plan.task.shaping[0]([done, gave_up])] == [10, 0]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"tools": [Safe]}, "is a class, and not a function.*--env"),
        ({"env": type("NoReset", (), {"step": Echo.step})}, "lacks the method reset"),
        ({"env": type("NoStep", (), {"reset": Echo.reset, "reward": Echo.reward})}, "lacks the method step"),
    ],
)
def test_a_class_of_the_wrong_form_is_told_what_it_lacks(settings, words, plan_for):
    with pytest.raises(library.UserError, match=words):
        plan_for(**settings)


def test_a_trl_reward_sees_the_calls_and_the_names_of_the_tools(play):
    def used(completions, **_):
        return [
            sum(bool(turn.get("tool_calls")) + (turn.get("name") == "secret") for turn in each) for each in completions
        ]

    plan, done, _ = play(call("secret", colour="red"), "7<|end|>", tools=[secret], reward=[used])
    assert plan.task.shaping[0]([done])[0].value == 2


@pytest.mark.parametrize("is_native", [True, False])
def test_a_worked_example_is_a_whole_transcript_that_ends_right(is_native, plan_for, caller):
    def with_transcript(row, said):
        arguments = json.dumps({"colour": row["question"].split()[3]})
        turns = [
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"function": {"name": "secret", "arguments": arguments}}],
            },
            {"role": "tool", "name": "secret", "content": str(row["answer"])},
            {"role": "assistant", "content": f"<answer>{said}</answer>"},
        ]
        return row | {"transcript": turns}

    wrong, right = with_transcript(ROWS[1], 0), with_transcript(ROWS[2], ROWS[2]["answer"])
    data = {"train": [ROWS[0], wrong, right, *ROWS[3:40]], "validation": ROWS[40:42], "test": ROWS[42:45]}
    plan = plan_for(data=data, tools=[secret], shots=1, **{"model": str(caller)} if is_native else {})
    text = plan.task.prompter.text(plan.problems[0])
    result = f"<|tool|>{right['answer']}" if is_native else f"<|user|><tool_response>{right['answer']}</tool_response>"
    called = call("secret", colour=right["question"].split()[3])
    assert f"{right['question']}<|end|><|assistant|>{called}<|end|>{result}<|end|><|assistant|><answer>" in text
    assert wrong["question"] not in text


def test_async_tools_overlap_and_plain_ones_stay_on_the_main_thread(plan_for):
    async def wait(seconds: float) -> str:
        await asyncio.sleep(seconds)
        return "done"

    def where() -> str:
        return threading.current_thread().name

    def results(reply):
        plan = plan_for(tools=[wait, where], max_tokens=400)
        engine = Recital(plan.model.tokenizer, reply, "7<|end|>")
        done = rollout(engine, plan.task.arm(), plan.problems[:32], plan.task.prompter.decoding(400))
        return {each.turns[1]["content"] for each in done}

    assert results(call("where")) == {"MainThread"}
    started = time.monotonic()
    assert results(call("wait", seconds=0.5)) == {"done"}
    assert time.monotonic() - started < 8
