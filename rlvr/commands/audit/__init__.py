"""`rlvr audit`: run each check that might explain the lift away, and say which of them do.

A check is a function from the `Evidence` to a `Finding`. Its measurement, thresholds and verdict stand together in
one module. To add a check, write that function and give it a place in `list_checks`.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from rlvr.commands.audit import controls, headline, memorisation, other_data, sharpening
from rlvr.commands.audit.evidence import Evidence, Finding, not_run
from rlvr.evaluation.arms import Budget, OutOfTime
from rlvr.jobs.inputs import open_task, open_tuned, open_weights
from rlvr.jobs.options import AuditOptions, takes
from rlvr.jobs.resolve import Job, resolve
from rlvr.jobs.saving import save
from rlvr.model.adapters import DeadAdapter
from rlvr.notices import UserError, is_out_of_memory, note
from rlvr.runs.figures import Audit, AuditCheck


class Check(NamedTuple):
    name: str
    title: str
    run: Callable[[Evidence], Finding]
    data_flag: str = "--data"
    """The flag that names the data it reads. Its errors give this flag in place of --data."""


def list_checks(job: Job[AuditOptions]) -> list[Check]:
    """Every check, the most informative first. A --budget is spent in this order, except on sharpening."""
    return [
        Check("noise", "Noise", headline.noise),
        Check("format", "Format or truncation", headline.format_or_truncation),
        Check("baseline", "A weak baseline", headline.weak_baseline),
        Check("leakage", "Leakage", headline.leakage),
        Check("memorised", "A memorised test set", memorisation.memorised),
        Check("sharpening", "Only sharpening", sharpening.sharpening),
        *(Check("transfer", "Only this test set", run, "--other") for run in other_data.transfer_checks(job)),
        *(Check(each.name, each.title, partial(controls.check_control, each)) for each in controls.CONTROLS),
        Check("perplexity", "Forgetting text", other_data.perplexity, "--text"),
        Check("choice", "Forgetting facts", other_data.multiple_choice, "--choices"),
    ]


@takes(AuditOptions)
def audit(options: AuditOptions) -> Audit:
    """Try to explain the lift away."""
    job = resolve(options)
    if not job.run and (job.options.controls or not job.options.adapter):
        raise UserError("An audit needs a --run, or else a --model with its --adapter and no --controls.")
    task, checks = open_task(job), list_checks(job)
    if not job.options.budget:
        note("An audit may take as long as the training did, and each control as long again. --budget limits it.")
    budget, weights = Budget(), None
    try:
        adapter = open_tuned(job, task.prompter.model)
        weights = open_weights(job, task.prompter.model, adapter, budget if job.options.budget else None)
        evidence = Evidence(job, task, weights, budget)
    except DeadAdapter as error:
        first = Finding("fails", "the adapter changes nothing", str(error))
        findings = [first, *(not_run("There is no lift to explain.") for _ in checks[1:])]
    else:
        if job.options.budget:  # The deadline is set after the headline lift is measured, since every check needs it.
            budget.end_in(60 * job.options.budget - (time.time() - job.started))
        # Sharpening takes all the time that is left, so it runs last.
        done = {check: _run_check(check, evidence) for check in sorted(checks, key=lambda c: c.name == "sharpening")}
        findings = [done[check] for check in checks]
    rows = [
        AuditCheck(name=each.name, doubt=each.title, status=found.status, figure=found.figure, sentence=found.sentence)
        for each, found in zip(checks, findings, strict=True)
    ]
    figures: Audit = {"checks": rows, "summary": _summary(findings)}
    return save(job, "audit", figures, rows, weights, task)


def _run_check(check: Check, evidence: Evidence) -> Finding:
    """A lack of data, time or memory skips this check, and the audit continues."""
    note(f"Checking: {check.title}")
    try:
        return check.run(evidence)
    except UserError as error:
        return not_run(str(error).replace("--data", check.data_flag))
    except OutOfTime as error:
        minutes = evidence.job.options.budget
        return not_run(f"It did not fit --budget {minutes:g}. {error} Repeat with more: finished work is saved.")
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return not_run("Memory ran out. Repeat the command: finished work is saved.")


def _summary(findings: Sequence[Finding]) -> str:
    count = Counter(found.status for found in findings)
    tally = f"{count['holds']} hold, {count['fails']} fail"
    tally += f", {count['inconclusive']} inconclusive, {count['not run']} not run"
    if findings[0].status != "holds":
        return f"No lift has been shown ({tally})."
    rest = "but read the checks that fail" if count["fails"] else "and no check explains it away"
    return f"The lift is not noise, {rest} ({tally})."
