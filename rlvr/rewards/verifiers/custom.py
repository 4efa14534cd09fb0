"""A user's own function as the verifier or as an extra reward, and the score that its result stands for."""

import ast
import inspect
import math
import numbers
import string
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import compress
from typing import Any

from rlvr.notices import UserError, note, warn
from rlvr.rewards.answers import locate
from rlvr.rewards.custom import UserFunction, guarded, is_async, redacted_repr, timed_out, user_function
from rlvr.rewards.custom.binding import Binding, Columns, TrlCall, bind, gold_cell, is_for_trl
from rlvr.rewards.verifier import CallOptions, ScoreCheck, Shaping, Verifier, context_with, function_part
from rlvr.rewards.verifiers.number import NUMBER, canonical, check_number, extract_answer, number_in, same_unit
from rlvr.rewards.verifiers.text import answer_spans, normal_text
from rlvr.types import Failure, Problem, Rollout, Score

_ANSWER_FORMS = "<answer>{}</answer>", "{}", "\\boxed{{{}}}", "#### {}", "The answer is {}", "Answer: {}"
"""The usual ways to state an answer."""
PROBE_FORMS = (
    *_ANSWER_FORMS,
    "<reasoning>\nSo.\n</reasoning>\n<answer>\n{}\n</answer>\n",
    "<think>\nSo.\n</think>\n\\boxed{{{}}}",
)
WRONG = str.maketrans(string.digits + string.ascii_letters, "5678912345" + string.ascii_letters[1:] + "a")
"""Turns a gold answer into a wrong one of the same length and shape."""
_PROBED_GOLDS = 3

MAX_SCORE = 1e15
"""A larger score counts as this, because training squares scores in float32 and evaluation sums them."""
_ROUNDING = 1e-9
"""How far a score may fall short of the pass mark, so that ten tenths reach 1."""
MAX_TIMEOUTS = 3
"""This many in a row mean that the verifier hangs on everything."""
PAUSES = 1, 4, 10
"""The seconds before each further try of a call that raised."""
_FASTER = "Make it faster, or raise --time-limit."
_REPAIR = "Correct the function, or whatever it calls. If that has a rate limit, lower --concurrency."
Call = Binding | TrlCall


def user_verifier(given: object, call_options: CallOptions) -> Verifier:
    """Where the function fails, the completion is wrong and counts as a verifier error."""
    user = user_function(given)
    if user.name.endswith(":extract_answer"):
        user = replace(user, function=_check_with(user.function))
    scorer = _Scorer(user, call_options)
    return Verifier(
        user.name,
        scorer.check,
        scorer.reference,
        user.digest,
        score=scorer.score,
        by_gold=scorer.call.compares_with_gold and all(each.structure is None for each in call_options.problems),
        columns=Columns(call_options.problems).read_by(user.function),
        score_check=score_check(user.function, call_options.pass_mark),
        gives_answers=lambda: scorer.gives_answers,
    )


def load_reward(given: object, call_options: CallOptions | None = None, weight: float = 1.0) -> Shaping:
    """An extra reward. If it keeps failing the run stops, because the model would learn from a made-up score."""
    user = user_function(given, "reward")
    call_options = call_options or CallOptions()
    call = _open_call(user, call_options, verifier=False)

    def rewards(rollouts: Sequence[Rollout]) -> Iterator[float]:
        for rollout, result in zip(rollouts, _retried(user, call, rollouts, PAUSES), strict=True):
            if isinstance(value := number_from(result), Failure):
                fix = _FASTER if timed_out(value) else _REPAIR
                raise UserError(f"The reward {user.name} failed on {rollout.text[:60]!r}: {value.cause}. {fix}")
            yield value

    return Shaping(user.name, rewards, weight, user.digest, Columns(call_options.problems).read_by(user.function))


def _retried(user: UserFunction, call: Call, rollouts: Sequence[Rollout], pauses: Sequence[float]) -> Iterator[Any]:
    """Each rollout's result, in order. After each pause, the calls that raised are made again."""
    results = call(rollouts)
    for at, result in enumerate(results):
        if pauses and _raised(result):
            held = [result, *results]
            warn(f"{user.name} failed on {rollouts[at].text[:60]!r}: {result.cause}. Trying again in {pauses[0]} s.")
            time.sleep(pauses[0])
            if len(pauses) == 1 and isinstance(call, Binding):  # a service may take only a few calls at a time
                call = replace(call, options=replace(call.options, concurrency=1))
            again = _retried(user, call, list(compress(rollouts[at:], map(_raised, held))), pauses[1:])
            yield from (next(again) if _raised(each) else each for each in held)
        else:
            yield result


def _raised(result: Any) -> bool:
    return isinstance(result, Failure) and bool(result.kind) and not timed_out(result)


