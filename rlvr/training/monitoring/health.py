"""Signs in the metrics that a run is being wasted. A loss near zero is not one, since GRPO's loss is centred."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from rlvr.runs.records import StepRecord

EARLY = 3
"""A symptom that lasts this many steps gives a warning."""
PATIENCE = 8
"""A symptom that lasts this many steps stops the run."""
MOST_GAP = {"float32": 0.01, "float16": 0.03, "bfloat16": 0.08}
"""The largest sampler gap that rounding in each precision explains. 4-bit weights count as bfloat16."""
AT_ONCE = 3
"""A gap above this multiple of `MOST_GAP` stops the run at once."""
AGAINST_COLLAPSE = "Lower --lr, set --beta above 0, or check any extra reward."
_CAUSES = {
    "base": "they match the base model, so the sampler dropped the adapter or kept its untrained version",
    "earlier adapter": "they match the adapter of an earlier step, so the sampler's copy is stale",
    None: "neither the base nor an earlier adapter matches, so the sampler has another prompt or other weights",
}


@dataclass(frozen=True)
class Trouble:
    kind: str
    message: str
    fatal: bool = False


def diagnose(history: Sequence[StepRecord], max_tokens: int, dtype: str) -> Iterator[Trouble]:
    """Only the steps since training last went back to earlier weights count."""
    since = max((row["step"] for row in history if "went_back_to" in row), default=0)
    steps = [row for row in history if "correct" in row and row["step"] > since]
    if not steps:
        return
    recent, window = steps[-EARLY:], steps[-PATIENCE:]
    full_window = len(window) == PATIENCE

    yield from _wrong_sampler(recent, dtype)
    if _mean(recent, "verifier_errors") > 0.1:
        yield Trouble(
            "verifier",
            f"The verifier failed on {_mean(recent, 'verifier_errors'):.0%} of rollouts, which count as wrong. "
            "`rlvr samples --rollouts` shows the errors. Fix or change --verifier, or the environment.",
            full_window and _mean(window, "verifier_errors") > 0.9,
        )
    if _mean(recent, "cut_off") > 0.7:
        yield Trouble(
            "cut off",
            f"{_mean(recent, 'cut_off'):.0%} of rollouts are cut off at {max_tokens} tokens. Raise --max-tokens, "
            "or add a short worked example with --shots 1.",
            full_window and _mean(window, "cut_off") > 0.9 and _mean(window, "correct") < 0.05,
        )
    start = _mean(steps[:EARLY], "correct")
    if len(steps) >= EARLY and start > 0.9:
        yield Trouble(
            "no room",
            f"The model already solves {start:.0%} of rollouts, so there is little to learn. "
            "Use harder --data or a weaker --model.",
        )
    elif len(recent) == EARLY and _mean(recent, "signal") == 0:
        solved = _mean(recent, "correct") > 0.9
        fix = (
            "The problems are solved: lower --steps, or use harder --data."
            if solved
            else "Try --shots 1, a higher --temperature or --generations, easier --data, or another --verifier."
        )
        yield Trouble(
            "no variance",
            f"Rewards have not varied within any group for several steps, so nothing is being learned. {fix}",
            full_window and _mean(window, "signal") == 0 and not solved,
        )
    if full_window and all(row["grad_norm"] is None for row in window):  # fp16 skips a few steps as a matter of course
        yield Trouble("gradient", "The gradient is NaN step after step. Lower --lr, or change --dtype.", True)
    if full_window and _mean(window, "signal") > 0 and all(row["grad_norm"] == 0 for row in window):
        yield Trouble("frozen", "Rewards vary but the gradient is zero. Try another --backend.", True)
    yield from _collapse(steps)


def validation_collapse(history: Sequence[StepRecord], size: int) -> Iterator[Trouble]:
    """The latest step's validation is under half of the best, and more than three standard errors below it."""
    if (now := history[-1].get("validation")) is None:
        return
    best = max(row.get("validation", 0.0) for row in history)
    if now < best / 2 and best - now > 3 * math.sqrt(2) * _standard_error((best + now) / 2, size):
        message = f"The policy has collapsed: validation fell from {best:.0%} to {now:.0%}. {AGAINST_COLLAPSE}"
        yield Trouble("collapse", message, True)


def has_levelled_off(history: Sequence[StepRecord], size: int, least: int) -> bool:
    """Whether the last two thirds of training have raised the best validation score by no more than a standard error.

    It takes `least` validations to say so, and a score that is still zero may yet rise.
    """
    scores = {row["step"]: row["validation"] for row in history if "validation" in row}
    earlier = max((score for step, score in scores.items() if step <= history[-1]["step"] / 3), default=0.0)
    if "validation" not in history[-1] or len(scores) < least or earlier == 0:
        return False
    return max(scores.values()) <= earlier + _standard_error(earlier, size)


def _standard_error(share: float, size: int) -> float:
    return math.sqrt(share * (1 - share) / size)


def _wrong_sampler(recent: Sequence[StepRecord], dtype: str) -> Iterator[Trouble]:
    """A step may have few tokens, so a small gap must repeat before it stops the run."""
    gap, most = recent[-1].get("sampler_gap", 0.0), MOST_GAP[dtype]
    suspect = [row for row in recent if "sampler_matches" in row or (row.get("sampler_gap") or 0) > most]
    if gap is None:
        yield Trouble("sampler", "No log-probability of this step's rollouts is a number. Change --dtype.", True)
    elif gap > AT_ONCE * most or len(suspect) == EARLY:
        yield Trouble(
            "sampler",
            f"Rollouts do not come from the policy that is being trained. Their log-probabilities are {gap:.2g} a "
            f"token from the trainer's, and {_CAUSES[recent[-1].get('sampler_matches')]}. "
            "Install the tested packages with scripts/run, or try another --backend.",
            True,
        )


def _collapse(steps: Sequence[StepRecord]) -> Iterator[Trouble]:
    if len(steps) < 2 * EARLY:
        return
    best = max(_mean(steps[start : start + EARLY], "correct") for start in range(len(steps) - 2 * EARLY + 1))
    now = _mean(steps[-EARLY:], "correct")
    if best >= 0.2 and now < best / 5:
        lasting = len(steps) > PATIENCE and _mean(steps[-PATIENCE:], "correct") < best / 5
        yield Trouble(
            "collapse",
            f"The policy has collapsed: correctness fell from {best:.0%} to {now:.0%}. {AGAINST_COLLAPSE}",
            lasting,
        )
    elif now < 0.5 and _mean(steps[-EARLY:], "distinct") < _mean(steps[:EARLY], "distinct") / 8:
        yield Trouble("collapse", f"The policy has collapsed to nearly the same reply every time. {AGAINST_COLLAPSE}")


def _mean(
    rows: Sequence[StepRecord], name: Literal["correct", "cut_off", "distinct", "signal", "verifier_errors"]
) -> float:
    return fmean(row[name] for row in rows)
