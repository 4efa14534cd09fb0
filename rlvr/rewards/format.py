"""The small reward for the layout that the prompt asks for. Correctness never depends on it."""

import re

from rlvr.rewards.position import is_stated

_TAG = re.compile(r"(<[ ]?/?[ ]?(?:reasoning|answer|think)(?:\s[^<>]{0,200})?>)", re.I)
_LAYOUT = ["<reasoning>", "</reasoning>", "<answer>", "</answer>"]


def format_reward(completion: str) -> float:
    """1 for exactly one filled `<reasoning>` block and then one filled `<answer>` block, else 0.

    Tags are counted, not matched with a wildcard, which would let repeated blocks through.
    """
    thinking, finished, visible = completion.partition("</think>")
    if finished and "<think>" in thinking.lstrip().removeprefix("<think>"):
        return 0.0
    parts = _TAG.split(visible if finished else completion, maxsplit=len(_LAYOUT) + 1)
    if parts[1::2] != _LAYOUT:
        return 0.0
    before, reasoning, between, answer, after = parts[::2]
    return float(not (before + between + after).strip() and is_stated(reasoning) and is_stated(answer))
