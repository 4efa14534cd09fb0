"""A user's own verifier or extra reward, held to the same contract as the built-in ones."""

import math
import numbers
import reprlib
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from typing import Any

from rlvr.errors import UserError
from rlvr.rewards.number import NUMBER, canonical, check_number, extract_answer
from rlvr.rewards.position import locate
from rlvr.rewards.text import answer_spans, normal_text
from rlvr.rewards.user_function import UserFunction, describe, user_function
from rlvr.rewards.verifier import Shaping, Verifier, in_use
from rlvr.types import Rollout, Score

Check = Callable[[str, str, bool], Score]

_ANSWER_FORMS = "<answer>{}</answer>", "{}", "\\boxed{{{}}}", "#### {}", "The answer is {}", "Answer: {}"


def load_reward(given: object) -> Shaping:
    """An extra reward. Any failure stops the run: a made-up score would be learnt."""
    user = user_function(given)
    call = user.caller(1, "gold", "f(completion) or f(completion, gold)")

    def pay(rollout: Rollout) -> float:
        try:
            value = call(rollout.text, rollout.problem.answer)
            if (isinstance(value, numbers.Real | Decimal) or _is_bool(value)) and math.isfinite(value):
                return float(value)
            cause = f"returned {reprlib.repr(value)}"
        except (Exception, SystemExit) as error:
            cause = f"raised {describe(error, user.file)}"
        raise UserError(
            f"The reward {user.name} {cause} on the completion {rollout.text[:60]!r}. "
            "Make it return a finite number for any text."
        )

    return Shaping(user.name, pay, digest=user.digest)


def user_verifier(given: object) -> Verifier:
    """A failure is one wrong verdict, counted apart."""
    user = user_function(given)
    unguarded = _extracting(user) if user.name.endswith(":extract_answer") else _judging(user)

    def check(completion: str, gold: str, cut_off: bool = False) -> Score:
        try:
            with in_use(NUMBER):  # a verifier that builds on `is_correct` must not be handed itself
                return unguarded(completion, gold, cut_off)
        except (Exception, SystemExit) as error:
            return Score.of(None, False, error=describe(error, user.file))

    return Verifier(user.name, check, _reference(user, check), user.digest)


def _judging(user: UserFunction) -> Check:
    judge = user.caller(2, "cut_off", "f(completion, gold) or f(completion, gold, cut_off)")
    extract = _companion(user, "extract_answer", "extract_answer(text)")
    extract_is_ours = user.companions.get("extract_answer", extract_answer) is extract_answer

    def check(completion: str, gold: str, cut_off: bool) -> Score:
        if not _is_bool(correct := judge(completion, gold, cut_off)):
            raise TypeError(f"the verifier returned {reprlib.repr(correct)}, not True or False")
        spans, tagged = answer_spans(completion, cut_off, gold)
        span = spans[-1] if spans else None
        answer = _as_answer(extract(completion)) if extract else None
        if answer is None and extract_is_ours and span:  # ours reads only numbers, and this task may have none
            answer = completion[span[0] : span[1]]
        return Score.of(answer, bool(correct), tagged, span)

    return check


def _extracting(user: UserFunction) -> Check:
    if user.function is extract_answer:  # re-exported unchanged, so it must score exactly as `number` does
        return check_number
    extract = user.caller(1, None, "extract_answer(text)")

    def check(completion: str, gold: str, cut_off: bool) -> Score:
        _, spans, tagged, _ = locate(completion, cut_off)
        if (cut_off and not spans) or (answer := _as_answer(extract(completion))) is None:
            return Score.of(None, False, tagged)
        span = spans[-1] if spans else None
        if (value := canonical(answer)) is not None and (gold_value := canonical(gold)) is not None:
            return Score.of(value, value == gold_value, tagged, span)
        return Score.of(answer, normal_text(answer) == normal_text(gold), tagged, span)

    return check


def _reference(user: UserFunction, check: Check) -> Callable[[str], str | None]:
    """The file's own `reference(gold)`, or else the first usual way to state the gold that passes."""
    own = _companion(user, "reference", "reference(gold)")

    def reference(gold: str) -> str | None:
        if not own:
            forms = [form.format(gold) for form in _ANSWER_FORMS]
            return next((form for form in forms if check(form, gold, False).correct), forms[0])
        try:
            return own(gold)
        except Exception as error:
            raise UserError(
                f"reference({gold[:60]!r}) in {user.file} raised "
                f"{describe(error, user.file)}. Make it return a completion, or None."
            ) from error

    return reference


def _companion(user: UserFunction, name: str, usage: str) -> Callable[[str], Any] | None:
    if (function := user.companions.get(name)) is None:
        return None
    return replace(user, name=f"{user.file}:{name}", function=function).caller(1, None, usage)


def _is_bool(value: Any) -> bool:
    """Python's booleans and NumPy's, without importing NumPy."""
    return type(value).__name__ in ("bool", "bool_")


def _as_answer(value: Any) -> str | None:
    if value is not None and (_is_bool(value) or not isinstance(value, str | numbers.Real | Decimal)):
        raise TypeError(f"extract_answer returned {reprlib.repr(value)}, not text, a number or None")
    return None if value is None else str(value).strip() or None
