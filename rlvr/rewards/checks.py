"""Try a verifier before any weights load, when a mistake is still cheap to fix."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from rlvr.notices import UserError, track
from rlvr.rewards.verifier import Verifier, always_fails, needs_pass_mark
from rlvr.rewards.verifiers.custom import PROBE_FORMS, WRONG
from rlvr.rewards.verifiers.number import gold_fault, is_date_or_debit
from rlvr.types import Problem, Rollout, Score

EXAMPLES = 3
PROBED = 20
"""How many problems `check_can_fail` tries."""
OWN_GOLDS = 10
"""How many gold answers a user's verifier is tried on. Each call may cost seconds and money."""

_JUNK = (
    "<answer>qzx</answer>",
    "<reasoning>\n" + "Vwq, JKY; 'zz' (é)!\n\n" * 300 + "</reasoning>\n<answer>-804613.579</answer>",
)
_BUG = re.compile(r"\b(?:Name|Key|Attribute|Type|Import|ModuleNotFound|FileNotFound|Connect\w*)Error: (?!.*NoneType)")
"""Errors that show a bug. A failed parse, or a search that found None, may only mean that it wants another format."""
_FIXES = {
    "number": "Each must be one number, with at most a unit. Correct them, or use --decimal comma for decimal commas, "
    "--verifier text for words, --verifier choice for lettered options or --verifier math for expressions. "
    "One set of a mix gets its own verifier as in --sets NAME.verifier=math.",
    "choice": "Each must be one option's letter, as in B, (B) or B. Paris. Correct them, or use --verifier text.",
    "text": "Correct or remove those rows, or write your own check: --verifier file.py:function.",
    "math": "Each must be LaTeX or plain mathematics. Correct them, or use --verifier text.",
    "code": "Correct those tests or their reference solutions, or remove the rows.",
}
_OWN_FIX = (
    "Correct the function or those rows. If a right completion does not simply state the gold answer, "
    "add reference(gold) to the file, returning a right completion, or None to skip this check."
)


def check_verifier(verifier: Verifier, problems: Sequence[Problem]) -> None:
    """Run every check. The golds must pass only if the verifier sees nothing else of the problem."""
    if verifier.by_gold:
        tried = problems[:: math.ceil(len(problems) / OWN_GOLDS) or 1] if verifier.digest else problems
        check_golds(verifier, [verifier.gold_of(problem) for problem in tried])
    check_scale(verifier, problems)
    check_can_fail(verifier, problems)


def check_golds(verifier: Verifier, golds: Sequence[str]) -> None:
    """Refuse golds that no completion could match. Part credit for a gold is left to `check_scale`."""
    counts = Counter(golds)
    failures: dict[str, str | None] = {}
    for gold in track(counts, "Checking gold answers", len(counts)):
        if (reference := verifier.reference(gold)) is None:
            continue
        verdict = verifier.check(reference, gold, False)
        if verdict.value <= 0 and not verdict.correct:
            failures[gold] = verdict.error
    if verifier.name == "math":
        failures |= {gold: gold_fault(gold) for gold in counts if is_date_or_debit(gold)}
    if failures:
        examples = ", ".join(_example(gold, failures[gold]) for gold in list(failures)[:EXAMPLES])
        raise UserError(
            f"{sum(counts[gold] for gold in failures):,} of {len(golds):,} gold answers tried do not pass the "
            f"verifier {verifier.name}, such as {examples}. {_FIXES.get(verifier.name, _OWN_FIX)}"
        )


