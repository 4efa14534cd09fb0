"""What every check is given, what it returns, and the rule by which most of them decide."""

from dataclasses import dataclass, replace
from typing import Any

from rlvr.commands.evaluate import measure_lift
from rlvr.evaluation.arms import Budget, Weights
from rlvr.evaluation.lift import clusters_in, paired
from rlvr.evaluation.stats import compare
from rlvr.jobs.inputs import training_splits
from rlvr.jobs.options import AuditOptions, EvalOptions, O
from rlvr.jobs.resolve import Job, resolve
from rlvr.runs.figures import Status
from rlvr.settings.fields import OF_ONE_SOURCE, build, only
from rlvr.task import Task
from rlvr.types import Estimate

MOST_SEEN = 0.1
"""A test set is no longer held out once this share of it was trained on or is memorised."""


class Evidence:
    """The audited task and weights, and the headline lift. Creating it measures that lift."""

    def __init__(self, job: Job[AuditOptions], task: Task, weights: Weights, budget: Budget) -> None:
        self.job, self.task, self.weights, self.budget = job, task, weights, budget
        self.problems = task.tested[: job.options.limit]
        self.trained = training_splits(job, task.splits)
        self.evaluation, self.rows = measure_lift(self.job_for(EvalOptions), task, weights)
        self.lift = paired(self.rows)
        self.max_tokens: int = self.evaluation["decoding"]["max_tokens"]  # This may be larger than the run's.

    def compare(self, a: dict[int, bool], b: dict[int, bool]) -> Estimate:
        """What `b` gains over `a`, where each says which of the headline's problems were solved."""
        return compare(a, b, clusters_in(self.rows))

    def job_for(self, kind: type[O], **changes: Any) -> Job[O]:
        """A job for another command, with the audit's options. Its results are saved and reused as usual."""
        dropped = {"config"}  # The config file's values are already among the options.
        if "data" in changes:
            dropped |= {"cluster_column", *OF_ONE_SOURCE} - {"encoding"}
        kept = {key: value for key, value in self.job.options.given.items() if key not in dropped}
        if self.job.run and "model" in kept:  # Without the run, that model would be measured with no adapter.
            kept["run"] = self.job.run.path
        return replace(resolve(build(kind, only(kind, kept) | changes)), started=self.job.started)


@dataclass(frozen=True)
class Finding:
    status: Status
    figure: str
    sentence: str


def not_run(reason: str) -> Finding:
    return Finding("not run", "", reason)


def remainder_verdict(headline: Estimate, remaining: Estimate, figure: str, *, holds: str, fails: str) -> Finding:
    """Judge the lift that remains once an explanation is taken away. `holds` and `fails` are the sentences to give.

    The check fails if the remainder is surely under half of the headline, and holds if it is a gain of at least half.
    """
    if not headline.is_gain:
        return Finding("inconclusive", figure, "There is no clear lift to explain.")
    if is_mostly_gone(headline, remaining):
        return Finding("fails", figure, fails)
    if not remaining.is_gain:
        return Finding("inconclusive", figure, "What remains of the lift may be chance.")
    if remaining.value < headline.value / 2:
        return Finding("inconclusive", figure, "A real gain remains, but it may be under half of the lift.")
    return Finding("holds", figure, holds)


def is_mostly_gone(headline: Estimate, remaining: Estimate) -> bool:
    return headline.is_gain and remaining.ci[1] < headline.value / 2
