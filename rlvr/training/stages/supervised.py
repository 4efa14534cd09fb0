"""The supervised stage: TRL's SFT trainer on given rollouts. It is the warm start, and a control of the audit."""

import dataclasses
import math
import random
from collections.abc import Sequence
from functools import partial
from itertools import count, islice
from typing import Any

import torch
from datasets import Dataset
from transformers import TrainingArguments
from trl import SFTConfig, SFTTrainer

from rlvr.files import digest
from rlvr.model import Query
from rlvr.model.transformers.engine import log_probabilities
from rlvr.notices import note
from rlvr.rewards.verifier import in_use
from rlvr.runs.folder import Run
from rlvr.runs.records import StepRecord
from rlvr.training import checkpoints
from rlvr.training.backends import Policy
from rlvr.training.checkpoints import Checkpoint
from rlvr.training.monitoring import Monitor
from rlvr.training.monitoring.health import has_levelled_off
from rlvr.training.plan import Plan
from rlvr.training.stages import run_stage
from rlvr.training.trainer import StageTrainer, common_arguments
from rlvr.types import Json, Rollout

FIRST_VALIDATION = 25
LEAST_VALIDATIONS = 3
PRINT_EVERY = 5
IGNORED = -100
"""The label of a token that is not trained on."""


def example_of(rollout: Rollout) -> Json:
    """A training example of the ids that were sampled. The prompt and what a tool wrote are not trained on."""
    own = rollout.mask or (True,) * len(rollout.completion_ids)
    labels = [token if written else IGNORED for token, written in zip(rollout.completion_ids, own, strict=True)]
    return {
        "input_ids": [*rollout.prompt_ids, *rollout.completion_ids],
        "labels": [IGNORED] * len(rollout.prompt_ids) + labels,
    }


def train_sft(plan: Plan, examples: Sequence[Json], run: Run, batch: int | None = None) -> None:
    """Run this stage alone, and leave the adapter in `run.lora`. A run on other examples in the folder is replaced.

    With a `batch`, each step takes that many examples and the learning rate falls to zero. Without, the examples are
    spread over the steps at a constant rate, as GRPO's rollouts are.
    """
    run.check_writable()
    with run.lock():
        checkpoint = resume_point(plan, examples, run)
        if checkpoint is None:
            run.clear()
        run_stage(partial(fit, examples, batch), plan, "transformers", run, checkpoint)
        checkpoints.publish(run, plan)


def sft_is_done(plan: Plan, examples: Sequence[Json], run: Run) -> bool:
    last = resume_point(plan, examples, run)
    return bool(last and last.step == plan.settings.steps and checkpoints.is_published(run, last.step))


def resume_point(plan: Plan, examples: Sequence[Json], run: Run) -> Checkpoint | None:
    newest = checkpoints.newest(run)
    return newest if newest and newest.schedule == sft_fingerprint(plan, examples) else None


def sft_fingerprint(plan: Plan, examples: Sequence[Json]) -> Json:
    """A checkpoint is resumed only if this is unchanged. The other settings cannot change within a run."""
    return {"examples": digest(examples), "steps": plan.settings.steps, "model": plan.model.revision}


def fit(
    examples: Sequence[Json], batch: int | None, plan: Plan, policy: Policy, run: Run, checkpoint: Checkpoint | None
) -> int | None:
    """Each pass over the examples has a new order."""
    settings, rng = plan.settings, random.Random(f"supervised/{plan.settings.seed}")
    per_step = batch or math.ceil(len(examples) / settings.steps)
    passes = (example for _ in count() for example in rng.sample(examples, len(examples)))
    dataset = Dataset.from_list(list(islice(passes, per_step * settings.steps)))
    # The back end's arguments and the user's --trl include fields that only GRPO has.
    general = {field.name for field in dataclasses.fields(TrainingArguments)}
    config = SFTConfig(
        **{name: value for name, value in common_arguments(plan, policy, run.checkpoints).items() if name in general},
        per_device_train_batch_size=per_step,
        train_sampling_strategy="sequential",
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    trainer = _SftTrainer(policy, config, train_dataset=dataset)
    with in_use(plan.task.verifier), policy.sampler() as sampler:
        monitor = _SftMonitor(trainer, sampler, run, plan, checkpoint)
        monitor.schedule_state, monitor.decays = sft_fingerprint(plan, examples), batch is not None
        return monitor.train()


class _SftTrainer(StageTrainer, SFTTrainer):
    def training_step(self, model: Any, inputs: Json, num_items_in_batch: Any = None) -> torch.Tensor:
        return self._backward_within_memory(model, inputs, tokens=(inputs["labels"] != IGNORED).sum().item())

    def compute_loss(
        self, model: Any, inputs: Json, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        """TRL's own log-probabilities need a Triton kernel, so these come from the prefix tree, as GRPO's do."""
        queries, counted = [], []
        rows = inputs["input_ids"].tolist(), inputs["labels"] != IGNORED, inputs["attention_mask"].sum(1).tolist()
        for ids, own, end in zip(*rows, strict=True):
            first = int(own.int().argmax())
            queries.append(Query(tuple(ids[:first]), tuple(ids[first:end])))
            counted.append(own[first:end])
        with self.accelerator.autocast():
            chosen = log_probabilities(model, queries, model.config, self.args.device)[0]
        return -chosen[torch.cat(counted)].sum() / num_items_in_batch


class _SftMonitor(Monitor):
    decays: bool
    """Whether the learning rate falls to zero at the last step."""

    def validation_is_due(self, step: int) -> bool:
        """At steps 25, 50, 100 and so on, since these steps are quick and their gains come ever more slowly."""
        return step % FIRST_VALIDATION == 0 and (step // FIRST_VALIDATION).bit_count() == 1

    def useful_steps(self) -> int:
        """Once validation has levelled off, a quarter as many steps again let the learning rate fall."""
        size = len(self.plan.task.splits.validation)
        for at, row in enumerate(self.history if self.stops_early else (), 1):
            if "validation" in row and has_levelled_off(self.history[:at], size, LEAST_VALIDATIONS):
                return min(self.settings.steps, math.ceil(1.25 * row["step"]))
        return self.settings.steps

    def rate_factor(self, steps_done: int) -> float:
        return 1 - steps_done / self.last_step if self.decays else 1.0

    def figures(self) -> StepRecord:
        return {"rollouts": 0}

    def report(self, row: StepRecord, logs: Json, control: Any) -> None:
        row["loss"] = logs["loss"]
        if row["step"] % PRINT_EVERY == 0 or "validation" in row or control.should_training_stop:
            note(self.progress(row, f"loss {logs['loss']:.3f}"))