def check_scale(verifier: Verifier, problems: Sequence[Problem]) -> None:
    """Refuse a verifier that tells right from wrong, but scores a right answer under the default pass mark of 1."""
    if not verifier.score_check.mark_is_default:
        return
    too_low = []
    for problem in [each for each in problems if each.answer][:EXAMPLES]:
        gold = problem.answer
        replies = [verifier.reference(gold)] if verifier.by_gold else [form.format(gold) for form in PROBE_FORMS]
        for reply in filter(None, replies):
            if (right := verifier([Rollout(problem, reply)])[0]).value == 0:
                continue
            spoiled = re.sub(rf"(?<!\w){re.escape(gold)}(?!\w)", lambda found: found[0].translate(WRONG), reply)
            wrong = verifier([Rollout(problem, spoiled)])[0]
            if right.correct:
                return
            if right.value > wrong.value:
                too_low.append((right.value, wrong.value))
    if too_low and (verifier.score_check.highest or 0) < 1:
        high, low = max(too_low)
        raise needs_pass_mark(verifier.name, f"gives {high:g} to a gold and {low:g} to a wrong answer, both under 1")


def check_can_fail(
    verifier: Verifier, problems: Sequence[Problem], play: Callable[[Problem, Any], Rollout] = Rollout
) -> None:
    """Refuse a verifier that accepts every probe, or that raises on all. One plain rejection ends the check."""
    if verifier.runs_code:
        _check_tests_can_fail(verifier, problems)
        return
    scores: list[Score] = []
    verifier.score_check.only_errors = False
    for problem, reply in _probes(problems, verifier.by_gold and verifier.score_check.mark_is_default):
        scores += verifier([play(problem, reply)])
        if scores[-1].error and len(scores) >= 2 * EXAMPLES:
            break
        if not (scores[-1].correct or scores[-1].error):
            return
    if scores and all(score.correct for score in scores):
        values = ", ".join(f"{value:g}" for value in sorted({score.value for score in scores})[:EXAMPLES])
        raise UserError(
            f"The verifier {verifier.name} accepts every completion tried, even {_JUNK[0]!r}, and scores it {values}. "
            "Make it fail wrong and empty answers, or set --pass-mark above that if a right one scores more."
        )
    if scores and all(score.error for score in scores):
        is_bug = all(_BUG.search(str(score.error)) for score in scores)
        with suppress(TypeError, AttributeError):  # the same error on a reply that is not text also shows a bug
            is_bug = is_bug or verifier([play(problems[0], object())])[0].error == scores[0].error
        if is_bug:
            columns = f"The data's columns are: {', '.join(map(str, problems[0].row))}. "
            raise always_fails(verifier.name, scores[0], columns if "KeyError" in str(scores[0].error) else "")
        verifier.score_check.only_errors = True  # it may need a format of its own, so real completions decide


def trial_reply(problem: Problem) -> str:
    """A well-formed completion to try a reward on."""
    return f"<reasoning>It follows.</reasoning>\n<answer>{problem.answer or 1}</answer>"


def _probes(problems: Sequence[Problem], only_tagged: bool) -> Iterator[tuple[Problem, str]]:
    """Wrong replies. They differ widely, because a constraint such as "no commas" rightly passes some junk."""
    for problem in problems[:: math.ceil(len(problems) / PROBED) or 1]:
        echo = f"<answer>{problem.question} {problem.answer} {' '.join(map(str, problem.row.values()))}</answer>"
        for reply in (*_JUNK, echo) if only_tagged else (*_JUNK, echo, "", "1"):
            yield problem, reply


def _check_tests_can_fail(verifier: Verifier, problems: Sequence[Problem]) -> None:
    """Refuse a problem whose tests pass two constant bodies. One is not enough, since 0 may be the right result."""
    for body in "    return 0\n", "    return 'qzx'\n":
        scores = verifier([Rollout(problem, body) for problem in problems])
        problems = [problem for problem, score in zip(problems, scores, strict=True) if score.correct]
    if problems:
        raise UserError(
            f"The tests of {len(problems):,} problem(s) cannot fail: even `return 0` passes, as in "
            f"{problems[0].origin.where}. Make check(candidate) run assertions on the results, or remove those rows."
        )


def _example(gold: str, error: str | None) -> str:
    quoted = repr(gold if len(gold) <= 60 else gold[:60] + "…")
    return f"{quoted} ({error})" if error else quoted
