"""The two kinds of reward. A `Verifier` is trained on and reported, and a `Shaping` reward is only trained on."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field, replace

from rlvr.files import digest
from rlvr.notices import UserError, track
from rlvr.types import Failure, Problem, Reward, Rollout, Score, set_by_set

CORRECTED = {"number": 3, "text": 3, "choice": 3, "math": 3, "reasoning-gym": 3, "code": 2}
"""The revision of the rules at which each built-in verifier last changed a verdict. Raise it with every such change."""
RULES = max(CORRECTED.values())
"""The present revision, which runs and results record."""
FIRST = 1
"""The revision of a run or a result that records none."""
IN_USE: ContextVar["Verifier | None"] = ContextVar("verifier", default=None)
"""When a reward calls the unedited `is_correct` of rewards.py, this verifier answers."""

_COMMA_NUMBER = re.compile(r"(?<!\d)(?<!\d[.,])(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:(?:,|\{,\})\d+)?(?![.,]?\d)")
_SWAP_MARKS = str.maketrans(",.", ".,")


@dataclass
class ScoreCheck:
    """Watches every batch, and refuses a user's verifier whose scores cannot be counted as right and wrong."""

    mark_is_default: bool = False
    highest: float | None = None
    """The highest score that the verifier can give, if its source shows that."""
    only_errors: bool = False
    """Whether it failed on every probe, and has given no score since."""
    passing: set[float] = field(default_factory=set)

    def __call__(self, name: str, scores: Sequence[Score]) -> None:
        self.only_errors &= all(score.error for score in scores)
        if self.only_errors and len(scores) > 1:  # worked examples are tried singly, and may all lack its format
            raise always_fails(name, scores[0])
        if not self.mark_is_default:
            return
        if self.highest is not None and 0 < self.highest < 1:
            raise needs_pass_mark(name, f"gives at most {self.highest:g}, so nothing would count as correct")
        self.passing |= {round(score.value, 6) for score in scores if score.correct}
        values = sorted(self.passing | {self.highest} if self.highest else self.passing)
        if len(values) > 1:
            listed = ", ".join(f"{value:g}" for value in sorted({*values[:4], values[-1]}))
            raise needs_pass_mark(name, f"gives different scores that would all count as correct ({listed})")


def _needs_problem(completion: str, gold: str, cut_off: bool) -> Score:
    raise UserError("This task's verifier needs the whole problem, and not a gold alone. Read it from `row`.")


@dataclass(frozen=True)
class Verifier:
    name: str
    """A built-in name such as `number`, or `file.py:function`."""
    check: Callable[[str, str, bool], Score] = _needs_problem
    """Takes the completion, the gold answer, and whether the token limit cut the completion off."""
    reference: Callable[[str], str | None] = "<answer>{}</answer>".format
    """Gives a completion that should pass against this gold answer, or None if there is none to try."""
    digest: str | None = None
    """A hash of the source, for a user's own verifier."""
    runs_code: bool = False
    """Whether each check runs in a subprocess. Such checks are slow, and run in parallel."""
    weight: float = 1.0
    score: Callable[[Sequence[Rollout]], Iterable[Score]] | None = None
    """Replaces `check` for a verifier that needs more than the completion and the gold."""
    by_gold: bool = True
    """Whether it sees only the completion and the gold, so that a completion which states the gold should pass."""
    columns: tuple[str, ...] = ()
    """The columns of a row that it can read."""
    numeric: bool = False
    """Whether a decimal comma in a gold reaches it as a point."""
    score_check: ScoreCheck = field(default_factory=ScoreCheck, compare=False)
    gives_answers: Callable[[], bool] = field(default=lambda: True, compare=False)
    """Whether a score's answer is the verifier's own, and not our guess. Ask after scoring, which may reveal it."""
    parts: Mapping[str, "Verifier"] = field(default_factory=dict)
    """The verifier of each set, in a mix whose sets have different ones."""

    def of_set(self, name: str) -> "Verifier":
        """A worked example may come from training data outside the mix. The first set's verifier checks that."""
        return self.parts.get(name) or next(iter(self.parts.values()), self)

    def __call__(self, rollouts: Sequence[Rollout]) -> list[Score]:
        if self.parts:
            return set_by_set(rollouts, lambda name, own: self.of_set(name)(own))
        rollouts = [self._with_decimal_marks(each) if each.problem.origin.comma_gold else each for each in rollouts]
        label = "Running tests" if self.runs_code else "Checking"
        scores = list(track(self._scores(rollouts), label, len(rollouts)))
        for index, rollout in enumerate(rollouts):
            if isinstance(rollout.outcome, Failure):
                scores[index] = Score.of(None, False, error=rollout.outcome.cause)
        self.score_check(self.name, scores)
        return scores

    def gold_of(self, problem: Problem) -> str:
        """The gold with the decimal mark that this verifier wants, whichever one `problem.answer` has."""
        return (problem.origin.point_gold if self.numeric else problem.origin.comma_gold) or problem.answer

    def _scores(self, rollouts: Sequence[Rollout]) -> Iterator[Score]:
        def check(rollout: Rollout) -> Score:
            return self.check(rollout.text, rollout.problem.answer, rollout.cut_off)

        if self.runs_code:
            with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
                yield from pool.map(check, rollouts)
        else:
            yield from self.score(rollouts) if self.score else map(check, rollouts)

    def _with_decimal_marks(self, rollout: Rollout) -> Rollout:
        """Rewrite decimal commas as this verifier wants them. The text keeps its length, so spans still fit it."""
        gold, text = self.gold_of(rollout.problem), rollout.text

        def with_point(number: re.Match[str]) -> str:
            # 1.125 may be a whole number or a decimal. It is read as a decimal if the gold is one.
            return number[0] if "." in gold and "," not in number[0] else number[0].translate(_SWAP_MARKS)

        if self.numeric and not self.digest:
            gold = gold.replace("{,}", ".")
            if "," not in gold:  # otherwise the gold is a list, and commas separate its items
                text = _COMMA_NUMBER.sub(with_point, text)
        return replace(rollout, text=text, problem=replace(rollout.problem, answer=gold))


