"""The answer is a day of the week: the one in the answer tags, or else the last one named."""

import re

DAY = re.compile(r"\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b", re.IGNORECASE)


def extract_answer(text: str) -> str | None:
    _, tag, answer = text.rpartition("<answer>")
    days = [day.capitalize() for day in DAY.findall(answer.partition("</answer>")[0])]
    hedged = tag and len(set(days)) > 1
    return days[-1] if days and not hedged else None


def is_correct(completion: str, gold: str) -> bool:
    return extract_answer(completion) == gold
