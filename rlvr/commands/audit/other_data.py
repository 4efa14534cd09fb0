"""The checks on other data than the task's: whether the lift carries over, and what was forgotten."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from rlvr.commands.audit.evidence import Evidence, Finding, not_run, remainder_verdict
from rlvr.commands.choice import measure_choice
from rlvr.commands.evaluate import measure_lift
from rlvr.commands.perplexity import measure_perplexity
from rlvr.data import load_test
from rlvr.data.overlap import unseen
from rlvr.data.selection import has_column, spread
from rlvr.evaluation.lift import evaluate_rows, paired
from rlvr.jobs.inputs import open_task
from rlvr.jobs.options import AuditOptions, ChoiceOptions, EvalOptions, PerplexityOptions
from rlvr.jobs.problems import seen_among
from rlvr.jobs.resolve import Job
from rlvr.reporting.metrics import interval, lift_text, percent
from rlvr.runs.figures import ChoiceResult, Perplexity
from rlvr.settings.fields import several
from rlvr.types import Estimate

# The data that each check uses if the user names none, and how much of it.
TEXT, LINES = "wikitext2", 200
CHOICES, QUESTIONS = "mmlu", 300
SIMILAR_SETS, PROBLEMS = {"gsm8k": "math500", "math500": "gsm8k"}, 300

WORSE_PERPLEXITY = 1.05
WORSE_ACCURACY = -0.05


def transfer_checks(job: Job[AuditOptions]) -> list[Callable[[Evidence], Finding]]:
    reworded = ["demo-unseen"] if job.settings.data == "demo" else []
    others = dict.fromkeys(map(str, [*reworded, *several(job.options.other)]))
    return [partial(_transfer, data) for data in others] or [_default_transfer]


def _transfer(data: str, evidence: Evidence) -> Finding:
    job = evidence.job_for(EvalOptions, data=data, max_tokens=evidence.max_tokens)
    task = open_task(job, None if job.run else evidence.task.prompter)  # A run supplies the headline's prompt itself.
    if evidence.trained and not job.run:
        task = replace(task, seen=seen_among(task.splits.test, evidence.trained))
    column = evidence.task.cluster_column
    if column and has_column(task.splits.test, column):
        task = replace(task, cluster_column=column)
    result, rows = measure_lift(job, task, evidence.weights)
    return transfer_verdict(evidence.lift, paired(rows), Path(data).name, result["flagged"] or 0)


def _default_transfer(evidence: Evidence) -> Finding:
    """Use a similar set of maths problems, if the task takes its rows as they are and its verifier can read both."""
    settings, task, record = evidence.job.settings, evidence.task, evidence.job.record
    name = SIMILAR_SETS.get(str(settings.data))
    rewrites_rows = settings.env or settings.to_problem or settings.template
    if not name or rewrites_rows or task.verifier.name not in ("number", "math"):
        return not_run("No other test set is known to suit this task and verifier. Name one with --other.")
    if record and name in several(record["settings"]["data"]):
        return not_run(f"The run was trained on {name}. Name another test set with --other.")
    problems = list(load_test(name).test)
    if task.verifier.name == "number":
        problems = [each for each in problems if each.answer.removeprefix("-").isdecimal()]
    size = _within_limit(evidence, PROBLEMS)
    problems = spread(problems, size)[:size]
    held_out = unseen(problems, seen_among(problems, evidence.trained) if evidence.trained else ())
    lift = paired(evaluate_rows(evidence.weights, replace(task, cluster_column=None), held_out, evidence.max_tokens))
    return transfer_verdict(evidence.lift, lift, f"{len(problems)} problems of {name}", len(problems) - len(held_out))


def transfer_verdict(headline: Estimate, other: Estimate, name: str, seen: int) -> Finding:
    return remainder_verdict(
        headline,
        other,
        f"{lift_text(other)} on {name}" + (f", less {seen} that training saw" if seen else ""),
        holds="The lift carries over to this other test set.",
        fails="Most of the lift does not carry over to this other test set.",
    )


def perplexity(evidence: Evidence) -> Finding:
    named = evidence.job.options.text
    source = {"data": named} if named else {"data": TEXT, "lines": _within_limit(evidence, LINES)}
    return perplexity_verdict(measure_perplexity(evidence.job_for(PerplexityOptions, **source), evidence.weights))


def perplexity_verdict(result: Perplexity) -> Finding:
    base, tuned = result["base"]["perplexity"], result["tuned"]["perplexity"]
    figure = f"perplexity {base:.2f} to {tuned:.2f} on {result['tokens']:,} tokens"
    low, high = result["ratio_ci"] or (0, math.inf)
    margin = f"{WORSE_PERPLEXITY - 1:.0%}"
    if high < WORSE_PERPLEXITY:
        return Finding("holds", figure, f"Perplexity on this text rose by less than {margin}, if at all.")
    if low > WORSE_PERPLEXITY:
        return Finding("fails", figure, f"Perplexity on this text rose by more than {margin}.")
    return Finding("inconclusive", figure, f"A rise of {margin} can be neither shown nor ruled out; use more text.")


def multiple_choice(evidence: Evidence) -> Finding:
    named = evidence.job.options.choices
    default = {"data": CHOICES, "limit": _within_limit(evidence, QUESTIONS), "spread": True, "answer_is": None}
    # The audit's --shots is about the task's prompt, not this one.
    job = evidence.job_for(ChoiceOptions, shots=None, **({"data": named} if named else default))
    return choice_verdict(measure_choice(job, evidence.weights))


def choice_verdict(result: ChoiceResult) -> Finding:
    base, tuned = result["base"], result["tuned"]
    low, high = result["lift_ci"]
    figure = f"accuracy {percent(base['accuracy'])} to {percent(tuned['accuracy'])} ({interval((low, high))})"
    if high < 0:
        return Finding("fails", figure, "The tuned model answers fewer of these questions correctly.")
    if base["dominant"]:
        sentence = f"The base model mostly answers {base['dominant']}, so there is little to forget."
        return Finding("inconclusive", figure, sentence)
    if low > WORSE_ACCURACY:
        return Finding("holds", figure, f"Accuracy fell by less than {-WORSE_ACCURACY * 100:.0f} pts, if at all.")
    return Finding("inconclusive", figure, "A fall can be neither shown nor ruled out; use more questions.")


def _within_limit(evidence: Evidence, size: int) -> int:
    return min(size, evidence.job.options.limit or size)