def verifier_of_sets(parts: Mapping[str, Verifier]) -> Verifier:
    return Verifier(
        ", ".join(f"{function_part(part.name)} for {name}" for name, part in parts.items()),
        reference=lambda gold: None,
        digest=digest([part.digest for part in parts.values()]),
        by_gold=all(part.by_gold for part in parts.values()),
        columns=tuple(column for part in parts.values() for column in part.columns),
        gives_answers=lambda: all(part.gives_answers() for part in parts.values()),
        parts=parts,
    )


@dataclass(frozen=True)
class Shaping:
    name: str
    values: Callable[[Sequence[Rollout]], Iterable[float]]
    weight: float = 1.0
    digest: str | None = None
    columns: tuple[str, ...] = ()

    def __call__(self, rollouts: Sequence[Rollout]) -> list[Score]:
        if (mixed := IN_USE.get()) and mixed.parts:  # `is_correct` must answer with each set's own verifier
            return set_by_set(rollouts, lambda name, own: context_with(mixed.of_set(name)).run(self, own))
        return [Score(float(value)) for value in self.values(rollouts)]


@dataclass(frozen=True)
class CallOptions:
    """The columns, pass mark, timeout and concurrency for a user's function."""

    problems: Sequence[Problem] = ()
    """The function's parameters may name their columns."""
    pass_mark: float | None = None
    """None if the user chose none. The mark is then 1, provided that the scores fit it."""
    seconds: float = 30.0
    concurrency: int | None = None


@contextmanager
def in_use(verifier: Verifier) -> Iterator[None]:
    token = IN_USE.set(verifier)
    try:
        yield
    finally:
        IN_USE.reset(token)


def context_with(verifier: Verifier) -> Context:
    with in_use(verifier):
        return copy_context()


def corrected_since(rules: int, verifier: str) -> bool:
    return any(rules < CORRECTED.get(word, FIRST) for word in verifier.split())  # that of a mix names several


def file_part(name: str) -> str:
    """The file in a name of the form `file.py:function`, or "" for a built-in name such as `number`."""
    return name.rpartition(":")[0]


def function_part(name: str) -> str:
    """The function in a name of the form `file.py:function`, or the whole of a built-in name."""
    return name.rpartition(":")[2]


def short_names(rewards: Sequence[Reward]) -> list[str]:
    """The name of each reward's function. Repeats are numbered, as in `length` and `length-2`."""
    names = [function_part(reward.name).strip("<>") for reward in rewards]
    return [f"{name}-{names[: at + 1].count(name)}" if name in names[:at] else name for at, name in enumerate(names)]


def needs_pass_mark(name: str, finding: str) -> UserError:
    return UserError(f"The verifier {name} {finding}. Set --pass-mark to the lowest score of a right completion.")


def always_fails(name: str, score: Score, hint: str = "") -> UserError:
    return UserError(
        f"The verifier {name} fails on every completion tried: {score.error}. {hint}Correct it, and have it score 0 "
        "for a reply that it cannot read. `rlvr grade` tries it on completions of yours."
    )
