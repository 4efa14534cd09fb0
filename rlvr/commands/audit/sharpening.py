"""The check of whether training only made the base's right answers likelier, by pass@k at large k."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from statistics import fmean

from rlvr import hardware
from rlvr.commands.audit.evidence import Evidence, Finding, is_mostly_gone
from rlvr.commands.passk import DRAWS, draw, measure_passk, sampled_problems
from rlvr.data.selection import clusters_of
from rlvr.evaluation.arms import OutOfTime
from rlvr.evaluation.lift import paired, rows_by_problem
from rlvr.jobs.options import AuditOptions, PassAtKOptions
from rlvr.jobs.resolve import Job
from rlvr.model import evaluation_backend
from rlvr.notices import UserError, note
from rlvr.reporting.metrics import interval, percent
from rlvr.runs.figures import ARMS, ArmName, Attempt
from rlvr.types import Estimate, Json

SAMPLED_PROBLEMS, LARGEST_K = 200, 256
SLOW_COMPLETIONS = 5000
"""The most completions to draw if the user sets no bound and no GPU runs vLLM. It is 7 minutes at 12 a second."""
HIGHEST_TEMPERATURE = 1.0
"""Above this a base model writes stray tokens. A run that learnt to avoid them would seem to have a new ability."""
SETTLED_K, SETTLED_SHARE = 64, 0.1
"""The base has stopped catching up if, from this k on, doubling k solves less than this share of what it lags on.

At that rate it would still miss over half of those problems at k = 256.
"""

Draw = Callable[[ArmName, Sequence[int], range], list[list[Attempt]]]
"""Takes an arm, the indices of some problems and a range of draws, and returns the attempts at each problem."""


class Tries:
    """Samples of both arms, where an arm stops sampling a problem once it has solved it.

    Whether one of the first k draws is right does not depend on the later ones, so the share solved within k is an
    unbiased pass@k. The estimator of `rlvr passk` counts the right draws, and stopping early would bias it.
    """

    def __init__(self, draw: Draw, n: int, clusters: Mapping[int, str]) -> None:
        self._draw, self.n = draw, n
        self.k = self.spent = 0
        self._rows = rows_by_problem({arm: [[] for _ in range(n)] for arm in ARMS}, clusters)

    def deepen(self, most: int, completions: float = math.inf) -> None:
        """Keep doubling k, up to `most` and within `completions` in all, or until the base has solved everything.

        If drawing raises, k stays at the last value that both arms reached.
        """
        while self.k < most and self._unsolved("base", self.k):
            draws = range(self.k, min(max(1, 2 * self.k), most))
            unsolved = {arm: self._unsolved(arm, self.k) for arm in ARMS}
            cost = len(draws) * sum(map(len, unsolved.values()))
            if self.spent + cost > completions:
                return
            drawn = {arm: self._draw(arm, indices, draws) for arm, indices in unsolved.items() if indices}
            for arm, groups in drawn.items():
                for index, attempts in zip(unsolved[arm], groups, strict=True):
                    self._rows[index][arm] += attempts
            self.k, self.spent = draws.stop, self.spent + cost

    def share(self, arm: ArmName, k: int) -> float:
        return fmean(_solved_within(k, row[arm]) for row in self._rows)

    def gap(self, k: int) -> Estimate:
        """The tuned model's pass@k minus the base's."""
        return paired(self._rows, partial(_solved_within, k))

    def caught_up(self) -> float:
        """The share that the base solves at k, of the problems that it missed at k / 2 and the tuned model solves."""
        behind = set(self._unsolved("base", self.k // 2)) - set(self._unsolved("tuned", self.k))
        return len(behind - set(self._unsolved("base", self.k))) / len(behind) if behind else 0.0

    def _unsolved(self, arm: ArmName, k: int) -> list[int]:
        return [index for index, row in enumerate(self._rows) if not _solved_within(k, row[arm])]


def sharpening(evidence: Evidence) -> Finding:
    if not evidence.job.settings.temperature:
        raise UserError("At temperature 0 every try is the same. Set another in a --config file.")
    task, weights, largest_k = evidence.task, evidence.weights, evidence.job.options.samples or LARGEST_K
    job = _passk_job(evidence)
    problems, majority = sampled_problems(task, job.options), None

    def draw_more(arm: ArmName, unsolved: Sequence[int], draws: range) -> list[list[Attempt]]:
        note(f"Up to k = {draws.stop}, on the {len(unsolved)} problems that {arm} has not solved")
        adapter = weights.adapter if arm == "tuned" else weights.start
        return draw(weights, adapter, task, [problems[at] for at in unsolved], job.settings, draws)

    tries = Tries(draw_more, len(problems), clusters_of(problems, task.cluster_column))
    try:
        tries.deepen(largest_k, _completion_limit(evidence.job))
    except OutOfTime:  # Running out of time only lowers k.
        if not tries.k:
            raise
    with suppress(OutOfTime):  # The vote, and the report's curve, need the first draws of every problem.
        majority = measure_passk(job, task, weights)["base"]["majority"]
    return sharpening_verdict(evidence.lift, tries, majority)


def sharpening_verdict(headline: Estimate, tries: Tries, majority: float | None) -> Finding:
    k, gap = tries.k, tries.gap(tries.k)
    scores = " to ".join(percent(tries.share(arm, k)) for arm in ARMS)
    figure = f"pass@{k} {scores} ({interval(gap.ci)}) on {tries.n} problems"
    if majority is not None:
        figure += f"; the base's majority vote {percent(majority)}"
    if gap.value <= 0 or (is_mostly_gone(headline, gap) and not gap.is_gain):
        many = "more" if gap.value < 0 else "about as many"
        sentence = f"By k = {k} the base solves {many}, so training at most made its right answers likelier."
        return Finding("fails", figure, sentence)
    if not gap.is_gain:
        return Finding("inconclusive", figure, f"At k = {k}, the gap between the two may be chance.")
    if k < SETTLED_K or tries.caught_up() >= SETTLED_SHARE:
        sentence = f"At k = {k} the base is behind, but may still catch up. --samples {4 * k} goes further."
        return Finding("inconclusive", figure, sentence)
    sentence = f"The tuned model solves problems that the base misses in {k} tries, and the gap has settled."
    return Finding("holds", figure, sentence)


def _completion_limit(job: Job[AuditOptions]) -> float:
    """The limit is a count and not a time, so that the same command gives the same verdict."""
    fast = hardware.gpus() and evaluation_backend(job.settings) == "vllm"
    return math.inf if fast or job.options.budget or job.options.samples else SLOW_COMPLETIONS


def _passk_job(evidence: Evidence) -> Job[PassAtKOptions]:
    samples, n = evidence.job.options.samples, min(len(evidence.problems), SAMPLED_PROBLEMS)
    changes: Json = {"limit": n, "samples": min(samples, DRAWS) if samples else None}
    if n < len(evidence.problems):  # The start of a sorted test set is too easy to show a gap.
        changes["spread"] = True
    if evidence.job.settings.temperature > HIGHEST_TEMPERATURE:
        changes["temperature"] = HIGHEST_TEMPERATURE
    return evidence.job_for(PassAtKOptions, **changes)


def _solved_within(k: int, attempts: Sequence[Attempt]) -> bool:
    return any(each["correct"] for each in attempts[:k])
