import pytest

from rlvr.rewards import format_reward

GOOD = "<reasoning>\n48 / 2 = 24\n48 + 24 < 100\n</reasoning>\n<answer>\n72\n</answer>"


@pytest.mark.parametrize(
    "completion",
    [
        GOOD,
        f" \r\n{GOOD}\n\n",
        f"<think>Use <answer> tags.</think>\n{GOOD}",
        f"opened by the prompt</think>{GOOD}",
    ],
)
def test_the_requested_layout_earns_the_reward(completion):
    assert format_reward(completion) == 1


@pytest.mark.parametrize(
    "completion",
    [
        "",
        GOOD * 2,
        GOOD + "</answer>",
        GOOD + "<answer>72</answer>",
        GOOD + " Done.",
        "Sure! " + GOOD,
        "<think>" + GOOD,
        "<think>a</think><think>b</think>" + GOOD,
        GOOD.removesuffix("</answer>"),
        GOOD.replace("72", "<ANSWER>72"),
        GOOD.replace("72", " "),
        GOOD.replace("72", "..."),
        "<reasoning> </reasoning><answer>72</answer>",
        "<reasoning>a</reasoning>so<answer>72</answer>",
        "<answer>72</answer><reasoning>a</reasoning>",
    ],
)
def test_anything_else_earns_nothing(completion):
    assert format_reward(completion) == 0
