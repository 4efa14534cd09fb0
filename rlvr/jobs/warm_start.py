"""The warm start: supervised training on replies that the verifier accepts, in a folder inside the run."""

import math
import random
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from rlvr import hardware
from rlvr.evaluation.baseline import sample_base
from rlvr.files import read_rows, write_rows
from rlvr.jobs.options import TrainOptions
from rlvr.jobs.plans import run_isolated, untrained_weights
from rlvr.jobs.resolve import Job
from rlvr.model.adapters import adapter_digest
from rlvr.notices import UserError, note
from rlvr.replies import gold_replies, worth_trying
from rlvr.runs.folder import Run
from rlvr.settings.fields import Settings
from rlvr.training import checkpoints
from rlvr.training.plan import Plan
from rlvr.training.resuming import Claim
from rlvr.training.start import StartAdapter, open_start
from rlvr.types import Json, Rollout

BATCH = 8
PASSES = 10
MOST_STEPS = 500
"""The limit on the default steps, unless --minutes sets another."""
LEAST_REPLIES, MOST_REPLIES = 100, 10_000
"""How many rows' gold replies are checked: as many as --warm-steps needs, or else the most."""
SAMPLED_STEPS = 1, 2, 4, 8, 16
"""`self` draws as many samples as this many GRPO steps would, and doubles that while there is time."""
SEARCH_SHARE = 1 / 6
"""Under --minutes, no further replies are checked or drawn after this share of the time."""


def train_warm_start(job: Job[TrainOptions], claim: Claim, plan: Plan, backend: str) -> StartAdapter:
    """Train or resume the warm start unless it has finished, and return its adapter."""
    stage = claim.run.warm_start
    if "warm_start" not in claim.record:
        if hardware.world_size() > 1:
            raise UserError("The warm start runs on one process. Train it with `python train.py --steps 0` first.")
        claim.save_record()
        replies = stage.path / "replies.jsonl"
        if not (stage.sealed and replies.exists()):  # a resumed stage goes on with the same ones
            write_rows(replies, run_isolated(partial(_find_replies, job), job, plan, backend))
        run_isolated(partial(_train, read_rows(replies), stage), job, plan, backend)
        claim.record["warm_start"] = str(adapter_digest(stage.lora))
    if adapter_digest(stage.lora) != claim.record["warm_start"]:
        raise UserError(f"{stage.lora} no longer holds the warm start's adapter. Restore it, or pass --overwrite.")
    claim.save_record()
    return open_start(stage.lora, plan.model, backend)


def warm_steps(settings: Settings, replies: int) -> int:
    steps = math.ceil(PASSES * replies / BATCH)
    return settings.warm_steps or (steps if settings.minutes else min(steps, MOST_STEPS))


def _find_replies(job: Job[TrainOptions], plan: Plan) -> list[Json]:
    from rlvr.training.stages.supervised import example_of  # which imports torch

    enough = time.time() + SEARCH_SHARE * (plan.deadline - time.time())
    replies = _from_data(plan, enough) if plan.settings.warm_start == "gold" else _from_base(job, plan, enough)
    return [{"question": each.problem.question, "completion": each.text, **example_of(each)} for each in replies]


def _from_data(plan: Plan, enough: float) -> list[Rollout]:
    settings, problems = plan.settings, worth_trying(plan.problems)
    count = min(len(problems), max(LEAST_REPLIES, BATCH * (settings.warm_steps or MOST_REPLIES // BATCH)))
    problems = random.Random(f"gold/{settings.seed}").sample(problems, count)
    accepted, rejected = gold_replies(plan.task, problems, settings.max_tokens, enough)
    why = f" {rejected}" if rejected else ""
    if not accepted:
        raise UserError(
            f"--warm-start gold found no reply in the data that the verifier accepts.{why} Put the whole reply in a "
            "`solution` column or as the last of a row's messages, or pass --warm-start self."
        )
    note(f"Warm start: the verifier accepts a gold reply for {len(accepted):,} of {count:,} problems.{why}")
    return accepted


def _from_base(job: Job[TrainOptions], plan: Plan, enough: float) -> list[Rollout]:
    settings, weights = plan.settings, untrained_weights(job, plan)
    for steps in SAMPLED_STEPS if settings.minutes else SAMPLED_STEPS[-1:]:
        total = steps * settings.prompts_per_step * settings.generations
        rollouts, scores = sample_base(plan.task, weights, settings, plan.problems, total, settings.generations)
        if time.time() > enough:
            break
    weights.engine.close()
    pairs = zip(rollouts, scores, strict=True)
    right = {(one.problem.id, one.completion_ids): one for one, score in pairs if score.correct and not one.cut_off}
    if not right:
        raise UserError(
            f"--warm-start self found no right and finished reply in {total:,} samples of the base. "
            "`rlvr check` looks for a prompt that gives some. Or pass --warm-start gold."
        )
    note(f"Warm start: {len(right):,} different right replies in {total:,} samples of the base.")
    return list(right.values())


def _train(replies: Sequence[Json], stage: Run, plan: Plan) -> None:
    from rlvr.training.stages.supervised import train_sft

    settings, resumed = plan.settings, checkpoints.newest(stage)
    changes = {
        "steps": resumed.schedule["steps"] if resumed else warm_steps(settings, len(replies)),
        "lr": settings.warm_lr or max(settings.lr, min(5 * settings.lr, 1.5e-3)),
        "warmup_steps": 0,
        "save_every": 25,
        "keep": "last",  # its learning rate falls to zero, so its last weights are its best but for noise
        "trl": {name: value for name, value in settings.trl.items() if not name.startswith("lr_scheduler")},
    }
    examples = [{"input_ids": each["input_ids"], "labels": each["labels"]} for each in replies]
    train_sft(replace(plan, settings=settings.model_copy(update=changes)), examples, stage, BATCH)