class _Scorer:
    """Calls a verifier. There rewards.py's `is_correct` uses `number`, so that the verifier does not call itself."""

    def __init__(self, user: UserFunction, options: CallOptions) -> None:
        self._user, self._options = user, options
        self._timeouts = MAX_TIMEOUTS - 1  # a function that has never returned gets one try
        self.gives_answers = user.extract_answer not in (None, extract_answer)
        self.call = context_with(NUMBER).run(_open_call, user, options, verifier=True)

    def check(self, completion: str, gold: str, cut_off: bool = False) -> Score:
        return next(self.score([Rollout(Problem("", gold), completion, "length" if cut_off else "stop")]))

    def score(self, rollouts: Sequence[Rollout]) -> Iterator[Score]:
        context = context_with(NUMBER)
        # Calls that overlap may meet a service's rate limit. A lone call is a probe, which may rightly raise.
        overlap = len(rollouts) > 1 and (is_async(self._user.function) or (self._options.concurrency or 1) > 1)
        results = _retried(self._user, self.call, rollouts, PAUSES if overlap else ())
        for rollout in rollouts:
            result = context.run(next, results)
            self._timeouts = self._timeouts + 1 if timed_out(result) else 0
            if self._timeouts >= MAX_TIMEOUTS:
                raise UserError(f"The verifier {self._user.name} {result.cause} on {rollout.text[:60]!r}. {_FASTER}")
            self.gives_answers |= names_answer(result)
            yield result if isinstance(result, Score) else self._score_with_answer(result, rollout)

    def reference(self, gold: str) -> str | None:
        """The file's own `reference(gold)`, or else the usual way of stating the gold that scores best."""
        if not self._user.reference:
            forms = [form.format(gold) for form in _ANSWER_FORMS]
            passing = next((form for form in forms if self.check(form, gold).correct), None)
            return passing or max(forms, key=lambda form: self.check(form, gold).value)
        found = guarded(partial(self._user.reference, gold), self._user.file, self._options.seconds)
        if isinstance(found, Failure):
            call = f"reference({gold[:60]!r}) in {self._user.file}"
            raise UserError(f"{call} raised {found.cause}. Make it return a completion, or None.")
        return found

    def _score_with_answer(self, result: Any, rollout: Rollout) -> Score:
        """Add the answer that samples show. Unless the verifier gives answers, it is the text in the usual place."""
        score = score_from(result, self._options.pass_mark)
        if score.error:
            return replace(score, error=f"{function_part(self._user.name)}: {score.error}")
        spans, tagged = answer_spans(rollout.text, rollout.cut_off, rollout.problem.answer)
        span = spans[-1] if spans else None
        answer = score.answer
        if answer is None and self._user.extract_answer:
            answer = extracted_by(self._user, self._options.seconds, rollout)
        if answer is None and span and not self.gives_answers:
            answer = rollout.text[span[0] : span[1]]
        return Score(score.value, score.correct, answer, tagged, span)


def extracted_by(user: UserFunction, seconds: float, rollout: Rollout) -> str | None:
    """The answer that the file's own `extract_answer` finds. None if that fails."""
    extract = user.extract_answer or extract_answer
    found = guarded(lambda: _answer_from(extract(rollout.text)), user.file, seconds)
    return None if isinstance(found, Failure) else found


def _check_with(extract: Callable[[str], Any]) -> Callable[[str, str, bool], Score]:
    """Make a verifier of `extract_answer`. Its answer is compared with the gold as a number, or else as text."""
    if extract is extract_answer:  # ours, imported unchanged, which must score exactly as `number` does
        return check_number

    def check(completion: str, gold: str, cut_off: bool) -> Score:
        _, spans, tagged, _ = locate(completion, cut_off)
        if (cut_off and not spans) or (answer := _answer_from(extract(completion))) is None:
            return Score.of(None, False, tagged)
        span = spans[-1] if spans else None
        if (value := number_in(answer)) is not None and (gold_value := canonical(gold)) is not None:
            return Score.of(value, value == gold_value and same_unit(answer, gold, value), tagged, span)
        return Score.of(answer, normal_text(answer) == normal_text(gold), tagged, span)

    return check


