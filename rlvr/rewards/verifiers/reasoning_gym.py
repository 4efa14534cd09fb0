"""The verifier for reasoning-gym's problems: each task's own scorer, on the answer that the completion states.

Only a score of 1 is rewarded, because the library gives part credit to any text, or to one that merely holds the gold.
"""

import copy
import io
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from fractions import Fraction
from functools import partial
from typing import Any

from rlvr.rewards.custom import guarded, timed_out
from rlvr.rewards.verifier import Verifier
from rlvr.rewards.verifiers.number import NUMBER
from rlvr.rewards.verifiers.text import answer_spans
from rlvr.types import Json, Rollout, Score

NAME = "reasoning-gym"
Check = Callable[[str, Json], bool]
"""Takes the stated answer and the library's entry."""
_ARITHMETIC = re.compile(r"(?!.*(?:\*\*|//))[0-9+\-*/() ]{1,500}")
_PLAIN_NUMBER = re.compile(r"\d{1,50}/\d{1,50}|\d{0,50}\.?\d{1,50}(?:[eE]-?\d{1,2})?")


def generated_verifier(scorers: Mapping[str, tuple[str, Any]], seconds: float) -> Verifier:
    """`scorers` holds the task's name and the library's data set for each source. Other problems are numbers."""

    def score(rollouts: Sequence[Rollout]) -> Iterator[Score]:
        for rollout in rollouts:
            if source := rollout.problem.origin.generator:
                yield _scored(rollout, *scorers[source], seconds)
            else:
                yield NUMBER.check(rollout.text, rollout.problem.answer, rollout.cut_off)

    return Verifier(NAME, score=score, by_gold=False, numeric=True)


def _scored(rollout: Rollout, task: str, dataset: Any, seconds: float) -> Score:
    spans, tagged = answer_spans(rollout.text, rollout.cut_off, rollout.problem.answer)
    answers = {rollout.text[start:end] for start, end in spans}
    if len(answers) != 1:  # several different ones are a hedge
        return Score.of(None, False, tagged)
    answer = answers.pop()
    entry = {key: rollout.problem.row[key] for key in ("question", "answer", "metadata")}
    verdict = guarded(partial(_accepts, task, dataset, answer, entry), "", seconds)
    # Scorers raise on text that they cannot read, which is a wrong answer like any other.
    return Score.of(answer, verdict is True, tagged, spans[-1], verdict.cause if timed_out(verdict) else None)


def _accepts(task: str, dataset: Any, answer: str, entry: Json) -> bool:
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        if task in REPLACED_SCORERS:
            return REPLACED_SCORERS[task](answer, entry)
        if task in _PRECHECKS and not _PRECHECKS[task](answer, entry):
            return False
        return bool(dataset.score_answer(answer, copy.deepcopy(entry)) == 1)  # some scorers write to the entry


def _is_gold(answer: str, entry: Json) -> bool:
    return answer == entry["answer"].strip()


def _is_close(answer: str, entry: Json) -> bool:
    """Whether it is the gold, within the library's tolerance."""
    return bool(_PLAIN_NUMBER.fullmatch(answer)) and abs(Fraction(answer) - Fraction(entry["answer"])) <= 1e-4


def _reaches_target(answer: str, entry: Json) -> bool:
    """The library's scorers round, and puzzle24's takes any four numbers. Only bounded arithmetic reaches SymPy."""
    from sympy import parse_expr

    puzzle = entry["metadata"]
    if not _ARITHMETIC.fullmatch(answer) or sorted(map(int, re.findall(r"\d+", answer))) != sorted(puzzle["numbers"]):
        return False
    return bool(parse_expr(answer) == puzzle.get("target", 24))


REPLACED_SCORERS: dict[str, Check] = {
    # These four pass any other text to `eval`, which can earn it only part credit.
    "binary_matrix": _is_gold,
    "spiral_matrix": _is_gold,
    "string_insertion": _is_gold,
    "n_queens": lambda answer, entry: answer in entry["metadata"]["valid_answers"],
    "game_of_life_halting": _is_gold,  # its scorer gives 1 to any text
    "coin_flip": _is_close,  # and this one to any start of the gold, such as "0"
}
_PRECHECKS: dict[str, Check] = {
    "countdown": _reaches_target,
    "puzzle24": _reaches_target,
    "complex_arithmetic": lambda answer, _: "nan" not in answer.lower(),  # its scorer gives that 1
    "rubiks_cube": lambda answer, _: not re.search(r"\d{3}", answer),  # it would spell out R9999999999 in memory
}
"""Checks that an answer must pass before the scorer sees it."""
