"""`rlvr train`: check everything that can be checked, then run the stages of training or resume them."""

import time
from dataclasses import replace
from functools import partial

from rlvr import hardware
from rlvr.jobs.options import CodeConsent, TrainOptions, takes
from rlvr.jobs.plans import can_share_process, prepare
from rlvr.jobs.problems import check_trusted, to_train_on
from rlvr.jobs.resolve import Job, resolve
from rlvr.jobs.saving import command_line
from rlvr.jobs.tuning import with_choices
from rlvr.jobs.warm_start import train_warm_start
from rlvr.model import close_engine
from rlvr.notices import UserError, note
from rlvr.processes import run_in_subprocess
from rlvr.runs.folder import Run
from rlvr.runs.problems import KeptProblems
from rlvr.runs.records import TROUBLES, RunRecord
from rlvr.settings.fields import only
from rlvr.training.backends import choose_backend
from rlvr.training.plan import Plan
from rlvr.training.resuming import Claim, claim_folder, describe, previous_record
from rlvr.types import Json

LEAST_SHARE_FOR_GRPO = 0.1
"""After a warm start, GRPO begins only if this share of --minutes is left."""


@takes(TrainOptions)
def train(options: TrainOptions) -> Json:
    """Train a LoRA adapter with GRPO, or resume."""
    return train_job(resolve(options))


def train_job(job: Job[TrainOptions], like: Run | None = None) -> Json:
    """Train. A control passes the run that it repeats as `like`, and takes that run's problems and prompt."""
    backend = choose_backend(job.settings)
    _check_before_planning(job, backend)
    if job.settings.auto and not job.continued:
        job = with_choices(job, backend)
    if job.settings.steps == 0 and job.settings.warm_start == "none":
        raise UserError("--steps 0 trains nothing. Raise it, or pass --warm-start gold for supervised training alone.")
    close_engine()
    work = partial(_train, job, backend, like)
    if can_share_process(job, backend) or job.options.same_process or hardware.world_size() > 1:
        return work()
    return run_in_subprocess(work)


def _train(job: Job[TrainOptions], backend: str, like: Run | None) -> Json:
    """Open the problems, plan, claim the folder and find where to resume, run the stages, and publish the adapter."""
    run, source = job.options.folder, like or job.continued
    first_seed = job.continued if job.continued != run else None

    kept = to_train_on(job, source)
    plan = prepare(job.settings, job.options, backend, source.read()["prompt"] if source else None, run, kept.splits)
    record = _new_record(job, backend, plan, kept, source)

    with claim_folder(run, plan, kept, record, overwrite=job.options.overwrite, first_seed=first_seed) as claim:
        if not claim.is_finished:
            claim.publish(_run_stages(job, claim, backend))
            _fail_if_in_trouble(run)
    return _summary(run) if hardware.rank() == 0 else {}


def _run_stages(job: Job[TrainOptions], claim: Claim, backend: str) -> Plan:
    """Each stage starts from the adapter of the one before. Returns the plan of the last."""
    from rlvr.training.stages import grpo, run_stage  # not at the top, because Unsloth has to be imported first

    plan, settings = replace(claim.plan, deadline=job.deadline), job.settings
    if settings.warm_start != "none":
        plan = replace(plan, start=train_warm_start(job, claim, plan, backend))
        if not claim.checkpoint and job.deadline - time.time() < LEAST_SHARE_FOR_GRPO * 60 * (settings.minutes or 0):
            note("The warm start used the time, so there is no GRPO. For that, repeat it with another --minutes.")
            return plan
    if settings.steps:
        run_stage(grpo.fit, plan, backend, claim.run, claim.checkpoint, on_loaded=claim.save_record)
    return plan


def _check_before_planning(job: Job[TrainOptions], backend: str) -> None:
    """What can be refused before any data is read or any of the user's code runs."""
    settings, run = job.settings, job.options.folder
    note(f"Preset {job.preset}: {settings.model} on {settings.data}. Back end: {backend}, on {hardware.describe()}.")
    if hardware.rank() == 0:
        run.check_writable()
    if not job.options.overwrite:
        previous_record(run)  # which refuses a folder whose record is missing or damaged
    if job.continued:
        check_trusted(job, settings, ("verifier", "reward", "format_reward", "tools", "env"))


def _new_record(job: Job[TrainOptions], backend: str, plan: Plan, kept: KeptProblems, source: Run | None) -> RunRecord:
    chosen_before = job.continued.read()["chosen"] if job.continued else []
    chosen = list(dict.fromkeys([*chosen_before, *job.chosen]))
    given = {name: getattr(job.settings, name) for name in chosen}
    command = command_line("train", {"preset": job.preset} | given | only(CodeConsent, job.options.given))
    record = describe(plan, kept, backend, job.preset, command, chosen)
    if choices := (job.continued.read().get("auto") if job.continued else job.choices):
        record["auto"] = choices
    if source and "left_out" not in source.read()["data"]:  # that run removed no overlap, so neither does this one
        del record["data"]["left_out"]
    return record


def _fail_if_in_trouble(run: Run) -> None:
    finished = run.read()["finished"] if hardware.rank() == 0 else None
    if finished and finished.get("stopped") in TROUBLES:
        raise UserError(
            f"Training stopped at step {finished['steps']}, for the reason in the warning above. {run.lora} holds the "
            f"weights of step {finished['adapter_step']}. `rlvr eval` measures them. To go on regardless, pass "
            "--on-trouble warn."
        )


def _summary(run: Run) -> Json:
    finished = run.read()["finished"]
    assert finished is not None
    validation = {str(row["step"]): row["validation"] for row in run.history() if "validation" in row}
    return {"run": str(run.path), "adapter": str(run.lora), **finished, "validation": validation}