def _open_call(user: UserFunction, options: CallOptions, *, verifier: bool) -> Call:
    """Choose how to call the function.

    Some functions want the gold as "72" and others as 72. Each gets the documented form, unless it then scores a right
    answer no higher than a wrong one, and does tell them apart with another form.
    """
    columns = Columns(options.problems)
    probed = [each for each in options.problems if each.answer][:_PROBED_GOLDS]
    usual: Call
    others: dict[str, Call] = {}
    if is_for_trl(user.function):
        usual = TrlCall(user, columns, options.seconds, verifier)
        if any(gold_cell(each) != each.answer for each in probed):
            others["as text"] = TrlCall(user, columns, options.seconds, verifier, gold_as_text=True)
    else:
        usual, blanks = bind(user, columns, options, verifier), [Rollout(each, "") for each in probed]
        for how, gold in ("with its column's type", gold_cell), ("as text", lambda problem: problem.answer):
            other = bind(user, columns, options, verifier, gold)
            if any(repr(other.arguments(each)) != repr(usual.arguments(each)) for each in blanks):
                others[f"{how} in its second parameter"] = other

    if others and all(_prefers_gold(usual, each) is False for each in probed):
        for how, call in others.items():
            if all(_prefers_gold(call, each) for each in probed):
                note(f"{user.name} tells right from wrong only if it gets the gold answer {how}, so it is called so.")
                return call
    for warning in usual.warnings:
        warn(f"In {user.name}, {warning}")
    return usual


def _prefers_gold(call: Call, problem: Problem) -> bool | None:
    """Whether the gold scores higher than a wrong answer in any one format. None if the function hangs."""
    for form in PROBE_FORMS:
        answers = problem.answer, problem.answer.translate(WRONG)
        results = call([Rollout(problem, form.format(answer)) for answer in answers])
        right, wrong = (each.value if isinstance(each, Score) else number_from(each) for each in results)
        if timed_out(right):
            return None
        if isinstance(right, float) and right > (wrong if isinstance(wrong, float) else 0):
            return True
    return False


def score_from(result: Any, pass_mark: float | None) -> Score:
    """True is correct and False is not, whatever the mark. A dict may also name the answer, as verl's do."""
    if isinstance(result, bool):
        return Score(float(result), result)
    if isinstance(value := number_from(result), Failure):
        return Score.of(None, False, error=value.cause)
    fields = result if isinstance(result, Mapping) else {"score": result}
    score, answer = fields["score"], fields.get("answer", fields.get("pred"))
    mark = 1 if pass_mark is None else pass_mark
    # NumPy and torch compare in the score's own precision, where float32's 0.7 reaches 0.7.
    correct = bool(score if isinstance(_native(score), bool) else score >= mark - _ROUNDING)
    return Score(value, correct, None if answer is None else str(answer))


def number_from(result: Any) -> float | Failure:
    value = _native(result.get("score") if isinstance(result, Mapping) else result)
    if isinstance(value, Failure):
        return value
    with suppress(OverflowError):
        if isinstance(value, numbers.Real | Decimal) and math.isfinite(value):
            return max(-MAX_SCORE, min(float(value), MAX_SCORE))
    return Failure(f"returned {redacted_repr(result)}, not True, False, a finite number or a dict with a score")


def names_answer(result: Any) -> bool:
    """Whether the result says what the answer was, or that there was none."""
    return isinstance(result, Score) or (isinstance(result, Mapping) and ("answer" in result or "pred" in result))


def _answer_from(extracted: Any) -> str | None:
    """What a user's `extract_answer` returned, as text."""
    if (value := _native(extracted)) is None:
        return None
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real | Decimal):
        raise TypeError(f"extract_answer returned {redacted_repr(value)}, not text, a number or None")
    return str(value).strip() or None


def score_check(function: Any, pass_mark: float | None) -> ScoreCheck:
    """Read the function's `return`s. With no gold to try, only they can tell a top score of 0.5 from part credit."""
    highest = math.inf
    with suppress(AttributeError, OSError, SyntaxError):  # it has no source
        tree = ast.parse(textwrap.dedent(inspect.getsource(function.__code__)))
        returned = [node.value for node in ast.walk(tree) if isinstance(node, ast.Return)]
        highest = max(map(_upper_bound, returned), default=math.inf)
    return ScoreCheck(pass_mark is None, min(highest, MAX_SCORE) if highest < math.inf else None)


def _upper_bound(node: ast.expr | None) -> float:
    """The highest score that an expression can give, or infinity if it does not spell its scores out."""
    match node:
        case ast.Constant(int() | float() as value):
            return round(value, 6)
        case ast.BinOp(ast.Constant(int() | float()) as factor, ast.Mult(), ast.Compare()):
            return _upper_bound(factor)
        case ast.UnaryOp(ast.USub(), ast.Constant()):
            return 0
        case ast.IfExp(_, first, second):
            return max(_upper_bound(first), _upper_bound(second))
        case ast.ListComp(element):
            return _upper_bound(element)
        case ast.Dict(keys, values):
            fields = {getattr(key, "value", None): field for key, field in zip(keys, values, strict=True)}
            return _upper_bound(fields.get("score"))
    return math.inf


def _native(value: Any) -> Any:
    """Turn a NumPy or torch scalar into Python's, without importing either."""
    return value.item() if getattr(value, "ndim", None) == 0 else value
