"""A reward from a judge behind an OpenAI-compatible endpoint. It is async, so a step's requests overlap."""

import os
import re

import httpx

URL, MODEL, KEY = os.environ["RUBRIC_URL"], os.environ["RUBRIC_MODEL"], os.environ.get("RUBRIC_API_KEY")
RUBRIC = """Grade the reply with one point for each: it shows its steps; every step is sound; it is brief.

Question: {question}

Reply: {completion}

End with "Points: N"."""

client = httpx.AsyncClient(headers={"Authorization": f"Bearer {KEY}"} if KEY else {}, timeout=None)


async def rubric(completion: str, question: str) -> float:
    """Any failure raises, so that the call is tried again and no score is made up."""
    messages = [{"role": "user", "content": RUBRIC.format(question=question, completion=completion)}]
    response = await client.post(f"{URL}/chat/completions", json={"model": MODEL, "messages": messages})
    verdict = response.raise_for_status().json()["choices"][0]["message"]["content"]
    if not (points := re.findall(r"Points: ([0-3])\b", verdict)):
        raise ValueError(f"the judge gave no points: {verdict[-80:]!r}")
    return int(points[-1]) / 3
