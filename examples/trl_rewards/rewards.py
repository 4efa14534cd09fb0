"""Rewards as TRL's notebooks write them: a list of completions in, a list of scores out. They run unchanged."""

from typing import Any


def correctness_reward(prompts: list[Any], completions: list[Any], answer: list[str], **kwargs: Any) -> list[float]:
    replies = [completion[0]["content"] for completion in completions]
    stated = [reply.split("<answer>")[-1].split("</answer>")[0].strip() for reply in replies]
    return [2.0 if given == gold else 0.0 for given, gold in zip(stated, answer, strict=True)]


async def brevity_reward(completions: list[Any], completion_ids: list[list[int]], **kwargs: Any) -> list[float]:
    return [-len(ids) / 100 for ids in completion_ids]
