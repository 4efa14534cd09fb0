import pytest

from rlvr.model import open_model
from rlvr.notices import UserError
from rlvr.prompt import Prompter, design_prompt
from rlvr.rewards.format import FORMATS
from rlvr.settings.fields import TaskSettings
from rlvr.types import Problem
from tests import tiny

NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}" + tiny.CHAT
DROPS_SYSTEM = tiny.CHAT.replace("in messages", "in messages if m.role != 'system'")
THINKS = tiny.CHAT + "{% if add_generation_prompt and enable_thinking is not false %}<think>{% endif %}"
WHY = Problem("Why?")


@pytest.fixture
def prompter(tmp_path):
    def build(tokenizer=None, examples=(), **settings):
        folder = tiny.save_model(tmp_path, tiny.make_tokenizer(**tokenizer or {}))
        chosen = TaskSettings(model=folder, shots=len(examples), **{"instruction": "Rule."} | settings)
        model = open_model(chosen)
        return Prompter(model, design_prompt(model, chosen, examples))

    return build


@pytest.mark.parametrize(
    ("tokenizer", "count"),
    [
        ({}, 1),
        ({"template": "{{ bos_token }}" + tiny.CHAT}, 1),
        ({"template": None}, 1),
        ({"template": None, "adds_bos": False}, 0),
    ],
)
def test_a_prompt_has_one_bos_if_the_model_wants_one(tokenizer, count, prompter):
    (ids,) = prompter(tokenizer).ids([WHY], 5)
    assert (ids.count(1), ids[:count]) == (count, (1,) * count)


def test_worked_examples_are_earlier_turns(prompter):
    assert prompter(examples=[Problem("1 + 1?", "2", "Add.")]).text(WHY) == (
        "<s><|system|>Rule.<|end|><|user|>1 + 1?<|end|><|assistant|><reasoning>Add.</reasoning>\n<answer>2</answer>"
        "<|end|><|user|>Why?<|end|><|assistant|>"
    )


@pytest.mark.parametrize("template", [NO_SYSTEM, DROPS_SYSTEM])
def test_the_instruction_moves_to_the_user_turn_where_there_is_no_system_role(template, prompter):
    assert prompter({"template": template}).text(WHY) == "<s><|user|>Rule.\n\nWhy?<|end|><|assistant|>"


def test_a_pretrained_model_gets_a_plain_prompt_although_it_has_a_template(prompter):
    assert prompter({"eos": "</s>"}).text(WHY) == "<s>Rule.\n\nQuestion: Why?\nResponse:\n"
    assert prompter({"eos": "</s>"}, prompt_style="chat").prompt["style"] == "chat"


def test_thinking_is_off_unless_asked_for_and_an_open_thought_reaches_the_verifier(prompter):
    assert not prompter({"template": THINKS}).text(WHY).endswith("<think>")
    thinker = prompter({"template": THINKS}, thinking=True)
    assert thinker.read(thinker.encode("maybe 7"), thinker.decoding(9))[0] == "<think>maybe 7"


@pytest.mark.parametrize(
    ("reply", "text", "finish"),
    [
        ("<answer>7</answer> more", "<answer>7</answer>", "stop"),
        ("x = 7\nQuestion: next", "x = 7", "stop"),
        ("x = 7<|end|>", "x = 7", "stop"),
        ("x = 7", "x = 7", "length"),
    ],
)
def test_a_plain_reply_ends_at_its_answer_or_the_next_question(reply, text, finish, prompter):
    plain = prompter(prompt_style="plain")
    assert plain.read(plain.encode(reply), plain.decoding(99)) == (text, finish)


def test_a_style_that_the_template_cannot_give_is_refused(prompter):
    with pytest.raises(UserError, match="--prompt-style plain"):
        prompter({"template": None}, prompt_style="chat")
    with pytest.raises(UserError, match="no thinking switch"):
        prompter(thinking=True)


def test_a_plain_code_prompt_leaves_its_last_line_break_to_the_model(prompter):
    model = prompter().model
    plain = Prompter(model, design_prompt(model, TaskSettings(prompt_style="plain"), code=True))
    assert plain.text(Problem('def f():\n    """Doc."""\n')) == '<s>def f():\n    """Doc."""'


@pytest.mark.parametrize("name", ["tags", "boxed", "code"])
def test_a_format_pays_for_its_own_worked_example_and_for_no_other(name, prompter):
    prompt = prompter(examples=[Problem("1 + 1?", "2", "Add.")], format=name, instruction=None).prompt
    assert prompt["format"] == name
    reply = prompt["preamble"][-1]["content"]
    assert [other for other, format in FORMATS.items() if format.reward and format.reward(reply)] == [name]


@pytest.mark.parametrize(
    ("settings", "shots", "paid"),
    [
        ({"instruction": None}, 0, "tags"),
        ({"instruction": "Be brief."}, 0, "none"),
        ({"instruction": "Be brief."}, 1, "tags"),
        ({"instruction": "Put the result in <answer> tags."}, 0, "none"),
        ({"instruction": "Use \\boxed{}."}, 0, "boxed"),
        ({"instruction": "Use \\boxed{}.", "format": "tags"}, 0, "none"),
        ({"instruction": None, "format": "none"}, 1, "none"),
    ],
)
def test_only_a_format_that_the_prompt_asks_for_is_paid(settings, shots, paid, prompter):
    assert (
        prompter(examples=[Problem("Is <reasoning> before <answer>?", "2")] * shots, **settings).prompt["format"]
        == paid
    )


def test_an_instruction_that_asks_for_a_box_gets_boxed_examples_and_no_stop_at_tags(prompter):
    boxed = prompter(examples=[Problem("1 + 1?", "2")], instruction="Use \\boxed{}.", prompt_style="plain")
    assert boxed.text(WHY) == (
        "<s>Use \\boxed{}.\n\nQuestion: 1 + 1?\nResponse:\nThe answer is \\boxed{2}.\n\nQuestion: Why?\nResponse:\n"
    )
    assert boxed.prompt["stops"] == ["\nQuestion:"]


@pytest.mark.parametrize(("shots_from", "halves"), [("start", [0, 0]), ("across", [0, 1])])
def test_worked_examples_come_from_the_start_or_from_across_the_train_split(shots_from, halves, tmp_path):
    settings = TaskSettings(model=tiny.save_model(tmp_path, tiny.make_tokenizer()), shots=2, shots_from=shots_from)
    prompt = design_prompt(open_model(settings), settings, [Problem(str(n), "1") for n in range(100)])
    assert [int(turn["content"]) // 50 for turn in prompt["preamble"] if turn["role"] == "user"] == halves
