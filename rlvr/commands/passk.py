"""`rlvr passk`: sample each problem several times, and report pass@k and the majority vote."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean

from rlvr.data.selection import clusters_of, spread
from rlvr.evaluation.arms import Weights
from rlvr.evaluation.lift import attempt, paired, rows_by_problem
from rlvr.jobs.inputs import open_task, open_tuned, open_weights
from rlvr.jobs.options import PassAtKOptions, takes
from rlvr.jobs.resolve import Job, resolve
from rlvr.jobs.saving import save
from rlvr.model import Adapter
from rlvr.notices import UserError
from rlvr.runs.figures import ArmName, Attempt, PassAtK, lift_record
from rlvr.settings.fields import Settings
from rlvr.task import Task
from rlvr.types import Problem

DRAWS = 8


@takes(PassAtKOptions)
def passk(options: PassAtKOptions) -> PassAtK:
    """Measure pass@k and majority vote."""
    job = resolve(options)
    _sample_counts(job)  # Refuse impossible values before anything loads.
    task = open_task(job)
    model = task.prompter.model
    return measure_passk(job, task, open_weights(job, model, open_tuned(job, model)))


def measure_passk(job: Job[PassAtKOptions], task: Task, weights: Weights) -> PassAtK:
    n, ks = _sample_counts(job)
    settings, problems = job.settings, sampled_problems(task, job.options)
    decoding = task.prompter.decoding(settings.max_tokens, settings.temperature)
    clusters = clusters_of(problems, task.cluster_column)
    groups = weights.by_arm(lambda adapter: draw(weights, adapter, task, problems, settings, range(n)))
    rows = [
        {"id": problem.id, "question": problem.question, "gold": problem.answer} | attempts
        for problem, attempts in zip(problems, rows_by_problem(groups, {}), strict=True)
    ]
    figures: PassAtK = {
        **_summarise(groups, ks, votes=task.splits.kind != "code", clusters=clusters),
        "repeats": len(task.splits.test) - len(task.distinct),
        "flagged": task.flagged,
        "data": str(settings.data),
        "temperature": decoding.temperature,
        "decoding": vars(decoding),
    }
    return save(job, "passk", figures, rows, weights, task)


def sampled_problems(task: Task, options: PassAtKOptions) -> list[Problem]:
    problems = spread(task.tested, options.limit) if options.spread and options.limit else task.tested
    return problems[: options.limit]


def draw(
    weights: Weights, adapter: Adapter | None, task: Task, problems: Sequence[Problem], settings: Settings, draws: range
) -> list[list[Attempt]]:
    """A seed depends only on the problem and the draw, so both arms share it and more samples reuse the saved ones."""
    decoding = task.prompter.decoding(settings.max_tokens, settings.temperature)
    seeds = [random.Random(f"{settings.seed}/{each.id}/{at}").getrandbits(31) for each in problems for at in draws]
    repeated = [problem for problem in problems for _ in draws]
    found = attempt(weights, adapter, task, repeated, decoding, seeds if decoding.temperature else None)
    return [found[at : at + len(draws)] for at in range(0, len(found), len(draws))]


def pass_at_k(k: int, attempts: Sequence[Attempt]) -> float:
    """The chance that k of the attempts, drawn without replacement, include a right one.

    This is unbiased (Chen et al. 2021, "Evaluating Large Language Models Trained on Code", section 2.1).
    """
    return 1 - math.comb(len(attempts) - _count_right(attempts), k) / math.comb(len(attempts), k)


def textbook_pass_at_k(k: int, attempts: Sequence[Attempt]) -> float:
    """The same chance with replacement, which is an underestimate."""
    return 1 - (1 - _count_right(attempts) / len(attempts)) ** k


def majority(attempts: Sequence[Attempt]) -> float:
    """Whether the commonest answer is right. A tie earns the chance of picking a right one among the tied."""
    votes = Counter(each["answer"] for each in attempts)
    del votes[None]
    most = max(votes.values(), default=0)
    return fmean([each["correct"] for each in attempts if votes[each["answer"]] == most])


def _count_right(attempts: Sequence[Attempt]) -> int:
    return sum(each["correct"] for each in attempts)


def _summarise(
    groups: dict[ArmName, list[list[Attempt]]], ks: Sequence[int], votes: bool, clusters: Mapping[int, str]
) -> PassAtK:
    result: PassAtK = {"n": len(groups["base"]), "draws": len(groups["base"][0])}
    for arm, problems in groups.items():
        result[arm] = {
            "pass_at_k": {str(k): fmean(pass_at_k(k, group) for group in problems) for k in ks},
            "textbook_pass_at_k": {str(k): fmean(textbook_pass_at_k(k, group) for group in problems) for k in ks},
            "majority": fmean(map(majority, problems)) if votes else None,
            "cut_off": fmean(each["finish"] == "length" for group in problems for each in group),
            "verifier_errors": sum(each["error"] is not None for group in problems for each in group),
            "correct_counts": list(map(_count_right, problems)),
        }
    if "tuned" in groups:
        rows = rows_by_problem(groups, clusters)
        result["lift_at_k"] = {str(k): lift_record(paired(rows, partial(pass_at_k, k))) for k in ks}
        result["majority_lift"] = lift_record(paired(rows, majority)) if votes else None
    return result


def _sample_counts(job: Job[PassAtKOptions]) -> tuple[int, list[int]]:
    """How many samples to take of each problem, and the values of k."""
    greedy = job.settings.temperature == 0
    n = job.options.samples or (1 if greedy else DRAWS)
    ks = sorted(set(job.options.k)) or [k for k in range(1, n + 1) if k <= 16 or k == n or k.bit_count() == 1]
    if greedy and max(n, ks[-1]) > 1:
        raise UserError("Greedy decoding gives one completion, so k cannot exceed 1. Pass a --temperature above 0.")
    if ks[-1] > n:
        raise UserError(f"pass@{ks[-1]} cannot be estimated from {n} samples. Pass --samples {ks[-1]} or more.")
    return n, ks
