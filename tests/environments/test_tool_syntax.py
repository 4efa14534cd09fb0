"""Each family calls tools in its own syntax, on its real chat template."""

from dataclasses import replace

import pytest

from rlvr.environments.tools import Toolbox, tool_use
from rlvr.model import Sample, open_model
from rlvr.prompt import Prompter, design_prompt
from rlvr.rewards.custom import user_function
from rlvr.rewards.verifier import CallOptions
from rlvr.rollout import Arm, rollout
from rlvr.settings.fields import TaskSettings
from rlvr.types import Problem
from tests import families, tiny

FAMILIES = {name: families.FAMILIES[name] for name in ("qwen2.5", "qwen3", "qwen3.5", "gemma4", "llama3.2", "glm4.5")}
FAMILIES["gpt-oss"] = families.FAMILIES["gpt-oss"]
FAMILIES["lfm2.5"] = replace(families.FAMILIES["lfm2"], template="lfm2_2_5")
FAMILIES["nemotron"] = replace(families.FAMILIES["qwen3"], template="nemotron_3_nano")
ONE_CALL_A_TURN = "llama3.2", "gpt-oss"
"""Their templates cannot write more."""
PROBLEM = Problem("Say it twice.")


def repeat(text: str, times: int) -> str:
    """Repeat a text."""
    return text * times


def call(text, times):
    return {"type": "function", "function": {"name": "repeat", "arguments": {"text": text, "times": times}}}


class Scripted:
    """Gives each reply in turn, and stops at an end token as an engine does."""

    def __init__(self, tokenizer, replies):
        self.replies = iter(tokenizer.encode(each, add_special_tokens=False) for each in replies)

    def generate(self, requests, decoding):
        ids = next(self.replies)
        yield 0, Sample(tuple(ids[: next(at for at, token in enumerate(ids) if token in decoding.end_ids) + 1]))


@pytest.fixture
def arm_of(tmp_path):
    def build(name):
        family = FAMILIES[name]
        tokenizer = tiny.make_tokenizer(families.template_of(family), eos=family.ends[0])
        tokenizer.add_tokens(families.special_tokens(family), special_tokens=True)
        ends = tokenizer.convert_tokens_to_ids(list(family.ends))
        settings = TaskSettings(model=str(tiny.save_model(tmp_path / name, tokenizer, eos_token_id=ends)))
        model, toolbox = open_model(settings), Toolbox([user_function(repeat)], 4, CallOptions())
        return Arm(Prompter(model, design_prompt(model, settings, tools=toolbox.schemas)), None, toolbox)

    return build


def play(arm, *replies):
    prompter = arm.prompter
    last = prompter.tokenizer.decode(list(prompter.reply_ids({"role": "assistant", "content": "Done"})))
    engine = Scripted(prompter.tokenizer, [*replies, last])
    return rollout(engine, arm, [PROBLEM], prompter.decoding(600))[0]


@pytest.mark.parametrize("name", FAMILIES)
def test_calls_run_and_the_next_turn_has_the_templates_tokens(name, arm_of):
    arm = arm_of(name)
    prompter, tokenizer = arm.prompter, arm.prompter.tokenizer
    calls = [call("ab", 2), call("7", 3)][: 1 if name in ONE_CALL_A_TURN else 2]
    results = [{"role": "tool", "name": "repeat", "content": text} for text in ("abab", "777")[: len(calls)]]
    asked, turn = prompter.messages(PROBLEM), {"role": "assistant", "content": "", "tool_calls": calls}
    whole = tokenizer.apply_chat_template([*asked, turn, *results], tokenize=False, add_generation_prompt=True)
    if name == "qwen3":  # its template drops the empty thought of an earlier turn, and an episode keeps its tokens
        whole = whole.replace("assistant\n<tool_call>", "assistant\n<think>\n\n</think>\n\n<tool_call>")
    prompt = prompter.text(PROBLEM)
    assert prompter.has_tool_role
    assert whole.startswith(prompt)

    done = play(arm, whole.removeprefix(prompt))
    assert [each["function"]["name"] for each in done.turns[0]["tool_calls"]] == ["repeat"] * len(calls)
    assert list(done.turns[1:-1]) == results
    assert (done.text.strip(), done.finish) == ("Done", "stop")
    expected = tuple(tokenizer.encode(whole, add_special_tokens=False))
    assert (done.prompt_ids + done.completion_ids)[: len(expected)] == expected
    written = tuple(token for token, own in zip(done.completion_ids, done.mask, strict=True) if own)
    assert written == prompter.reply_ids(turn) + prompter.reply_ids({"role": "assistant", "content": "Done"})


def test_llamas_other_end_token_gets_no_second_one(arm_of):
    arm = arm_of("llama3.2")
    done = play(arm, '<|python_tag|>{"name": "repeat", "parameters": {"text": "a", "times": 2}}<|eom_id|>')
    assert done.turns[1]["content"] == "aa"
    assert "<|eom_id|><|start_header_id|>ipython" in arm.prompter.tokenizer.decode(list(done.completion_ids))


def test_gpt_oss_may_name_the_channel_first(arm_of):
    thought = "<|channel|>analysis<|message|>Use it.<|end|><|start|>assistant"
    called = '<|channel|>commentary to=functions.repeat <|constrain|>json<|message|>{"text": "a", "times": 2}<|call|>'
    assert play(arm_of("gpt-oss"), thought + called).turns[1]["content"] == "aa"


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("lfm2.5", "So, repeat(text='a') is not needed.<|im_end|>"),
        ("llama3.2", '{"name": "Ava", "parameters": {}}<|eot_id|>'),
        ("qwen3", '<think>Not <tool_call>{"name": "repeat"}</tool_call></think>No.<|im_end|>'),
    ],
)
def test_an_answer_that_resembles_a_call_is_an_answer(name, reply, arm_of):
    (turn,) = play(arm_of(name), reply).turns
    assert "tool_calls" not in turn


def test_a_call_in_another_syntax_is_a_failed_call_and_not_the_answer(arm_of):
    done = play(arm_of("qwen3.5"), '<tool_call>{"name": "repeat"}</tool_call><|im_end|>')
    assert done.text == "Done"
    assert tool_use([done.turns, done.turns[-1:]]) == {"called_tool": 0.5, "failed_calls": 1.0}
