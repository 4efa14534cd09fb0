"""Every figure of an evaluation, computed from its saved rows and from nothing else."""

from collections.abc import Sequence
from statistics import fmean

from rlvr.evaluation.stats import Lift
from rlvr.files import Json
from rlvr.task import Attempt
from rlvr.types import Problem

ARMS = ("base", "tuned")


def sample_row(problem: Problem, prompt: str, attempts: dict[str, Attempt]) -> Json:
    row = {"id": problem.id, "question": problem.question, "prompt": prompt, "gold": problem.answer}
    return row | {arm: attempt_record(attempt) for arm, attempt in attempts.items()}


def attempt_record(attempt: Attempt) -> Json:
    completion, verdict = attempt.completion, attempt.verdict
    return {
        "completion": completion.text,
        "answer": verdict.answer,
        "correct": verdict.correct,
        "finish": completion.finish,
        "tokens": completion.tokens,
        "tagged": verdict.tagged,
        "span": verdict.span,
        "error": verdict.error,
    }


def summarise(rows: Sequence[Json]) -> Json:
    result: Json = {"n": len(rows)} | {arm: _arm([row[arm] for row in rows]) for arm in ARMS if arm in rows[0]}
    if "tuned" not in result:
        return result
    lift = paired(rows)
    clean = [row for row in rows if not row.get("flagged")]
    parts = {part: [row for row in rows if _part(row) == part] for part in ("cut_off", "no_answer", "value")}
    return result | {
        **lift.record,
        "detectable": lift.detectable,
        "identical": fmean(row["base"]["completion"] == row["tuned"]["completion"] for row in rows),
        "split": {part: sum(map(_gain, members)) / len(rows) for part, members in parts.items()},
        "flagged": None if rows[0].get("flagged") is None else len(rows) - len(clean),
        "unflagged": {"n": len(clean), **paired(clean).record} if clean else None,
    }


def paired(rows: Sequence[Json]) -> Lift:
    return Lift.between(*([row[arm]["correct"] for row in rows] for arm in ARMS))


def both_answered(rows: Sequence[Json]) -> Lift:
    """The part of the lift that neither the token budget nor the answer format explains, over all the rows."""
    gains = [_gain(row) for row in rows if _part(row) == "value"]
    return Lift(len(rows), gains.count(1), gains.count(-1))


def _arm(attempts: Sequence[Json]) -> Json:
    return {
        "pass_at_1": fmean(attempt["correct"] for attempt in attempts),
        "tags_only": fmean(attempt["correct"] and attempt["tagged"] for attempt in attempts),
        "cut_off": fmean(attempt["finish"] == "length" for attempt in attempts),
        "no_answer": fmean(attempt["answer"] is None for attempt in attempts),
        "mean_tokens": fmean(attempt["tokens"] for attempt in attempts),
        "verifier_errors": sum(attempt["error"] is not None for attempt in attempts),
    }


def _part(row: Json) -> str:
    if any(row[arm]["finish"] == "length" for arm in ARMS):
        return "cut_off"
    return "no_answer" if any(row[arm]["answer"] is None for arm in ARMS) else "value"


def _gain(row: Json) -> int:
    return row["tuned"]["correct"] - row["base"]["correct"]
